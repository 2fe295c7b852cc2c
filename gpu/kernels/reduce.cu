// Reductions, and the ops that walk along one axis.
#include <limits>

#include "gpu/kernels/kernel_table.h"
#include "gpu/launch/launch.h"
#include "ops/common/operands.h"
#include "ops/math/reduce.h"
#include "ops/nn/canonical.h"

namespace sluice::internal::gpu {
namespace {

// Neighbouring threads read neighbouring elements: along a long row together, and otherwise each down its own column.
template <typename Step, typename T>
void RunPass(Gpu& gpu, ReducePass pass, T identity, T divisor, const T* x, T* y) {
  const int64_t pieces = pass.pieces();
  if (pass.inner == 1 && pass.piece >= 32) {
    ReduceRows<Step>(
        gpu, pass.outer * pieces, pass.piece, identity,
        SLUICE_KERNEL(int64_t row, int64_t i) {
          const int64_t at = row % pieces * pass.piece + i;
          return at < pass.length ? x[row / pieces * pass.length + at] : identity;
        },
        SLUICE_KERNEL(int64_t row, T result) { y[row] = result / divisor; });
    return;
  }
  ForEach(
      gpu, pass.outer * pieces * pass.inner, SLUICE_KERNEL(int64_t i) {
        const int64_t piece = i / pass.inner, first = piece % pieces * pass.piece;
        const T* column = x + (piece / pieces * pass.length + first) * pass.inner + i % pass.inner;
        T result = column[0];
        for (int64_t row = 1; row < pass.piece && first + row < pass.length; ++row)
          result = Step()(result, column[row * pass.inner]);
        y[i] = result / divisor;
      });
}

// Makes output 0 from the reduction of `x` along the axes marked in `reduced`, divided by `divisor`.
template <Reduction kReduction, typename T>
void Reduce(KernelContext& k, const Tensor& x, const Dims& reduced, T divisor = 1) {
  const Shape& shape = k.output_shape(0);
  const Tensor identity = IdentityOf(kReduction, x.dtype());
  if (x.size() == 0) return FillWith(identity, k.output(0), k.pool());
  std::vector<ReducePass> passes = PlanPasses(x.shape(), reduced);
  if (passes.empty() && divisor != T(1)) passes.push_back({x.size(), 1, 1, 1});
  Tensor result = x;
  for (const ReducePass& pass : passes) {
    Tensor next = k.Allocate(x.dtype(), {pass.outer, pass.pieces(), pass.inner});
    RunPass<Combine<kReduction>, T>(GpuOf(k), pass, identity.scalar<T>(), &pass == &passes.back() ? divisor : T(1),
                                    In<T>(result), Out<T>(next));
    result = std::move(next);
  }
  k.set_output(0, result.Reshaped(shape));
}

Dims AxesOf(const KernelContext& k) { return ReducedAxes(k.input(1).ToInts(), k.input(0).rank()); }

template <Reduction kReduction, typename Types>
void ReduceGpu(KernelContext& k) {
  Dispatch<Types>(k.output_type(0), [&]<typename T>() { Reduce<kReduction, T>(k, k.input(0), AxesOf(k)); });
}

void MeanGpu(KernelContext& k) {
  const Tensor& x = k.input(0);
  Dispatch<Floats>(x.dtype(), [&]<typename T>() {
    if (x.size() == 0) return FillWith(Tensor::Scalar(std::numeric_limits<T>::quiet_NaN()), k.output(0), k.pool());
    const int64_t count = x.size() / k.output_shape(0).size();
    Reduce<Reduction::kSum, T>(k, x, AxesOf(k), static_cast<T>(count));
  });
}

void BiasAddGradGpu(KernelContext& k) {
  Dims reduced(k.input(0).rank(), 1);
  reduced[ChannelsFirst(k.attrs()) ? 1 : reduced.size() - 1] = 0;
  Dispatch<Floats>(k.output_type(0), [&]<typename T>() { Reduce<Reduction::kSum, T>(k, k.input(0), reduced); });
}

template <typename T>
void L2Loss(KernelContext& k) {
  Tensor squares = k.Allocate(kDTypeOf<T>, {k.input(0).size()});
  const T* x = In<T>(k.input(0));
  T* y = Out<T>(squares);
  ForEach(GpuOf(k), squares.size(), SLUICE_KERNEL(int64_t i) { y[i] = x[i] * x[i]; });
  Reduce<Reduction::kSum, T>(k, squares, {1}, 2);
}

void L2LossGpu(KernelContext& k) {
  Dispatch<Floats>(k.output_type(0), [&]<typename T>() { L2Loss<T>(k); });
}

// Input 0 as lines along the axis that input 1 names.
struct Lines {
  explicit Lines(const KernelContext& k) {
    const Shape& shape = k.input(0).shape();
    const int axis = ShapeContext::Axis(k.input(1).ToInt(), shape.rank());
    length = shape.dim(axis);
    stride = shape.size(axis + 1, shape.rank());
    count = shape.size(0, axis) * stride;
  }

  SLUICE_HOST_DEVICE int64_t At(int64_t line, int64_t i) const {
    return (line / stride * length + i) * stride + line % stride;
  }

  int64_t count, length, stride;
};

template <typename T>
struct Candidate {
  T value;
  int64_t index;  // Negative for none.
};

// Ties go to the first.
template <bool kLargest>
struct Better {
  template <typename T>
  SLUICE_HOST_DEVICE Candidate<T> operator()(Candidate<T> a, Candidate<T> b) const {
    if (a.index < 0 || b.index < 0) return a.index < 0 ? b : a;
    if (a.value == b.value) return a.index < b.index ? a : b;
    return (a.value > b.value) == kLargest ? a : b;
  }
};

// A NaN never wins.
template <bool kLargest, typename T>
void ArgExtreme(KernelContext& k) {
  const Lines lines(k);
  const T* x = In<T>(k.input(0));
  void* out = k.output(0).mutable_data();
  const bool is_wide = k.output_type(0) == DType::kInt64;
  ReduceRows<Better<kLargest>>(
      GpuOf(k), lines.count, lines.length, Candidate<T>{0, -1},
      SLUICE_KERNEL(int64_t line, int64_t i) {
        const T value = x[lines.At(line, i)];
        return Candidate<T>{value, value == value ? i : -1};
      },
      SLUICE_KERNEL(int64_t line, Candidate<T> best) {
        const int64_t index = best.index < 0 ? 0 : best.index;
        if (is_wide) {
          static_cast<int64_t*>(out)[line] = index;
        } else {
          static_cast<int32_t*>(out)[line] = static_cast<int32_t>(index);
        }
      });
}

template <bool kLargest>
void ArgExtremeGpu(KernelContext& k) {
  Dispatch<Numbers>(k.input(0).dtype(), [&]<typename T>() { ArgExtreme<kLargest, T>(k); });
}

template <Reduction kReduction, typename T>
void Scan(KernelContext& k) {
  const Lines lines(k);
  const bool exclusive = k.attr<bool>("exclusive"), reverse = k.attr<bool>("reverse");
  const T* x = In<T>(k.input(0));
  T* y = Out<T>(k.output(0));
  ForEach(
      GpuOf(k), lines.count, SLUICE_KERNEL(int64_t line) {
        T so_far = kReduction == Reduction::kProd ? 1 : 0;
        for (int64_t i = 0; i < lines.length; ++i) {
          const int64_t at = lines.At(line, reverse ? lines.length - 1 - i : i);
          const T next = Combine<kReduction>()(so_far, x[at]);
          y[at] = exclusive ? so_far : next;
          so_far = next;
        }
      });
}

template <Reduction kReduction>
void ScanGpu(KernelContext& k) {
  if (k.input(0).size() == 0) return void(k.output(0));
  Dispatch<Numbers>(k.output_type(0), [&]<typename T>() { Scan<kReduction, T>(k); });
}

}  // namespace

void AddReductionKernels(KernelTable& table) {
  using Bool = TypeList<bool>;
  const auto add = [&](const char* op, auto types, KernelFn kernel) {
    table.Add(op, types, kernel).OnHost({"reduction_indices", "dimension", "axis"});
  };
  add("Sum", Numbers(), ReduceGpu<Reduction::kSum, Numbers>);
  add("Prod", Numbers(), ReduceGpu<Reduction::kProd, Numbers>);
  add("Max", Numbers(), ReduceGpu<Reduction::kMax, Numbers>);
  add("Min", Numbers(), ReduceGpu<Reduction::kMin, Numbers>);
  add("Any", Bool(), ReduceGpu<Reduction::kMax, Bool>);
  add("All", Bool(), ReduceGpu<Reduction::kMin, Bool>);
  add("Mean", Floats(), MeanGpu);
  add("BiasAddGrad", Floats(), BiasAddGradGpu);
  add("L2Loss", Floats(), L2LossGpu);
  add("ArgMax", Numbers(), ArgExtremeGpu<true>);
  add("ArgMin", Numbers(), ArgExtremeGpu<false>);
  add("Cumsum", Numbers(), ScanGpu<Reduction::kSum>);
  add("Cumprod", Numbers(), ScanGpu<Reduction::kProd>);
}

}  // namespace sluice::internal::gpu
