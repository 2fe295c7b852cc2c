// Tensors of byte strings. Each op works on every element.
#pragma once

#include "sluice/ops/sparse.h"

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
// Of a vector. An empty separator stands for any run of white space.
SparseTensor StringSplit(const Scope& s, const Input& text, const Input& separator = "");

Output StringLength(const Scope& s, const Input& text);  // In bytes.
Output StringLower(const Scope& s, const Input& text);
Output StringUpper(const Scope& s, const Input& text);
Output StringStrip(const Scope& s, const Input& text);
// In bytes. A negative position counts from the end, and a negative length takes the rest.
Output Substr(const Scope& s, const Input& text, const Input& position, const Input& length);
// The patterns are RE2's.
Output RegexFullMatch(const Scope& s, const Input& text, std::string_view pattern);
Output RegexReplace(const Scope& s, const Input& text, std::string_view pattern, std::string_view rewrite);
// One string, with a tensor in the place of each "{}".
Output StringFormat(const Scope& s, std::string_view pattern, const InputList& tensors);

// Joins each run of neighbours in a row, for each of `widths`.
RaggedTensor StringNGrams(const Scope& s, const RaggedTensor& words, const Dims& widths,
                          std::string_view separator = " ");
// To a row of int32 code points for each string, and from those to UTF-8. What is malformed becomes U+FFFD.
RaggedTensor UnicodeDecode(const Scope& s, const Input& text, std::string_view encoding = "UTF-8");
Output UnicodeEncode(const Scope& s, const RaggedTensor& characters);

}  // namespace sluice::ops
