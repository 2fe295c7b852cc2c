// FusedBatchNorm and its gradient. The reserve spaces hold the mean and the variance, as a CPU's do, so either half may
// run on either device.
#include <cmath>

#include "gpu/kernels/kernel_table.h"
#include "gpu/kernels/reduce.h"
#include "ops/nn/canonical.h"

namespace sluice::internal::gpu {
namespace {

// Images of any rank, as [outer, channels, inner].
struct Channels {
  Channels(const KernelContext& k, const Shape& x) : size(x.size()) {
    const int axis = ChannelsFirst(k.attrs()) ? 1 : x.rank() - 1;
    outer = x.size(0, axis);
    channels = Divider(x.dim(axis));
    inner = Divider(x.size(axis + 1, x.rank()));
    count = outer * x.size(axis + 1, x.rank());
  }

  Shape shape() const { return {outer, channels.value(), inner.value()}; }
  // Whether a block for each channel would read whole lines, and leave the card idle for little time or none.
  bool SuitBlocks() const {
    return count == 0 || (inner.value() >= 16 && (count <= 1 << 17 || channels.value() >= 64));
  }

  SLUICE_DEVICE int64_t Of(int64_t element) const { return element / inner % channels; }
  SLUICE_DEVICE int64_t Element(int64_t channel, int64_t i) const {
    return (i / inner * channels.value() + channel) * inner.value() + i % inner;
  }

  int64_t size, outer;
  int64_t count;  // The number of values in each channel.
  Divider channels, inner;
};

// Either pass takes two sums over each channel, of which the second may use the first. It then has results for the
// channel, and one for each element.
struct Forward {
  SLUICE_DEVICE float First(int64_t i) const { return x[i]; }
  SLUICE_DEVICE float Second(int64_t i, int64_t, float sum) const { return formula::Square()(x[i] - sum / count); }

  SLUICE_DEVICE void Channel(int64_t c, float sum, float squares) const {
    const float mean = training ? sum / count : old_mean[c], variance = training ? squares / count : old_variance[c];
    const float unbiased = training ? variance * (count / std::max(count - 1, 1.0F)) : variance;
    const bool blends = training && factor != 1;
    statistics[0][c] = blends ? (1 - factor) * old_mean[c] + factor * mean : mean;
    statistics[1][c] = blends ? (1 - factor) * old_variance[c] + factor * unbiased : unbiased;
    statistics[2][c] = mean;
    statistics[3][c] = variance;
  }

  SLUICE_DEVICE void Element(int64_t i, int64_t c, float sum, float squares) const {
    const float mean = training ? sum / count : old_mean[c], variance = training ? squares / count : old_variance[c];
    y[i] = (x[i] - mean) * (scale[c] / std::sqrt(variance + epsilon)) + offset[c];
  }

  const float *x, *scale, *offset, *old_mean, *old_variance;
  float* y;
  std::array<float*, 4> statistics;
  float count, epsilon, factor;
  bool training;
};

struct Backward {
  SLUICE_DEVICE float First(int64_t i) const { return dy[i]; }
  SLUICE_DEVICE float Second(int64_t i, int64_t c, float) const { return dy[i] * (x[i] - mean[c]); }

  SLUICE_DEVICE void Channel(int64_t c, float sum, float products) const {
    dscale[c] = count > 0 ? products / std::sqrt(variance[c] + epsilon) : 0;
    doffset[c] = sum;
  }

  // Fixed statistics don't move with x.
  SLUICE_DEVICE void Element(int64_t i, int64_t c, float sum, float products) const {
    const float spread = variance[c] + epsilon;
    const float through_statistics = training ? sum / count + (x[i] - mean[c]) * (products / count / spread) : 0;
    dx[i] = (dy[i] - through_statistics) * (scale[c] / std::sqrt(spread));
  }

  const float *dy, *x, *scale, *mean, *variance;
  float *dx, *dscale, *doffset;
  float count, epsilon;
  bool training;
};

// One launch, whose later readings of a channel find it in the cache.
template <typename Pass>
struct ByChannel {
  static constexpr int kThreads = 512;
  struct Shared {};

  SLUICE_DEVICE void operator()(Block<kThreads> block, Shared&) const {
    const int64_t c = block.index;
    const auto sum = [&](auto term) {
      return block.template Reduce<formula::Add>([&](int thread) {
        float total = 0;
        for (int64_t i = thread; i < layout.count; i += kThreads) total += term(layout.Element(c, i));
        return total;
      });
    };
    const float first = sum([&](int64_t i) { return pass.First(i); });
    const float second = sum([&](int64_t i) { return pass.Second(i, c, first); });
    block.Threads([&](int thread) {
      if (thread == 0) pass.Channel(c, first, second);
      for (int64_t i = thread; i < layout.count; i += kThreads) pass.Element(layout.Element(c, i), c, first, second);
    });
  }

  Channels layout;
  Pass pass;
};

template <typename Pass>
struct Terms {
  SLUICE_DEVICE float operator()(int64_t i) const {
    return firsts ? pass.Second(i, layout.Of(i), firsts[layout.Of(i)]) : pass.First(i);
  }

  Channels layout;
  Pass pass;
  const float* firsts;
};

template <typename Pass>
void Run(KernelContext& k, Channels layout, int64_t channels, Pass pass, bool needs_sums) {
  if (channels == 0) return;
  if (needs_sums && layout.SuitBlocks()) return ForEachBlock(GpuOf(k), channels, ByChannel<Pass>{layout, pass});
  Tensor sums[2];
  const float *firsts = nullptr, *seconds = nullptr;
  if (needs_sums) {
    sums[0] = ReduceEach<Reduction::kSum, float>(k, layout.shape(), {1, 0, 1}, Terms<Pass>{layout, pass, nullptr});
    firsts = In<float>(sums[0]);
    sums[1] = ReduceEach<Reduction::kSum, float>(k, layout.shape(), {1, 0, 1}, Terms<Pass>{layout, pass, firsts});
    seconds = In<float>(sums[1]);
  }
  ForEach(
      GpuOf(k), std::max(layout.size, channels), SLUICE_KERNEL(int64_t i) {
        if (i < channels) pass.Channel(i, firsts ? firsts[i] : 0, firsts ? seconds[i] : 0);
        const int64_t c = layout.Of(i);
        if (i < layout.size) pass.Element(i, c, firsts ? firsts[c] : 0, firsts ? seconds[c] : 0);
      });
}

void BatchNormGpu(KernelContext& k) {
  const Channels layout(k, k.input(0).shape());
  const auto in = [&](int i) { return In<float>(k.input(i)); };
  const auto out = [&](int i) { return Out<float>(k.output(i)); };
  const Forward pass = {in(0),
                        in(1),
                        in(2),
                        in(3),
                        in(4),
                        Out<float>(k.OutputReusing(0, {0})),
                        {out(1), out(2), out(3), out(4)},
                        static_cast<float>(layout.count),
                        k.attr<float>("epsilon"),
                        k.attr<float>("exponential_avg_factor"),
                        k.attr<bool>("is_training")};
  Run(k, layout, k.input(1).size(), pass, pass.training);
  if (k.num_outputs() > 5 && k.needs_output(5)) FillZeros(k.output(5));
}

void BatchNormGradGpu(KernelContext& k) {
  const Channels layout(k, k.input(1).shape());
  const auto in = [&](int i) { return In<float>(k.input(i)); };
  const Backward pass = {in(0),
                         in(1),
                         in(2),
                         in(3),
                         in(4),
                         Out<float>(k.OutputReusing(0, {0})),
                         Out<float>(k.output(1)),
                         Out<float>(k.output(2)),
                         static_cast<float>(layout.count),
                         k.attr<float>("epsilon"),
                         k.attr<bool>("is_training")};
  k.output(3);
  k.output(4);
  Run(k, layout, k.input(2).size(), pass, true);
}

}  // namespace

void AddBatchNormKernels(KernelTable& table) {
  for (const char* version : {"", "V2", "V3"}) {
    table.Add(StrCat("FusedBatchNorm", version), Float(), BatchNormGpu);
    table.Add(StrCat("FusedBatchNormGrad", version), Float(), BatchNormGradGpu).Anywhere({"reserve_space_3"});
  }
}

}  // namespace sluice::internal::gpu
