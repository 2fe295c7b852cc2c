// What calling a function may do besides returning values.
#pragma once

#include <unordered_map>

#include "graph/functions/function.h"

namespace sluice::internal {

// Whether a later read of a variable, a table, a TensorArray or a file could tell that it ran.
bool ChangesState(EffectSet effects);
// Whether anything could tell that it ran, though its results are not used.
bool IsObservable(EffectSet effects);

// Whether `op` runs functions: a call, If, Case, While, For or SymbolicGradient, or else a function's own name.
bool IsCall(const std::string& op, const FunctionLibrary& library);

// The effects of a node, or of all the nodes in the functions that it calls.
class CallEffects {
 public:
  explicit CallEffects(FunctionLibrary& library) : library_(library) {}

  // `node` needn't be bound.
  EffectSet Of(const Node& node);

 private:
  EffectSet Of(const Callee& callee);

  FunctionLibrary& library_;
  std::unordered_map<const Function*, EffectSet> known_;
  int depth_ = 0;
};

}  // namespace sluice::internal
