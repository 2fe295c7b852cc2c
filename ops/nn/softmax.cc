// Softmax, LogSoftmax and the two cross-entropies.
#include <cmath>

#include "kernels/vector/softmax_rows.h"
#include "ops/nn/canonical.h"
#include "ops/nn/nn.h"

namespace sluice {
namespace internal {
namespace {

using WorkingFloats = TypeList<float, double>;

int64_t RowCost(int64_t classes) { return 60 + 2 * classes; }

template <bool kLog>
void SoftmaxCpu(KernelContext& k) {
  const auto compute = [&](Tensor& output) {
    const Tensor logits = CanonicalInput(k, 0);
    const int64_t classes = output.dim(-1);
    Dispatch<WorkingFloats>(output.dtype(), [&]<typename T>() {
      k.pool().ParallelFor(output.size() / classes, RowCost(classes), [&](int64_t begin, int64_t end) {
        const T* x = logits.values<T>().data() + begin * classes;
        T* y = output.mutable_values<T>().data() + begin * classes;
        const auto loops = SoftmaxLoops<T>::Best();
        for (int64_t row = begin; row < end; ++row, x += classes, y += classes) {
          if constexpr (kLog) {
            loops.log_softmax(x, classes, y);
          } else {
            loops.softmax(x, classes, y);
          }
        }
      });
    });
  };
  ComputeCanonical(k, 0, false, compute, 0);
}

void DenseLossShape(ShapeContext& c) {
  const PartialShape both = ShapeContext::Broadcast(c.input(0), c.input(1));
  if (both.has_rank() && both.rank() != 2) {
    throw InvalidArgument("logits and labels must be, or broadcast to, [batch, classes], but are ", c.input(0), " and ",
                          c.input(1));
  }
  c.set_output(0, {both.dim(0)});
  c.set_output(1, {both.dim(0), both.dim(1)});
}

void SparseLossShape(ShapeContext& c) {
  const PartialShape logits = c.InputOfRank(0, 2), labels = c.InputOfRank(1, 1);
  if (!logits.dim(0).CouldBe(labels.dim(0))) {
    throw InvalidArgument("there must be a label for each row of logits, but the shapes are ", labels, " and ", logits);
  }
  if (logits.dim(1).Is(0)) throw InvalidArgument("there must be at least one class, but logits have shape ", logits);
  const Dim batch = ShapeContext::Merge(logits.dim(0), labels.dim(0));
  c.set_output(0, {batch});
  c.set_output(1, {batch, logits.dim(1)});
}

// Input `i` in its working type, repeated as need be to fill the matrix `shape`.
Tensor Expanded(KernelContext& k, int i, const Shape& shape) {
  Tensor input = CanonicalInput(k, i);
  if (input.size() == shape.size()) return input;
  Tensor expanded = k.Allocate(input.dtype(), shape);
  const int64_t cols = input.rank() > 0 ? input.dim(-1) : 1, rows = input.rank() > 1 ? input.dim(0) : 1;
  Dispatch<WorkingFloats>(input.dtype(), [&]<typename T>() {
    for (int64_t at = 0; at < shape.size(); ++at) {
      expanded.mutable_values<T>()[at] = input.values<T>()[at / shape.dim(1) % rows * cols + at % cols];
    }
  });
  return expanded;
}

Dims CheckedLabels(const Tensor& labels, int64_t classes) {
  Dims values = labels.ToInts();
  for (int i = 0; i < values.size(); ++i) {
    if (values[i] < 0 || values[i] >= classes) {
      throw InvalidArgument("label ", i, " is ", values[i], ", outside the valid range of [0, ", classes, ")");
    }
  }
  return values;
}

// The outputs are each row's loss, and its gradient: softmax(logits) - labels.
template <bool kSparse>
void LossCpu(KernelContext& k) {
  const Shape& shape = k.output_shape(1);
  const int64_t classes = shape.dim(1);
  const Tensor logits = Expanded(k, 0, shape), labels = kSparse ? Tensor() : Expanded(k, 1, shape);
  const Dims targets = kSparse ? CheckedLabels(k.input(1), classes) : Dims();
  Tensor losses = k.Allocate(logits.dtype(), k.output_shape(0)), gradient = k.Allocate(logits.dtype(), shape);
  Dispatch<WorkingFloats>(logits.dtype(), [&]<typename T>() {
    const auto loops = SoftmaxLoops<T>::Best();
    k.pool().ParallelFor(shape.dim(0), RowCost(classes), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const T* x = logits.values<T>().data() + row * classes;
        T* dx = gradient.mutable_values<T>().data() + row * classes;
        T& loss = losses.mutable_values<T>()[row];
        if constexpr (kSparse) {
          const SoftmaxSums<T> sums = loops.softmax(x, classes, dx);
          loss = std::log(sums.total) - (x[targets[row]] - sums.largest);
          dx[targets[row]] -= 1;
        } else {
          loss = classes > 0 ? loops.cross_entropy(x, labels.values<T>().data() + row * classes, classes, dx) : 0;
        }
      }
    });
  });
  k.set_output(0, losses.Cast(k.output_type(0)));
  k.set_output(1, gradient.Cast(k.output_type(1)));
}

void RowsShape(ShapeContext& c) { c.set_output(0, ShapeContext::WithRankAtLeast(c.input(0), 1)); }

}  // namespace

void RegisterSoftmaxOps(OpRegistry& registry) {
  registry.Define("Softmax")
      .Input("logits: T")
      .Output("softmax: T")
      .Attr("T: floattype")
      .Shape(RowsShape)
      .Cpu(SoftmaxCpu<false>);
  registry.Define("LogSoftmax")
      .Input("logits: T")
      .Output("logsoftmax: T")
      .Attr("T: floattype")
      .Shape(RowsShape)
      .Cpu(SoftmaxCpu<true>);
  const auto loss = [&](const char* name) {
    return registry.Define(name).Input("features: T").Output("loss: T").Output("backprop: T").Attr("T: floattype");
  };
  loss("SoftmaxCrossEntropyWithLogits").Input("labels: T").Shape(DenseLossShape).Cpu(LossCpu<false>);
  loss("SparseSoftmaxCrossEntropyWithLogits")
      .Input("labels: Tlabels")
      .Attr("Tlabels: {int32, int64} = int64")
      .Shape(SparseLossShape)
      .Cpu(LossCpu<true>);
}

}  // namespace internal

Output ops::Softmax(const Scope& s, const Input& logits) { return s.Apply("Softmax", {logits}); }

Output ops::LogSoftmax(const Scope& s, const Input& logits) { return s.Apply("LogSoftmax", {logits}); }

Output ops::SoftmaxCrossEntropyWithLogits(const Scope& s, const Input& logits, const Input& labels) {
  return s.Apply("SoftmaxCrossEntropyWithLogits", {logits, labels});
}

Output ops::SparseSoftmaxCrossEntropyWithLogits(const Scope& s, const Input& logits, const Input& labels) {
  return s.Apply("SparseSoftmaxCrossEntropyWithLogits", {logits, labels});
}

}  // namespace sluice
