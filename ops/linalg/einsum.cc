// Einsum, as one batch of matrix products. Operands are read, and the result is written, where they lie if their
// layout allows, as it does for the projections and the attention of a Transformer.
#include <algorithm>
#include <map>

#include "kernels/gemm/gemm.h"
#include "kernels/gemm/generic_product.h"
#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/linalg/batches.h"
#include "ops/linalg/equation.h"
#include "ops/linalg/packed_weights.h"
#include "ops/linalg/parts.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

// A label for each axis. Those that an ellipsis stands for are numbered from its end: -1, -2 and so on.
Dims LabelsOf(const std::string& term, int rank) {
  const int unnamed = rank - static_cast<int>(term.size() - std::ranges::count(term, Equation::kEllipsis));
  if (unnamed < 0 || (unnamed > 0 && term.find(Equation::kEllipsis) == std::string::npos)) {
    throw InvalidArgument("the equation doesn't fit a tensor of rank ", rank, ", with ", rank - unnamed,
                          " labels for it");
  }
  Dims labels;
  for (const char label : term) {
    if (label != Equation::kEllipsis) labels.push_back(static_cast<uint8_t>(label));
    for (int back = unnamed; back > 0 && label == Equation::kEllipsis; --back) labels.push_back(-back);
  }
  return labels;
}

void EinsumShape(ShapeContext& c) {
  const Equation equation = Equation::Parse(c.attr<std::string>("equation"), c.num_inputs());
  std::map<int64_t, Dim> sizes;
  PartialShape unnamed;
  for (int i = 0; i < c.num_inputs(); ++i) {
    const std::string& term = equation.inputs[i];
    const bool open = term.find(Equation::kEllipsis) != std::string::npos;
    if (!c.input(i).has_rank()) {
      if (open) unnamed = PartialShape::Unknown();
      continue;
    }
    Dims own;
    int axis = 0;
    for (const int64_t label : LabelsOf(term, c.input(i).rank())) {
      const Dim size = c.input(i).dim(axis++);
      if (label >= 0 && !sizes[label].CouldBe(size)) {
        throw InvalidArgument("the label '", static_cast<char>(label), "' has both size ", sizes[label], " and ", size);
      }
      if (label < 0) {
        own.push_back(size.value());
      } else {
        sizes[label] = c.Merge(sizes[label], size);
      }
    }
    unnamed = c.Broadcast(unnamed, own);
  }
  if (unnamed.rank() > 0 && equation.output.find(Equation::kEllipsis) == std::string::npos) {
    throw InvalidArgument("the output needs a '...' for the axes ", unnamed);
  }
  PartialShape shape;
  for (const char label : equation.output) {
    shape = shape.Concat(label == Equation::kEllipsis ? unnamed : PartialShape{sizes[static_cast<uint8_t>(label)]});
  }
  c.set_output(0, shape);
}

enum Role : uint8_t { kA, kB, kC };

// What one label ranges over. Its stride is 0 in a tensor that lacks it, and a sum in one that repeats it.
struct Index {
  int64_t size = 1;
  std::array<int64_t, 3> strides = {};
};
using Group = std::vector<Index>;

int64_t Extent(const Group& group) {
  int64_t size = 1;
  for (const Index& index : group) size *= index.size;
  return size;
}

// The one stride with which a tensor steps through all of a group, or 0 if there is none.
int64_t EvenStride(const Group& group, Role role) {
  for (size_t i = 1; i < group.size(); ++i) {
    if (group[i - 1].strides[role] != group[i].strides[role] * group[i].size) return 0;
  }
  return group.empty() ? 1 : group.back().strides[role];
}

// C[batch, rows, cols] = A[batch, rows, depth] B[batch, depth, cols].
struct Contraction {
  Contraction(const Equation& equation, const std::array<Shape, 3>& shapes, bool is_float) {
    const std::array<std::string, 3> terms = {equation.inputs[0], equation.inputs.size() > 1 ? equation.inputs[1] : "",
                                              equation.output};
    std::map<int64_t, Index> indices;
    for (const Role role : {kA, kB, kC}) {
      const Dims labels = LabelsOf(terms[role], shapes[role].rank()), strides = shapes[role].strides();
      for (int axis = 0; axis < labels.size(); ++axis) {
        if (shapes[role].dim(axis) == 1) continue;
        indices[labels[axis]].size = shapes[role].dim(axis);
        indices[labels[axis]].strides[role] += strides[axis];
      }
    }
    // The columns must be contiguous in C, so B is whichever operand has the last label of the output.
    swapped = std::ranges::any_of(
        indices, [](const auto& entry) { return entry.second.strides[kC] == 1 && entry.second.strides[kB] == 0; });
    for (auto [label, index] : indices) {
      if (swapped) std::swap(index.strides[kA], index.strides[kB]);
      GroupOf(index).push_back(index);
    }
    for (Group* group : {&batch, &rows, &cols, &depth}) {
      const auto order = [](const Index& i) { return std::tuple(i.strides[kC], i.strides[kB], i.strides[kA]); };
      std::ranges::sort(*group, std::greater(), order);
    }
    for (const Role role : {kA, kB, kC}) Arrange(role, is_float);
  }

  Group& GroupOf(const Index& index) {
    const auto [in_a, in_b, in_c] = index.strides;
    if (!in_c) return depth;
    if (in_a && in_b) return batch;
    return in_a ? rows : cols;
  }

  // Plans a copy of a tensor to or from the order [batch, outer, inner], unless it will do as it is.
  void Arrange(Role role, bool is_float) {
    Group &outer = role == kB ? depth : rows, &inner = role == kA ? depth : cols;
    const int64_t outer_stride = EvenStride(outer, role), inner_stride = EvenStride(inner, role);
    const bool fits = outer_stride && inner_stride && (inner_stride == 1 || (role != kC && outer_stride == 1));
    if (is_float && fits) return;
    Dims sizes;
    Layout layout;
    for (const Group* group : {&batch, &outer, &inner}) {
      for (const Index& index : *group) {
        sizes.push_back(index.size);
        layout.strides.push_back(index.strides[role]);
      }
    }
    const Layout dense{Shape(sizes).strides()};
    if (dense.strides == layout.strides) return;
    copies[role] = role == kC ? StridedCopy(sizes, dense, layout) : StridedCopy(sizes, layout, dense);
    copy_sizes[role] = Shape(sizes).size();
    int axis = 0;
    for (Group* group : {&batch, &outer, &inner}) {
      for (Index& index : *group) index.strides[role] = dense.strides[axis++];
    }
  }

  int64_t Offset(Role role, int64_t item) const {
    int64_t offset = 0;
    for (auto index = batch.rbegin(); index != batch.rend(); item /= index++->size) {
      offset += item % index->size * index->strides[role];
    }
    return offset;
  }

  static Axis AxisOf(const Group& group, Role role) { return {Extent(group), EvenStride(group, role)}; }

  bool swapped;  // Whether A is the second input.
  Group batch, rows, cols, depth;
  std::array<std::optional<StridedCopy>, 3> copies;
  std::array<int64_t, 3> copy_sizes = {};
};

// Null unless B is one matrix of weights, which is read where it lies.
const float* PackedB(PrepareContext& p, const Contraction& plan) {
  const int weights = plan.swapped ? 0 : 1;
  const MatrixView layout{nullptr, Contraction::AxisOf(plan.depth, kB), Contraction::AxisOf(plan.cols, kB)};
  const bool packs = Extent(plan.batch) == 1 && layout.cols.size() > 1 && weights < p.num_inputs() &&
                     !plan.copies[kB] && p.input_type(weights) == DType::kFloat &&
                     p.input_shape(weights).size() == layout.rows.size() * layout.cols.size();
  return packs ? PackedMatrix(p, weights, layout) : nullptr;
}

void MultiplyFloats(KernelContext& k, const Contraction& plan, const Tensor& a, const Tensor& b, const float* packed_b,
                    Tensor& c) {
  const auto product_of = [&](int64_t item) {
    return Product{
        .a = {&a.values<float>()[plan.Offset(kA, item)], plan.AxisOf(plan.rows, kA), plan.AxisOf(plan.depth, kA)},
        .b = {&b.values<float>()[plan.Offset(kB, item)], plan.AxisOf(plan.depth, kB), plan.AxisOf(plan.cols, kB)},
        .c = &c.mutable_values<float>()[plan.Offset(kC, item)],
        .c_rows = plan.AxisOf(plan.rows, kC)};
  };
  const int64_t count = Extent(plan.batch);
  Product first = product_of(0);
  if (count > 1 && DividesByProduct(count, k.pool())) {
    return k.pool().ParallelFor(count, ProductCycles(first.rows(), first.depth(), first.cols()),
                                [&](int64_t begin, int64_t end) {
                                  for (int64_t item = begin; item < end; ++item) Gemm(product_of(item));
                                });
  }
  first.packed_b = packed_b;
  for (int64_t item = 0; item < count; ++item) Gemm(item == 0 ? first : product_of(item), k.pool());
}

void Contract(KernelContext& k, const Contraction& plan, const float* packed_b) {
  const DType wide = ProductType(k.output_type(0));
  // A single operand is multiplied by 1.
  std::array<Tensor, 2> operands = {Converted(k, k.input(0), wide),
                                    Converted(k, k.num_inputs() > 1 ? k.input(1) : Tensor::Scalar(1), wide)};
  if (plan.swapped) std::swap(operands[0], operands[1]);
  for (const Role role : {kA, kB}) {
    if (!plan.copies[role]) continue;
    const Tensor original = std::exchange(operands[role], k.Allocate(wide, {plan.copy_sizes[role]}));
    plan.copies[role]->Run(original, operands[role], k.pool());
  }

  Tensor result = k.Allocate(wide, k.output_shape(0));
  const int64_t rows = Extent(plan.rows), cols = Extent(plan.cols), count = Extent(plan.batch);
  if (count * rows * cols < result.size()) FillWithZeros(result, k.pool());  // A repeated label fills just a diagonal.
  Tensor dense = plan.copies[kC] ? k.Allocate(wide, {plan.copy_sizes[kC]}) : Tensor();
  Tensor& c = plan.copies[kC] ? dense : result;
  if (wide == DType::kFloat) MultiplyFloats(k, plan, operands[kA], operands[kB], packed_b, c);
  for (int64_t item = 0; item < count && wide != DType::kFloat; ++item) {
    MultiplyGeneric(wide, rows, Extent(plan.depth), cols, {At(operands[kA], plan.Offset(kA, item))},
                    {At(operands[kB], plan.Offset(kB, item))}, MutableAt(c, plan.Offset(kC, item)), k.pool());
  }
  if (plan.copies[kC]) plan.copies[kC]->Run(dense, result, k.pool());
  k.set_output(0, Converted(k, result, k.output_type(0)));
}

Kernel::Run PrepareEinsum(PrepareContext& p) {
  const Shape first = p.input_shape(0), second = p.num_inputs() > 1 ? p.input_shape(1) : Shape();
  if (first.size() == 0 || second.size() == 0) return [](KernelContext& k) { FillWithZeros(k.output(0), k.pool()); };
  const Contraction plan(Equation::Parse(p.attr<std::string>("equation"), p.num_inputs()),
                         {first, second, p.output_shape(0)}, ProductType(p.output_type(0)) == DType::kFloat);
  return [plan, packed_b = PackedB(p, plan)](KernelContext& k) { Contract(k, plan, packed_b); };
}

double EinsumWork(const KernelContext& k) {
  const Equation equation = Equation::Parse(k.attr<std::string>("equation"), k.num_inputs());
  std::map<int64_t, int64_t> sizes;
  for (int i = 0; i < k.num_inputs(); ++i) {
    const Dims labels = LabelsOf(equation.inputs[i], k.input(i).rank());
    for (int axis = 0; axis < labels.size(); ++axis) {
      if (k.input(i).dim(axis) != 1) sizes[labels[axis]] = k.input(i).dim(axis);
    }
  }
  double count = 1;
  for (const auto& [label, size] : sizes) count *= static_cast<double>(size);
  return count;
}

}  // namespace

void RegisterEinsumOps(OpRegistry& registry) {
  Define(registry, "Einsum", {"inputs: N * T"}, {"output: T"}, {"equation: string", "N: int >= 1", "T: numbertype"})
      .Weights({"inputs"})
      .Shape(EinsumShape)
      .MultiplyAdds(EinsumWork)
      .Cpu(PrepareEinsum);
}

}  // namespace sluice::internal
