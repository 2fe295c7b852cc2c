#include "sluice/error.h"

#include <array>
#include <charconv>

namespace sluice {
namespace {

// The shortest text that reads back as the same number, in any locale.
template <typename T>
std::string Format(T value) {
  std::array<char, 32> text;
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

}  // namespace

std::string ToString(Code code) {
  static constexpr std::array kNames = {
      "OK",        "CANCELLED",      "UNKNOWN",           "INVALID_ARGUMENT",   "DEADLINE_EXCEEDED",
      "NOT_FOUND", "ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION",
      "ABORTED",   "OUT_OF_RANGE",   "UNIMPLEMENTED",     "INTERNAL",           "UNAVAILABLE",
      "DATA_LOSS", "UNAUTHENTICATED"};
  const auto index = static_cast<size_t>(code);
  return index < kNames.size() ? kNames[index] : "UNKNOWN";
}

Error::Error(Code code, std::string_view message) : std::runtime_error(StrCat(code, ": ", message)), code_(code) {}

std::string_view Error::message() const { return what() + ToString(code_).size() + 2; }

Error Error::WithContext(std::string_view context) const { return {code_, StrCat(context, ": ", message())}; }

Piece::Piece(std::string_view text) : text_(text) {}
Piece::Piece(const std::string& text) : Piece(std::string_view(text)) {}
Piece::Piece(const char* text) : text_(text) {}
Piece::Piece(char letter) : text_(1, letter) {}
Piece::Piece(bool value) : text_(value ? "true" : "false") {}
Piece::Piece(int64_t value) : text_(Format(value)) {}
Piece::Piece(uint64_t value) : text_(Format(value)) {}
Piece::Piece(float value) : text_(Format(value)) {}
Piece::Piece(double value) : text_(Format(value)) {}
Piece::~Piece() = default;

std::string Piece::Join(std::initializer_list<Piece> pieces) {
  std::string result;
  for (const Piece& piece : pieces) result += piece.text_;
  return result;
}

}  // namespace sluice
