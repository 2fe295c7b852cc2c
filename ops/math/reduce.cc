#include "ops/math/reduce.h"

#include <algorithm>
#include <cstring>

#include "core/convert.h"
#include "kernels/gemm/matrix_view.h"
#include "kernels/scratch.h"
#include "ops/common/operands.h"
#include "ops/math/loops.h"
#include "ops/math/parts.h"
#include "ops/math/reducer.h"

namespace sluice::internal {
namespace {

constexpr int64_t kPieceElements = 8192;

int64_t LongestOnCpu(int64_t inner) {
  constexpr int64_t kFewestRows = 128;
  return std::max(kFewestRows, kPieceElements / inner);
}

template <Reduction kReduction, typename T>
void EachRow(const void* in, int64_t rows, int64_t count, int64_t stride, void* out) {
  for (int64_t row = 0; row < rows; ++row) {
    const T* x = static_cast<const T*>(in) + row * stride;
    T result = x[0];
    for (int64_t i = 1; i < count; ++i) result = Combine<kReduction>()(result, x[i]);
    static_cast<T*>(out)[row] = result;
  }
}

template <Reduction kReduction, typename T>
void EachColumn(const void* in, int64_t rows, int64_t count, int64_t stride, void* out) {
  const T* x = static_cast<const T*>(in);
  T* y = static_cast<T*>(out);
  std::copy_n(x, count, y);
  for (int64_t row = 1; row < rows; ++row) {
    for (int64_t i = 0; i < count; ++i) y[i] = Combine<kReduction>()(y[i], x[row * stride + i]);
  }
}

// Any is a search for a true, and All for a false.
template <bool kSought>
void SearchEachRow(const void* in, int64_t rows, int64_t count, int64_t stride, void* out) {
  for (int64_t row = 0; row < rows; ++row) {
    const bool found = std::memchr(static_cast<const bool*>(in) + row * stride, kSought, count) != nullptr;
    static_cast<bool*>(out)[row] = found == kSought;
  }
}

template <bool kSought>
void SearchEachColumn(const void* in, int64_t rows, int64_t count, int64_t stride, void* out) {
  static const ElementFunction combine = ElementFunction::Of(kSought ? "LogicalOr" : "LogicalAnd", DType::kBool);
  std::memcpy(out, in, count);
  for (int64_t row = 1; row < rows; ++row) combine(out, static_cast<const bool*>(in) + row * stride, out, count);
}

template <Reduction kReduction>
ReduceLoops FindLoops(DType dtype) {
  constexpr bool kIsMax = kReduction == Reduction::kMax;
  if (dtype == DType::kBool) return {SearchEachRow<kIsMax>, SearchEachColumn<kIsMax>};
  ReduceLoops loops = VectorReduceLoops(kReduction, dtype);
  if (loops.each_row) return loops;
  using Unsigned = TypeList<uint64_t>;
  using Types =
      std::conditional_t<kReduction == Reduction::kSum, Unsigned::With<std::complex<double>>,
                         std::conditional_t<kReduction == Reduction::kProd,
                                            Unsigned::With<std::complex<double>, int32_t, int64_t>, Unsigned>>;
  Dispatch<Types>(dtype, [&]<typename T>() { loops = {EachRow<kReduction, T>, EachColumn<kReduction, T>}; });
  return loops;
}

// Runs a loop on the rows at `offset` in `in`. If they have another type than `out`, they are converted in the cache.
void RunLoop(ReduceLoops::Loop loop, const Tensor& in, int64_t offset, int64_t rows, int64_t count, int64_t stride,
             DType wide, void* out) {
  if (in.dtype() == wide) return loop(At(in, offset), rows, count, stride, out);
  const Scratch scratch(CeilDiv(rows * count * SizeOf(wide), sizeof(float)));
  char* copy = reinterpret_cast<char*>(scratch.data());
  for (int64_t row = 0; row < (stride == count ? 1 : rows); ++row) {
    ConvertElements(in.dtype(), At(in, offset + row * stride), wide, copy + row * count * SizeOf(wide),
                    stride == count ? rows * count : count);
  }
  loop(copy, rows, count, count, out);
}

void RunPass(const ReducePass& pass, const ReduceLoops& loops, const Tensor& in, Tensor& out, ThreadPool& pool) {
  const DType wide = out.dtype();
  const int64_t elements_a_cycle = 16 / SizeOf(wide), pieces = pass.pieces();
  if (pass.inner == 1 && pieces == 1) {
    const int64_t band = in.dtype() == wide ? pass.outer : CeilDiv(kPieceElements, pass.length);
    return pool.ParallelFor(pass.outer, 8 + pass.length / elements_a_cycle, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; row += band)
        RunLoop(loops.each_row, in, row * pass.length, std::min(band, end - row), pass.length, pass.length, wide,
                MutableAt(out, row));
    });
  }
  // Strips narrow until each thread has one, which changes no sum.
  const int64_t share = pass.inner / CeilDiv(pool.size(), std::max<int64_t>(pass.outer * pieces, 1)) / 16 * 16;
  const int64_t width = std::min(pass.inner, std::clamp<int64_t>(share, 256, 1024)),
                strips = (pass.inner + width - 1) / width;
  pool.ParallelFor(
      pass.outer * pieces * strips, 40 + pass.piece * width / elements_a_cycle, [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task) {
          const int64_t column = task % strips * width, piece = task / strips, row = piece % pieces * pass.piece;
          const int64_t rows = std::min(pass.piece, pass.length - row);
          const int64_t first = (piece / pieces * pass.length + row) * pass.inner + column;
          void* y = MutableAt(out, piece * pass.inner + column);
          if (pass.inner == 1) {
            RunLoop(loops.each_row, in, first, 1, rows, rows, wide, y);
          } else {
            RunLoop(loops.each_column, in, first, rows, std::min(width, pass.inner - column), pass.inner, wide, y);
          }
        }
      });
}

ReduceLoops FindLoops(Reduction reduction, DType dtype) {
  constexpr ReduceLoops (*kFinders[])(DType) = {FindLoops<Reduction::kSum>, FindLoops<Reduction::kProd>,
                                                FindLoops<Reduction::kMax>, FindLoops<Reduction::kMin>};
  return kFinders[static_cast<int>(reduction)](dtype);
}

template <Reduction kReduction, bool kIsMean = false>
void ReduceCpu(KernelContext& k) {
  const Tensor& x = k.input(0);
  const Shape& shape = k.output_shape(0);
  if (x.size() == shape.size()) return k.set_output(0, x.Reshaped(shape));
  const Reducer& reduce =
      k.Memo([&] { return Reducer(kReduction, kIsMean, x.dtype(), x.shape(), k.input(1).ToInts(), shape); });
  k.set_output(0, reduce(k, x));
}

// The squares are summed in double, whatever the type.
void EuclideanNormCpu(KernelContext& k) {
  const Tensor& x = k.input(0);
  if (x.size() == 0) return FillWithZeros(k.output(0), k.pool());
  Tensor sums = k.Allocate(DType::kDouble, x.shape());
  const Tensor wide = Converted(k, x, IsComplex(x.dtype()) ? DType::kComplex128 : DType::kDouble);
  Dispatch<TypeList<double, std::complex<double>>>(wide.dtype(), [&]<typename T>() {
    std::ranges::transform(wide.values<T>(), sums.mutable_values<double>().begin(),
                           [](T value) { return std::norm(value); });
  });
  for (const ReducePass& pass : PlanPasses(x.shape(), ReducedAxes(k.input(1).ToInts(), x.rank()), LongestOnCpu)) {
    const Tensor terms = std::exchange(sums, k.Allocate(DType::kDouble, {pass.outer, pass.pieces(), pass.inner}));
    RunPass(pass, FindLoops<Reduction::kSum>(DType::kDouble), terms, sums, k.pool());
  }
  for (double& sum : sums.mutable_values<double>()) sum = std::sqrt(sum);
  k.set_output(0, Converted(k, sums.Reshaped(k.output_shape(0)), x.dtype()));
}

}  // namespace

Reducer::Reducer(Reduction reduction, bool is_mean, DType dtype, const Shape& shape, const Dims& axes, Shape result)
    : reduction_(reduction), is_mean_(is_mean), wide_(WideType(dtype)), result_(std::move(result)) {
  if (shape.size() == 0) return;
  if (is_mean && wide_ == DType::kInt32) wide_ = DType::kInt64;  // The sum may overflow where the mean doesn't.
  loops_ = FindLoops(reduction, wide_);
  passes_ = PlanPasses(shape, ReducedAxes(axes, shape.rank()), LongestOnCpu);
  if (!is_mean) return;
  count_ = Tensor::Scalar(shape.size() / result_.size()).Cast(wide_);
  divide_ = ElementFunction::Of("Div", wide_);
}

Tensor Reducer::operator()(KernelContext& k, const Tensor& x) const {
  if (x.size() == result_.size()) return x.Reshaped(result_);
  if (x.size() == 0) {
    const Tensor nan = Tensor::Scalar(std::numeric_limits<float>::quiet_NaN());  // Becomes 0 as an integer.
    Tensor filled = k.Allocate(x.dtype(), result_);
    FillWith(is_mean_ ? nan.Cast(x.dtype()) : IdentityOf(reduction_, x.dtype()), filled, k.pool());
    return filled;
  }
  Tensor result = x;
  for (const ReducePass& pass : passes_) {
    Tensor next = k.Allocate(wide_, &pass == &passes_.back() ? result_ : Shape{pass.outer, pass.pieces(), pass.inner});
    RunPass(pass, loops_, result, next, k.pool());
    result = std::move(next);
  }
  if (is_mean_) {
    LoopArgs args{.in = {{{result.data()}, {count_.data(), 0}}}, .out = result.mutable_data(), .count = result.size()};
    (*divide_)(args);
  }
  return wide_ == x.dtype() ? result : Converted(k, result, x.dtype());
}

std::vector<ReducePass> PlanPasses(const Shape& shape, const Dims& reduced, int64_t (*longest)(int64_t inner)) {
  std::vector<ReducePass> passes;
  int64_t inner = 1;
  for (int axis = shape.rank() - 1; axis >= 0;) {
    int64_t length = 1;
    for (; axis >= 0 && (reduced[axis] || shape.dim(axis) == 1); --axis) length *= shape.dim(axis);
    while (length > 1) {
      const int64_t piece = std::min(length, longest(inner));
      length = passes.emplace_back(ReducePass{shape.size(0, axis + 1), length, inner, piece}).pieces();
    }
    if (axis >= 0) inner *= shape.dim(axis--);
  }
  return passes;
}

std::string_view CombiningOp(Reduction reduction) {
  constexpr std::string_view kOps[] = {"Add", "Mul", "Maximum", "Minimum"};
  return kOps[static_cast<int>(reduction)];
}

Tensor IdentityOf(Reduction reduction, DType dtype, bool finite) {
  if (reduction == Reduction::kSum || reduction == Reduction::kProd) {
    return Tensor::Scalar(reduction == Reduction::kSum ? 0 : 1).Cast(dtype);
  }
  if (dtype == DType::kBool) return Tensor::Scalar(reduction == Reduction::kMin);
  double extreme = std::numeric_limits<double>::infinity();  // Integers saturate.
  if (finite && dtype == DType::kDouble) extreme = std::numeric_limits<double>::max();
  if (finite && dtype == DType::kFloat) extreme = std::numeric_limits<float>::max();
  if (finite && dtype == DType::kBFloat16) extreme = 0x1.fep127;
  if (finite && dtype == DType::kHalf) extreme = 65504;
  return Tensor::Scalar(reduction == Reduction::kMax ? -extreme : extreme).Cast(dtype);
}

Dims ReducedAxes(const Dims& axes, int rank) {
  Dims reduced(rank);
  for (const int64_t axis : axes) reduced[ShapeContext::Axis(axis, rank)] = 1;
  return reduced;
}

void ReductionShape(ShapeContext& c) {
  const PartialShape& x = c.input(0);

  const std::optional<Dims> axes = c.ints(1);
  const bool keep_dims = c.attr<bool>("keep_dims");
  if (!x.has_rank() || !axes) return c.set_output(0, PartialShape::OfRank(keep_dims || x.rank() == 0 ? x.rank() : -1));
  const Dims reduced = ReducedAxes(*axes, x.rank());
  Dims dims;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!reduced[axis] || keep_dims) dims.push_back(reduced[axis] ? 1 : x.dims()[axis]);
  }
  c.set_output(0, dims);
}

void RegisterReductionOps(OpRegistry& registry) {
  const auto define = [&](std::string_view op, std::string_view type, KernelFn kernel) {
    return registry.Define(op)
        .Input(StrCat("input: ", type))
        .Input("reduction_indices: Tidx")
        .Output(StrCat("output: ", type))
        .Attr("keep_dims: bool = false")
        .Attr("Tidx: {int32, int64} = int32")
        .Shape(ReductionShape)
        .Cpu(kernel);
  };
  define("Sum", "T", ReduceCpu<Reduction::kSum>).Attr("T: numbertype");
  define("Mean", "T", ReduceCpu<Reduction::kSum, true>).Attr("T: numbertype");
  define("Prod", "T", ReduceCpu<Reduction::kProd>).Attr("T: numbertype");
  define("Max", "T", ReduceCpu<Reduction::kMax>).Attr("T: {realnumbertype, quantizedtype}");
  define("Min", "T", ReduceCpu<Reduction::kMin>).Attr("T: {realnumbertype, quantizedtype}");
  define("EuclideanNorm", "T", EuclideanNormCpu).Attr("T: numbertype");
  define("Any", "bool", ReduceCpu<Reduction::kMax>);
  define("All", "bool", ReduceCpu<Reduction::kMin>);
}

}  // namespace sluice::internal
