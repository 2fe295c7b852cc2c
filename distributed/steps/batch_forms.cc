// An abstract run of the graph, in which each tensor's value is its BatchForm. This file follows the batch's axis and
// its size through shapes and reductions, and degrees.cc does the arithmetic. What it can't follow becomes kUnknown.
#include "distributed/steps/batch_forms.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "distributed/steps/degrees.h"
#include "graph/algorithms/walk.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

using enum BatchForm::Kind;

constexpr BatchForm kLost = {.kind = kUnknown};
constexpr BatchForm kObscureCount = {.kind = kCount, .degree = NAN};

int AxisOf(const BatchForm& form) { return std::max(form.axis, 0); }

int OpenAxes(Output tensor) { return static_cast<int>(std::ranges::count(tensor.shape().dims(), -1)); }

std::optional<Dims> IntsOf(Output tensor) {
  const Tensor* value = tensor.constant();
  return value && IsInteger(value->dtype()) ? std::optional(value->ToInts()) : std::nullopt;
}

bool IsReduction(const Node& node) { return node.def->FindAttr("keep_dims") && node.inputs.size() == 2; }

bool IsSelection(const Node& node) { return node.inputs.size() == 3 && node.input_arg(0).name == "condition"; }

// Whether input `i` only says what shape the result has, or which elements it takes.
bool IsStructural(const Node& node, int i, int output) {
  if (!IsInteger(node.inputs[i].dtype()) || node.Is(Trait::kElementwise)) return false;
  const std::string& type = node.input_arg(i).type_attr;
  return node.Computes("Range") || type.empty() || type != OutputArgument(node, output).type_attr;
}

// The elements [first, last) that a node takes of a vector.
struct Part {
  int64_t first, last;
};

std::optional<Part> PartTakenBy(const Node& node, int output) {
  if (node.Computes("Unpack")) return Part{output, output + 1};
  const std::optional<Dims> start = node.inputs.size() > 1 ? IntsOf(node.inputs[1]) : std::nullopt;
  const Dim length = node.inputs[0].shape().size(), taken = node.outputs[output].shape.size();
  if (!start || start->size() != 1) return std::nullopt;
  int64_t first = (*start)[0];
  if (node.Computes("StridedSlice")) {
    if (IntsOf(node.inputs[3]) != Dims{1}) return std::nullopt;
    if (node.attrs.Get<int64_t>("begin_mask") != 0) first = 0;
  } else if (!node.Computes("Slice") && node.input_arg(0).name != "params") {
    return std::nullopt;
  }
  if (first < 0 && !length.known()) return std::nullopt;
  if (first < 0) first += length.value();
  return Part{first, taken.known() ? first + taken.value() : INT64_MAX};
}

bool IsArray(const Node& node, int i) {
  return node.inputs[i].dtype() == DType::kVariant || node.input_arg(i).name == "flow_in";
}

// The axis along which `node` stacks its input `i`, if it does.
std::optional<int64_t> AxisAdded(const Node& node, int i) {
  if (node.Computes("Pack")) return node.attrs.Get<int64_t>("axis");
  if (node.Computes("ExpandDims")) return IntsOf(node.inputs[1]).value_or(Dims{-1})[0];
  const bool writes_element = i > 1 && node.input_arg(1).name == "index" && !IsArray(node, i);
  return writes_element ? std::optional<int64_t>(0) : std::nullopt;
}

// The axis along which `node` takes its input `i` apart, if it does.
std::optional<int64_t> AxisRemoved(const Node& node, int i) {
  if (node.Computes("Unpack")) return node.attrs.Get<int64_t>("axis");
  const bool reads_element = node.inputs.size() > 1 && node.input_arg(1).name == "index" && IsArray(node, i) &&
                             node.outputs[0].dtype != DType::kVariant && OutputArgument(node, 0).name != "flow_out";
  return reads_element ? std::optional<int64_t>(0) : std::nullopt;
}

// Where the batch's axis of input `i` goes in `result`.
BatchForm Moved(const Node& node, int i, BatchForm form, Output result) {
  const int rank = node.inputs[i].shape().rank(), new_rank = result.shape().rank();
  if (const std::optional<int64_t> added = AxisAdded(node, i); added && *added >= 0) {
    if (form.one_example && !node.Computes("ExpandDims")) return {.axis = static_cast<int>(*added)};
    if (*added <= form.axis) ++form.axis;
  } else if (const std::optional<int64_t> removed = AxisRemoved(node, i); removed && *removed >= 0) {
    if (*removed == form.axis) return {.one_example = true};
    if (*removed < form.axis) --form.axis;
  } else if (form.axis < 0) {
    return form;
  } else if (node.Computes("Transpose")) {
    const std::optional<Dims> order = IntsOf(node.inputs[1]);
    form.axis = order ? static_cast<int>(std::ranges::find(*order, form.axis) - order->begin()) : -1;
  } else if (node.Is(Trait::kElementwise) && rank >= 0 && new_rank >= 0) {
    form.axis += new_rank - rank;
  } else if (node.Computes("Reshape") && form.axis > 0 && rank != new_rank) {
    form.axis = -1;
  }
  return form;
}

// Whether a product of matrices sums over the batch's axis of its operand `i`.
bool ContractsBatch(const Node& product, int i, const BatchForm& operand) {
  const bool transposed = i == 0 ? product.attrs.Get<bool>("transpose_a") : product.attrs.Get<bool>("transpose_b");
  const int inner = (i == 0) != transposed ? 1 : 0;
  return operand.Is(kByExample) && !operand.one_example && AxisOf(operand) == inner;
}

// Whether it picks or adds up examples by their places along `axis`, as e[1:] does. A rank's places are not the
// batch's.
bool GoesByPlace(const Node& node, int axis) {
  const PartialShape& shape = node.inputs[0].shape();
  if (axis < 0 || axis >= shape.rank() || shape.dim(axis).known() || OpenAxes(node.inputs[0]) != 1) return false;
  if (node.Computes("Cumsum")) {
    const std::optional<Dims> along = IntsOf(node.inputs[1]);
    return along == Dims{axis} || along == Dims{axis - shape.rank()};
  }
  if (!node.Computes("StridedSlice")) return false;
  const auto mask = [&](std::string_view name) { return node.attrs.Get<int64_t>(name); };
  const std::optional<Dims> begin = IntsOf(node.inputs[1]), end = IntsOf(node.inputs[2]);
  const std::optional<Dims> strides = IntsOf(node.inputs[3]);
  constexpr int kMaskBits = 32;
  if (!strides || axis >= std::min<int64_t>(strides->size(), kMaskBits)) return false;
  if (mask("ellipsis_mask") != 0 || mask("new_axis_mask") != 0) return false;
  const auto gives = [&](const std::optional<Dims>& bounds, std::string_view omitted) {
    return bounds && bounds->size() == strides->size() && (mask(omitted) >> axis & 1) == 0;
  };
  return (*strides)[axis] != 1 || (gives(begin, "begin_mask") && (*begin)[axis] != 0) || gives(end, "end_mask");
}

bool IsMultiple(double value, int64_t of) {
  constexpr double kRounding = 1e-6;  // Of a float32 reciprocal.
  const double times = value / static_cast<double>(of);
  return times >= 1 - kRounding && std::abs(times - std::round(times)) <= kRounding * times;
}

}  // namespace

BatchForms::BatchForms(const Graph& graph, std::vector<Output> data)
    : data_(std::move(data)), forms_(graph.num_operations()), needs_whole_(graph.num_operations()) {
  const NodeList nodes = NodesOf(graph);
  const bool has_data = !data_.empty();
  for (const auto& node : nodes) {
    forms_[node->id].resize(node->outputs.size());
    if (!has_data && node->Computes("Placeholder") && node->outputs[0].shape.rank() != 0)
      data_.push_back(node->output());
  }
  for (const Output input : data_) {
    if (input.shape().rank() > 0 && input.shape().dim(0).known()) fixed_batch_ = input.shape().dim(0).value();
    takes_one_example_ = takes_one_example_ && (input.shape().rank() == 0 || fixed_batch_ == 1);
  }
  for (const Variable& variable : graph.variables()) {
    // A frozen layer may be made to learn, but a rate or a count may not.
    forms_[variable.handle.op().id()][0].trained =
        variable.trainable || (IsFloating(variable.dtype()) && variable.shape().rank() != 0);
  }
  constexpr int kRounds = 3;  // Each carries forms round one more loop, and losses nest no more than two.
  for (int round = 0; round < kRounds; ++round) {
    for (const auto& node : nodes) {
      for (int i = 0; i < std::ssize(node->outputs) && !IsVariable(*node); ++i) forms_[node->id][i] = Derive(*node, i);
    }
  }
}

BatchForm BatchForms::Derive(const Node& node, int output) {
  const Output tensor = node.output(output);
  if (std::ranges::count(data_, tensor) > 0) return {.kind = kByExample, .axis = 0};
  if (!node.def || node.inputs.empty() || node.Is(Trait::kPlaceholder)) return {};
  if (fixed_batch_ == 0 && tensor.constant()) return {};
  if (node.Computes("IdentityN")) return Of(node.inputs[output]);
  if (node.flow == Flow::kSwitch) return Of(node.inputs[0]);
  if (node.flow == Flow::kExit && Of(node.inputs[0]).one_example) return kLost;  // The loop has folded the examples.
  if (node.def->reads_only_shapes) return OfShapeReader(node, output);
  if (Of(node.inputs[0]).Is(kSizes)) return OfPartOfSizes(node, output);

  BatchForm form = IsReduction(node) ? OfReduction(node) : OfArithmetic(node, output);
  if (fixed_batch_ > 1) NoteFoldedCount(node, form);
  const bool has_gradient = !IsPlain(tensor.dtype()) || IsFloating(tensor.dtype()) || IsComplex(tensor.dtype());
  if (!has_gradient || node.Computes("StopGradient")) form.trained = false;
  // How many examples pass a filter is a total like any other, once it is a float that the ranks can pool.
  if (form.Is(kCount) && form.filtered && IsFloating(tensor.dtype())) form = {.kind = kTotal, .degree = form.degree};
  return std::isnan(form.degree) && !form.Is(kCount) ? kLost : form;
}

BatchForm BatchForms::OfShapeReader(const Node& node, int output) const {
  const BatchForm& of = Of(node.inputs[std::min<size_t>(output, node.inputs.size() - 1)]);
  if (!of.Is(kByExample) || of.one_example || node.Computes("Rank")) return {};
  if (node.Computes("Size")) return {.kind = kCount, .degree = 1, .filtered = of.filtered};
  const bool is_like_input = OutputArgument(node, output).type_attr == node.input_arg(0).type_attr;
  return {.kind = is_like_input ? kByExample : kSizes, .axis = of.axis, .uniform = true, .filtered = of.filtered};
}

BatchForm BatchForms::OfPartOfSizes(const Node& node, int output) const {
  BatchForm sizes = Of(node.inputs[0]);
  const BatchForm count = {.kind = kCount, .degree = 1, .filtered = sizes.filtered};
  const bool is_scalar = node.outputs[output].shape.rank() == 0;
  if (node.Computes("Prod")) return count;
  if (node.def->view || node.Computes("Cast")) return is_scalar ? count : sizes;
  if (IsStructural(node, 0, output)) {  // It makes a tensor of that shape.
    const bool trained = std::ranges::any_of(node.inputs, [&](Output input) { return Of(input).trained; });
    const bool is_plain = !node.Is(Trait::kRandom) && std::ranges::all_of(node.inputs, [&](Output input) {
      return Of(input).Is(kSizes) || Of(input).is_constant();
    });
    const double degree = Of(node.inputs.back()).degree;  // Of the value that fills it, if there is one.
    return {.kind = std::max(kByExample, Of(node.inputs.back()).kind),
            .degree = degree,
            .axis = sizes.axis,
            .trained = trained,
            .uniform = is_plain,
            .filtered = sizes.filtered};
  }
  const std::optional<Part> part = PartTakenBy(node, output);
  if (!part) return kObscureCount;
  if (AxisOf(sizes) < part->first || AxisOf(sizes) >= part->last) return {};
  sizes.axis = AxisOf(sizes) - static_cast<int>(part->first);
  return part->last == part->first + 1 ? count : sizes;
}

BatchForm BatchForms::Summed(BatchForm terms) const {
  if (!terms.Is(kByExample) || terms.one_example) return terms;
  return {.kind = terms.uniform && !terms.filtered ? kCount : kTotal,
          .degree = terms.degree + (terms.divided_by_count ? 0 : 1),
          .trained = terms.trained,
          .offset = terms.offset};
}

BatchForm BatchForms::OfReduction(const Node& node) {
  const Output input = node.inputs[0];
  BatchForm form = Of(input);
  const bool is_linear = node.Computes("Sum") || node.Computes("Mean");
  if (!form.Is(kByExample)) {
    form = ApplyToForms(node, {{input, form}});
    needs_whole_[node.id] = form.whole;
    return form;
  }
  if (form.one_example) return is_linear || form.degree == 0 ? form : kLost;
  // Axes that aren't constant are all those of a tensor whose rank is unknown.
  std::optional<Dims> axes = IntsOf(node.inputs[1]);
  int before = 0;
  bool takes_batch = !axes || node.outputs[0].shape.rank() == 0;
  for (int64_t axis : axes.value_or(Dims())) {
    if (axis < 0) axis = input.shape().has_rank() ? axis + input.shape().rank() : kMaxRank;
    takes_batch = takes_batch || axis == AxisOf(form);
    before += int{axis < form.axis};
  }
  if (!takes_batch) {
    if (!node.attrs.Get<bool>("keep_dims")) form.axis -= before;
    return is_linear || form.degree == 0 ? form : kLost;
  }
  if (node.Computes("Sum")) return Summed(form);
  // The longest of some lengths, or whether all pass a check, only shapes and steers the run.
  if (!is_linear) return IsFloating(input.dtype()) ? kLost : BatchForm();
  if (form.filtered) return kLost;
  return {
      .kind = form.uniform ? kCount : kTotal, .degree = form.degree, .trained = form.trained, .offset = form.offset};
}

BatchForm BatchForms::OfArithmetic(const Node& node, int output) {
  const DType dtype = node.outputs[output].dtype;
  const bool by_example = std::ranges::any_of(node.inputs, [&](Output input) { return Of(input).Is(kByExample); });
  std::vector<FormedInput> operands;
  bool sized_by_batch = false, filtered_count = false;
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    BatchForm form = Of(node.inputs[i]);
    const bool is_size = form.Is(kSizes) || form.Is(kCount);
    filtered_count = filtered_count || (is_size && form.filtered);
    // Sizes that go into indices and masks don't scale them.
    if (is_size && (IsStructural(node, i, output) || (by_example && !IsFloating(dtype)))) {
      sized_by_batch = true;
      form = {};
    }
    if (form.Is(kSizes)) form = kObscureCount;
    if (i == 0 && IsSelection(node) && form.kind < kByExample) form = {};
    operands.push_back({node.inputs[i], form});
  }
  // A condition gives its result a length, but no degree.
  const BatchForm condition = IsSelection(node) ? std::exchange(operands[0].form, {}) : BatchForm();
  BatchForm form = ApplyToForms(node, operands);
  if (dtype == DType::kBool && form.kind < kMixed) {
    form.degree = 0;
    form.offset = false;
    if (form.Is(kCount)) return {};
  }
  const bool fills = sized_by_batch && IsPlain(dtype) && !node.Has(Effect::kWritesRunState) &&
                     node.outputs[0].dtype != DType::kResource;
  form.kind = std::max({form.kind, condition.kind, fills ? kByExample : kNone});
  form.uniform = form.uniform && (condition.uniform || !condition.Is(kByExample)) && !node.Is(Trait::kRandom);
  form.filtered = filtered_count;
  needs_whole_[node.id] = form.whole || form.Is(kByExample);
  return form.Is(kByExample) ? WithLayout(node, output, form) : form;
}

// The only axis that is long enough to hold the batch, if there is just one such.
int BatchForms::EvidentAxis(Output tensor, int guess) const {
  const Dims& dims = tensor.shape().dims();
  const auto could_hold = [&](int64_t size) { return size < 0 || (fixed_batch_ > 1 && size % fixed_batch_ == 0); };
  if (fixed_batch_ == 1 || std::ranges::count_if(dims, could_hold) != 1) return guess;
  return static_cast<int>(std::ranges::find_if(dims, could_hold) - dims.begin());
}

// Finds the batch's axis in a result that is computed from examples, unless the node has summed over it.
BatchForm BatchForms::WithLayout(const Node& node, int output, BatchForm form) const {
  const Output result = node.output(output);
  int inputs = 0, single = 0, filtered = 0, most_open = 0;
  bool all_ranked = true;
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    const Output input = node.inputs[i];
    const BatchForm& of = Of(input);
    if (!of.Is(kByExample)) continue;
    ++inputs;
    filtered += int{of.filtered};
    most_open = std::max(most_open, OpenAxes(input));
    all_ranked = all_ranked && input.shape().has_rank();
    // The first axis is what is assumed for want of better, so any other has more to say.
    const BatchForm moved = Moved(node, i, of, result);
    form.axis = std::max(form.axis, moved.axis);
    single += int{moved.one_example};
    form.divided_by_count = form.divided_by_count || (of.divided_by_count && KeepsScale(node));
  }
  // What meets a tensor of the batch's own length has that length, unless it only picks elements of it.
  const bool picks = node.input_arg(0).name == "params" && Of(node.inputs[1]).filtered;
  if (inputs > 0) form.filtered = filtered == inputs || picks;
  form.filtered = form.filtered || node.Computes("Where") || node.Computes("DynamicPartition");

  if (single > 0 && single < inputs) return kLost;  // It pairs one example with all.
  form.one_example = single > 0;
  if (form.one_example) return form;
  if (node.Computes("L2Loss")) return Summed(form);
  if (node.Computes("MatMul")) {
    if (ContractsBatch(node, 0, Of(node.inputs[0])) || ContractsBatch(node, 1, Of(node.inputs[1]))) return Summed(form);
    if (inputs == 2) return kLost;  // It pairs each example with each.
    form.axis = Of(node.inputs[0]).Is(kByExample) ? 0 : 1;
  }
  form.axis = EvidentAxis(result, form.axis);
  if (fixed_batch_ > 0 || !IsFloating(result.dtype())) return form;
  if (Of(node.inputs[0]).Is(kByExample) && GoesByPlace(node, Of(node.inputs[0]).axis)) return kLost;
  if (node.Is(Trait::kElementwise) && inputs > 1 && all_ranked && most_open == 1 && OpenAxes(result) > 1) return kLost;
  if ((node.Computes("Softmax") || node.Computes("LogSoftmax")) && result.shape().rank() == 1) return kLost;
  const bool loses_axis = output == 0 && most_open > 0 && result.shape().IsFullyKnown() && !node.def->view &&
                          !node.Is(Trait::kElementwise) && !node.Has(Effect::kWritesRunState);
  if (!loses_axis) return form;
  return node.Computes("Einsum") ? Summed(form) : kLost;
}

// Where the batch's size is fixed, builders write its count as a constant. Dividing a sum by that makes a mean.
void BatchForms::NoteFoldedCount(const Node& node, BatchForm& form) const {
  if (form.is_constant()) {
    const PartialShape& terms = node.inputs[0].shape();
    form.counts_batch = (node.Computes("Sum") && terms.rank() > 0 && terms.dim(0).Is(fixed_batch_)) ||
                        std::ranges::any_of(node.inputs, [&](Output input) { return Of(input).counts_batch; });
    return;
  }
  if (node.inputs.size() != 2 || !node.Is(Trait::kElementwise) || !(IsQuotient(node) || IsProduct(node))) return;
  for (int i = IsQuotient(node) ? 1 : 0; i < 2; ++i) {
    const Output factor = node.inputs[i];
    if (!Of(factor).is_constant()) continue;
    const Tensor* value = factor.constant();
    double divisor = value && value->size() == 1 ? std::abs(value->Cast(DType::kDouble).values<double>()[0]) : 0;
    if (IsProduct(node) && divisor > 0) divisor = 1 / divisor;
    const bool is_count = IsMultiple(divisor, fixed_batch_) || (IsQuotient(node) && Of(factor).counts_batch);
    if (is_count && form.Is(kTotal) && form.degree == 1) form.degree = 0;
    // Examples are scaled for many reasons, so here only the batch's own size will do.
    const bool is_batch_size = is_count && std::llround(divisor) <= fixed_batch_;
    if (is_batch_size && form.Is(kByExample) && form.trained) form.divided_by_count = true;
  }
}

}  // namespace sluice::internal
