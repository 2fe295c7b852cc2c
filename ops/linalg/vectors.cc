// The geometry of vectors: cross products and nearest neighbours.
#include <algorithm>
#include <numeric>

#include "kernels/gemm/gemm.h"
#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/linalg/parts.h"

namespace sluice::internal {
namespace {

void CrossShape(ShapeContext& c) {
  const PartialShape shape = c.WithRankAtLeast(c.Merge(c.input(0), c.input(1)), 1);
  if (!shape.dim(-1).CouldBe(3))
    throw InvalidArgument("a and b must have a last dimension of 3, but have shape ", shape);
  c.set_output(0, shape.WithDim(-1, 3));
}

void CrossCpu(KernelContext& k) {
  Dispatch<RealTypes>(k.input(0).dtype(), [&]<typename T>() {
    using Wide = ComputeType<T>;
    const std::span<const T> a = k.input(0).values<T>(), b = k.input(1).values<T>();
    const std::span<T> out = k.output(0).mutable_values<T>();
    for (size_t row = 0; row < out.size(); row += 3) {
      for (size_t i = 0; i < 3; ++i) {
        const size_t p = row + (i + 1) % 3, q = row + (i + 2) % 3;
        out[row + i] = T(Wide(a[p]) * Wide(b[q]) - Wide(a[q]) * Wide(b[p]));
      }
    }
  });
}

void NeighborsShape(ShapeContext& c) {
  const PartialShape points = c.InputOfRank(0, 2), centers = c.InputOfRank(1, 2);
  c.Merge(points.dim(1), centers.dim(1));
  c.InputOfRank(2, 0);
  const std::optional<int64_t> most = c.int_scalar(2);
  if (most && *most < 0) throw InvalidArgument("'k' can't be negative, but is ", *most);
  for (const int i : {0, 1}) c.set_output(i, {points.dim(0), std::min(most.value_or(-1), centers.dim(0).value())});
}

float SquaredLength(const Tensor& vectors, int64_t row) {
  const std::span<const float> x = vectors.values<float>().subspan(row * vectors.dim(1), vectors.dim(1));
  return std::inner_product(x.begin(), x.end(), x.begin(), 0.f);
}

// The distances are squared: |p|² + |c|² - 2 p·c, where one product gives the last term for a block of points.
void NeighborsCpu(KernelContext& k) {
  constexpr int64_t kBlock = 64;
  const Tensor &points = k.input(0), &centers = k.input(1);
  const std::span<int64_t> nearest = k.output(0).mutable_values<int64_t>();
  const std::span<float> distances = k.output(1).mutable_values<float>();
  const int64_t count = centers.dim(0), depth = centers.dim(1), kept = k.output_shape(0).dim(1);
  if (nearest.empty()) return;
  std::vector<float> lengths(count);
  for (int64_t i = 0; i < count; ++i) lengths[i] = SquaredLength(centers, i);
  k.pool().ParallelFor(points.dim(0), count * (10 + depth / 8), [&](int64_t begin, int64_t end) {
    std::vector<float> dots(kBlock * count);
    std::vector<std::pair<float, int64_t>> ranked(count);
    for (int64_t point = begin; point < end; ++point) {
      const int64_t row = (point - begin) % kBlock, rows = std::min(kBlock, end - point);
      if (row == 0) {
        Gemm({.a = MatrixView::RowMajor(points.values<float>().data() + point * depth, rows, depth),
              .b = MatrixView::RowMajor(centers.values<float>().data(), count, depth).Transposed(),
              .c = dots.data(),
              .c_rows = {rows, count}});
      }
      const float length = SquaredLength(points, point);
      for (int64_t i = 0; i < count; ++i) ranked[i] = {length + lengths[i] - 2 * dots[row * count + i], i};
      std::ranges::partial_sort(ranked, ranked.begin() + kept);
      for (int64_t i = 0; i < kept; ++i) std::tie(distances[point * kept + i], nearest[point * kept + i]) = ranked[i];
    }
  });
}

}  // namespace

void RegisterVectorOps(OpRegistry& registry) {
  Define(registry, "Cross", {"a: T", "b: T"}, {"product: T"}, {"T: realnumbertype"}).Shape(CrossShape).Cpu(CrossCpu);
  Define(registry, "NearestNeighbors", {"points: float", "centers: float", "k: int64"},
         {"nearest_center_indices: int64", "nearest_center_distances: float"})
      .Shape(NeighborsShape)
      .Cpu(NeighborsCpu);
}

}  // namespace sluice::internal
