// What all optimizers share.
#include <algorithm>

#include "sluice/ops.h"
#include "sluice/train.h"
#include "train/slots.h"

namespace sluice::train {
namespace {

Gradient SumRepeatedRows(const Scope& s, const Gradient& gradient) {
  const ops::UniqueResult rows = ops::Unique(s, gradient.indices);
  return {ops::UnsortedSegmentSum(s, gradient.values, rows.indices, ops::Size(s, rows.values)), rows.values,
          gradient.dense_shape};
}

void CheckFits(const Variable& variable, const Gradient& gradient) {
  const PartialShape wanted = gradient.is_sparse() ? variable.shape().WithDim(0, {}) : variable.shape();
  if (gradient.values.dtype() == variable.dtype() && gradient.values.shape().CouldBe(wanted)) return;
  throw InvalidArgument("the variable '", variable.name(), "' is ", variable.dtype(), variable.shape(),
                        ", but its gradient is ", gradient.values.dtype(), gradient.values.shape());
}

}  // namespace

Optimizer::Optimizer(std::string name, Input learning_rate)
    : name_(std::move(name)), learning_rate_(std::move(learning_rate)) {}
Optimizer::~Optimizer() = default;

Operation Optimizer::Minimize(const Scope& s, Output loss, const MinimizeOptions& options) {
  std::vector<Operation> parts = UpdatesFor(s, loss);
  const std::vector<VariableGradient> gradients = ComputeGradients(s, loss, options);
  if (!parts.empty()) parts.push_back(ApplyGradients(s.Unnamed(), gradients, options.global_step));
  const Operation step = parts.empty() ? ApplyGradients(s, gradients, options.global_step) : ops::Group(s, parts);
  s.graph()->AddToCollection("train_op", {step, -1});
  return step;
}

Operation Optimizer::ApplyGradients(const Scope& scope, const std::vector<VariableGradient>& gradients,
                                    const Variable& global_step) {
  const Scope s = scope.Unnamed().Nested(name_);
  std::vector<Operation> computed;
  for (const auto& [variable, gradient] : gradients) {
    if (!gradient) continue;
    CheckFits(variable, gradient);
    computed.push_back(gradient.values);
  }
  if (computed.empty()) throw InvalidArgument("there are no gradients to apply");

  Operation gate;
  std::vector<Operation> updates;
  for (auto [variable, gradient] : gradients) {
    if (!gradient) continue;
    const Scope update = s.WithPrefix(StrCat(s.prefix(), "update_", variable.name())).ColocatedWith(variable.handle);
    // TensorFlow would otherwise change a reference variable while other gradients still read it.
    if (!variable.is_resource()) {
      if (!gate) gate = ops::Group(s.WithName("gate"), computed);
      gradient.values = ops::Identity(update.After({gate}), gradient.values);
    }
    updates.push_back(Update(update, variable, gradient.is_sparse() ? SumRepeatedRows(update, gradient) : gradient));
  }
  const Operation updated = ops::Group(s.WithName("updates"), updates);
  const Scope after = s.After({updated});
  std::vector<Operation> last = Finish(after);
  if (global_step) last.push_back(ops::AssignAdd(after, global_step, 1));
  return ops::Group(scope, last.empty() ? std::vector{updated} : last);
}

std::vector<Operation> Optimizer::Finish(const Scope&) { return {}; }

Output Optimizer::As(const Scope& s, const Input& value, const Variable& variable) {
  const Output resolved = s.Resolve(value, variable.dtype());
  return resolved.dtype() == variable.dtype() ? resolved : ops::Cast(s, resolved, variable.dtype());
}

Variable Optimizer::Slot(const Scope& s, const Variable& variable, int index, double initial) {
  Variable& slot = slots_[{variable.handle.op().node(), index}];
  if (slot) return slot;
  const Scope outside = s.OutsideControlFlow();
  const PartialShape shape = variable.shape();
  const Output sizes = shape.IsFullyKnown() ? ops::Const(outside, shape.dims()) : ops::Shape(outside, variable);
  return slot = Own(
             internal::VariableBeside(s, variable, name_, ops::Fill(outside, sizes, As(outside, initial, variable))));
}

}  // namespace sluice::train
