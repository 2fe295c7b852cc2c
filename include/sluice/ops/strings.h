// Tensors of byte strings. Each op works on every element.
#pragma once

#include "sluice/scope.h"

namespace sluice::ops {

// `precision` is the number of decimals of a float, 6 by default.
Output AsString(const Scope& s, const Input& x, int precision = -1);
Output StringToNumber(const Scope& s, const Input& text, DType dtype = DType::kFloat);
// Each string's bytes as a last axis of little-endian numbers. The strings must be equally long.
Output DecodeRaw(const Scope& s, const Input& bytes, DType dtype);
// An int64 in [0, buckets), which never changes and is the one that TensorFlow gives.
Output StringToHashBucketFast(const Scope& s, const Input& text, int64_t buckets);
// The parts are scalars, or have one shape.
Output StringJoin(const Scope& s, const InputList& parts, std::string_view separator = "");
Output ReduceJoin(const Scope& s, const Input& text, const Input& axes, std::string_view separator = "");

}  // namespace sluice::ops
