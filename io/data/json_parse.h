// JSON as people and Python write it: with comments, and with a bare NaN, Infinity or -Infinity for a number.
#pragma once

#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace sluice::internal {

// Throws kInvalidArgument, naming `place`, if it is malformed or if an object has a key twice.
nlohmann::json ParseJson(std::string_view text, const std::function<std::string()>& place);
bool IsJson(std::string_view text);

}  // namespace sluice::internal
