#include "ops/audio/spectra.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "core/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/audio/spectra.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::CappedTag<double, Spectra::kBatch>;
constexpr int64_t kLanes = hn::MaxLanes(Tag());

// One complex number of each frame.
struct alignas(kLanes * sizeof(double)) Point {
  double real[kLanes], imag[kLanes];
};

// Pairs of real samples are taken as complex ones, which halves the transform. They go in bit-reversed order.
void LoadFrame(const Spectra& s, const float* samples, int64_t step, int64_t lane, Point* points) {
  const auto size = std::ssize(s.window);
  for (int64_t i = 0; i < size; i += 2) {
    Point& point = points[s.reversed[i / 2]];
    point.real[lane] = samples[i * step] * s.window[i];
    if (i + 1 < size) point.imag[lane] = samples[(i + 1) * step] * s.window[i + 1];
  }
}

void Transform(const Spectra& s, Point* points) {
  const Tag d;
  const int64_t count = s.length / 2;
  for (int64_t half = 1, turn = count; half < count; half *= 2, turn /= 2) {
    for (Point* group = points; group < points + count; group += 2 * half) {
      for (int64_t i = 0; i < half; ++i) {
        Point &a = group[i], &b = group[i + half];
        const auto cosine = hn::Set(d, s.cosines[i * turn]), sine = hn::Set(d, s.sines[i * turn]);
        const auto b_real = hn::Load(d, b.real), b_imag = hn::Load(d, b.imag);
        const auto real = hn::MulAdd(b_real, cosine, b_imag * sine), imag = hn::MulSub(b_imag, cosine, b_real * sine);
        const auto a_real = hn::Load(d, a.real), a_imag = hn::Load(d, a.imag);
        hn::Store(a_real + real, d, a.real);
        hn::Store(a_imag + imag, d, a.imag);
        hn::Store(a_real - real, d, b.real);
        hn::Store(a_imag - imag, d, b.imag);
      }
    }
  }
}

// Separates the transforms of the even and the odd samples, and joins them into that of the whole frame.
void StoreFrames(const Spectra& s, const Point* points, int64_t frames, bool squared, float* out) {
  const Tag d;
  const hn::Rebind<float, Tag> narrow;
  const int64_t count = s.length / 2;
  for (int64_t bin = 0; bin <= count; ++bin) {
    const Point &a = points[bin & (count - 1)], &b = points[(count - bin) & (count - 1)];
    const auto cosine = hn::Set(d, s.cosines[bin]), sine = hn::Set(d, s.sines[bin]);
    const auto a_real = hn::Load(d, a.real), a_imag = hn::Load(d, a.imag), b_real = hn::Load(d, b.real),
               b_imag = hn::Load(d, b.imag);
    const auto odd_real = a_imag + b_imag, odd_imag = b_real - a_real;
    const auto real = a_real + b_real + hn::MulAdd(odd_real, cosine, odd_imag * sine);
    const auto imag = a_imag - b_imag + hn::MulSub(odd_imag, cosine, odd_real * sine);
    const auto power = hn::DemoteTo(narrow, hn::MulAdd(real, real, imag * imag) * hn::Set(d, 0.25));
    float lanes[kLanes];
    hn::StoreU(squared ? power : hn::Sqrt(power), narrow, lanes);
    for (int64_t lane = 0; lane < frames; ++lane) out[lane * (count + 1) + bin] = lanes[lane];
  }
}

}  // namespace

void ComputeSpectra(const Spectra& s, const float* samples, int64_t step, int64_t hop, int64_t count, bool squared,
                    float* out) {
  std::vector<Point> points;
  for (int64_t first = 0; first < count; first += kLanes) {
    const int64_t frames = std::min(kLanes, count - first);
    points.assign(s.length / 2, Point());
    for (int64_t lane = 0; lane < frames; ++lane)
      LoadFrame(s, samples + (first + lane) * hop * step, step, lane, points.data());
    Transform(s, points.data());
    StoreFrames(s, points.data(), frames, squared, out + first * (s.length / 2 + 1));
  }
}

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::internal {

HWY_EXPORT(ComputeSpectra);

Spectra::Spectra(int64_t window_size)
    : length(static_cast<int64_t>(std::bit_ceil<uint64_t>(window_size))), reversed(length / 2) {
  constexpr double kTurn = 2 * std::numbers::pi;
  for (int64_t i = 0; i < window_size; ++i) window.push_back(0.5 - 0.5 * std::cos(kTurn * i / window_size));
  for (int64_t i = 0; i <= length / 2; ++i) {
    cosines.push_back(std::cos(kTurn * i / length));
    sines.push_back(std::sin(kTurn * i / length));
  }
  for (int64_t i = 1; i < length / 2; ++i) reversed[i] = static_cast<int32_t>(reversed[i / 2] / 2 + i % 2 * length / 4);
}

void Spectra::Compute(const float* samples, int64_t step, int64_t hop, int64_t count, bool squared, float* out) const {
  HWY_DYNAMIC_DISPATCH(ComputeSpectra)(*this, samples, step, hop, count, squared, out);
}

}  // namespace sluice::internal
#endif
