#include "ops/fused/program_steps.h"

#include <algorithm>
#include <unordered_map>

#include "graph/schema/op_def.h"

namespace sluice::internal {
namespace {

using Strings = std::vector<std::string>;

// Hands out the numbers of a list in turn.
class Numbers {
 public:
  explicit Numbers(const Dims& numbers) : left_(numbers) {}

  int64_t Next() {
    if (left_.empty()) throw InvalidArgument("a step lacks an operand or an axis");
    return std::exchange(left_, left_.subspan(1)).front();
  }

 private:
  std::span<const int64_t> left_;
};

// Looking an op up takes longer than the rest of preparing its step, which a program does for each new shape.
const ProgramStep& StepFor(const std::string& op, DType dtype) {
  thread_local std::unordered_map<std::string, ProgramStep> of_floats, of_doubles;
  auto& known = dtype == DType::kDouble ? of_doubles : of_floats;
  if (const auto found = known.find(op); found != known.end()) return found->second;
  const OpDef* def = OpRegistry::Global().Find(op);
  ProgramStep step{.broadcasts = def && def->shape == BroadcastShape, .reducing = ProgramStep::ReducingOf(op)};
  const std::string_view applied = step.reducing ? CombiningOp(step.reducing->reduction) : op;
  if (op != "Cast") step.function = ElementFunction::Of(op == "AddN" ? "Add" : applied, dtype);
  return known.emplace(op, std::move(step)).first->second;
}

PartialShape ReducedShape(const PartialShape& shape, const ProgramStep::Reducing& reducing) {
  if (!shape.has_rank()) return shape;
  const Dims reduced = ReducedAxes(reducing.axes, shape.rank());
  Dims dims;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!reduced[axis] || reducing.keep_dims) dims.push_back(reduced[axis] ? 1 : shape.dims()[axis]);
  }
  return dims;
}

}  // namespace

std::optional<ProgramStep::Reducing> ProgramStep::ReducingOf(std::string_view op) {
  if (op == "Sum" || op == "Mean") return Reducing{Reduction::kSum, op == "Mean"};
  if (op == "Max") return Reducing{Reduction::kMax};
  if (op == "Min") return Reducing{Reduction::kMin};
  return std::nullopt;
}

std::vector<ProgramStep> ReadSteps(const Attrs& attrs) {
  const Strings& ops = attrs.Get<Strings>("ops");
  const auto& alphas = attrs.Get<std::vector<float>>("alphas");
  std::vector<DType> types = attrs.Get<std::vector<DType>>("Tin");
  if (attrs.Get<Dims>("results").empty())
    types.push_back(attrs.GetOr("T", DType::kFloat));  // The variable that it updates.
  const auto inputs = std::ssize(types);
  if (ops.empty() || inputs + ops.size() > kMostProgramValues || alphas.size() != ops.size() ||
      attrs.Get<Strings>("names").size() != ops.size()) {
    throw InvalidArgument("the program must have from 1 to ", kMostProgramValues,
                          " values, and a name and alpha for each step");
  }
  Numbers operands(attrs.Get<Dims>("operands")), reductions(attrs.Get<Dims>("reductions"));
  std::span<const DType> casts = attrs.Get<std::vector<DType>>("casts");
  const auto next_operand = [&] {
    const int64_t value = operands.Next();
    if (value < 0 || value >= std::ssize(types)) throw InvalidArgument("a step must work on earlier values");
    return static_cast<int>(value);
  };
  std::vector<ProgramStep> steps;
  steps.reserve(ops.size());
  types.reserve(inputs + ops.size());
  for (size_t i = 0; i < ops.size(); ++i) {
    std::array<int, kMaxOperands> values = {};
    const size_t arity = StepFor(ops[i], DType::kFloat).operands().size();
    std::generate_n(values.begin(), arity, next_operand);
    const DType dtype = types[values[arity - 1]] == DType::kDouble ? DType::kDouble : DType::kFloat;
    ProgramStep& step = steps.emplace_back(StepFor(ops[i], dtype));
    step.operand_values = values;
    if (step.reducing) {
      step.reducing->keep_dims = reductions.Next() != 0;
      for (int64_t count = reductions.Next(); count > 0; --count) step.reducing->axes.push_back(reductions.Next());
    }
    if (ops[i] == "Cast") {
      if (casts.empty()) throw InvalidArgument("a cast lacks its type");
      step.function = *ElementFunction::FindCast(types[values[0]], std::exchange(casts, casts.subspan(1)).front());
    }
    if (alphas[i] != 0) step.function = ElementFunction::Of(ops[i], dtype, {{"alpha", alphas[i]}});
    for (size_t n = 0; n < arity; ++n) {
      if (types[values[n]] != step.function.operand_type(static_cast<int>(n)))
        throw InvalidArgument("step ", i, " can't take its operands' types");
    }
    types.push_back(step.result_type());
  }
  std::vector<DType> made;
  const Dims& results = attrs.Get<Dims>("results");
  for (const int64_t value : results) {
    if (value >= inputs && value < std::ssize(types) && std::ranges::count(results, value) == 1)
      made.push_back(types[value]);
  }
  if (std::ssize(made) != results.size() || made != attrs.Get<std::vector<DType>>("Tout")) {
    throw InvalidArgument("each output must be the result of a step of its own");
  }
  return steps;
}

std::string DescribeStep(const Attrs& attrs, size_t step) {
  return StrCat("node '", attrs.Get<Strings>("names")[step], "' (", attrs.Get<Strings>("ops")[step], ")");
}

std::vector<InputPart> ReadParts(const Attrs& attrs) {
  const Dims& numbers = attrs.Get<Dims>("parts");
  std::vector<InputPart> parts;
  for (int i = 0; i + 4 <= numbers.size(); i += 4) {
    const InputPart& part =
        parts.emplace_back(InputPart{static_cast<int>(numbers[i]), numbers[i + 1], numbers[i + 2], numbers[i + 3]});
    const auto& types = attrs.Get<std::vector<DType>>("Tin");
    const bool is_next = part.input > (i == 0 ? -1 : numbers[i - 4]) && part.input < std::ssize(types);
    if (!is_next || !IsFloating(types[part.input]) || part.first < 0 || part.count <= 0 || part.length <= 0 ||
        part.count > part.length - part.first) {
      throw InvalidArgument("a part must lie within an input of floats");
    }
  }
  return parts;
}

void InferSteps(const Attrs& attrs, const std::vector<ProgramStep>& steps, std::vector<PartialShape>& shapes) {
  shapes.reserve(shapes.size() + steps.size());
  for (const InputPart& part : ReadParts(attrs)) {
    PartialShape& shape = shapes[part.input];
    if (shape.rank() == 0 || !shape.dim(-1).CouldBe(part.length))
      throw InvalidArgument("can't split ", shape, " into parts of ", part.length, " in all");
    shape = shape.WithDim(-1, part.count);
  }
  for (size_t i = 0; i < steps.size(); ++i) {
    const bool broadcasts = steps[i].broadcasts;
    PartialShape shape = shapes[steps[i].operands()[0]];
    try {
      if (steps[i].reducing) shape = ReducedShape(shape, *steps[i].reducing);
      for (const int other : steps[i].operands().subspan(1)) {
        shape = broadcasts ? ShapeContext::Broadcast(shape, shapes[other]) : ShapeContext::Merge(shape, shapes[other]);
      }
    } catch (const Error& error) {
      throw error.WithContext(DescribeStep(attrs, i));
    }
    shapes.push_back(shape);
  }
}

}  // namespace sluice::internal
