// Ops whose fast paths begin at some size, against what the same op gives for small pieces, or a plain loop.
#include <algorithm>
#include <numeric>

#include "sluice/ops.h"
#include "tests/ops/run_op.h"

namespace sluice::op_testing {
namespace {

Tensor Ints(const Shape& shape, double low, double high, uint32_t seed = 1) {
  return RandomTensor(DType::kInt32, shape, seed, low, high);
}

TEST(AtSizeTest, TopKIsTheStartOfAStableSort) {
  const Tensor random = Ints({3000}, 0, 400).Cast(DType::kFloat);
  for (const Tensor& row : {random, Iota({3000})}) {
    const std::span<const float> x = row.values<float>();
    std::vector<int32_t> order(x.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int32_t i) { return x[i]; });
    for (const int k : {1, 7, 200, 1492, 3000})
      EXPECT_THAT(RunAll("TopKV2", {row, One(k)})[1], IsTensor(Tensor::Borrow(order, {3000}).Rows(0, k))) << k;
  }
}

TEST(AtSizeTest, Int32DividesAsInt64Does) {
  const Tensor edges = I({INT32_MIN, INT32_MIN + 1, -7, -2, -1, 1, 2, 3, 7, 46341, INT32_MAX - 1, INT32_MAX});
  const Tensor x = RunOp("Tile", {edges, I({4})}), y = edges.Reshaped({edges.size(), 1});
  for (const char* op : {"Div", "Mod", "FloorDiv", "FloorMod"}) {
    const Tensor wanted = RunOp(op, {x.Cast(DType::kInt64), y.Cast(DType::kInt64)}).Cast(DType::kInt32);
    EXPECT_THAT(RunOp(op, {x, y}), IsTensor(wanted)) << op;
    ExpectRefusals({{op, {x, RunOp("Add", {x, One(7)})}, "division by zero"}});
  }
}

TEST(AtSizeTest, ComplexExpAndDivisionAgreeWithTheStandardLibrary) {
  using C = std::complex<float>;
  Tensor x = RandomTensor(DType::kComplex64, {101}, 1, -9, 9), y = RandomTensor(DType::kComplex64, {101}, 2);
  std::ranges::copy(std::array{C(-INFINITY, 1), C(0, 0), C(1e-30F, 2e-30F)}, x.mutable_values<C>().begin() + 40);
  y.mutable_values<C>()[42] = C(3e-30F, -1e-30F);
  const Tensor powers = RunOp("Exp", {x}), quotients = RunOp("Div", {x, y});
  for (int i = 0; i < x.size(); ++i) {
    const C power = std::exp(x.values<C>()[i]), quotient = x.values<C>()[i] / y.values<C>()[i];
    EXPECT_LE(std::abs(powers.values<C>()[i] - power), 1e-6 * std::abs(power)) << i;
    if (i != 40) {
      EXPECT_LE(std::abs(quotients.values<C>()[i] - quotient), 1e-6 * std::abs(quotient)) << i;
    }
  }
}

TEST(AtSizeTest, SparseProductsAndSegmentSumsAreDenseProducts) {
  constexpr int kTerms = 4000, kSums = 90, kRows = 70;
  Tensor ids = Ints({kTerms}, 0, kSums), dense = Tensor::Zeros(DType::kDouble, {kSums, kRows});
  std::ranges::sort(ids.mutable_values<int32_t>());
  const Tensor rows = Ints({kTerms}, 0, kRows, 2), places = RunOp("Pack", {ids, rows}, {{"axis", 1}});
  for (int i = 0; i < kTerms; ++i)
    ++dense.mutable_values<double>()[ids.values<int32_t>()[i] * kRows + rows.values<int32_t>()[i]];
  for (const DType dtype : {DType::kFloat, DType::kDouble}) {
    for (const int64_t width : {1, 3, 13, 107}) {
      const Tensor x = RandomTensor(dtype, {kRows, width}), wanted = RunOp("MatMul", {dense.Cast(dtype), x});
      const Tensor ones = Ints({kTerms}, 1, 1).Cast(dtype);
      EXPECT_THAT(RunOp("SparseTensorDenseMatMul", {places, ones, L({kSums, kRows}), x}), IsTensor(wanted, 1e-4));
      EXPECT_THAT(RunOp("SparseSegmentSum", {x, rows, ids}), IsTensor(wanted, 1e-4));
      EXPECT_THAT(RunOp("UnsortedSegmentSum", {RunOp("Gather", {x, rows}), ids, One(kSums)}), IsTensor(wanted, 1e-4));
      EXPECT_THAT(RunOp("SegmentSum", {RunOp("Gather", {x, rows}), ids}), IsTensor(wanted, 1e-4));
    }
  }
}

TEST(AtSizeTest, ResizingTreatsEachChannelAlone) {
  for (const int channels : {2, 3, 4, 5, 37}) {
    const Tensor images = RandomTensor(DType::kFloat, {2, 9, 14, channels}), size = I({13, 6});
    const auto last_channel = [&](const Tensor& x) {
      return RunOp("Slice", {x, I({0, 0, 0, channels - 1}), I({-1, -1, -1, 1})});
    };
    for (const char* op : {"ResizeBicubic", "ResizeArea"})
      EXPECT_THAT(last_channel(RunOp(op, {images, size})), IsTensor(RunOp(op, {last_channel(images), size}))) << op;
  }
}

TEST(AtSizeTest, ColoursComeBackFromHsvAndFromAWholeTurn) {
  const Tensor image = RandomTensor(DType::kFloat, {7, 11, 3}, 1, 0, 1);
  for (const DType dtype : {DType::kFloat, DType::kDouble})
    EXPECT_THAT(RunOp("HSVToRGB", {RunOp("RGBToHSV", {image.Cast(dtype)})}), IsTensor(image.Cast(dtype)));
  EXPECT_THAT(RunOp("AdjustHue", {RunOp("AdjustHue", {image, One(0.3F)}), One(0.7F)}), IsTensor(image));
}

TEST(AtSizeTest, TransposesElementsOfEverySize) {
  const Tensor x = Ints({75, 133}, 0, 100), wanted = RunOp("Transpose", {x, I({1, 0})});
  EXPECT_EQ(wanted.values<int32_t>()[130 * 75 + 9], x.values<int32_t>()[9 * 133 + 130]);
  for (const DType dtype : {DType::kUInt8, DType::kHalf, DType::kDouble})
    EXPECT_THAT(RunOp("Transpose", {x.Cast(dtype), I({1, 0})}), IsTensor(wanted.Cast(dtype)));
}

}  // namespace
}  // namespace sluice::op_testing
