#include "kernels/vector/softmax_rows.h"

#include <algorithm>
#include <cmath>

#include "kernels/vector/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/vector/softmax_rows.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE {
namespace {

// e^x for x <= 0 or NaN, which is all that softmax needs: 2^n e^r, with r within ln(2) / 2 of zero.
HWY_INLINE Vector ExpOfNegative(Vector x) {
  constexpr float kLog2E = 1.44269504F, kLn2High = 0.693359375F, kLn2Low = -2.12194440e-4F, kLeast = -87.3F;
  // Adding this rounds to a whole number, and leaves it in the low bits with a float's exponent bias.
  const Vector shifter = Splat(0x1.8p23F + 127), shifted = hn::MulAdd(x, Splat(kLog2E), shifter);
  const Vector n = hn::Sub(shifted, shifter);
  const Vector r = hn::NegMulAdd(n, Splat(kLn2Low), hn::NegMulAdd(n, Splat(kLn2High), x));
  Vector series = Splat(1.0F / 720);
  SLUICE_UNROLL for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = hn::MulAdd(series, r, Splat(term));
  }
  const Vector power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, Splat(kLeast)), hn::Mul(series, power));
}

}  // namespace

SoftmaxSums<float> SoftmaxFloats(const float* x, int64_t size, float* y) {
  const int64_t whole = size / kLanes * kLanes, rest = size - whole;
  const auto in_row = hn::FirstN(kFloats, rest);
  const Vector last = hn::IfThenElse(in_row, Load(x + whole, rest), Splat(x[0]));
  Vector largest = last;
  for (int64_t i = 0; i < whole; i += kLanes) largest = hn::Max(largest, Load(x + i));
  largest = hn::MaxOfLanes(kFloats, largest);

  const Vector last_power = hn::IfThenElseZero(in_row, ExpOfNegative(hn::Sub(last, largest)));
  Vector sums = last_power;
  for (int64_t i = 0; i < whole; i += kLanes) {
    const Vector power = ExpOfNegative(hn::Sub(Load(x + i), largest));
    sums = hn::Add(sums, power);
    if (y) Store(power, y + i);
  }
  const float total = Total(sums);
  if (y) {
    const Vector scale = Splat(1 / total);
    for (int64_t i = 0; i < whole; i += kLanes) Store(hn::Mul(Load(y + i), scale), y + i);
    if (rest > 0) Store(hn::Mul(last_power, scale), y + whole, rest);
  }
  return {hn::GetLane(largest), total};
}

// Each pass covers all the rows, so that one row's reduction overlaps the next one's work.
void ExponentiateFloats(const FloatRows& x, float scale, const MatrixView& addend, float* totals) {
  const int64_t last = (x.cols - 1) / kLanes * kLanes;
  const Vector factor = Splat(scale), lowest = Splat(-INFINITY);
  const auto in_row = hn::FirstN(kFloats, x.cols - last);
  const bool varies = addend.data && addend.cols.stride() != 0;
  for (int64_t row = 0; row < x.rows; ++row) {
    float* at = x.data + row * x.stride;
    const float* add = addend.data ? addend.data + row * addend.rows.stride() : nullptr;
    const Vector same = Splat(add ? *add : 0);
    const Vector end = hn::MulAdd(Load(at + last), factor, varies ? Load(add + last, x.cols - last) : same);
    Vector largest = hn::IfThenElse(in_row, end, lowest);
    Store(largest, at + last);
    for (int64_t i = 0; i < last; i += kLanes) {
      const Vector v = hn::MulAdd(Load(at + i), factor, varies ? Load(add + i) : same);
      Store(v, at + i);
      largest = hn::Max(largest, v);
    }
    totals[row] = hn::GetLane(hn::MaxOfLanes(kFloats, largest));
  }
  for (int64_t row = 0; row < x.rows; ++row) {
    float* at = x.data + row * x.stride;
    const Vector largest = Splat(totals[row]);
    Vector sums = Splat(0);
    for (int64_t i = 0; i <= last; i += kLanes) {
      const Vector power = ExpOfNegative(hn::Sub(Load(at + i), largest));
      Store(power, at + i);
      sums = hn::Add(sums, power);
    }
    totals[row] = Total(sums);
  }
}

void HideFloats(const FloatRows& x, float scale, const MatrixView& addend, const BoolRows& visible, float hidden) {
  const hn::Rebind<uint8_t, Floats> bytes;
  const hn::RebindToSigned<Floats> ints;
  const bool varies = addend.data && addend.cols.stride() != 0;
  for (int64_t row = 0; row < x.rows; ++row) {
    float* at = x.data + row * x.stride;
    const float* add = addend.data ? addend.data + row * addend.rows.stride() : nullptr;
    const auto* flags = reinterpret_cast<const uint8_t*>(visible.data + row * visible.row_stride);
    const Vector same = Splat(add ? *add : 0);
    for (int64_t i = 0; i < x.cols; i += kLanes) {
      uint8_t some[kLanes];
      const bool whole = visible.col_stride == 1 && i + kLanes <= x.cols;
      for (int64_t j = 0; !whole && j < kLanes; ++j) some[j] = flags[std::min(i + j, x.cols - 1) * visible.col_stride];
      const auto is_hidden = hn::Eq(hn::PromoteTo(ints, hn::LoadU(bytes, whole ? flags + i : some)), hn::Zero(ints));
      const Vector score = hn::MulAdd(Load(at + i), Splat(scale), varies ? Load(add + i, x.cols - i) : same);
      Store(hn::IfThenElse(hn::RebindMask(kFloats, is_hidden), Splat(hidden), score), at + i);
    }
  }
}

void DivideFloats(const FloatRows& x, const float* totals) {
  for (int64_t row = 0; row < x.rows; ++row) {
    float* at = x.data + row * x.stride;
    const Vector factor = Splat(1 / totals[row]);
    for (int64_t i = 0; i < x.cols; i += kLanes) Store(hn::Mul(Load(at + i, x.cols - i), factor), at + i, x.cols - i);
  }
}

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::internal {

HWY_EXPORT(SoftmaxFloats);
HWY_EXPORT(ExponentiateFloats);
HWY_EXPORT(HideFloats);
HWY_EXPORT(DivideFloats);

void HideScores(const FloatRows& x, float scale, const MatrixView& addend, const BoolRows& visible, float hidden) {
  HWY_DYNAMIC_DISPATCH(HideFloats)(x, scale, addend, visible, hidden);
}

void ExponentiateRows(const FloatRows& x, float scale, const MatrixView& addend, float* totals) {
  HWY_DYNAMIC_DISPATCH(ExponentiateFloats)(x, scale, addend, totals);
}

void DivideRows(const FloatRows& x, const float* totals) { HWY_DYNAMIC_DISPATCH(DivideFloats)(x, totals); }

SoftmaxSums<float> SoftmaxRow(const float* x, int64_t size, float* y) {
  return HWY_DYNAMIC_DISPATCH(SoftmaxFloats)(x, size, y);
}

SoftmaxSums<double> SoftmaxRow(const double* x, int64_t size, double* y) {
  SoftmaxSums<double> sums{*std::max_element(x, x + size), 0};
  for (int64_t i = 0; i < size; ++i) sums.total += std::exp(x[i] - sums.largest);
  for (int64_t i = 0; y && i < size; ++i) y[i] = std::exp(x[i] - sums.largest) / sums.total;
  return sums;
}

}  // namespace sluice::internal
#endif
