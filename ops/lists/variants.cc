// Arithmetic on variants, and optionals.
#include "ops/lists/variants.h"

#include <algorithm>

#include "core/allocator.h"
#include "core/copy.h"
#include "core/nesting.h"
#include "ops/common/accumulate.h"
#include "ops/common/operands.h"

namespace sluice::internal {
namespace {

// The rest of a ragged tensor only gives its shape.
size_t CountOfValues(const Variant::Contents& contents) {
  return contents.kind == Variant::Kind::kRagged ? std::min<size_t>(1, contents.tensors.size())
                                                 : contents.tensors.size();
}

Tensor ZerosLike(KernelContext& k, const Tensor& x) {
  if (!x || x.dtype() == DType::kResource) return x;
  if (x.dtype() != DType::kVariant) return ZerosOf(k, x.dtype(), x.shape());
  const Nesting nesting;
  Tensor zeros = k.Allocate(DType::kVariant, x.shape());
  for (int64_t i = 0; i < x.size(); ++i) {
    Variant::Contents contents = Variant::Of(x.values<Handle>()[i]);
    for (Tensor& part : std::span(contents.tensors).first(CountOfValues(contents))) part = ZerosLike(k, part);
    zeros.mutable_values<Handle>()[i] = Handle::Make<Variant>(std::move(contents));
  }
  return zeros;
}

void AddInto(KernelContext& k, Tensor& total, const Tensor& term);

// What `sum` says of its tensors, once it has `more` added to it.
void MergeForms(Variant::Contents& sum, int64_t length, const Variant::Contents& more, int64_t more_length) {
  if (sum.element_type != more.element_type || length != more_length)
    throw InvalidArgument("can't add ", Variant::NameOf(sum.kind), " of ", length, " tensors to one of ", more_length,
                          ", or of another type");
  sum.element_shape = ShapeContext::Merge(sum.element_shape, more.element_shape);
}

Handle SumOfSparse(KernelContext& k, Variant::Sparse sum, const Variant::Sparse& more) {
  MergeForms(sum.form, sum.length, more.form, more.length);
  for (const auto& [index, element] : more.elements) {
    const auto same = std::ranges::find(sum.elements, index, &std::pair<int64_t, Tensor>::first);
    AddInto(k, same == sum.elements.end() ? sum.elements.emplace_back(index, Tensor()).second : same->second, element);
  }
  return std::ssize(sum.elements) > kMostSparseElements ? Handle::Make<Variant>(sum.Dense())
                                                        : Handle::Make<Variant>(std::move(sum));
}

void AddInto(KernelContext& k, Handle& total, const Handle& term) {
  const Nesting nesting;
  const Variant::Sparse* few = Variant::SparseOf(term);
  if (few && Variant::SparseOf(total)) return void(total = SumOfSparse(k, *Variant::SparseOf(total), *few));
  if (!Variant::CanChange(total)) total = Handle::Make<Variant>(Variant::Of(total));
  if (few) {
    Variant::Contents& sum = Variant::Of(total, Variant::Kind::kList);
    MergeForms(sum, std::ssize(sum.tensors), few->form, few->length);
    for (const auto& [index, element] : few->elements) AddInto(k, sum.tensors[index], element);
    return;
  }
  Variant::Contents& sum = Variant::Of(total);
  const Variant::Contents& more = Variant::Of(term, sum.kind);
  MergeForms(sum, std::ssize(sum.tensors), more, std::ssize(more.tensors));
  for (size_t i = 0; i < CountOfValues(sum); ++i) AddInto(k, sum.tensors[i], more.tensors[i]);
}

// Either may be null, which stands for zeros.
void AddInto(KernelContext& k, Tensor& total, const Tensor& term) {
  if (!term) return;
  if (!total) return void(total = term);
  if (total.dtype() != term.dtype() || total.shape() != term.shape()) {
    throw InvalidArgument("can't add ", term.dtype(), term.shape(), " to ", total.dtype(), total.shape());
  }
  if (!TensorAccess::IsExclusive(total)) total = CopyOf(k, total);
  if (total.dtype() != DType::kVariant) return AddTo(total, term, k.pool());
  for (int64_t i = 0; i < total.size(); ++i) AddInto(k, total.mutable_values<Handle>()[i], term.values<Handle>()[i]);
}

void FromValueCpu(KernelContext& k) {
  Variant::Contents& optional = SetVariantOutput(k, 0, {.kind = Variant::Kind::kOptional});
  for (int i = 0; i < k.num_inputs(); ++i) optional.tensors.push_back(Kept(k, i));
}

void HasValueCpu(KernelContext& k) {
  k.output(0).mutable_values<bool>()[0] = !VariantInput(k, 0, Variant::Kind::kOptional).tensors.empty();
}

void GetValueShape(ShapeContext& c) {
  const auto& shapes = c.attr<std::vector<PartialShape>>("output_shapes");
  if (std::ssize(shapes) != c.num_outputs()) throw InvalidArgument("it needs a shape for each of its types");
  for (int i = 0; i < c.num_outputs(); ++i) c.set_output(i, shapes[i]);
}

void GetValueCpu(KernelContext& k) {
  const std::vector<Tensor>& values = VariantInput(k, 0, Variant::Kind::kOptional).tensors;
  if (std::ssize(values) != k.num_outputs()) {
    throw InvalidArgument("the optional holds ", values.size(), " tensors, not ", k.num_outputs());
  }
  for (int i = 0; i < k.num_outputs(); ++i) {
    const PartialShape& shape = k.attr<std::vector<PartialShape>>("output_shapes")[i];
    if (values[i].dtype() != k.output_type(i) || !shape.CouldBe(values[i].shape())) {
      throw InvalidArgument("the optional holds ", values[i].dtype(), values[i].shape(), ", not ", k.output_type(i),
                            shape);
    }
    k.set_output(i, values[i]);
  }
}

}  // namespace

Tensor Kept(KernelContext& k, int i) {
  const Tensor& value = k.input(i);
  const Buffer* buffer = TensorAccess::buffer(value);
  return !buffer || buffer->kind == Buffer::Kind::kOwned ? value : CopyOf(k, value);
}

Tensor ZerosOf(KernelContext& k, DType dtype, const Shape& shape) {
  Tensor zeros = k.Allocate(dtype, shape);
  if (IsPlain(dtype)) FillZeros(zeros);
  return zeros;
}

Variant::Contents& SetVariantOutput(KernelContext& k, int i, Variant::Contents contents) {
  return Variant::Of(k.output(i, {}).mutable_values<Handle>()[0] = Handle::Make<Variant>(std::move(contents)));
}

const Variant::Contents& VariantInput(const KernelContext& k, int i, Variant::Kind kind) {
  if (k.input(i).rank() == 0) return Variant::Of(k.input(i).scalar<Handle>(), kind);
  throw InvalidArgument("wanted ", Variant::NameOf(kind), ", but found variants of shape ", k.input(i).shape());
}

void ZerosLikeVariants(KernelContext& k) { k.set_output(0, ZerosLike(k, k.input(0))); }

// A list that isn't sparse goes first, so that the others are added to it where it lies.
void AddVariants(KernelContext& k) {
  const auto is_sparse = [&](int i) {
    return k.input(i).rank() == 0 && Variant::SparseOf(k.input(i).scalar<Handle>());
  };
  int first = 0;
  while (first + 1 < k.num_inputs() && is_sparse(first)) ++first;
  const bool in_place = k.OwnsInput(first);
  Tensor total = k.input(first);
  if (in_place) k.ReleaseInput(first);  // Leaves the sum with one holder.
  for (int i = 0; i < k.num_inputs(); ++i) {
    if (i != first) AddInto(k, total, k.input(i));
  }
  k.set_output(0, std::move(total));
}

void RegisterOptionalOps(OpRegistry& registry) {
  registry.Define("OptionalNone").Output("optional: variant").Shape(ScalarShape).Cpu(FromValueCpu);
  registry.DefineLike("OptionalFromValue", "OptionalNone")
      .Input("components: Toutput_types")
      .Attr("Toutput_types: list(type) >= 1");
  registry.Define("OptionalHasValue")
      .Input("optional: variant")
      .Output("has_value: bool")
      .Shape(ScalarShape)
      .Cpu(HasValueCpu);
  registry.Define("OptionalGetValue")
      .Input("optional: variant")
      .Output("components: output_types")
      .Attr("output_types: list(type) >= 1")
      .Attr("output_shapes: list(shape) >= 1")
      .Shape(GetValueShape)
      .Cpu(GetValueCpu);
}

}  // namespace sluice::internal
