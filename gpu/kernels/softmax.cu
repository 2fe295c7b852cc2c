// Softmax, LogSoftmax and the two cross-entropies.
#include <limits>

#include "gpu/kernels/kernel_table.h"
#include "gpu/kernels/operands.h"
#include "gpu/launch/launch.h"
#include "gpu/tasks/task.h"
#include "ops/math/formulas.h"

namespace sluice::internal::gpu {
namespace {

// Gives the log-probabilities of a matrix of logits.
template <typename T>
struct LogProbabilities {
  SLUICE_DEVICE T operator()(int64_t row, int64_t column) const {
    return logits[row * classes + column] - largest[row] - log_total[row];
  }
  SLUICE_DEVICE T operator[](int64_t i) const { return (*this)(i / classes, i % classes); }

  const T *logits, *largest, *log_total;
  int64_t classes;
};

// The result points into `scratch`.
template <typename T>
LogProbabilities<T> Normalize(KernelContext& k, const Tensor& logits, Tensor& scratch) {
  const int64_t classes = logits.dim(-1), rows = logits.shape().size(0, logits.rank() - 1);
  scratch = k.Allocate(kDTypeOf<T>, {2, rows});
  const T* x = In<T>(logits);
  T *largest = Out<T>(scratch), *log_total = largest + rows;
  ReduceRows<formula::Maximum>(
      GpuOf(k), rows, classes, -std::numeric_limits<T>::infinity(),
      SLUICE_KERNEL(int64_t row, int64_t i) { return x[row * classes + i]; },
      SLUICE_KERNEL(int64_t row, T value) { largest[row] = value; });
  ReduceRows<formula::Add>(
      GpuOf(k), rows, classes, T(0),
      SLUICE_KERNEL(int64_t row, int64_t i) { return std::exp(x[row * classes + i] - largest[row]); },
      SLUICE_KERNEL(int64_t row, T total) { log_total[row] = std::log(total); });
  return {x, largest, log_total, classes};
}

template <bool kLog, typename T>
void Softmax(KernelContext& k) {
  Tensor scratch;
  const LogProbabilities<T> log_p = Normalize<T>(k, k.input(0), scratch);
  T* y = Out<T>(k.OutputReusing(0, {0}));
  ForEach(GpuOf(k), k.input(0).size(), SLUICE_KERNEL(int64_t i) { y[i] = kLog ? log_p[i] : std::exp(log_p[i]); });
}

template <bool kLog>
void SoftmaxByTask(KernelContext& k) {
  using Op = Task::Op;
  Task task(k.output_shape(0).dims(), 1);
  Task::Value value = task.Load(k.input(0));
  if (kLog) {
    value = task.Apply(Op::kSub, value, task.Reduce(Op::kMaximum, value));
    value = task.Apply(Op::kSub, value, task.Apply(Op::kLog, task.Reduce(Op::kAdd, task.Apply(Op::kExp, value))));
  } else {
    value = task.Softmax(value);
  }
  task.Store(value, k.OutputReusing(0, {0}));
  task.Run(GpuOf(k));
}

template <bool kLog>
void SoftmaxGpu(KernelContext& k) {
  if (k.output_type(0) == DType::kFloat) return SoftmaxByTask<kLog>(k);
  Softmax<kLog, double>(k);
}

// The outputs of a loss are each row's loss, and its gradient: softmax(logits) - labels.
template <typename T>
void DenseLoss(KernelContext& k) {
  const Shape& shape = k.output_shape(1);
  const Tensor logits = Expanded(k, k.input(0), shape.dims()), labels = Expanded(k, k.input(1), shape.dims());
  Tensor scratch;
  const LogProbabilities<T> log_p = Normalize<T>(k, logits, scratch);
  const T* wanted = In<T>(labels);
  T *loss = Out<T>(k.output(0)), *gradient = Out<T>(k.output(1));
  ReduceRows<formula::Add>(
      GpuOf(k), shape.dim(0), shape.dim(1), T(0),
      SLUICE_KERNEL(int64_t row, int64_t i) { return -wanted[row * log_p.classes + i] * log_p(row, i); },
      SLUICE_KERNEL(int64_t row, T total) { loss[row] = total; });
  ForEach(GpuOf(k), shape.size(), SLUICE_KERNEL(int64_t i) { gradient[i] = std::exp(log_p[i]) - wanted[i]; });
}

// A block takes a row.
template <typename T>
struct SparseLosses {
  static constexpr int kThreads = 128;
  struct Shared {};

  SLUICE_DEVICE void operator()(Block<kThreads> block, Shared&) const {
    const T* x = logits + block.index * classes;
    const T largest = block.template Reduce<formula::Maximum>([&](int thread) {
      T most = -std::numeric_limits<T>::infinity();
      for (int64_t i = thread; i < classes; i += kThreads) most = formula::Maximum()(most, x[i]);
      return most;
    });
    const T total = block.template Reduce<formula::Add>([&](int thread) {
      T sum = 0;
      for (int64_t i = thread; i < classes; i += kThreads) sum += std::exp(x[i] - largest);
      return sum;
    });
    block.Threads([&](int thread) {
      const int64_t label = labels[block.index];
      // A bad label fails the run only later, and must not spoil the weights meanwhile.
      const bool is_valid = check.InRange(label, classes);
      for (int64_t i = thread; i < classes; i += kThreads)
        gradient[block.index * classes + i] = is_valid ? std::exp(x[i] - largest) / total - T(i == label) : 0;
      if (thread == 0) loss[block.index] = is_valid ? std::log(total) - (x[label] - largest) : 0;
    });
  }

  const T* logits;
  IndexReader labels;
  IndexCheck check;
  int64_t classes;
  T *loss, *gradient;
};

template <typename T>
void SparseLoss(KernelContext& k) {
  const Tensor& logits = k.input(0);
  ForEachBlock(GpuOf(k), logits.dim(0),
               SparseLosses<T>{In<T>(logits), IndexReader(k.input(1)), IndexCheckOf(k), logits.dim(1),
                               Out<T>(k.output(0)), Out<T>(k.output(1))});
}

template <bool kSparse>
void LossGpu(KernelContext& k) {
  Dispatch<Floats>(k.output_type(0), [&]<typename T>() {
    if (kSparse) {
      SparseLoss<T>(k);
    } else {
      DenseLoss<T>(k);
    }
  });
}

}  // namespace

void AddSoftmaxKernels(KernelTable& table) {
  table.Add("Softmax", Floats(), SoftmaxGpu<false>);
  table.Add("LogSoftmax", Floats(), SoftmaxGpu<true>);
  table.Add("SoftmaxCrossEntropyWithLogits", Floats(), LossGpu<false>);
  table.Add("SparseSoftmaxCrossEntropyWithLogits", Floats(), LossGpu<true>);
}

}  // namespace sluice::internal::gpu
