#include "sluice/ops/containers.h"

namespace sluice::ops {
namespace {

Input Sizes(const PartialShape& shape) {
  return shape.has_rank() ? Tensor::OfInts(DType::kInt32, shape.dims()) : Tensor::Scalar(-1);
}

}  // namespace

TensorList::TensorList(const Scope& s, DType dtype, const PartialShape& element_shape, const Input& size)
    : TensorList(s.Apply("TensorListReserve", {Sizes(element_shape), size}, {{"element_dtype", dtype}}), dtype,
                 element_shape) {}

TensorList TensorList::Unstack(const Scope& s, const Input& value) {
  const PartialShape row = value.shape().Slice(1);
  return {s.Apply("TensorListFromTensor", {value, Sizes(row)}), value.dtype(), row};
}

Operation TensorList::Apply(const Scope& s, std::string_view op, InputList inputs) const {
  inputs.insert(inputs.begin(), handle_);
  return s.Add(op, inputs, {{"element_dtype", dtype_}});
}

Output TensorList::Size(const Scope& s) const { return s.Apply("TensorListLength", {handle_}); }
Output TensorList::Get(const Scope& s, const Input& index) const {
  return Apply(s, "TensorListGetItem", {index, Sizes(element_shape_)}).output();
}
Output TensorList::Gather(const Scope& s, const Input& indices) const {
  return Apply(s, "TensorListGather", {indices, Sizes(element_shape_)}).output();
}
Output TensorList::Stack(const Scope& s) const { return Apply(s, "TensorListStack", {Sizes(element_shape_)}).output(); }
TensorList TensorList::Set(const Scope& s, const Input& index, const Input& value) const {
  return WithHandle(Apply(s, "TensorListSetItem", {index, value}).output());
}
TensorList TensorList::Push(const Scope& s, const Input& value) const {
  return WithHandle(Apply(s, "TensorListPushBack", {value}).output());
}
std::pair<TensorList, Output> TensorList::Pop(const Scope& s) const {
  const Operation pop = Apply(s, "TensorListPopBack", {Sizes(element_shape_)});
  return {WithHandle(pop.output(0)), pop.output(1)};
}

}  // namespace sluice::ops
