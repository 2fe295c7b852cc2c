// Non-maximum suppression. Each version of the op adds inputs to the one before.
#include <algorithm>
#include <cmath>
#include <queue>

#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/image/parts.h"

namespace sluice::internal {
namespace {

// Two opposite corners, given in either order.
struct Box {
  explicit Box(const float* c)
      : top(std::min(c[0], c[2])),
        left(std::min(c[1], c[3])),
        bottom(std::max(c[0], c[2])),
        right(std::max(c[1], c[3])) {}

  float area() const { return (bottom - top) * (right - left); }

  float top, left, bottom, right;
};

float IntersectionOverUnion(const Box& a, const Box& b) {
  if (a.area() <= 0 || b.area() <= 0) return 0;
  const float shared = std::max(std::min(a.bottom, b.bottom) - std::max(a.top, b.top), 0.f) *
                       std::max(std::min(a.right, b.right) - std::max(a.left, b.left), 0.f);
  return shared / (a.area() + b.area() - shared);
}

struct Candidate {
  // The best is the greatest, and of equal scores, the first.
  bool operator<(const Candidate& other) const {
    return score == other.score ? index > other.index : score < other.score;
  }

  int64_t index;
  float score;
  size_t compared = 0;  // How many of the chosen boxes its score allows for.
};

struct Settings {
  int64_t most;
  float iou_threshold, score_threshold, sigma;  // With a sigma, an overlap lowers a box's score and doesn't remove it.
};

template <typename Overlap>
std::vector<Candidate> Choose(std::span<const float> scores, const Settings& settings, Overlap overlap_of) {
  std::vector<Candidate> eligible, chosen;
  for (int64_t i = 0; i < std::ssize(scores); ++i) {
    if (scores[i] > settings.score_threshold) eligible.push_back({i, scores[i]});
  }
  std::priority_queue queue(std::less<Candidate>(), std::move(eligible));
  while (!queue.empty() && std::ssize(chosen) < settings.most) {
    Candidate next = queue.top();
    queue.pop();
    const float before = next.score;
    bool removed = false;
    for (size_t i = chosen.size(); i > next.compared && !removed; --i) {
      const float overlap = overlap_of(next.index, chosen[i - 1].index);
      if (settings.sigma > 0) next.score *= std::exp(-0.5f / settings.sigma * overlap * overlap);
      removed = settings.sigma > 0 ? !(next.score > settings.score_threshold) : overlap > settings.iou_threshold;
    }
    if (removed) continue;
    next.compared = chosen.size();
    if (next.score == before) {
      chosen.push_back(next);
    } else {
      queue.push(next);
    }
  }
  return chosen;
}

// The corners of one box are `stride` floats from those of the next.
std::vector<Candidate> ChooseBoxes(const float* corners, int64_t stride, std::span<const float> scores,
                                   const Settings& settings) {
  return Choose(scores, settings, [&](int64_t a, int64_t b) {
    return IntersectionOverUnion(Box(corners + a * stride), Box(corners + b * stride));
  });
}

void CheckIouThreshold(float threshold) {
  if (!(threshold >= 0 && threshold <= 1)) throw InvalidArgument("iou_threshold must be in [0, 1], but is ", threshold);
}

void SuppressionShape(ShapeContext& c) {
  const Dim count = c.InputOfRank(1, 1).dim(0);
  const PartialShape boxes = {count, c.op().ends_with("Overlaps") ? count : 4};
  if (!c.input(0).CouldBe(boxes)) throw InvalidArgument("the boxes must have shape ", boxes, ", but have ", c.input(0));
  for (int i = 2; i < c.num_inputs(); ++i) c.InputOfRank(i, 0);
  const std::optional<int64_t> most = c.int_scalar(2);
  if (most && *most < 0) throw InvalidArgument("max_output_size can't be negative, but is ", *most);
  const Dim length = c.attrs().GetOr<bool>("pad_to_max_output_size", false) ? most.value_or(-1) : -1;
  for (int i = 0; i < c.num_outputs(); ++i)
    c.set_output(i, i > 0 && i == c.num_outputs() - 1 ? PartialShape() : PartialShape{length});
}

void SuppressionCpu(KernelContext& k) {
  const auto number = [&](int i, float otherwise) {
    return i < k.num_inputs() ? k.input(i).Cast(DType::kFloat).scalar<float>() : otherwise;
  };
  const Settings settings{k.input(2).ToInt(), number(3, k.attrs().GetOr<float>("iou_threshold", 0)),
                          number(4, std::numeric_limits<float>::lowest()), number(5, 0)};
  CheckIouThreshold(settings.iou_threshold);
  if (!(settings.sigma >= 0)) throw InvalidArgument("soft_nms_sigma can't be negative, but is ", settings.sigma);
  const Tensor boxes = Converted(k, k.input(0), DType::kFloat), scores = Converted(k, k.input(1), DType::kFloat);
  const std::vector<Candidate> chosen = ChooseBoxes(boxes.values<float>().data(), 4, scores.values<float>(), settings);

  const Shape shape = {k.attrs().GetOr<bool>("pad_to_max_output_size", false) ? settings.most : std::ssize(chosen)};
  FillWithZeros(k.output(0, shape), k.pool());
  std::ranges::transform(chosen, k.output(0).mutable_values<int32_t>().begin(), &Candidate::index);
  if (k.num_outputs() > 1)
    k.output(k.num_outputs() - 1).mutable_values<int32_t>()[0] = static_cast<int32_t>(chosen.size());
  if (k.num_outputs() > 2) {
    Tensor kept = Tensor::Zeros(DType::kFloat, shape);
    std::ranges::transform(chosen, kept.mutable_values<float>().begin(), &Candidate::score);
    k.set_output(1, kept.Cast(k.output_type(1)));
  }
}

void WithOverlapsCpu(KernelContext& k) {
  const std::span<const float> overlaps = k.input(0).values<float>(), scores = k.input(1).values<float>();
  const Settings settings{k.input(2).ToInt(), k.input(3).scalar<float>(), k.input(4).scalar<float>(), 0};
  const std::vector<Candidate> chosen =
      Choose(scores, settings, [&](int64_t a, int64_t b) { return overlaps[a * scores.size() + b]; });
  std::ranges::transform(chosen, k.output(0, {std::ssize(chosen)}).mutable_values<int32_t>().begin(),
                         &Candidate::index);
}

// The boxes are [batch, count, 1 or classes, 4], and the scores [batch, count, classes].
void CombinedShape(ShapeContext& c) {
  const PartialShape scores = c.InputOfRank(1, 3),
                     boxes = c.Merge(c.InputOfRank(0, 4), scores.WithDim(2, {}).Concat({4}));
  if (!boxes.dim(2).CouldBe(1)) c.Merge(boxes.dim(2), scores.dim(2));
  for (int i = 2; i < c.num_inputs(); ++i) c.InputOfRank(i, 0);
  const std::optional<int64_t> each = c.int_scalar(2), total = c.int_scalar(3);
  if (each.value_or(1) < 1 || total.value_or(1) < 1)
    throw InvalidArgument("the greatest numbers of boxes must be positive");
  Dim kept = total.value_or(-1);
  if (c.attr<bool>("pad_per_class")) kept = std::min(kept.value(), (scores.dim(2) * each.value_or(-1)).value());
  c.set_output(0, {boxes.dim(0), kept, 4});
  for (const int i : {1, 2}) c.set_output(i, {boxes.dim(0), kept});
  c.set_output(3, {boxes.dim(0)});
}

// Suppresses within each class of each image, and then keeps the best of all the classes.
void CombinedCpu(KernelContext& k) {
  const Tensor &boxes = k.input(0), &scores = k.input(1);
  const Settings settings{k.input(2).ToInt(), k.input(4).scalar<float>(), k.input(5).scalar<float>(), 0};
  CheckIouThreshold(settings.iou_threshold);
  const int64_t images = scores.dim(0), count = scores.dim(1), classes = scores.dim(2), stride = 4 * boxes.dim(2);
  const auto first_box = [&](int64_t image, int64_t label) {
    return boxes.values<float>().data() + image * count * stride + 4 * label % stride;
  };
  for (int i = 0; i < k.num_outputs(); ++i) FillWithZeros(k.output(i), k.pool());
  if (scores.size() == 0) return;
  std::vector<std::vector<Candidate>> chosen(images * classes);
  k.pool().ParallelFor(images * classes, 20 * count, [&](int64_t begin, int64_t end) {
    std::vector<float> column(count);
    for (int64_t task = begin; task < end; ++task) {
      const float* first = &scores.values<float>()[task / classes * count * classes + task % classes];
      for (int64_t i = 0; i < count; ++i) column[i] = first[i * classes];
      chosen[task] = ChooseBoxes(first_box(task / classes, task % classes), stride, column, settings);
    }
  });

  const int64_t most = k.output_shape(1).dim(1);
  for (int64_t image = 0; image < images; ++image) {
    std::vector<std::pair<Candidate, int64_t>> best;
    for (int64_t label = 0; label < classes; ++label) {
      for (const Candidate& candidate : chosen[image * classes + label]) best.emplace_back(candidate, label);
    }
    std::ranges::stable_sort(best, std::greater(), [](const auto& entry) { return entry.first.score; });
    best.resize(std::min(most, std::ssize(best)));
    k.output(3).mutable_values<int32_t>()[image] = static_cast<int32_t>(best.size());
    for (int64_t at = image * most; const auto& [candidate, label] : best) {
      std::copy_n(first_box(image, label) + candidate.index * stride, 4, &k.output(0).mutable_values<float>()[4 * at]);
      k.output(1).mutable_values<float>()[at] = candidate.score;
      k.output(2).mutable_values<float>()[at++] = static_cast<float>(label);
    }
  }
  if (!k.attr<bool>("clip_boxes")) return;
  for (float& corner : k.output(0).mutable_values<float>()) corner = std::clamp(corner, 0.f, 1.f);
}

}  // namespace

void RegisterSuppressionOps(OpRegistry& registry) {
  constexpr std::string_view kScores = "T: {half, float} = float", kPad = "pad_to_max_output_size: bool = false";
  const auto define = [&](std::string_view op, std::string_view type) {
    return registry.Define(op)
        .Input(StrCat("boxes: ", type))
        .Input(StrCat("scores: ", type))
        .Input("max_output_size: int32")
        .Output("selected_indices: int32")
        .Shape(SuppressionShape)
        .Cpu(SuppressionCpu);
  };
  define("NonMaxSuppression", "float").Attr("iou_threshold: float = 0.5");
  define("NonMaxSuppressionV2", "T")
      .Input("iou_threshold: T_threshold")
      .Attr(kScores)
      .Attr("T_threshold: {half, float} = float");
  registry.DefineLike("NonMaxSuppressionV3", "NonMaxSuppressionV2").Input("score_threshold: T_threshold");
  registry.DefineLike("NonMaxSuppressionV4", "NonMaxSuppressionV3").Output("valid_outputs: int32").Attr(kPad);
  define("NonMaxSuppressionV5", "T")
      .Input("iou_threshold: T")
      .Input("score_threshold: T")
      .Input("soft_nms_sigma: T")
      .Output("selected_scores: T")
      .Output("valid_outputs: int32")
      .Attr(kScores)
      .Attr(kPad);
  Define(registry, "NonMaxSuppressionWithOverlaps",
         {"overlaps: float", "scores: float", "max_output_size: int32", "overlap_threshold: float",
          "score_threshold: float"},
         {"selected_indices: int32"})
      .Shape(SuppressionShape)
      .Cpu(WithOverlapsCpu);
  Define(registry, "CombinedNonMaxSuppression",
         {"boxes: float", "scores: float", "max_output_size_per_class: int32", "max_total_size: int32",
          "iou_threshold: float", "score_threshold: float"},
         {"nmsed_boxes: float", "nmsed_scores: float", "nmsed_classes: float", "valid_detections: int32"},
         {"pad_per_class: bool = false", "clip_boxes: bool = true"})
      .Shape(CombinedShape)
      .Cpu(CombinedCpu);
}

}  // namespace sluice::internal
