#include "ops/nn/regions.h"

#include <algorithm>
#include <bit>

#include "core/copy.h"
#include "ops/common/in_groups.h"
#include "ops/common/operands.h"
#include "ops/math/loops.h"

namespace sluice::internal {
namespace {

using WorkingTypes = TypeList<float, double, int64_t>;

PoolRegions::Spans WindowSpans(const Attrs& attrs, const Shape& input) {
  const Sliding sliding(attrs, input.rank());
  PoolRegions::Spans spans;
  int axis = 0;
  for (const Window& window : sliding.Resolve(input, sliding.Spatial("ksize"))) {
    for (int64_t o = 0; o < window.output; ++o) {
      spans[axis].push_back({window.Input(o, window.Taps(o).begin), window.Input(o, window.Taps(o).end)});
    }
    ++axis;
  }
  return spans;
}

void AddToTies(const float* x, const float* maxima, const float* dy, float* __restrict dx, int64_t count) {
  ForEachInGroups(count, [=](int64_t i) {
    const uint32_t mask = -static_cast<uint32_t>(std::abs(x[i] - maxima[i]) < 1e-5f);  // A branch would be a toss-up.
    dx[i] += std::bit_cast<float>(std::bit_cast<uint32_t>(dy[i]) & mask);
  });
}

bool Overlap(const std::vector<Range>& spans) {
  return std::ranges::adjacent_find(spans, [](Range a, Range b) { return b.begin < a.end; }) != spans.end();
}

}  // namespace

PoolRegions::PoolRegions(KernelContext& k, const Shape& input, Spans spans)
    : k_(k),
      input_{input.dim(0), input.rank() == 5 ? input.dim(1) : 1, input.dim(-3), input.dim(-2), input.dim(-1)},
      spans_(std::move(spans)) {}

PoolRegions::PoolRegions(KernelContext& k, const Shape& input) : PoolRegions(k, input, WindowSpans(k.attrs(), input)) {}

void PoolRegions::ForEach(bool scatters, FunctionRef<void(int64_t, std::span<const int64_t>)> visit) const {
  if (input_.size() == 0) return;
  const Dims strides = input_.strides();
  scatters &= Overlap(spans_[0]) || Overlap(spans_[1]);
  const int64_t depth = std::ssize(spans_[0]), height = std::ssize(spans_[1]), width = std::ssize(spans_[2]);
  const int64_t rows_each = scatters ? depth * height : 1, items = input_.dim(0) * (scatters ? 1 : depth * height);
  k_.pool().ParallelFor(items, rows_each * width * (100 + 4 * strides[3]), [&](int64_t begin, int64_t end) {
    std::vector<int64_t> inputs;
    for (int64_t row = begin * rows_each; row < end * rows_each; ++row) {
      const int64_t image = row / (depth * height) * strides[0];
      const Range zs = spans_[0][row / height % depth], ys = spans_[1][row % height];
      for (int64_t column = 0; column < width; ++column) {
        const Range xs = spans_[2][column];
        inputs.clear();
        for (int64_t z = zs.begin; z < zs.end; ++z) {
          for (int64_t y = ys.begin; y < ys.end; ++y) {
            for (int64_t x = xs.begin; x < xs.end; ++x)
              inputs.push_back(image + z * strides[1] + y * strides[2] + x * strides[3]);
          }
        }
        visit((row * width + column) * strides[3], inputs);
      }
    }
  });
}

void PoolRegions::Reduce(std::string_view op, const Tensor& x, Tensor& y) const {
  const ElementFunction combine = ElementFunction::Of(op, x.dtype());
  ForEach(false, [&](int64_t output, std::span<const int64_t> inputs) {
    CopyElements(x, inputs[0], y, output, x.dim(-1));
    for (const int64_t input : inputs.subspan(1)) combine(At(y, output), At(x, input), MutableAt(y, output), x.dim(-1));
  });
}

void PoolRegions::DivideByCounts(const Tensor& sums, Tensor& means) const {
  const ElementFunction divide = ElementFunction::Of("Div", sums.dtype());
  ForEach(false, [&](int64_t output, std::span<const int64_t> inputs) {
    const Tensor count = Tensor::Scalar<int64_t>(std::ssize(inputs)).Cast(sums.dtype());
    LoopArgs args{
        .in = {{{At(sums, output)}, {count.data(), 0}}}, .out = MutableAt(means, output), .count = sums.dim(-1)};
    divide(args);
  });
}

void PoolRegions::Max(const Tensor& x, Tensor& y) const { Reduce("Maximum", x, y); }

void PoolRegions::Mean(const Tensor& x, Tensor& y) const {
  Reduce("Add", x, y);
  DivideByCounts(y, y);
}

void PoolRegions::MeanGradient(const Tensor& dy, Tensor& dx) const {
  Tensor shares = k_.Allocate(dy.dtype(), dy.shape());
  DivideByCounts(dy, shares);
  FillWithZeros(dx, k_.pool());
  const ElementFunction add = ElementFunction::Of("Add", dy.dtype());
  ForEach(true, [&](int64_t output, std::span<const int64_t> inputs) {
    for (const int64_t input : inputs) add(At(dx, input), At(shares, output), MutableAt(dx, input), dy.dim(-1));
  });
}

void PoolRegions::MaxGradientToTies(const Tensor& x, const Tensor& y, const Tensor& dy, Tensor& dx) const {
  FillWithZeros(dx, k_.pool());
  const float *values = x.values<float>().data(), *maxima = y.values<float>().data(), *from = dy.values<float>().data();
  float* to = dx.mutable_values<float>().data();
  const int64_t channels = input_.dim(4);
  ForEach(true, [&](int64_t output, std::span<const int64_t> inputs) {
    for (const int64_t input : inputs) {
      AddToTies(values + input, maxima + output, from + output, to + input, channels);
    }
  });
}

std::vector<int64_t> PoolRegions::Winners(const Tensor& x) const {
  const int64_t channels = input_.dim(4);
  std::vector<int64_t> winners(input_.dim(0) * spans_[0].size() * spans_[1].size() * spans_[2].size() * channels);
  Dispatch<WorkingTypes>(x.dtype(), [&]<typename T>() {
    const T* values = x.values<T>().data();
    ForEach(false, [&](int64_t output, std::span<const int64_t> inputs) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        int64_t best = inputs[0];
        for (const int64_t input : inputs) best = values[input + channel] > values[best + channel] ? input : best;
        winners[output + channel] = best + channel;
      }
    });
  });
  return winners;
}

void SumAt(const Tensor& values, std::span<const int64_t> places, Tensor& totals, ThreadPool& pool) {
  FillWithZeros(totals, pool);
  Dispatch<WorkingTypes>(values.dtype(), [&]<typename T>() {
    const auto* from = static_cast<const ComputeType<T>*>(values.data());
    auto* to = static_cast<ComputeType<T>*>(totals.mutable_data());
    for (const int64_t place : places) to[place] += *from++;
  });
}

}  // namespace sluice::internal
