// The part of Lowerer that carries gradient rules over from functions to the graph.
//
// A saved gradient names what it captures by function and node. One function may be inlined many times, so each copy of
// a node is told the names that those tensors have in the same copy.
#include <algorithm>

#include "graph/functions/lower.h"
#include "graph/ir/tensor_name.h"

namespace sluice::internal {
namespace {

using Strings = std::vector<std::string>;

std::string RuleOf(const Node& node) {
  const AttrValue* rule = node.attrs.Find(kGradientRuleAttr);
  return rule && rule->is<std::string>() ? rule->get<std::string>() : "";
}

}  // namespace

// `node` is to be the next of `nodes_`.
void Lowerer::AttachSavedGradient(Node& node) {
  const SavedGradient* saved = library_.FindSavedGradient(RuleOf(node));
  if (!saved) return;
  Strings names;
  for (const SavedGradient::Capture& capture : saved->captures) {
    if (!capture.function.empty()) open_captures_.push_back({nodes_.size(), names.size(), &capture});
    names.push_back(capture.function.empty() ? import_prefix_ + capture.tensor : "");
  }
  node.attrs.Set(kGradientFunctionAttr, CalleeAttr({saved->function}));
  node.attrs.Set(kGradientTargetsAttr, saved->targets);
  // In a file an empty list has no kind, and would come back as one of numbers.
  if (!names.empty()) node.attrs.Set(kGradientCapturesAttr, std::move(names));
}

// `function` has just been inlined, as the nodes from `first_node` on.
void Lowerer::CloseCaptures(const Function& function, const std::vector<Lowered>& copies, size_t first_node) {
  std::unordered_map<std::string_view, int> ids;
  const auto is_inside = [&](const OpenCapture& open) { return open.reader >= first_node; };
  const auto first = std::ranges::find_if_not(open_captures_.rbegin(), open_captures_.rend(), is_inside).base();
  const auto close = [&](const OpenCapture& open) {
    if (open.capture->function != function.name) return false;
    if (ids.empty()) {
      for (const auto& node : function.nodes) ids.emplace(node->name, node->id);
    }
    const TensorName name = ParseTensorName(open.capture->tensor);
    const auto found = ids.find(name.node);
    if (found == ids.end() || name.index < 0 || name.index >= std::ssize(copies[found->second].results)) return true;
    Attrs& attrs = nodes_[open.reader]->attrs;
    Strings names = attrs.Get<Strings>(kGradientCapturesAttr);
    names[open.index] = copies[found->second].results[name.index].name();
    attrs.Set(kGradientCapturesAttr, std::move(names));
    return true;
  };
  open_captures_.erase(std::remove_if(first, open_captures_.end(), close), open_captures_.end());
}

// If the call has a rule of its own, adds an IdentityN of its results and then its inputs, whose rule stands for that.
void Lowerer::MarkGradientRule(const Node& call, const Site& site, const Outputs& inputs, Lowered& lowered) {
  const std::string rule = RuleOf(call);
  // Python gives every call of a tf.function a rule of such a name, which only differentiates the function.
  const bool is_default = rule.empty() || rule.starts_with("PartitionedCall") || rule == call.op;
  if (is_default || lowered.results.empty()) return;
  Outputs both = lowered.results;
  both.insert(both.end(), inputs.begin(), inputs.end());
  const Operation marker =
      Add(site, "IdentityN", both,
          {{kGradientRuleAttr, StrCat(rule, " of a call")}, {kResultCountAttr, lowered.results.size()}});
  for (int i = 0; i < std::ssize(lowered.results); ++i) lowered.results[i] = {marker, i};
}

}  // namespace sluice::internal
