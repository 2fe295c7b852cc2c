// Divides an element program into passes over memory.
//
// Values of the largest shape, and the reductions along its rows, make one task. A smaller value is computed again by
// each thread that needs it, and has a task of its own only if it is a result. Any other reduction runs on its own,
// over a value that has been stored.
#pragma once

#include <algorithm>

#include "gpu/tasks/task.h"
#include "ops/fused/program_steps.h"
#include "sluice/kernel.h"

namespace sluice::internal::gpu {

// A program's values, for one set of input shapes. The inputs come first, and then one for each step.
struct ProgramValues {
  explicit ProgramValues(PrepareContext& p);

  int size() const { return static_cast<int>(shapes.size()); }
  const ProgramStep& StepOf(int value) const { return steps[value - inputs]; }
  bool IsRead(int value) const {
    return std::ranges::any_of(steps,
                               [&](const ProgramStep& step) { return std::ranges::count(step.operands(), value) > 0; });
  }
  const InputPart* PartOf(int value) const {
    const auto part = std::ranges::find(parts, value, &InputPart::input);
    return part == parts.end() ? nullptr : &*part;
  }

  const Attrs& attrs;
  std::vector<ProgramStep> steps;
  std::vector<InputPart> parts;
  int inputs;
  std::vector<Shape> shapes;
  std::vector<DType> types;
  std::vector<int> results;
};

struct Pass {
  std::optional<Task> task;   // With none, it is the reduction that makes `stored[0]`.
  std::vector<int> operands;  // The value behind each of the task's.
  std::vector<int> stored;
};

enum class Grain : uint8_t { kFused, kStepByStep };

std::vector<Pass> PlanProgram(const ProgramValues& values, Grain grain);

}  // namespace sluice::internal::gpu
