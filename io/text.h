#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "io/file.h"

namespace sluice::internal {

std::string Lower(std::string text);  // ASCII only, whatever the locale.
std::string_view Trim(std::string_view text);
std::vector<std::string> SplitAt(std::string_view text, char separator);
// "a, b, c", cut short after `limit` of them.
std::string JoinNames(const std::vector<std::string>& names, size_t limit = 20);
// These take all of `text` or give nothing, whatever the locale.
std::optional<int64_t> ParseInteger(std::string_view text);
std::optional<double> ParseReal(std::string_view text);
// Shell wildcards, in which `*` crosses slashes too.
bool GlobMatch(const std::string& pattern, const std::string& text);

// Spells out, as \xNN, what a terminal would obey and not show: control characters other than those in `kept`, marks
// that reverse the text's direction, and bytes that are not UTF-8.
std::string Printable(std::string_view text, std::string_view kept = "");

// Whether `bytes` begins as text does, in UTF-8 or behind a byte-order mark.
bool LooksLikeText(std::string_view bytes);
bool HasByteOrderMark(std::string_view bytes);
// Text as UTF-8 with no byte-order mark. A mark says what the encoding was; without one, nothing changes.
std::string ToUtf8(std::string_view bytes, std::string_view what);
// The same for a file of any size.
InputFile AsUtf8(InputFile file);

}  // namespace sluice::internal
