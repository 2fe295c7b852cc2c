// The ops that are matrix products.
#include "core/stack_rows.h"
#include "gpu/kernels/kernel_table.h"
#include "gpu/kernels/operands.h"
#include "gpu/kernels/products.h"
#include "gpu/runtime/run.h"
#include "gpu/tasks/task.h"
#include "ops/common/operands.h"
#include "ops/fused/product_sum.h"
#include "ops/linalg/contraction.h"

namespace sluice::internal::gpu {
namespace {

// The matrices of `x`, broadcast to a batch.
Matrices MatricesOf(const Tensor& x, Dims batch, bool transposed = false) {
  batch.append(Dims{x.dim(-2), x.dim(-1)});
  const Matrices matrices = {x.data(), BroadcastLayout(x.shape(), batch).strides};
  return transposed ? matrices.Transposed() : matrices;
}

Products ProductsOf(const Tensor& a, bool transpose_a, const Tensor& b, bool transpose_b, const Tensor& c) {
  const Dims batch(std::span(c.shape().dims()).first(c.rank() - 2));
  return {c.dtype(),
          batch,
          c.dim(-2),
          a.dim(transpose_a ? -2 : -1),
          c.dim(-1),
          MatricesOf(a, batch, transpose_a),
          MatricesOf(b, batch, transpose_b),
          MatricesOf(c, batch)};
}

Kernel::Run PrepareMatMul(PrepareContext& p) {
  const bool is_batch = p.attrs().Find("adj_x") != nullptr;
  const bool transpose_a = is_batch ? p.attr<bool>("adj_x") : p.attr<bool>("transpose_a");
  const bool transpose_b = is_batch ? p.attr<bool>("adj_y") : p.attr<bool>("transpose_b");
  if (!p.attrs().Find("addends")) {
    return [=](KernelContext& k) {
      if (!ZeroIfEmpty(k, {0, 1}))
        Multiply(k, ProductsOf(k.input(0), transpose_a, k.input(1), transpose_b, k.output(0)));
    };
  }
  Dims sizes = p.input_shape(0).dims();
  if (transpose_a) sizes[0] = sizes[1];
  sizes.back() = p.input_shape(1).dim(transpose_b ? 0 : 1);
  return [=, form = EpilogueForm(p.attrs()), shape = Shape(sizes)](KernelContext& k) {
    Tensor sums = k.Allocate(DType::kFloat, shape);
    const EpilogueLeft epilogue(k, form);
    if (k.input(0).size() == 0 || sums.size() == 0) {
      FillZeros(sums);
    } else {
      const Products products = ProductsOf(k.input(0), transpose_a, k.input(1), transpose_b, sums);
      if (epilogue.SuitsLibraries(shape) && TryMultiply(k, products, epilogue, sums))
        return k.set_output(0, std::move(sums));
      Multiply(k, products);
    }
    FinishEpilogue(k, std::move(sums), epilogue, shape.rank() - 1);
  };
}

void Contract(KernelContext& k, const Contraction& plan) {
  using enum Contraction::Role;
  const DType dtype = k.output_type(0);
  Tensor tensors[] = {k.input(plan.swapped), k.input(!plan.swapped), k.output(0)};
  for (const Contraction::Role role : {kA, kB, kC}) {
    if (!plan.copies[role]) continue;
    const Tensor original = std::exchange(tensors[role], k.Allocate(dtype, {plan.copy_sizes[role]}));
    if (role != kC) plan.copies[role]->Run(original, tensors[role], k.pool());
  }
  const auto matrices = [&](Contraction::Role role, const Contraction::Group& outer, const Contraction::Group& inner) {
    Matrices each = {tensors[role].data()};
    for (const Contraction::Index& index : plan.batch) each.strides.push_back(index.strides[role]);
    for (const Contraction::Group* group : {&outer, &inner})
      each.strides.push_back(group->empty() ? 1 : group->back().strides[role]);
    return each;
  };
  Products products = {dtype,
                       {},
                       Contraction::Extent(plan.rows),
                       Contraction::Extent(plan.depth),
                       Contraction::Extent(plan.cols),
                       matrices(kA, plan.rows, plan.depth),
                       matrices(kB, plan.depth, plan.cols),
                       matrices(kC, plan.rows, plan.cols)};
  for (const Contraction::Index& index : plan.batch) products.batch.push_back(index.size);
  // A repeated label fills just a diagonal.
  if (Contraction::Extent(plan.batch) * products.rows * products.cols < k.output(0).size()) FillZeros(k.output(0));
  Multiply(k, products);
  if (plan.copies[kC]) plan.copies[kC]->Run(tensors[kC], k.output(0), k.pool());
}

Kernel::Run PrepareEinsum(PrepareContext& p) {
  if (p.input_shape(0).size() == 0 || p.input_shape(1).size() == 0)
    return [](KernelContext& k) { FillZeros(k.output(0)); };
  return [plan = Contraction(Equation::Parse(p.attr<std::string>("equation"), 2),
                             {p.input_shape(0), p.input_shape(1), p.output_shape(0)},
                             /*take_strides=*/true)](KernelContext& k) { Contract(k, plan); };
}

void MultiplyStacked(KernelContext& k, std::span<const Tensor> as, std::span<const Tensor> bs, const Tensor& addend,
                     Tensor& product) {
  const auto stacked = [&](std::span<const Tensor> parts) {
    return parts.size() == 1 ? parts[0] : StackRows(*k.run().allocator, parts, k.pool());
  };
  const Tensor a = stacked(as), b = stacked(bs);
  if (a.size() == 0 || b.size() == 0) {
    if (!addend) FillZeros(product);
    if (addend && addend.data() != product.data()) CopyElements(addend, 0, product, 0, product.size());
    return;
  }
  EpilogueLeft epilogue;
  epilogue.addend = addend;
  // The CPU can't take over a sum whose terms are on the GPU.
  if (!TryMultiply(k, ProductsOf(a, true, b, false, product), epilogue, product))
    throw Unimplemented("cuBLAS has no algorithm to multiply ", a.shape(), " transposed by ", b.shape(),
                        ". Use the CPU.");
}

Tensor SumByTask(KernelContext& k, const Tensor& a, const Tensor& b) {
  Tensor sum = k.Allocate(DType::kFloat, ShapeContext::Broadcast(a.shape(), b.shape()).ToShape());
  Task task(sum.shape().dims());
  const Task::Value first = task.Load(a);
  task.Store(task.Apply(Task::Op::kAdd, first, task.Load(b)), sum);
  task.Run(GpuOf(k));
  return sum;
}

constexpr ProductSumArithmetic kOnGpu = {MultiplyStacked, SumByTask};

bool HasTwoOfOneType(const Node& node) {
  return node.inputs.size() == 2 && node.inputs[0].dtype() == node.outputs[0].dtype &&
         node.inputs[1].dtype() == node.outputs[0].dtype;
}

}  // namespace

void AddMatMulKernels(KernelTable& table) {
  for (const char* op : {"MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3"})
    table.Add(op, FloatTypes(), PrepareMatMul).If(HasTwoOfOneType);
  for (const char* op : {"_MatMulWithEpilogue", "_BatchMatMulWithEpilogue"}) table.Add(op, Float(), PrepareMatMul);
  table.Add("Einsum", FloatTypes(), PrepareEinsum).If(HasTwoOfOneType);
  table.ShareCpuKernel("_BeginProductSum");
  table.Add("_AddProduct", [](KernelContext& k) { AddProduct(k, kOnGpu); });
  table.Add("_EndProductSum", [](KernelContext& k) { EndProductSum(k, kOnGpu); });
}

}  // namespace sluice::internal::gpu
