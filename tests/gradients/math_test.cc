#include "tests/gradients/op_cases.h"

namespace sluice::op_testing {
namespace {

TEST(MathGradientTest, Unary) {
  for (const char* op : {"Neg",  "Abs",       "Square", "Exp",  "Expm1",    "Sin",      "Cos",    "Tan", "Asin",
                         "Acos", "Atan",      "Sinh",   "Cosh", "Tanh",     "Asinh",    "Atanh",  "Erf", "Erfc",
                         "Relu", "LeakyRelu", "Elu",    "Selu", "Softplus", "Softsign", "Sigmoid"})
    ExpectRightGradients({{op, {X({7}, -0.9, 0.9)}}});
  for (const char* op : {"Sqrt", "Rsqrt", "Reciprocal", "Inv", "Log", "Log1p", "Acosh"})
    ExpectRightGradients({{op, {X({3}, 1.5, 3)}}});
  ExpectRightGradients({{"Relu6", {X({9}, -4, 10)}},
                        {"LeakyRelu", {X({7})}, {{"alpha", -0.5}}},
                        // A half holds these points, and a step to either side of each, exactly.
                        {"Cast", {Tensor::Of({0.5, -0.25, 0.75})}, {{"DstT", DType::kHalf}}, true}});
}

TEST(MathGradientTest, BinaryWithBroadcasts) {
  for (const char* op : {"Add", "AddV2", "Sub", "Mul", "Div", "RealDiv", "DivNoNan", "MulNoNan", "Xlogy", "Xdivy",
                         "FloorMod", "Mod", "Pow", "Maximum", "Minimum", "SquaredDifference", "Atan2"}) {
    ExpectRightGradients({{op, {X({2, 1, 3}, 0.5, 2), X({2, 1}, 0.5, 2)}}, {op, {X({}, 0.5, 2), X({2}, 0.5, 2)}}});
  }
  ExpectRightGradients({
      {"Select", {B({true, false}), X({2, 2}), X({2, 2})}},
      {"SelectV2", {B({true, false}, {2, 1}), X({3}), X({})}},
      {"ClipByValue", {X({9}, -2, 2), X({}, -1, -0.5), X({9}, 0.5, 1)}},
      {"AddN", {X({2}), X({2}), X({2})}},
  });
}

TEST(MathGradientTest, Reductions) {
  for (const char* op : {"Sum", "Mean", "Max", "Min", "Prod"}) {
    for (const Tensor& axes : {I({0, -1}), One(int64_t{1}), I({0, 1, 2}), I({})}) {
      ExpectRightGradients({{op, {X({2, 3, 2}), axes}}, {op, {X({2, 3, 2}), axes}, {{"keep_dims", true}}}});
    }
  }
  for (const bool exclusive : {false, true}) {
    const Attrs attrs = {{"exclusive", exclusive}, {"reverse", exclusive}};
    ExpectRightGradients({{"Cumsum", {X({2, 3}), One(-1)}, attrs}, {"Cumprod", {X({2, 3}), One(-1)}, attrs}});
  }
}

TEST(MathGradientTest, Segments) {
  for (const char* kind : {"Sum", "Prod", "Max", "Min"}) {
    ExpectRightGradients({{StrCat("Segment", kind), {X({4, 2}), I({0, 0, 2, 2})}},
                          {StrCat("UnsortedSegment", kind), {X({2, 2, 2}), I({1, -1, 0, 1}, {2, 2}), One(2)}}});
  }
  ExpectRightGradients({{"SegmentMean", {X({4, 2}), I({0, 0, 0, 2})}}});
  for (const char* kind : {"Sum", "Mean", "SqrtN"}) {
    const Tensor rows = I({2, 0, 2}), ids = I({0, 0, 1});
    ExpectRightGradients({{StrCat("SparseSegment", kind), {X({3, 2}), rows, ids}},
                          {StrCat("SparseSegment", kind, "WithNumSegments"), {X({3, 2}), rows, ids, One(3)}},
                          {StrCat("SparseSegment", kind, "Grad"), {X({2, 2}), rows, ids, One(4)}}});
  }
}

TEST(MathGradientTest, ZerosAndTies) {
  const Scope s;
  const Output x = ops::Const(s, {2.0, 0.0, 3.0, 3.0});
  const auto gradient = [&](Output y) { return Evaluate(Gradients(s, {y}, {x})[0]); };
  EXPECT_THAT(gradient(ops::Relu(s, x)), IsTensor(F({1, 0, 1, 1})));
  EXPECT_THAT(gradient(ops::Abs(s, x)), IsTensor(F({1, 0, 1, 1})));
  EXPECT_THAT(gradient(ops::Maximum(s, x, 2)), IsTensor(F({1, 0, 1, 1})));
  EXPECT_THAT(gradient(ops::Max(s, x)), IsTensor(F({0, 0, 0.5, 0.5})));
  EXPECT_THAT(gradient(ops::Prod(s, x)), IsTensor(F({0, 18, 0, 0})));
  EXPECT_THAT(gradient(ops::Cumprod(s, x, 0)), IsTensor(F({1, 26, 0, 0})));
  EXPECT_THAT(gradient(ops::SegmentProd(s, x, {0, 0, 0, 1})), IsTensor(F({0, 6, 0, 1})));
}

TEST(MathGradientTest, AnUnknownBatchSizeNeedsNoBroadcastGradientArgs) {
  const Scope s;
  const Output x = ops::Placeholder(s, DType::kFloat, {-1, 3}), scale = ops::Placeholder(s, DType::kFloat, {3});
  const std::vector<Output> gradients = Gradients(s, {ops::Mean(s, x * scale + 1)}, {x, scale});
  EXPECT_EQ(CountOps(*s.graph(), "BroadcastGradientArgs"), 0);
  EXPECT_THAT(Evaluate(gradients[1], {{x, Iota({2, 3})}, {scale, Iota({3})}}),
              IsTensor(F({3.f / 6, 5.f / 6, 7.f / 6})));
}

}  // namespace
}  // namespace sluice::op_testing
