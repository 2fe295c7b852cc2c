// Sums, products and reductions of sparse tensors.
#include <algorithm>
#include <cmath>
#include <map>
#include "kernels/vector/weighted_rows.h"

#include "core/copy.h"
#include "ops/common/operands.h"
#include "ops/math/loops.h"
#include "ops/math/reduce.h"
#include "ops/sparse/sparse_tensor.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

Tensor Combined(KernelContext& k, std::string_view op, const Tensor& x, const Tensor& y) {
  Tensor result = k.Allocate(x.dtype(), x.shape());
  if (x.size() > 0) ElementFunction::Of(op, x.dtype())(x.data(), y.data(), result.mutable_data(), x.size());
  return result;
}

// The entries of two tensors that are in order, side by side. A place is -1 where only the other has one.
struct Union {
  Union(const Sparse& a, const Sparse& b) {
    if (a.shape() != b.shape()) throw InvalidArgument("the shapes ", a.shape(), " and ", b.shape(), " must be equal");
    for (int64_t i = 0, j = 0; i < a.size() || j < b.size();) {
      const bool both_go_on = i < a.size() && j < b.size();
      const std::strong_ordering order = both_go_on ? Compare(a[i], b[j]) : (j < b.size()) <=> (i < a.size());
      coordinates.push_back(order <= 0 ? a[i] : b[j]);
      in_a.push_back(order <= 0 ? i++ : -1);
      in_b.push_back(order >= 0 ? j++ : -1);
    }
  }

  std::vector<Coordinates> coordinates;
  std::vector<int64_t> in_a, in_b;
};

void PairShape(ShapeContext& c) { SetSparseOutput(c, {}, c.Merge(SparseInput(c, 0), SparseInput(c, 3))); }

// SparseAdd drops the sums that are smaller than its threshold.
void PairCpu(KernelContext& k) {
  const Sparse a(k, 0), b(k, 3);
  const Union both(a, b);
  const bool adds = k.op() == "SparseAdd";
  const std::string_view extreme = k.op().ends_with("Maximum") ? "Maximum" : "Minimum";
  const std::string_view op = adds ? "Add" : extreme;
  const Tensor values = Combined(k, op, Picked(k, a.values(), both.in_a), Picked(k, b.values(), both.in_b));
  const Tensor wide = Converted(k, values, DType::kComplex128);
  const double threshold = adds ? k.input(6).Cast(DType::kDouble).scalar<double>() : 0;
  SparseWriter out(a.rank());
  for (int64_t i = 0; i < values.size(); ++i) {
    const bool is_sum = both.in_a[i] >= 0 && both.in_b[i] >= 0;
    if (!is_sum || !(std::abs(wide.values<std::complex<double>>()[i]) < threshold))
      out.Add(both.coordinates[i], values, i);
  }
  out.Write(k, 0, 1);
  if (adds) SetIntOutput(k, 2, a.shape());
}

// For each row of `wanted`, its place among the rows of `among`, or -1. Both are in order.
std::vector<int64_t> PlacesIn(const Tensor& among, const Tensor& wanted) {
  const auto row = [rank = among.dim(1)](const Tensor& x, int64_t i) {
    return x.values<int64_t>().subspan(i * rank, rank);
  };
  std::vector<int64_t> places;
  for (int64_t i = 0, j = 0; i < wanted.dim(0); ++i) {
    while (j < among.dim(0) && Compare(row(among, j), row(wanted, i)) < 0) ++j;
    places.push_back(j < among.dim(0) && Compare(row(among, j), row(wanted, i)) == 0 ? j++ : -1);
  }
  return places;
}

void AddGradShape(ShapeContext& c) {
  const PartialShape sum = c.Merge(c.InputOfRank(3, 2), {c.InputOfRank(0, 1).dim(0), Dim()});
  for (int i = 0; i < 2; ++i) c.set_output(i, {c.Merge(c.InputOfRank(1 + i, 2), sum.WithDim(0, {})).dim(0)});
}

void AddGradCpu(KernelContext& k) {
  for (int i = 0; i < 2; ++i) k.set_output(i, Picked(k, k.input(0), PlacesIn(k.input(3), k.input(1 + i))));
}

void SliceGradShape(ShapeContext& c) {
  const Dim rank = c.InputOfRank(2, 1).dim(0);
  c.Merge(c.InputOfRank(3, 2), {c.InputOfRank(0, 1).dim(0), rank});
  c.set_output(0, {c.Merge(c.InputOfRank(1, 2), {Dim(), rank}).dim(0)});
}

// A slice keeps the order of its entries, whatever that is, so each is looked for only where the last one was found.
void SliceGradCpu(KernelContext& k) {
  const Dims start = k.input(2).ToInts(), given = k.input(1).ToInts(), kept = k.input(3).ToInts();
  const int rank = start.size();
  std::vector<int64_t> places;
  int64_t next = 0;
  for (int64_t i = 0; i < k.input(1).dim(0); ++i) {
    bool same = next < k.input(0).size();
    for (int axis = 0; same && axis < rank; ++axis) {
      same = static_cast<uint64_t>(given[i * rank + axis]) ==
             static_cast<uint64_t>(kept[next * rank + axis]) + start[axis];
    }
    places.push_back(same ? next++ : -1);
  }
  if (next < k.input(0).size()) throw InvalidArgument("entry ", next, " of the slice is not in the input");
  k.set_output(0, Picked(k, k.input(0), places));
}

void EachValueShape(ShapeContext& c) {
  SparseInput(c, 0);
  c.set_output(0, {c.Merge(c.input(0).dim(0), c.input(1).dim(0))});
}

void WithDenseCpu(KernelContext& k) {
  const Sparse x(k, 0);
  const Shape& dense = k.input(3).shape();
  if (dense.rank() > x.rank() || ShapeContext::Broadcast(x.shape(), dense) != PartialShape(x.shape())) {
    throw InvalidArgument("a dense tensor of shape ", dense, " can't be broadcast to the sparse one's ", x.shape());
  }
  x.CheckBounds();
  std::vector<int64_t> places(x.size());
  for (int64_t i = 0; i < x.size(); ++i) {
    for (int back = dense.rank(); back > 0; --back) {
      places[i] = places[i] * dense.dim(-back) + (dense.dim(-back) == 1 ? 0 : x[i][x.rank() - back]);
    }
  }
  const std::string_view op = std::string_view(k.op()).substr(k.op().size() - 3);
  k.set_output(0, Combined(k, op, x.values(), Picked(k, k.input(3), places)));
}

void DenseAddShape(ShapeContext& c) {
  SparseInput(c, 0);
  c.set_output(0, c.Merge(c.InputAsShape(2), c.input(3)));
}

void DenseAddCpu(KernelContext& k) {
  const Sparse a(k, 0);
  Tensor& out = OutputCopying(k, 3);
  if (a.rank() != out.rank()) throw InvalidArgument("the ranks ", a.rank(), " and ", out.rank(), " must be equal");
  const ElementFunction add = ElementFunction::Of("Add", out.dtype());
  for (int64_t i = 0; i < a.size(); ++i) {
    char* element = MutableAt(out, OffsetOf(a[i], out.shape()));
    add(element, At(a.values(), i), element, 1);
  }
}

void MatMulShape(ShapeContext& c) {
  c.Merge(SparseInput(c, 0), 2);
  const PartialShape a = c.WithRank(c.InputAsShape(2), 2), b = c.InputOfRank(3, 2);
  const int flip_a = c.attr<bool>("adjoint_a"), flip_b = c.attr<bool>("adjoint_b");
  if (!a.dim(1 - flip_a).CouldBe(b.dim(flip_b))) throw InvalidArgument("can't multiply shapes ", a, " and ", b);
  c.set_output(0, {a.dim(flip_a), b.dim(1 - flip_b)});
}

template <typename T>
void MultiplyEntries(KernelContext& k, const Sparse& a, const Tensor& values, const Tensor& b, Tensor& out) {
  const int flip = k.attr<bool>("adjoint_a");
  const int64_t width = out.dim(1);
  const T *factors = values.values<T>().data(), *from = b.values<T>().data();
  T* to = out.mutable_values<T>().data();
  if constexpr (std::is_floating_point_v<T>) {
    constexpr int64_t kLeastToSort = 8;  // Narrower rows don't repay grouping the entries by row.
    if (width >= kLeastToSort) {
      const Weights<T> weights(out.dim(0), a.size(), [&](int64_t i) -> typename Weights<T>::Entry {
        return {a[i][flip], {a[i][1 - flip], factors[i]}};
      });
      return MultiplySparse(weights, from, width, to, k.pool());
    }
  }
  const auto conjugated = [](T x, bool wanted) {
    if constexpr (kIsComplex<T>) return wanted ? std::conj(x) : x;
    return x;
  };
  const bool conjugates_b = k.attr<bool>("adjoint_b");
  FillZeros(out);
  for (int64_t i = 0, count = a.size(); i < count; ++i) {
    const T factor = conjugated(factors[i], flip), *row = from + a[i][1 - flip] * width;
    T* sums = to + a[i][flip] * width;
    for (int64_t j = 0; j < width; ++j) sums[j] += factor * conjugated(row[j], conjugates_b);
  }
}

void MatMulCpu(KernelContext& k) {
  const Sparse a(k, 0);
  const DType dtype = k.output_type(0);
  DType work = dtype == DType::kDouble ? dtype : DType::kFloat;
  if (IsInteger(dtype)) work = DType::kUInt64;
  if (IsComplex(dtype)) work = DType::kComplex128;
  const auto widened = [&](const Tensor& x) {
    if (!IsInteger(dtype)) return Converted(k, x, work);
    return Converted(k, x, DType::kInt64).Bitcast(work, x.shape());
  };
  Tensor b = widened(k.input(3)), out = k.Allocate(work, k.output_shape(0));
  if (k.attr<bool>("adjoint_b")) {
    const Tensor given = std::exchange(b, k.Allocate(work, {b.dim(1), b.dim(0)}));
    StridedCopy::Transposing(given.shape(), {1, 0}).Run(given, b, k.pool());
  }
  const Shape bounds = k.attr<bool>("adjoint_a") ? Shape{b.dim(0), out.dim(0)} : Shape{out.dim(0), b.dim(0)};
  const uint64_t rows = bounds.dim(0), cols = bounds.dim(1);
  for (int64_t i = 0, count = a.size(); i < count; ++i) {
    if (static_cast<uint64_t>(a[i][0]) >= rows || static_cast<uint64_t>(a[i][1]) >= cols)
      OffsetOf(a[i], bounds);  // It throws.
  }
  if (out.size() == 0) return void(k.output(0));
  Dispatch<TypeList<float, double, std::complex<double>, uint64_t>>(
      work, [&]<typename T>() { MultiplyEntries<T>(k, a, widened(a.values()), b, out); });
  k.set_output(0, Converted(k, IsInteger(dtype) ? out.Bitcast(DType::kInt64, out.shape()) : out, dtype));
}

// Absent entries take no part, even in a maximum.
void ReduceCpu(KernelContext& k) {
  const Sparse x(k, 0);
  x.CheckBounds();
  const Dims reduced = ReducedAxes(k.input(3).ToInts(), x.rank());
  const auto rest = [&](Coordinates all, int64_t if_reduced) {
    std::vector<int64_t> kept;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (!reduced[axis] || k.attr<bool>("keep_dims")) kept.push_back(reduced[axis] ? if_reduced : all[axis]);
    }
    return kept;
  };
  const ElementFunction combine =
      ElementFunction::Of(k.op().find("Max") != std::string::npos ? "Maximum" : "Add", x.values().dtype());
  Tensor totals = x.values().Clone();
  std::map<std::vector<int64_t>, int64_t> firsts;
  for (int64_t i = 0; i < x.size(); ++i) {
    const auto [first, is_new] = firsts.emplace(rest(x[i], 0), i);
    if (!is_new) combine(At(totals, first->second), At(totals, i), MutableAt(totals, first->second), 1);
  }
  const Dims shape = rest(x.shape(), 1);
  if (k.num_outputs() == 1) {
    Tensor& out = k.output(0, shape);
    FillZeros(out);
    for (const auto& [coordinates, i] : firsts) CopyElements(totals, i, out, OffsetOf(coordinates, out.shape()), 1);
    return;
  }
  SparseWriter out(shape.size());
  for (const auto& [coordinates, i] : firsts) out.Add(coordinates, totals, i);
  out.Write(k, 0, 1);
  SetIntOutput(k, 2, shape);
}

// As in TensorFlow, the results come in row-major order.
void SoftmaxCpu(KernelContext& k) {
  const Sparse x(k, 0);
  if (x.rank() < 2) throw InvalidArgument("the rank must be at least 2, but is ", x.rank());
  const std::vector<int64_t> order = x.Sorted();
  Tensor result = Converted(k, Picked(k, x.values(), order), DType::kDouble);
  const auto row = [&](int64_t i) { return x[order[i]].first(x.rank() - 1); };
  for (int64_t begin = 0, end = 0; begin < x.size(); begin = end) {
    while (end < x.size() && Compare(row(begin), row(end)) == 0) ++end;
    const std::span<double> values = result.mutable_values<double>().subspan(begin, end - begin);
    const double largest = std::ranges::max(values);
    double total = 0;
    for (double& value : values) total += value = std::exp(value - largest);
    for (double& value : values) value /= total;
  }
  k.set_output(0, Converted(k, result, k.output_type(0)));
}

}  // namespace

void RegisterSparseArithmeticOps(OpRegistry& registry) {
  const Specs pair = {"a_indices: int64", "a_values: T", "a_shape: int64",
                      "b_indices: int64", "b_values: T", "b_shape: int64"};
  Define(registry, "SparseAdd", pair, {"sum_indices: int64", "sum_values: T", "sum_shape: int64"},
         {"T: numbertype", "Treal: realnumbertype"})
      .Input("thresh: Treal")
      .Shape(PairShape)
      .Cpu(PairCpu);
  for (const char* op : {"SparseSparseMaximum", "SparseSparseMinimum"}) {
    Define(registry, op, pair, {"output_indices: int64", "output_values: T"}, {"T: realnumbertype"})
        .Shape(PairShape)
        .Cpu(PairCpu);
  }
  Define(registry, "SparseAddGrad",
         {"backprop_val_grad: T", "a_indices: int64", "b_indices: int64", "sum_indices: int64"},
         {"a_val_grad: T", "b_val_grad: T"}, {"T: numbertype"})
      .Is(Trait::kGradient)
      .Shape(AddGradShape)
      .Cpu(AddGradCpu);
  Define(registry, "SparseSliceGrad",
         {"backprop_val_grad: T", "input_indices: int64", "input_start: int64", "output_indices: int64"},
         {"val_grad: T"}, {"T: numbertype"})
      .Is(Trait::kGradient)
      .Shape(SliceGradShape)
      .Cpu(SliceGradCpu);

  const Specs one = {"sp_indices: int64", "sp_values: T", "sp_shape: int64"};
  for (const char* op : {"SparseDenseCwiseAdd", "SparseDenseCwiseDiv", "SparseDenseCwiseMul"}) {
    Define(registry, op, one, {"output: T"}, {"T: numbertype"})
        .Input("dense: T")
        .Shape(EachValueShape)
        .Cpu(WithDenseCpu);
  }
  Define(registry, "SparseSoftmax", one, {"output: T"}, {"T: floattype"}).Shape(EachValueShape).Cpu(SoftmaxCpu);
  Define(registry, "SparseTensorDenseAdd", {"a_indices: Tindices", "a_values: T", "a_shape: Tindices", "b: T"},
         {"output: T"}, {"T: numbertype", "Tindices: {int32, int64}"})
      .Shape(DenseAddShape)
      .Cpu(DenseAddCpu);
  Define(registry, "SparseTensorDenseMatMul", {"a_indices: Tindices", "a_values: T", "a_shape: int64", "b: T"},
         {"product: T"},
         {"T: numbertype", "Tindices: {int32, int64} = int64", "adjoint_a: bool = false", "adjoint_b: bool = false"})
      .Shape(MatMulShape)
      .Cpu(MatMulCpu);

  const Specs reduced = {"input_indices: int64", "input_values: T", "input_shape: int64", "reduction_axes: int32"};
  const Specs attrs = {"keep_dims: bool = false", "T: numbertype"};
  for (const std::string_view op : {"SparseReduceSum", "SparseReduceMax"}) {
    Define(registry, op, reduced, {"output: T"}, attrs).Cpu(ReduceCpu);
    Define(registry, StrCat(op, "Sparse"), reduced,
           {"output_indices: int64", "output_values: T", "output_shape: int64"}, attrs)
        .Shape([](ShapeContext& c) { SetSparseOutput(c, {}, {}); })
        .Cpu(ReduceCpu);
  }
}

}  // namespace sluice::internal
