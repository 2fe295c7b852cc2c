// What is slow to work out and safe to lose, kept between processes under $XDG_CACHE_HOME/sluice or ~/.cache/sluice.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace sluice::internal {

// An entry is found only under the very key that it was written with, and only if it is whole. Neither call throws for
// a folder that can't be used.
std::optional<std::string> ReadCached(std::string_view folder, std::string_view key);
void WriteCached(std::string_view folder, std::string_view key, std::string_view value);

// The path, size and time of the shared library that holds `address`, as part of a key.
std::string LibraryStamp(const void* address);

}  // namespace sluice::internal
