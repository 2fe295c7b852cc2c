// Fourier transforms and audio.
#pragma once

#include "sluice/scope.h"

namespace sluice::ops {

// Over the last 1, 2 or 3 `axes` of complex numbers. The inverses divide by the number of terms.
Output FFT(const Scope& s, const Input& x, int axes = 1);
Output IFFT(const Scope& s, const Input& x, int axes = 1);
// Between real numbers and the first `length / 2 + 1` terms of their spectrum. `lengths` has one for each axis that is
// transformed, and a longer input is cropped.
Output RFFT(const Scope& s, const Input& x, const Input& lengths);
Output IRFFT(const Scope& s, const Input& x, const Input& lengths);

struct WavResult {
  Output audio;  // [samples, channels], in [-1, 1).
  Output sample_rate;
};

// Files of 16-bit PCM.
WavResult DecodeWav(const Scope& s, const Input& contents);
Output EncodeWav(const Scope& s, const Input& audio, const Input& sample_rate);
// The [channels, frames, bins] magnitudes, or their squares, under a Hann window.
Output AudioSpectrogram(const Scope& s, const Input& audio, int64_t window_size, int64_t stride, bool squared = false);

struct MfccOptions {
  int64_t coefficients = 13;
  int64_t filters = 40;
  float lowest_frequency = 20, highest_frequency = 4000;
};

// The mel-frequency cepstral coefficients of a squared spectrogram.
Output Mfcc(const Scope& s, const Input& spectrogram, const Input& sample_rate, const MfccOptions& options = {});

}  // namespace sluice::ops
