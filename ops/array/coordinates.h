// For GatherNd, ScatterNd and their kin, whose indices hold coordinates along their last axis.
#pragma once

#include "ops/common/operands.h"
#include "sluice/shape_context.h"

namespace sluice::internal {

inline constexpr std::string_view kBadIndicesPolicy = "bad_indices_policy: {'', 'DEFAULT', 'ERROR', 'IGNORE'} = ''";

// The shape of the slices that `indices` name in a tensor of `shape`, all together.
PartialShape ShapeOfSlices(const PartialShape& shape, const PartialShape& indices);

// These throw kInvalidArgument unless `updates` has the shape `wanted`, or is a scalar or a row for each index.
void CheckUpdates(const PartialShape& wanted, const PartialShape& updates);
void CheckRowUpdates(const PartialShape& variable, const PartialShape& indices, const PartialShape& updates);

// The slices that input `input` names, as rows of a tensor of `shape`.
struct SliceRows {
  // Throws kInvalidArgument for coordinates that are out of range, unless the node says to ignore them.
  SliceRows(KernelContext& k, int input, const Shape& shape);

  std::span<const int64_t> rows() const { return storage.values<int64_t>(); }  // -1 for one to ignore.

  Tensor storage;
  int64_t width = 0;
  bool any_ignored = false;
};

}  // namespace sluice::internal
