// Accumulate-N. A plan runs it as a chain of _Accumulate steps, each as soon as its term exists.
#include "ops/common/accumulate.h"

#include "core/copy.h"
#include "ops/state/state.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

void AccumulateNShape(ShapeContext& c) {
  PartialShape shape = c.attr<PartialShape>("shape");
  for (int i = 0; i < c.num_inputs(); ++i) shape = c.Merge(shape, c.input(i));
  c.set_output(0, std::move(shape));
}

// The running sum is this run's and this iteration's own, since it lives in a slot as any other value does.
void AccumulateCpu(KernelContext& k) {
  Tensor& sum = k.OutputReusing(0, {0, 1});
  const bool in_term = sum.data() == k.input(1).data();
  if (!in_term && sum.data() != k.input(0).data()) CopyElements(k.input(0), 0, sum, 0, sum.size());
  AddTo(sum, k.input(in_term ? 0 : 1), k.pool());
}

}  // namespace

void RegisterAccumulateOps(OpRegistry& registry) {
  registry.Define("AccumulateNV2")
      .Is(Trait::kSum)
      .Input("inputs: N * T")
      .Output("sum: T")
      .Attr("N: int >= 1")
      .Attr("T: numbertype")
      .Attr("shape: shape")
      .Shape(AccumulateNShape);
  registry.Define("_Accumulate")
      .Is(Trait::kSum)
      .Is(Trait::kPlanOnly)
      .Input("sum: T")
      .Input("term: T")
      .Output("output: T")
      .Attr("T: numbertype")
      .Shape(SameShape)
      .Cpu(AccumulateCpu);
}

}  // namespace sluice::internal
