#include "ops/nn/softmax_rows.h"

#include <algorithm>
#include <cmath>

#include "ops/common/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/nn/softmax_rows.cc"
#include <hwy/foreach_target.h>

#include "ops/linalg/vector-inl.h"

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

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::internal {

HWY_EXPORT(SoftmaxFloats);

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
