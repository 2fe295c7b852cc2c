#include <array>
#include <complex>

#include "sluice/gradient_check.h"
#include "sluice/ops/linalg.h"
#include "tests/support/each_target.h"

namespace sluice {
namespace {

using GemmTest = EachTarget;
SLUICE_FOR_EACH_TARGET(GemmTest);

template <typename T>
Tensor PlainProduct(const Tensor& first, const Tensor& second, const ops::MatMulOptions& t = {}) {
  const Tensor a = first.Cast(kDTypeOf<T>), b = second.Cast(kDTypeOf<T>);
  const int64_t rows = a.dim(t.transpose_a), depth = a.dim(!t.transpose_a), cols = b.dim(!t.transpose_b);
  Tensor product = Tensor::Zeros(kDTypeOf<T>, {rows, cols});
  const T *x = a.values<T>().data(), *y = b.values<T>().data();
  T* sum = product.mutable_values<T>().data();
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < cols; ++j, ++sum) {
      for (int64_t k = 0; k < depth; ++k)
        *sum += x[t.transpose_a ? k * rows + i : i * depth + k] * y[t.transpose_b ? j * depth + k : k * cols + j];
    }
  }
  return product;
}

// With the second operand fed, and constant. `Wide` holds every number of the type.
template <typename Wide>
void ExpectProduct(const Tensor& a, const Tensor& b, const ops::MatMulOptions& t, int threads, double tolerance) {
  const Scope s;
  const Output x = ops::Placeholder(s, a.dtype()), y = ops::Placeholder(s, a.dtype());
  const std::vector<Tensor> got = Session(s.graph(), {.threads = threads})
                                      .Run({{x, a}, {y, b}}, {ops::MatMul(s, x, y, t), ops::MatMul(s, x, b, t)});
  const Tensor wanted = PlainProduct<Wide>(a, b, t).Cast(a.dtype());
  EXPECT_THAT(got[0], IsTensor(wanted, tolerance));
  EXPECT_THAT(got[1], IsTensor(wanted, tolerance)) << "with packed weights";
}

using Sizes = std::array<int64_t, 3>;  // Rows, depth and columns.

void ForEachLayout(std::initializer_list<Sizes> sizes,
                   FunctionRef<void(const Shape&, const Shape&, const ops::MatMulOptions&, int threads)> check) {
  for (const auto [rows, depth, cols] : sizes) {
    for (int layout = 0; layout < 4; ++layout) {
      const ops::MatMulOptions t{.transpose_a = (layout & 1) != 0, .transpose_b = (layout & 2) != 0};
      SCOPED_TRACE(StrCat(rows, "x", depth, "x", cols, ", transposes ", layout));
      check(t.transpose_a ? Shape{depth, rows} : Shape{rows, depth},
            t.transpose_b ? Shape{cols, depth} : Shape{depth, cols}, t, 1 + layout);
    }
  }
}

// The sizes reach every path: dot products, swapped operands, streaming, packing, several blocks, and ragged edges.
TEST_P(GemmTest, AgreesWithAPlainLoopForEveryLayout) {
  ForEachLayout(
      {{1, 1, 1},      {1, 16, 5},   {1, 300, 200}, {2, 70, 131}, {3, 5, 17},    {5, 600, 70},   {7, 33, 49},
       {16, 140, 260}, {37, 53, 29}, {70, 40, 1},   {90, 64, 3},  {410, 20, 70}, {140, 530, 90}, {200, 3, 300},
       {4, 0, 3},      {0, 3, 4},    {1, 7, 13},    {1, 67, 45},  {9, 35, 6},    {12, 130, 90},  {1, 203, 531}},
      [](const Shape& a, const Shape& b, const ops::MatMulOptions& t, int threads) {
        for (const auto& [type, tolerance] : {std::pair{DType::kFloat, 5e-5}, {DType::kDouble, 1e-12}})
          ExpectProduct<double>(RandomTensor(type, a, 1), RandomTensor(type, b, 2), t, threads, tolerance);
      });
}

TEST_P(GemmTest, AgreesWithAPlainLoopForTheOtherTypes) {
  const auto check = [](const Shape& a, const Shape& b, const ops::MatMulOptions& t, int threads) {
    for (const DType type : {DType::kHalf, DType::kBFloat16})
      ExpectProduct<double>(RandomTensor(type, a, 1), RandomTensor(type, b, 2), t, threads, 1e-2);
    // The sums overflow all but the last of these, and wrap.
    for (const auto& [type, most] : {std::pair{DType::kUInt8, 2e2}, {DType::kInt32, 1e6}, {DType::kInt64, 1e8}}) {
      ExpectProduct<int64_t>(RandomTensor(type, a, 1, -most, most), RandomTensor(type, b, 2, -most, most), t, threads,
                             0);
    }
    for (const auto& [type, tolerance] : {std::pair{DType::kComplex64, 5e-5}, {DType::kComplex128, 1e-12}}) {
      ExpectProduct<std::complex<double>>(RandomTensor(type, a, 1), RandomTensor(type, b, 2), t, threads, tolerance);
    }
  };
  ForEachLayout({{1, 1, 1}, {1, 90, 70}, {3, 5, 17}, {37, 53, 29}, {70, 40, 1}, {20, 300, 35}, {4, 0, 3}}, check);
}

TEST_P(GemmTest, RepeatsAThinProductBitForBitInEitherDirection) {
  for (const auto [rows, depth, cols] :
       {std::array<int64_t, 3>{1, 700, 333}, {8, 1100, 200}, {12, 90, 1000}, {31, 513, 65}}) {
    const Scope s;
    const Tensor a = RandomTensor(DType::kFloat, {rows, depth}, 1), b = RandomTensor(DType::kFloat, {depth, cols}, 2);
    const Output x = ops::Placeholder(s, DType::kFloat), product = ops::MatMul(s, x, b);
    const Tensor wanted = PlainProduct<double>(a, b).Cast(DType::kFloat);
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
