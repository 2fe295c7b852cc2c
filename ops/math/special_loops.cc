// The special functions, computed by Eigen, nearly all in double.
#include <algorithm>
#include <numbers>
#include <unsupported/Eigen/SpecialFunctions>

#include "ops/math/lister.h"

namespace sluice::internal {
namespace {

namespace eigen = Eigen::numext;

constexpr int kSeries = 3000;

// Where `x` is not positive, Eigen's zeta steps from it up to 0, one at a time, and casts the order to a long.
double Guarded(double (*series)(const double&, const double&), double order, double x) {
  if (x < -1e6) return NAN;
  return series(x <= 0 ? std::min(order, 0x1p62) : order, x);
}

template <typename F>
void AddUnary(Lister& list, std::string_view op, F) {
  list.Unary(op, Floats(), kSeries, []<typename T>(T x) { return T(F()(x)); });
}

template <typename F>
void AddBinary(Lister& list, std::string_view op, F) {
  list.Binary(op, Floats(), kSeries, []<typename T>(T a, T x) { return T(F()(a, x)); });
}

double InverseNormal(double p) { return p >= 0 && p <= 1 ? eigen::ndtri(p) : NAN; }

// Near 0, (x + 1) / 2 loses digits, which one step of Newton's method restores.
double InverseErf(double x) {
  const double y = std::copysign(InverseNormal((1 - std::abs(x)) / 2) / std::numbers::sqrt2, x);
  return std::abs(x) < 0.5 ? y - (std::erf(y) - x) * std::exp(y * y) / (2 * std::numbers::inv_sqrtpi) : y;
}

}  // namespace

void AddSpecialLoops(LoopTable& table) {
  Lister list(table);
  // The reflection of a negative number loses digits.
  AddUnary(list, "Digamma", [](auto x) { return x > 0 ? eigen::digamma(x) : eigen::digamma<double>(x); });
  AddUnary(list, "Ndtri", [](double x) { return InverseNormal(x); });
  AddUnary(list, "Erfinv", [](double x) { return InverseErf(x); });
  AddUnary(list, "BesselI0", [](double x) { return eigen::bessel_i0(x); });
  AddUnary(list, "BesselI1", [](double x) { return eigen::bessel_i1(x); });
  AddUnary(list, "BesselI0e", [](double x) { return eigen::bessel_i0e(x); });
  AddUnary(list, "BesselI1e", [](double x) { return eigen::bessel_i1e(x); });
  AddBinary(list, "Igamma", [](double a, double x) { return eigen::igamma(a, x); });
  AddBinary(list, "Igammac", [](double a, double x) { return eigen::igammac(a, x); });
  AddBinary(list, "IgammaGradA", [](double a, double x) { return eigen::igamma_der_a(a, x); });
  AddBinary(list, "RandomGammaGrad", [](double a, double x) { return eigen::gamma_sample_der_alpha(a, x); });
  AddBinary(list, "Polygamma", [](double n, double x) { return Guarded(eigen::polygamma, n, x); });
  AddBinary(list, "Zeta", [](double s, double x) { return Guarded(eigen::zeta, s, x); });
  list.Ternary("Betainc", Floats(), kSeries,
               []<typename T>(T a, T b, T x) { return T(eigen::betainc<double>(a, b, x)); });
}

}  // namespace sluice::internal
