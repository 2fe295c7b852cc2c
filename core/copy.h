// Moving elements of any type.
#pragma once

#include "sluice/tensor.h"

namespace sluice::internal {

// Copies `count` elements, strings and handles included, over ones that exist. The ranges must not overlap.
void CopyElements(DType dtype, const void* from, void* to, int64_t count);
// The same between tensors of one type, with offsets in elements. They may be in any devices' memory.
void CopyElements(const Tensor& from, int64_t from_offset, Tensor& to, int64_t to_offset, int64_t count);

// Copies all the elements of each of `parts` to `to`, one after another. A device takes them all at once.
void CopyInTurn(std::span<const Tensor> parts, Tensor& to);

// One axis of a box of elements: its length, and the strides in what is read and what is written.
struct BoxAxis {
  int64_t size = 1, from = 1, to = 1;
};

// Sets every element to zero, or to the empty string.
void FillZeros(Tensor& tensor);

// Whether type, shape and every byte are the same.
bool Identical(const Tensor& a, const Tensor& b);

// False if it holds a NaN or an infinity.
bool AllFinite(const Tensor& tensor);

}  // namespace sluice::internal
