#pragma once

#include "sluice/scope.h"

namespace sluice::internal {

// A variable of the same kind as `owner`, and on its device, that doesn't train. It is named "OWNER/name".
Variable VariableBeside(const Scope& s, const Variable& owner, std::string_view name, const Input& initial_value);

}  // namespace sluice::internal
