// Reductions, and the ops that walk along one axis.
#include "gpu/kernels/reduce.h"

#include <limits>

#include "gpu/kernels/kernel_table.h"
#include "gpu/kernels/operands.h"
#include "gpu/tasks/chain.h"
#include "gpu/tasks/task.h"
#include "ops/common/operands.h"
#include "ops/nn/canonical.h"

namespace sluice::internal::gpu {
namespace {

template <Reduction kReduction, typename T>
Tensor Reduce(KernelContext& k, const Tensor& x, const Dims& reduced, bool is_mean, const Shape& shape) {
  if (x.size() == 0) {
    Tensor result = k.Allocate(x.dtype(), shape);
    FillWith(is_mean ? Tensor::Scalar(NAN).Cast(x.dtype()) : IdentityOf(kReduction, x.dtype()), result, k.pool());
    return result;
  }
  const int64_t count = x.size() / shape.size();
  if (count == 1) return x.Reshaped(shape);
  return ReduceEach<kReduction, T>(k, x.shape(), reduced, Elements<T>{In<T>(x)}, is_mean ? static_cast<T>(count) : T(1))
      .Reshaped(shape);
}

// A task reads whole vectors and can share a launch, but gives a row no more than one block.
bool SuitsATask(const Shape& shape, const Dims& reduced, int64_t results) {
  if (shape.size() == results || shape.size() == 0 || shape.rank() > task::kAxes) return false;
  return shape.size() <= task::kLargestSmallTask ||
         (std::ranges::is_sorted(reduced) && IsRowForATask(results, shape.size() / results));
}

Tensor ReduceByTask(KernelContext& k, const Tensor& x, const Dims& reduced, Reduction reduction, bool is_mean,
                    const Shape& shape) {
  Dims kept = x.shape().dims(), sizes, from, to;
  for (int axis = 0; axis < x.rank(); ++axis) kept[axis] = reduced[axis] ? 1 : kept[axis];
  const Dims strides = x.shape().strides(), result_strides = BroadcastLayout(kept, x.shape().dims()).strides;
  for (const int64_t group : {0, 1}) {
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (reduced[axis] != group) continue;
      sizes.push_back(x.dim(axis));
      from.push_back(strides[axis]);
      to.push_back(result_strides[axis]);
    }
  }
  Tensor result = k.Allocate(DType::kFloat, shape);
  Task task(sizes, static_cast<int>(std::ranges::count(reduced, 1)));
  Task::Value value = task.Reduce(*task::OpFor(CombiningOp(reduction)), task.Load(DType::kFloat, from, x.data()));
  const int64_t count = x.size() / shape.size();
  if (is_mean) value = task.Apply(Task::Op::kDiv, value, task.Constant(static_cast<float>(count)));
  task.Store(value, DType::kFloat, to, result.mutable_data());
  task.Run(GpuOf(k));
  return result;
}

template <Reduction kReduction, typename Types>
void SetReduced(KernelContext& k, const Dims& reduced, bool is_mean = false) {
  const Tensor& x = k.input(0);
  if (x.dtype() == DType::kFloat)
    return k.set_output(0, ReduceFloats(k, x, reduced, kReduction, is_mean, k.output_shape(0)));
  Dispatch<Types>(x.dtype(), [&]<typename T>() {
    k.set_output(0, Reduce<kReduction, T>(k, x, reduced, is_mean, k.output_shape(0)));
  });
}

Dims AxesOf(const KernelContext& k) { return ReducedAxes(k.input(1).ToInts(), k.input(0).rank()); }

template <Reduction kReduction, typename Types>
void ReduceGpu(KernelContext& k) {
  SetReduced<kReduction, Types>(k, AxesOf(k));
}

void MeanGpu(KernelContext& k) { SetReduced<Reduction::kSum, Floats>(k, AxesOf(k), /*is_mean=*/true); }

void BiasAddGradGpu(KernelContext& k) {
  Dims reduced(k.input(0).rank(), 1);
  reduced[ChannelsFirst(k.attrs()) ? 1 : reduced.size() - 1] = 0;
  SetReduced<Reduction::kSum, Floats>(k, reduced);
}

template <typename T>
struct Squares {
  SLUICE_DEVICE T operator()(int64_t i) const { return data[i] * data[i]; }

  const T* data;
};

void L2LossGpu(KernelContext& k) {
  const Tensor& x = k.input(0);
  if (x.size() == 0) return FillZeros(k.output(0));
  Dispatch<Floats>(x.dtype(), [&]<typename T>() {
    k.set_output(0, ReduceEach<Reduction::kSum, T>(k, {x.size()}, {1}, Squares<T>{In<T>(x)}, 2).Reshaped({}));
  });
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
struct LineScan {
  static constexpr int kThreads = 256, kEach = 4;
  static constexpr T kIdentity = kReduction == Reduction::kProd ? 1 : 0;
  struct Shared {};
  using Step = Combine<kReduction>;

  SLUICE_DEVICE int64_t At(int64_t line, int64_t i) const { return lines.At(line, reverse ? lines.length - 1 - i : i); }

  SLUICE_DEVICE void Write(int64_t line, int64_t begin, int64_t end, T so_far) const {
    for (int64_t i = begin; i < end && i < lines.length; ++i) {
      const T next = Step()(so_far, x[At(line, i)]);
      y[At(line, i)] = exclusive ? so_far : next;
      so_far = next;
    }
  }

  // A thread takes a line.
  SLUICE_DEVICE void operator()(int64_t line) const { Write(line, 0, lines.length, kIdentity); }

  // A block does, a stretch at a time.
  SLUICE_DEVICE void operator()(Block<kThreads> block, Shared&) const {
    T so_far = kIdentity;
    for (int64_t first = 0; first < lines.length; first += kThreads * kEach) {
      const auto own_total = [&](int thread) {
        T total = kIdentity;
        for (int64_t i = first + thread * kEach, end = i + kEach; i < end && i < lines.length; ++i)
          total = Step()(total, x[At(block.index, i)]);
        return total;
      };
      so_far = block.template Scan<Step>(so_far, own_total, [&](int thread, T before) {
        Write(block.index, first + thread * kEach, first + (thread + 1) * kEach, before);
      });
    }
  }

  Lines lines;
  const T* x;
  T* y;
  bool exclusive, reverse;
};

template <Reduction kReduction, typename T>
void Scan(KernelContext& k) {
  const LineScan<kReduction, T> scan = {Lines(k), In<T>(k.input(0)), Out<T>(k.output(0)), k.attr<bool>("exclusive"),
                                        k.attr<bool>("reverse")};
  // Lines that lie side by side are read together anyway, if there are enough of them.
  const bool is_long = scan.lines.length > 64 && (scan.lines.stride == 1 || scan.lines.count < 1024);
  if (is_long) return ForEachBlock(GpuOf(k), scan.lines.count, scan);
  ForEach(GpuOf(k), scan.lines.count, scan);
}

template <Reduction kReduction>
void ScanGpu(KernelContext& k) {
  if (k.input(0).size() == 0) return void(k.output(0));
  Dispatch<Numbers>(k.output_type(0), [&]<typename T>() { Scan<kReduction, T>(k); });
}

}  // namespace

std::vector<ReducePass> PlanGpuPasses(const Shape& shape, const Dims& reduced) {
  std::vector<ReducePass> passes =
      PlanPasses(shape, reduced, [](int64_t inner) -> int64_t { return inner == 1 ? 8192 : 64; });
  if (passes.empty()) passes.push_back({shape.size(), 1, 1, 1});
  return passes;
}

Tensor ReduceFloats(KernelContext& k, const Tensor& x, const Dims& reduced, Reduction reduction, bool is_mean,
                    const Shape& shape) {
  if (reduction == Reduction::kProd) return Reduce<Reduction::kProd, float>(k, x, reduced, is_mean, shape);
  if (SuitsATask(x.shape(), reduced, shape.size())) return ReduceByTask(k, x, reduced, reduction, is_mean, shape);
  if (reduction == Reduction::kMax) return Reduce<Reduction::kMax, float>(k, x, reduced, is_mean, shape);
  if (reduction == Reduction::kMin) return Reduce<Reduction::kMin, float>(k, x, reduced, is_mean, shape);
  return Reduce<Reduction::kSum, float>(k, x, reduced, is_mean, shape);
}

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
