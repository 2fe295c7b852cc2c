#include "gradients/rules/formula.h"

#include <optional>

#include "sluice/ops/array.h"
#include "sluice/ops/math.h"

namespace sluice::internal {
namespace {

// The axes to sum over, if the static shapes settle them.
std::optional<Dims> StretchedAxes(const PartialShape& x, const PartialShape& other) {
  if (other.rank() == 0) return Dims();
  if (!x.has_rank() || !other.has_rank()) return std::nullopt;
  const int rank = std::max(x.rank(), other.rank());
  Dims axes;
  for (int axis = 0; axis < rank; ++axis) {
    const int back = rank - axis;
    if (back > x.rank()) {
      axes.push_back(axis);
    } else if (back <= other.rank() && !other.dim(-back).Is(1)) {
      if (!x.dim(-back).known()) return std::nullopt;
      if (x.dim(-back).Is(1)) axes.push_back(axis);
    }
  }
  return axes;
}

}  // namespace

Term Term::Apply(std::string_view op, const InputList& inputs, Attrs attrs) const {
  Term result = *this;
  result.output_ = scope_->Apply(op, inputs, std::move(attrs));
  return result;
}

Term Term::Op(std::string_view op, const InputList& others, Attrs attrs) const {
  InputList inputs = {Input(output_)};
  inputs.insert(inputs.end(), others.begin(), others.end());
  return Apply(op, inputs, std::move(attrs));
}

Term Term::Where(const Input& condition) const { return Apply("SelectV2", {condition, output_, 0}); }

Term Term::As(DType to) const { return to == dtype() ? *this : Op("Cast", {}, {{"DstT", to}}); }

Output Unbroadcast(const GradientContext& g, Output gradient, Output x, Output other) {
  const Scope& s = g.scope();
  const std::optional<Dims> axes = x == other ? Dims() : StretchedAxes(x.shape(), other.shape());
  if (!axes) {
    const Output shape = g.ShapeOf(x);
    return ops::Reshape(s, ops::Sum(s, gradient, s.Apply("BroadcastGradientArgs", {shape, g.ShapeOf(other)})), shape);
  }
  if (axes->empty()) return gradient;
  const int added = std::max(0, other.shape().rank() - x.shape().rank());
  const Output sum = ops::Sum(s, gradient, *axes, {.keep_dims = added == 0});
  return added == 0 || added == axes->size() ? sum : ops::Reshape(s, sum, g.ShapeOf(x));
}

Output SizeAlong(const GradientContext& g, Output x, const Input& axis) {
  const Scope& s = g.scope();
  const Term index = Term(g, s.Resolve(axis, DType::kInt32)).As(DType::kInt32);
  if (const Tensor* known = index.output().constant()) {
    const Dim size = x.shape().dim(static_cast<int>(known->ToInt()));
    if (size.known() && x.dtype() != DType::kResource) return s.Resolve(size.value(), DType::kInt32);
  }
  const Output shape = g.ShapeOf(x);
  return ops::Gather(s, shape, index.Op("FloorMod", {ops::Size(s, shape)}));
}

Attrs CopyAttrs(const GradientContext& g, std::initializer_list<std::string_view> names) {
  Attrs attrs;
  for (const std::string_view name : names) {
    if (const AttrValue* value = g.attrs().Find(name)) attrs.Set(name, *value);
  }
  return attrs;
}

void RefuseGradient(GradientContext& g) {
  throw NotFound(g.type(), " has no gradient; put StopGradient after it to treat its result as a constant");
}

void RequireReal(const GradientContext& g) {
  if (IsComplex(g.input(g.num_inputs() - 1).dtype()) || IsComplex(g.output(0).dtype())) {
    throw Unimplemented(g.type(), " has no gradient for complex numbers");
  }
}

}  // namespace sluice::internal
