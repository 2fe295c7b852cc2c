#include "io/text.h"

#include <fmt/core.h>
#include <fnmatch.h>
#include <iconv.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <memory>

#include "sluice/error.h"

namespace sluice::internal {
namespace {

constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";

bool IsUtf16(std::string_view bytes) { return bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff"); }

template <typename T>
std::optional<T> ParseWhole(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

// The length of the UTF-8 character that `text` begins with, or 0 if it is malformed or is not for showing.
size_t ShownLength(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const size_t length = std::countl_one(lead);
  if (length == 0) return lead >= ' ' && lead != 0x7f ? 1 : 0;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & 0x7f >> length;
  for (const unsigned char next : text.substr(1, length - 1)) {
    if (next >> 6 != 2) return 0;
    code = code << 6 | (next & 0x3f);
  }
  constexpr uint32_t kLeast[] = {0xa0, 0x800, 0x10000};  // Below U+00A0 lie more controls.
  const bool reorders = (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return code < kLeast[length - 2] || reorders ? 0 : length;
}

class Utf16Decoder {
 public:
  explicit Utf16Decoder(std::string_view what) : what_(what), state_(::iconv_open("UTF-8", "UTF-16"), ::iconv_close) {
    if (reinterpret_cast<intptr_t>(state_.get()) == -1) {
      static_cast<void>(state_.release());
      throw Unimplemented("'", what, "' is UTF-16, which this system cannot convert; save it as UTF-8");
    }
  }

  // Converts the whole characters at the front of `in`, removes them from it, and returns the size of the result.
  size_t Convert(std::string_view& in, std::span<char> out) {
    char* from = const_cast<char*>(in.data());
    char* to = out.data();
    size_t from_left = in.size(), to_left = out.size();
    ::iconv(state_.get(), &from, &from_left, &to, &to_left);
    if (!in.empty() && from_left == in.size()) throw InvalidArgument("'", what_, "' is not valid UTF-16");
    in.remove_prefix(in.size() - from_left);
    return out.size() - to_left;
  }

 private:
  std::string_view what_;
  std::unique_ptr<void, int (*)(iconv_t)> state_;
};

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

std::string Printable(std::string_view text, std::string_view kept) {
  std::string shown;
  while (!text.empty()) {
    const size_t length = kept.find(text[0]) != kept.npos ? 1 : ShownLength(text);
    length > 0 ? shown.append(text, 0, length) : shown += fmt::format("\\x{:02x}", static_cast<uint8_t>(text[0]));
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return shown;
}

bool HasByteOrderMark(std::string_view bytes) { return bytes.starts_with(kUtf8Mark) || IsUtf16(bytes); }

bool LooksLikeText(std::string_view bytes) {
  return HasByteOrderMark(bytes) || std::ranges::none_of(bytes.substr(0, 4096), [](unsigned char c) {
           return c < ' ' && c != '\n' && c != '\r' && c != '\t';
         });
}

std::string ToUtf8(std::string_view bytes, std::string_view what) {
  if (!IsUtf16(bytes)) return std::string(bytes.substr(bytes.starts_with(kUtf8Mark) ? kUtf8Mark.size() : 0));
  Utf16Decoder decoder(what);
  std::string text(bytes.size() * 2, '\0');
  size_t size = 0;
  while (!bytes.empty()) size += decoder.Convert(bytes, std::span(text).subspan(size));
  text.resize(size);
  return text;
}

InputFile AsUtf8(InputFile file) {
  const std::string& path = file.path();
  const std::string head = file.ReadUpTo(0, kUtf8Mark.size());
  if (!HasByteOrderMark(head)) return file;
  std::optional<Utf16Decoder> decoder;
  if (IsUtf16(head)) decoder.emplace(path);
  uint64_t offset = decoder ? 0 : kUtf8Mark.size();
  return InputFile::Spool(path, [&](std::span<char> buffer) {
    const std::string chunk = file.ReadUpTo(offset, buffer.size() / 2);
    std::string_view rest = decoder ? chunk : std::string_view();
    const size_t count = decoder ? decoder->Convert(rest, buffer) : chunk.copy(buffer.data(), chunk.size());
    offset += chunk.size() - rest.size();
    return count;
  });
}

}  // namespace sluice::internal
