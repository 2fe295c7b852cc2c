#include "ops/common/results.h"
#include "sluice/ops/signal.h"

namespace sluice::ops {
namespace {

std::string OverAxes(std::string_view op, int64_t axes) {
  if (axes < 1 || axes > 3) throw InvalidArgument(op, " needs a known number of axes from 1 to 3, but has ", Dim(axes));
  return axes == 1 ? std::string(op) : StrCat(op, axes, "D");
}

}  // namespace

using internal::Results;

Output FFT(const Scope& s, const Input& x, int axes) { return s.Apply(OverAxes("FFT", axes), {x}); }
Output IFFT(const Scope& s, const Input& x, int axes) { return s.Apply(OverAxes("IFFT", axes), {x}); }
Output RFFT(const Scope& s, const Input& x, const Input& lengths) {
  const DType complex = x.dtype() == DType::kDouble ? DType::kComplex128 : DType::kComplex64;
  return s.Apply(OverAxes("RFFT", lengths.shape().size().value()), {x, lengths}, {{"Tcomplex", complex}});
}
Output IRFFT(const Scope& s, const Input& x, const Input& lengths) {
  const DType real = x.dtype() == DType::kComplex128 ? DType::kDouble : DType::kFloat;
  return s.Apply(OverAxes("IRFFT", lengths.shape().size().value()), {x, lengths}, {{"Treal", real}});
}
WavResult DecodeWav(const Scope& s, const Input& contents) {
  return Results<WavResult>(s.Add("DecodeWav", {contents}));
}
Output EncodeWav(const Scope& s, const Input& audio, const Input& sample_rate) {
  return s.Apply("EncodeWav", {audio, sample_rate});
}
Output AudioSpectrogram(const Scope& s, const Input& audio, int64_t window_size, int64_t stride, bool squared) {
  return s.Apply("AudioSpectrogram", {audio},
                 {{"window_size", window_size}, {"stride", stride}, {"magnitude_squared", squared}});
}
Output Mfcc(const Scope& s, const Input& spectrogram, const Input& sample_rate, const MfccOptions& options) {
  return s.Apply("Mfcc", {spectrogram, sample_rate},
                 {{"dct_coefficient_count", options.coefficients},
                  {"filterbank_channel_count", options.filters},
                  {"lower_frequency_limit", options.lowest_frequency},
                  {"upper_frequency_limit", options.highest_frequency}});
}

}  // namespace sluice::ops
