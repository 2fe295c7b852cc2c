#pragma once

#include <charconv>
#include <string_view>

namespace sluice::internal {

struct TensorName {
  std::string_view node;
  int index = 0;  // -1 for a control edge.
};

// Reads "node", "node:1" or "^node".
inline TensorName ParseTensorName(std::string_view text) {
  const bool control = text.starts_with('^');
  if (control) text.remove_prefix(1);
  TensorName name{text};
  if (const size_t colon = text.rfind(':'); colon != std::string_view::npos) {
    int index = 0;
    const auto [end, problem] = std::from_chars(text.begin() + colon + 1, text.end(), index);
    if (problem == std::errc() && end == text.end() && index >= 0) name = {text.substr(0, colon), index};
  }
  if (control) name.index = -1;
  return name;
}

}  // namespace sluice::internal
