// A short way to write the schema of an op that has many inputs, outputs or attributes.
#pragma once

#include "sluice/op_registry.h"

namespace sluice::internal {

using Specs = std::initializer_list<std::string_view>;

inline OpBuilder Define(OpRegistry& registry, std::string_view op, Specs inputs, Specs outputs, Specs attrs = {}) {
  OpBuilder builder = registry.Define(op);
  for (const std::string_view input : inputs) builder.Input(input);
  for (const std::string_view output : outputs) builder.Output(output);
  for (const std::string_view attr : attrs) builder.Attr(attr);
  return builder;
}

}  // namespace sluice::internal
