// Ops that change chosen slices of a variable or a tensor. They check every index before they change anything.
#include "ops/array/coordinates.h"
#include "ops/array/parts.h"
#include "ops/common/variable_update.h"
#include "ops/math/loops.h"

namespace sluice::internal {
namespace {

// How an op's name ends, and the element-wise op that combines a slice with its update.
struct Rule {
  std::string_view suffix, op;
};
constexpr Rule kRules[] = {{"Update", ""},     {"Add", "Add"}, {"Sub", "Sub"}, {"Min", "Minimum"},
                           {"Max", "Maximum"}, {"Mul", "Mul"}, {"Div", "Div"}};

// Null for an op that overwrites.
std::optional<ElementFunction> FindCombiner(std::string_view op, DType dtype) {
  if (op == "ScatterNd") return ElementFunction::Of(dtype == DType::kBool ? "LogicalOr" : "Add", dtype);
  for (const Rule& rule : kRules) {
    if (op.ends_with(rule.suffix) && !rule.op.empty()) return ElementFunction::Of(rule.op, dtype);
  }
  return std::nullopt;
}

// `updates` has a row for each of `rows`, or is one element for them all.
void Scatter(KernelContext& k, Tensor& target, std::span<const int64_t> rows, int64_t width, const Tensor& updates) {
  const auto& combine = k.Memo([&] { return FindCombiner(k.op(), target.dtype()); });
  if (width == 0) return;
  const int64_t step = updates.size() == std::ssize(rows) * width ? 1 : 0;
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    if (rows[i] < 0) continue;
    void* row = MutableAt(target, rows[i] * width);
    if (combine) {
      LoopArgs args{.in = {{{row}, {At(updates, i * width * step), step}}}, .out = row, .count = width};
      (*combine)(args);
    } else if (step) {
      if (row != At(updates, i * width)) GatherRows(target.dtype(), updates.data(), {&i, 1}, width, row);
    } else {
      StridedCopy({width}, {{0}}, {{1}, rows[i] * width}).Run(updates, target, k.pool());
    }
  }
}

void RowsShape(ShapeContext& c) {
  CheckRowUpdates(c.held_shape(0), c.input(1), c.input(2));
  if (c.num_outputs() > 0) UnchangedShape(c);
}

void RowsCpu(KernelContext& k) {
  const Indices indices(k, 1);
  const Tensor& updates = k.input(2);
  const VariableUpdate variable(k, 1, updates.dtype());
  Tensor& target = variable[0];
  CheckRowUpdates(target.shape(), indices.shape(), updates.shape());
  indices.CheckBelow(target.dim(0));
  Scatter(k, target, {indices.begin(), indices.end()}, target.shape().size(1, target.rank()), updates);
}

void ScatterSlices(KernelContext& k, Tensor& target, int indices, const Tensor& updates) {
  const SliceRows slices(k, indices, target.shape());
  Scatter(k, target, slices.rows(), slices.width, updates);
}

void SlicesShape(ShapeContext& c) {
  CheckUpdates(ShapeOfSlices(c.held_shape(0), c.input(1)), c.input(2));
  if (c.num_outputs() > 0) UnchangedShape(c);
}

void VariableSlicesCpu(KernelContext& k) {
  const VariableUpdate variable(k, 1, k.input(2).dtype());
  CheckUpdates(ShapeOfSlices(variable[0].shape(), k.input(1).shape()), k.input(2).shape());
  ScatterSlices(k, variable[0], 1, k.input(2));
}

void TensorSlicesCpu(KernelContext& k) {
  if (&k.input(0) != &k.input(2)) return ScatterSlices(k, OutputCopying(k, 0), 1, k.input(2));
  const Tensor updates = k.input(2);  // A second holder, so that they aren't overwritten as they are read.
  ScatterSlices(k, OutputCopying(k, 0), 1, updates);
}

void ScatterNdShape(ShapeContext& c) {
  c.InputOfRank(2, 1);
  const PartialShape shape = c.InputAsShape(2);
  CheckUpdates(ShapeOfSlices(shape, c.input(0)), c.input(1));
  c.set_output(0, shape);
}

void ScatterNdCpu(KernelContext& k) {
  FillWithZeros(k.output(0), k.pool());
  ScatterSlices(k, k.output(0), 0, k.input(1));
}

void DefineScatters(OpRegistry& registry, const Rule& rule) {
  const auto define = [&](std::string_view prefix, std::string_view target, std::string_view type = "T") {
    return registry.Define(StrCat(prefix, rule.suffix))
        .Input(target)
        .Input("indices: Tindices")
        .Input(StrCat("updates: ", type))
        .Attr(StrCat(type, rule.op.empty() ? ": type" : ": numbertype"))
        .Attr("Tindices: {int16, uint16, int32, int64}");
  };
  const std::string_view locking = rule.op.empty() ? "use_locking: bool = true" : "use_locking: bool = false";
  define("Scatter", "ref: Ref(T)")
      .Output("output_ref: Ref(T)")
      .Attr(locking)
      .Shape(RowsShape)
      .Cpu(RowsCpu)
      .WritesVariables();
  define("ResourceScatter", "resource: resource", "dtype").Shape(RowsShape).Cpu(RowsCpu).WritesVariables();
  if (rule.op == "Mul" || rule.op == "Div") return;
  define("ScatterNd", "ref: Ref(T)")
      .Output("output_ref: Ref(T)")
      .Attr(locking)
      .Attr(kBadIndicesPolicy)
      .Shape(SlicesShape)
      .Cpu(VariableSlicesCpu)
      .WritesVariables();
  define("ResourceScatterNd", "ref: resource")
      .Attr("use_locking: bool = true")
      .Attr(kBadIndicesPolicy)
      .Shape(SlicesShape)
      .Cpu(VariableSlicesCpu)
      .WritesVariables();
  define("TensorScatter", "tensor: T")
      .Output("output: T")
      .Attr(kBadIndicesPolicy)
      .Shape(SlicesShape)
      .Cpu(TensorSlicesCpu);
}

}  // namespace

void RegisterScatterOps(OpRegistry& registry) {
  for (const Rule& rule : kRules) DefineScatters(registry, rule);
  registry.DefineLike("ScatterNdNonAliasingAdd", "TensorScatterAdd");
  registry.Define("ScatterNd")
      .Input("indices: Tindices")
      .Input("updates: T")
      .Input("shape: Tindices")
      .Output("output: T")
      .Attr("T: type")
      .Attr("Tindices: {int16, int32, int64}")
      .Attr(kBadIndicesPolicy)
      .Shape(ScatterNdShape)
      .Cpu(ScatterNdCpu);
}

}  // namespace sluice::internal
