// Encodings, and the rest of what the library does with text.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "io/file.h"
#include "sluice/text.h"

namespace sluice::internal {

using sluice::GlobMatch;
using sluice::JoinNames;
using sluice::Lower;
using sluice::ParseInteger;
using sluice::ParseReal;
using sluice::Printable;
using sluice::SplitAt;
using sluice::Trim;

inline constexpr int32_t kReplacementCharacter = 0xfffd;

// Removes a character from the front of `text`, which is not empty. Malformed bytes give a negative number, and lose
// the longest start of a character, as in TensorFlow.
int32_t TakeUtf8(std::string_view& text);
void AppendUtf8(std::string& text, int32_t code);
bool IsUtf8(std::string_view text);
// In any alphabet. What is malformed becomes U+FFFD.
std::string ChangeUtf8Case(std::string_view text, bool to_upper);
bool EqualButForCase(std::string_view a, std::string_view b);
// The same for all texts that are equal but for case.
std::string FoldCase(std::string_view text);

// Whether `bytes` begins as text does, in UTF-8 or behind a byte-order mark.
bool LooksLikeText(std::string_view bytes);
bool HasByteOrderMark(std::string_view bytes);
// Text as UTF-8 with no byte-order mark. A mark says what the encoding was; without one, nothing changes.
std::string ToUtf8(std::string_view bytes, std::string_view what);
// The same for a whole file, in a temporary one.
InputFile AsUtf8(InputFile file);

}  // namespace sluice::internal
