// What the files of string ops share.
#pragma once

#include <algorithm>

#include "core/memory_limit.h"
#include "sluice/op_registry.h"

namespace sluice::internal {

inline constexpr std::string_view kWhitespace = " \t\n\v\f\r";

// Makes output 0 from what `f` gives for each string of input 0, in about so many cycles. Under a memory limit it keeps
// to the thread that counts the bytes of strings.
template <typename Result, typename F>
void MapStrings(KernelContext& k, int64_t cycles, F f) {
  const String* from = k.input(0).values<String>().data();
  Result* to = k.output(0).mutable_values<Result>().data();
  k.pool().ParallelFor(k.input(0).size(), MemoryLimit::Applies() ? 0 : cycles,
                       [&](int64_t begin, int64_t end) { std::transform(from + begin, from + end, to + begin, f); });
}

std::string_view Stripped(std::string_view text);
// Sets element `i` of a tensor of strings or numbers. Throws kInvalidArgument if `text` is no such number.
void ParseElement(std::string_view text, Tensor& to, int64_t i);

void RegisterHashOps(OpRegistry& registry);
void RegisterTextOps(OpRegistry& registry);
void RegisterUnicodeOps(OpRegistry& registry);
void RegisterRegexOps(OpRegistry& registry);
void RegisterStringConversionOps(OpRegistry& registry);
void RegisterStringJoinOps(OpRegistry& registry);

}  // namespace sluice::internal
