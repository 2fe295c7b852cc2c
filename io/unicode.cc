// UTF-8 by ICU's macros, which need no linking, and UTF-16 by the C library's iconv.
#include <iconv.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <clocale>
#include <cwctype>
#include <memory>

#include "io/text.h"
#include "sluice/error.h"

namespace sluice::internal {
namespace {

constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";

bool IsAscii(std::string_view text) {
  return std::ranges::all_of(text, [](char byte) { return U8_IS_SINGLE(byte); });
}

std::string FromUtf16(std::string_view bytes, std::string_view what) {
  const iconv_t converter = ::iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    throw Unimplemented("'", what, "' is UTF-16, which this system cannot convert; save it as UTF-8");
  }
  const std::unique_ptr<void, int (*)(iconv_t)> closer(converter, ::iconv_close);
  std::string text(bytes.size() / 2 * 3, '\0');  // Two bytes become three at the most.
  char *in = const_cast<char*>(bytes.data()), *out = text.data();
  size_t in_left = bytes.size(), out_left = text.size();
  ::iconv(converter, &in, &in_left, &out, &out_left);
  if (in_left > 0) throw InvalidArgument("'", what, "' is not valid UTF-16");
  text.resize(text.size() - out_left);
  return text;
}

}  // namespace

int32_t TakeUtf8(std::string_view& text) {
  size_t taken = 0;
  UChar32 code = 0;
  U8_NEXT(text.data(), taken, text.size(), code);
  text.remove_prefix(taken);
  return code;
}

void AppendUtf8(std::string& text, int32_t code) {
  char bytes[U8_MAX_LENGTH];
  size_t size = 0;
  U8_APPEND_UNSAFE(bytes, size, code);
  text.append(bytes, size);
}

bool IsUtf8(std::string_view text) {
  while (!text.empty()) {
    if (TakeUtf8(text) < 0) return false;
  }
  return true;
}

std::string ChangeUtf8Case(std::string_view text, bool to_upper) {
  static const locale_t kLocale = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  if (!kLocale) throw Unimplemented("changing the case of UTF-8 needs the C.UTF-8 locale, which this system lacks");
  constexpr int32_t kSharpS = 0xdf;
  std::string changed;
  while (!text.empty()) {
    const int32_t taken = TakeUtf8(text), code = taken < 0 ? kReplacementCharacter : taken;
    if (to_upper && code == kSharpS) {
      changed += "SS";
    } else {
      AppendUtf8(changed, static_cast<int32_t>(to_upper ? towupper_l(code, kLocale) : towlower_l(code, kLocale)));
    }
  }
  return changed;
}

std::string FoldCase(std::string_view text) {
  return Lower(IsAscii(text) || !IsUtf8(text) ? std::string(text) : ChangeUtf8Case(text, /*to_upper=*/true));
}

bool EqualButForCase(std::string_view a, std::string_view b) { return FoldCase(a) == FoldCase(b); }

bool HasByteOrderMark(std::string_view bytes) {
  return bytes.starts_with(kUtf8Mark) || bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
}

bool LooksLikeText(std::string_view bytes) {
  constexpr size_t kBytesToJudge = 4096;  // Binary data all but surely has a control character by then.
  const auto is_control = [](unsigned char c) { return c < ' ' && c != '\n' && c != '\r' && c != '\t'; };
  return HasByteOrderMark(bytes) || std::ranges::none_of(bytes.substr(0, kBytesToJudge), is_control);
}

std::string ToUtf8(std::string_view bytes, std::string_view what) {
  if (bytes.starts_with(kUtf8Mark)) return std::string(bytes.substr(kUtf8Mark.size()));
  return HasByteOrderMark(bytes) ? FromUtf16(bytes, what) : std::string(bytes);
}

InputFile AsUtf8(InputFile file) {
  const std::string head = file.ReadUpTo(0, kUtf8Mark.size());
  if (!HasByteOrderMark(head)) return file;
  const bool is_utf8 = head == kUtf8Mark;
  const std::string converted = is_utf8 ? "" : FromUtf16(file.Read(0, file.size()), file.path());
  uint64_t offset = is_utf8 ? kUtf8Mark.size() : 0;
  return InputFile::Spool(file.path(), [&](std::span<char> buffer) {
    const std::string chunk = is_utf8 ? file.ReadUpTo(offset, buffer.size()) : converted.substr(offset, buffer.size());
    offset += chunk.size();
    return chunk.copy(buffer.data(), chunk.size());
  });
}

}  // namespace sluice::internal
