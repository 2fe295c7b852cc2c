// Parts of partitioned variables, as checkpoints store them.
#pragma once

#include <optional>
#include <string>

#include "sluice/tensor.h"

namespace sluice::proto {
class TensorSliceProto;
}

namespace sluice::internal {

// A box within a tensor of shape `whole`.
struct TensorSlice {
  static constexpr int64_t kAll = -1;

  static TensorSlice All(const Shape& whole);
  // These throw kInvalidArgument unless the box lies within the whole.
  static TensorSlice FromProto(const proto::TensorSliceProto& message, const Shape& whole);
  // Reads a saver's "4 6 0,2:-": the whole shape, then a start and a length or "-" for each axis. "" gives nothing.
  static std::optional<TensorSlice> Parse(std::string_view text);

  Shape shape() const;
  bool IsAll() const { return shape() == whole; }
  void ToProto(proto::TensorSliceProto* message) const;
  std::string ToSpec() const;  // What Parse reads.
  // The table key of this slice of the tensor `name`.
  std::string Key(std::string_view name) const;

  Shape whole;
  Dims start;
  Dims length;  // kAll for the whole of an axis, which has another key than its size has.
};

// The number of elements that two slices share.
int64_t OverlapSize(const TensorSlice& a, const TensorSlice& b);
// Copies those elements from the tensor that holds one slice to the tensor that holds the other.
void CopyOverlap(const Tensor& from, const TensorSlice& from_slice, Tensor& to, const TensorSlice& to_slice);

}  // namespace sluice::internal
