// Calls are lowered before anything differentiates them, which leaves SymbolicGradient, and the functions that come
// with a gradient of their own.
#include "gradients/rules/families.h"
#include "graph/ir/graph_impl.h"
#include "sluice/ops/state.h"

namespace sluice::internal {
namespace {

void OwnGradient(GradientContext& g, const AttrValue& function) {
  const auto results = static_cast<int>(g.attr<int64_t>(kResultCountAttr));
  if (results < 0 || results > g.num_inputs()) throw InvalidArgument("it has no ", results, " results");
  InputList inputs;
  std::vector<DType> types;
  for (int i = results; i < g.num_inputs(); ++i) {
    inputs.emplace_back(g.input(i));
    types.push_back(g.input(i).dtype() == DType::kResource ? g.ZerosLike(g.input(i)).dtype() : g.input(i).dtype());
  }
  for (int i = 0; i < results; ++i) inputs.emplace_back(g.upstream(i));
  const Operation call = g.scope().Add("StatefulPartitionedCall", inputs, {{"f", function}, {"Tout", types}});
  for (int i = results; i < g.num_inputs(); ++i) g.set(i, call.output(i - results));
}

void IdentityNGrad(GradientContext& g) {
  const AttrValue* function = g.attrs().Find(kGradientFunctionAttr);
  if (function && g.attrs().Find(kResultCountAttr)) return OwnGradient(g, *function);
  for (int i = 0; i < g.num_inputs(); ++i) g.set(i, g.sparse_upstream(i));
}

// A call whose author gave it Identity's gradient. `g` is of an IdentityN of its results and then its arguments.
void StraightThroughCallGrad(GradientContext& g) {
  const int64_t results = g.attr<int64_t>(kResultCountAttr);
  if (g.num_inputs() % 2 != 0 || results != g.num_inputs() / 2) {
    throw InvalidArgument("it can't be that of Identity, as the call doesn't have a result for each argument");
  }
  for (int i = 0; i < results; ++i) g.set(static_cast<int>(results) + i, g.sparse_upstream(i));
}

}  // namespace

Function GradientFunction(const FunctionLibrary& library, const Callee& callee, const std::vector<DType>& input_types,
                          const std::vector<DType>& output_types) {
  if (output_types.size() > input_types.size()) throw InvalidArgument("it has more outputs than inputs");
  const Scope s;
  GraphImpl& graph = s.graph()->impl();
  graph.library = library;
  std::vector<Output> inputs;
  for (size_t i = 0; i < input_types.size(); ++i) {
    const bool is_variable = input_types[i] == DType::kResource && i < output_types.size();
    inputs.push_back(is_variable
                         ? s.Apply("VarHandleOp", {}, {{"dtype", output_types[i]}, {"shape", PartialShape::Unknown()}})
                         : ops::Placeholder(s, input_types[i]));
  }
  const auto first_gradient = inputs.begin() + std::ssize(output_types);
  const std::vector<Output> xs(inputs.begin(), first_gradient), dys(first_gradient, inputs.end());
  const Operation call =
      graph.Add({.name = graph.node_names.Unique("f"), .op = callee.name, .attrs = callee.attrs, .inputs = xs});
  Function function = Function::FromGraph(*s.graph(), inputs, Gradients(s, call.outputs(), xs, {.grad_ys = dys}));
  function.name = StrCat("gradient of ", callee.name);
  return function;
}

void RegisterFunctionGradients(GradientRegistry& registry) {
  // A lowered call is an IdentityN, so the others are never met. They are listed as ops that gradients flow through.
  for (const char* op : {"IdentityN", "PartitionedCall", "StatefulPartitionedCall", "If", "StatelessIf", "Case",
                         "StatelessCase", "While", "StatelessWhile", "For", "SymbolicGradient"}) {
    registry.Add(op, IdentityNGrad);
  }
  registry.Add("Identity of a call", StraightThroughCallGrad);
  registry.Add("IdentityN of a call", StraightThroughCallGrad);
  registry.NoGradient({"ToBool", "FakeParam", "DeviceIndex", "StopGradient of a call"});
}

}  // namespace sluice::internal
