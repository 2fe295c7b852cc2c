// A kernel is the interpreter's loop with its steps written out, so that the compiler keeps the slots in registers.
#include "gpu/tasks/source.h"

#include <algorithm>
#include <cstddef>

#include "gpu/tasks/task.h"

namespace sluice::internal::gpu::task {
namespace {

// Writes the code of one task, whose operands and steps begin at these places in the chain.
struct Writer {
  std::string Line(int i) const {
    const Step& step = chain.steps[i];
    const int index = first_operand + step.index;
    const auto slot = [](int number) { return StrCat("v[", number, ']'); };
    const std::string to = slot(step.to), a = slot(step.from[0]), number = StrCat("chain.steps[", i, "].number");
    const auto operand = [&] {
      return StrCat("chain.operands[", index, "], Type(", static_cast<int>(chain.operands[index].type), "), Access(",
                    static_cast<int>(chain.operands[index].access), "), place");
    };
    switch (step.op) {
      case Op::kLoad: return StrCat(to, " = Load<kWidth>(", operand(), ");");
      case Op::kStore: return StrCat("Store(", operand(), ", ", a, ");");
      case Op::kConstant: return StrCat(to, " = Repeated<kWidth>(", number, ");");
      case Op::kTerm: return StrCat("return ", a, ';');
      case Op::kReduced: return StrCat(to, " = Repeated<kWidth>(reduced", int{step.index}, ");");
      default:
        return StrCat(to, " = Map<", NameOf(step.op), ">(", a, ", ", slot(step.from[1]), ", ", slot(step.from[2]), ", ",
                      number, ");");
    }
  }

  std::string Phase(int phase) const {
    std::string lines;
    int slots = 1;
    for (int i = first_step; i < first_step + extent.steps; ++i) {
      if (chain.steps[i].phases >> phase & 1) lines += StrCat("      ", Line(i), '\n');
      slots = std::max(slots, chain.steps[i].to + 1);
    }
    return StrCat("[&](const Place& place) {\n      Values<kWidth> v[", slots, "];\n", lines, "    }");
  }

  std::string Code(int task) const {
    const std::string row = StrCat("chain.extents[", task, "], ", int{extent.rank}, ", row, team, ");
    std::string code =
        StrCat("  grid.ForEachRow(chain.extents[", task, "].rows, ", extent.lanes,
               ", [&](unsigned row, const Team& team) {\n    constexpr int kWidth = ", int{extent.width}, ";\n");
    for (int phase = 0; phase < extent.reductions; ++phase) {
      code += StrCat("    const float reduced", phase, " = ReduceRow<kWidth>(", row, "Op::k",
                     NameOf(extent.combine[phase]), ", ", Phase(phase), ");\n");
    }
    return code + StrCat("    ForEachInRow<kWidth>(", row, Phase(extent.reductions), ");\n  });\n");
  }

  const Chain& chain;
  const Extent& extent;
  int first_operand, first_step;
};

}  // namespace

std::string FormOf(const Chain& chain) {
  std::string form = {static_cast<char>(chain.tasks), static_cast<char>(chain.threads == Chain::kThreadsOfSmall)};
  const auto add = [&](const auto& part, size_t begin, size_t end) {
    form.append(reinterpret_cast<const char*>(&part) + begin, end - begin);
  };
  for (const Extent& extent : std::span(chain.extents, chain.tasks))
    add(extent, offsetof(Extent, lanes), sizeof extent);
  for (const Operand& operand : std::span(chain.operands, chain.operand_count))
    add(operand, offsetof(Operand, type), offsetof(Operand, unused));
  for (const Step& step : std::span(chain.steps, chain.step_count)) add(step, 0, offsetof(Step, unused));
  return form;
}

std::string SourceOf(const Chain& chain) {
  std::string source =
      StrCat("#include \"gpu/tasks/pieces.h\"\n", "using namespace sluice::internal::gpu;\nusing namespace task;\n",
             "struct Chain {\n  Operand operands[", chain.operand_count, "];\n  Extent extents[", chain.tasks,
             "];\n  Step steps[", chain.step_count, "];\n};\n", "extern \"C\" __global__ void __launch_bounds__(",
             chain.threads, ") ", kKernelName,
             "(const Chain chain) {\n  const Grid grid{};\n  __builtin_assume(blockDim.x == ", chain.threads, ");\n");
  for (int task = 0, operand = 0, step = 0; task < chain.tasks; ++task) {
    const Extent& extent = chain.extents[task];
    if (task > 0) source += "  grid.Synchronize();\n";
    source += Writer{chain, extent, operand, step}.Code(task);
    operand += extent.operands;
    step += extent.steps;
  }
  return source + "}\n";
}

}  // namespace sluice::internal::gpu::task
