// A running sum of products A' B, such as the gradient of a weight that is used at every step of a sequence.
//
// Each product is thin, so adding it costs a pass over the whole sum for little arithmetic. The operands are set aside
// instead, until they are deep enough to be worth a pass. The optimiser gives a sum's handle one
// reader at a time, so it changes in place.
#include "ops/fused/product_sum.h"

#include <algorithm>
#include <vector>

#include "core/allocator.h"
#include "core/copy.h"
#include "core/stack_rows.h"
#include "graph/schema/run_context.h"
#include "kernels/gemm/gemm.h"
#include "ops/fused/fused.h"
#include "ops/linalg/fused.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

MatrixView ViewOf(const Tensor& matrix) {
  return MatrixView::RowMajor(matrix.values<float>().data(), matrix.dim(0), matrix.dim(1));
}

// A copy of `value`, if it may change or holding it would hold far more.
Tensor Held(KernelContext& k, const Tensor& value) {
  const Buffer* buffer = TensorAccess::buffer(value);
  if (!buffer || (buffer->kind != Buffer::Kind::kVariable && buffer->bytes <= 2 * value.byte_size())) return value;
  Tensor copy = k.Allocate(DType::kFloat, value.shape());
  CopyElements(value, 0, copy, 0, copy.size());
  return copy;
}

void MultiplyOnCpu(KernelContext& k, std::span<const Tensor> as, std::span<const Tensor> bs, const Tensor& addend,
                   Tensor& product) {
  const Tensor a = as.size() == 1 ? as[0] : StackRows(*k.run().allocator, as, k.pool());
  Product sum{.a = ViewOf(a).Transposed(),
              .b = ViewOf(bs[0]),
              .c = product.mutable_values<float>().data(),
              .c_rows = {product.dim(0), product.dim(1)},
              .epilogue = {.addend = addend ? addend.values<float>().data() : nullptr}};
  Tensor packed;
  if (bs.size() > 1) {
    std::vector<MatrixView> parts;
    std::ranges::transform(bs, std::back_inserter(parts), ViewOf);
    sum.b = MatrixView::RowMajor(nullptr, a.dim(0), product.dim(1));
    packed = k.Allocate(DType::kFloat, {PackedSize(a.dim(0), product.dim(1))});
    if (packed.size() > 0) PackStacked(parts, packed.mutable_values<float>().data(), k.pool());
    sum.packed_b = packed.values<float>().data();
  }
  Gemm(sum, k.pool());
}

constexpr ProductSumArithmetic kOnCpu = {MultiplyOnCpu, BroadcastSum};

class ProductSum final : public Resource {
 public:
  explicit ProductSum(Tensor initial) : total_(std::move(initial)) {}

  std::string Describe() const override { return "a sum of products"; }

  void Add(KernelContext& k, const ProductSumArithmetic& arithmetic, const Tensor& a, const Tensor& b) {
    const Shape shape{a.dim(1), b.dim(1)};
    if (!a_.empty() && (a_[0].dim(1) != shape.dim(0) || b_[0].dim(1) != shape.dim(1))) Flush(k, arithmetic);
    // Those that wait take no more than a quarter of the memory that a large sum does.
    const int64_t floats = std::max(shape.size() / 4, std::min(4 * shape.size(), kSmallSum));
    const int64_t depth = a.dim(0), room = std::min(kMostDepth, floats / (shape.dim(0) + shape.dim(1) + 1));
    const bool goes_alone = depth == 0 || 2 * depth > room;
    if (goes_alone || waiting_ + depth > room) Flush(k, arithmetic);
    a_.push_back(goes_alone ? a : Held(k, a));
    b_.push_back(goes_alone ? b : Held(k, b));
    waiting_ += depth;
    if (goes_alone) Flush(k, arithmetic);
  }

  Tensor Finish(KernelContext& k, const ProductSumArithmetic& arithmetic) {
    Flush(k, arithmetic);
    if (!total_) throw InvalidArgument("the sum has no terms");
    return std::move(total_);
  }

 private:
  static constexpr int64_t kMostDepth = 256, kSmallSum = 1 << 18;

  void Flush(KernelContext& k, const ProductSumArithmetic& arithmetic) {
    if (a_.empty()) return;
    const Shape shape{a_[0].dim(1), b_[0].dim(1)};
    const Tensor addend = total_ && total_.shape() == shape ? std::move(total_) : Tensor();
    Tensor product = addend && TensorAccess::IsExclusive(addend) ? addend : k.Allocate(DType::kFloat, shape);
    arithmetic.multiply(k, a_, b_, addend, product);
    a_.clear();
    b_.clear();
    waiting_ = 0;
    if (!total_) {
      total_ = std::move(product);
    } else if (k.attr<bool>("broadcasts")) {
      total_ = arithmetic.broadcast_sum(k, total_, product);
    } else {
      throw InvalidArgument("the terms of a sum must have one shape, but have ", total_.shape(), " and ", shape);
    }
  }

  Tensor total_;
  std::vector<Tensor> a_, b_;
  int64_t waiting_ = 0;  // The rows of those.
};

ProductSum& Begin(KernelContext& k, Tensor initial) {
  const Handle& handle = k.output(0).mutable_values<Handle>()[0] = Handle::Make<ProductSum>(std::move(initial));
  return static_cast<ProductSum&>(*handle.get());
}

void BeginCpu(KernelContext& k) { Begin(k, Held(k, k.input(0))); }

void AddShape(ShapeContext& c) {
  const PartialShape a = c.InputOfRank(0, 2), b = c.InputOfRank(1, 2);
  if (!a.dim(0).CouldBe(b.dim(0))) {
    throw InvalidArgument("can't multiply ", a, " transposed by ", b, ": the inner dimensions must be equal");
  }
  c.set_output(0, {});
}

double AddWork(const KernelContext& k) {
  return static_cast<double>(k.input(0).size()) * static_cast<double>(k.input(1).dim(1));
}

}  // namespace

void AddProduct(KernelContext& k, const ProductSumArithmetic& arithmetic) {
  if (k.num_inputs() == 2) return Begin(k, {}).Add(k, arithmetic, k.input(0), k.input(1));
  k.resource<ProductSum>(2).Add(k, arithmetic, k.input(0), k.input(1));
  k.set_output(0, k.input(2));
}

void EndProductSum(KernelContext& k, const ProductSumArithmetic& arithmetic) {
  k.set_output(0, k.resource<ProductSum>(0).Finish(k, arithmetic));
}

void RegisterProductSum(OpRegistry& registry) {
  registry.Define("_BeginProductSum")
      .Is(Trait::kPlanOnly)
      .Input("initial: float")
      .Output("sum: variant")
      .Effects({})
      .Shape(ScalarShape)
      .Cpu(BeginCpu);
  // With no sum to add to, it begins one.
  registry.Define("_AddProduct")
      .Is(Trait::kPlanOnly)
      .Input("a: float")
      .Input("b: float")
      .Input("sum: N * variant")
      .Output("same_sum: variant")
      .Attr("N: int >= 0")
      .Attr("broadcasts: bool")
      .Effects({})
      .Shape(AddShape)
      .MultiplyAdds(AddWork)
      .Cpu([](KernelContext& k) { AddProduct(k, kOnCpu); });
  registry.Define("_EndProductSum")
      .Is(Trait::kPlanOnly)
      .Input("sum: variant")
      .Output("total: float")
      .Attr("broadcasts: bool")
      .Cpu([](KernelContext& k) { EndProductSum(k, kOnCpu); });
}

}  // namespace sluice::internal
