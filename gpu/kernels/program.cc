// _ElementProgram and _UpdateByProgram, as tasks. See ops/fused/program_steps.h.
#include <algorithm>

#include "core/variable.h"
#include "gpu/kernels/kernel_table.h"
#include "gpu/kernels/operands.h"
#include "gpu/kernels/program_passes.h"
#include "gpu/runtime/run.h"
#include "ops/common/operands.h"

namespace sluice::internal::gpu {
namespace {

class Program {
 public:
  explicit Program(PrepareContext& p) : values_(p), fused_(PlanProgram(values_, Grain::kFused)) {
    if (!std::ranges::all_of(fused_, [](Pass& pass) { return !pass.task || pass.task->Fits(); })) fused_ = StepByStep();
  }

  void Run(KernelContext& k) {
    std::vector<const Tensor*> inputs;
    for (int i = 0; i < values_.inputs; ++i) inputs.push_back(&k.input(i));
    if (k.num_outputs() > 0) return RunPasses(k, inputs, nullptr);

    VariableState& variable = k.resource<VariableState>(values_.inputs - 1);
    const std::lock_guard guard(variable.mutex());
    std::vector<int> readers = {values_.inputs - 1};
    {
      const Tensor old = variable.Read();
      const Shape& shape = values_.shapes.back();
      if (old.dtype() != DType::kFloat || old.shape() != shape)
        throw InvalidArgument(variable.Describe(), " is ", old.dtype(), old.shape(), ", but the value is float32",
                              shape);
      // While an input holds the variable's value, a write would have to copy it.
      for (int i = 0; i + 1 < values_.inputs && !k.run().check_numerics; ++i) {
        if (k.input(i).data() == old.data() && k.input(i).shape() == shape && k.ReleaseInput(i)) readers.push_back(i);
      }
    }
    Tensor& value = variable.MutableValue();
    for (const int i : readers) inputs[i] = &value;
    RunPasses(k, inputs, &value);
  }

 private:
  std::vector<Pass> StepByStep() const { return PlanProgram(values_, Grain::kStepByStep); }

  // Where `value` is to be stored. The last pass may write over an input that it reads in the same order.
  Tensor Room(KernelContext& k, int value, const Pass* last_pass, Tensor* variable) const {
    const int output = static_cast<int>(std::ranges::find(values_.results, value) - values_.results.begin());
    if (output == std::ssize(values_.results)) return k.Allocate(values_.types[value], values_.shapes[value]);
    if (variable) return *variable;
    const auto is_largest = [&](int other) { return values_.shapes[other].size() <= values_.shapes[value].size(); };
    for (int i = 0; last_pass && i < values_.inputs; ++i) {
      const bool fits = values_.shapes[i] == values_.shapes[value] && values_.types[i] == values_.types[value];
      if (fits && !values_.PartOf(i) && k.OwnsInput(i) && std::ranges::all_of(last_pass->operands, is_largest))
        return k.OutputReusing(output, {i});
    }
    return k.output(output);
  }

  void RunPasses(KernelContext& k, std::vector<const Tensor*> tensors, Tensor* variable) {
    const bool checks = k.run().check_numerics;
    std::vector<Pass> checked = checks ? StepByStep() : std::vector<Pass>();
    std::vector<Pass>& passes = checks ? checked : fused_;
    std::vector<Tensor> made(values_.size());
    for (int value = values_.inputs; value < values_.size(); ++value) tensors.push_back(&made[value]);
    const auto is_finite = [&](int value) { return AllFinite(*tensors[value]); };
    for (Pass& pass : passes) {
      const int first = pass.stored[0];
      const ProgramStep& step = values_.StepOf(first);
      const bool is_checked = checks && std::ranges::all_of(step.operands(), is_finite);
      if (pass.task) {
        for (const int value : pass.stored)
          made[value] = Room(k, value, &pass == &passes.back() ? &pass : nullptr, variable);
        for (int i = 0; i < std::ssize(pass.operands); ++i) {
          const InputPart* part = values_.PartOf(pass.operands[i]);
          pass.task->SetAddress(i, At(*tensors[pass.operands[i]], part ? part->first : 0));
        }
        pass.task->Run(GpuOf(k));
      } else {
        made[first] = Reduced(k, first, *tensors[step.operands()[0]]);
      }
      if (is_checked && !is_finite(first))
        throw InvalidArgument(DescribeStep(k.attrs(), first - values_.inputs), ": output 0 holds a NaN or an infinity");
    }
  }

  Tensor Reduced(KernelContext& k, int value, Tensor operand) const {
    const ProgramStep& step = values_.StepOf(value);
    if (const InputPart* part = values_.PartOf(step.operands()[0])) {
      const Shape& shape = values_.shapes[part->input];
      const Tensor whole = std::exchange(operand, k.Allocate(DType::kFloat, shape));
      StridedCopy::Gathering(shape.dims(), {whole.shape().strides(), part->first}).Run(whole, operand, k.pool());
    }
    Tensor result = ReduceFloats(k, operand, ReducedAxes(step.reducing->axes, operand.rank()), step.reducing->reduction,
                                 step.reducing->is_mean, values_.shapes[value]);
    const auto output = std::ranges::find(values_.results, value);
    if (output != values_.results.end()) k.set_output(static_cast<int>(output - values_.results.begin()), result);
    return result;
  }

  ProgramValues values_;
  std::vector<Pass> fused_;
};

bool HasFormulas(const Node& node) {
  return std::ranges::all_of(node.attrs.Get<std::vector<std::string>>("ops"), [](const std::string& op) {
    return op == "Cast" || task::OpFor(op) || ProgramStep::ReducingOf(op);
  });
}

}  // namespace

void AddProgramKernels(KernelTable& table) {
  for (const char* op : {"_ElementProgram", "_UpdateByProgram"}) table.Add(op, Prepared<Program>).If(HasFormulas);
}

}  // namespace sluice::internal::gpu
