#include "sluice/shape_context.h"

#include <algorithm>

#include "graph/schema/infer.h"

namespace sluice {

using internal::TensorInfo;

ShapeContext::ShapeContext(const internal::Node& node, std::span<const TensorInfo* const> inputs,
                           std::span<TensorInfo> outputs)
    : node_(node), attrs_(node.attrs), inputs_(inputs), outputs_(outputs) {}

const std::string& ShapeContext::op() const { return node_.op; }

const Tensor& ShapeContext::PartialValue(int i) {
  values_read_ |= uint64_t{1} << std::min(i, 63);
  return inputs_[i]->value;
}

const Tensor* ShapeContext::value(int i) {
  const Tensor& value = PartialValue(i);
  return value && !inputs_[i]->value_is_partial ? &value : nullptr;
}

std::optional<Dims> ShapeContext::ints(int i) {
  const Tensor* known = value(i);
  return known ? std::optional(known->ToInts()) : std::nullopt;
}

std::optional<int64_t> ShapeContext::int_scalar(int i) {
  if (!input(i).size().CouldBe(1)) {
    throw InvalidArgument("'", node_.input_arg(i).name, "' must be a single integer, but has shape ", input(i));
  }
  const Tensor* known = value(i);
  return known ? std::optional(known->ToInt()) : std::nullopt;
}

PartialShape ShapeContext::InputAsShape(int i, bool allow_unknown) {
  const Tensor& known = PartialValue(i);
  if (input(i).rank() > 1) {
    throw InvalidArgument("'", node_.input_arg(i).name, "' must be a vector of sizes, but has shape ", input(i));
  }
  if (!known) return input(i).rank() == 1 ? PartialShape::OfRank(input(i).dim(0).value()) : PartialShape::Unknown();
  Dims sizes = known.ToInts();
  if (known.rank() == 0 && (inputs_[i]->value_is_partial || (allow_unknown && sizes[0] == -1))) {
    return PartialShape::Unknown();
  }
  for (const int64_t size : sizes) {
    if (size >= (allow_unknown ? -1 : 0) || (inputs_[i]->value_is_partial && size == internal::kUnknownInt)) continue;
    throw InvalidArgument("'", node_.input_arg(i).name, "' has the negative size ", size);
  }
  return sizes;
}

void ShapeContext::set_output_ints(int i, const Dims& values) {
  TensorInfo& out = outputs_[i];
  // Output `i` may have been given the shape of a scalar, as Size and Rank do.
  if (out.shape.rank() != 0 || values.size() != 1) out.shape = {values.size()};
  Dims marked = values;
  std::ranges::replace(marked, -1, internal::kUnknownInt);
  out.value = Tensor::OfInts(out.dtype, marked).Reshaped(out.shape.ToShape());
  out.value_is_partial = marked != values;
}

void ShapeContext::set_output_value(int i, const Tensor& value) {
  outputs_[i].shape = value.shape();
  outputs_[i].value = value;
}

void ShapeContext::Forward(int from, int i) {
  TensorInfo& out = outputs_[i];
  out.shape = inputs_[from]->shape;
  out.value = inputs_[from]->value;
  out.value_is_partial = inputs_[from]->value_is_partial;
  out.held = inputs_[from]->held;
}

PartialShape ShapeContext::held_shape(int i) const {
  if (inputs_[i]->held) return inputs_[i]->held->shape;
  return inputs_[i]->dtype == DType::kResource ? PartialShape::Unknown() : input(i);
}

void ShapeContext::set_held(int i, DType dtype, PartialShape shape) {
  outputs_[i].held = std::make_shared<const TensorInfo>(TensorInfo{.dtype = dtype, .shape = std::move(shape)});
}

Dim ShapeContext::Merge(Dim a, Dim b) {
  if (!a.CouldBe(b)) throw InvalidArgument("the sizes ", a, " and ", b, " must be equal");
  return a.known() ? a : b;
}

PartialShape ShapeContext::Merge(const PartialShape& a, const PartialShape& b) {
  if (!a.CouldBe(b)) throw InvalidArgument("the shapes ", a, " and ", b, " must be equal");
  if (!a.has_rank() || !b.has_rank()) return a.has_rank() ? a : b;
  Dims dims = a.dims();
  for (int axis = 0; axis < dims.size(); ++axis) dims[axis] = std::max(dims[axis], b.dims()[axis]);
  return dims;
}

PartialShape ShapeContext::Broadcast(const PartialShape& a, const PartialShape& b) {
  if (!a.has_rank() || !b.has_rank()) return PartialShape::Unknown();
  Dims dims(std::max(a.rank(), b.rank()));
  for (int back = 1; back <= dims.size(); ++back) {
    const Dim x = back <= a.rank() ? a.dim(-back) : 1, y = back <= b.rank() ? b.dim(-back) : 1;
    if (!x.Is(1) && !y.Is(1) && !x.CouldBe(y)) {
      throw InvalidArgument("the shapes ", a, " and ", b, " can't be broadcast together");
    }
    dims[dims.size() - back] = (x.Is(1) || (!x.known() && !y.Is(1)) ? y : x).value();
  }
  return dims;
}

PartialShape ShapeContext::WithRank(const PartialShape& shape, int rank) {
  if (!shape.has_rank()) return PartialShape::OfRank(rank);
  if (shape.rank() != rank) throw InvalidArgument("wanted rank ", rank, ", but found shape ", shape);
  return shape;
}

PartialShape ShapeContext::WithRankAtLeast(const PartialShape& shape, int rank) {
  if (shape.has_rank() && shape.rank() < rank) {
    throw InvalidArgument("wanted rank ", rank, " or more, but found shape ", shape);
  }
  return shape;
}

PartialShape ShapeContext::WithRankAtMost(const PartialShape& shape, int rank) {
  if (shape.rank() > rank) throw InvalidArgument("wanted rank ", rank, " or less, but found shape ", shape);
  return shape;
}

PartialShape ShapeContext::InputOfRank(int i, int rank) const {
  if (input(i).has_rank() && input(i).rank() != rank) {
    throw InvalidArgument("'", node_.input_arg(i).name, "' must have rank ", rank, ", but has shape ", input(i));
  }
  return WithRank(input(i), rank);
}

int ShapeContext::Axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) throw InvalidArgument("axis ", axis, " is out of range for rank ", rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

void UnchangedShape(ShapeContext& c) { c.set_output(0, c.input(0)); }

void ScalarShape(ShapeContext& c) {
  for (int i = 0; i < c.num_outputs(); ++i) c.set_output(i, {});
}

void BroadcastShape(ShapeContext& c) {
  PartialShape shape = c.input(0);
  for (int i = 1; i < c.num_inputs(); ++i) shape = c.Broadcast(shape, c.input(i));
  c.set_output(0, std::move(shape));
}

void SameShape(ShapeContext& c) {
  PartialShape shape = c.input(0);
  for (int i = 1; i < c.num_inputs(); ++i) shape = c.Merge(shape, c.input(i));
  c.set_output(0, std::move(shape));
}

}  // namespace sluice
