// TopK and InTopK.
#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "ops/common/operands.h"
#include "ops/math/loops.h"
#include "ops/nn/nn.h"
#include "sluice/ops/nn.h"

namespace sluice {
namespace internal {
namespace {

void TopKShape(ShapeContext& c) {
  const PartialShape input = ShapeContext::WithRankAtLeast(c.input(0), 1);
  if (c.num_inputs() > 1) c.InputOfRank(1, 0);
  const std::optional<int64_t> k = c.num_inputs() > 1 ? c.int_scalar(1) : c.attr<int64_t>("k");
  if (k && (*k < 0 || (input.dim(-1).known() && *k > input.dim(-1).value()))) {
    throw InvalidArgument("k must be from 0 to the last dimension of the input, ", input, ", but is ", *k);
  }
  if (c.output_type(1) != DType::kInt64 && input.dim(-1).value() > int64_t{1} << (8 * SizeOf(c.output_type(1)) - 1)) {
    throw InvalidArgument("indices into ", input, " don't fit in ", c.output_type(1));
  }
  for (const int i : {0, 1}) c.set_output(i, input.WithDim(-1, k.value_or(-1)));
}

// An integer that sorts the other way from `value`, with NaN as the largest value. One sort then serves every type.
template <typename T>
uint64_t DescendingKey(T value) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if constexpr (std::is_integral_v<T>) {
    return ~(static_cast<uint64_t>(value) ^ (std::is_signed_v<T> ? kSign : 0));
  } else {
    const double wide = static_cast<double>(value) + 0.0;  // The addition makes -0 into 0.
    const auto bits = std::bit_cast<uint64_t>(wide);
    if (std::isnan(wide)) return 0;
    return bits & kSign ? bits : ~(bits | kSign);
  }
}

using Candidate = std::pair<uint64_t, int64_t>;  // A key and its index.

// Leaves the best `count` of the row in `best`, in order. Whenever twice so many are at hand, the worse half go, and
// from then on only a number that beats all of those is looked at.
template <typename T>
void FindBest(const T* row, int64_t width, int64_t count, std::vector<Candidate>& best) {
  const int64_t room = 2 * count + 16;
  best.clear();
  for (int64_t i = 0; i < std::min(room, width); ++i) best.emplace_back(DescendingKey(row[i]), i);
  for (int64_t i = std::ssize(best); std::ssize(best) > count;) {
    std::nth_element(best.begin(), best.begin() + count - 1, best.end());
    best.resize(count);
    const T bar = row[best.back().second];
    for (; i < width; ++i) {
      if (row[i] <= bar) [[likely]]
        continue;
      if (std::ssize(best) == room) break;
      best.emplace_back(DescendingKey(row[i]), i);
    }
  }
  std::sort(best.begin(), best.end());
}

void TopKCpu(KernelContext& k) {
  const Tensor input = Converted(k, k.input(0), WideType(k.input(0).dtype()));
  Tensor &values = k.output(0), indices = k.Allocate(DType::kInt64, values.shape());
  const int64_t width = input.dim(-1), count = values.dim(-1);
  k.pool().ParallelFor(count ? values.size() / count : 0, 2 * width + 100 * count, [&](int64_t begin, int64_t end) {
    std::vector<Candidate> best;
    for (int64_t r = begin; r < end; ++r) {
      Dispatch<TypeList<float, double, int32_t, int64_t, uint64_t>>(
          input.dtype(), [&]<typename T>() { FindBest(input.values<T>().data() + r * width, width, count, best); });
      const std::span<int64_t> places = indices.mutable_values<int64_t>().subspan(r * count, count);
      std::ranges::transform(best, places.begin(), &Candidate::second);
      GatherRows(values.dtype(), At(k.input(0), r * width), places, 1, MutableAt(values, r * count));
    }
  });
  k.set_output(1, Converted(k, indices, k.output_type(1)));
}

void InTopKShape(ShapeContext& c) {
  if (c.num_inputs() > 2) c.InputOfRank(2, 0);
  const PartialShape predictions = c.InputOfRank(0, 2), targets = c.InputOfRank(1, 1);
  if (!predictions.dim(0).CouldBe(targets.dim(0))) {
    throw InvalidArgument("there must be a target for each row of predictions, but the shapes are ", targets, " and ",
                          predictions);
  }
  c.set_output(0, {ShapeContext::Merge(predictions.dim(0), targets.dim(0))});
}

void InTopKCpu(KernelContext& k) {
  const int64_t count = k.num_inputs() > 2 ? k.input(2).ToInt() : k.attr<int64_t>("k"), classes = k.input(0).dim(1);
  const Dims targets = k.input(1).ToInts();
  const std::span<bool> within = k.output(0).mutable_values<bool>();
  // With a target that is no class, or a prediction that is no number, there is no saying that it is in.
  const auto is_within = [&](std::span<const float> row, int64_t target) {
    if (target < 0 || target >= classes) return false;
    constexpr int64_t kBlock = 16;  // A fixed count, which compilers vectorise even at -O2.
    const float bar = row[target];
    int64_t above = 0, at = 0;
    int odd = 0;
    const auto look = [&](int64_t size) {
      int more = 0;
      for (int64_t i = 0; i < size; ++i) {
        more += row[at + i] > bar;
        odd |= row[at + i] - row[at + i] != 0;
      }
      above += more;
    };
    for (; at + kBlock <= classes && above < count; at += kBlock) look(kBlock);
    if (above < count) look(classes - at);
    return above < count && !odd;
  };
  k.pool().ParallelFor(targets.size(), classes / 2, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      within[i] = is_within(k.input(0).values<float>().subspan(i * classes, classes), targets[i]);
  });
}

}  // namespace

void RegisterTopKOps(OpRegistry& registry) {
  const auto top_k = [&](const char* name) {
    return registry.Define(name)
        .Input("input: T")
        .Output("values: T")
        .Attr("sorted: bool = true")
        .Attr("T: realnumbertype")
        .Shape(TopKShape)
        .Cpu(TopKCpu);
  };
  top_k("TopK").Output("indices: int32").Attr("k: int >= 0");
  top_k("TopKV2")
      .Input("k: Tk")
      .Output("indices: index_type")
      .Attr("Tk: {int16, int32, int64} = int32")
      .Attr("index_type: {int16, int32, int64} = int32");
  const auto in_top_k = [&](const char* name) {
    return registry.Define(name)
        .Input("predictions: float")
        .Input("targets: T")
        .Output("precision: bool")
        .Attr("T: {int32, int64} = int32")
        .Shape(InTopKShape)
        .Cpu(InTopKCpu);
  };
  in_top_k("InTopK").Attr("k: int");
  in_top_k("InTopKV2").Input("k: T");
}

}  // namespace internal

ops::TopKResult ops::TopK(const Scope& s, const Input& input, const Input& k) {
  const Operation op = s.Add("TopKV2", {input, k});
  return {op.output(0), op.output(1)};
}

Output ops::InTopK(const Scope& s, const Input& predictions, const Input& targets, const Input& k) {
  return s.Apply("InTopKV2", {predictions, targets, k});
}

}  // namespace sluice
