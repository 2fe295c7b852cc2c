// The built-in kernel that runs any chain of tasks.
#include "gpu/tasks/chain.h"
#include "gpu/tasks/pieces.h"

namespace sluice::internal::gpu::task {
namespace {

struct Parts {
  const Extent& extent;
  const Operand* operands;
  const Step* steps;
};

// Returns the phase's terms, if it is a reduction's.
template <int kWidth>
SLUICE_DEVICE SLUICE_OUT_OF_LINE Values<kWidth> RunPhase(const Parts& task, int phase, const float* reduced,
                                                         const Place& place) {
  Values<kWidth> slots[kMostSlots];
  for (int i = 0; i < task.extent.steps; ++i) {
    const Step step = task.steps[i];
    if (!(step.phases >> phase & 1)) continue;
    Values<kWidth>& to = slots[step.to];
    const Values<kWidth>&a = slots[step.from[0]], &b = slots[step.from[1]], &c = slots[step.from[2]];
    const Operand& operand = task.operands[step.op <= Op::kStore ? step.index : 0];
    switch (step.op) {
      case Op::kLoad: to = Load<kWidth>(operand, operand.type, operand.access, place); break;
      case Op::kStore: Store(operand, operand.type, operand.access, place, a); break;
      case Op::kConstant: to = Repeated<kWidth>(step.number); break;
      case Op::kTerm: return a;
      case Op::kReduced: to = Repeated<kWidth>(reduced[step.index]); break;
#define SLUICE_CASE(name, ...) \
  case Op::k##name: to = Map<name>(a, b, c, step.number); break;
        SLUICE_TASK_FORMULAS(SLUICE_CASE, SLUICE_CASE, SLUICE_CASE)
#undef SLUICE_CASE
    }
  }
  return {};
}

template <int kWidth>
SLUICE_DEVICE void RunTask(const Grid& grid, const Parts& task) {
  const Extent& extent = task.extent;
  grid.ForEachRow(extent.rows, extent.lanes, [&](unsigned row, const Team& team) {
    float reduced[kMostReductions];
    for (int phase = 0; phase < extent.reductions; ++phase) {
      reduced[phase] =
          ReduceRow<kWidth>(extent, extent.rank, row, team, extent.combine[phase],
                            [&](const Place& place) { return RunPhase<kWidth>(task, phase, reduced, place); });
    }
    ForEachInRow<kWidth>(extent, extent.rank, row, team,
                         [&](const Place& place) { RunPhase<kWidth>(task, extent.reductions, reduced, place); });
  });
}

struct Interpreter {
  static constexpr int kMostThreads = Chain::kThreadsOfSmall;

  SLUICE_DEVICE void operator()(const Grid& grid) const {
    const Operand* operands = chain.operands;
    const Step* steps = chain.steps;
    for (int i = 0; i < chain.tasks; ++i) {
      const Parts task = {chain.extents[i], operands, steps};
      if (i > 0) grid.Synchronize();
      if (task.extent.width == 4) {
        RunTask<4>(grid, task);
      } else {
        RunTask<1>(grid, task);
      }
      operands += task.extent.operands;
      steps += task.extent.steps;
    }
  }

  Chain chain;
};

}  // namespace

cudaError_t LaunchInterpreter(cudaStream_t stream, const Chain& chain) {
  return LaunchGrid(stream, chain.blocks, chain.threads, Interpreter{chain});
}

}  // namespace sluice::internal::gpu::task
