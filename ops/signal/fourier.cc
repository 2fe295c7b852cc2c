#include "ops/signal/fourier.h"

#include <algorithm>
#include <bit>
#include <numbers>
#include <optional>
#include <unsupported/Eigen/FFT>
#include <vector>

namespace sluice::internal {
namespace {

// Eigen's time grows with the square of the largest prime factor, and it can't do a length of 1.
bool SuitsEigen(int64_t length) {
  int64_t rest = length;
  for (int64_t factor = 2; factor < 50; ++factor) {
    while (rest % factor == 0) rest /= factor;
  }
  return length > 1 && rest == 1;
}

// Bluestein's algorithm: a transform of any length as a convolution with a chirp, which is done at a power of two.
class ChirpTransform {
 public:
  using Complex = std::complex<double>;

  explicit ChirpTransform(int64_t length) : chirp_(length), padded_(std::bit_ceil<uint64_t>(2 * length)) {
    for (int64_t i = 0; i < length; ++i) {
      chirp_[i] = std::polar(1.0, -std::numbers::pi * static_cast<double>(i * i % (2 * length)) / length);
      padded_[i] = padded_[(padded_.size() - i) % padded_.size()] = std::conj(chirp_[i]);
    }
    fft_.fwd(filter_, padded_);
  }

  // Passes each term of the transform of `read(0)`, `read(1)` and so on to `write`, with its index.
  template <typename Read, typename Write>
  void Run(bool inverse, Read read, Write write) {
    const auto length = std::ssize(chirp_);
    std::ranges::fill(padded_, 0);
    for (int64_t i = 0; i < length; ++i) padded_[i] = read(i) * chirp_[i];
    fft_.fwd(spectrum_, padded_);
    for (size_t i = 0; i < spectrum_.size(); ++i) spectrum_[i] *= filter_[i];
    fft_.inv(padded_, spectrum_);
    for (int64_t i = 0; i < length; ++i) {
      write(inverse ? (length - i) % length : i, padded_[i] * chirp_[i] / (inverse ? length : 1.0));
    }
  }

 private:
  Eigen::FFT<double> fft_;
  std::vector<Complex> chirp_, padded_, filter_, spectrum_;
};

}  // namespace

struct Fourier::State {
  Eigen::FFT<double> fft{{}, Eigen::FFT<double>::HalfSpectrum};
  std::optional<ChirpTransform> chirp;
};

Fourier::Fourier(int64_t length) : length_(length), state_(new State) {
  if (!SuitsEigen(length)) state_->chirp.emplace(length);
}
Fourier::Fourier(Fourier&&) noexcept = default;
Fourier::~Fourier() = default;

void Fourier::Forward(const Complex* from, Complex* to) {
  if (!state_->chirp) return state_->fft.fwd(to, from, length_);
  state_->chirp->Run(false, [&](int64_t i) { return from[i]; }, [&](int64_t i, Complex z) { to[i] = z; });
}

void Fourier::Inverse(const Complex* from, Complex* to) {
  if (!state_->chirp) return state_->fft.inv(to, from, length_);
  state_->chirp->Run(true, [&](int64_t i) { return from[i]; }, [&](int64_t i, Complex z) { to[i] = z; });
}

void Fourier::Forward(const double* from, Complex* to) {
  if (!state_->chirp) return state_->fft.fwd(to, from, length_);
  const auto write = [&](int64_t i, Complex z) {
    if (2 * i <= length_) to[i] = z;
  };
  state_->chirp->Run(false, [&](int64_t i) { return from[i]; }, write);
}

void Fourier::Inverse(const Complex* from, double* to) {
  if (!state_->chirp) return state_->fft.inv(to, from, length_);
  const auto read = [&](int64_t i) { return 2 * i <= length_ ? from[i] : std::conj(from[length_ - i]); };
  state_->chirp->Run(true, read, [&](int64_t i, Complex z) { to[i] = z.real(); });
}

}  // namespace sluice::internal
