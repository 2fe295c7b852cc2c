// Making complex numbers, and taking them apart.
#include "ops/math/complex.h"

#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/math/parts.h"

namespace sluice::internal {
namespace {

void CheckPrecision(DType real, DType complex) {
  if (2 * SizeOf(real) != SizeOf(complex)) throw InvalidArgument("the parts of a ", complex, " are not ", real);
}

void ComplexShape(ShapeContext& c) {
  CheckPrecision(c.input_type(0), c.output_type(0));
  BroadcastShape(c);
}

void ComplexCpu(KernelContext& k) {
  const Shape& shape = k.output_shape(0);
  Tensor pairs = k.Allocate(k.input(0).dtype(), {shape.size(), 2});
  Layout to{shape.strides()};
  for (int64_t& stride : to.strides) stride *= 2;
  for (const int part : {0, 1}) {
    to.offset = part;
    StridedCopy(shape.dims(), BroadcastLayout(k.input(part).shape(), shape.dims()), to)
        .Run(k.input(part), pairs, k.pool());
  }
  k.set_output(0, pairs.Bitcast(k.output_type(0), shape));
}

void PartShape(ShapeContext& c) {
  CheckPrecision(c.output_type(0), c.input_type(0));
  UnchangedShape(c);
}

// `out` becomes what `f` makes of each element of `x`.
template <typename F>
void Map(const Tensor& x, Tensor& out, int64_t cycles, ThreadPool& pool, F f) {
  Dispatch<ComplexTypes>(x.dtype(), [&]<typename T>() {
    const T* from = x.values<T>().data();
    auto* to = out.mutable_values<decltype(f(T()))>().data();
    pool.ParallelFor(x.size(), cycles,
                     [&](int64_t begin, int64_t end) { std::transform(from + begin, from + end, to + begin, f); });
  });
}

// The squares of floats can't overflow a double, which spares them the far slower hypot.
float Magnitude(std::complex<float> z) {
  if (std::isinf(z.real()) || std::isinf(z.imag())) return std::numeric_limits<float>::infinity();
  const double real = z.real(), imag = z.imag();
  return static_cast<float>(std::sqrt(real * real + imag * imag));
}
double Magnitude(std::complex<double> z) { return std::abs(z); }

template <int64_t kCycles, typename F>
void DefinePart(OpRegistry& registry, std::string_view op, F, std::string_view output = "output: Tout") {
  Define(registry, op, {"input: T"}, {output}, {"T: complextype = complex64", "Tout: {float, double} = float"})
      .Shape(PartShape)
      .Cpu([](KernelContext& k) { Map(k.input(0), k.output(0), kCycles, k.pool(), F()); });
}

}  // namespace

void Conjugate(const Tensor& x, Tensor& out, ThreadPool& pool) {
  Map(x, out, 2, pool, [](auto z) { return std::conj(z); });
}

void RegisterComplexOps(OpRegistry& registry) {
  Define(registry, "Complex", {"real: T", "imag: T"}, {"out: Tout"},
         {"T: {float, double} = float", "Tout: complextype = complex64"})
      .Shape(ComplexShape)
      .Cpu(ComplexCpu);
  Define(registry, "Conj", {"input: T"}, {"output: T"}, {"T: complextype = complex64"})
      .Shape(UnchangedShape)
      .Cpu([](KernelContext& k) { Conjugate(k.input(0), k.OutputReusing(0, {0}), k.pool()); });
  DefinePart<1>(registry, "Real", [](auto z) { return z.real(); });
  DefinePart<1>(registry, "Imag", [](auto z) { return z.imag(); });
  DefinePart<40>(registry, "Angle", [](auto z) { return std::arg(z); });
  DefinePart<8>(registry, "ComplexAbs", [](auto z) { return Magnitude(z); }, "y: Tout");
}

}  // namespace sluice::internal
