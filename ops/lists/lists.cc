// Tensor lists. A list is a value: an op that changes one returns another, which is the same object if nothing else
// holds it.
#include <algorithm>
#include <numeric>

#include "core/copy.h"
#include "core/memory_limit.h"
#include "ops/common/schema.h"
#include "ops/families.h"
#include "ops/lists/variants.h"

namespace sluice::internal {
namespace {

using List = Variant::Contents;

void CheckElementType(const KernelContext& k, const List& list) {
  const DType wanted = k.attrs().GetOr("element_dtype", list.element_type);
  if (list.element_type != wanted) throw InvalidArgument("the list holds ", list.element_type, ", not ", wanted);
}

const List& ListInput(const KernelContext& k) {
  const List& list = VariantInput(k, 0, Variant::Kind::kList);
  CheckElementType(k, list);
  return list;
}

// Input 0, if it is a sparse list.
const Variant::Sparse* SparseInput(const KernelContext& k) {
  const Variant::Sparse* sparse = k.input(0).rank() == 0 ? Variant::SparseOf(k.input(0).scalar<Handle>()) : nullptr;
  if (sparse) CheckElementType(k, sparse->form);
  return sparse;
}

void SetSparseOutput(KernelContext& k, Variant::Sparse sparse) {
  k.output(0, {}).mutable_values<Handle>()[0] = Handle::Make<Variant>(std::move(sparse));
}

// Output 0, which starts as input 0.
List& ChangedList(KernelContext& k) {
  if (const Variant::Sparse* sparse = SparseInput(k)) return SetVariantOutput(k, 0, sparse->Dense());
  const List& list = ListInput(k);
  const Handle& handle = k.input(0).scalar<Handle>();
  if (!k.OwnsInput(0) || !Variant::CanChange(handle)) return SetVariantOutput(k, 0, list);
  k.set_output(0, k.input(0));
  return Variant::Of(handle);
}

// A scalar -1 stands for an unknown rank.
PartialShape ShapeFrom(const Tensor& sizes) {
  const Dims dims = sizes.ToInts();
  if (sizes.rank() == 0 && dims[0] == -1) return PartialShape::Unknown();
  if (sizes.rank() != 1 || std::ranges::any_of(dims, [](int64_t size) { return size < -1; })) {
    throw InvalidArgument("an element shape must be -1 or a vector of sizes, but is ", FormatValues(sizes));
  }
  return dims;
}

List EmptyList(const KernelContext& k, int shape_input) {
  return {.element_type = k.attr<DType>("element_dtype"), .element_shape = ShapeFrom(k.input(shape_input))};
}

List& NewList(KernelContext& k, int shape_input) { return SetVariantOutput(k, 0, EmptyList(k, shape_input)); }

int64_t CheckedLength(int64_t length) {
  if (length < 0) throw InvalidArgument("a list can't have ", length, " elements");
  CheckListLength(length);
  return length;
}

void Resize(List& list, int64_t size) { list.tensors.resize(CheckedLength(size)); }

void CheckFits(const List& list, const PartialShape& shape) {
  if (list.element_shape.CouldBe(shape)) return;
  throw InvalidArgument("the list's elements have shape ", list.element_shape, ", so it can't take one of ", shape);
}

int64_t CheckedIndex(const List& list, int64_t index) {
  if (index >= 0 && index < std::ssize(list.tensors)) return index;
  throw InvalidArgument("there is no element ", index, " in a list of ", list.tensors.size());
}

// The shape to read an element with that was never set. If nothing declares it, the other elements may show it.
Shape ShapeOfUnset(const List& list, const Tensor& declared) {
  PartialShape shape = ShapeContext::Merge(list.element_shape, ShapeFrom(declared));
  if (shape.IsFullyKnown()) return shape.ToShape();
  for (const Tensor& element : list.tensors) {
    if (element) shape = ShapeContext::Merge(shape, element.shape());
  }
  if (shape.IsFullyKnown()) return shape.ToShape();
  throw InvalidArgument("an element that was never set is read, but its shape is known only as ", shape);
}

// The static shape of an element that is read. TensorFlow trusts the declared one, and so do we, by checking it.
PartialShape Declared(ShapeContext& c, int input) { return c.InputAsShape(input, /*allow_unknown=*/true); }

// The optimiser notes what it knows of the elements that go in.
PartialShape ElementRead(ShapeContext& c, int input) {
  return c.Merge(Declared(c, input), c.attrs().GetOr("_stored_shape", PartialShape::Unknown()));
}

Tensor Read(KernelContext& k, const List& list, const Tensor& element, int shape_input) {
  if (!element) return ZerosOf(k, list.element_type, ShapeOfUnset(list, k.input(shape_input)));
  const PartialShape declared = ShapeFrom(k.input(shape_input));
  if (declared.CouldBe(element.shape())) return element;
  throw InvalidArgument("the element has shape ", element.shape(), ", but is read as ", declared);
}

void EmptyCpu(KernelContext& k) { NewList(k, 0).max_size = k.input(1).ToInt(); }
void ReserveCpu(KernelContext& k) { SetSparseOutput(k, {EmptyList(k, 0), CheckedLength(k.input(1).ToInt())}); }
void ResizeCpu(KernelContext& k) { Resize(ChangedList(k), k.input(1).ToInt()); }

void LengthCpu(KernelContext& k) {
  const Variant::Sparse* sparse = SparseInput(k);
  k.output(0).mutable_values<int32_t>()[0] =
      static_cast<int32_t>(sparse ? sparse->length : std::ssize(ListInput(k).tensors));
}

void ElementShapeCpu(KernelContext& k) {
  const Variant::Sparse* sparse = SparseInput(k);
  const PartialShape& shape = (sparse ? sparse->form : ListInput(k)).element_shape;
  const DType dtype = k.output_type(0);
  k.set_output(0, shape.has_rank() ? Tensor::OfInts(dtype, shape.dims()) : Tensor::Scalar(-1).Cast(dtype));
}

void Push(List& list, Tensor element) {
  CheckFits(list, element.shape());
  if (list.max_size != -1 && std::ssize(list.tensors) >= list.max_size) {
    throw InvalidArgument("the list is full, at its max_num_elements of ", list.max_size);
  }
  CheckListLength(std::ssize(list.tensors) + 1);
  list.tensors.push_back(std::move(element));
}

void PushBackCpu(KernelContext& k) { Push(ChangedList(k), Kept(k, 1)); }

void PushBackBatchShape(ShapeContext& c) {
  c.set_output(0, {c.Merge(c.InputOfRank(0, 1).dim(0), c.WithRankAtLeast(c.input(1), 1).dim(0))});
}

void PushBackBatchCpu(KernelContext& k) {
  const Tensor rows = Kept(k, 1);
  const std::span<Handle> lists = k.output(0).mutable_values<Handle>();
  for (int64_t i = 0; i < std::ssize(lists); ++i) {
    List list = Variant::Of(k.input(0).values<Handle>()[i], Variant::Kind::kList);
    CheckElementType(k, list);
    Push(list, rows.Row(i));
    lists[i] = Handle::Make<Variant>(std::move(list));
  }
}

void PopBackShape(ShapeContext& c) {
  c.set_output(0, {});
  c.set_output(1, ElementRead(c, 1));
}

void PopBackCpu(KernelContext& k) {
  List& list = ChangedList(k);
  if (list.tensors.empty()) throw InvalidArgument("the list is empty");
  k.set_output(1, Read(k, list, list.tensors.back(), 1));
  list.tensors.pop_back();
}

void GetItemCpu(KernelContext& k) {
  const List& list = ListInput(k);
  k.set_output(0, Read(k, list, list.tensors[CheckedIndex(list, k.input(1).ToInt())], 2));
}

// Whether input 0 is a list with nothing set, and output 0 is now that with these elements. `element` gives each.
bool SetInUnset(KernelContext& k, const Dims& indices, const PartialShape& shape, FunctionRef<Tensor(int i)> element) {
  const Variant::Sparse* unset = SparseInput(k);
  const auto is_inside = [&](int64_t index) { return index >= 0 && index < unset->length; };
  if (!unset || !unset->elements.empty() || indices.size() > kMostSparseElements ||
      !std::ranges::all_of(indices, is_inside))
    return false;
  CheckFits(unset->form, shape);
  Variant::Sparse sparse = *unset;
  for (int i = 0; i < indices.size(); ++i) {
    std::erase_if(sparse.elements, [&](const auto& earlier) { return earlier.first == indices[i]; });
    sparse.elements.emplace_back(indices[i], element(i));
  }
  SetSparseOutput(k, std::move(sparse));
  return true;
}

void SetItemCpu(KernelContext& k) {
  const int64_t index = k.input(1).ToInt();
  if (SetInUnset(k, {index}, k.input(2).shape(), [&](int) { return Kept(k, 2); })) return;
  List& list = ChangedList(k);
  CheckFits(list, k.input(2).shape());
  if (index >= std::ssize(list.tensors) && k.attr<bool>("resize_if_index_out_of_bounds")) Resize(list, index + 1);
  list.tensors[CheckedIndex(list, index)] = Kept(k, 2);
}

Dims UpTo(int64_t count) {
  Dims indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

void Gather(KernelContext& k, const Dims& indices, int shape_input) {
  const List& list = ListInput(k);
  PartialShape shape = ShapeContext::Merge(list.element_shape, ShapeFrom(k.input(shape_input)));
  for (const int64_t index : indices) {
    const Tensor& element = list.tensors[CheckedIndex(list, index)];
    if (element) shape = ShapeContext::Merge(shape, element.shape());
  }
  if (!shape.IsFullyKnown()) {
    throw InvalidArgument("none of the elements to stack is set, and their shape is known only as ", shape);
  }
  Tensor& out = k.output(0, shape.WithNewDim(0, indices.size()).ToShape());
  const int64_t width = shape.size().value();
  Tensor zeros;
  std::vector<Tensor> elements;
  for (int64_t i = 0; i < indices.size(); ++i) {
    const Tensor& element = list.tensors[indices[i]];
    if (!element && !zeros) zeros = ZerosOf(k, list.element_type, {width});
    elements.push_back(element ? element : zeros);
  }
  CopyInTurn(elements, out);
}

void StackShape(ShapeContext& c) { c.set_output(0, Declared(c, 1).WithNewDim(0, c.attr<int64_t>("num_elements"))); }

void StackCpu(KernelContext& k) {
  const int64_t size = std::ssize(ListInput(k).tensors), wanted = k.attr<int64_t>("num_elements");
  if (!Dim(wanted).CouldBe(size)) throw InvalidArgument("the list has ", size, " elements, not ", wanted);
  Gather(k, UpTo(size), 1);
}

void GatherShape(ShapeContext& c) { c.set_output(0, Declared(c, 2).WithNewDim(0, c.input(1).size())); }
void GatherCpu(KernelContext& k) { Gather(k, k.input(1).ToInts(), 2); }

// Puts the rows of input `from` at `indices`, and grows the list to hold them.
void Scatter(KernelContext& k, List& list, int from, const Dims& indices) {
  const Tensor rows = Kept(k, from);
  CheckFits(list, PartialShape(rows.shape()).Slice(1));
  for (int64_t i = 0; i < indices.size(); ++i) {
    if (indices[i] >= std::ssize(list.tensors)) Resize(list, indices[i] + 1);
    list.tensors[CheckedIndex(list, indices[i])] = rows.Row(i);
  }
}

void FromTensorShape(ShapeContext& c) {
  c.WithRankAtLeast(c.input(0), 1);
  c.set_output(0, {});
}

void FromTensorCpu(KernelContext& k) {
  List& list = NewList(k, 1);
  Resize(list, k.input(0).dim(0));
  Scatter(k, list, 0, UpTo(k.input(0).dim(0)));
}

template <int kRows>
void ScatterShape(ShapeContext& c) {
  c.Merge(c.WithRankAtLeast(c.input(kRows), 1).dim(0), c.InputOfRank(kRows + 1, 1).dim(0));
  c.set_output(0, {});
}

void ScatterCpu(KernelContext& k) {
  List& list = NewList(k, 2);
  const int64_t size = k.num_inputs() > 3 ? k.input(3).ToInt() : -1;
  const Dims indices = k.input(1).ToInts();
  if (size != -1) {
    Resize(list, size);
    for (const int64_t index : indices) CheckedIndex(list, index);
  }
  Scatter(k, list, 0, indices);
}

void ScatterIntoCpu(KernelContext& k) {
  const Tensor rows = Kept(k, 1);
  const Dims indices = k.input(2).ToInts();
  if (!SetInUnset(k, indices, PartialShape(rows.shape()).Slice(1), [&](int i) { return rows.Row(i); }))
    Scatter(k, ChangedList(k), 1, indices);
}

void SplitShape(ShapeContext& c) {
  FromTensorShape(c);
  c.InputOfRank(2, 1);
}

void SplitCpu(KernelContext& k) {
  List& list = NewList(k, 1);
  const Tensor rows = Kept(k, 0);
  CheckFits(list, PartialShape(rows.shape()).WithDim(0, {}));
  int64_t begin = 0;
  for (const int64_t length : k.input(2).ToInts()) {
    if (length < 0 || length > rows.dim(0) - begin) {
      throw InvalidArgument("the length ", length, " doesn't fit in the ", rows.dim(0) - begin, " rows that are left");
    }
    list.tensors.push_back(rows.Rows(begin, begin + length));
    begin += length;
  }
  if (begin != rows.dim(0)) throw InvalidArgument("the lengths add up to ", begin, ", not to ", rows.dim(0), " rows");
}

void ConcatShape(ShapeContext& c) {
  const PartialShape shape = c.num_inputs() > 1 ? Declared(c, 1) : c.attr<PartialShape>("element_shape");
  c.set_output(0, c.WithRankAtLeast(shape, 1).WithDim(0, {}));
  c.set_output(1, {-1});
}

void ConcatCpu(KernelContext& k) {
  const List& list = ListInput(k);
  const bool has_lengths = k.num_inputs() > 1;
  const PartialShape declared = has_lengths ? ShapeFrom(k.input(1)) : k.attr<PartialShape>("element_shape");
  const PartialShape whole = ShapeContext::WithRankAtLeast(list.element_shape, 1);
  PartialShape row = ShapeContext::Merge(declared.Slice(1), whole.Slice(1));
  // An element that was never set is as long as the others, if they agree, or else as `leading_dims` says.
  Dim common = whole.dim(0).known() ? whole.dim(0) : declared.dim(0);
  bool differ = false;
  for (const Tensor& element : list.tensors) {
    if (!element) continue;
    row = ShapeContext::Merge(row, ShapeContext::WithRankAtLeast(element.shape(), 1).Slice(1));
    differ |= !common.CouldBe(element.dim(0));
    common = element.dim(0);
  }
  if (!row.IsFullyKnown()) throw InvalidArgument("no element is set, and their rows' shape is known only as ", row);
  const Dims given = has_lengths ? k.input(2).ToInts() : Dims();
  Dims lengths;
  Dim total = 0;
  for (const Tensor& element : list.tensors) {
    const int i = lengths.size();
    Dim length;
    if (element) {
      length = element.dim(0);
    } else if (!differ && common.known()) {
      length = common;
    } else if (i < given.size()) {
      length = given[i];
    }
    if (!length.known()) throw InvalidArgument("element ", i, " was never set, and nothing gives its length");
    lengths.push_back(length.value());
    total = total + length;
  }
  Tensor& out = k.output(0, row.WithNewDim(0, total).ToShape());
  for (int64_t i = 0, offset = 0; i < lengths.size(); ++i) {
    const int64_t count = lengths[i] * row.size().value();
    CopyElements(list.tensors[i] ? list.tensors[i] : ZerosOf(k, list.element_type, {count}), 0, out, offset, count);
    offset += count;
  }
  k.set_output(1, Tensor::OfInts(DType::kInt64, lengths));
}

void ConcatListsCpu(KernelContext& k) {
  const std::span<Handle> joined = k.output(0).mutable_values<Handle>();
  for (size_t i = 0; i < joined.size(); ++i) {
    List a = Variant::Of(k.input(0).values<Handle>()[i], Variant::Kind::kList);
    const List& b = Variant::Of(k.input(1).values<Handle>()[i], Variant::Kind::kList);
    CheckElementType(k, a);
    CheckElementType(k, b);
    if (a.element_shape != b.element_shape) {
      throw InvalidArgument("the lists' elements have shapes ", a.element_shape, " and ", b.element_shape);
    }
    a.tensors.insert(a.tensors.end(), b.tensors.begin(), b.tensors.end());
    joined[i] = Handle::Make<Variant>(std::move(a));
  }
}

}  // namespace

void RegisterListOps(OpRegistry& registry) {
  const auto define = [&](std::string_view op, Specs inputs, Specs outputs, ShapeFn shape, KernelFn kernel) {
    OpBuilder builder = Define(registry, op, inputs, outputs).Shape(shape).Cpu(kernel);
    const auto has_shape_type = [](std::string_view spec) { return spec.ends_with("shape_type"); };
    if (std::ranges::any_of(inputs, has_shape_type) || has_shape_type(*outputs.begin())) {
      builder.Attr("shape_type: {int32, int64}");
    }
    const bool any_type = op.ends_with("Length") || op.ends_with("Resize") || op.ends_with("ElementShape");
    return any_type ? builder : builder.Attr("element_dtype: type");
  };
  constexpr std::string_view kIn = "input_handle: variant", kOut = "output_handle: variant",
                             kTensor = "tensor: element_dtype", kShape = "element_shape: shape_type",
                             kShape32 = "element_shape: int32", kIndices = "indices: int32";
  define("EmptyTensorList", {kShape, "max_num_elements: int32"}, {"handle: variant"}, ScalarShape, EmptyCpu);
  define("TensorListReserve", {kShape, "num_elements: int32"}, {"handle: variant"}, ScalarShape, ReserveCpu);
  define("TensorListFromTensor", {kTensor, kShape}, {kOut}, FromTensorShape, FromTensorCpu);
  define("TensorListResize", {kIn, "size: int32"}, {kOut}, ScalarShape, ResizeCpu);
  define("TensorListLength", {kIn}, {"length: int32"}, ScalarShape, LengthCpu);
  define("TensorListElementShape", {kIn}, {kShape}, nullptr, ElementShapeCpu);
  define("TensorListPushBack", {kIn, kTensor}, {kOut}, ScalarShape, PushBackCpu);
  define("TensorListPushBackBatch", {"input_handles: variant", kTensor}, {"output_handles: variant"},
         PushBackBatchShape, PushBackBatchCpu);
  define("TensorListPopBack", {kIn, kShape32}, {kOut, kTensor}, PopBackShape, PopBackCpu);
  const auto item_shape = [](ShapeContext& c) { c.set_output(0, ElementRead(c, 2)); };
  define("TensorListGetItem", {kIn, "index: int32", kShape32}, {"item: element_dtype"}, item_shape, GetItemCpu);
  define("TensorListSetItem", {kIn, "index: int32", "item: element_dtype"}, {kOut}, ScalarShape, SetItemCpu)
      .Attr("resize_if_index_out_of_bounds: bool = false");
  define("TensorListStack", {kIn, kShape32}, {kTensor}, StackShape, StackCpu).Attr("num_elements: int = -1");
  define("TensorListGather", {kIn, kIndices, kShape32}, {"values: element_dtype"}, GatherShape, GatherCpu);
  define("TensorListScatter", {kTensor, kIndices, kShape}, {kOut}, ScatterShape<0>, ScatterCpu);
  registry.DefineLike("TensorListScatterV2", "TensorListScatter").Input("num_elements: int32");
  define("TensorListScatterIntoExistingList", {kIn, kTensor, kIndices}, {kOut}, ScatterShape<1>, ScatterIntoCpu);
  define("TensorListSplit", {kTensor, kShape, "lengths: int64"}, {kOut}, SplitShape, SplitCpu);
  define("TensorListConcat", {kIn}, {kTensor, "lengths: int64"}, ConcatShape, ConcatCpu)
      .Attr("element_shape: shape = ?");
  define("TensorListConcatV2", {kIn, kShape, "leading_dims: int64"}, {kTensor, "lengths: int64"}, ConcatShape,
         ConcatCpu);
  define("TensorListConcatLists", {"input_a: variant", "input_b: variant"}, {"output: variant"}, SameShape,
         ConcatListsCpu);
  RegisterOptionalOps(registry);
}

}  // namespace sluice::internal
