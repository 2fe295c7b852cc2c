#include "session/compiler/placement/devices.h"

#include <algorithm>
#include <cstdio>
#include <set>

#include "distributed/world/world.h"
#include "io/text.h"
#include "session/compiler/placement/gpu_loader.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

constexpr int kMaxCpuDevices = 1024;

std::vector<Card> Select(const std::vector<Card>& all, const GpuOptions& options) {
  std::vector<Card> cards = options.cards.empty() ? all : std::vector<Card>();
  for (const int number : options.cards) {
    if (number < 0 || number >= std::ssize(all)) {
      throw InvalidArgument("there is no GPU ", number, ": CUDA numbers this machine's from 0 to ", all.size() - 1,
                            ".");
    }
    if (std::ranges::count(options.cards, number) > 1) throw InvalidArgument("GPU ", number, " is listed twice.");
    cards.push_back(all[number]);
  }
  if (options.max_cards > 0 && options.max_cards < std::ssize(cards)) cards.resize(options.max_cards);
  return cards;
}

// A launcher may show each rank only the card that is meant for it.
Card CardOfRank(const std::vector<Card>& all, const Place& place) {
  if (std::ssize(all) >= place.local_size) return all[place.local_rank];
  if (all.size() == 1 && std::getenv("CUDA_VISIBLE_DEVICES")) return all[0];
  throw InvalidArgument("this machine runs ", place.local_size, " ranks, but has ", all.size(), " GPU",
                        all.size() == 1 ? "" : "s", ". Start one rank for each, or use the CPU.");
}

// The environment reaches programs that can't set an option, such as those that use the C API.
GpuOptions WithEnvironment(GpuOptions options) {
  const auto setting = [](const char* name) { return std::string_view(std::getenv(name) ? std::getenv(name) : ""); };
  const std::string_view device = setting("SLUICE_DEVICE"), tf32 = setting("SLUICE_TF32");
  if (!device.empty() && device != "auto" && device != "gpu" && device != "cpu")
    throw InvalidArgument("SLUICE_DEVICE must be auto, gpu or cpu, but is '", device, "'");
  if (!tf32.empty() && tf32 != "0" && tf32 != "1")
    throw InvalidArgument("SLUICE_TF32 must be 0 or 1, but is '", tf32, "'");
  if (options.use == GpuOptions::Use::kIfAvailable && device == "gpu") options.use = GpuOptions::Use::kRequired;
  if (options.use == GpuOptions::Use::kIfAvailable && device == "cpu") options.use = GpuOptions::Use::kNever;
  options.allow_tf32 |= tf32 == "1";
  return options;
}

}  // namespace

bool MayWantGpu(const Node& node) {
  const bool has_floats = std::ranges::any_of(node.outputs, IsGpuFloat, &TensorInfo::dtype) ||
                          std::ranges::any_of(node.inputs, IsGpuFloat, &Output::dtype) ||
                          (node.op == "VarHandleOp" && node.def && IsGpuFloat(node.attrs.Get<DType>("dtype")));
  const auto asks_for = [&](const char* upper, const char* lower) {
    return node.device.find(upper) != std::string::npos || node.device.find(lower) != std::string::npos;
  };
  if (asks_for("GPU:", "gpu:")) return true;
  const bool is_an_end =
      node.op == "Const" || node.Is(Trait::kPlaceholder) || node.op == "_Feed" || node.op == "_Fetch";
  return has_floats && !is_an_end && !asks_for("CPU:", "cpu:");
}

Devices::Devices(const SessionOptions& options, const Graph& graph, CardCheck check)
    : cpus_(options.cpu_devices), options_(WithEnvironment(options.gpu)), check_(check) {
  if (cpus_ < 1 || cpus_ > kMaxCpuDevices) {
    throw InvalidArgument("a session has from 1 to ", kMaxCpuDevices, " CPU devices, not ", cpus_);
  }
  if (!(options_.memory_fraction > 0 && options_.memory_fraction <= 1)) {
    throw InvalidArgument("the GPU's memory fraction must be above 0 and at most 1, not ", options_.memory_fraction);
  }
  using enum GpuOptions::Use;
  started_ = options_.use == kNever || (options_.use == kIfAvailable && !SeemsToHaveGpu());
  if (started_) return;
  const auto wants_gpu = [](Operation op) { return MayWantGpu(NodeOf(op)); };
  const bool has_asked = !options_.cards.empty() || options_.reserve_memory;
  if (options_.use == kRequired || (has_asked && std::ranges::any_of(graph.operations(), wants_gpu))) Start();
}

// Ranks must all make one plan, whatever their feeds and cores.
bool Devices::WeighsCosts() const {
  return options_.use == GpuOptions::Use::kIfAvailable && World::Get().place().size == 1;
}

bool Devices::MayHaveGpus() {
  const std::lock_guard guard(mutex_);
  return !started_ || !cards_.empty();
}

void Devices::Say(const std::string& why) const {
  if (options_.on_fallback) return options_.on_fallback(why);
  // A server may open a session for each request.
  static std::mutex mutex;
  static auto& said = *new std::set<std::string>;
  const std::lock_guard guard(mutex);
  if (said.insert(why).second)
    std::fputs(StrCat("sluice is using the CPU, since ", Printable(why), '\n').c_str(), stderr);
}

void Devices::ReportDetour(const Node& node, std::string_view why) {
  std::call_once(reported_detour_, [&] {
    Say(StrCat(node.Describe(), " can't run on the GPU: ", why, ". Each run copies its tensors to the host and back, ",
               "so the CPU alone may be quicker. A run's metadata lists all such nodes."));
  });
}

int Devices::IndexOf(const std::string& name) { return std::atoi(name.c_str() + name.rfind(':') + 1); }

void Devices::Start() {
  try {
    const std::vector<Card> all = FindCards();
    const Place& place = World::Get().place();
    cards_ = options_.cards.empty() && place.size > 1 ? std::vector{CardOfRank(all, place)} : Select(all, options_);
    module_ = &LoadGpuModule();
    gpus_.resize(cards_.size());
    if (options_.cards.empty())
      default_gpu_ = static_cast<int>(std::ranges::max_element(cards_, {}, &Card::free_bytes) - cards_.begin());
    Gpu(default_gpu_);
  } catch (const Error& error) {
    cards_.clear();
    if (options_.use == GpuOptions::Use::kRequired || error.code() == Code::kInvalidArgument) {
      throw error.WithContext("can't use a GPU");
    }
    Say(std::string(error.message()));
  }
  started_ = true;
}

int Devices::gpus() {
  const std::lock_guard guard(mutex_);
  if (!started_) Start();
  return static_cast<int>(cards_.size());
}

std::vector<std::string> Devices::Names() {
  std::vector<std::string> names;
  for (int i = 0, count = cpus_ + gpus(); i < count; ++i) names.push_back(i < cpus_ ? CpuName(i) : GpuName(i - cpus_));
  return names;
}

Device& Devices::Gpu(int index) {
  const std::lock_guard guard(mutex_);
  if (gpus_[index]) return *gpus_[index];
  if (check_) check_(cards_[index], options_);
  gpus_[index] = module_->Open(cards_[index], options_);
  return *gpus_[index];
}

Tensor Devices::Upload(const Node& constant) {
  constexpr size_t kWorthSharing = 1024;
  const Tensor& value = constant.attrs.Get<Tensor>("value");
  Device& gpu = Gpu(IndexOf(constant.device));
  const auto upload = [&] { return CopyTo(&gpu, value, StrCat("constant '", constant.name, "'")); };
  if (value.byte_size() < kWorthSharing) return upload();
  const std::lock_guard guard(mutex_);
  const std::tuple key(value.data(), value.byte_size(), value.dtype(), &gpu);
  auto found = constants_.find(key);
  if (found == constants_.end()) found = constants_.emplace(key, Uploaded{value, upload()}).first;
  return found->second.copy.Reshaped(value.shape());
}

void Devices::DropUnusedConstants() {
  const std::lock_guard guard(mutex_);
  std::erase_if(constants_, [](const auto& entry) { return TensorAccess::IsExclusive(entry.second.copy); });
}

}  // namespace sluice::internal
