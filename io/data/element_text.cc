// Tensors as text that reads back exactly.
#include <google/protobuf/stubs/strutil.h>

#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "io/text.h"
#include "sluice/results.h"

namespace sluice {
namespace {

using Texts = std::vector<std::string>;

template <typename T>
std::string NumberText(T value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
}

template <typename T>
Texts NumberTexts(const Tensor& tensor) {
  const Tensor numbers = tensor.Cast(kDTypeOf<T>);
  Texts texts;
  texts.reserve(numbers.size());
  for (const T value : numbers.values<T>()) texts.push_back(NumberText(value));
  return texts;
}

Texts ComplexTexts(const Tensor& tensor) {
  const DType part = tensor.dtype() == DType::kComplex64 ? DType::kFloat : DType::kDouble;
  const Texts parts = ElementTexts(tensor.Bitcast(part, {2 * tensor.size()}));
  Texts texts;
  for (size_t i = 0; i < parts.size(); i += 2) {
    texts.push_back(StrCat(parts[i], parts[i + 1].starts_with('-') ? "" : "+", parts[i + 1], "j"));
  }
  return texts;
}

std::string ElementJson(std::string text, DType dtype) {
  if (dtype == DType::kString && !internal::IsUtf8(text)) {
    std::string encoded;
    google::protobuf::Base64Escape(text, &encoded);
    return StrCat(R"({"b64":")", encoded, R"("})");
  }
  const bool is_finite = text != "NaN" && !text.ends_with("Infinity");
  return IsPlain(dtype) && !IsComplex(dtype) && is_finite ? std::move(text) : JsonString(text);
}

void AppendJson(const Tensor& tensor, std::string& json) {
  if (tensor.rank() > 0) json += '[';
  if (tensor.rank() > 1) {
    for (int64_t i = 0; i < tensor.dim(0); ++i) {
      if (i > 0) json += ',';
      AppendJson(tensor.Row(i), json);
    }
  } else {
    Texts texts = ElementTexts(tensor);
    for (size_t i = 0; i < texts.size(); ++i) {
      if (i > 0) json += ',';
      json += ElementJson(std::move(texts[i]), tensor.dtype());
    }
  }
  if (tensor.rank() > 0) json += ']';
}

}  // namespace

Texts ElementTexts(const Tensor& tensor) {
  const DType dtype = StorageType(tensor.dtype());
  if (dtype == DType::kDouble) return NumberTexts<double>(tensor);
  if (IsFloating(dtype)) return NumberTexts<float>(tensor);
  if (dtype == DType::kUInt64) return NumberTexts<uint64_t>(tensor);
  if (IsInteger(dtype)) return NumberTexts<int64_t>(tensor.Bitcast(dtype, tensor.shape()));
  if (IsComplex(dtype)) return ComplexTexts(tensor);
  Texts texts;
  if (dtype == DType::kString) {
    for (const String& text : tensor.values<String>()) texts.emplace_back(text.view());
  } else if (dtype == DType::kBool) {
    for (const bool value : tensor.values<bool>()) texts.emplace_back(value ? "true" : "false");
  } else {
    texts.resize(tensor.size(), StrCat("<", tensor.dtype(), ">"));
  }
  return texts;
}

// It is built as text, since a tree of values would cost many times a large tensor's memory.
std::string ToJson(const Tensor& tensor) {
  std::string json;
  AppendJson(tensor, json);
  return json;
}

std::string JsonString(std::string_view text) {
  const bool ensure_ascii = Printable(text, "\n") != text;
  return nlohmann::json(text).dump(-1, ' ', ensure_ascii, nlohmann::json::error_handler_t::replace);
}

}  // namespace sluice
