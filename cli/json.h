#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <vector>

#include "sluice/graph.h"
#include "sluice/results.h"

namespace sluice::cli {

// JSON text, built as it goes: a tree of values would cost many times a large tensor's memory.
class Json {
 public:
  Json() = default;  // null
  Json(std::string_view text) : text_(JsonString(text)) {}
  Json(const std::string& text) : Json(std::string_view(text)) {}
  Json(const char* text) : Json(std::string_view(text)) {}
  Json(bool value) : text_(value ? "true" : "false") {}
  template <std::integral T>
  Json(T value) : text_(std::to_string(value)) {}
  // JSON has no NaN or infinity, so those are the strings "NaN", "Infinity" and "-Infinity".
  Json(double value) : text_(ToJson(Tensor::Scalar(value))) {}
  Json(const PartialShape& shape);  // Unknown sizes, and an unknown rank, are null.
  Json(const std::vector<std::string>& texts);

  static Json Object() { return Raw("{}"); }
  static Json Array() { return Raw("[]"); }
  // Nested lists.
  static Json Values(const Tensor& tensor) { return Raw(ToJson(tensor)); }
  // Its name, dtype and shape.
  static Json Describe(Output tensor);

  Json& Set(std::string_view key, const Json& value);
  Json& Add(const Json& value);

  std::string Line() const { return text_ + '\n'; }

 private:
  static Json Raw(std::string text);
  Json& Append(std::string_view item);

  std::string text_ = "null";
};

}  // namespace sluice::cli
