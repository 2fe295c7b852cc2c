// A Fourier transform is linear, and its adjoint is its inverse but for a factor.
#include "gradients/rules/families.h"
#include "gradients/rules/formula.h"
#include "sluice/ops/array.h"
#include "sluice/ops/math.h"

namespace sluice::internal {
namespace {

// "", "2D" or "3D".
std::string AxesSuffix(const GradientContext& g) { return g.type().substr(g.type().find("FFT") + 3); }

// The number of terms in one transform, where `signal` is the side of it that isn't halved.
Term CountOf(const GradientContext& g, const Term& signal, DType dtype) {
  const std::string suffix = AxesSuffix(g);
  const int axes = suffix.empty() ? 1 : suffix[0] - '0';
  const Output sizes = ops::StridedSlice(g.scope(), signal.Op("Shape"), {-axes}, {0}, {1}, {.end_mask = 1});
  return Term(g, ops::Prod(g.scope(), sizes, 0)).As(dtype);
}

// `x`, with zeros after it to make `shape`.
Term PaddedTo(const Term& x, const Input& shape) {
  const Term after = -x.Op("Shape") + shape;
  return x.Op("Pad", {ops::Pack(x.scope(), {after.Op("ZerosLike"), after}, 1)});
}

Output LastLength(const GradientContext& g) {
  return ops::StridedSlice(g.scope(), g.input(1), {-1}, {0}, {1}, {.shrink_axis_mask = 1});
}

void ComplexGrad(GradientContext& g) {
  const Term dy(g, g.upstream(0)), count = CountOf(g, dy, dy.dtype());
  const bool inverse = g.type().starts_with('I');
  g.set(0, inverse ? dy.Op("FFT" + AxesSuffix(g)) / count : dy.Op("IFFT" + AxesSuffix(g)) * count);
}

// The half of the spectrum that was dropped has no gradient, and nor has what was cropped from the input.
void RealGrad(GradientContext& g) {
  const Scope& s = g.scope();
  const Term dy(g, g.upstream(0));
  const Output outer = ops::StridedSlice(s, dy.Op("Shape"), {0}, {-1}, {1});
  const Term spectrum = PaddedTo(dy, ops::Concat(s, {outer, ops::Pack(s, {LastLength(g)})}, 0));
  const Term dx = spectrum.Op("IFFT" + AxesSuffix(g)).As(g.input(0).dtype());
  g.set(0, PaddedTo(dx * CountOf(g, dx, dx.dtype()), g.ShapeOf(g.input(0))));
}

// Each term but the first and the middle one stands for its mirror image too.
void InverseRealGrad(GradientContext& g) {
  const Scope& s = g.scope();
  const DType complex = g.input(0).dtype();
  const Term dy(g, g.upstream(0)), length(g, LastLength(g));
  const Term twice(g, ops::Range(s, 0, length + 1, 2));
  const Term copies = twice.Op("FloorMod", {length}).Op("NotEqual", {0}).As(DType::kInt32) + 1;
  const Term dx = dy.Op("RFFT" + AxesSuffix(g), {g.input(1)}, {{"Tcomplex", complex}});
  g.set(0, PaddedTo(dx * (copies.As(complex) / CountOf(g, dy, complex)), g.ShapeOf(g.input(0))));
}

}  // namespace

void RegisterSignalGradients(GradientRegistry& registry) {
  for (const char* axes : {"", "2D", "3D"}) {
    registry.Add(StrCat("FFT", axes), ComplexGrad);
    registry.Add(StrCat("IFFT", axes), ComplexGrad);
    registry.Add(StrCat("RFFT", axes), RealGrad);
    registry.Add(StrCat("IRFFT", axes), InverseRealGrad);
  }
}

}  // namespace sluice::internal
