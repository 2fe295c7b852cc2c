// The optimiser never multiplies a run's memory: its peak is at most twice the plain plan's, plus 16 MiB.
// SLUICE_TRIALS multiplies the number of random graphs, and SLUICE_SEED is that of the first.
#include "sluice/ops/array.h"
#include "sluice/ops/linalg.h"
#include "sluice/ops/math.h"
#include "tests/support/odd.h"
#include "tests/support/testing.h"

namespace sluice {
namespace {

using ops::Outputs;

constexpr size_t kMebibyte = 1 << 20;
const Shape kShape = {2048, 256};  // Of 2 MiB.
constexpr int kTerms = 40;

class PeakMemory : public ::testing::Test {
 protected:
  Output Fed(const PartialShape& declared = kShape) {
    feeds_.push_back(
        {ops::Placeholder(s_, DType::kFloat, declared), RandomTensor(DType::kFloat, kShape, feeds_.size() + 1)});
    return feeds_.back().output;
  }

  static Output Accumulate(const Scope& s, const Outputs& terms) {
    return s.Apply("AccumulateNV2", InputList(terms.begin(), terms.end()), {{"shape", PartialShape::Unknown()}});
  }
  static Output SumOf(const Scope& s, const std::function<Output(float k)>& term) {
    Outputs terms;
    for (int i = 0; i < kTerms; ++i) terms.push_back(term(0.5F + static_cast<float>(i) / kTerms));
    return Accumulate(s, terms);
  }

  // Returns the optimised plan's peak, in MiB.
  double Check(Output result) {
    size_t peaks[2];
    Tensor values[2];
    for (const bool optimize : {false, true}) {
      RunMetadata metadata;
      Session session(s_.graph(), {.optimize = optimize});
      session.InitializeVariables();
      values[optimize] = session.Run(feeds_, {result}, {}, {.metadata = &metadata})[0];
      peaks[optimize] = metadata.peak_bytes.begin()->second;
    }
    EXPECT_LE(peaks[1], 2 * peaks[0] + 16 * kMebibyte);
    EXPECT_THAT(values[1], IsTensor(values[0], 2e-3));
    return static_cast<double>(peaks[1]) / kMebibyte;
  }

  Scope s_;
  std::vector<Feed> feeds_;
};

TEST_F(PeakMemory, AccumulateNHoldsTheSumAndOneFusedTerm) {
  for (const PartialShape& declared : {PartialShape(kShape), PartialShape{-1, 256}, PartialShape::Unknown()}) {
    const Output x = Fed(declared);
    EXPECT_LE(Check(SumOf(s_, [&](float k) { return ops::Tanh(s_, x * k + 1); })), 4.1) << StrCat(declared);
  }
}

TEST_F(PeakMemory, TermsThatAreSumsThemselvesDoNotPileUp) {
  const Output x = ops::Exp(s_, Fed());
  Outputs terms;
  for (int i = 0; i < 12; ++i) terms.push_back(ops::AddN(s_, {x, Fed()}));
  EXPECT_LE(Check(Accumulate(s_, terms)), 6.1);
}

TEST_F(PeakMemory, ALoopDoesNotCacheEveryInvariant) {
  const Output x = Fed();
  const auto body = [&](const Scope& s, const Outputs& v) -> Outputs {
    return {v[0] + 1, v[1] + SumOf(s, [&](float k) { return ops::Tanh(s, ops::Mul(s, x, k)); })};
  };
  Check(ops::While(s_, {0, x}, [](const Scope&, const Outputs& v) { return v[0] < 3; }, body)[1]);
}

TEST_F(PeakMemory, RepeatedWorkIsNotMergedIfItWouldAllBeHeld) {
  const Output x = Fed();
  const auto term = [&](float k) { return ops::Cumsum(s_, ops::Tanh(s_, x * k), 1); };
  const Output mean = ops::Mean(s_, SumOf(s_, term));
  Check(SumOf(s_, [&](float k) { return term(k) * mean; }));
}

TEST_F(PeakMemory, StagedLoopsHoldLittleBetweenStages) {
  const Output row = ops::Slice(s_, Fed(), {0, 0}, {1, 32});
  const Output wide = ops::Const(s_, RandomTensor(DType::kFloat, {32, 1 << 16}));
  const auto body = [&](const Scope& s, const Outputs& v) -> Outputs {
    const Output input = ops::Sin(s, ops::Mul(s, row, ops::Cast(s, v[0], DType::kFloat)));
    return {v[0] + 1, v[1] + ops::Mean(s, ops::Abs(s, ops::MatMul(s, input, wide)))};
  };
  Check(ops::While(s_, {0, 0.0F}, [](const Scope&, const Outputs& v) { return v[0] < 200; }, body)[1]);
}

TEST_F(PeakMemory, StagedLoopsFindOutHowLargeOpenSizesAre) {
  const Output frame = Fed({-1, 256}), gate = ops::Const(s_, RandomTensor(DType::kFloat, {256, 256}));
  const auto body = [&](const Scope& s, const Outputs& v) -> Outputs {
    const auto squeeze = [&](Output map) { return ops::MatMul(s, ops::Mean(s, map, {0}, {.keep_dims = true}), gate); };
    const Output first = ops::Sin(s, ops::Mul(s, frame, ops::Cast(s, v[0], DType::kFloat)));
    const Output second = ops::Tanh(s, first * squeeze(first));
    return {v[0] + 1, v[1] + ops::Mean(s, second * squeeze(second))};
  };
  Check(ops::While(s_, {0, 0.0F}, [](const Scope&, const Outputs& v) { return v[0] < 40; }, body)[1]);
}

TEST_F(PeakMemory, HoldsForRandomSumsOfLargeTerms) {
  const int64_t first = Setting("SLUICE_SEED", 1), count = 6 * Setting("SLUICE_TRIALS", 1);
  for (int64_t seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    s_ = Scope();
    feeds_.clear();
    const Output weights = ops::Const(s_, RandomTensor(DType::kFloat, {256, 256}, 3, -0.1, 0.1));
    Outputs shared = {Fed(), Fed(dice.OneIn(2) ? PartialShape(kShape) : PartialShape{-1, 256})};
    for (int round = 0; round < 2; ++round) {
      Outputs terms;
      for (int i = 0; i < 16; ++i) {
        // Few enough constants that some work repeats.
        Output term = dice.Among(shared) * (0.25F * static_cast<float>(1 + dice.Below(12)));
        for (int64_t steps = dice.Below(4); steps > 0; --steps) {
          switch (dice.Below(5)) {
            case 0: term = ops::MatMul(s_, term, weights); break;
            case 1: term = term + dice.Among(shared); break;
            case 2: term = term * ops::Mean(s_, dice.Among(shared)); break;
            case 3: term = ops::Transpose(s_, ops::Sigmoid(s_, ops::Transpose(s_, term, {1, 0})), {1, 0}); break;
            default: term = ops::Tanh(s_, term);
          }
        }
        terms.push_back(term);
      }
      shared.push_back(ops::Tanh(s_, Accumulate(s_, terms) * 0.1F));
    }
    Check(shared.back());
  }
}

}  // namespace
}  // namespace sluice
