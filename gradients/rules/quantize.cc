// Rounding has gradient 0 almost everywhere, so training takes it as the identity: the straight-through estimator.
#include "gradients/rules/families.h"
#include "gradients/rules/formula.h"

namespace sluice::internal {
namespace {

// For an op whose gradient op takes the gradient and then the same inputs.
void ApplyGradientOp(GradientContext& g, std::string_view op, Attrs attrs) {
  InputList inputs = g.op().inputs();
  inputs.insert(inputs.begin(), g.upstream(0));
  const Operation back = g.scope().Add(op, inputs, std::move(attrs));
  for (int i = 0; i < back.num_outputs(); ++i) g.set(i, back.output(i));
}

void FakeQuantGrad(GradientContext& g) {
  ApplyGradientOp(g, g.type() + "Gradient", CopyAttrs(g, {"min", "max", "num_bits", "narrow_range"}));
}

}  // namespace

void RegisterQuantizeGradients(GradientRegistry& registry) {
  using G = GradientContext;
  for (const char* range : {"Args", "Vars", "VarsPerChannel"}) {
    registry.Add(StrCat("FakeQuantWithMinMax", range), FakeQuantGrad);
    registry.NoGradient({StrCat("FakeQuantWithMinMax", range, "Gradient")});
  }
  for (const char* op : {"QuantizeAndDequantizeV2", "QuantizeAndDequantizeV3"}) {
    registry.Add(op, [](G& g) { g.set(0, g.upstream(0)); });
  }
  registry.Add("QuantizeAndDequantizeV4",
               [](G& g) { ApplyGradientOp(g, "QuantizeAndDequantizeV4Grad", CopyAttrs(g, {"axis"})); });
  registry.Add("QuantizeAndDequantizeV4Grad", [](G& g) {
    g.set(0, g.scope().Apply(g.type(), {g.upstream(0), g.input(1), g.input(2), g.input(3)}, CopyAttrs(g, {"axis"})));
  });
  registry.NoGradient({"QuantizeV2", "Dequantize"});
}

}  // namespace sluice::internal
