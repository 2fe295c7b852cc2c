#include "session/runtime/executor.h"

#include <algorithm>

#include "core/copy.h"
#include "core/float_mode.h"
#include "core/variable.h"

namespace sluice::internal {
namespace {

// A block of iterations ends when its products are tall enough to run at full speed.
constexpr int kBlockRows = 256;
constexpr size_t kMostSpans = 100'000;

uint64_t Mix(uint64_t a, uint64_t b) {
  for (const uint64_t odd : {0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93}) a = (a ^ a >> 32) * odd + b;
  return a;
}

// To be taken before the value is, so that a write in between leaves the stamp out of date and not the value.
uint64_t StampOf(const Tensor& handle) {
  const auto* variable = dynamic_cast<const VariableState*>(handle.scalar<Handle>().get());
  return variable ? Mix(Mix(reinterpret_cast<uintptr_t>(variable), 0), variable->version()) : 0;
}

}  // namespace

Executor::Executor(const Program& program)
    : program_(program),
      slots_(program.slots),
      states_(program.calls),
      kept_(program.calls),
      stamps_(program.stamps),
      batches_(program.batches.size()),
      tapes_(program.tapes) {
  context_.stamps = stamps_.data();
  context_.poll = [this] { Poll(); };
}

void Executor::Run(const Setting& setting, GpuRuns* gpus, std::span<const Tensor* const> feeds,
                   std::span<Tensor> results) {
  const RunOptions& options = setting.options;
  setting_ = &setting;
  gpus_ = gpus;
  context_.session = &setting.session;
  context_.pool = &setting.pool;
  running_ = nullptr;
  const bool timed = setting.timeout.count() > 0;
  deadline_ = timed ? Clock::now() + std::min<std::chrono::milliseconds>(setting.timeout, std::chrono::years(100))
                    : Clock::time_point::max();
  const bool profiled = options.profile && options.metadata;
  times_.assign(profiled ? states_.size() : 0, {});
  spans_.clear();
  if (profiled) started_ = Clock::now();

  const auto abandon = [&] {
    slots_ = program_.slots;
    for (const Frame& frame : program_.frames) EndLoop(frame);
    for (ProductBatch& batch : batches_) batch.Clear();
    for (std::vector<Tensor>& tape : tapes_) tape.clear();
    context_.named_resources.clear();
  };
  try {
    const FlushSubnormals flush;
    for (size_t i = 0; i < feeds.size(); ++i) {
      if (program_.feeds[i].slot >= 0) slots_[program_.feeds[i].slot] = *feeds[i];
    }
    const bool watched = gpus || timed || profiled || options.check_numerics || options.stop.stop_possible();
    const std::vector<Instruction>& code = program_.frames[0].stages[0].code;
    watched ? RunCode<true>(code) : RunCode<false>(code);
    running_ = nullptr;
    context_.named_resources.clear();
    TakeResults(results);
  } catch (const Error& error) {
    abandon();
    throw running_ ? error.WithContext(running_->Describe()) : error;
  } catch (const std::bad_alloc&) {
    abandon();
    throw ResourceExhausted(running_ ? running_->Describe() : "the run", ": out of memory");
  } catch (const std::exception& error) {
    abandon();
    throw Internal(running_ ? running_->Describe() : "the run", ": ", error.what());
  }
  if (profiled) ReportTimes(*options.metadata);
}

// Returns whether a NextIteration ran.
template <bool kWatched>
bool Executor::RunCode(const std::vector<Instruction>& code) {
  Tensor* const slots = slots_.data();
  bool again = false;
  for (const Instruction& instruction : code) {
    bool live = true;
    for (const int guard : instruction.guards) live &= static_cast<bool>(slots[guard]);
    if (live) {
      const Call& call = instruction.call;
      running_ = call.node;
      switch (instruction.opcode) {
        case Opcode::kCall:
          if (!kWatched && instruction.on_scalars && TryScalars(instruction)) break;
          if (!kWatched && setting_->closed.load(std::memory_order_relaxed)) Poll();
          context_.allocator = setting_->arenas[instruction.device].get();
          kWatched ? WatchedCall(instruction, slots) : Execute(call, states_[instruction.index], slots, context_);
          break;
        case Opcode::kNextIteration: again = true; [[fallthrough]];
        case Opcode::kForward: Forward(call.inputs[0], call.first_output); break;
        case Opcode::kRead: Read(instruction); break;
        case Opcode::kSwitch: Switch(call); break;
        case Opcode::kMerge: live = Merge(call); break;
        case Opcode::kLoop: RunLoop<kWatched>(program_.frames[instruction.index]); break;
        case Opcode::kKeptCall: KeptCall(instruction); break;
        case Opcode::kBatchedCall: batches_[instruction.index].Add(call, slots, iteration_); break;
        case Opcode::kSave: Save(instruction); break;
        case Opcode::kLoad: Load(instruction); break;
        case Opcode::kNothing: break;
      }
      if (live && instruction.token >= 0) TensorAccess::SetLocal(slots[instruction.token], true);
    }
    for (const int slot : instruction.releases) slots[slot].Reset();
  }
  return again;
}

template <bool kWatched>
void Executor::RunLoop(const Frame& frame) {
  const bool staged = !frame.tapes.empty();
  while (staged ? RunBlock<kWatched>(frame) : RunCode<kWatched>(frame.stages[0].code)) {
    if (kWatched || setting_->closed.load(std::memory_order_relaxed)) Poll();
  }
  EndLoop(frame);
}

// Returns whether the last iteration asked for another.
template <bool kWatched>
bool Executor::RunBlock(const Frame& frame) {
  int count = 0;
  bool again = false;
  for (const Stage& stage : frame.stages) {
    const bool first = count == 0;
    for (iteration_ = 0; iteration_ < count || first;) {
      const bool asked = RunCode<kWatched>(stage.code);
      ++iteration_;
      if (first && (!asked || BlockIsFull(stage))) count = iteration_;
      if (iteration_ != count) continue;
      again |= asked;
      break;
    }
    for (const int batch : stage.batches) FinishBatch(batch);
  }
  for (const int tape : frame.tapes) tapes_[tape].clear();
  return again;
}

bool Executor::BlockIsFull(const Stage& first) const {
  return iteration_ >= kBlockRows ||
         std::ranges::any_of(first.batches, [&](int batch) { return batches_[batch].rows() >= kBlockRows; });
}

void Executor::FinishBatch(int index) {
  const Program::Batch& batch = program_.batches[index];
  running_ = batch.product.call.node;
  context_.allocator = setting_->arenas[batch.product.device].get();
  tapes_[batch.tape].resize(iteration_);
  batches_[index].Finish(*context_.allocator, tapes_[batch.tape],
                         [&](Tensor* slots) { WatchedCall(batch.product, slots); });
}

void Executor::EndLoop(const Frame& frame) {
  for (const int call : frame.keepers) {
    if (!kept_[call].lasts) kept_[call].outputs.clear();
    states_[call].packed.clear();
  }
}

// Skips the shape check and the kernel's set-up, which cost far more than the arithmetic.
inline bool Executor::TryScalars(const Instruction& instruction) {
  const Call& call = instruction.call;
  const Tensor &x = slots_[call.inputs.front().slot], &y = slots_[call.inputs.back().slot];
  Tensor& result = slots_[call.first_output];
  if (x.rank() != 0 || y.rank() != 0 || !TakesScalar(result)) return false;
  instruction.on_scalars(x, y, result);
  return true;
}

[[gnu::always_inline]] inline void Executor::Forward(const Operand& from, int to) {
  if (CopyScalar(slots_[from.slot], slots_[to])) return;
  if (from.last_use) {
    slots_[to] = std::move(slots_[from.slot]);
  } else {
    slots_[to] = slots_[from.slot];
  }
}

void Executor::Read(const Instruction& instruction) {
  const Call& call = instruction.call;
  const Tensor& reference = slots_[call.inputs[0].slot];
  // In a frozen graph, a RefMerge may hand on a constant.
  if (reference.dtype() != DType::kResource) return Forward(call.inputs[0], call.first_output);
  const auto* variable = dynamic_cast<const VariableState*>(reference.scalar<Handle>().get());
  if (!variable) throw InvalidArgument("a reference input is not a variable");
  if (instruction.stamp) stamps_[instruction.stamp] = StampOf(reference);
  slots_[call.first_output] = variable->Read();
}

inline void Executor::Switch(const Call& call) {
  const Tensor& predicate = slots_[call.inputs[1].slot];
  if (predicate.rank() != 0) throw InvalidArgument("the predicate must be a scalar, but has shape ", predicate.shape());
  Forward(call.inputs[0], call.first_output + (predicate.values<bool>()[0] ? 1 : 0));
}

inline bool Executor::Merge(const Call& call) {
  for (int32_t i = 0; i < std::ssize(call.inputs); ++i) {
    if (!slots_[call.inputs[i].slot]) continue;
    Forward(call.inputs[i], call.first_output);
    TensorAccess::SetLocal(slots_[call.first_output + 1], i);
    return true;
  }
  return false;
}

void Executor::Save(const Instruction& instruction) {
  const Operand& from = instruction.call.inputs[0];
  std::vector<Tensor>& tape = tapes_[instruction.index];
  from.last_use ? tape.push_back(std::move(slots_[from.slot])) : tape.push_back(slots_[from.slot]);
}

void Executor::Load(const Instruction& instruction) {
  Tensor &value = tapes_[instruction.index][iteration_], &slot = slots_[instruction.call.first_output];
  if (!value || CopyScalar(value, slot)) return;
  slot = instruction.lasts ? value : std::move(value);
}

void Executor::KeptCall(const Instruction& instruction) {
  const Call& call = instruction.call;
  const std::span<Tensor> outputs(&slots_[call.first_output], call.node->outputs.size());
  Kept& kept = kept_[instruction.index];
  uint64_t stamp = 0;
  for (const Call::SteadyInput& input : call.steady_inputs) stamp = Mix(stamp, stamps_[input.stamp]);
  if (!kept.outputs.empty() && kept.stamp == stamp) return void(std::ranges::copy(kept.outputs, outputs.begin()));

  kept = {.stamp = stamp};
  const bool reads = call.node->def->stateful;
  if (instruction.lasts && reads) stamp = StampOf(slots_[call.inputs[0].slot]);
  context_.allocator = instruction.lasts ? &HeapAllocator() : setting_->arenas[instruction.device].get();
  WatchedCall(instruction, slots_.data());
  // Holding a view of a variable would make the next write copy it. A view is named well enough by where it is.
  const auto is_view = [&](const Tensor& output) {
    const auto shares = [&](Operand in) {
      return TensorAccess::buffer(slots_[in.slot]) == TensorAccess::buffer(output);
    };
    return reads || (TensorAccess::buffer(output) && std::ranges::any_of(call.inputs, shares));
  };
  if (!std::ranges::all_of(outputs, is_view)) stamp = Mix(Mix(reinterpret_cast<uintptr_t>(call.node), 0), stamp);
  if (instruction.lasts) stamps_[instruction.stamp] = stamp;
  kept.lasts = instruction.lasts && std::ranges::none_of(outputs, is_view);
  if (kept.lasts || instruction.in_loop) kept.outputs.assign(outputs.begin(), outputs.end());
}

void Executor::WatchedCall(const Instruction& instruction, Tensor* slots) {
  Poll();
  const Call& call = instruction.call;
  const auto is_finite = [&](const Operand& input) { return AllFinite(slots[input.slot]); };
  const bool checked = setting_->options.check_numerics && std::ranges::all_of(call.inputs, is_finite);
  const Clock::time_point start = times_.empty() ? Clock::time_point() : Clock::now();
  CallState& state = states_[instruction.index];
  instruction.site ? gpus_->Execute(*instruction.site, call, state, slots, context_)
                   : Execute(call, state, slots, context_);
  if (!times_.empty()) {
    if (gpus_) gpus_->Finish();  // Or the time would be that of a launch.
    const Clock::duration time = Clock::now() - start;
    ++times_[instruction.index].first;
    times_[instruction.index].second += time;
    if (spans_.size() < kMostSpans) spans_.push_back({static_cast<size_t>(instruction.index), start - started_, time});
  }
  for (size_t i = 0; checked && i < call.node->outputs.size(); ++i) {
    const bool unread = std::ranges::binary_search(call.unread_outputs, i);
    if (!unread && !AllFinite(slots[call.first_output + i]))
      throw InvalidArgument("output ", i, " holds a NaN or an infinity");
  }
}

void Executor::Poll() const {
  if (setting_->closed) throw Cancelled("the session has been closed");
  if (setting_->options.stop.stop_requested()) throw Cancelled("the run was stopped on request");
  if (deadline_ != Clock::time_point::max() && Clock::now() > deadline_) {
    throw DeadlineExceeded("the run passed its timeout of ", setting_->timeout.count(), " ms");
  }
}

void Executor::TakeResults(std::span<Tensor> results) {
  for (size_t i = 0; i < results.size(); ++i) {
    const auto& [node, slot] = program_.fetches[i];
    if (!slots_[slot])
      throw InvalidArgument("'", node->name, "' has no value, since it is in a branch that wasn't taken");
    Tensor value = std::move(slots_[slot]);
    // Anything else is shared with a constant, a variable, a feed or another result.
    results[i] = TensorAccess::IsExclusive(value) && !TensorAccess::device(value) ? std::move(value) : value.Clone();
  }
}

void Executor::ReportTimes(RunMetadata& metadata) const {
  std::vector<size_t> places(times_.size());
  const auto report = [&](const Instruction& instruction) {
    places[instruction.index] = metadata.node_times.size();
    const Node& node = *instruction.call.node;
    const auto [calls, time] = times_[instruction.index];
    if (calls > 0) metadata.node_times.push_back({node.name, node.op, node.device, calls, time});
  };
  for (const Frame& frame : program_.frames) {
    for (const Stage& stage : frame.stages) {
      for (const Instruction& instruction : stage.code) {
        if (instruction.opcode == Opcode::kCall || instruction.opcode == Opcode::kKeptCall) report(instruction);
      }
      for (const int batch : stage.batches) report(program_.batches[batch].product);
    }
  }
  for (const RunMetadata::Span& span : spans_) metadata.timeline.push_back({places[span.node], span.start, span.time});
}

}  // namespace sluice::internal
