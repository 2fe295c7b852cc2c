#include "gpu/kernels/program_passes.h"

namespace sluice::internal::gpu {
namespace {

// The shape without its leading ones, which don't change where its elements lie.
Dims Trimmed(const Shape& shape) {
  return Dims(
      std::span(std::ranges::find_if(shape.dims(), [](int64_t size) { return size != 1; }), shape.dims().end()));
}

class Planner {
 public:
  Planner(const ProgramValues& values, Grain grain)
      : values_(values), in_memory_(values.size()), follows_rows_(values.size()) {
    std::fill_n(in_memory_.begin(), values.inputs, true);
    full_ =
        std::ranges::max(values.shapes, {}, [](const Shape& shape) { return std::pair(shape.size(), shape.rank()); });
    if (grain == Grain::kFused) ChooseRowReductions();
    std::vector<int> wanted = values.results, last_reductions;
    for (int value = values.inputs; value < values.size(); ++value) {
      const ProgramStep& step = values.StepOf(value);
      if (!step.reducing || IsAlongRows(value)) {
        if (grain == Grain::kStepByStep) Store({value});
      } else if (grain == Grain::kStepByStep || values.IsRead(value)) {
        Store({step.operands()[0]});
        Reduce(value);
      } else {
        wanted.push_back(step.operands()[0]);
        std::erase(wanted, value);
        last_reductions.push_back(value);
      }
    }
    Store(wanted);
    for (const int value : last_reductions) Reduce(value);
  }

  std::vector<Pass> Take() { return std::move(passes_); }

 private:
  bool IsFull(int value) const { return Trimmed(values_.shapes[value]) == Trimmed(full_); }

  // How many trailing axes of the largest shape `value` is the reduction of, or 0.
  int TrailingAxesOf(int value) const {
    const ProgramStep& step = values_.StepOf(value);
    if (!step.reducing || values_.shapes[step.operands()[0]] != full_) return 0;
    const Dims reduced = ReducedAxes(step.reducing->axes, full_.rank());
    const int count = static_cast<int>(std::ranges::count(reduced, 1)), split = full_.rank() - count;
    const bool suits =
        std::ranges::is_sorted(reduced) && IsRowForATask(full_.size(0, split), full_.size(split, full_.rank()));
    return suits && (step.reducing->keep_dims || !values_.IsRead(value)) ? count : 0;
  }

  bool IsAlongRows(int value) const { return row_axes_ > 0 && TrailingAxesOf(value) == row_axes_; }

  Shape ColumnShape() const {
    Dims sizes = full_.dims();
    std::fill(sizes.end() - row_axes_, sizes.end(), 1);
    return sizes;
  }

  // All that follows from such a reduction must have a value for each element, or one for each row.
  void ChooseRowReductions() {
    if (std::ranges::any_of(values_.shapes, [](const Shape& shape) { return shape.size() == 0; })) return;
    for (int value = values_.inputs; value < values_.size() && row_axes_ == 0; ++value)
      row_axes_ = TrailingAxesOf(value);
    for (int value = values_.inputs; value < values_.size(); ++value) {
      const ProgramStep& step = values_.StepOf(value);
      const auto follows = [&](int operand) -> bool { return follows_rows_[operand]; };
      follows_rows_[value] = step.reducing ? IsAlongRows(value) : std::ranges::any_of(step.operands(), follows);
      if (step.reducing || !follows_rows_[value] || IsFull(value) || values_.shapes[value] == ColumnShape()) continue;
      row_axes_ = 0;
      follows_rows_.assign(values_.size(), false);
      return;
    }
  }

  void Reduce(int value) {
    passes_.push_back({.stored = {value}});
    in_memory_[value] = true;
  }

  // Puts these in memory, with a task for each shape.
  void Store(std::vector<int> wanted) {
    std::erase_if(wanted, [&](int value) -> bool { return in_memory_[value]; });
    const auto box_of = [&](int value) {
      return follows_rows_[value] || IsFull(value) ? full_ : values_.shapes[value];
    };
    while (!wanted.empty()) {
      const Shape box = box_of(wanted[0]);
      Pass pass = {Task(box.dims(), box == full_ ? row_axes_ : 0)};
      std::vector<std::optional<Task::Value>> made(values_.size());
      for (const int value : wanted) {
        if (box_of(value) != box || std::ranges::count(pass.stored, value) > 0) continue;
        const Task::Value result = Compute(pass, made, value);
        const bool is_reduction = values_.StepOf(value).reducing.has_value();
        pass.task->Store(result, values_.types[value],
                         pass.task->StridesOf(is_reduction ? ColumnShape() : values_.shapes[value]));
        pass.operands.push_back(value);
        pass.stored.push_back(value);
      }
      for (const int value : pass.stored) {
        in_memory_[value] = true;
        std::erase(wanted, value);
      }
      passes_.push_back(std::move(pass));
    }
  }

  Task::Value Load(Pass& pass, int value) const {
    Dims strides = pass.task->StridesOf(values_.shapes[value]);
    if (const InputPart* part = values_.PartOf(value)) {
      for (int axis = 0; axis + 1 < strides.size(); ++axis) strides[axis] = strides[axis] / part->count * part->length;
    }
    pass.operands.push_back(value);
    return pass.task->Load(values_.types[value], strides);
  }

  Task::Value Compute(Pass& pass, std::vector<std::optional<Task::Value>>& made, int value) const {
    if (made[value]) return *made[value];
    if (in_memory_[value]) return *(made[value] = Load(pass, value));
    Task& task = *pass.task;
    const ProgramStep& step = values_.StepOf(value);
    std::vector<Task::Value> operands;
    for (const int operand : step.operands()) operands.push_back(Compute(pass, made, operand));
    Task::Value result = operands[0];  // A cast is done by loading.
    if (step.reducing) {
      result = task.Reduce(*task::OpFor(CombiningOp(step.reducing->reduction)), result);
      const auto count = static_cast<float>(full_.size(full_.rank() - row_axes_, full_.rank()));
      if (step.reducing->is_mean) result = task.Apply(Task::Op::kDiv, result, task.Constant(count));
    } else if (const auto op =
                   task::OpFor(values_.attrs.Get<std::vector<std::string>>("ops")[value - values_.inputs])) {
      result = task.Apply(*op, operands, values_.attrs.Get<std::vector<float>>("alphas")[value - values_.inputs]);
    }
    return *(made[value] = result);
  }

  const ProgramValues& values_;
  Shape full_;
  int row_axes_ = 0;
  std::vector<bool> in_memory_, follows_rows_;
  std::vector<Pass> passes_;
};

}  // namespace

ProgramValues::ProgramValues(PrepareContext& p)
    : attrs(p.attrs()), steps(ReadSteps(attrs)), parts(ReadParts(attrs)), inputs(p.num_inputs()) {
  std::vector<PartialShape> found;
  for (int i = 0; i < inputs; ++i) {
    found.emplace_back(p.input_shape(i));
    types.push_back(p.input_type(i) == DType::kResource ? DType::kFloat : p.input_type(i));
  }
  InferSteps(attrs, steps, found);
  for (const PartialShape& shape : found) shapes.push_back(shape.ToShape());
  for (const ProgramStep& step : steps) types.push_back(step.result_type());
  results.assign(p.attr<Dims>("results").begin(), p.attr<Dims>("results").end());
  if (!results.empty()) return;
  shapes[inputs - 1] = shapes.back();
  results = {size() - 1};
}

std::vector<Pass> PlanProgram(const ProgramValues& values, Grain grain) { return Planner(values, grain).Take(); }

}  // namespace sluice::internal::gpu
