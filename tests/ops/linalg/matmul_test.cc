#include <array>
#include <complex>

#include "sluice/gradient_check.h"
#include "sluice/ops/linalg.h"
#include "tests/support/each_target.h"

namespace sluice {
namespace {

using GemmTest = EachTarget;
SLUICE_FOR_EACH_TARGET(GemmTest);

// The sizes reach every path: dot products, swapped operands, streaming, packing, several blocks, and ragged edges.
TEST_P(GemmTest, AgreesWithFloat64ForEveryLayout) {
  constexpr std::array<int64_t, 3> kSizes[] = {
      {1, 1, 1},      {1, 16, 5},   {1, 300, 200}, {2, 70, 131}, {3, 5, 17},    {5, 600, 70},   {7, 33, 49},
      {16, 140, 260}, {37, 53, 29}, {70, 40, 1},   {90, 64, 3},  {410, 20, 70}, {140, 530, 90}, {200, 3, 300},
      {4, 0, 3},      {0, 3, 4},    {1, 7, 13},    {1, 67, 45},  {9, 35, 6},    {12, 130, 90}};
  for (const auto [rows, depth, cols] : kSizes) {
    for (int layout = 0; layout < 4; ++layout) {
      const ops::MatMulOptions t{.transpose_a = (layout & 1) != 0, .transpose_b = (layout & 2) != 0};
      SCOPED_TRACE(StrCat(rows, "x", depth, "x", cols, ", transposes ", layout));
      const Tensor a = RandomTensor(DType::kFloat, t.transpose_a ? Shape{depth, rows} : Shape{rows, depth}, 1);
      const Tensor b = RandomTensor(DType::kFloat, t.transpose_b ? Shape{cols, depth} : Shape{depth, cols}, 2);
      const Scope s;
      const Output x = ops::Placeholder(s, DType::kFloat), y = ops::Placeholder(s, DType::kFloat);
      const std::vector<Output> products = {ops::MatMul(s, a.Cast(DType::kDouble), b.Cast(DType::kDouble), t),
                                            ops::MatMul(s, x, y, t), ops::MatMul(s, x, b, t)};
      const std::vector<Tensor> got = Session(s.graph(), {.threads = 1 + layout}).Run({{x, a}, {y, b}}, products);
      EXPECT_THAT(got[1], IsTensor(got[0].Cast(DType::kFloat), 5e-5));
      EXPECT_THAT(got[2], IsTensor(got[0].Cast(DType::kFloat), 5e-5)) << "with packed weights";
    }
  }
}

TEST_P(GemmTest, RepeatsAThinProductBitForBitInEitherDirection) {
  for (const auto [rows, depth, cols] :
       {std::array<int64_t, 3>{1, 700, 333}, {8, 1100, 200}, {12, 90, 1000}, {31, 513, 65}}) {
    const Scope s;
    const Tensor a = RandomTensor(DType::kFloat, {rows, depth}, 1), b = RandomTensor(DType::kFloat, {depth, cols}, 2);
    const Output x = ops::Placeholder(s, DType::kFloat), product = ops::MatMul(s, x, b);
    const Tensor wanted = Evaluate(ops::MatMul(s, a.Cast(DType::kDouble), b.Cast(DType::kDouble))).Cast(DType::kFloat);
    Session session(s.graph(), {.threads = 3});
    const Tensor first = session.Run({{x, a}}, {product})[0];
    EXPECT_THAT(first, IsTensor(wanted, 1e-4));
    EXPECT_THAT(session.Run({{x, a}}, {product})[0], IsTensor(first, 0));
  }
}

TEST(MatMulTest, PacksAConstantApartForEachWayThatItIsRead) {
  const Scope s;
  const Tensor weights = RandomTensor(DType::kFloat, {40, 40}, 1), value = RandomTensor(DType::kFloat, {2, 40}, 2);
  const Output w = ops::Const(s, weights), x = ops::Placeholder(s, DType::kFloat);
  const auto chain = [&](const Input& first, const Input& by) {
    return ops::MatMul(s, ops::MatMul(s, ops::MatMul(s, first, by), by, {.transpose_b = true}), by);
  };
  const Tensor wanted = Evaluate(chain(value.Cast(DType::kDouble), weights.Cast(DType::kDouble)));
  EXPECT_THAT(Evaluate(chain(x, w), {{x, value}}), IsTensor(wanted.Cast(DType::kFloat), 1e-4));
}

TEST(MatMulTest, MultipliesEveryType) {
  for (const DType type : {DType::kFloat, DType::kDouble, DType::kHalf, DType::kBFloat16, DType::kInt32, DType::kUInt8,
                           DType::kComplex64}) {
    const Tensor a = Tensor::Of<float>({1, 2, 3, 4, 5, 6}, {2, 3}).Cast(type);
    EXPECT_THAT(Evaluate(ops::MatMul(Scope(), a, a, {.transpose_b = true})),
                IsTensor(Tensor::Of<float>({14, 32, 32, 77}, {2, 2}).Cast(type)));
  }
}

TEST(MatMulTest, NamesShapesThatDoNotFit) {
  const Scope s;
  const Output x = ops::Placeholder(s, DType::kFloat), product = ops::MatMul(s.WithName("square"), x, x);
  EXPECT_THAT(
      [&] { Evaluate(product, {{x, Tensor::Zeros(DType::kFloat, {2, 3})}}); },
      ThrowsError(Code::kInvalidArgument, AllOf(HasSubstr("square"), HasSubstr("[2,3]"), HasSubstr("3 and 2"))));
}

TEST(BatchMatMulTest, BroadcastsTheBatch) {
  const Tensor x = Tensor::Of<float>({1, 2, 3, 4}, {2, 1, 1, 2}), y = Tensor::Of<float>({1, 0, 0, 1, 1, 1}, {3, 2, 1});
  EXPECT_THAT(Evaluate(ops::BatchMatMul(Scope(), x, y)), IsTensor(Tensor::Of<float>({1, 2, 3, 3, 4, 7}, {2, 3, 1, 1})));
  EXPECT_THAT(Evaluate(ops::BatchMatMul(Scope(), x, y.Row(2))), IsTensor(Tensor::Of<float>({3, 7}, {2, 1, 1, 1})));
  EXPECT_THAT(([&] { Scope().Apply("BatchMatMul", {x, y}); }), ThrowsError(Code::kInvalidArgument));
}

TEST(BatchMatMulTest, ConjugatesAnAdjointButNotATranspose) {
  using C = std::complex<float>;
  const Tensor z = Tensor::Of<C>({C(1, 2)}, {1, 1});
  EXPECT_THAT(Evaluate(ops::BatchMatMul(Scope(), z, z, {.adj_x = true})), IsTensor(Tensor::Of<C>({C(5, 0)}, {1, 1})));
  EXPECT_THAT(Evaluate(ops::MatMul(Scope(), z, z, {.transpose_a = true})), IsTensor(Tensor::Of<C>({C(-3, 4)}, {1, 1})));
}

TEST(BatchMatMulTest, WidensToTheOutputType) {
  const Tensor x = Tensor::Of<int8_t>({100, -100}, {1, 2});
  EXPECT_THAT(Evaluate(Scope().Apply("BatchMatMulV3", {x, x}, {{"adj_y", true}, {"Tout", DType::kInt32}})),
              IsTensor(Tensor::Of<int32_t>({20000}, {1, 1})));
}

TEST(ProductGradientTest, MatchesFiniteDifferences) {
  for (int layout = 0; layout < 4; ++layout) {
    const bool ta = layout & 1, tb = layout & 2;
    const Scope s;
    const Output a = ops::Placeholder(s, DType::kDouble), b = ops::Placeholder(s, DType::kDouble);
    const auto values = [&](Dims a_dims, Dims b_dims) -> std::vector<Feed> {
      a_dims.append(ta ? Dims{3, 2} : Dims{2, 3});
      b_dims.append(tb ? Dims{4, 3} : Dims{3, 4});
      return {{a, RandomTensor(DType::kDouble, a_dims, 1)}, {b, RandomTensor(DType::kDouble, b_dims, 2)}};
    };
    EXPECT_LT(GradientError(s, {ops::MatMul(s, a, b, {ta, tb})}, values({}, {})), 1e-7);
    EXPECT_LT(GradientError(s, {ops::BatchMatMul(s, a, b, {ta, tb})}, values({2, 1}, {3})), 1e-7);
  }
}

}  // namespace
}  // namespace sluice
