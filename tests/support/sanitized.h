#pragma once

#include <string_view>

namespace sluice {

// Sanitizers slow everything, enlarge stack frames, and bring an allocator that holds on to what is freed.
inline constexpr bool kSanitized = !std::string_view(SLUICE_SANITIZE).empty();

}  // namespace sluice
