#include "gpu/kernels/epilogue.h"

#include <cmath>

#include "gpu/runtime/run.h"
#include "gpu/tasks/task.h"
#include "ops/common/operands.h"

namespace sluice::internal::gpu {

EpilogueLeft::EpilogueLeft(const KernelContext& k, const EpilogueForm& form) : activation(form.activation) {
  int next = 2;
  if (form.scales) scale = k.input(next++);
  if (form.biases) bias = k.input(next++);
  if (form.adds) addend = k.input(next);
}

bool EpilogueLeft::HasRelu() const {
  return activation.floor == 0 && activation.ceiling == Activation::kUnbounded && !activation.leaks() &&
         !activation.gates();
}

bool EpilogueLeft::SuitsLibraries(const Shape& sums) const {
  const bool activates = activation.clamps() || activation.leaks() || activation.gates();
  return !scale && (!addend || addend.shape() == sums) && (!activates || (HasRelu() && bias));
}

void FinishEpilogue(KernelContext& k, Tensor sums, const EpilogueLeft& left, int channel_axis) {
  const Activation& activation = left.activation;
  if (!left.scale && !left.bias && !left.addend && !activation.clamps() && !activation.leaks() && !activation.gates())
    return k.set_output(0, std::move(sums));
  const Shape& shape = k.output_shape(0);
  if (sums.size() == shape.size()) k.set_output(0, sums.Reshaped(shape));
  Dims per_channel(sums.rank(), 1);
  per_channel[channel_axis] = sums.dim(channel_axis);

  Task task(shape.dims());
  Task::Value value = task.Load(sums);
  if (left.scale) value = task.Apply(Task::Op::kMul, value, task.Load(left.scale.Reshaped(per_channel)));
  if (left.bias) value = task.Apply(Task::Op::kAdd, value, task.Load(left.bias.Reshaped(per_channel)));
  if (left.addend) value = task.Apply(Task::Op::kAdd, value, task.Load(left.addend));
  task.Store(task.Activate(activation, value), k.output(0));
  task.Run(GpuOf(k));
}

bool ReluKeepsNan(KernelContext& k, std::atomic<std::optional<bool>>& verdict, const Tensor& bias, const Tensor& result,
                  FunctionRef<bool(const Tensor& bias)> run) {
  if (const std::optional<bool> known = verdict) return *known;
  Tensor nans = k.Allocate(DType::kFloat, bias.shape());
  FillWith(Tensor::Scalar(NAN), nans, k.pool());
  const bool keeps = run(nans) && std::isnan(result.View(0, {}).Clone().scalar<float>());
  verdict = keeps;
  return keeps;
}

}  // namespace sluice::internal::gpu
