// What the files of string ops share.
#pragma once

#include "sluice/op_registry.h"

namespace sluice::internal {

inline constexpr std::string_view kWhitespace = " \t\n\v\f\r";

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
