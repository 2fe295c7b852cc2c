// The table of optimizers, which each device's Apply kernels read.
#pragma once

#include <algorithm>

#include "ops/common/variable_update.h"
#include "ops/optimizers/rules.h"

namespace sluice::internal {

// An input after the variables: a scalar and where it goes, or the gradient.
struct Argument {
  const char* name = nullptr;
  double Hyperparameters::* field = nullptr;
};

struct Optimizer {
  const char* name;
  Rule rule;
  std::array<const char*, kMostVariables> variables;
  std::array<Argument, 7> arguments;
  const char* flag = nullptr;
  bool has_sparse_form = true;
  bool has_reference_form = true;

  int num_variables() const { return static_cast<int>(std::ranges::find(variables, nullptr) - variables.begin()); }
  // Whether some values of its scalars are refused.
  bool checks_scalars() const { return rule == Rule::kFtrl || rule == Rule::kProximalAdagrad; }
  int gradient_input() const {
    return num_variables() +
           static_cast<int>(std::ranges::find(arguments, nullptr, &Argument::field) - arguments.begin());
  }
  // Calls `visit(input, argument)` for each scalar. A sparse op has its indices after the gradient.
  template <typename Visit>
  void ForEachScalar(bool sparse, const Visit& visit) const {
    int input = num_variables();
    for (const Argument& argument : arguments) {
      if (argument.field) visit(input, argument);
      input += !argument.field && sparse ? 2 : 1;
    }
  }
};

std::span<const Optimizer> Optimizers();

inline bool IsSparse(const Attrs& attrs) { return attrs.Find("Tindices") != nullptr; }

// The flags, and the scalars that are in the host's memory.
Hyperparameters ReadHyperparameters(const Optimizer& optimizer, KernelContext& k);
// Throws kInvalidArgument unless the slots and the gradient fit the variable.
void CheckUpdate(const Optimizer& optimizer, const KernelContext& k, const VariableUpdate& variables);

}  // namespace sluice::internal
