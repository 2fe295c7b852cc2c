// Batch normalisation: FusedBatchNorm, the older BatchNormWithGlobalNormalization, and their gradients.
#include <cmath>
#include <vector>

#include "kernels/vector/channels.h"
#include "ops/nn/canonical.h"
#include "ops/nn/nn.h"
#include "sluice/op_traits.h"

namespace sluice {
namespace internal {
namespace {

using Floats = std::vector<float>;

// The shape of images `i`, whose rank is the length of the format's name.
PartialShape ImagesShape(ShapeContext& c, int i) {
  return c.InputOfRank(i, static_cast<int>(c.attrs().GetOr<std::string>("data_format", "NHWC").size()));
}

// Checks that the inputs [begin, end) have one value for each channel of `x`, and returns the shape of such a vector.
PartialShape PerChannel(ShapeContext& c, const PartialShape& x, int begin, int end) {
  Dim channels = x.dim(ChannelsFirst(c.attrs()) ? 1 : -1);
  for (int i = begin; i < end; ++i) {
    const Dim size = c.InputOfRank(i, 1).dim(0);
    if (!size.CouldBe(channels)) {
      throw InvalidArgument("input ", i, " must have one value for each of the ", channels, " channels of ", x,
                            ", but has ", size);
    }
    channels = ShapeContext::Merge(channels, size);
  }
  return {channels};
}

bool ReadsStatistics(const Attrs& attrs) {
  return !attrs.Get<bool>("is_training") || attrs.Get<float>("exponential_avg_factor") != 1;
}

void FusedShape(ShapeContext& c) {
  const PartialShape x = ImagesShape(c, 0), vector = PerChannel(c, x, 1, ReadsStatistics(c.attrs()) ? 5 : 3);
  c.set_output(0, x.WithDim(ChannelsFirst(c.attrs()) ? 1 : -1, vector.dim(0)));
  for (int i = 1; i < c.num_outputs(); ++i) c.set_output(i, i < 5 ? vector : PartialShape{});
}

void FusedGradShape(ShapeContext& c) {
  const PartialShape x = ShapeContext::Merge(ImagesShape(c, 0), ImagesShape(c, 1)), vector = PerChannel(c, x, 2, 5);
  c.set_output(0, x);
  for (int i = 1; i < 5; ++i) c.set_output(i, i < 3 ? vector : PartialShape{0});
}

Floats ReadVector(KernelContext& k, int i) {
  const Tensor t = CanonicalInput(k, i);
  return {t.values<float>().begin(), t.values<float>().end()};
}

void WriteVector(KernelContext& k, int i, FunctionRef<double(int64_t channel)> value) {
  if (!k.needs_output(i)) return;
  ComputeCanonical(k, i, false, [&](Tensor& output) {
    const std::span<float> values = output.mutable_values<float>();
    for (int64_t c = 0; c < output.size(); ++c) values[c] = static_cast<float>(value(c));
  });
}

// Images as a matrix. They are converted only if they must be, so that otherwise an output can take their memory.
class Images {
 public:
  Images(KernelContext& k, int i) {
    const bool channels_first = ChannelsFirst(k.attrs());
    if (channels_first || k.input(i).dtype() != DType::kFloat) converted_ = CanonicalInput(k, i, channels_first);
    const Tensor& t = converted_ ? converted_ : k.input(i);
    matrix_ = {t.values<float>().data(), t.shape().size(0, t.rank() - 1), t.dim(-1)};
  }
  Images(const Images&) = delete;
  Images& operator=(const Images&) = delete;

  const ChannelMatrix& matrix() const { return matrix_; }

 private:
  Tensor converted_;
  ChannelMatrix matrix_;
};

// Makes output 0 from `x`, perhaps in the memory of input 0.
void WriteImages(KernelContext& k, const ChannelMatrix& x, const ChannelMap& map) {
  if (!k.needs_output(0)) return;
  const auto compute = [&](Tensor& y) { MapChannels(x, map, y.mutable_values<float>().data(), k.pool()); };
  ComputeCanonical(k, 0, ChannelsFirst(k.attrs()), compute, 0);
}

void FusedCpu(KernelContext& k) {
  const Images images(k, 0);
  const ChannelMatrix& x = images.matrix();
  const bool training = k.attr<bool>("is_training");
  Floats mean, variance;
  if (ReadsStatistics(k.attrs())) {
    mean = ReadVector(k, 3);
    variance = ReadVector(k, 4);
  }
  if (training && x.channels > 0) {
    const ChannelMoments batch = MomentsOfChannels(x, k.pool());
    const double factor = k.attr<float>("exponential_avg_factor"), rows = static_cast<double>(x.rows);
    const auto blend = [&](const Floats& old, int64_t c, double now) {
      return factor == 1 ? now : (1 - factor) * old[c] + factor * now;
    };
    WriteVector(k, 1, [&](int64_t c) { return blend(mean, c, batch.means[c]); });
    WriteVector(k, 2,
                [&](int64_t c) { return blend(variance, c, batch.variances[c] * rows / std::max(rows - 1, 1.0)); });
    mean.assign(batch.means.begin(), batch.means.end());
    variance.assign(batch.variances.begin(), batch.variances.end());
  } else {
    WriteVector(k, 1, [&](int64_t c) { return mean[c]; });
    WriteVector(k, 2, [&](int64_t c) { return variance[c]; });
  }
  WriteVector(k, 3, [&](int64_t c) { return mean[c]; });
  WriteVector(k, 4, [&](int64_t c) { return variance[c]; });
  if (k.num_outputs() > 5) WriteVector(k, 5, [](int64_t) { return 0.0; });

  Floats scale = ReadVector(k, 1);
  const Floats offset = ReadVector(k, 2);
  const float epsilon = k.attr<float>("epsilon");
  for (int64_t c = 0; c < x.channels; ++c) scale[c] /= std::sqrt(variance[c] + epsilon);
  WriteImages(k, x, {.center = mean.data(), .epilogue = {.scale = scale.data(), .bias = offset.data()}});
}

void FusedGradCpu(KernelContext& k) {
  const Images gradients(k, 0), images(k, 1);
  const ChannelMatrix &dy = gradients.matrix(), &x = images.matrix();
  const Floats mean = ReadVector(k, 3), variance = ReadVector(k, 4);
  const ChannelSums totals = x.channels > 0 ? SumChannels(dy, x.data, mean.data(), k.pool()) : ChannelSums();
  const double epsilon = k.attr<float>("epsilon"), rows = static_cast<double>(x.rows);
  WriteVector(k, 1, [&](int64_t c) { return x.rows > 0 ? totals.products[c] / std::sqrt(variance[c] + epsilon) : 0; });
  WriteVector(k, 2, [&](int64_t c) { return totals.sums[c]; });
  k.output(3);
  k.output(4);

  // dx = gain * (dy - mean(dy) - (x - mean) * mean(dy * (x - mean)) / variance). Fixed statistics leave the first term.
  Floats gain = ReadVector(k, 2), slope(x.channels), shift(x.channels);
  for (int64_t c = 0; c < x.channels; ++c) {
    gain[c] = static_cast<float>(gain[c] / std::sqrt(variance[c] + epsilon));
    slope[c] = static_cast<float>(-gain[c] * totals.products[c] / rows / (variance[c] + epsilon));
    shift[c] = static_cast<float>(-gain[c] * totals.sums[c] / rows);
  }
  if (!k.attr<bool>("is_training")) return WriteImages(k, dy, {.epilogue = {.scale = gain.data()}});
  WriteImages(k, x, {mean.data(), {.scale = slope.data(), .bias = shift.data(), .addend = dy.data}, gain.data()});
}

// The old op takes any type, and few models use it, so it computes in float64 wherever it isn't float32.
struct GlobalNorm {
  explicit GlobalNorm(KernelContext& k, int gamma_input)
      : mean(k.input(1).Cast(DType::kDouble)),
        inverse(k.input(2).Cast(DType::kDouble).Clone()),
        gain(k.input(gamma_input).Cast(DType::kDouble).Clone()),
        scaled(k.attr<bool>("scale_after_normalization")) {
    for (int64_t c = 0; c < mean.size(); ++c) {
      double &r = inverse.mutable_values<double>()[c], &g = gain.mutable_values<double>()[c];
      r = 1 / std::sqrt(r + k.attr<float>("variance_epsilon"));
      g = scaled ? g * r : r;
    }
  }

  Tensor mean, inverse, gain;
  bool scaled;
};

void GlobalCpu(KernelContext& k) {
  const GlobalNorm norm(k, 4);
  if (k.output_type(0) != DType::kDouble) {
    const Tensor mean = norm.mean.Cast(DType::kFloat), gain = norm.gain.Cast(DType::kFloat),
                 beta = CanonicalInput(k, 3);
    return WriteImages(k, Images(k, 0).matrix(),
                       {mean.values<float>().data(), {gain.values<float>().data(), beta.values<float>().data()}});
  }
  const auto x = k.input(0).values<double>(), beta = k.input(3).values<double>();
  const auto mean = norm.mean.values<double>(), gain = norm.gain.values<double>();
  const std::span<double> y = k.output(0).mutable_values<double>();
  for (size_t i = 0; i < y.size(); ++i) {
    const size_t c = i % mean.size();
    y[i] = (x[i] - mean[c]) * gain[c] + beta[c];
  }
}

void GlobalGradCpu(KernelContext& k) {
  const GlobalNorm norm(k, 3);
  const Tensor images = k.input(0).Cast(DType::kDouble), gradients = k.input(4).Cast(DType::kDouble);
  const auto x = images.values<double>(), dy = gradients.values<double>(), mean = norm.mean.values<double>();
  const auto gain = norm.gain.values<double>(), inverse = norm.inverse.values<double>();
  std::vector<double> results[5];
  for (int i = 0; i < 5; ++i) results[i].resize(i == 0 ? x.size() : mean.size());
  auto& [dx, dm, dv, db, dg] = results;
  for (size_t i = 0; i < x.size(); ++i) {
    const size_t c = i % mean.size();
    const double product = dy[i] * (x[i] - mean[c]);
    dx[i] = dy[i] * gain[c];
    dm[c] -= dx[i];
    dv[c] -= product * gain[c] * inverse[c] * inverse[c] / 2;
    db[c] += dy[i];
    if (norm.scaled) dg[c] += product * inverse[c];
  }
  for (int i = 0; i < 5; ++i) k.set_output(i, Tensor::Of<double>(results[i], k.output_shape(i)).Cast(k.output_type(i)));
}

void RegisterFused(OpRegistry& registry, int version) {
  const std::string suffix = version == 1 ? "" : StrCat("V", version), u = version == 1 ? ": T" : ": U";
  const auto common = [&](OpBuilder op) {
    if (version > 1) op.Attr("U: {float}");
    op.Attr(version == 1 ? "T: {float}" : "T: {half, bfloat16, float}")
        .Attr("epsilon: float = 0.0001")
        .Attr("is_training: bool = true")
        .Attr(version == 3 ? "data_format: {'NHWC', 'NCHW', 'NDHWC', 'NCDHW'} = 'NHWC'"
                           : "data_format: {'NHWC', 'NCHW'} = 'NHWC'");
  };
  OpBuilder forward = version == 1 ? registry.Define("FusedBatchNorm")
                                   : registry.DefineAlias("FusedBatchNorm" + suffix, "FusedBatchNorm");
  forward.Images({"x", "y"}).Input("x: T").Output("y: T");
  for (const char* name : {"scale", "offset", "mean", "variance"}) forward.Input(name + u);
  for (const char* name : {"batch_mean", "batch_variance", "reserve_space_1", "reserve_space_2"})
    forward.Output(name + u);
  if (version == 3) forward.Output("reserve_space_3: U");
  common(forward.Attr("exponential_avg_factor: float = 1").Shape(FusedShape).Cpu(FusedCpu));

  OpBuilder backward = registry.Define("FusedBatchNormGrad" + suffix)
                           .Is(Trait::kGradient)
                           .Images({"y_backprop", "x", "x_backprop"})
                           .Input("y_backprop: T")
                           .Input("x: T");
  backward.Input(version == 1 ? "scale: T" : "scale: float").Input("reserve_space_1" + u).Input("reserve_space_2" + u);
  if (version == 3) backward.Input("reserve_space_3: U");
  backward.Output("x_backprop: T").Output("scale_backprop" + u).Output("offset_backprop" + u);
  for (const int n : {3, 4}) backward.Output(StrCat("reserve_space_", version == 3 ? n + 1 : n, u));
  common(backward.Shape(FusedGradShape).Cpu(FusedGradCpu));
}

OpBuilder DefineGlobal(OpRegistry& registry, const char* name) {
  return registry.Define(name)
      .Input("t: T")
      .Input("m: T")
      .Input("v: T")
      .Attr("T: floattype")
      .Attr("variance_epsilon: float")
      .Attr("scale_after_normalization: bool");
}

}  // namespace

void RegisterBatchNormOps(OpRegistry& registry) {
  for (const int version : {1, 2, 3}) RegisterFused(registry, version);
  DefineGlobal(registry, "BatchNormWithGlobalNormalization")
      .Input("beta: T")
      .Input("gamma: T")
      .Output("result: T")
      .Shape([](ShapeContext& c) {
        const PartialShape x = ImagesShape(c, 0);
        c.set_output(0, x.WithDim(3, PerChannel(c, x, 1, 5).dim(0)));
      })
      .Cpu(GlobalCpu);
  DefineGlobal(registry, "BatchNormWithGlobalNormalizationGrad")
      .Is(Trait::kGradient)
      .Input("gamma: T")
      .Input("backprop: T")
      .Output("dx: T")
      .Output("dm: T")
      .Output("dv: T")
      .Output("db: T")
      .Output("dg: T")
      .Shape([](ShapeContext& c) {
        const PartialShape x = ShapeContext::Merge(ImagesShape(c, 0), c.input(4)), vector = PerChannel(c, x, 1, 4);
        for (int i = 0; i < 5; ++i) c.set_output(i, i == 0 ? x : vector);
      })
      .Cpu(GlobalGradCpu);
}

}  // namespace internal

ops::BatchNormResult ops::FusedBatchNorm(const Scope& s, const Input& x, const Input& scale, const Input& offset,
                                         const Input& mean, const Input& variance, const BatchNormOptions& options) {
  // The oldest version that takes the type, so that the most versions of TensorFlow can read the graph.
  const Operation op =
      s.Add(x.dtype() == DType::kFloat ? "FusedBatchNorm" : "FusedBatchNormV2", {x, scale, offset, mean, variance},
            {{"epsilon", options.epsilon},
             {"is_training", options.is_training},
             {"exponential_avg_factor", options.exponential_avg_factor},
             {"data_format", internal::FormatName(options.data_format)}});
  return {op.output(0), op.output(1), op.output(2)};
}

}  // namespace sluice
