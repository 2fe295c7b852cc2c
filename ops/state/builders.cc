#include "sluice/ops/state.h"

namespace sluice::ops {
namespace {

Operation Update(const Scope& s, std::string_view op, const sluice::Variable& variable, const Input& value) {
  const std::string_view type_attr = variable.is_resource() ? "dtype" : "T";
  return s.ColocatedWith(variable.handle)
      .Add(StrCat(op, variable.is_resource() ? "VariableOp" : ""), {variable.handle, value},
           {{type_attr, variable.dtype()}});
}

Output FirstIndices(const Scope& s, Output count) { return s.Unnamed().Apply("Range", {0, count, 1}); }

}  // namespace

Output Const(const Scope& s, const Input& value, DType dtype) {
  if (value.output()) throw InvalidArgument("Const takes a literal or a Tensor, not '", value.output().name(), "'");
  return s.Resolve(value, dtype);
}

Output Placeholder(const Scope& s, DType dtype, const PartialShape& shape) {
  return s.Apply("Placeholder", {}, {{"dtype", dtype}, {"shape", shape}});
}

Output PlaceholderWithDefault(const Scope& s, const Input& value, const PartialShape& shape) {
  return s.Apply("PlaceholderWithDefault", {value}, {{"shape", shape}});
}

Output Identity(const Scope& s, const Input& x) { return s.Apply("Identity", {x}); }
Output StopGradient(const Scope& s, const Input& x) { return s.Apply("StopGradient", {x}); }

Output AccumulateN(const Scope& s, const InputList& terms) {
  // TensorFlow needs the shape to make its temporary variable.
  PartialShape shape = PartialShape::Unknown();
  for (const Input& term : terms) {
    if (!shape.IsFullyKnown()) shape = term.shape();
  }
  return s.Apply("AccumulateNV2", terms, {{"shape", shape}});
}

sluice::Variable Variable(const Scope& scope, const Input& initial_value, const VariableOptions& options) {
  const Scope s = scope.OutsideControlFlow();
  const Attrs attrs = {{"dtype", initial_value.dtype()}, {"shape", initial_value.shape()}};
  sluice::Variable variable{.handle = s.Apply(options.resource ? "VarHandleOp" : "VariableV2", {}, attrs),
                            .trainable = options.trainable && IsFloating(initial_value.dtype()),
                            .local = options.local};
  variable.initializer = Assign(s.WithPrefix(variable.name()).WithName("Assign"), variable, initial_value);
  s.graph()->DeclareVariable(variable);
  return variable;
}

Output Read(const Scope& s, const sluice::Variable& variable) {
  return variable.is_resource() ? s.Resolve(variable) : Identity(s, variable);
}

Output IsInitialized(const Scope& s, const sluice::Variable& variable) {
  return s.Apply(variable.is_resource() ? "VarIsInitializedOp" : "IsVariableInitialized", {variable.handle});
}

Operation Assign(const Scope& s, const sluice::Variable& variable, const Input& value) {
  return Update(s, "Assign", variable, value);
}

Operation AssignAdd(const Scope& s, const sluice::Variable& variable, const Input& value) {
  return Update(s, "AssignAdd", variable, value);
}

Operation AssignSub(const Scope& s, const sluice::Variable& variable, const Input& value) {
  return Update(s, "AssignSub", variable, value);
}

TensorArray::TensorArray(const Scope& s, DType dtype, const Input& size, const TensorArrayOptions& options)
    : dtype_(dtype), element_shape_(options.element_shape) {
  const Operation array = s.Add("TensorArrayV3", {size},
                                {{"dtype", dtype},
                                 {"element_shape", options.element_shape},
                                 {"dynamic_size", options.dynamic_size},
                                 {"clear_after_read", options.clear_after_read}});
  handle_ = array.output(0);
  flow_ = array.output(1);
}

TensorArray TensorArray::Unstack(const Scope& scope, const Input& value) {
  const Scope s = scope.Nested("unstack");
  const Output rows = s.Resolve(value);
  const Output count = s.Apply("GatherV2", {s.Apply("Shape", {rows}), 0, 0});
  const TensorArray array(s, rows.dtype(), count, {.element_shape = rows.shape().Slice(1)});
  return array.WithFlow(s.Apply("TensorArrayScatterV3", {array.handle_, FirstIndices(s, count), rows, array.flow_}));
}

TensorArray TensorArray::WithFlow(Output flow) const {
  TensorArray later = *this;
  later.flow_ = flow;
  return later;
}

Output TensorArray::Read(const Scope& s, const Input& index) const {
  return s.Apply("TensorArrayReadV3", {handle_, index, flow_}, {{"dtype", dtype_}});
}

TensorArray TensorArray::Write(const Scope& s, const Input& index, const Input& value) const {
  return WithFlow(s.Apply("TensorArrayWriteV3", {handle_, index, value, flow_}, {{"T", dtype_}}));
}

Output TensorArray::Size(const Scope& s) const { return s.Apply("TensorArraySizeV3", {handle_, flow_}); }

Output TensorArray::Stack(const Scope& s) const {
  return s.Apply("TensorArrayGatherV3", {handle_, FirstIndices(s, Size(s.Unnamed())), flow_},
                 {{"dtype", dtype_}, {"element_shape", element_shape_}});
}

}  // namespace sluice::ops
