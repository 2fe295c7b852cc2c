#include "cli/json.h"

#include <charconv>
#include <nlohmann/json.hpp>

#include "cli/terminal.h"

namespace sluice::cli {
namespace {

template <typename T>
std::string NumberText(T value) {
  if (value != value) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
}

template <typename T>
std::vector<std::string> NumberTexts(const Tensor& tensor) {
  const Tensor numbers = tensor.Cast(kDTypeOf<T>);
  std::vector<std::string> texts;
  texts.reserve(numbers.size());
  for (const T value : numbers.values<T>()) texts.push_back(NumberText(value));
  return texts;
}

bool NeedsQuotes(const std::string& number) {
  return number.ends_with('N') || number.ends_with('y') || number.ends_with('j');
}

}  // namespace

std::vector<std::string> ElementTexts(const Tensor& tensor) {
  const DType dtype = StorageType(tensor.dtype());
  if (dtype == DType::kDouble) return NumberTexts<double>(tensor);
  if (IsFloating(dtype)) return NumberTexts<float>(tensor);
  if (dtype == DType::kUInt64) return NumberTexts<uint64_t>(tensor);
  if (IsInteger(dtype)) return NumberTexts<int64_t>(tensor.Bitcast(dtype, tensor.shape()));
  std::vector<std::string> texts;
  if (dtype == DType::kString) {
    for (const String& text : tensor.values<String>()) texts.emplace_back(text.view());
  } else if (dtype == DType::kBool) {
    for (const bool value : tensor.values<bool>()) texts.emplace_back(value ? "true" : "false");
  } else if (IsComplex(dtype)) {
    const auto parts =
        ElementTexts(tensor.Bitcast(dtype == DType::kComplex64 ? DType::kFloat : DType::kDouble, {2 * tensor.size()}));
    for (size_t i = 0; i < parts.size(); i += 2) {
      texts.push_back(StrCat(parts[i], parts[i + 1].starts_with('-') ? "" : "+", parts[i + 1], "j"));
    }
  } else {
    texts.resize(tensor.size(), StrCat("<", tensor.dtype(), ">"));
  }
  return texts;
}

Json::Json(std::string_view text)
    : text_(nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/Printable(text) != text,
                                      nlohmann::json::error_handler_t::replace)) {}

Json::Json(double value) : text_(NumberText(value)) {
  if (NeedsQuotes(text_)) *this = Json(text_);
}

Json::Json(const PartialShape& shape) {
  if (shape.has_rank()) *this = Array();
  for (const int64_t size : shape.dims()) Add(size < 0 ? Json() : Json(size));
}

Json::Json(const std::vector<std::string>& texts) : Json(Array()) {
  for (const std::string& text : texts) Add(text);
}

Json Json::Values(const Tensor& tensor) {
  Json list = Array();
  if (tensor.rank() > 1) {
    for (int64_t i = 0; i < tensor.dim(0); ++i) list.Add(Values(tensor.Row(i)));
    return list;
  }
  for (std::string& text : ElementTexts(tensor)) {
    const Json element = !IsPlain(tensor.dtype()) || NeedsQuotes(text) ? Json(text) : Raw(std::move(text));
    if (tensor.rank() == 0) return element;
    list.Add(element);
  }
  return list;
}

Json Json::Describe(Output tensor) {
  Json json = Object().Set("name", ShortName(tensor));
  if (tensor.index() >= 0) json.Set("dtype", ToString(tensor.dtype())).Set("shape", tensor.shape());
  return json;
}

Json& Json::Set(std::string_view key, const Json& value) { return Append(Json(key).text_ + ':' + value.text_); }

Json& Json::Add(const Json& value) { return Append(value.text_); }

Json Json::Raw(std::string text) {
  Json json;
  json.text_ = std::move(text);
  return json;
}

Json& Json::Append(std::string_view item) {
  const char closing = text_.back();
  text_.pop_back();
  text_.append(text_.size() > 1 ? "," : "").append(item).push_back(closing);
  return *this;
}

}  // namespace sluice::cli
