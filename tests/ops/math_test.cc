#include "sluice/ops/math.h"

#include <cmath>

#include "tests/ops/run_op.h"
#include "tests/support/each_target.h"
#include "tests/support/on_gpu.h"

namespace sluice::op_testing {
namespace {

constexpr float kInf = std::numeric_limits<float>::infinity(), kNan = std::numeric_limits<float>::quiet_NaN();

TEST(ElementwiseTest, BroadcastsAsIfTheOperandsWereTiled) {
  const std::pair<Shape, Shape> shapes[] = {{{}, {5}},
                                            {{301, 211}, {211}},
                                            {{301, 211}, {301, 1}},
                                            {{12}, {5003, 12}},
                                            {{77, 3}, {3}},
                                            {{1001, 3}, {1001, 1}},
                                            {{700, 1}, {5}},
                                            {{7, 1, 50, 33}, {9, 50, 1}},
                                            {{100003}, {}},
                                            {{2, 1, 2, 1, 2, 1, 2}, {2, 1, 2, 1, 2, 1}},
                                            {{0, 3}, {1, 3}}};
  for (const auto& [a, b] : shapes) {
    for (const DType dtype : {DType::kFloat, DType::kInt16}) {
      const Tensor x = RandomTensor(DType::kFloat, a, 1, -99, 99).Cast(dtype),
                   y = RandomTensor(DType::kFloat, b, 2, -99, 99).Cast(dtype);
      const Tensor found = RunOp("Sub", {x, y}), shape = Tensor::OfInts(DType::kInt32, found.shape().dims());
      Tensor wanted = RunOp("BroadcastTo", {x, shape}).Cast(DType::kDouble);
      const Tensor tiled = RunOp("BroadcastTo", {y, shape}).Cast(DType::kDouble);
      for (int64_t i = 0; i < wanted.size(); ++i) wanted.mutable_values<double>()[i] -= tiled.values<double>()[i];
      EXPECT_THAT(found, IsTensor(wanted.Cast(dtype))) << ToString(a) << ToString(b);
    }
  }
}

TEST(ElementwiseTest, Examples) {
  const auto bytes = [](const Tensor& x) { return x.Cast(DType::kInt8); };
  ExpectExamples({
      {"FloorDiv", {I({7, -7, 7, INT32_MIN}), I({2, 2, -2, -1})}, {I({3, -4, -4, INT32_MIN})}},
      {"FloorMod", {I({7, -7, 7, INT32_MIN}), I({2, 2, -2, -1})}, {I({1, 1, -1, 0})}},
      {"Div", {I({7, -7}), One(2)}, {I({3, -3})}},
      {"Mod", {F({7.5, -7.5}), One(2.f)}, {F({1.5, -1.5})}},
      {"Pow", {F({-2, 0.5}), One(3.f)}, {F({-8, 0.125})}},
      {"Pow", {F({-2, 0.5}), F({2, -1})}, {F({4, 2})}},
      {"SqrtGrad", {F({0, 0}), F({0, 1})}, {F({0, kInf})}},
      {"Pow", {I({2, -3, 0}), I({10, 3, 0})}, {I({1024, -27, 1})}},
      {"Add", {bytes(I({127})), bytes(I({1}))}, {bytes(I({-128}))}},
      {"Add", {S({"a", "b"}), One("c")}, {S({"ac", "bc"})}},
      {"RightShift", {bytes(I({-128, 64})), bytes(I({99, -1}))}, {bytes(I({-1, 64}))}},
      {"Maximum", {F({kNan, 1}), F({1, kNan})}, {F({kNan, kNan})}},
      {"Equal", {I({1, 2}), I({1, 2, 3})}, {One(false)}, {{"incompatible_shape_error", false}}},
      {"Select", {B({true, false}), Iota({2, 2}), F({9, 9, 9, 9}, {2, 2})}, {F({0, 1, 9, 9}, {2, 2})}},
      {"Select", {B({false, true}), F({1, 2}), F({3, 4})}, {F({3, 2})}},
      {"SelectV2", {B({true, false}), S({"a", "b"}, {2, 1}), One("")}, {S({"a", "", "b", ""}, {2, 2})}},
      {"ClipByValue", {F({-5, 0.5, 5}), One(0.f), One(1.f)}, {F({0, 0.5, 1})}},
      {"Cast", {F({-1.9f, 1.9f})}, {I({-1, 1})}, {{"DstT", DType::kInt32}}},
      {"Cast", {B({true, false})}, {F({1, 0})}, {{"DstT", DType::kFloat}}},
      {"Cast", {F({1.0009f})}, {F({1}).Cast(DType::kHalf)}, {{"DstT", DType::kHalf}, {"Truncate", true}}},
      {"Range", {One(5), One(0), One(-2)}, {I({5, 3, 1})}},
      {"LinSpace", {One(1.f), One(2.f), One(3)}, {F({1, 1.5, 2})}},
  });
  ExpectRefusals({
      {"Add", {Iota({2, 3}), Iota({2})}, "[2,3] and [2]"},
      {"FloorMod", {I({1}), I({0})}, "division by zero"},
      {"Pow", {I({2}), I({-1})}, "negative power"},
      {"Select", {B({true}), Iota({2, 2}), Iota({2, 2})}, "each row"},
      {"Range", {One(0), One(5), One(-1)}, "don't lead"},
      {"Range", {One(0.f), One(kInf), One(1.f)}, "too many"},
  });
}

TEST(ElementwiseTest, AddNDoesNotOverwriteATermThatItReadsAgain) {
  const Scope s;
  const Output x = ops::Placeholder(s, DType::kFloat), y = ops::Cumsum(s, x, 0);
  EXPECT_THAT(Evaluate(ops::AddN(s, {y, x, y}), {{x, F({1, 1, 1, 1, 1})}}, {.optimize = false}),
              IsTensor(F({3, 5, 7, 9, 11})));
}

TEST(ElementwiseTest, OperatorsTakeOutputsVariablesAndLiterals) {
  const Scope s;
  const Output x = ops::Const(s, {1.0, 2.0, 3.0});
  const Variable v = ops::Variable(s, 10.0);
  EXPECT_THAT(Evaluate(-(2 * x + v) / 4 - 1), IsTensor(F({-4, -4.5, -5})));
  EXPECT_THAT(Evaluate(((x > 1) & ~(x >= 3)) | (x < 0)), IsTensor(B({false, true, false})));
  EXPECT_EQ((ops::Const(s, 7) / 2).op().type(), "Div");
  EXPECT_THAT(Evaluate(ops::Range(s, 0, 1, 0.5)), IsTensor(F({0, 0.5})));
  EXPECT_THAT([] { Output() + 1; }, ThrowsError(Code::kInvalidArgument, HasSubstr("null")));
}

using VectorReductionTest = EachTarget;
SLUICE_FOR_EACH_TARGET(VectorReductionTest);

TEST_P(VectorReductionTest, ReducesLikeAPlainLoopForEverySetOfAxes) {
  for (const Shape& shape : {Shape{3, 4, 5}, Shape{2, 20001, 3}, Shape{130, 1, 1100}}) {
    const Tensor x = RandomTensor(DType::kFloat, shape, 1, 1, 2);
    for (int mask = 0; mask < 8; ++mask) {
      Dims axes, kept = shape.dims();
      for (int axis = 0; axis < 3; ++axis) {
        if (mask >> axis & 1) axes.push_back(axis), kept[axis] = 1;
      }
      Tensor sum = Tensor::Zeros(DType::kDouble, kept), max = Tensor::Zeros(DType::kDouble, kept);
      const std::span<double> sums = sum.mutable_values<double>(), maxima = max.mutable_values<double>();
      const float* value = x.values<float>().data();
      for (int64_t i = 0; i < shape.dim(0); ++i) {
        for (int64_t j = 0; j < shape.dim(1); ++j) {
          const int64_t row = (i % kept[0] * kept[1] + j % kept[1]) * kept[2], width = kept[2];
          for (int64_t n = 0, count = shape.dim(2); n < count; ++n, ++value) {
            sums[row + n % width] += *value;
            maxima[row + n % width] = std::max<double>(maxima[row + n % width], *value);
          }
        }
      }
      for (const auto& [type, tolerance] :
           {std::pair{DType::kFloat, 1e-5}, {DType::kDouble, 1e-12}, {DType::kBFloat16, 1e-2}}) {
        const Tensors inputs = {x.Cast(type), Tensor::OfInts(DType::kInt32, axes)};
        EXPECT_THAT(RunOp("Sum", inputs, {{"keep_dims", true}}), IsTensor(sum.Cast(type), tolerance)) << ToString(axes);
        EXPECT_THAT(RunOp("Max", inputs, {{"keep_dims", true}}), IsTensor(max.Cast(type), tolerance)) << ToString(axes);
      }
    }
  }
}

TEST(ReductionTest, Examples) {
  const Tensor rows = F({1, 2, 3, 4, 5, 6}, {3, 2});
  const float lowest = std::numeric_limits<float>::lowest();
  ExpectExamples({
      {"Max", {Iota({0, 2}), One(0)}, {F({-kInf, -kInf})}},
      {"Mean", {Iota({0}), One(0)}, {One(kNan)}},
      {"Min", {F({1, kNan, 0}), One(0)}, {One(kNan)}},
      {"Mean", {I({INT32_MAX, INT32_MAX - 2}), One(-1)}, {One(INT32_MAX - 1)}},
      {"Prod", {rows, One(0)}, {F({15, 48})}},
      {"All", {B({true, true, true, false}, {2, 2}), One(1)}, {B({true, false})}},
      {"Any", {B({}), One(0)}, {One(false)}},
      {"ArgMax", {F({kNan, 3, 1, 3}), One(0)}, {One(int64_t{1})}},
      {"ArgMin", {rows, One(-2)}, {L({0, 0})}},
      {"Cumsum", {I({1, 2, 3}), One(0)}, {I({5, 3, 0})}, {{"exclusive", true}, {"reverse", true}}},
      {"Cumprod", {rows, One(0)}, {F({1, 2, 3, 8, 15, 48}, {3, 2})}},
      {"SegmentMean", {rows, I({0, 0, 2})}, {F({2, 3, 0, 0, 5, 6}, {3, 2})}},
      {"UnsortedSegmentSum", {rows, I({1, -1, 1}), One(2)}, {F({0, 0, 6, 8}, {2, 2})}},
      {"UnsortedSegmentMax", {F({-1, -2}), I({0, 0}), One(2)}, {F({-1, lowest})}},
      {"SparseSegmentSqrtN", {rows, I({0, 0, 0, 2}), I({0, 0, 0, 0})}, {F({4, 6}, {1, 2})}},
      {"SparseSegmentSumWithNumSegments", {rows, I({2}), I({0}), One(2)}, {F({5, 6, 0, 0}, {2, 2})}},
  });
  ExpectRefusals({
      {"Sum", {rows, One(2)}, "axis 2"},
      {"ArgMax", {Iota({2, 0}), One(1)}, "empty"},
      {"SegmentSum", {rows, I({1, 0, 1})}, "sorted"},
      {"UnsortedSegmentSum", {rows, I({0, 5, 1}), One(2)}, BadIndex("segment_ids[1] = 5", 5, 2)},
      {"UnsortedSegmentSum", {rows, I({0, 0, 0}), I({2})}, "rank 0"},
      {"SparseSegmentSum", {rows, I({3}), I({0})}, BadIndex("indices[0] = 3", 3, 3)},
      {"SparseSegmentMeanGrad", {rows, I({0}), I({3}), One(1)}, "segment_ids[0] = 3"},
  });
}

}  // namespace
}  // namespace sluice::op_testing
