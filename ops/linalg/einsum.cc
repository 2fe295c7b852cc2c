// Einsum, as one batch of matrix products. Operands are read, and the result is written, where they lie if their
// layout allows, as it does for the projections and the attention of a Transformer.
#include <algorithm>
#include <map>

#include "kernels/gemm/gemm.h"
#include "kernels/gemm/generic_product.h"
#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/linalg/batches.h"
#include "ops/linalg/contraction.h"
#include "ops/linalg/packed_weights.h"
#include "ops/linalg/parts.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

using enum Contraction::Role;
using Role = Contraction::Role;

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

// Null unless B is one matrix of weights, which is read where it lies.
template <typename T>
const void* PackedB(PrepareContext& p, const Contraction& plan) {
  const int weights = plan.swapped ? 0 : 1;
  const MatrixViewOf<T> layout{nullptr, Contraction::AxisOf(plan.depth, kB), Contraction::AxisOf(plan.cols, kB)};
  const bool packs = Contraction::Extent(plan.batch) == 1 && layout.cols.size() > 1 && weights < p.num_inputs() &&
                     !plan.copies[kB] && p.input_shape(weights).size() == layout.rows.size() * layout.cols.size();
  return packs ? PackedMatrix(p, weights, layout) : nullptr;
}

template <typename T>
void MultiplyFloats(KernelContext& k, const Contraction& plan, const Tensor& a, const Tensor& b, const void* packed_b,
                    Tensor& c) {
  const auto product_of = [&](int64_t item) {
    return ProductOf<T>{
        .a = {&a.values<T>()[plan.Offset(kA, item)], plan.AxisOf(plan.rows, kA), plan.AxisOf(plan.depth, kA)},
        .b = {static_cast<const T*>(b.data()) + plan.Offset(kB, item), plan.AxisOf(plan.depth, kB),
              plan.AxisOf(plan.cols, kB)},
        .c = &c.mutable_values<T>()[plan.Offset(kC, item)],
        .c_rows = plan.AxisOf(plan.rows, kC)};
  };
  const int64_t count = Contraction::Extent(plan.batch);
  ProductOf<T> first = product_of(0);
  if (count > 1 && DividesByProduct(count, k.pool())) {
    return k.pool().ParallelFor(count, ProductCycles(first.rows(), first.depth(), first.cols()),
                                [&](int64_t begin, int64_t end) {
                                  for (int64_t item = begin; item < end; ++item) Gemm(product_of(item));
                                });
  }
  first.packed_b = static_cast<const T*>(packed_b);
  for (int64_t item = 0; item < count; ++item) Gemm(item == 0 ? first : product_of(item), k.pool());
}

void Contract(KernelContext& k, const Contraction& plan, const void* packed_b) {
  const DType wide = ProductType(k.output_type(0));
  // A single operand is multiplied by 1.
  std::array<Tensor, 2> operands = {k.input(0), k.num_inputs() > 1 ? k.input(1) : Tensor::Scalar(1)};
  if (plan.swapped) std::swap(operands[0], operands[1]);
  operands[kA] = Converted(k, operands[kA], wide);
  if (!packed_b) operands[kB] = Converted(k, operands[kB], wide);
  for (const Role role : {kA, kB}) {
    if (!plan.copies[role]) continue;
    const Tensor original = std::exchange(operands[role], k.Allocate(wide, {plan.copy_sizes[role]}));
    plan.copies[role]->Run(original, operands[role], k.pool());
  }

  Tensor result = k.Allocate(wide, k.output_shape(0));
  const int64_t rows = Contraction::Extent(plan.rows), cols = Contraction::Extent(plan.cols),
                count = Contraction::Extent(plan.batch);
  if (count * rows * cols < result.size()) FillWithZeros(result, k.pool());  // A repeated label fills just a diagonal.
  Tensor dense = plan.copies[kC] ? k.Allocate(wide, {plan.copy_sizes[kC]}) : Tensor();
  Tensor& c = plan.copies[kC] ? dense : result;
  if (wide == DType::kFloat) MultiplyFloats<float>(k, plan, operands[kA], operands[kB], packed_b, c);
  if (wide == DType::kDouble) MultiplyFloats<double>(k, plan, operands[kA], operands[kB], packed_b, c);
  for (int64_t item = 0; item < count && !IsFloating(wide); ++item) {
    MultiplyGeneric({wide, rows, Contraction::Extent(plan.depth), cols}, {At(operands[kA], plan.Offset(kA, item))},
                    {At(operands[kB], plan.Offset(kB, item))}, MutableAt(c, plan.Offset(kC, item)), k.pool());
  }
  if (plan.copies[kC]) plan.copies[kC]->Run(dense, result, k.pool());
  k.set_output(0, Converted(k, result, k.output_type(0)));
}

Kernel::Run PrepareEinsum(PrepareContext& p) {
  const Shape first = p.input_shape(0), second = p.num_inputs() > 1 ? p.input_shape(1) : Shape();
  if (first.size() == 0 || second.size() == 0) return [](KernelContext& k) { FillWithZeros(k.output(0), k.pool()); };
  const DType wide = ProductType(p.output_type(0));
  const Contraction plan(Equation::Parse(p.attr<std::string>("equation"), p.num_inputs()),
                         {first, second, p.output_shape(0)}, IsFloating(wide));
  const void* packed_b = nullptr;
  if (wide == DType::kFloat) packed_b = PackedB<float>(p, plan);
  if (wide == DType::kDouble) packed_b = PackedB<double>(p, plan);
  return [plan, packed_b](KernelContext& k) { Contract(k, plan, packed_b); };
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
