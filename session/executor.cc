#include "session/executor.h"

#include <algorithm>

#include "core/copy.h"
#include "core/float_mode.h"
#include "core/variable.h"

namespace sluice::internal {

Executor::Executor(const Program& program) : program_(program), slots_(program.slots), states_(program.calls) {
  context_.poll = [this] { Poll(); };
}

void Executor::Run(const Setting& setting, std::span<const Tensor* const> feeds, std::span<Tensor> results) {
  const RunOptions& options = setting.options;
  setting_ = &setting;
  context_.session = &setting.session;
  context_.pool = &setting.pool;
  running_ = nullptr;
  const bool timed = setting.timeout.count() > 0;
  deadline_ = timed ? Clock::now() + std::min<std::chrono::milliseconds>(setting.timeout, std::chrono::years(100))
                    : Clock::time_point::max();
  const bool profiled = options.profile && options.metadata;
  times_.assign(profiled ? states_.size() : 0, {});

  const auto abandon = [&] {
    slots_ = program_.slots;
    context_.named_resources.clear();
  };
  try {
    const FlushSubnormals flush;
    for (size_t i = 0; i < feeds.size(); ++i) {
      if (program_.feeds[i].slot >= 0) slots_[program_.feeds[i].slot] = *feeds[i];
    }
    const bool watched = timed || profiled || options.check_numerics || options.stop.stop_possible();
    watched ? RunFrame<true>(program_.frames[0]) : RunFrame<false>(program_.frames[0]);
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
bool Executor::RunFrame(const std::vector<Instruction>& code) {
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
          context_.allocator = setting_->arenas[instruction.device].get();
          kWatched ? WatchedCall(instruction) : Execute(call, states_[instruction.index], slots, context_);
          break;
        case Opcode::kNextIteration: again = true; [[fallthrough]];
        case Opcode::kForward: Forward(call.inputs[0], call.first_output); break;
        case Opcode::kRead: Read(call); break;
        case Opcode::kSwitch: Switch(call); break;
        case Opcode::kMerge: live = Merge(call); break;
        case Opcode::kLoop: RunLoop<kWatched>(instruction.index); break;
        case Opcode::kNothing: break;
      }
      if (live && instruction.token >= 0) TensorAccess::SetLocal(slots[instruction.token], true);
    }
    for (const int slot : instruction.releases) slots[slot].Reset();
  }
  return again;
}

template <bool kWatched>
void Executor::RunLoop(int frame) {
  while (RunFrame<kWatched>(program_.frames[frame])) {
    if (kWatched) Poll();
  }
}

// Skips the shape check and the kernel's set-up, which cost far more than the arithmetic.
bool Executor::TryScalars(const Instruction& instruction) {
  const Call& call = instruction.call;
  Tensor& result = slots_[call.first_output];
  if (result.rank() != 0 || result.size() != 1) return false;  // The slot has held something else.
  LoopArgs args{.out = result.mutable_data(), .count = 1};
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const Tensor& operand = slots_[call.inputs[i].slot];
    if (operand.rank() != 0) return false;
    args.in[i].data = operand.data();
  }
  (*instruction.on_scalars)(args);
  switch (instruction.on_scalars->result_type()) {
    case DType::kFloat: TensorAccess::SetLocal(result, *static_cast<float*>(args.out)); break;
    case DType::kInt32: TensorAccess::SetLocal(result, *static_cast<int32_t*>(args.out)); break;
    default: TensorAccess::SetLocal(result, *static_cast<bool*>(args.out));
  }
  return true;
}

[[gnu::always_inline]] inline void Executor::Forward(const Operand& from, int to) {
  if (from.last_use) {
    slots_[to] = std::move(slots_[from.slot]);
  } else {
    slots_[to] = slots_[from.slot];
  }
}

void Executor::Read(const Call& call) {
  const Tensor& reference = slots_[call.inputs[0].slot];
  // In a frozen graph, a RefMerge may hand on a constant.
  if (reference.dtype() != DType::kResource) return Forward(call.inputs[0], call.first_output);
  const auto* variable = dynamic_cast<const VariableState*>(reference.scalar<Handle>().get());
  if (!variable) throw InvalidArgument("a reference input is not a variable");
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

void Executor::WatchedCall(const Instruction& instruction) {
  Poll();
  const Call& call = instruction.call;
  const auto is_finite = [&](const Operand& input) { return AllFinite(slots_[input.slot]); };
  const bool checked = setting_->options.check_numerics && std::ranges::all_of(call.inputs, is_finite);
  const Clock::time_point start = times_.empty() ? Clock::time_point() : Clock::now();
  Execute(call, states_[instruction.index], slots_.data(), context_);
  if (!times_.empty()) {
    ++times_[instruction.index].first;
    times_[instruction.index].second += Clock::now() - start;
  }
  for (size_t i = 0; checked && i < call.node->outputs.size(); ++i) {
    const bool unread = std::ranges::binary_search(call.unread_outputs, i);
    if (!unread && !AllFinite(slots_[call.first_output + i]))
      throw InvalidArgument("output ", i, " holds a NaN or an infinity");
  }
}

void Executor::Poll() const {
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
    results[i] = TensorAccess::IsExclusive(value) ? std::move(value) : value.Clone();
  }
}

void Executor::ReportTimes(RunMetadata& metadata) const {
  for (const std::vector<Instruction>& code : program_.frames) {
    for (const Instruction& instruction : code) {
      if (instruction.opcode != Opcode::kCall || times_[instruction.index].first == 0) continue;
      const Node& node = *instruction.call.node;
      const auto [calls, time] = times_[instruction.index];
      metadata.node_times.push_back({node.name, node.op, node.device, calls, time});
    }
  }
}

}  // namespace sluice::internal
