#include "gpu/tasks/generated.h"

#include <algorithm>
#include <cstdio>

#include "gpu/libraries/nvrtc.h"
#include "gpu/runtime/diagnosis.h"
#include "gpu/tasks/source.h"
#include "gpu/tasks/task.h"

namespace sluice::internal::gpu::task {
namespace {

// Compiling takes a few tenths of a second, which a graph that runs once would never repay.
constexpr int kUsesOfLarge = 2, kUsesOfSmall = 8;
constexpr size_t kMostForms = 1 << 14;

constexpr NvrtcHeader kHeaders[] = {
#include "gpu_task_headers.inc"
};

bool IsSetTo(std::string_view value) {
  const char* setting = std::getenv("SLUICE_GPU_COMPILE");
  return setting && setting == value;
}

int UsesToCompile(const Chain& chain) {
  if (IsSetTo("always")) return 1;
  if (IsSetTo("never")) return 0;
  return chain.threads == Chain::kThreadsOfSmall ? kUsesOfSmall : kUsesOfLarge;
}

void Interpret(Gpu& gpu, const Chain& chain) {
  Signature signature(&LaunchInterpreter, chain.tasks, chain.operand_count, chain.blocks, chain.threads);
  signature.AddBytes(BytesOf(chain));
  gpu.stream().Launch(signature,
                      [chain](cudaStream_t stream) { Check(LaunchInterpreter(stream, chain), "launch a kernel"); });
}

void RunCompiled(Gpu& gpu, const Chain& chain, CompiledKernel kernel) {
  std::string argument = BytesOf(chain);
  argument.resize((argument.size() + alignof(Operand) - 1) / alignof(Operand) * alignof(Operand));
  Signature signature(kernel, chain.blocks);
  signature.AddBytes(argument);
  gpu.stream().Launch(signature,
                      [kernel, blocks = chain.blocks, threads = chain.threads, argument = std::move(argument)](
                          cudaStream_t stream) { kernel.Launch(stream, blocks, threads, argument.data()); });
}

// The host's copy of all the memory that a chain writes.
class Written {
 public:
  Written(Gpu& gpu, const Chain& chain) : gpu_(gpu) {
    const Operand* operands = chain.operands;
    const Step* steps = chain.steps;
    for (const Extent& extent : std::span(chain.extents, chain.tasks)) {
      for (const Step& step : std::span(std::exchange(steps, steps + extent.steps), extent.steps)) {
        if (step.op == Op::kStore) Add(extent, operands[step.index]);
      }
      operands += extent.operands;
    }
  }

  void PutBack() const {
    for (const auto& [address, copy] : ranges_) gpu_.CopyIn(nullptr, copy.data(), address, copy.byte_size());
  }

  // A NaN may have any bits.
  bool operator==(const Written& other) const {
    return std::ranges::equal(ranges_, other.ranges_, [](const auto& mine, const auto& theirs) {
      const Tensor a = mine.second.Cast(DType::kFloat), b = theirs.second.Cast(DType::kFloat);
      return std::ranges::equal(a.values<float>(), b.values<float>(),
                                [](float x, float y) { return x == y || (x != x && y != y); });
    });
  }

 private:
  void Add(const Extent& extent, const Operand& operand) {
    int64_t lowest = 0, highest = 0;
    for (int axis = 0; axis < extent.rank; ++axis)
      (operand.strides[axis] < 0 ? lowest : highest) += int64_t{operand.strides[axis]} * (extent.sizes[axis] - 1);
    // What lies between a strided store's elements may be no bool.
    Tensor copy(operand.type == Type::kBool ? DType::kUInt8 : DTypeOf(operand.type), {highest - lowest + 1});
    char* address = static_cast<char*>(operand.data) + lowest * static_cast<int64_t>(SizeOf(copy.dtype()));
    gpu_.StartDownload(address, copy.mutable_data(), copy.byte_size())->Finish();
    ranges_.emplace_back(address, std::move(copy));
  }

  Gpu& gpu_;
  std::vector<std::pair<void*, Tensor>> ranges_;
};

// Runs the chain both ways, and leaves the interpreter's results.
bool RunsAlike(Gpu& gpu, const Chain& chain, CompiledKernel kernel) {
  const Written before(gpu, chain);
  RunCompiled(gpu, chain, kernel);
  const Written compiled(gpu, chain);
  before.PutBack();
  Interpret(gpu, chain);
  return compiled == Written(gpu, chain);
}

void GiveUp(const Card& card, std::string_view what) {
  if (IsSetTo("always")) throw FailedPrecondition("SLUICE_GPU_COMPILE is always, but ", what);
  static std::once_flag said;
  std::call_once(said, [&] {
    const std::string note =
        StrCat("sluice: on ", Describe(card), ", ", what, ". A slower, built-in kernel takes its place.\n");
    std::fputs(note.c_str(), stderr);
  });
}

// Runs the chain, and returns its kernel if that can be trusted.
CompiledKernel CompileAndCheck(Gpu& gpu, const Chain& chain) {
  CompiledKernel kernel;
  try {
    gpu.stream().MakeCurrent();
    kernel = CompiledKernel::Of(gpu.card(), SourceOf(chain), kHeaders, kKernelName);
  } catch (const Error& error) {
    GiveUp(gpu.card(), error.message());
  }
  if (!kernel) {
    if (IsSetTo("always")) GiveUp(gpu.card(), "NVRTC can't be loaded");
    Interpret(gpu, chain);
  } else if (!RunsAlike(gpu, chain, kernel)) {
    GiveUp(gpu.card(), "a kernel that NVRTC made gave other results than it should");
    return {};
  }
  return kernel;
}

struct Form {
  int uses_left;
  CompiledKernel kernel;
};

}  // namespace

void LaunchChain(Gpu& gpu, const Chain& chain) {
  // Sessions share them, as they share a card's context.
  static std::mutex mutex;
  static auto& forms = *new std::unordered_map<std::string, Form>;
  const std::string key = FormOf(chain) + static_cast<char>(gpu.card().number);
  std::unique_lock lock(mutex);
  auto found = forms.find(key);
  if (found == forms.end() && forms.size() < kMostForms) found = forms.emplace(key, Form{UsesToCompile(chain)}).first;
  Form* const form = found == forms.end() ? nullptr : &found->second;
  const bool is_due = form && form->uses_left > 0 && --form->uses_left == 0;
  CompiledKernel kernel = form ? form->kernel : CompiledKernel();
  lock.unlock();
  if (!is_due) return kernel ? RunCompiled(gpu, chain, kernel) : Interpret(gpu, chain);
  kernel = CompileAndCheck(gpu, chain);
  lock.lock();
  form->kernel = kernel;
}

}  // namespace sluice::internal::gpu::task
