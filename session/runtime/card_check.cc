#include "session/runtime/card_check.h"

#include <cmath>
#include <random>
#include <set>

#include "io/cache.h"
#include "session/compiler/placement/gpu_loader.h"
#include "session/runtime/session_impl.h"
#include "sluice/ops.h"

namespace sluice::internal {
namespace {

constexpr std::string_view kCacheFolder = "cards";
// The last of these replays what the one before it has captured.
constexpr int kRuns = 4;

class Trials {
 public:
  Trials() {
    const Output x = Fed({2, 9, 8, 8}), filter = Fed({3, 3, 8, 16}), dy = Fed({2, 9, 8, 16}), vector = Fed({16});
    const Output matrix = Fed({24, 16});
    const Attrs window = {{"strides", Dims{1, 1, 1, 1}}, {"padding", "SAME"}};
    const auto sizes_of = [](Output tensor) { return Tensor::OfInts(DType::kInt32, tensor.shape().dims()); };
    Add("a matrix product", ops::MatMul(s_, matrix, Fed({16, 16})) + vector);
    const Output images = s_.Apply("Conv2D", {x, filter}, window) + vector;
    Add("a convolution", images);
    Add("a convolution's gradient", s_.Apply("Conv2DBackpropInput", {sizes_of(x), filter, dy}, window));
    Add("a filter's gradient", s_.Apply("Conv2DBackpropFilter", {x, sizes_of(filter), dy}, window));
    Add("pooling", s_.Apply("MaxPool", {images}, Attrs(window).Set("ksize", Dims{1, 3, 3, 1})));
    Add("a batch norm", s_.Add("FusedBatchNorm", {images, vector, vector, vector, vector}).output(0));
    Add("a softmax", s_.Apply("Softmax", {matrix}));
    Add("a sort", s_.Add("TopKV2", {matrix, 16}).output(0));
  }

  // Returns whether the card did all of the work itself.
  bool Run(const Card& card, const GpuOptions& asked) const {
    const GpuOptions on_card = {.use = GpuOptions::Use::kRequired,
                                .cards = {card.number},
                                .allow_tf32 = asked.allow_tf32,
                                .on_fallback = [](const std::string&) {}};
    SessionImpl cpu(s_.graph(), {.threads = 1, .gpu = {.use = GpuOptions::Use::kNever}}, nullptr);
    SessionImpl gpu(s_.graph(), {.threads = 1, .gpu = on_card}, nullptr);
    RunMetadata metadata;
    const std::vector<Tensor> wanted = Results(cpu, metadata);
    for (int run = 0; run < kRuns; ++run) {
      const std::vector<Tensor> found = ResultsOfCard(gpu, card, metadata);
      for (size_t i = 0; i < found.size(); ++i) {
        if (!IsClose(found[i], wanted[i], asked.allow_tf32 ? 1e-2F : 1e-4F))
          throw Failure(card, StrCat(names_[i], " came out wrong"));
      }
    }
    return metadata.detours.empty();
  }

 private:
  static Error Failure(const Card& card, std::string_view what) {
    return FailedPrecondition("GPU ", card.number, " (", card.name, ") failed its self-check: ", what, ". Its driver, ",
                              "cuBLAS or cuDNN may not support it: `sluice doctor` gives their versions.");
  }

  static bool IsClose(const Tensor& found, const Tensor& wanted, float tolerance) {
    float largest = 0;
    for (const float x : wanted.values<float>()) largest = std::max(largest, std::abs(x));
    return std::ranges::equal(found.values<float>(), wanted.values<float>(),
                              [&](float a, float b) { return std::abs(a - b) <= tolerance * largest; });
  }

  Output Fed(const Shape& shape) {
    Tensor& value = values_.emplace_back(DType::kFloat, shape);
    for (float& x : value.mutable_values<float>()) x = std::uniform_real_distribution<float>(-1, 1)(random_);
    return feeds_.emplace_back(ops::Placeholder(s_, DType::kFloat, shape));
  }

  void Add(std::string_view name, Output result) {
    names_.push_back(name);
    fetches_.push_back(result);
  }

  std::vector<Tensor> Results(SessionImpl& session, RunMetadata& metadata) const {
    std::vector<const Tensor*> values;
    for (const Tensor& value : values_) values.push_back(&value);
    std::vector<Tensor> results(fetches_.size());
    session.Run(Request{feeds_, fetches_}, values, results, {.metadata = &metadata});
    return results;
  }

  std::vector<Tensor> ResultsOfCard(SessionImpl& session, const Card& card, RunMetadata& metadata) const {
    try {
      return Results(session, metadata);
    } catch (const Error& error) {
      if (error.code() == Code::kResourceExhausted) throw;
      throw Failure(card, error.message());
    }
  }

  Scope s_;
  std::minstd_rand random_;
  std::vector<Output> feeds_, fetches_;
  std::vector<Tensor> values_;
  std::vector<std::string_view> names_;
};

}  // namespace

void CheckCard(const Card& card, const GpuOptions& options) {
  static std::mutex mutex;
  static auto& passed = *new std::set<std::string>;  // For a process that can write no cache.
  const GpuModule& module = LoadGpuModule();
  const std::string key = StrCat(module.Identity(card), '\n', LibraryStamp(reinterpret_cast<const void*>(&FindCards)),
                                 options.allow_tf32 ? "\nTF32" : "");
  const std::lock_guard guard(mutex);
  if (passed.contains(key) || ReadCached(kCacheFolder, key)) return;
  const auto opened = module.Open(card, {});  // A card that can't be opened has its own messages.
  // What a library refuses is safe, since the CPU takes it and says so. But it has not been checked.
  if (!Trials().Run(card, options)) return;
  passed.insert(key);
  WriteCached(kCacheFolder, key, "passed");
}

}  // namespace sluice::internal
