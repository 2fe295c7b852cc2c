#include "ops/random/philox.h"

#include <cstring>

#include "core/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/random/philox.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE {

void Generate(Philox from, int64_t count, uint32_t* words) {
#if HWY_TARGET != HWY_SCALAR
  // A lane works on one block. Each word is the low half of a 64-bit lane, whose high half is ignored.
  namespace hn = hwy::HWY_NAMESPACE;
  const hn::ScalableTag<uint64_t> wide;
  const hn::ScalableTag<uint32_t> narrow;
  const auto lanes = static_cast<int64_t>(hn::Lanes(wide));
  const auto m0 = hn::Set(narrow, Philox::kMultipliers[0]), m1 = hn::Set(narrow, Philox::kMultipliers[1]);
  const auto low_half = hn::Set(wide, UINT32_MAX);
  for (; count >= lanes; count -= lanes, words += 4 * lanes, from.position += lanes) {
    auto x0 = hn::Iota(wide, 0) + hn::Set(wide, from.position), x1 = hn::ShiftRight<32>(x0);
    auto x2 = hn::Set(wide, from.stream), x3 = hn::ShiftRight<32>(x2);
#pragma GCC unroll 10
    for (uint64_t round = 0; round < Philox::kRounds; ++round) {
      const auto p = hn::MulEven(hn::BitCast(narrow, x0), m0), q = hn::MulEven(hn::BitCast(narrow, x2), m1);
      x0 = hn::Xor3(hn::ShiftRight<32>(q), x1, hn::Set(wide, from.key + round * Philox::kKeySteps[0]));
      x2 = hn::Xor3(hn::ShiftRight<32>(p), x3, hn::Set(wide, (from.key >> 32) + round * Philox::kKeySteps[1]));
      x1 = q;
      x3 = p;
    }
    HWY_ALIGN uint64_t pairs[2 * hn::MaxLanes(wide)];
    hn::StoreInterleaved2(hn::OrAnd(hn::ShiftLeft<32>(x1), x0, low_half),
                          hn::OrAnd(hn::ShiftLeft<32>(x3), x2, low_half), wide, pairs);
    std::memcpy(words, pairs, sizeof pairs);
  }
#endif
  for (; count > 0; --count, words += 4) std::memcpy(words, from.Next().data(), sizeof(Philox::Block));
}

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::internal {

HWY_EXPORT(Generate);

void GenerateBlocks(Philox from, int64_t count, uint32_t* words) { HWY_DYNAMIC_DISPATCH(Generate)(from, count, words); }

}  // namespace sluice::internal
#endif
