// Each rank's input reaches every rank's output, so its gradient sums what comes back from all of them.
#include "gradients/rules/parts.h"
#include "sluice/distributed.h"
#include "sluice/ops/array.h"
#include "sluice/ops/math.h"

namespace sluice::internal {
namespace {

Output Scaled(GradientContext& g, Output factor) {
  const Scope& s = g.scope();
  return ops::Mul(s, ops::AllReduce(s, g.upstream(0)), ops::Cast(s, factor, g.output(0).dtype()));
}

void AllGatherGrad(GradientContext& g) {
  const Scope& s = g.scope();
  const Output first = ops::Cast(s, g.output(1), DType::kInt32), count = ops::Gather(s, g.ShapeOf(g.input(0)), 0);
  g.set(0, ops::Gather(s, ops::AllReduce(s, g.upstream(0)), ops::Range(s, first, first + count)));
}

}  // namespace

void RegisterCollectiveGradients(GradientRegistry& registry) {
  registry.Add("AllReduce", [](GradientContext& g) { g.set(0, Scaled(g, g.input(1))); });
  registry.Add("Broadcast", [](GradientContext& g) { g.set(0, Scaled(g, g.output(1))); });
  registry.Add("AllGather", AllGatherGrad);
}

}  // namespace sluice::internal
