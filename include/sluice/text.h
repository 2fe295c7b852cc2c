// Reading what users type and showing what files hold, as sluice's own messages do. Nothing here follows the locale.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sluice {

std::string Lower(std::string text);  // ASCII only.
std::string_view Trim(std::string_view text);
std::vector<std::string> SplitAt(std::string_view text, char separator);
// These take all of `text` or give nothing.
std::optional<int64_t> ParseInteger(std::string_view text);
std::optional<double> ParseReal(std::string_view text);
// Shell wildcards, in which `*` crosses slashes too.
bool GlobMatch(const std::string& pattern, const std::string& text);

// "a, b, c", cut short after `limit` of them.
std::string JoinNames(const std::vector<std::string>& names, size_t limit = 20);
// "1 row", "2 rows".
std::string Plural(int64_t count, std::string_view noun);
// "12 bytes", "1.5 MiB".
std::string FormatBytes(double bytes);
// Spells out, as \xNN, what a terminal would obey and not show: control characters other than those in `kept`, marks
// that reverse the text's direction, and bytes that are not UTF-8.
std::string Printable(std::string_view text, std::string_view kept = "");

}  // namespace sluice
