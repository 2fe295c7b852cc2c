#include "gpu/kernels/rows.h"

#include <bit>

namespace sluice::internal::gpu {
namespace {

void CountUp(Gpu& gpu, int64_t* out, int64_t count) {
  ForEach(gpu, count, SLUICE_KERNEL(int64_t i) { out[i] = i; });
}

}  // namespace

Tensor RowsOfIndices(KernelContext& k, const Tensor& indices, int64_t limit, bool drops_negative) {
  Tensor result = k.Allocate(DType::kInt64, {indices.size()});
  int64_t* rows = Out<int64_t>(result);
  const IndexReader index(indices);
  const IndexCheck check = IndexCheckOf(k);
  ForEach(
      GpuOf(k), result.size(), SLUICE_KERNEL(int64_t i) {
        rows[i] = (drops_negative && index[i] < 0) || !check.InRange(index[i], limit) ? limit : index[i];
      });
  return result;
}

Tensor RowsOfCoordinates(KernelContext& k, const Tensor& indices, const Shape& shape) {
  constexpr int kDeepest = 8;
  const int depth = static_cast<int>(indices.dim(-1));
  if (depth > kDeepest) throw LeftToCpu{"its indices have more than 8 coordinates"};
  std::array<int64_t, kDeepest> sizes = {};
  std::copy_n(shape.dims().begin(), depth, sizes.begin());
  const int64_t limit = shape.size(0, depth);

  Tensor result = k.Allocate(DType::kInt64, {indices.shape().size(0, indices.rank() - 1)});
  int64_t* rows = Out<int64_t>(result);
  const IndexReader coordinates(indices);
  const IndexCheck check = IndexCheckOf(k);
  const bool ignores = k.attrs().GetOr<std::string>("bad_indices_policy", "") == "IGNORE";
  ForEach(
      GpuOf(k), result.size(), SLUICE_KERNEL(int64_t i) {
        int64_t row = 0;
        for (int axis = 0; axis < depth; ++axis) {
          const int64_t at = coordinates[i * depth + axis];
          if (ignores ? at < 0 || at >= sizes[axis] : !check.InRange(at, sizes[axis])) {
            row = limit;
            break;
          }
          row = row * sizes[axis] + at;
        }
        rows[i] = row;
      });
  return result;
}

SortedRows::SortedRows(KernelContext& k, const Tensor& unsorted, int64_t limit)
    : rows(k.Allocate(DType::kInt64, unsorted.shape())),
      places(k.Allocate(DType::kInt64, unsorted.shape())),
      limit(limit) {
  if (unsorted.size() == 0) return;
  Tensor order = k.Allocate(DType::kInt64, unsorted.shape());
  CountUp(GpuOf(k), Out<int64_t>(order), order.size());
  const int bits = static_cast<int>(std::bit_width(static_cast<uint64_t>(limit) | 1));
  SortPairs(k, In<int64_t>(unsorted), In<int64_t>(order), order.size(), bits, Out<int64_t>(rows), Out<int64_t>(places));
}

}  // namespace sluice::internal::gpu
