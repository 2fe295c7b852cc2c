// What calling a function may do besides returning values.
#pragma once

#include <unordered_map>

#include "graph/functions/function.h"

namespace sluice::internal {

// Each includes those before it.
enum class Effect : uint8_t {
  kNone,
  kReads,    // Its result depends on state, but nothing shows whether it ran.
  kChecks,   // It prints, or may fail on purpose.
  kChanges,  // It writes a variable, a table, a queue or a file.
};

// Whether `op` runs functions: a call, If, Case, While, For or SymbolicGradient, or else a function's own name.
bool IsCall(const std::string& op, const FunctionLibrary& library);

class Effects {
 public:
  explicit Effects(FunctionLibrary& library) : library_(library) {}

  // `node` needn't be bound.
  Effect Of(const Node& node);

 private:
  Effect Of(const Callee& callee);

  FunctionLibrary& library_;
  std::unordered_map<const Function*, Effect> known_;
  int depth_ = 0;
};

}  // namespace sluice::internal
