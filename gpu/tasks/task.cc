#include "gpu/tasks/task.h"

#include <algorithm>

#include "gpu/tasks/chain.h"
#include "ops/common/strided_copy.h"

namespace sluice::internal::gpu {
namespace task {
namespace {

#define SLUICE_NAME(name, ...) #name,
constexpr std::string_view kNames[] = {SLUICE_TASK_FORMULAS(SLUICE_NAME, SLUICE_NAME, SLUICE_NAME)};
#undef SLUICE_NAME
constexpr int kFirstFormula = static_cast<int>(Op::kReduced) + 1;

constexpr DType kTypes[] = {DType::kFloat, DType::kHalf, DType::kBFloat16, DType::kBool, DType::kUInt8, DType::kInt32};

}  // namespace

std::optional<Op> OpFor(std::string_view op) {
  constexpr std::pair<std::string_view, Op> kOtherNames[] = {
      {"AddV2", Op::kAdd},          {"AddN", Op::kAdd},        {"BiasAdd", Op::kAdd},  {"BiasAddV1", Op::kAdd},
      {"RealDiv", Op::kDiv},        {"SelectV2", Op::kSelect}, {"_Swish", Op::kSwish}, {"_HardSwish", Op::kHardSwish},
      {"_TanhGelu", Op::kTanhGelu}, {"_Gelu", Op::kGelu}};
  for (const auto& [name, formula] : kOtherNames) {
    if (name == op) return formula;
  }
  const auto* found = std::ranges::find(kNames, op);
  return found == std::end(kNames) ? std::nullopt : std::optional(static_cast<Op>(kFirstFormula + (found - kNames)));
}

std::string_view NameOf(Op op) { return kNames[static_cast<int>(op) - kFirstFormula]; }

std::optional<Type> TypeOf(DType dtype) {
  const auto* found = std::ranges::find(kTypes, dtype);
  return found == std::end(kTypes) ? std::nullopt : std::optional(static_cast<Type>(found - kTypes));
}

DType DTypeOf(Type type) { return kTypes[static_cast<int>(type)]; }

}  // namespace task

Dims Task::StridesOf(const Shape& shape) const { return BroadcastLayout(shape, sizes_).strides; }

Task::Value Task::Add(Node node) {
  nodes_.push_back(node);
  return Value{static_cast<int>(nodes_.size()) - 1};
}

Task::Value Task::Load(DType dtype, Dims strides, const void* address) {
  operands_.push_back({task::TypeOf(dtype).value(), std::move(strides), const_cast<void*>(address)});
  return Add({.op = Op::kLoad, .index = static_cast<int>(operands_.size()) - 1});
}

void Task::Store(Value value, DType dtype, Dims strides, void* address) {
  stores_.push_back({Op::kStore, {value, -1, -1}, static_cast<int>(operands_.size())});
  operands_.push_back({task::TypeOf(dtype).value(), std::move(strides), address});
}

Task::Value Task::Constant(float number) { return Add({.op = Op::kConstant, .number = number}); }

Task::Value Task::Apply(Op op, std::span<const Value> operands, float number) {
  Node node = {.op = op, .number = number};
  std::ranges::copy(operands, node.from.begin());
  return Add(node);
}

Task::Value Task::Activate(const Activation& activation, Value x) {
  if (activation.leaks()) x = Apply(Op::kLeakyRelu, std::array{x}, activation.negative_slope);
  if (activation.floor != -Activation::kUnbounded) x = Apply(Op::kMaximum, x, Constant(activation.floor));
  if (activation.ceiling != Activation::kUnbounded) x = Apply(Op::kMinimum, x, Constant(activation.ceiling));
  constexpr Op kGates[] = {Op::kSwish, Op::kHardSwish, Op::kTanhGelu, Op::kGelu};
  return activation.gates() ? Apply(kGates[static_cast<int>(activation.gate) - 1], x) : x;
}

Task::Value Task::Reduce(Op combine, Value terms) {
  const int phase = static_cast<int>(reductions_.size());
  reductions_.push_back(combine);
  Add({Op::kTerm, {terms, -1, -1}, phase});
  return Add({.op = Op::kReduced, .index = phase});
}

Task::Value Task::Softmax(Value logits) {
  const Value powers = Apply(Op::kExp, Apply(Op::kSub, logits, Reduce(Op::kMaximum, logits)));
  return Apply(Op::kDiv, powers, Reduce(Op::kAdd, powers));
}

void Task::MergeAxes() {
  Dims sizes;
  std::vector<Dims> strides(operands_.size());
  const int first_reduced = reductions_.empty() ? sizes_.size() : sizes_.size() - reduced_axes_;
  reduced_axes_ = 0;
  for (int axis = sizes_.size() - 1; axis >= 0; --axis) {
    if (sizes_[axis] == 1) continue;
    const bool is_reduced = axis >= first_reduced;
    bool continues = !sizes.empty() && is_reduced == (sizes.size() == reduced_axes_);
    for (size_t i = 0; i < operands_.size() && continues; ++i)
      continues = operands_[i].strides[axis] == strides[i].back() * sizes.back();
    if (continues) {
      sizes.back() *= sizes_[axis];
      continue;
    }
    sizes.push_back(sizes_[axis]);
    reduced_axes_ += is_reduced;
    for (size_t i = 0; i < operands_.size(); ++i) strides[i].push_back(operands_[i].strides[axis]);
  }
  sizes_ = sizes;
  for (size_t i = 0; i < operands_.size(); ++i) operands_[i].strides = strides[i];
}

std::vector<int> Task::PhasesOfNodes() const {
  std::vector<int> phases(nodes_.size());
  for (int i = static_cast<int>(nodes_.size()) - 1; i >= 0; --i) {
    if (nodes_[i].op == Op::kStore) phases[i] = 1 << reductions_.size();
    if (nodes_[i].op == Op::kTerm) phases[i] = 1 << nodes_[i].index;
    for (const int from : nodes_[i].from) {
      if (from >= 0) phases[from] |= phases[i];
    }
  }
  return phases;
}

// The stores come last, so that none overwrites what is still to be loaded.
void Task::Finish() {
  if (!steps_.empty() || reductions_.size() > task::kMostReductions) return;
  MergeAxes();
  nodes_.insert(nodes_.end(), stores_.begin(), stores_.end());
  const std::vector<int> phases = PhasesOfNodes();
  std::vector<int> last_readers(nodes_.size()), slots(nodes_.size()), free_slots;
  for (int i = 0; i < std::ssize(nodes_); ++i) {
    for (const int from : nodes_[i].from) {
      if (from >= 0 && phases[i] != 0) last_readers[from] = i;
    }
  }
  for (int i = 0; i < std::ssize(nodes_); ++i) {
    const Node& node = nodes_[i];
    if (phases[i] == 0) continue;
    task::Step& step = steps_.emplace_back(task::Step{.op = node.op,
                                                      .index = static_cast<uint8_t>(node.index),
                                                      .phases = static_cast<uint8_t>(phases[i]),
                                                      .number = node.number});
    for (int n = 0; n < 3 && node.from[0] >= 0; ++n) {
      const int from = node.from[n] >= 0 ? node.from[n] : node.from[0];  // So that no step reads a slot that is unset.
      step.from[n] = static_cast<uint8_t>(slots[from]);
      if (last_readers[from] == i) free_slots.push_back(slots[from]);
      if (last_readers[from] == i) last_readers[from] = -1;
    }
    if (node.op == Op::kStore || node.op == Op::kTerm) continue;
    if (free_slots.empty()) free_slots.push_back(slots_++);
    step.to = static_cast<uint8_t>(slots[i] = free_slots.back());
    free_slots.pop_back();
  }
}

bool Task::Fits() {
  Finish();
  return !steps_.empty() && steps_.size() <= task::Chain::kMostSteps &&
         operands_.size() <= task::Chain::kMostOperands && slots_ <= task::kMostSlots;
}

task::Extent Task::ExtentOf(const Dims& sizes) const {
  task::Extent extent = {.lanes = 1,
                         .rank = static_cast<uint8_t>(sizes.size()),
                         .operands = static_cast<uint8_t>(operands_.size()),
                         .steps = static_cast<uint8_t>(steps_.size()),
                         .reductions = static_cast<uint8_t>(reductions_.size())};
  std::ranges::copy(sizes, extent.sizes);
  std::ranges::copy(reductions_, extent.combine);
  const Shape box(sizes);
  const bool has_neighbours = !sizes.empty() && sizes[0] % 4 == 0 && (reductions_.empty() || reduced_axes_ > 0);
  extent.width = has_neighbours ? 4 : 1;
  extent.columns = reductions_.empty() ? extent.width : box.size(0, reduced_axes_);
  extent.rows = box.size() / extent.columns;
  if (reduced_axes_ == 0) return extent;
  // Neighbouring threads should read neighbouring elements, which may be those of different rows.
  const bool rows_lie_together = operands_[0].strides[0] == 1;
  if (extent.columns > (rows_lie_together ? 8 : 64)) extent.lanes = 32;
  if (rows_lie_together && extent.columns > (extent.rows >= 1024 ? 2048 : 512)) {
    extent.lanes = box.size() <= task::kLargestSmallTask ? task::Chain::kThreadsOfSmall : task::Chain::kThreadsOfLarge;
  }
  return extent;
}

// A box with too many axes, or one that 32 bits can't index, is halved until its parts will do.
void Task::RunPart(Gpu& gpu, Dims sizes, const Dims& corner) const {
  while (!sizes.empty() && sizes.back() == 1) sizes.pop_back();
  const auto reach_of = [&](const Operand& operand) {
    int64_t reach = 0;
    for (int axis = 0; axis < sizes.size(); ++axis) reach += std::abs(operand.strides[axis]) * sizes[axis];
    return reach;
  };
  constexpr int64_t kMostReach = int64_t{1} << 30;
  const auto is_near = [&](const Operand& operand) { return reach_of(operand) <= kMostReach; };
  if (sizes.size() > task::kAxes || Shape(sizes).size() > kMostReach || !std::ranges::all_of(operands_, is_near)) {
    const int axis = sizes.size() - 1;
    if (axis < reduced_axes_) throw LeftToCpu{"a row that it reduces is too long, or has too many axes"};
    Dims first = sizes, second = sizes, middle = corner;
    first[axis] = static_cast<int64_t>(std::bit_floor<uint64_t>(sizes[axis] - 1));
    second[axis] -= first[axis];
    middle[axis] += first[axis];
    RunPart(gpu, first, corner);
    return RunPart(gpu, second, middle);
  }

  const task::Extent extent = ExtentOf(sizes);
  std::array<task::Operand, task::Chain::kMostOperands> placed;
  for (size_t i = 0; i < operands_.size(); ++i) {
    const Operand& operand = operands_[i];
    const auto bytes = static_cast<int64_t>(SizeOf(task::DTypeOf(operand.type)));
    char* address = static_cast<char*>(operand.address);
    for (int axis = 0; axis < corner.size(); ++axis) address += corner[axis] * operand.strides[axis] * bytes;
    placed[i] = {.data = address, .type = operand.type};
    bool is_aligned = reinterpret_cast<uintptr_t>(address) % (extent.width * bytes) == 0;
    for (int axis = 0; axis < sizes.size(); ++axis) {
      placed[i].strides[axis] = static_cast<int>(operand.strides[axis]);
      is_aligned &= axis == 0 || operand.strides[axis] % extent.width == 0;
    }
    if (placed[i].strides[0] == 0) placed[i].access = task::Access::kRepeated;
    if (placed[i].strides[0] == 1 && is_aligned) placed[i].access = task::Access::kVector;
  }
  task::Submit(gpu, extent, placed.data(), steps_.data());
}

void Task::Run(Gpu& gpu) {
  if (!Fits()) throw Internal("a task has too many steps for a kernel");
  if (std::ranges::count(sizes_, 0) == 0) RunPart(gpu, sizes_, Dims(sizes_.size(), 0));
}

}  // namespace sluice::internal::gpu
