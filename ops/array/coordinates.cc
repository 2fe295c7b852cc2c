#include "ops/array/coordinates.h"

namespace sluice::internal {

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
  const Indices indices(k, input);
  const int depth = static_cast<int>(indices.shape().dim(-1));
  storage = k.Allocate(DType::kInt64, {indices.shape().size(0, indices.shape().rank() - 1)});
  width = shape.size(depth, shape.rank());
  const int64_t* coordinates = indices.begin();
  for (int64_t& row : storage.mutable_values<int64_t>()) {
    row = 0;
    for (int axis = 0; axis < depth && row >= 0; ++axis) {
      row = coordinates[axis] >= 0 && coordinates[axis] < shape.dim(axis) ? row * shape.dim(axis) + coordinates[axis]
                                                                          : -1;
    }
    if (row < 0 && k.attrs().GetOr<std::string>("bad_indices_policy", "") != "IGNORE") {
      throw InvalidArgument("the indices ", Dims(std::span(coordinates, depth)), " are outside the shape ", shape);
    }
    any_ignored |= row < 0;
    coordinates += depth;
  }
}

}  // namespace sluice::internal
