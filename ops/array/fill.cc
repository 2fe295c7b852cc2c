// Tensors made of one or two values.
#include "ops/array/parts.h"
#include "ops/common/operands.h"
#include "ops/lists/variants.h"

namespace sluice::internal {
namespace {

void FillShape(ShapeContext& c) {
  // Old graphs give the value as a vector of one element.
  if (c.input(1).rank() > 1 || !c.input(1).size().CouldBe(1)) c.InputOfRank(1, 0);
  c.set_output(0, c.InputAsShape(0));
}

void FillCpu(KernelContext& k) { FillWith(k.input(1), k.output(0), k.pool()); }

void ZerosLikeCpu(KernelContext& k) {
  if (k.output_type(0) == DType::kVariant) return ZerosLikeVariants(k);
  if (StorageType(k.output_type(0)) == DType::kResource) throw Unimplemented("there is no zero of ", k.output_type(0));
  FillWithZeros(k.output(0), k.pool());
}

void OnesLikeCpu(KernelContext& k) { FillWith(Tensor::Scalar(1).Cast(k.output_type(0)), k.output(0), k.pool()); }

int OneHotAxis(int64_t axis, int indices_rank) {
  if (axis < -1 || axis > indices_rank)
    throw InvalidArgument("axis must be in [-1, ", indices_rank, "], but is ", axis);
  return axis == -1 ? indices_rank : static_cast<int>(axis);
}

void OneHotShape(ShapeContext& c) {
  for (int i = 1; i <= 3; ++i) c.InputOfRank(i, 0);
  const std::optional<int64_t> depth = c.int_scalar(1);
  if (depth && *depth < 0) throw InvalidArgument("depth can't be negative, but is ", *depth);
  if (!c.input(0).has_rank()) return;
  c.set_output(0, c.input(0).WithNewDim(OneHotAxis(c.attr<int64_t>("axis"), c.input(0).rank()), depth.value_or(-1)));
}

void OneHotCpu(KernelContext& k) {
  const Indices indices(k, 0);
  Tensor& out = k.output(0);
  FillWith(k.input(3), out, k.pool());
  const int axis = OneHotAxis(k.attr<int64_t>("axis"), indices.shape().rank());
  const int64_t depth = out.dim(axis), inner = out.shape().size(axis + 1, out.rank());
  DispatchBySize(out.dtype(), [&]<typename T>() {
    const T& on = *static_cast<const T*>(k.input(2).data());
    for (int64_t i = 0; i < indices.size(); ++i) {
      if (indices[i] < 0 || indices[i] >= depth) continue;
      static_cast<T*>(out.mutable_data())[(i / inner * depth + indices[i]) * inner + i % inner] = on;
    }
  });
}

}  // namespace

void RegisterFillOps(OpRegistry& registry) {
  registry.Define("Fill")
      .Input("dims: index_type")
      .Input("value: T")
      .Output("output: T")
      .Attr("T: type")
      .Attr("index_type: {int32, int64} = int32")
      .Shape(FillShape)
      .Cpu(FillCpu)
      .MovesValues();
  registry.Define("ZerosLike")
      .Input("x: T")
      .Output("y: T")
      .Attr("T: type")
      .Shape(UnchangedShape)
      .Cpu(ZerosLikeCpu)
      .ReadsOnlyShapes();
  registry.DefineLike("OnesLike", "ZerosLike").Attr("T: {numbertype, bool}").Cpu(OnesLikeCpu);
  registry.Define("OneHot")
      .Input("indices: TI")
      .Input("depth: int32")
      .Input("on_value: T")
      .Input("off_value: T")
      .Output("output: T")
      .Attr("axis: int = -1")
      .Attr("T: type")
      .Attr("TI: {uint8, int8, int32, int64} = int64")
      .Shape(OneHotShape)
      .Cpu(OneHotCpu);
}

}  // namespace sluice::internal
