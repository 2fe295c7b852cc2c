#pragma once

#include <functional>
#include <string>
#include <vector>

#include "sluice/tensor.h"

namespace sluice::internal {

// From here on, a double may be a whole number that was rounded.
inline constexpr double kInexactIntegers = 0x1p53;

// Says where a row of a tensor came from, for an error: "line 7 of 't.csv'".
using RowNamer = std::function<std::string(int64_t row)>;

// `tensor` as `dtype`, or as it is for kInvalid. Throws kInvalidArgument if more than float rounding would be lost.
Tensor ConvertExactly(const Tensor& tensor, DType dtype, const RowNamer& where);

// Stacks example(0), example(1) and so on, up to `count` of them, stopping before one with another shape or type.
Tensor StackWhileAlike(int64_t count, const std::function<Tensor(int64_t)>& example);

// A view with a new first axis of size 1.
Tensor AsOneRow(const Tensor& tensor);

}  // namespace sluice::internal
