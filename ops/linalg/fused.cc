#include "ops/linalg/fused.h"

#include "kernels/gemm/gemm_kernels.h"
#include "ops/linalg/activation_attr.h"
#include "ops/math/broadcast.h"
#include "sluice/op_traits.h"

namespace sluice::internal {

Tensor BroadcastSum(KernelContext& k, const Tensor& a, const Tensor& b) {
  Tensor sum = k.Allocate(a.dtype(), ShapeContext::Broadcast(a.shape(), b.shape()).ToShape());
  const Shape shapes[] = {a.shape(), b.shape()};
  BroadcastLoop(ElementFunction::Of("Add", a.dtype()), shapes, sum.shape())
      .Run({a.data(), b.data()}, sum.mutable_data(), k.pool());
  return sum;
}

OpBuilder WithEpilogue(OpBuilder op) {
  return op.Is(Trait::kPlanOnly)
      .Weights({"scale", "bias"})
      .Input("scale: scales * T")
      .Input("bias: biases * T")
      .Input("addend: addends * T")
      .Attr("T: {float, double}")
      .Attr("scales: int >= 0")
      .Attr("biases: int >= 0")
      .Attr("addends: int >= 0")
      .Attr("broadcasts: bool = true")
      .Attr("activation: list(float) = []");
}

void CheckEpilogue(const ShapeContext& c, const PartialShape& sums, int channel_axis) {
  const int64_t scales = c.attr<int64_t>("scales"), biases = c.attr<int64_t>("biases");
  const int64_t addends = c.attr<int64_t>("addends");
  if (scales > 1 || biases > 1 || addends > 1) throw InvalidArgument("at most one scale, bias and addend may be given");
  for (int i = EpilogueForm::kOperands; i < EpilogueForm::kOperands + scales + biases; ++i) {
    if (!c.input(i).size().CouldBe(sums.dim(channel_axis))) {
      throw InvalidArgument("the bias or scale must have one value for each channel of ", sums, ", but has shape ",
                            c.input(i));
    }
  }
}

void SetFusedShape(ShapeContext& c, const PartialShape& sums, int channel_axis) {
  CheckEpilogue(c, sums, channel_axis);
  if (!c.attr<int64_t>("addends")) return c.set_output(0, sums);
  const PartialShape& addend = c.input(c.num_inputs() - 1);
  c.set_output(0, c.attr<bool>("broadcasts") ? ShapeContext::Broadcast(sums, addend) : c.Merge(sums, addend));
}

EpilogueForm::EpilogueForm(const Attrs& attrs)
    : scales(attrs.Get<int64_t>("scales") > 0),
      biases(attrs.Get<int64_t>("biases") > 0),
      adds(attrs.Get<int64_t>("addends") > 0),
      activation(ActivationFrom(attrs.Get<std::vector<float>>("activation"))) {}

template <typename T>
void ComputeFused(KernelContext& k, const EpilogueForm& form, const Shape& sums,
                  std::type_identity_t<FunctionRef<void(T* output, const EpilogueOf<T>&)>> compute) {
  EpilogueOf<T> epilogue = form.Of<T>(k);
  if (!form.adds) return compute(k.output(0).mutable_values<T>().data(), epilogue);
  const int last = k.num_inputs() - 1;
  const Tensor& addend = k.input(last);
  if (addend.size() == sums.size() && k.output_shape(0).size() == sums.size()) {
    epilogue.addend = addend.values<T>().data();
    return compute(k.OutputReusing(0, {last}).mutable_values<T>().data(), epilogue);
  }
  const Activation activation = std::exchange(epilogue.activation, {});
  Tensor partial = k.Allocate(kDTypeOf<T>, sums);
  compute(partial.mutable_values<T>().data(), epilogue);
  k.set_output(0, BroadcastSum(k, partial, addend));
  Tensor& output = k.output(0);
  T* data = output.mutable_values<T>().data();
  BestGemmKernels<T>().finish(data, output.size(), {.activation = activation}, data);
}

template void ComputeFused<float>(KernelContext&, const EpilogueForm&, const Shape&,
                                  FunctionRef<void(float*, const EpilogueOf<float>&)>);
template void ComputeFused<double>(KernelContext&, const EpilogueForm&, const Shape&,
                                   FunctionRef<void(double*, const EpilogueOf<double>&)>);

}  // namespace sluice::internal
