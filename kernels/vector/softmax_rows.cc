#include "kernels/vector/softmax_rows.h"

#include <algorithm>
#include <cmath>

#include "core/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/vector/softmax_rows.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector/vector-inl.h"
#include "kernels/vector/vector_math.h"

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

HWY_INLINE VectorOf<double> ExpOfNegative(VectorOf<double> x) { return vec::Exp(x); }

// One row of a matrix whose columns are contiguous or all one, and which may have no data.
class OptionalRow {
 public:
  HWY_INLINE OptionalRow(const MatrixView& matrix, int64_t row, float otherwise)
      : data_(matrix.data ? matrix.data + row * matrix.rows.stride() : nullptr),
        varies_(data_ && matrix.cols.stride() != 0),
        same_(Splat(data_ ? *data_ : otherwise)) {}

  HWY_INLINE Vector At(int64_t i, int64_t count) const { return varies_ ? Load(data_ + i, count) : same_; }

 private:
  const float* data_;
  bool varies_;
  Vector same_;
};

template <typename T>
SoftmaxSums<T> Softmax(const T* x, int64_t size, T* y) {
  const int64_t whole = size / kLanesOf<T> * kLanesOf<T>, rest = size - whole;
  const auto in_row = hn::FirstN(TagOf<T>(), rest);
  const VectorOf<T> last = hn::IfThenElse(in_row, Load(x + whole, rest), Splat<T>(x[0]));
  VectorOf<T> largest = last;
  for (int64_t i = 0; i < whole; i += kLanesOf<T>) largest = hn::Max(largest, Load(x + i));
  largest = hn::MaxOfLanes(TagOf<T>(), largest);

  const VectorOf<T> last_power = hn::IfThenElseZero(in_row, ExpOfNegative(hn::Sub(last, largest)));
  VectorOf<T> sums = last_power;
  for (int64_t i = 0; i < whole; i += kLanesOf<T>) {
    const VectorOf<T> power = ExpOfNegative(hn::Sub(Load(x + i), largest));
    sums = hn::Add(sums, power);
    if (y) Store(power, y + i);
  }
  const T total = Total(sums);
  if (y) {
    const VectorOf<T> scale = Splat<T>(1 / total);
    for (int64_t i = 0; i < whole; i += kLanesOf<T>) Store(hn::Mul(Load(y + i), scale), y + i);
    if (rest > 0) Store(hn::Mul(last_power, scale), y + whole, rest);
  }
  return {hn::GetLane(largest), total};
}

template <typename T>
void LogSoftmax(const T* x, int64_t size, T* y) {
  const SoftmaxSums<T> sums = Softmax<T>(x, size, nullptr);
  const VectorOf<T> largest = Splat<T>(sums.largest), log_total = Splat<T>(std::log(sums.total));
  for (int64_t i = 0; i < size; i += kLanesOf<T>) Store(Load(x + i, size - i) - largest - log_total, y + i, size - i);
}

template <typename T>
T CrossEntropy(const T* x, const T* labels, int64_t size, T* gradient) {
  const SoftmaxSums<T> sums = Softmax(x, size, gradient);
  const VectorOf<T> largest = Splat<T>(sums.largest), log_total = Splat<T>(std::log(sums.total));
  VectorOf<T> losses = Splat<T>(0);
  for (int64_t i = 0; i < size; i += kLanesOf<T>) {
    const VectorOf<T> p = Load(labels + i, size - i), surprise = log_total - (Load(x + i, size - i) - largest);
    losses = losses + hn::IfThenElseZero(hn::FirstN(TagOf<T>(), std::min(size - i, kLanesOf<T>)), p * surprise);
    Store(Load(gradient + i, size - i) - p, gradient + i, size - i);
  }
  return Total(losses);
}

}  // namespace

SoftmaxLoops<float> FloatSoftmaxLoops() { return {Softmax<float>, LogSoftmax<float>, CrossEntropy<float>}; }
SoftmaxLoops<double> DoubleSoftmaxLoops() { return {Softmax<double>, LogSoftmax<double>, CrossEntropy<double>}; }

// Each pass covers all the rows, so that one row's reduction overlaps the next one's work.
void ExponentiateFloats(const FloatRows& x, const Rescaling& first, float* totals) {
  const int64_t last = (x.cols - 1) / kLanes * kLanes;
  const Vector factor = Splat(first.scale), lowest = Splat(-INFINITY);
  const auto in_row = hn::FirstN(kFloats, x.cols - last);
  for (int64_t row = 0; row < x.rows; ++row) {
    float* at = x.data + row * x.stride;
    const OptionalRow addend(first.addend, row, 0);
    Vector largest =
        hn::IfThenElse(in_row, hn::MulAdd(Load(at + last), factor, addend.At(last, x.cols - last)), lowest);
    Store(largest, at + last);
    for (int64_t i = 0; i < last; i += kLanes) {
      const Vector v = hn::MulAdd(Load(at + i), factor, addend.At(i, kLanes));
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

void RescaleFloats(const FloatRows& x, const Rescaling& first, const MatrixView& factors) {
  const Vector scale = Splat(first.scale);
  for (int64_t row = 0; row < x.rows; ++row) {
    float* at = x.data + row * x.stride;
    const OptionalRow addend(first.addend, row, 0), factor(factors, row, 1);
    for (int64_t i = 0; i < x.cols; i += kLanes) {
      Store(hn::Mul(hn::MulAdd(Load(at + i), scale, addend.At(i, x.cols - i)), factor.At(i, x.cols - i)), at + i);
    }
  }
}

void SoftmaxGradientFloats(const FloatRows& gradient, const float* softmax) {
  const int64_t cols = gradient.cols;
  for (int64_t row = 0; row < gradient.rows; ++row, softmax += gradient.stride) {
    float* at = gradient.data + row * gradient.stride;
    Vector sums = Splat(0);
    for (int64_t i = 0; i < cols; i += kLanes)
      sums = hn::MulAdd(Load(at + i, cols - i), Load(softmax + i, cols - i), sums);
    const Vector total = hn::SumOfLanes(kFloats, sums);
    for (int64_t i = 0; i < cols; i += kLanes) Store(hn::Mul(hn::Sub(Load(at + i), total), Load(softmax + i)), at + i);
  }
}

void HideFloats(const FloatRows& x, const Rescaling& first, const BoolRows& visible, float hidden) {
  const hn::Rebind<uint8_t, Floats> bytes;
  const hn::RebindToSigned<Floats> ints;
  const Vector scale = Splat(first.scale);
  for (int64_t row = 0; row < x.rows; ++row) {
    float* at = x.data + row * x.stride;
    const OptionalRow addend(first.addend, row, 0);
    const auto* flags = reinterpret_cast<const uint8_t*>(visible.data + row * visible.row_stride);
    for (int64_t i = 0; i < x.cols; i += kLanes) {
      uint8_t some[kLanes];
      const bool whole = visible.col_stride == 1 && i + kLanes <= x.cols;
      for (int64_t j = 0; !whole && j < kLanes; ++j) some[j] = flags[std::min(i + j, x.cols - 1) * visible.col_stride];
      const auto is_hidden = hn::Eq(hn::PromoteTo(ints, hn::LoadU(bytes, whole ? flags + i : some)), hn::Zero(ints));
      const Vector score = hn::MulAdd(Load(at + i), scale, addend.At(i, x.cols - i));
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

HWY_EXPORT(FloatSoftmaxLoops);
HWY_EXPORT(DoubleSoftmaxLoops);
HWY_EXPORT(ExponentiateFloats);
HWY_EXPORT(HideFloats);
HWY_EXPORT(DivideFloats);
HWY_EXPORT(RescaleFloats);
HWY_EXPORT(SoftmaxGradientFloats);

void HideScores(const FloatRows& x, const Rescaling& first, const BoolRows& visible, float hidden) {
  HWY_DYNAMIC_DISPATCH(HideFloats)(x, first, visible, hidden);
}

void ExponentiateRows(const FloatRows& x, const Rescaling& first, float* totals) {
  HWY_DYNAMIC_DISPATCH(ExponentiateFloats)(x, first, totals);
}

void RescaleRows(const FloatRows& x, const Rescaling& first, const MatrixView& factors) {
  HWY_DYNAMIC_DISPATCH(RescaleFloats)(x, first, factors);
}

void SoftmaxGradientRows(const FloatRows& gradient, const float* softmax) {
  HWY_DYNAMIC_DISPATCH(SoftmaxGradientFloats)(gradient, softmax);
}

void DivideRows(const FloatRows& x, const float* totals) { HWY_DYNAMIC_DISPATCH(DivideFloats)(x, totals); }

template <>
SoftmaxLoops<float> SoftmaxLoops<float>::Best() {
  return HWY_DYNAMIC_DISPATCH(FloatSoftmaxLoops)();
}
template <>
SoftmaxLoops<double> SoftmaxLoops<double>::Best() {
  return HWY_DYNAMIC_DISPATCH(DoubleSoftmaxLoops)();
}

}  // namespace sluice::internal
#endif
