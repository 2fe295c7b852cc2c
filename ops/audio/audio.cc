// The front end of speech models: samples, their spectrogram, and its mel-frequency cepstrum.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "ops/audio/spectra.h"
#include "ops/audio/wav.h"
#include "ops/families.h"

namespace sluice::internal {
namespace {

using std::numbers::pi;

// Sizes beyond this would only be a way to exhaust memory.
constexpr int64_t kLargestSetting = 1 << 24;

int64_t Setting(const Attrs& attrs, AttrName name, int64_t least, int64_t most = kLargestSetting) {
  const int64_t value = attrs.Get<int64_t>(name);
  if (value < least || value > most)
    throw InvalidArgument("'", name.name(), "' must be in [", least, ", ", most, "], but is ", value);
  return value;
}

void DecodeWavShape(ShapeContext& c) {
  c.InputOfRank(0, 0);
  c.set_output(0, {Setting(c.attrs(), "desired_samples", -1, INT32_MAX), Setting(c.attrs(), "desired_channels", -1)});
  c.set_output(1, {});
}

void DecodeWavCpu(KernelContext& k) {
  const Wav wav = Wav::Parse(k.input(0).scalar<String>());
  const auto desired = [&](AttrName name, int64_t found) {
    return k.attr<int64_t>(name) < 0 ? found : k.attr<int64_t>(name);
  };
  const int64_t frames = desired("desired_samples", wav.frames()), channels = desired("desired_channels", wav.channels);
  wav.Read(frames, channels, k.output(0, {frames, channels}).mutable_values<float>().data());
  k.output(1).mutable_values<int32_t>()[0] = wav.sample_rate;
}

void SpectrogramShape(ShapeContext& c) {
  const PartialShape audio = c.InputOfRank(0, 2);
  const int64_t window = Setting(c.attrs(), "window_size", 2), stride = Setting(c.attrs(), "stride", 1, INT32_MAX);
  const int64_t samples = audio.dim(0).value();
  Dim slices;
  if (audio.dim(0).known()) slices = samples < window ? 0 : 1 + (samples - window) / stride;
  c.set_output(0, {audio.dim(1), slices, static_cast<int64_t>(std::bit_ceil<uint64_t>(window) / 2 + 1)});
}

void SpectrogramCpu(KernelContext& k) {
  Tensor& out = k.output(0);
  if (out.size() == 0) return;
  const Spectra& spectra = k.Memo([&] { return Spectra(k.attr<int64_t>("window_size")); });
  const int64_t stride = k.attr<int64_t>("stride"), channels = out.dim(0), slices = out.dim(1);
  const int64_t batches = (slices + Spectra::kBatch - 1) / Spectra::kBatch;
  for (int64_t channel = 0; channel < channels; ++channel) {
    k.pool().ParallelFor(batches, 30 * spectra.length, [&](int64_t begin, int64_t end) {
      const int64_t first = begin * Spectra::kBatch, count = std::min(slices, end * Spectra::kBatch) - first;
      spectra.Compute(&k.input(0).values<float>()[first * stride * channels + channel], channels, stride, count,
                      k.attr<bool>("magnitude_squared"),
                      &out.mutable_values<float>()[(channel * slices + first) * out.dim(2)]);
    });
  }
}

// Triangular filters, evenly spaced in mels, each of which reaches the centres of its neighbours.
class MelFilters {
 public:
  MelFilters(int64_t bins, double sample_rate, int64_t count, double low, double high) {
    if (bins < 2 || sample_rate <= 0)
      throw InvalidArgument("it takes 2 bins and a positive sample rate, but there are ", bins, " at ", sample_rate);
    const double hertz_a_bin = 0.5 * sample_rate / (bins - 1), spacing = (Mel(high) - Mel(low)) / (count + 1);
    if (!(low >= 0 && low < high && high / hertz_a_bin < bins)) {
      throw InvalidArgument("the frequency limits must rise within [0, ", sample_rate / 2, "], but are ", low, " and ",
                            high);
    }
    first_bin_ = static_cast<int64_t>(1.5 + low / hertz_a_bin);
    for (int64_t bin = first_bin_; bin <= static_cast<int64_t>(high / hertz_a_bin); ++bin) {
      const double place = (Mel(bin * hertz_a_bin) - Mel(low)) / spacing;
      const int64_t below = std::clamp<int64_t>(static_cast<int64_t>(place), 0, count);
      shares_.push_back({below, below + 1 - place});
    }
  }

  // Adds to filter i at energies[i + 1]. The first and last entries take what falls outside.
  void Apply(const float* powers, std::span<double> energies) const {
    for (size_t i = 0; i < shares_.size(); ++i) {
      const double magnitude = std::sqrt(powers[first_bin_ + i]);
      energies[shares_[i].below] += magnitude * shares_[i].weight;
      energies[shares_[i].below + 1] += magnitude * (1 - shares_[i].weight);
    }
  }

 private:
  struct Share {
    int64_t below;
    double weight;
  };

  static double Mel(double hertz) { return 1127 * std::log1p(hertz / 700); }

  int64_t first_bin_ = 0;
  std::vector<Share> shares_;
};

void MfccShape(ShapeContext& c) {
  constexpr int64_t kMostFilters = 4096;
  c.InputOfRank(1, 0);
  c.value(1);  // The filters in the memo depend on it.
  const int64_t filters = Setting(c.attrs(), "filterbank_channel_count", 1, kMostFilters);
  c.set_output(0, c.InputOfRank(0, 3).WithDim(2, Setting(c.attrs(), "dct_coefficient_count", 1, filters)));
}

void MfccCpu(KernelContext& k) {
  constexpr double kFloor = 1e-12;
  const Tensor& powers = k.input(0);
  Tensor& out = k.output(0);
  if (out.size() == 0) return;
  const int64_t bins = powers.dim(2), filters = k.attr<int64_t>("filterbank_channel_count"), coefficients = out.dim(2);
  struct Plan {
    MelFilters mel;
    std::vector<double> cosines;
  };
  const Plan& plan = k.Memo([&] {
    Plan made{{bins, static_cast<double>(k.input(1).ToInt()), filters, k.attr<float>("lower_frequency_limit"),
               k.attr<float>("upper_frequency_limit")}};
    for (int64_t i = 0; i < coefficients; ++i) {
      for (int64_t j = 0; j < filters; ++j)
        made.cosines.push_back(std::sqrt(2.0 / filters) * std::cos(pi / filters * i * (j + 0.5)));
    }
    return made;
  });
  k.pool().ParallelFor(out.size() / coefficients, 20 * bins + filters * (40 + 4 * coefficients),
                       [&](int64_t begin, int64_t end) {
                         std::vector<double> energies;
                         for (int64_t row = begin; row < end; ++row) {
                           energies.assign(filters + 2, 0);
                           plan.mel.Apply(&powers.values<float>()[row * bins], energies);
                           for (double& energy : energies) energy = std::log(std::max(energy, kFloor));
                           for (int64_t i = 0; i < coefficients; ++i) {
                             double sum = 0;
                             for (int64_t j = 0; j < filters; ++j)
                               sum += plan.cosines[i * filters + j] * energies[j + 1];
                             out.mutable_values<float>()[row * coefficients + i] = static_cast<float>(sum);
                           }
                         }
                       });
}

}  // namespace

void RegisterAudioOps(OpRegistry& registry) {
  registry.Define("DecodeWav")
      .Input("contents: string")
      .Output("audio: float")
      .Output("sample_rate: int32")
      .Attr("desired_channels: int = -1")
      .Attr("desired_samples: int = -1")
      .Shape(DecodeWavShape)
      .Cpu(DecodeWavCpu);
  registry.Define("EncodeWav")
      .Input("audio: float")
      .Input("sample_rate: int32")
      .Output("contents: string")
      .Shape([](ShapeContext& c) {
        c.InputOfRank(0, 2);
        c.set_output(0, c.InputOfRank(1, 0));
      })
      .Cpu([](KernelContext& k) {
        k.set_output(
            0, Tensor::Scalar(EncodeWav(k.input(0).values<float>(), k.input(0).dim(1), k.input(1).scalar<int32_t>())));
      });
  registry.Define("AudioSpectrogram")
      .Input("input: float")
      .Output("spectrogram: float")
      .Attr("window_size: int")
      .Attr("stride: int")
      .Attr("magnitude_squared: bool = false")
      .Shape(SpectrogramShape)
      .Cpu(SpectrogramCpu);
  registry.Define("Mfcc")
      .Input("spectrogram: float")
      .Input("sample_rate: int32")
      .Output("output: float")
      .Attr("upper_frequency_limit: float = 4000")
      .Attr("lower_frequency_limit: float = 20")
      .Attr("filterbank_channel_count: int = 40")
      .Attr("dct_coefficient_count: int = 13")
      .Shape(MfccShape)
      .Cpu(MfccCpu);
}

}  // namespace sluice::internal
