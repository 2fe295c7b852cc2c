#include "session/runtime/gpu_runs.h"

#include <algorithm>
#include <set>

#include "core/variable.h"
#include "session/compiler/plan_graph.h"

namespace sluice::internal {
namespace {

// What a _Send hands to its _Recv while a tensor is on its way to the host.
struct Transfer final : Resource {
  Transfer(const Tensor& value, Allocator& host)
      : copy(TensorAccess::Allocate(host, value.dtype(), value.shape())),
        download(TensorAccess::device(value)->StartDownload(value.data(), copy.mutable_data(), value.byte_size())) {}
  std::string Describe() const override { return "a copy to the host"; }

  Tensor copy;
  std::unique_ptr<Download> download;
};

VariableState* VariableIn(const Tensor& tensor) {
  const bool is_handle = tensor.dtype() == DType::kResource && tensor.size() == 1;
  return is_handle ? dynamic_cast<VariableState*>(tensor.values<Handle>()[0].get()) : nullptr;
}

// An earlier plan may have put one elsewhere.
bool VariablesAreInPlace(const CallSite& site, const Call& call, const Tensor* slots) {
  return std::ranges::all_of(call.inputs, [&](Operand input) {
    const VariableState* variable = VariableIn(slots[input.slot]);
    return !variable || variable->device() == (call.on_gpu ? site.gpu : nullptr);
  });
}

// The plan's copies see to this, but for what is read from such a variable.
bool IsInPlace(const CallSite& site, const Call& call, int i, const Tensor& input) {
  const Device* found = TensorAccess::device(input);
  if (site.inputs[i] == Memory::kAny) return !found || found == site.gpu || call.node->def->reads_only_shapes;
  return input.size() == 0 || found == (site.inputs[i] == Memory::kGpu ? site.gpu : nullptr);
}

Tensor CopyInto(Allocator& allocator, const Tensor& value) {
  Tensor copy = TensorAccess::Allocate(allocator, value.dtype(), value.shape());
  CopyElements(value, 0, copy, 0, value.size());
  return copy;
}

// For as long as it lives, each input of a call that was out of place is a copy in the right memory.
class InputsInPlace {
 public:
  InputsInPlace(const CallSite& site, const Call& call, Tensor* slots, Allocator& host, Allocator* gpu) {
    for (int i = 0; i < std::ssize(call.inputs); ++i) {
      Tensor& input = slots[call.inputs[i].slot];
      if (IsInPlace(site, call, i, input)) continue;
      Tensor copy = CopyInto(site.inputs[i] == Memory::kGpu ? *gpu : host, input);
      originals_.emplace_back(&input, std::exchange(input, std::move(copy)));
    }
  }
  InputsInPlace(const InputsInPlace&) = delete;
  InputsInPlace& operator=(const InputsInPlace&) = delete;
  ~InputsInPlace() {
    for (auto moved = originals_.rbegin(); moved != originals_.rend(); ++moved)
      *moved->first = std::move(moved->second);
  }

 private:
  std::vector<std::pair<Tensor*, Tensor>> originals_;
};

// Another run's update would otherwise be lost, if it came between the copy of a variable and the copy back.
std::vector<std::unique_lock<std::recursive_mutex>> LockWrittenVariables(const Call& call, const Tensor* slots) {
  std::vector<std::unique_lock<std::recursive_mutex>> locks;
  if (!call.node->def->writes_variables) return locks;
  std::set<const VariableState*> variables;  // Kernels too lock them in the order of their addresses.
  for (const Operand& input : call.inputs) variables.insert(VariableIn(slots[input.slot]));
  for (const VariableState* variable : variables) {
    if (variable) locks.emplace_back(variable->mutex());
  }
  return locks;
}

// Runs a CPU kernel on copies of whatever is on a GPU, variables included, and copies back what it changed.
class Detour {
 public:
  Detour(const Call& call, const Tensor* slots, RunContext& run)
      : call_{.node = call.node,
              .kernel = &CpuKernelOf(*call.node),
              .first_output = static_cast<int>(call.inputs.size()),
              .unread_outputs = call.unread_outputs} {
    const auto locks = LockWrittenVariables(call, slots);
    for (const Operand& input : call.inputs) {
      call_.inputs.push_back({static_cast<int32_t>(slots_.size())});
      slots_.push_back(OnHost(slots[input.slot], *run.allocator));
    }
    slots_.resize(slots_.size() + call.node->outputs.size());
    CallState state;
    Execute(call_, state, slots_.data(), run);
    for (const StandIn& each : stand_ins_) {
      VariableState &original = *VariableIn(each.original), &copy = *VariableIn(each.copy);
      if (copy.version() == each.version) continue;
      if (copy.has_value()) {
        original.Assign(copy.Read());
      } else {
        original.Take();
      }
    }
  }

  Tensor TakeOutput(int i) {
    Tensor& output = slots_[call_.first_output + i];
    for (const StandIn& each : stand_ins_) {
      if (VariableIn(output) == VariableIn(each.copy)) return each.original;
    }
    return std::move(output);
  }

 private:
  struct StandIn {
    Tensor original, copy;  // Handles.
    uint64_t version;
  };

  Tensor OnHost(const Tensor& input, Allocator& host) {
    const VariableState* variable = VariableIn(input);
    if (!variable || !variable->device()) return TensorAccess::device(input) ? CopyInto(host, input) : input;
    for (const StandIn& each : stand_ins_) {
      if (VariableIn(each.original) == variable) return each.copy;
    }
    const Tensor handle =
        Tensor::Scalar(Handle::Make<VariableState>(variable->name(), variable->dtype(), variable->kind()));
    VariableState& copy = *VariableIn(handle);
    if (variable->has_value()) copy.Assign(variable->Read());
    return stand_ins_.emplace_back(StandIn{input, handle, copy.version()}).copy;
  }

  Call call_;
  std::vector<Tensor> slots_;
  std::vector<StandIn> stand_ins_;
};

}  // namespace

GpuRuns::GpuRuns(Devices& devices, std::span<Device* const> gpus, size_t memory_limit) : devices_(devices) {
  for (Device* gpu : gpus) runs_.push_back(gpu->BeginRun(memory_limit));
}

DeviceRun* GpuRuns::On(const Device* gpu) const {
  return std::ranges::find(runs_, gpu, [](const auto& run) { return run->device(); })->get();
}

void GpuRuns::Finish() {
  for (const auto& run : runs_) run->Finish();
}

void GpuRuns::Report(std::span<const std::string> names, RunMetadata& metadata) const {
  for (size_t i = 0; i < runs_.size(); ++i) {
    const auto [launches, submissions, waits] = runs_[i]->work();
    metadata.peak_bytes[names[i]] = runs_[i]->peak_bytes();
    metadata.gpu_work[names[i]] = {launches, submissions, waits};
  }
  for (const auto& [id, detour] : detours_) metadata.detours.push_back(detour);
}

void GpuRuns::Receive(const CallSite& site, const Call& call, Tensor* slots, RunContext& run) {
  const Tensor& sent = slots[call.inputs[0].slot];
  Tensor& received = slots[call.first_output];
  Device* const wanted = site.outputs[0] == Memory::kGpu ? site.gpu : nullptr;
  if (sent.dtype() != DType::kResource) {
    Allocator& allocator = wanted ? *On(wanted) : *run.allocator;
    received = TensorAccess::device(sent) == wanted ? sent : CopyInto(allocator, sent);
    return;
  }
  const auto& transfer = static_cast<const Transfer&>(*sent.scalar<Handle>().get());
  transfer.download->Finish();
  received = transfer.copy;
  for (const auto& each : runs_) each->CheckKernels();
}

void GpuRuns::Execute(const CallSite& site, const Call& call, CallState& state, Tensor* slots, RunContext& run) {
  const Node& node = *call.node;
  DeviceRun* const gpu = site.gpu ? On(site.gpu) : nullptr;
  if (gpu) gpu->owner = node.name;
  if (node.op == "_Recv") return Receive(site, call, slots, run);
  if (node.op == "_Send") {
    const Tensor& value = slots[call.inputs[0].slot];
    slots[call.first_output] =
        TensorAccess::device(value) ? Tensor::Scalar(Handle::Make<Transfer>(value, *run.allocator)) : value;
    return;
  }
  if (node.def->writes_variables) {
    for (const auto& each : runs_) each->ForgetDerived();
  }
  if (!VariablesAreInPlace(site, call, slots)) {
    const char* why = call.on_gpu ? "its variables are on different devices" : "no kernel there takes its op and types";
    return TakeDetour(site, call, slots, run, why);
  }
  Allocator* const host = run.allocator;
  try {
    const InputsInPlace inputs(site, call, slots, *host, gpu);
    if (call.on_gpu) run.allocator = gpu;
    internal::Execute(call, state, slots, run);
    run.allocator = host;
  } catch (const LeftToCpu& left) {
    run.allocator = host;
    TakeDetour(site, call, slots, run, left.why);
  }
}

void GpuRuns::TakeDetour(const CallSite& site, const Call& call, Tensor* slots, RunContext& run, std::string_view why) {
  const Node& node = *call.node;
  ++detours_.try_emplace(node.id, RunMetadata::Detour{node.name, node.op, std::string(why)}).first->second.calls;
  devices_.ReportDetour(node, why);
  Detour detour(call, slots, run);
  for (int i = 0; i < std::ssize(node.outputs); ++i) {
    Tensor output = detour.TakeOutput(i);
    const bool goes_back = output && IsPlain(output.dtype()) && site.outputs[i] == Memory::kGpu;
    slots[call.first_output + i] = goes_back ? CopyInto(*On(site.gpu), output) : std::move(output);
  }
}

}  // namespace sluice::internal
