// cuBLAS reads by columns, and so sees each of our matrices transposed. It is asked for c' = b' a'.
#include "gpu/kernels/products.h"

#include <algorithm>

#include "gpu/kernels/operands.h"
#include "gpu/libraries/product_plan.h"
#include "gpu/runtime/run.h"

namespace sluice::internal::gpu {
namespace {

// The one stride that steps through the whole batch, if there is one.
std::optional<int64_t> BatchStride(const Dims& batch, const Dims& strides) {
  std::optional<int64_t> stride;
  for (int64_t axis = batch.size() - 1, inside = 1; axis >= 0; inside *= batch[axis--]) {
    if (batch[axis] == 1) continue;
    if (!stride) stride = strides[axis];
    if (strides[axis] != *stride * inside) return std::nullopt;
  }
  return stride.value_or(0);
}

uint32_t AlignmentOf(uintptr_t offsets) { return uint32_t{1} << std::countr_zero(offsets | 16); }

// Matrices as cuBLAS can reach them: where they lie, or else in a dense copy.
class Operand {
 public:
  enum class Use : uint8_t { kRead, kWritten };

  Operand(KernelContext& k, const Products& products, const Matrices& matrices, int64_t rows, int64_t cols, Use use)
      : gpu_(GpuOf(k)), original_(matrices), sizes_(products.batch), data_(matrices.data) {
    sizes_.append(Dims{rows, cols});
    const int64_t row_stride = matrices.strides[products.batch.size()], col_stride = matrices.strides.back();
    const std::optional<int64_t> stride = BatchStride(products.batch, matrices.strides);
    if (stride && (cols == 1 || col_stride == 1) && (rows == 1 || row_stride >= cols)) {
      layout_ = {.leading = rows == 1 ? cols : row_stride, .stride = *stride};
    } else if (stride && use == Use::kRead && (rows == 1 || row_stride == 1) && col_stride >= rows) {
      layout_ = {.leading = col_stride, .stride = *stride, .transposed = true};
    } else {
      copy_ = k.Allocate(products.dtype, sizes_);
      data_ = copy_.data();
      layout_ = {.leading = cols, .stride = Shape(products.batch).size() > 1 ? rows * cols : 0};
      if (use == Use::kRead) Copy(original_, {data_, copy_.shape().strides()});
    }
    layout_.alignment = AlignmentOf(reinterpret_cast<uintptr_t>(data_) | layout_.stride * SizeOf(products.dtype));
  }

  const ProductProblem::Matrices& layout() const { return layout_; }
  void* data() const { return const_cast<void*>(data_); }

  void CopyBack() const {
    if (copy_) Copy({data_, copy_.shape().strides()}, original_);
  }

 private:
  void Copy(const Matrices& from, const Matrices& to) const {
    std::vector<BoxAxis> axes;
    for (int axis = sizes_.size() - 1; axis >= 0; --axis)
      axes.push_back({sizes_[axis], from.strides[axis], to.strides[axis]});
    gpu_.CopyBox(axes, SizeOf(copy_.dtype()), from.data, const_cast<void*>(to.data));
  }

  Gpu& gpu_;
  const Matrices& original_;
  Dims sizes_;
  const void* data_;
  Tensor copy_;
  ProductProblem::Matrices layout_;
};

// Where one matrix b serves them all, the others may stack into one tall product.
void StackIfPossible(ProductProblem& p) {
  if (p.count == 1 || p.a.stride != 0 || p.b.transposed) return;
  if (p.b.stride != p.b.leading * p.n || p.d.stride != p.d.leading * p.n) return;
  p.n *= std::exchange(p.count, 1);
  p.b.stride = p.d.stride = 0;
}

}  // namespace

Matrices Matrices::Transposed() const {
  Matrices transposed = *this;
  std::swap(transposed.strides[strides.size() - 2], transposed.strides.back());
  return transposed;
}

bool TryMultiply(KernelContext& k, const Products& products, const EpilogueLeft& epilogue, const Tensor& result) {
  using enum Operand::Use;
  const Operand a(k, products, products.a, products.rows, products.depth, kRead);
  const Operand b(k, products, products.b, products.depth, products.cols, kRead);
  const Operand c(k, products, products.c, products.rows, products.cols, kWritten);
  ProductProblem problem = {products.cols,
                            products.rows,
                            products.depth,
                            Shape(products.batch).size(),
                            b.layout(),
                            a.layout(),
                            c.layout(),
                            products.dtype,
                            static_cast<bool>(epilogue.bias),
                            static_cast<bool>(epilogue.addend),
                            epilogue.HasRelu()};
  const void* addend = problem.adds ? epilogue.addend.data() : nullptr;
  problem.d.alignment = AlignmentOf(problem.d.alignment | reinterpret_cast<uintptr_t>(addend));
  StackIfPossible(problem);

  Gpu& gpu = GpuOf(k);
  const std::shared_ptr<ProductPlan> plan = gpu.PlanFor<ProductPlan>(problem);
  if (!plan->exists()) return false;
  Workspace workspace(k, plan->workspace_bytes());
  const auto run = [&](const Tensor& bias) {
    return plan->Run(gpu, {b.data(), a.data(), c.data(), addend, bias ? bias.data() : nullptr, workspace.address()});
  };
  if (problem.relu && !ReluKeepsNan(k, plan->keeps_nan, epilogue.bias, result, run)) return false;
  if (!run(problem.biases ? Aligned(k, epilogue.bias) : Tensor())) return false;
  c.CopyBack();
  return true;
}

void Multiply(KernelContext& k, const Products& products) {
  if (!TryMultiply(k, products, {}, {})) throw LeftToCpu{"cuBLAS has no algorithm for its sizes and type"};
}

}  // namespace sluice::internal::gpu
