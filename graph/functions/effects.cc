#include "graph/functions/effects.h"

#include <algorithm>
#include "core/limits.h"

namespace sluice::internal {
namespace {

bool StartsWithAny(std::string_view op, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return op.starts_with(prefix); });
}

Effect EffectOfOp(const std::string& name) {
  const OpDef* op = OpRegistry::Global().Find(name);
  if (!op || !op->stateful) return Effect::kNone;
  if (op->inputs.empty() ||
      StartsWithAny(name, {"ReadVariableOp", "ResourceGather", "VariableShape", "VarIsInitializedOp", "LookupTableFind",
                           "LookupTableSize", "LookupTableExport", "Random", "TruncatedNormal", "Multinomial"})) {
    return Effect::kReads;
  }
  return StartsWithAny(name, {"Assert", "Print", "CheckNumerics"}) ? Effect::kChecks : Effect::kChanges;
}

}  // namespace

bool IsCall(const std::string& op, const FunctionLibrary& library) {
  static constexpr std::string_view kCalls[] = {
      "PartitionedCall", "StatefulPartitionedCall", "If", "StatelessIf", "Case", "StatelessCase", "While",
      "StatelessWhile",  "SymbolicGradient",        "For"};
  return std::ranges::count(kCalls, op) > 0 || (library.Has(op) && !OpRegistry::Global().Has(op));
}

Effect Effects::Of(const Node& node) {
  if (!IsCall(node.op, library_)) return EffectOfOp(node.op);
  if (library_.Has(node.op)) return Of(Callee{node.op, node.attrs});
  Effect effect = Effect::kNone;
  for (const Attrs::Entry& attr : node.attrs) {
    for (const Callee& callee : CalleesOf(attr.value)) effect = std::max(effect, Of(callee));
  }
  return effect;
}

Effect Effects::Of(const Callee& callee) {
  const Function* function = nullptr;
  try {
    function = &library_.Instantiate(callee);
  } catch (const Error&) {
    return Effect::kNone;  // Inlining it reports the problem.
  }
  if (depth_ > kMaxCallDepth) return Effect::kChanges;
  if (const auto [found, is_new] = known_.emplace(function, Effect::kNone); !is_new) return found->second;
  Effect effect = Effect::kNone;
  ++depth_;
  for (const auto& node : function->nodes) effect = std::max(effect, Of(*node));
  --depth_;
  return known_[function] = effect;
}

}  // namespace sluice::internal
