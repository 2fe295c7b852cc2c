// What the files of quantisation ops share.
#pragma once

#include "sluice/op_registry.h"

namespace sluice::internal {

// The shape of the inputs `first` and `first + 1`, a range for all of input 0 or for each of its channels along the
// attribute "axis". Throws kInvalidArgument if they don't fit.
PartialShape RangeShape(ShapeContext& c, int first);

// Tells which channel along the attribute "axis" an element is in. With no axis, there is one channel.
class Channels {
 public:
  Channels(const Attrs& attrs, const Shape& shape);

  int64_t count() const { return count_; }
  int64_t of(int64_t element) const { return count_ == 1 ? 0 : element / stride_ % count_; }
  // The next element that is of another channel.
  int64_t EndOfRun(int64_t element) const { return count_ == 1 ? INT64_MAX : (element / stride_ + 1) * stride_; }

 private:
  int64_t count_ = 1, stride_ = 1;
};

void RegisterFakeQuantOps(OpRegistry& registry);
void RegisterRoundTripOps(OpRegistry& registry);

}  // namespace sluice::internal
