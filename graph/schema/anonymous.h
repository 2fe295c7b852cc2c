#pragma once

#include <string>
#include <string_view>

#include "sluice/attr.h"

namespace sluice::internal {

// The shared_name by which TensorFlow's clients ask for a resource that no other handle names.
inline constexpr std::string_view kAnonymousName = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

inline bool IsAnonymous(const Attrs& attrs) { return attrs.GetOr<std::string>("shared_name", "") == kAnonymousName; }

}  // namespace sluice::internal
