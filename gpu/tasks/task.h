#pragma once

#include <optional>

#include "gpu/runtime/gpu.h"
#include "gpu/tasks/form.h"
#include "kernels/gemm/epilogue.h"

namespace sluice::internal::gpu {
namespace task {

// The formula for an element-wise op, under any of its names.
std::optional<Op> OpFor(std::string_view op);
std::string_view NameOf(Op op);

// Tasks load all these types, and store all but the integers.
std::optional<Type> TypeOf(DType dtype);
DType DTypeOf(Type type);

}  // namespace task

// Whether a task can compute with these numbers.
inline bool IsTaskFloat(DType dtype) { return IsFloating(dtype) && dtype != DType::kDouble; }

// Whether a task, which gives a row no more than one block, would keep a card busy in reducing these.
inline bool IsRowForATask(int64_t rows, int64_t length) { return length <= (rows >= 64 ? 1 << 24 : 1 << 15); }

// Builds and runs one pass over a box of elements: loads, element-wise steps, reductions and stores. A store may go
// where a load with the same strides came from.
class Task {
 public:
  using Op = task::Op;
  enum Value : int {};

  // Reductions are along the last `reduced_axes`.
  explicit Task(Dims sizes, int reduced_axes = 0) : sizes_(std::move(sizes)), reduced_axes_(reduced_axes) {}

  // The strides with which a tensor of `shape` broadcasts to the box.
  Dims StridesOf(const Shape& shape) const;

  // Loads and stores are the operands, and are numbered in the order of these calls.
  Value Load(DType dtype, Dims strides, const void* address = nullptr);
  Value Load(const Tensor& x) { return Load(x.dtype(), StridesOf(x.shape()), x.data()); }
  // One that is the same along the reduced axes has strides of 0 there.
  void Store(Value value, DType dtype, Dims strides, void* address = nullptr);
  void Store(Value value, Tensor& to) { Store(value, to.dtype(), StridesOf(to.shape()), to.mutable_data()); }

  Value Constant(float number);
  // `number` is LeakyRelu's slope.
  Value Apply(Op op, std::span<const Value> operands, float number = 0);
  Value Apply(Op op, Value a) { return Apply(op, std::array{a}); }
  Value Apply(Op op, Value a, Value b) { return Apply(op, std::array{a, b}); }
  Value Activate(const Activation& activation, Value x);
  // By kAdd, kMaximum or kMinimum.
  Value Reduce(Op combine, Value terms);
  Value Softmax(Value logits);

  // These end the building. A task that doesn't fit has too many steps or operands for a kernel.
  bool Fits();
  void SetAddress(int operand, const void* address) { operands_[operand].address = const_cast<void*>(address); }
  void Run(Gpu& gpu);

 private:
  struct Operand {
    task::Type type;
    Dims strides;
    void* address;
  };
  struct Node {
    Op op;
    std::array<int, 3> from = {-1, -1, -1};
    int index = 0;
    float number = 0;
  };

  Value Add(Node node);
  void Finish();
  void MergeAxes();
  std::vector<int> PhasesOfNodes() const;
  void RunPart(Gpu& gpu, Dims sizes, const Dims& corner) const;
  task::Extent ExtentOf(const Dims& sizes) const;

  Dims sizes_;  // Once it is finished, these and the strides are merged, and innermost first.
  int reduced_axes_;
  std::vector<Operand> operands_;
  std::vector<Node> nodes_, stores_;
  std::vector<Op> reductions_;

  std::vector<task::Step> steps_;  // Empty until it is finished.
  int slots_ = 0;
};

}  // namespace sluice::internal::gpu
