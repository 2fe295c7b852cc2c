#include "io/text.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <charconv>

#include "sluice/error.h"

namespace sluice {
namespace {

template <typename T>
std::optional<T> ParseWhole(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

// False for what is malformed, for controls, and for the marks that reorder text.
bool IsForShowing(int32_t code) {
  const bool controls = code < ' ' || (code >= 0x7f && code < 0xa0);
  const bool reorders = (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return !controls && !reorders;
}

}  // namespace

std::string Lower(std::string text) {
  for (char& c : text) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return text;
}

std::string_view Trim(std::string_view text) {
  const auto blank = [](char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; };
  while (!text.empty() && blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && blank(text.back())) text.remove_suffix(1);
  return text;
}

std::vector<std::string> SplitAt(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (size_t end = 0; (end = text.find(separator)) != std::string_view::npos; text.remove_prefix(end + 1)) {
    parts.emplace_back(text.substr(0, end));
  }
  parts.emplace_back(text);
  return parts;
}

std::string JoinNames(const std::vector<std::string>& names, size_t limit) {
  std::string text;
  for (size_t i = 0; i < std::min(limit, names.size()); ++i) text.append(i > 0 ? ", " : "").append(names[i]);
  return names.size() > limit ? StrCat(text, " and ", names.size() - limit, " more") : text;
}

std::optional<int64_t> ParseInteger(std::string_view text) { return ParseWhole<int64_t>(text); }
std::optional<double> ParseReal(std::string_view text) { return ParseWhole<double>(text); }

bool GlobMatch(const std::string& pattern, const std::string& text) {
  return ::fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
}

std::string Plural(int64_t count, std::string_view noun) { return StrCat(count, " ", noun, count == 1 ? "" : "s"); }

std::string FormatBytes(double bytes) {
  if (bytes < 1024) return fmt::format("{} bytes", bytes);
  int unit = 0;
  for (bytes /= 1024; bytes >= 1024 && unit < 3; bytes /= 1024) ++unit;
  return fmt::format("{:.1f} {}iB", bytes, "KMGT"[unit]);
}

std::string Printable(std::string_view text, std::string_view kept) {
  std::string shown;
  while (!text.empty()) {
    const char* start = text.data();
    const bool is_shown = IsForShowing(internal::TakeUtf8(text)) || kept.find(*start) != std::string_view::npos;
    const std::string_view character(start, text.data());
    if (is_shown) {
      shown += character;
    } else {
      for (const unsigned char byte : character) shown += fmt::format("\\x{:02x}", byte);
    }
  }
  return shown;
}

}  // namespace sluice
