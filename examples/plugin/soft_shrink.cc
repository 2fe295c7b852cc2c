// An op of one's own, with its shape function, kernel and gradient. It moves each number towards zero by `amount`.
//
//   g++ -std=c++20 -O2 -shared -fPIC -Iinclude examples/plugin/soft_shrink.cc -Lbuild -lsluice -o soft_shrink.so
//   build/sluice run examples/plugin/model.pbtxt --plugin soft_shrink.so --feed 'x=[-2,0.25,3]'
//
// A program calls sluice::LoadPlugin, or just links this file and calls SluiceRegisterOps itself.
#include <algorithm>

#include "sluice/ops/math.h"
#include "sluice/plugin.h"

namespace {

using namespace sluice;

// This runs as the graph is built, and again in a run, so the kernel needs no checks of its own.
void SoftShrinkShape(ShapeContext& c) {
  const float amount = c.attr<float>("amount");
  if (!(amount >= 0)) throw InvalidArgument("'amount' must be 0 or more, but is ", amount);
  c.set_output(0, c.input(0));
}

void SoftShrinkCpu(KernelContext& k) {
  Dispatch<TypeList<float, double>>(k.input(0).dtype(), [&]<typename T>() {
    const T amount = k.attr<float>("amount");
    const std::span<const T> x = k.input(0).values<T>();
    const std::span<T> y = k.OutputReusing(0, {0}).mutable_values<T>();
    k.pool().ParallelFor(std::ssize(x), /*cost=*/1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) y[i] = x[i] - std::clamp(x[i], -amount, amount);
    });
  });
}

// The slope is 1 wherever the result isn't zero.
void SoftShrinkGrad(GradientContext& g) {
  const Scope& s = g.scope();
  g.set(0, ops::Mul(s, g.upstream(0), ops::Abs(s, ops::Sign(s, g.output(0)))));
}

}  // namespace

void SluiceRegisterOps(OpRegistry& ops, GradientRegistry& gradients) {
  ops.Define("SoftShrink")
      .Input("x: T")
      .Output("y: T")
      .Attr("T: {float, double}")
      .Attr("amount: float = 0.5")
      .Is(Trait::kElementwise)
      .Shape(SoftShrinkShape)
      .Cpu(SoftShrinkCpu);
  gradients.Add("SoftShrink", SoftShrinkGrad);
}
