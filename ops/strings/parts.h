// What the files of string ops share.
#pragma once

#include "sluice/op_registry.h"

namespace sluice::internal {

inline constexpr std::string_view kWhitespace = " \t\n\v\f\r";

std::string_view Stripped(std::string_view text);

void RegisterRegexOps(OpRegistry& registry);
void RegisterStringConversionOps(OpRegistry& registry);
void RegisterStringJoinOps(OpRegistry& registry);

}  // namespace sluice::internal
