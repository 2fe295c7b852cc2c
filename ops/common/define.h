#pragma once

#include "sluice/op_registry.h"

namespace sluice::internal {

using Specs = std::initializer_list<std::string_view>;

// For families whose ops have many arguments each.
inline OpBuilder Define(OpRegistry& registry, std::string_view op, Specs inputs, Specs outputs, Specs attrs = {}) {
  OpBuilder builder = registry.Define(op);
  for (const std::string_view spec : inputs) builder.Input(spec);
  for (const std::string_view spec : outputs) builder.Output(spec);
  for (const std::string_view spec : attrs) builder.Attr(spec);
  return builder;
}

}  // namespace sluice::internal
