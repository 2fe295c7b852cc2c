#include "ops/linalg/fused.h"

#include "ops/linalg/gemm_kernels.h"

namespace sluice::internal {
namespace {

constexpr int kOperands = 2;

Activation ActivationOf(const Attrs& attrs) {
  return {attrs.Get<float>("floor"), attrs.Get<float>("ceiling"), attrs.Get<float>("negative_slope")};
}

// Where element `index` of `shape` is in a tensor of shape `part`, which broadcasts to it.
int64_t BroadcastOffset(const Shape& shape, const Shape& part, int64_t index) {
  int64_t offset = 0;
  for (int64_t axis = 1, stride = 1; axis <= part.rank(); ++axis) {
    const int from_end = static_cast<int>(-axis);
    offset += index % shape.dim(from_end) % part.dim(from_end) * stride;
    index /= shape.dim(from_end);
    stride *= part.dim(from_end);
  }
  return offset;
}

// Sizes that the graph left unknown may turn out to broadcast. That is rare, so it need only be right.
void AddBroadcast(const Tensor& a, const Tensor& b, Tensor& sum) {
  const std::span<const float> x = a.values<float>(), y = b.values<float>();
  const std::span<float> out = sum.mutable_values<float>();
  for (int64_t i = 0; i < sum.size(); ++i) {
    out[i] = x[BroadcastOffset(sum.shape(), a.shape(), i)] + y[BroadcastOffset(sum.shape(), b.shape(), i)];
  }
}

}  // namespace

OpBuilder WithEpilogue(OpBuilder op) {
  return op.Input("scale: scales * T")
      .Input("bias: biases * T")
      .Input("addend: addends * T")
      .Attr("T: {float}")
      .Attr("scales: int >= 0")
      .Attr("biases: int >= 0")
      .Attr("addends: int >= 0")
      .Attr("floor: float")
      .Attr("ceiling: float")
      .Attr("negative_slope: float");
}

void SetFusedShape(ShapeContext& c, const PartialShape& sums) {
  const int64_t scales = c.attr<int64_t>("scales"), biases = c.attr<int64_t>("biases");
  const int64_t addends = c.attr<int64_t>("addends");
  if (scales > 1 || biases > 1 || addends > 1) throw InvalidArgument("at most one scale, bias and addend may be given");
  for (int i = kOperands; i < kOperands + scales + biases; ++i) {
    if (!c.input(i).size().CouldBe(sums.dim(-1))) {
      throw InvalidArgument("the bias or scale must have one value for each channel of ", sums, ", but has shape ",
                            c.input(i));
    }
  }
  c.set_output(0, addends ? ShapeContext::Broadcast(sums, c.input(c.num_inputs() - 1)) : sums);
}

void ComputeFused(KernelContext& k, const Shape& sums, FunctionRef<void(float* output, const Epilogue&)> compute) {
  int next = kOperands;
  const auto take = [&](AttrName count) {
    return k.attr<int64_t>(count) ? k.input(next++).values<float>().data() : nullptr;
  };
  Epilogue epilogue{.scale = take("scales"), .bias = take("biases")};
  const Activation activation = ActivationOf(k.attrs());
  if (next == k.num_inputs()) {
    epilogue.activation = activation;
    return compute(k.output(0).mutable_values<float>().data(), epilogue);
  }
  const Tensor& addend = k.input(next);
  if (addend.size() == sums.size() && k.output_shape(0).size() == sums.size()) {
    epilogue.addend = addend.values<float>().data();
    epilogue.activation = activation;
    return compute(k.OutputReusing(0, {next}).mutable_values<float>().data(), epilogue);
  }
  Tensor partial = k.Allocate(DType::kFloat, sums);
  compute(partial.mutable_values<float>().data(), epilogue);
  Tensor& output = k.output(0);
  AddBroadcast(partial, addend, output);
  float* data = output.mutable_values<float>().data();
  BestGemmKernels().finish(data, output.size(), {.activation = activation}, data);
}

}  // namespace sluice::internal
