// Non-maximum suppression. Each version of the op adds inputs to the one before.
#include <algorithm>
#include <cmath>
#include <queue>

#include "ops/common/operands.h"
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

std::vector<Candidate> Choose(std::span<const float> corners, std::span<const float> scores, const Settings& settings) {
  std::vector<Candidate> eligible, chosen;
  for (int64_t i = 0; i < std::ssize(scores); ++i) {
    if (scores[i] > settings.score_threshold) eligible.push_back({i, scores[i]});
  }
  std::priority_queue queue(std::less<Candidate>(), std::move(eligible));
  while (!queue.empty() && std::ssize(chosen) < settings.most) {
    Candidate next = queue.top();
    queue.pop();
    const Box box(&corners[4 * next.index]);
    const float before = next.score;
    bool removed = false;
    for (size_t i = chosen.size(); i > next.compared && !removed; --i) {
      const float overlap = IntersectionOverUnion(box, Box(&corners[4 * chosen[i - 1].index]));
      if (settings.sigma > 0) next.score *= std::exp(-0.5f / settings.sigma * overlap * overlap);
      removed = settings.sigma > 0 ? !(next.score > settings.score_threshold) : overlap > settings.iou_threshold;
    }
    if (removed) continue;
    next.compared = chosen.size();
    next.score == before ? chosen.push_back(next) : queue.push(next);
  }
  return chosen;
}

void SuppressionShape(ShapeContext& c) {
  const Dim count = c.InputOfRank(1, 1).dim(0);
  if (!c.input(0).CouldBe({count, 4}))
    throw InvalidArgument("the boxes must have shape ", PartialShape{count, 4}, ", but have ", c.input(0));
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
  if (!(settings.iou_threshold >= 0 && settings.iou_threshold <= 1))
    throw InvalidArgument("iou_threshold must be in [0, 1], but is ", settings.iou_threshold);
  if (!(settings.sigma >= 0)) throw InvalidArgument("soft_nms_sigma can't be negative, but is ", settings.sigma);
  const Tensor boxes = Converted(k, k.input(0), DType::kFloat), scores = Converted(k, k.input(1), DType::kFloat);
  const std::vector<Candidate> chosen = Choose(boxes.values<float>(), scores.values<float>(), settings);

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
}

}  // namespace sluice::internal
