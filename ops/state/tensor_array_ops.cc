// The TensorArray ops. Their three generations differ only in names and in the type of the handle.
#include <numeric>

#include "core/copy.h"
#include "ops/state/run_resource.h"
#include "ops/state/state.h"
#include "ops/state/tensor_array.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

TensorArrayState& Array(const KernelContext& k) { return HandleInput<TensorArrayState>(k, 0); }

// A flow's value means nothing.
void SetFlow(KernelContext& k, int i) {
  if (i < k.num_outputs()) k.output(i, {}).mutable_values<float>()[0] = 0;
}

Dims FirstIndices(int64_t count) {
  Dims indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

void HandleShape(ShapeContext& c) {
  c.set_output(0, {2});
  if (c.num_outputs() > 1) c.set_output(1, {});
}

void CreateShape(ShapeContext& c) {
  c.InputOfRank(0, 0);
  HandleShape(c);
  c.set_held(0, c.attr<DType>("dtype"), c.attr<PartialShape>("element_shape"));
}

// A string handle has no held shape, and its own shape says nothing about the elements.
PartialShape ElementShape(const ShapeContext& c) {
  const PartialShape declared = c.input_type(0) == DType::kResource ? c.held_shape(0) : PartialShape::Unknown();
  // The optimiser notes what it knows of the values that are written.
  return c.Merge(declared, c.attrs().GetOr("_stored_shape", PartialShape::Unknown()));
}

void CreateCpu(KernelContext& k) {
  const TensorArrayState::Options options{.dtype = k.attr<DType>("dtype"),
                                          .element_shape = k.attr<PartialShape>("element_shape"),
                                          .dynamic_size = k.attr<bool>("dynamic_size"),
                                          .clear_after_read = k.attr<bool>("clear_after_read"),
                                          .identical_shapes = k.attrs().GetOr("identical_element_shapes", false)};
  SetHandleOutput(k, 0, {2}, Handle::Make<TensorArrayState>(k.name(), options, k.input(0).ToInt()));
  SetFlow(k, 1);
}

void GradCpu(KernelContext& k) {
  const PartialShape prefix = k.num_inputs() > 2 ? PartialShape(Shape(k.input(2).ToInts())) : PartialShape();
  SetHandleOutput(k, 0, {2}, Array(k).GradientFor(k.attr<std::string>("source"), prefix));
  SetFlow(k, 1);
}

void WriteShape(ShapeContext& c) {
  c.InputOfRank(1, 0);
  ScalarShape(c);
}

void WriteCpu(KernelContext& k) {
  TensorArrayState& array = Array(k);
  array.Expect(k.input(2).dtype());
  array.Write(k, k.input(1).ToInt(), k.input(2));
  SetFlow(k, 0);
}

void ReadShape(ShapeContext& c) {
  c.InputOfRank(1, 0);
  c.set_output(0, ElementShape(c));
}

void ReadCpu(KernelContext& k) {
  TensorArrayState& array = Array(k);
  array.Expect(k.output_type(0));
  k.set_output(0, array.Read(k, k.input(1).ToInt()));
}

void GatherShape(ShapeContext& c) {
  const Dim count = c.num_inputs() == 3 ? c.InputOfRank(1, 1).dim(0) : Dim();
  c.set_output(0, c.Merge(ElementShape(c), c.attr<PartialShape>("element_shape")).WithNewDim(0, count));
}

// TensorArrayPack is a gather of every index.
void GatherCpu(KernelContext& k) {
  TensorArrayState& array = Array(k);
  array.Expect(k.output_type(0), k.attr<PartialShape>("element_shape"));
  const Dims indices = k.num_inputs() == 3 ? k.input(1).ToInts() : FirstIndices(array.joined_size());
  if (indices.empty()) {
    if (!array.element_shape().IsFullyKnown()) {
      throw Unimplemented("can't stack no elements of ", array.Describe(), ", since their shape is only known to be ",
                          array.element_shape(), "; set element_shape");
    }
    k.output(0, array.element_shape().WithNewDim(0, 0).ToShape());
  }
  Shape first;
  std::vector<Tensor> elements;
  for (int i = 0; i < indices.size(); ++i) {
    const Tensor element = array.Read(k, indices[i]);
    if (i == 0) k.output(0, PartialShape(first = element.shape()).WithNewDim(0, indices.size()).ToShape());
    if (i == 0) ShapeContext::Merge(first, k.attr<PartialShape>("element_shape"));
    if (element.shape() != first) {
      throw InvalidArgument("the elements of ", array.Describe(), " differ in shape: ", first, " and ",
                            element.shape());
    }
    elements.push_back(element);
  }
  CopyInTurn(elements, k.output(0));
}

void ScatterShape(ShapeContext& c) {
  const PartialShape value = c.WithRankAtLeast(c.input(c.num_inputs() - 2), 1);
  if (c.num_inputs() == 4) c.Merge(c.InputOfRank(1, 1).dim(0), value.dim(0));
  ScalarShape(c);
}

// TensorArrayUnpack is a scatter to the first indices.
void ScatterCpu(KernelContext& k) {
  TensorArrayState& array = Array(k);
  const Tensor& value = k.input(k.num_inputs() - 2);
  array.Expect(value.dtype());
  const Dims indices = k.num_inputs() == 4 ? k.input(1).ToInts() : FirstIndices(value.dim(0));
  for (int i = 0; i < indices.size(); ++i) array.Write(k, indices[i], value.Row(i));
  if (k.num_inputs() == 3) array.set_split_size(indices.size());
  SetFlow(k, 0);
}

void ConcatShape(ShapeContext& c) {
  c.set_output(0, c.attr<PartialShape>("element_shape_except0").WithNewDim(0, {}));
  c.set_output(1, {-1});
}

void ConcatCpu(KernelContext& k) {
  TensorArrayState& array = Array(k);
  array.Expect(k.output_type(0));
  PartialShape row = k.attr<PartialShape>("element_shape_except0");
  const std::span<int64_t> lengths = k.output(1, {array.joined_size()}).mutable_values<int64_t>();
  std::vector<Tensor> elements;
  Dim rows = 0;
  for (int64_t i = 0; i < array.joined_size(); ++i) {
    const PartialShape shape = elements.emplace_back(array.Read(k, i)).shape();
    row = ShapeContext::Merge(row, ShapeContext::WithRankAtLeast(shape, 1).Slice(1));
    lengths[i] = shape.dim(0).value();
    rows = rows + lengths[i];
  }
  if (!row.IsFullyKnown()) throw Unimplemented("can't join no elements of ", array.Describe(), " without their shape");
  CopyInTurn(elements, k.output(0, row.WithNewDim(0, rows).ToShape()));
}

void SplitShape(ShapeContext& c) {
  c.WithRankAtLeast(c.input(1), 1);
  c.InputOfRank(2, 1);
  ScalarShape(c);
}

void SplitCpu(KernelContext& k) {
  TensorArrayState& array = Array(k);
  const Tensor& value = k.input(1);
  array.Expect(value.dtype());
  const Dims lengths = k.input(2).ToInts();
  const auto misfit = [&] { return InvalidArgument("the lengths ", lengths, " don't split ", value.dim(0), " rows"); };
  int64_t row = 0;
  for (int i = 0; i < lengths.size(); row += lengths[i++]) {
    if (lengths[i] < 0 || lengths[i] > value.dim(0) - row) throw misfit();
    array.Write(k, i, value.Rows(row, row + lengths[i]));
  }
  if (row != value.dim(0)) throw misfit();
  if (lengths.size() != array.size() && !array.grows()) {
    throw InvalidArgument(array.Describe(), " has size ", array.size(), ", but there are ", lengths.size(), " lengths");
  }
  array.set_split_size(lengths.size());
  SetFlow(k, 0);
}

void SizeCpu(KernelContext& k) { k.output(0).mutable_values<int32_t>()[0] = static_cast<int32_t>(Array(k).size()); }

void CloseCpu(KernelContext& k) { Array(k).Close(); }

void DefineGeneration(OpRegistry& registry, std::string_view version) {
  const bool latest = version == "V3";
  const std::string_view handle = latest ? "handle: resource" : "handle: string";
  const auto define = [&](std::string_view op) {
    return registry.Define(StrCat("TensorArray", op, version))
        .Is(Trait::kUsesRunState)
        .Input(handle)
        .Effects({Effect::kReadsState, Effect::kWritesRunState});
  };
  const auto reader = [&](OpBuilder op) {
    return op.Input("flow_in: float").Output("value: dtype").Attr("dtype: type");
  };
  const auto writer = [&](OpBuilder op) {
    return op.Input("flow_in: float").Output("flow_out: float").Attr("T: type");
  };

  OpBuilder create = registry.Define(StrCat("TensorArray", version));
  create.Is(Trait::kUsesRunState)
      .Input("size: int32")
      .Output(handle)
      .Attr("dtype: type")
      .Attr("element_shape: shape = ?")
      .Attr("dynamic_size: bool = false")
      .Attr("clear_after_read: bool = true")
      .Attr("tensor_array_name: string = ''")
      .Shape(CreateShape)
      .Cpu(CreateCpu)
      .Effects({});
  OpBuilder grad = define("Grad");
  grad.Input("flow_in: float").Output(StrCat("grad_", handle)).Attr("source: string").Shape(HandleShape).Cpu(GradCpu);
  if (latest) {
    create.Output("flow: float").Attr("identical_element_shapes: bool = false");
    grad.Output("flow_out: float");
  }
  reader(define("Read").Input("index: int32")).Shape(ReadShape).Cpu(ReadCpu);
  reader(define("Gather").Input("indices: int32")).Attr("element_shape: shape = ?").Shape(GatherShape).Cpu(GatherCpu);
  reader(define("Concat"))
      .Output("lengths: int64")
      .Attr("element_shape_except0: shape = ?")
      .Shape(ConcatShape)
      .Cpu(ConcatCpu);
  writer(define("Write").Input("index: int32").Input("value: T")).Shape(WriteShape).Cpu(WriteCpu);
  writer(define("Scatter").Input("indices: int32").Input("value: T")).Shape(ScatterShape).Cpu(ScatterCpu);
  writer(define("Split").Input("value: T").Input("lengths: int64")).Shape(SplitShape).Cpu(SplitCpu);
  define("Size")
      .Effects({Effect::kReadsState})
      .Input("flow_in: float")
      .Output("size: int32")
      .Shape(ScalarShape)
      .Cpu(SizeCpu);
  define("Close").Cpu(CloseCpu);
  if (version.empty()) {
    reader(define("Pack")).Attr("element_shape: shape = ?").Shape(GatherShape).Cpu(GatherCpu);
    writer(define("Unpack").Input("value: T")).Shape(ScatterShape).Cpu(ScatterCpu);
  }
}

}  // namespace

void RegisterTensorArrayOps(OpRegistry& registry) {
  for (const std::string_view version : {"", "V2", "V3"}) DefineGeneration(registry, version);
  registry.DefineLike("TensorArrayGradWithShape", "TensorArrayGradV3").Input("shape_to_prepend: int32");
}

}  // namespace sluice::internal
