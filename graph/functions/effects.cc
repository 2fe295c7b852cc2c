#include "graph/functions/effects.h"

#include "core/limits.h"
#include "sluice/op_traits.h"

namespace sluice::internal {

bool ChangesState(EffectSet effects) {
  return effects.HasAny({Effect::kWritesRunState, Effect::kWritesState, Effect::kVisibleOutside});
}

bool IsObservable(EffectSet effects) {
  return ChangesState(effects) || effects.HasAny({Effect::kReports, Effect::kMayBlock});
}

bool IsCall(const std::string& op, const FunctionLibrary& library) {
  const OpDef* def = OpRegistry::Global().Find(op);
  return def ? def->traits.Has(Trait::kCallsFunctions) : library.Has(op);
}

EffectSet CallEffects::Of(const Node& node) {
  if (!IsCall(node.op, library_)) {
    const OpDef* op = OpRegistry::Global().Find(node.op);
    return op ? op->effects : EffectSet();
  }
  if (library_.Has(node.op)) return Of(Callee{node.op, node.attrs});
  EffectSet effects;
  for (const Attrs::Entry& attr : node.attrs) {
    for (const Callee& callee : CalleesOf(attr.value)) effects.Add(Of(callee));
  }
  return effects;
}

EffectSet CallEffects::Of(const Callee& callee) {
  const Function* function = nullptr;
  try {
    function = &library_.Instantiate(callee);
  } catch (const Error&) {
    return {};  // Inlining it reports the problem.
  }
  if (depth_ > kMaxCallDepth) return {Effect::kWritesState};
  if (const auto [found, is_new] = known_.emplace(function, EffectSet()); !is_new) return found->second;
  EffectSet effects;
  ++depth_;
  for (const auto& node : function->nodes) effects.Add(Of(*node));
  --depth_;
  return known_[function] = effects;
}

}  // namespace sluice::internal
