#include "ops/array/coordinates.h"

#include <atomic>

namespace sluice::internal {
namespace {

// -1 if it is outside. Each coordinate is read once, since another run may be writing them.
template <typename T>
int64_t RowAt(const T* coordinates, const int64_t* sizes, int depth) {
  int64_t row = 0;
  for (int axis = 0; axis < depth; ++axis) {
    const int64_t at = coordinates[axis];
    if (static_cast<uint64_t>(at) >= static_cast<uint64_t>(sizes[axis])) return -1;
    row = row * sizes[axis] + at;
  }
  return row;
}

}  // namespace

PartialShape ShapeOfSlices(const PartialShape& shape, const PartialShape& indices) {
  if (indices.rank() == 0)
    throw InvalidArgument("indices must hold coordinates along their last axis, but are a scalar");
  const Dim depth = indices.dim(-1);
  if (!depth.known() || !shape.has_rank()) return PartialShape::Unknown();
  if (depth.value() > shape.rank()) {
    throw InvalidArgument("indices of shape ", indices, " hold more coordinates than ", shape, " has axes");
  }
  return indices.Slice(0, -1).Concat(shape.Slice(static_cast<int>(depth.value())));
}

void CheckUpdates(const PartialShape& wanted, const PartialShape& updates) {
  if (!updates.CouldBe(wanted)) throw InvalidArgument("the updates must have shape ", wanted, ", but have ", updates);
}

void CheckRowUpdates(const PartialShape& variable, const PartialShape& indices, const PartialShape& updates) {
  if (variable.rank() == 0) throw InvalidArgument("the variable is a scalar, so it has no rows to change");
  if (updates.rank() != 0) CheckUpdates(indices.Concat(variable.Slice(1)), updates);
}

SliceRows::SliceRows(KernelContext& k, int input, const Shape& shape) {
  const Tensor& given = k.input(input);
  const Tensor indices = given.dtype() == DType::kInt32 ? given : Converted(k, given, DType::kInt64);
  const int depth = static_cast<int>(indices.dim(-1));
  storage = k.Allocate(DType::kInt64, {indices.shape().size(0, indices.rank() - 1)});
  width = shape.size(depth, shape.rank());
  const int64_t* sizes = shape.dims().data();
  int64_t* rows = storage.mutable_values<int64_t>().data();
  const bool may_ignore = k.attrs().GetOr<std::string>("bad_indices_policy", "") == "IGNORE";
  std::atomic<bool> has_ignored = false;
  Dispatch<IndexTypes>(indices.dtype(), [&]<typename T>() {
    k.pool().ParallelFor(storage.size(), 2 + 2 * depth, [&](int64_t begin, int64_t end) {
      const T* coordinates = indices.values<T>().data() + begin * depth;
      for (int64_t i = begin; i < end; ++i, coordinates += depth) {
        if ((rows[i] = RowAt(coordinates, sizes, depth)) >= 0) continue;
        if (!may_ignore) {
          const Tensor outside = indices.View(i * depth, {depth});
          throw InvalidArgument("the indices ", outside.ToInts(), " are outside the shape ", shape);
        }
        has_ignored.store(true, std::memory_order_relaxed);
      }
    });
  });
  any_ignored = has_ignored;
}

}  // namespace sluice::internal
