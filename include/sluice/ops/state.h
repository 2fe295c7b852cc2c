// Constants, placeholders, variables and TensorArrays.
#pragma once

#include "sluice/scope.h"

namespace sluice::ops {

// A number or a list of them becomes `dtype` if that is given.
Output Const(const Scope& s, const Input& value, DType dtype = DType::kInvalid);
Output Placeholder(const Scope& s, DType dtype, const PartialShape& shape = PartialShape::Unknown());
// `value`, unless it is fed.
Output PlaceholderWithDefault(const Scope& s, const Input& value, const PartialShape& shape);
Output Identity(const Scope& s, const Input& x);
// `x`, which gradients treat as a constant.
Output StopGradient(const Scope& s, const Input& x);
// Sums tensors of one shape, holding only the sum and one of them at a time.
Output AccumulateN(const Scope& s, const InputList& terms);

struct VariableOptions {
  bool trainable = true;
  bool local = false;
  // A read of a resource variable keeps its value. A read of a reference variable, TensorFlow 1's default, is a view
  // that later writes show through.
  bool resource = true;
};

// A variable with the type and shape of `initial_value`, made outside any loop or branch.
sluice::Variable Variable(const Scope& s, const Input& initial_value, const VariableOptions& options = {});
Output Read(const Scope& s, const sluice::Variable& variable);
Output IsInitialized(const Scope& s, const sluice::Variable& variable);
Operation Assign(const Scope& s, const sluice::Variable& variable, const Input& value);
Operation AssignAdd(const Scope& s, const sluice::Variable& variable, const Input& value);
Operation AssignSub(const Scope& s, const sluice::Variable& variable, const Input& value);

struct TensorArrayOptions {
  PartialShape element_shape = PartialShape::Unknown();
  bool dynamic_size = false;     // A write past the end grows it.
  bool clear_after_read = true;  // Each element is read once, and then freed.
};

// A list of tensors that lives for one run; each element is written once. The flow is a scalar that orders reads after
// writes, so a write returns a new TensorArray to go on with. Pass the flow through a loop as one of its variables.
class TensorArray {
 public:
  TensorArray(const Scope& s, DType dtype, const Input& size, const TensorArrayOptions& options = {});
  // One element for each row of `value`.
  static TensorArray Unstack(const Scope& s, const Input& value);

  Output flow() const { return flow_; }
  TensorArray WithFlow(Output flow) const;

  Output Read(const Scope& s, const Input& index) const;
  [[nodiscard]] TensorArray Write(const Scope& s, const Input& index, const Input& value) const;
  Output Size(const Scope& s) const;
  Output Stack(const Scope& s) const;

 private:
  Output handle_, flow_;
  DType dtype_;
  PartialShape element_shape_;
};

}  // namespace sluice::ops
