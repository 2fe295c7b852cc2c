// Fourier transforms over the last one, two or three axes.
#include <algorithm>
#include <map>

#include "core/allocator.h"
#include "kernels/signal/fourier.h"
#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/families.h"

namespace sluice::internal {
namespace {

// The tables of a longer one would take tens of gigabytes, outside the run's memory.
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
  Transformer(KernelContext& k, bool inverse) : k_(k), inverse_(inverse), axes_(AxesOf(k.op())) {}

  Tensor Run() {
    const Transform of_complex = inverse_ ? Transform::kInverse : Transform::kForward;
    const bool to_reals = !IsComplex(k_.output_type(0));
    Tensor x = Cropped();
    const int last = x.rank() - 1;
    if (!IsComplex(x.dtype())) {
      x = Along(x, last, Transform::kFromReals, k_.input(1).ToInts().back(),
                k_.Allocate(k_.output_type(0), k_.output_shape(0)));
    }
    for (int axis = k_.num_inputs() == 1 ? last : last - 1; axis > last - axes_; --axis) {
      const bool is_input = x.data() == k_.input(0).data() || !TensorAccess::buffer(x);
      x = Along(x, axis, of_complex, x.dim(axis), is_input ? k_.Allocate(x.dtype(), x.shape()) : x);
    }
    if (!to_reals) return x;
    return Along(x, last, Transform::kToReals, k_.output_shape(0).dim(last),
                 k_.Allocate(k_.output_type(0), k_.output_shape(0)));
  }

 private:
  // The part of the input that the transform reads, or with one axis, all of it.
  Tensor Cropped() {
    const Tensor& x = k_.input(0);
    if (k_.num_inputs() == 1 || axes_ == 1) return x;
    Dims sizes = k_.output_shape(0).dims();
    sizes.back() = inverse_ ? HalfSpectrum(sizes.back()) : k_.input(1).ToInts().back();
    if (sizes == x.shape().dims()) return x;
    Tensor copy = k_.Allocate(x.dtype(), sizes);
    StridedCopy::Gathering(sizes, {x.shape().strides()}).Run(x, copy, k_.pool());
    return copy;
  }

  Tensor Along(const Tensor& x, int axis, Transform transform, int64_t length, Tensor result) {
    if (length > kLongest) throw Unimplemented("a transform can't be longer than ", kLongest, ", but is ", length);
    const bool is_double = x.dtype() == DType::kDouble || x.dtype() == DType::kComplex128;
    FourierPlan& plan =
        k_.Memo([] { return std::map<std::pair<Transform, int64_t>, FourierPlan>(); })[{transform, length}];
    if (!plan) plan = PlanFourier(transform, is_double ? DType::kDouble : DType::kFloat, length);
    const FourierLines lines{x.data(), result.mutable_data(), x.dim(axis), result.dim(axis),
                             x.shape().size(axis + 1, x.rank())};
    const int64_t count = x.size() / x.dim(axis);
    // Lines that are too few to fill each thread's vectors are shared out all the same.
    const int64_t batch = std::clamp<int64_t>(count / k_.pool().size(), 1, kFourierBatch);
    k_.pool().ParallelFor(CeilDiv(count, batch), (4 * batch + 8) * length, [&](int64_t begin, int64_t end) {
      plan(lines, {begin * batch, std::min(count, end * batch)});
    });
    return result;
  }

  KernelContext& k_;
  bool inverse_;
  int axes_;
};

template <bool kInverse>
void TransformCpu(KernelContext& k) {
  if (k.input(0).size() == 0 || k.output_shape(0).size() == 0) return FillWithZeros(k.output(0), k.pool());
  k.set_output(0, Transformer(k, kInverse).Run());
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
