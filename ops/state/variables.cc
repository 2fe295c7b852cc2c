// Reference, resource and temporary variables.
#include "core/copy.h"
#include "graph/ir/node.h"
#include "ops/common/accumulate.h"
#include "ops/common/variable_update.h"
#include "ops/state/state.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

using Kind = VariableState::Kind;

void ReferenceShape(ShapeContext& c) {
  // The first Variable op wrote an unknown shape as a scalar's.
  const PartialShape& shape = c.attr<PartialShape>("shape");
  if (c.op() != "Variable" || shape.rank() > 0) c.set_output(0, shape);
}

void VarHandleShape(ShapeContext& c) {
  c.set_output(0, {});
  c.set_held(0, c.attr<DType>("dtype"), c.attr<PartialShape>("shape"));
}

// Every execution makes a new one, so runs, frames and iterations never share it. It goes with its last handle.
void TemporaryVariableCpu(KernelContext& k) {
  const DType dtype = k.attr<DType>("dtype");
  Handle handle = Handle::Make<VariableState>(k.name(), dtype, Kind::kReference);
  const Shape shape = k.attr<PartialShape>("shape").ToShape();
  Tensor value = TensorAccess::AllocateShared(*k.run().allocator, dtype, shape);
  FillZeros(value);
  static_cast<VariableState*>(handle.get())->Hold(std::move(value));
  Tensor result = k.Allocate(DType::kResource, {});
  result.mutable_values<Handle>()[0] = std::move(handle);
  k.set_output(0, std::move(result));
}

void NewVariableCpu(KernelContext& k) {
  k.output(0).mutable_values<Handle>()[0] =
      Handle::Make<VariableState>(k.name(), k.attr<DType>("dtype"), Kind::kResource);
}

void HeldShape(ShapeContext& c) { c.set_output(0, c.held_shape(0)); }

void DestroyTemporaryVariableCpu(KernelContext& k) {
  VariableState& variable = k.resource<VariableState>(0);
  Tensor value = variable.Take();
  if (!value) throw NotFound(variable.Describe(), " has been destroyed already");
  k.set_output(0, std::move(value));
}

void DestroyResourceCpu(KernelContext& k) {
  VariableState& variable = k.resource<VariableState>(0);
  if (!variable.Take() && !k.attr<bool>("ignore_lookup_error")) throw NotFound(variable.Describe(), " has no value");
}

template <Tensor (VariableState::*kRead)() const>
void ReadCpu(KernelContext& k) {
  const VariableState& variable = k.resource<VariableState>(0);
  if (variable.dtype() != k.output_type(0)) {
    throw InvalidArgument(variable.Describe(), " holds ", variable.dtype(), ", not ", k.output_type(0));
  }
  k.set_output(0, (variable.*kRead)());
}

void IsInitializedCpu(KernelContext& k) {
  k.output(0).mutable_values<bool>()[0] = k.resource<VariableState>(0).has_value();
}

void VariableShapeShape(ShapeContext& c) {
  const PartialShape shape = c.held_shape(0);
  if (shape.has_rank()) {
    c.set_output_ints(0, shape.dims());
  } else {
    c.set_output(0, {-1});
  }
}

void VariableShapeCpu(KernelContext& k) {
  k.set_output(0, Tensor::OfInts(k.output_type(0), k.resource<VariableState>(0).ReadForPacking().shape().dims()));
}

// For the ops whose value must have the variable's shape.
void UpdateShape(ShapeContext& c) {
  if (!c.held_shape(0).CouldBe(c.input(1))) {
    throw InvalidArgument("the variable has shape ", c.held_shape(0), ", but the value has shape ", c.input(1));
  }
  if (c.num_outputs() > 0) c.set_output(0, c.Merge(c.held_shape(0), c.input(1)));
}

void AssignShape(ShapeContext& c) {
  if (c.attr<bool>("validate_shape")) {
    UpdateShape(c);
  } else {
    c.set_output(0, c.input(1));
  }
}

void AssignCpu(KernelContext& k) {
  k.resource<VariableState>(0).Assign(k.input(1), k.attr<bool>("validate_shape"));
  if (k.num_outputs() > 0) k.set_output(0, k.input(0));
}

template <void (*kUpdate)(Tensor&, const Tensor&, ThreadPool&)>
void UpdateCpu(KernelContext& k) {
  const Tensor& change = k.input(1);
  const VariableUpdate variables(k, 1, change.dtype());
  if (variables[0].shape() != change.shape()) {
    throw InvalidArgument(k.resource<VariableState>(0).Describe(), " has shape ", variables[0].shape(),
                          ", but the value has shape ", change.shape());
  }
  kUpdate(variables[0], change, k.pool());
}

void CountUpToCpu(KernelContext& k) {
  const VariableUpdate variables(k, 1, k.output_type(0));
  Dispatch<IndexTypes>(k.output_type(0), [&]<typename T>() {
    const T count = variables[0].scalar<T>();
    if (count >= k.attr<int64_t>("limit")) throw OutOfRange("reached the limit of ", k.attr<int64_t>("limit"));
    k.output(0).mutable_values<T>()[0] = count;
    variables[0].mutable_values<T>()[0] = static_cast<T>(ComputeType<T>(count) + 1);
  });
}

void DefineReferenceOps(OpRegistry& registry) {
  registry.Define("VariableV2")
      .Is(Trait::kVariable)
      .Output("ref: Ref(dtype)")
      .Attr("shape: shape")
      .Attr("dtype: type")
      .Attr("container: string = ''")
      .Attr("shared_name: string = ''")
      .Shape(ReferenceShape)
      .Effects({});
  registry.DefineAlias("Variable", "VariableV2");
  registry.Define("TemporaryVariable")
      .Output("ref: Ref(dtype)")
      .Attr("shape: shape")
      .Attr("dtype: type")
      .Attr("var_name: string = ''")
      .Shape(ReferenceShape)
      .Cpu(TemporaryVariableCpu)
      .Effects({});
  registry.Define("DestroyTemporaryVariable")
      .Input("ref: Ref(T)")
      .Output("value: T")
      .Attr("T: type")
      .Attr("var_name: string")
      .Shape(HeldShape)
      .Cpu(DestroyTemporaryVariableCpu)
      .WritesVariables();
  registry.Define("IsVariableInitialized")
      .Input("ref: Ref(dtype)")
      .Output("is_initialized: bool")
      .Attr("dtype: type")
      .Shape(ScalarShape)
      .Cpu(IsInitializedCpu)
      .Effects({Effect::kReadsState});
  registry.Define("Assign")
      .Is(Trait::kAssigns)
      .Input("ref: Ref(T)")
      .Input("value: T")
      .Output("output_ref: Ref(T)")
      .Attr("T: type")
      .Attr("validate_shape: bool = true")
      .Attr("use_locking: bool = true")
      .Shape(AssignShape)
      .Cpu(AssignCpu)
      .WritesVariables();
  registry.Define("AssignAdd")
      .Input("ref: Ref(T)")
      .Input("value: T")
      .Output("output_ref: Ref(T)")
      .Attr("T: numbertype")
      .Attr("use_locking: bool = false")
      .Shape(UpdateShape)
      .Cpu(UpdateCpu<AddTo>)
      .WritesVariables();
  registry.DefineLike("AssignSub", "AssignAdd").Cpu(UpdateCpu<SubtractFrom>);
  registry.Define("CountUpTo")
      .Input("ref: Ref(T)")
      .Output("output: T")
      .Attr("limit: int")
      .Attr("T: {int32, int64}")
      .Shape(ScalarShape)
      .Cpu(CountUpToCpu)
      .WritesVariables();
}

void DefineResourceOps(OpRegistry& registry) {
  registry.Define("VarHandleOp")
      .Is(Trait::kVariable)
      .Output("resource: resource")
      .Attr("container: string = ''")
      .Attr("shared_name: string = ''")
      .Attr("debug_name: string = ''")
      .Attr("dtype: type")
      .Attr("shape: shape")
      .Attr("allowed_devices: list(string) = []")
      .Shape(VarHandleShape)
      .Effects({});
  // What a plan makes of an anonymous VarHandleOp: every execution gives a new variable, with no value.
  registry.Define("_NewVariable")
      .Is(Trait::kPlanOnly)
      .Output("resource: resource")
      .Attr("dtype: type")
      .Attr("shape: shape")
      .Shape(VarHandleShape)
      .Cpu(NewVariableCpu)
      .Effects({});
  registry.Define("ReadVariableOp")
      .Input("resource: resource")
      .Output("value: dtype")
      .Attr("dtype: type")
      .Shape(HeldShape)
      .Cpu(ReadCpu<&VariableState::Read>)
      .Effects({Effect::kReadsState})
      .View();
  registry.Define("VarIsInitializedOp")
      .Input("resource: resource")
      .Output("is_initialized: bool")
      .Shape(ScalarShape)
      .Cpu(IsInitializedCpu)
      .Effects({Effect::kReadsState});
  registry.Define("VariableShape")
      .Input("input: resource")
      .Output("output: out_type")
      .Attr("out_type: {int32, int64} = int32")
      .Shape(VariableShapeShape)
      .Cpu(VariableShapeCpu)
      .Effects({Effect::kReadsState});
  registry.Define("DisableCopyOnRead").Input("resource: resource").Cpu([](KernelContext&) {
  });  // Reads never copy here.
  registry.Define("DestroyResourceOp")
      .Input("resource: resource")
      .Attr("ignore_lookup_error: bool = true")
      .Cpu(DestroyResourceCpu)
      .WritesVariables();
  registry.Define("AssignVariableOp")
      .Is(Trait::kAssigns)
      .Input("resource: resource")
      .Input("value: dtype")
      .Attr("dtype: type")
      .Attr("validate_shape: bool = false")
      .Shape(UpdateShape)
      .Cpu(AssignCpu)
      .WritesVariables();
  registry.Define("AssignAddVariableOp")
      .Input("resource: resource")
      .Input("value: dtype")
      .Attr("dtype: type")
      .Shape(UpdateShape)
      .Cpu(UpdateCpu<AddTo>)
      .WritesVariables();
  registry.DefineLike("AssignSubVariableOp", "AssignAddVariableOp").Cpu(UpdateCpu<SubtractFrom>);
  registry.Define("ResourceCountUpTo")
      .Input("resource: resource")
      .Output("output: T")
      .Attr("limit: int")
      .Attr("T: {int32, int64}")
      .Shape(ScalarShape)
      .Cpu(CountUpToCpu)
      .WritesVariables();
}

}  // namespace

Tensor VariableHandle(SessionState& session, const Node& variable) {
  const DType dtype = variable.attrs.Get<DType>("dtype");
  const Kind kind = variable.outputs[0].is_ref ? Kind::kReference : Kind::kResource;
  const std::string key = StrCat(kind == Kind::kReference ? "reference:" : "variable:", ResourceName(variable));
  const Handle handle =
      session.resources().FindOrCreate(key, [&] { return Handle::Make<VariableState>(variable.name, dtype, kind); });
  const auto* state = dynamic_cast<const VariableState*>(handle.get());
  if (!state || state->dtype() != dtype) {
    throw InvalidArgument(variable.Describe(), " holds ", dtype, ", but shares its name with ",
                          handle.get()->Describe(), ", which doesn't");
  }
  return Tensor::Scalar(handle);
}

const Kernel& ReadForPackingKernel() {
  static const auto* const kernel = new Kernel(ReadCpu<&VariableState::ReadForPacking>);
  return *kernel;
}

void RegisterVariableOps(OpRegistry& registry) {
  DefineReferenceOps(registry);
  DefineResourceOps(registry);
}

}  // namespace sluice::internal
