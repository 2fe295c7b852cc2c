// Candidate samplers, which choose the classes that a sampled softmax or a noise-contrastive loss looks at.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>
#include <unordered_set>

#include "ops/common/operands.h"
#include "ops/random/draws.h"
#include "ops/random/parts.h"

namespace sluice::internal {
namespace {

struct UniformClasses {
  explicit UniformClasses(const Attrs& attrs) : count(attrs.Get<int64_t>("range_max")) {}

  int64_t Draw(Draws& draws) const { return static_cast<int64_t>(draws.Below<uint64_t>(count)); }
  double Probability(int64_t) const { return 1 / static_cast<double>(count); }

  int64_t count, possible = count;
};

// Zipf's law, for classes in order of falling frequency.
struct LogUniformClasses {
  explicit LogUniformClasses(const Attrs& attrs) : count(attrs.Get<int64_t>("range_max")) {}

  int64_t Draw(Draws& draws) const { return (static_cast<int64_t>(std::exp(draws.Double() * log_count)) - 1) % count; }
  double Probability(int64_t id) const { return std::log1p(1 / (static_cast<double>(id) + 1)) / log_count; }

  int64_t count, possible = count;
  double log_count = std::log1p(static_cast<double>(count));
};

// Given weights, drawn by Walker's alias method: each class has an equal slot, of which it lends part to one other.
class UnigramClasses {
 public:
  explicit UnigramClasses(const Attrs& attrs) {
    if (!attrs.Get<std::string>("vocab_file").empty() || attrs.Get<int64_t>("num_shards") != 1) {
      throw Unimplemented("give the counts as 'unigrams', in one shard, and not as a 'vocab_file'");
    }
    const auto& unigrams = attrs.Get<std::vector<float>>("unigrams");
    const int64_t reserved = attrs.Get<int64_t>("num_reserved_ids"), count = attrs.Get<int64_t>("range_max");
    if (reserved < 0 || reserved > INT32_MAX || count != reserved + std::ssize(unigrams)) {
      throw InvalidArgument("'range_max' is ", count, ", but there are ", reserved, " reserved ids and ",
                            unigrams.size(), " unigrams");
    }
    weights_.resize(reserved);
    for (const float unigram : unigrams) weights_.push_back(std::pow(unigram, attrs.Get<float>("distortion")));
    total_ = std::accumulate(weights_.begin(), weights_.end(), 0.0);
    if (!std::isfinite(total_) || total_ <= 0 || std::ranges::min(weights_) < 0) {
      throw InvalidArgument("the unigrams must be finite, not negative, and not all 0");
    }
    // Waiting to draw a class that is rarer than this would look like a hang.
    const double least = total_ / static_cast<double>(count) * 1e-6;
    possible = std::ranges::count_if(weights_, [&](float weight) { return weight > least; });
    FillSlots();
  }

  int64_t Draw(Draws& draws) const {
    const float chance = draws.Float();
    const uint32_t slot = draws.Below(static_cast<uint32_t>(slots_.size()));
    return chance < static_cast<float>(slots_[slot].own) ? slot : slots_[slot].other;
  }
  double Probability(int64_t id) const { return id >= 0 && id < std::ssize(weights_) ? weights_[id] / total_ : 0; }

  int64_t possible;

 private:
  struct Slot {
    double own;
    int64_t other;
  };

  void FillSlots() {
    std::vector<int64_t> light, heavy;
    const auto file = [&](int64_t id) {
      std::vector<int64_t>& pile = slots_[id].own < 1 ? light : heavy;
      pile.push_back(id);
    };
    for (int64_t id = 0; id < std::ssize(weights_); ++id) {
      slots_.push_back({weights_[id] * static_cast<float>(weights_.size()) / total_, id});
      file(id);
    }
    while (!light.empty() && !heavy.empty()) {
      Slot& lender = slots_[light.back()];
      lender.other = heavy.back();
      light.pop_back();
      heavy.pop_back();
      slots_[lender.other].own -= 1 - lender.own;
      file(lender.other);
    }
  }

  std::vector<float> weights_;
  double total_;
  std::vector<Slot> slots_;
};

PartialShape TrueClasses(ShapeContext& c) { return c.Merge(c.InputOfRank(0, 2), {-1, c.attr<int64_t>("num_true")}); }

void SamplerShape(ShapeContext& c) {
  for (const int i : {0, 2}) c.set_output(i, {c.attr<int64_t>("num_sampled")});
  c.set_output(1, TrueClasses(c));
}

void CheckTrueClasses(KernelContext& k) {
  Indices(k, 0).CheckBelow(k.attrs().GetOr("range_max", k.attr<int64_t>("num_sampled")), "true_classes");
}

// The other outputs tell how often each true and sampled class is expected among the samples.
template <typename Classes>
void SamplerCpu(KernelContext& k) {
  CheckTrueClasses(k);
  constexpr int64_t kBlocksForEach = 512;
  const Classes& classes = k.Memo([&] { return Classes(k.attrs()); });
  const std::span<int64_t> sampled = k.output(0).mutable_values<int64_t>();
  const bool unique = k.attr<bool>("unique");
  if (unique && std::ssize(sampled) > classes.possible) {
    throw InvalidArgument("can't draw ", sampled.size(), " different classes from ", classes.possible);
  }
  Draws draws(Reserve(k, sampled.size() * kBlocksForEach));
  std::unordered_set<int64_t> seen;
  double tries = 0;
  for (size_t count = 0; count < sampled.size(); ++tries) {
    sampled[count] = classes.Draw(draws);
    count += !unique || seen.insert(sampled[count]).second;
  }
  const auto expected = [&](int64_t id) {
    const double p = classes.Probability(id);
    return tries == static_cast<double>(sampled.size()) ? p * tries : -std::expm1(tries * std::log1p(-p));
  };
  std::ranges::transform(k.input(0).values<int64_t>(), k.output(1).mutable_values<float>().begin(), expected);
  std::ranges::transform(sampled, k.output(2).mutable_values<float>().begin(), expected);
}

void AllCpu(KernelContext& k) {
  CheckTrueClasses(k);
  const std::span<int64_t> sampled = k.output(0).mutable_values<int64_t>();
  std::iota(sampled.begin(), sampled.end(), 0);
  for (const int i : {1, 2}) FillWith(Tensor::Scalar(1.f), k.output(i), k.pool());
}

void HitsShape(ShapeContext& c) {
  TrueClasses(c);
  c.InputOfRank(1, 1);
  for (int i = 0; i < c.num_outputs(); ++i) c.set_output(i, {-1});
}

// Finds the candidates that are true classes, and gives each a weight that removes it when added to its logit.
void HitsCpu(KernelContext& k) {
  std::unordered_map<int64_t, int64_t> places;
  for (int64_t place = 0; const int64_t id : k.input(1).values<int64_t>()) places[id] = place++;
  Dims rows, hits;
  for (int64_t i = 0; i < k.input(0).size(); ++i) {
    const auto found = places.find(k.input(0).values<int64_t>()[i]);
    if (found == places.end()) continue;
    rows.push_back(i / k.input(0).dim(1));
    hits.push_back(found->second);
  }
  SetIntOutput(k, 0, rows);
  SetIntOutput(k, 1, hits);
  FillWith(Tensor::Scalar(std::numeric_limits<float>::lowest()), k.output(2, {hits.size()}), k.pool());
}

}  // namespace

void RegisterCandidateOps(OpRegistry& registry) {
  Seeded(Define(registry, "AllCandidateSampler", {"true_classes: int64"},
                {"sampled_candidates: int64", "true_expected_count: float", "sampled_expected_count: float"},
                {"num_true: int >= 1", "num_sampled: int >= 1", "unique: bool"}))
      .Shape(SamplerShape)
      .Cpu(AllCpu);
  registry.DefineLike("UniformCandidateSampler", "AllCandidateSampler")
      .Attr("range_max: int >= 1")
      .Cpu(SamplerCpu<UniformClasses>);
  registry.DefineLike("LogUniformCandidateSampler", "UniformCandidateSampler").Cpu(SamplerCpu<LogUniformClasses>);
  registry.DefineLike("FixedUnigramCandidateSampler", "UniformCandidateSampler")
      .Attr("unigrams: list(float) = []")
      .Attr("vocab_file: string = ''")
      .Attr("distortion: float = 1")
      .Attr("num_reserved_ids: int = 0")
      .Attr("num_shards: int = 1")
      .Attr("shard: int = 0")
      .Cpu(SamplerCpu<UnigramClasses>);
  Define(registry, "ComputeAccidentalHits", {"true_classes: int64", "sampled_candidates: int64"},
         {"indices: int32", "ids: int64", "weights: float"}, {"num_true: int", "seed: int = 0", "seed2: int = 0"})
      .Shape(HitsShape)
      .Cpu(HitsCpu);
}

}  // namespace sluice::internal
