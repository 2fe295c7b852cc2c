#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>

namespace sluice {

// TensorFlow's status codes, with its numbers.
enum class Code {
  kOk = 0,
  kCancelled = 1,
  kUnknown = 2,
  kInvalidArgument = 3,
  kDeadlineExceeded = 4,
  kNotFound = 5,
  kAlreadyExists = 6,
  kPermissionDenied = 7,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kAborted = 10,
  kOutOfRange = 11,
  kUnimplemented = 12,
  kInternal = 13,
  kUnavailable = 14,
  kDataLoss = 15,
  kUnauthenticated = 16,
};

// The name that TensorFlow prints, such as "INVALID_ARGUMENT".
std::string ToString(Code code);

// The only exception that sluice throws. what() is "CODE: message".
class Error : public std::runtime_error {
 public:
  Error(Code code, std::string_view message);

  Code code() const { return code_; }
  std::string_view message() const;

  // The same error, with "`context`: " before its message.
  Error WithContext(std::string_view context) const;

 private:
  Code code_;
};

// One part of a message: text, a number, or anything with a ToString function beside its type.
class Piece {
 public:
  Piece(std::string_view text);
  Piece(const std::string& text);
  Piece(const char* text);
  Piece(char letter);
  Piece(bool value);
  Piece(int64_t value);
  Piece(uint64_t value);
  Piece(float value);
  Piece(double value);
  template <std::signed_integral T>
  Piece(T value) : Piece(static_cast<int64_t>(value)) {}
  template <std::unsigned_integral T>
  Piece(T value) : Piece(static_cast<uint64_t>(value)) {}
  template <typename T>
    requires(!std::is_arithmetic_v<T> && requires(const T& value) { ToString(value); })
  Piece(const T& value) : text_(ToString(value)) {}
  ~Piece();

  static std::string Join(std::initializer_list<Piece> pieces);

 private:
  std::string text_;
};

template <typename... Parts>
std::string StrCat(const Parts&... parts) {
  return Piece::Join({Piece(parts)...});
}

// Each of these makes an Error from the parts of its message: `throw NotFound("no node named ", name);`
template <Code kCode>
struct ErrorMaker {
  template <typename... Parts>
  [[nodiscard, gnu::cold, gnu::noinline]] Error operator()(const Parts&... parts) const {
    return {kCode, StrCat(parts...)};
  }
};
inline constexpr ErrorMaker<Code::kCancelled> Cancelled;
inline constexpr ErrorMaker<Code::kInvalidArgument> InvalidArgument;
inline constexpr ErrorMaker<Code::kDeadlineExceeded> DeadlineExceeded;
inline constexpr ErrorMaker<Code::kNotFound> NotFound;
inline constexpr ErrorMaker<Code::kAlreadyExists> AlreadyExists;
inline constexpr ErrorMaker<Code::kPermissionDenied> PermissionDenied;
inline constexpr ErrorMaker<Code::kResourceExhausted> ResourceExhausted;
inline constexpr ErrorMaker<Code::kFailedPrecondition> FailedPrecondition;
inline constexpr ErrorMaker<Code::kAborted> Aborted;
inline constexpr ErrorMaker<Code::kOutOfRange> OutOfRange;
inline constexpr ErrorMaker<Code::kUnimplemented> Unimplemented;
inline constexpr ErrorMaker<Code::kInternal> Internal;
inline constexpr ErrorMaker<Code::kDataLoss> DataLoss;

}  // namespace sluice
