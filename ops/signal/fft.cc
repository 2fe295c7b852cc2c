// Fourier transforms over the last one, two or three axes.
#include <algorithm>
#include <map>

#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/families.h"
#include "ops/signal/fourier.h"

namespace sluice::internal {
namespace {

// The most that Eigen can count, with room for a chirp.
constexpr int64_t kLongest = 1 << 28;

int AxesOf(std::string_view op) {
  if (op.ends_with("3D")) return 3;
  return op.ends_with("2D") ? 2 : 1;
}
int64_t HalfSpectrum(int64_t length) { return length == 0 ? 0 : length / 2 + 1; }

void ComplexShape(ShapeContext& c) { c.set_output(0, c.WithRankAtLeast(c.input(0), AxesOf(c.op()))); }

// The input may be longer than the transform needs, or empty.
void RealShape(ShapeContext& c) {
  const int axes = AxesOf(c.op());
  const bool inverse = IsComplex(c.input_type(0));
  if (SizeOf(c.input_type(0)) * (inverse ? 1 : 4) != 2 * SizeOf(c.output_type(0))) {
    throw InvalidArgument("can't transform ", c.input_type(0), " to ", c.output_type(0));
  }
  if (!c.input(1).CouldBe({axes}))
    throw InvalidArgument("'fft_length' needs ", axes, " sizes, but has shape ", c.input(1));
  const PartialShape lengths = c.WithRank(c.InputAsShape(1), axes), x = c.WithRankAtLeast(c.input(0), axes);
  const PartialShape halved = lengths.WithDim(-1, lengths.dim(-1).known() ? HalfSpectrum(lengths.dim(-1).value()) : -1);
  const PartialShape& needed = inverse ? halved : lengths;
  for (int axis = -axes; axis < 0; ++axis) {
    if (x.dim(axis).value() > 0 && x.dim(axis).value() < needed.dim(axis).value()) {
      throw InvalidArgument("an fft_length of ", lengths, " needs an input that ends in at least ", needed,
                            ", but it has shape ", x);
    }
  }
  c.set_output(0, x.Slice(0, -axes).Concat(inverse ? lengths : halved));
}

class Transformer {
 public:
  using Real = double;
  using Complex = Fourier::Complex;

  Transformer(KernelContext& k, bool inverse) : k_(k), inverse_(inverse) {}

  Tensor Run() {
    const int axes = AxesOf(k_.op());
    const bool to_real = !IsComplex(k_.output_type(0));
    Tensor x = Converted(k_, Cropped(axes), IsComplex(k_.input(0).dtype()) ? kDTypeOf<Complex> : kDTypeOf<Real>);
    if (x.dtype() == kDTypeOf<Real>) {
      x = AlongRows<Real, Complex>(x, x.dim(-1), k_.output_shape(0));
    } else if (!to_real) {
      x = AlongRows<Complex, Complex>(x, x.dim(-1), x.shape());
    }
    for (int axis = x.rank() - axes; axis < x.rank() - 1; ++axis) x = Along(x, axis);
    return to_real ? AlongRows<Complex, Real>(x, k_.output_shape(0).dim(-1), k_.output_shape(0)) : x;
  }

 private:
  // The part of the input that the transform reads.
  Tensor Cropped(int axes) {
    const Tensor& x = k_.input(0);
    if (k_.num_inputs() == 1) return x;
    Dims sizes = k_.output_shape(0).dims();
    sizes.back() = inverse_ ? HalfSpectrum(sizes.back()) : k_.input(1).ToInts()[axes - 1];
    return sizes == x.shape().dims() ? x : Copied(x, sizes, x.shape().strides());
  }

  Tensor Copied(const Tensor& x, const Dims& sizes, const Dims& strides) {
    Tensor copy = k_.Allocate(x.dtype(), sizes);
    StridedCopy::Gathering(sizes, {strides}).Run(x, copy, k_.pool());
    return copy;
  }

  Tensor Along(const Tensor& x, int axis) {
    const int64_t outer = x.shape().size(0, axis), length = x.dim(axis), inner = x.shape().size(axis + 1, x.rank());
    const Tensor rows = Copied(x, {outer, inner, length}, {length * inner, 1, inner});
    const Tensor spectra = AlongRows<Complex, Complex>(rows, length, rows.shape());
    return Copied(spectra, {outer, length, inner}, {length * inner, 1, length}).Reshaped(x.shape());
  }

  template <typename From, typename To>
  Tensor AlongRows(const Tensor& x, int64_t length, const Shape& shape) {
    if (length > kLongest) throw Unimplemented("a transform can't be longer than ", kLongest, ", but is ", length);
    Tensor result = k_.Allocate(kDTypeOf<To>, shape);
    const int64_t rows = x.size() / x.dim(-1);
    const int64_t parts = std::clamp<int64_t>(x.size() / 2048, 1, std::min<int64_t>(rows, k_.pool().size()));
    std::vector<Fourier>& plans = k_.Memo([] { return std::map<int64_t, std::vector<Fourier>>(); })[length];
    while (std::ssize(plans) < parts) plans.emplace_back(length);
    k_.pool().Run(static_cast<int>(parts), [&](int part) {
      for (int64_t row = rows * part / parts; row < rows * (part + 1) / parts; ++row) {
        const From* from = &x.values<From>()[row * x.dim(-1)];
        To* to = &result.mutable_values<To>()[row * shape.dim(-1)];
        if constexpr (std::is_same_v<From, To>) {
          if (inverse_) {
            plans[part].Inverse(from, to);
          } else {
            plans[part].Forward(from, to);
          }
        } else if constexpr (std::is_same_v<From, Real>) {
          plans[part].Forward(from, to);
        } else {
          plans[part].Inverse(from, to);
        }
      }
    });
    return result;
  }

  KernelContext& k_;
  bool inverse_;
};

template <bool kInverse>
void TransformCpu(KernelContext& k) {
  if (k.input(0).size() == 0 || k.output_shape(0).size() == 0) return FillWithZeros(k.output(0), k.pool());
  k.set_output(0, Converted(k, Transformer(k, kInverse).Run(), k.output_type(0)));
}

}  // namespace

void RegisterSignalOps(OpRegistry& registry) {
  constexpr std::string_view kComplex = "Tcomplex: complextype = complex64", kReal = "Treal: {float, double} = float";
  for (const char* axes : {"", "2D", "3D"}) {
    Define(registry, StrCat("FFT", axes), {"input: Tcomplex"}, {"output: Tcomplex"}, {kComplex})
        .Shape(ComplexShape)
        .Cpu(TransformCpu<false>);
    registry.DefineLike(StrCat("IFFT", axes), StrCat("FFT", axes)).Cpu(TransformCpu<true>);
    Define(registry, StrCat("RFFT", axes), {"input: Treal", "fft_length: int32"}, {"output: Tcomplex"},
           {kReal, kComplex})
        .Shape(RealShape)
        .Cpu(TransformCpu<false>);
    Define(registry, StrCat("IRFFT", axes), {"input: Tcomplex", "fft_length: int32"}, {"output: Treal"},
           {kReal, kComplex})
        .Shape(RealShape)
        .Cpu(TransformCpu<true>);
  }
}

}  // namespace sluice::internal
