// Between strings and numbers, and Base64.
#include <fmt/printf.h>

#include <algorithm>
#include <charconv>

#include "ops/common/operands.h"
#include "ops/strings/parts.h"

namespace sluice::internal {
namespace {

// The printf conversion that AsString's attributes spell.
std::string PrintfFormat(const Attrs& attrs) {
  constexpr int64_t kLongest = 1 << 20;
  const DType dtype = attrs.Get<DType>("T");
  const bool inexact = IsFloating(dtype) || IsComplex(dtype);
  const bool scientific = attrs.Get<bool>("scientific"), shortest = attrs.Get<bool>("shortest");
  const int64_t precision = attrs.Get<int64_t>("precision"), width = attrs.Get<int64_t>("width");
  const auto& fill = attrs.Get<std::string>("fill");
  if (!inexact && (scientific || shortest || precision >= 0)) {
    throw InvalidArgument("'scientific', 'shortest' and 'precision' don't apply to ", dtype);
  }
  if (scientific && shortest) throw InvalidArgument("choose 'scientific' or 'shortest', not both");
  if (fill.size() > 1 || fill.find_first_not_of(" +-0#") != std::string::npos) {
    throw InvalidArgument("'fill' must be one of the characters \" +-0#\", but is '", fill, "'");
  }
  if (std::max(width, precision) > kLongest) throw InvalidArgument("'width' and 'precision' can't exceed ", kLongest);
  const char conversion = [&] {
    if (dtype == DType::kString) return 's';
    if (dtype == DType::kUInt64) return 'u';
    if (!inexact) return 'd';
    if (shortest) return 'g';
    return scientific ? 'e' : 'f';
  }();
  return StrCat("%", fill, width > 0 ? StrCat(width) : "", precision >= 0 ? StrCat(".", precision) : "", conversion);
}

// The widest type of its kind, which is what printf takes.
DType PrintedType(DType dtype) {
  if (IsFloating(dtype)) return DType::kDouble;
  if (IsComplex(dtype)) return DType::kComplex128;
  return IsInteger(dtype) && dtype != DType::kUInt64 ? DType::kInt64 : dtype;
}

void AsStringCpu(KernelContext& k) {
  const std::string format = PrintfFormat(k.attrs());
  const Tensor x = Converted(k, k.input(0), PrintedType(k.input(0).dtype()));
  Dispatch<TypeList<double, std::complex<double>, int64_t, uint64_t, bool, String>>(x.dtype(), [&]<typename T>() {
    std::ranges::transform(x.values<T>(), k.output(0).mutable_values<String>().begin(), [&](const T& value) {
      if constexpr (kIsComplex<T>)
        return StrCat("(", fmt::sprintf(format, value.real()), ",", fmt::sprintf(format, value.imag()), ")");
      else if constexpr (std::is_same_v<T, bool>)
        return value ? "true" : "false";
      else if constexpr (std::is_same_v<T, String>)
        return fmt::sprintf(format, value.view());
      else
        return fmt::sprintf(format, value);
    });
  });
}

template <typename T>
T ParseNumber(std::string_view given) {
  std::string_view text = Stripped(given);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  T value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (end == text.end() && error == std::errc()) return value;
  if constexpr (std::is_floating_point_v<T>) {
    // Beyond the type's range lie infinity and zero.
    long double wide = 0;
    if (end == text.end() && std::from_chars(text.begin(), text.end(), wide).ec == std::errc())
      return static_cast<T>(wide);
  }
  throw InvalidArgument("'", given, "' can't be read as ", kDTypeOf<T>);
}

void ToNumberCpu(KernelContext& k) {
  Tensor& out = k.output(0);
  for (int64_t i = 0; i < out.size(); ++i) ParseElement(k.input(0).values<String>()[i], out, i);
}

// The alphabet that is safe in URLs.
constexpr std::string_view kBase64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";

void EncodeBase64Cpu(KernelContext& k) {
  const bool pad = k.attr<bool>("pad");
  MapStrings<String>(k, 200, [&](std::string_view bytes) {
    std::string text;
    uint32_t held = 0, bits = 0;
    for (const unsigned char byte : bytes) {
      held = held << 8 | byte;
      for (bits += 8; bits >= 6; bits -= 6) text += kBase64[held >> (bits - 6) & 63];
    }
    if (bits > 0) text += kBase64[held << (6 - bits) & 63];
    while (pad && text.size() % 4 != 0) text += '=';
    return text;
  });
}

std::string DecodeBase64(std::string_view text) {
  static constexpr auto kDigits = [] {
    std::array<uint8_t, 256> digits{};
    for (int c = 0; c < 256; ++c) digits[c] = std::min(kBase64.find(static_cast<char>(c)), kBase64.size());
    return digits;
  }();
  if (text.size() % 4 == 0) text.remove_suffix(text.ends_with("==") ? 2 : text.ends_with('='));
  if (text.size() % 4 == 1) throw InvalidArgument("Base64 can't be ", text.size(), " characters long");
  std::string bytes;
  uint32_t held = 0, bits = 0;
  for (const char c : text) {
    const uint8_t digit = kDigits[static_cast<uint8_t>(c)];
    if (digit == kBase64.size())
      throw InvalidArgument("'", c, "' isn't in web-safe Base64, which has - and _ for + and /");
    held = held << 6 | digit;
    if ((bits += 6) >= 8) bytes += static_cast<char>(held >> (bits -= 8));
  }
  return bytes;
}

void DecodeBase64Cpu(KernelContext& k) { MapStrings<String>(k, 200, DecodeBase64); }

}  // namespace

void ParseElement(std::string_view text, Tensor& to, int64_t i) {
  if (to.dtype() == DType::kString) return void(to.mutable_values<String>()[i] = text);
  Dispatch<TypeList<float, double, int32_t, int64_t, uint32_t, uint64_t>>(
      to.dtype(), [&]<typename T>() { to.mutable_values<T>()[i] = ParseNumber<T>(text); });
}

void RegisterStringConversionOps(OpRegistry& registry) {
  registry.Define("AsString")
      .Input("input: T")
      .Output("output: string")
      .Attr("T: {numbertype, bool, string}")
      .Attr("precision: int = -1")
      .Attr("scientific: bool = false")
      .Attr("shortest: bool = false")
      .Attr("width: int = -1")
      .Attr("fill: string = ''")
      .Shape(UnchangedShape)
      .Cpu(AsStringCpu);
  registry.Define("StringToNumber")
      .Input("string_tensor: string")
      .Output("output: out_type")
      .Attr("out_type: {float, double, int32, int64, uint32, uint64} = float")
      .Shape(UnchangedShape)
      .Cpu(ToNumberCpu);
  registry.Define("DecodeBase64")
      .Input("input: string")
      .Output("output: string")
      .Shape(UnchangedShape)
      .Cpu(DecodeBase64Cpu);
  registry.DefineLike("EncodeBase64", "DecodeBase64").Attr("pad: bool = false").Cpu(EncodeBase64Cpu);
}

}  // namespace sluice::internal
