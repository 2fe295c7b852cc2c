#pragma once

#include <complex>
#include <memory>

namespace sluice::internal {

// Discrete Fourier transforms of one length, in O(n log n) whatever that is. One thread at a time may use it.
// The inverses divide by the length. `from` and `to` must not overlap.
// It works in double alone, in which Eigen is faster than in float.
class Fourier {
 public:
  using Complex = std::complex<double>;

  explicit Fourier(int64_t length);
  Fourier(Fourier&&) noexcept;
  ~Fourier();

  void Forward(const Complex* from, Complex* to);
  void Inverse(const Complex* from, Complex* to);
  // The spectrum of real numbers is symmetric, so these keep just its first `length / 2 + 1` terms.
  void Forward(const double* from, Complex* to);
  void Inverse(const Complex* from, double* to);

 private:
  struct State;

  int64_t length_;
  std::unique_ptr<State> state_;
};

}  // namespace sluice::internal
