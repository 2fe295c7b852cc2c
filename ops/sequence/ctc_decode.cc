// The likeliest labellings of sequences of logits.
#include <algorithm>
#include <deque>
#include <map>

#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/sequence/ctc.h"

namespace sluice::internal {
namespace {

struct Labelling {
  Dims labels;
  double score = 0;
};

// Each path is a sparse tensor, so the outputs are the indices of all paths, their values, their shapes and the scores.
void DecoderShape(ShapeContext& c) {
  const PartialShape logits = c.InputOfRank(0, 3);
  c.InputOfRank(1, 1);
  if (logits.dim(0).Is(0)) throw InvalidArgument("there must be a step to decode, but 'inputs' is ", logits);
  const int paths = c.num_outputs() / 3;
  for (int path = 0; path < paths; ++path) {
    c.set_output(path, {-1, 2});
    c.set_output(paths + path, {-1});
    c.set_output(2 * paths + path, {2});
  }
  c.set_output(3 * paths, {logits.dim(1), paths});
}

// `decode` gives a labelling for each path of one sequence, at about `cycles` a logit.
void Decode(KernelContext& k, int64_t cycles, FunctionRef<std::vector<Labelling>(const Logits&, int64_t)> decode) {
  const Logits logits(k, 1, Code::kFailedPrecondition);
  const int paths = k.num_outputs() / 3;
  std::vector<std::vector<Labelling>> decoded(logits.batch());
  k.pool().ParallelFor(logits.batch(), cycles * k.input(0).dim(0) * logits.classes(), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) decoded[i] = decode(logits, i);
  });
  Tensor scores = k.Allocate(DType::kDouble, k.output_shape(3 * paths));
  for (int path = 0; path < paths; ++path) {
    Dims indices, values, shape = {logits.batch(), 0};
    for (int64_t i = 0; i < logits.batch(); ++i) {
      const auto& [labels, score] = decoded[i][path];
      for (int64_t at = 0; at < labels.size(); ++at) indices.append(Dims{i, at});
      values.append(labels);
      shape[1] = std::max<int64_t>(shape[1], labels.size());
      scores.mutable_values<double>()[i * paths + path] = score;
    }
    k.set_output(path, Tensor::Of<int64_t>(indices, {values.size(), 2}));
    SetIntOutput(k, paths + path, values);
    SetIntOutput(k, 2 * paths + path, shape);
  }
  k.set_output(3 * paths, Converted(k, scores, k.output_type(3 * paths)));
}

// The score is minus the sum of the chosen logits.
void GreedyCpu(KernelContext& k) {
  const int64_t classes = k.input(0).dim(2), given = k.attr<int64_t>("blank_index");
  if (given < -classes || given >= classes)
    throw InvalidArgument("there are ", classes, " classes, so no blank ", given);
  const int64_t blank = given < 0 ? given + classes : given;
  const bool merge = k.attr<bool>("merge_repeated");
  Decode(k, 2, [&](const Logits& logits, int64_t sequence) {
    Labelling best;
    for (int64_t t = 0, last = -1; t < logits.length(sequence); ++t) {
      const std::span<const double> x = logits.at(t, sequence);
      const int64_t label = std::ranges::max_element(x) - x.begin();
      best.score -= x[label];
      if (label != blank && !(merge && label == last)) best.labels.push_back(label);
      last = label;
    }
    return std::vector{best};
  });
}

// Keeps the likeliest prefixes, step by step. The last class is the blank.
class BeamSearch {
 public:
  explicit BeamSearch(int64_t width) : width_(width), beam_{&prefixes_.emplace_back()} {
    beam_[0]->now = {.total = 0, .ending_in_blank = 0};
  }

  void Step(std::span<const double> log_p) {
    const std::vector<Prefix*> ranked = Ranked();
    for (Prefix* prefix : ranked) prefix->before = prefix->now;
    for (Prefix* prefix : ranked) Stay(*prefix, log_p);
    std::ranges::make_heap(beam_, Likelier);
    for (Prefix* prefix : ranked) {
      if (!Qualifies(prefix->before.total)) continue;
      for (int64_t label = 0; label + 1 < std::ssize(log_p); ++label) Extend(*prefix, label, log_p[label]);
    }
  }

  std::vector<Labelling> Best(int64_t count, bool merge) const {
    if (count > std::ssize(beam_)) {
      throw InvalidArgument("top_paths is ", count, ", but the search found only ", beam_.size());
    }
    std::vector<Labelling> best;
    for (const Prefix* prefix : Ranked()) {
      if (std::ssize(best) == count) break;
      Dims& labels = best.emplace_back(Labelling{.score = prefix->now.total}).labels;
      for (; prefix->parent; prefix = prefix->parent) {
        if (!merge || prefix->label != prefix->parent->label) labels.push_back(prefix->label);
      }
      std::ranges::reverse(labels);
    }
    return best;
  }

 private:
  struct Scores {
    double total = kLogZero, ending_in_blank = kLogZero, ending_in_label = kLogZero;
  };
  struct Prefix {
    bool in_beam() const { return now.total != kLogZero; }
    // A label can follow itself only after a blank.
    double Before(int64_t next) const { return next == label ? before.ending_in_blank : before.total; }

    Prefix* parent = nullptr;
    int64_t label = -1;
    Scores before, now;
    std::map<int64_t, Prefix*> children;
  };

  static bool Likelier(const Prefix* a, const Prefix* b) { return a->now.total > b->now.total; }

  std::vector<Prefix*> Ranked() const {
    std::vector<Prefix*> ranked = beam_;
    std::ranges::stable_sort(ranked, Likelier);
    return ranked;
  }

  bool Qualifies(double score) const {
    return score > kLogZero && (std::ssize(beam_) < width_ || score > beam_.front()->now.total);
  }

  static void Stay(Prefix& prefix, std::span<const double> log_p) {
    Scores& now = prefix.now;
    if (prefix.parent) {
      if (prefix.parent->in_beam())
        now.ending_in_label = LogSum(now.ending_in_label, prefix.parent->Before(prefix.label));
      now.ending_in_label += log_p[prefix.label];
    }
    now.ending_in_blank = prefix.before.total + log_p.back();
    now.total = LogSum(now.ending_in_blank, now.ending_in_label);
    if (std::isnan(now.total)) now = {};
  }

  void Extend(Prefix& prefix, int64_t label, double log_p) {
    const auto found = prefix.children.find(label);
    Prefix* child = found == prefix.children.end() ? nullptr : found->second;
    if (child && child->in_beam()) return;
    const double score = prefix.Before(label) + log_p;
    if (!Qualifies(score)) {
      if (child) child->before = {};
      return;
    }
    if (!child) child = prefix.children[label] = &prefixes_.emplace_back(Prefix{&prefix, label});
    if (std::ssize(beam_) == width_) {
      std::ranges::pop_heap(beam_, Likelier);
      beam_.back()->now = {};
      beam_.pop_back();
    }
    child->now = {.total = score, .ending_in_label = score};
    beam_.push_back(child);
    std::ranges::push_heap(beam_, Likelier);
  }

  int64_t width_;
  std::deque<Prefix> prefixes_;
  std::vector<Prefix*> beam_;  // A heap, with the least likely first.
};

void BeamSearchCpu(KernelContext& k) {
  const int64_t width = k.attr<int64_t>("beam_width");
  Decode(k, 50 * std::min<int64_t>(width, 100), [&](const Logits& logits, int64_t sequence) {
    BeamSearch search(width);
    std::vector<double> log_p(logits.classes());
    for (int64_t t = 0; t < logits.length(sequence); ++t) {
      logits.LogSoftmax(t, sequence, log_p.data());
      search.Step(log_p);
    }
    return search.Best(k.attr<int64_t>("top_paths"), k.attr<bool>("merge_repeated"));
  });
}

}  // namespace

void RegisterCtcDecoderOps(OpRegistry& registry) {
  constexpr std::string_view kType = "T: {float, double} = float";
  Define(registry, "CTCGreedyDecoder", {"inputs: T", "sequence_length: int32"},
         {"decoded_indices: int64", "decoded_values: int64", "decoded_shape: int64", "log_probability: T"},
         {kType, "merge_repeated: bool = false", "blank_index: int = -1"})
      .Shape(DecoderShape)
      .Cpu(GreedyCpu);
  Define(registry, "CTCBeamSearchDecoder", {"inputs: T", "sequence_length: int32"},
         {"decoded_indices: top_paths * int64", "decoded_values: top_paths * int64", "decoded_shape: top_paths * int64",
          "log_probability: T"},
         {kType, "beam_width: int >= 1", "top_paths: int >= 1", "merge_repeated: bool = true"})
      .Shape(DecoderShape)
      .Cpu(BeamSearchCpu);
}

}  // namespace sluice::internal
