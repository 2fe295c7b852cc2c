// Ops whose results are as long as what they find.
#include <algorithm>
#include <bit>

#include "ops/array/parts.h"
#include "ops/common/operands.h"

namespace sluice::internal {
namespace {

void WhereShape(ShapeContext& c) { c.set_output(0, {-1, c.input(0).rank()}); }

void WhereCpu(KernelContext& k) {
  const Tensor condition = Converted(k, k.input(0), DType::kBool);
  Tensor scratch = k.Allocate(DType::kInt64, {condition.size()});
  int64_t* found = scratch.mutable_values<int64_t>().data();
  int64_t count = 0, at = 0;
  for (const bool holds : condition.values<bool>()) {
    found[count] = at++;
    count += holds;
  }
  const int rank = condition.rank();
  int64_t* out = k.output(0, {count, rank}).mutable_values<int64_t>().data();
  for (int64_t i = 0; i < count && rank > 0; ++i, out += rank) {
    int64_t rest = found[i];
    for (int axis = rank - 1; axis > 0; rest /= condition.dim(axis--)) out[axis] = rest % condition.dim(axis);
    out[0] = rest;
  }
}

uint64_t Hash(int64_t x) { return x; }
uint64_t Hash(double x) { return std::bit_cast<uint64_t>(x + 0.0); }  // The sum makes the two zeros one.
uint64_t Hash(const String& x) { return std::hash<std::string_view>()(x); }

// A set of some of the elements of `keys`, which it knows by their positions. No NaN is ever in it.
template <typename T>
class PositionSet {
 public:
  PositionSet(KernelContext& k, std::span<const T> keys)
      : keys_(keys),
        bits_(std::bit_width(2 * keys.size() + 1)),
        storage_(k.Allocate(DType::kInt64, {int64_t{1} << bits_})),
        slots_(storage_.mutable_values<int64_t>()) {
    std::ranges::fill(slots_, -1);
  }

  bool Has(const T& key) { return Slot(key) >= 0; }
  // Returns the position of the first equal key that was added.
  int64_t Add(int64_t position) {
    if (keys_[position] != keys_[position]) return position;
    int64_t& slot = Slot(keys_[position]);
    return slot >= 0 ? slot : slot = position;
  }

 private:
  int64_t& Slot(const T& key) {
    size_t at = Hash(key) * 0x9e3779b97f4a7c15 >> (64 - bits_);
    while (slots_[at] >= 0 && keys_[slots_[at]] != key) at = (at + 1) & (slots_.size() - 1);
    return slots_[at];
  }

  std::span<const T> keys_;
  int bits_;
  Tensor storage_;
  std::span<int64_t> slots_;
};

using KeyTypes = TypeList<int64_t, double, String>;

Tensor AsKeys(KernelContext& k, const Tensor& x) {
  if (x.dtype() == DType::kString) return x;
  return Converted(k, x, IsFloating(x.dtype()) ? DType::kDouble : DType::kInt64);
}

// The axis whose slices are compared. The first versions lack the input, and like an empty one take a vector.
int UniqueAxis(const Dims& given, int rank) {
  if (given.size() > 1) throw InvalidArgument("'axis' must have at most one entry, but is ", given);
  if (given.empty() && rank != 1) throw InvalidArgument("'x' must have rank 1, but has rank ", rank);
  return given.empty() ? 0 : ShapeContext::Axis(given[0], rank);
}

void UniqueShape(ShapeContext& c) {
  const PartialShape x = c.num_inputs() == 1 ? c.InputOfRank(0, 1) : c.input(0);
  if (c.num_inputs() > 1) c.InputOfRank(1, 1);
  for (int i = 1; i < c.num_outputs(); ++i) c.set_output(i, {-1});
  const std::optional<Dims> given = c.num_inputs() == 1 ? Dims() : c.ints(1);
  if (!given || !x.has_rank()) return;
  const int axis = UniqueAxis(*given, x.rank());
  c.set_output(0, x.WithDim(axis, {}));
  c.set_output(1, {x.dim(axis)});
}

// For each key, the position of the first that equals it.
Tensor FirstEquals(KernelContext& k, const Tensor& keys) {
  Tensor firsts = k.Allocate(DType::kInt64, keys.shape());
  Dispatch<KeyTypes>(keys.dtype(), [&]<typename T>() {
    PositionSet<T> seen(k, keys.values<T>());
    for (int64_t i = 0; int64_t& first : firsts.mutable_values<int64_t>()) first = seen.Add(i++);
  });
  return firsts;
}

// A string for each slice of `x`, which is [outer, slices, inner], that is the same for equal slices.
Tensor SliceKeys(KernelContext& k, const Tensor& x) {
  Tensor rows = k.Allocate(DType::kInt64, x.shape()), keys = k.Allocate(DType::kString, {x.dim(1)});
  StridedCopy::Transposing(x.shape(), {1, 0, 2}).Run(FirstEquals(k, AsKeys(k, x)), rows, k.pool());
  const int64_t width = x.dim(0) * x.dim(2);
  for (int64_t i = 0; String & key : keys.mutable_values<String>()) {
    key = std::string_view(At(rows, i++ * width), width * sizeof(int64_t));
  }
  return keys;
}

void UniqueCpu(KernelContext& k) {
  const Tensor& x = k.input(0);
  const int axis = UniqueAxis(k.num_inputs() > 1 ? k.input(1).ToInts() : Dims(), x.rank());
  const int64_t outer = x.shape().size(0, axis), count = x.dim(axis), inner = x.shape().size(axis + 1, x.rank());
  Tensor found = FirstEquals(k, x.rank() == 1 ? AsKeys(k, x) : SliceKeys(k, x.Reshaped({outer, count, inner})));
  Tensor scratch = k.Allocate(DType::kInt64, {2, count});
  const std::span<int64_t> ids = found.mutable_values<int64_t>(), all = scratch.mutable_values<int64_t>();
  const std::span<int64_t> firsts = all.first(count), counts = all.last(count);
  int64_t distinct = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (ids[i] == i) {
      firsts[distinct] = i;
      counts[distinct++] = 0;
    }
    ids[i] = ids[i] == i ? distinct - 1 : ids[ids[i]];
    ++counts[ids[i]];
  }
  Tensor& y = k.output(0, PartialShape(x.shape()).WithDim(axis, distinct).ToShape());
  for (int64_t i = 0; i < outer && y.size() > 0; ++i) {
    GatherRows(x.dtype(), At(x, i * count * inner), firsts.first(distinct), inner, MutableAt(y, i * distinct * inner));
  }
  SetIntOutput(k, 1, ids);
  if (k.num_outputs() > 2) SetIntOutput(k, 2, counts.first(distinct));
}

void ListDiffShape(ShapeContext& c) {
  for (int i = 0; i < 2; ++i) c.set_output(i, c.InputOfRank(i, 1).WithDim(0, {}));
}

void ListDiffCpu(KernelContext& k) {
  const Tensor x = AsKeys(k, k.input(0)), y = AsKeys(k, k.input(1));
  Dims kept;
  Dispatch<KeyTypes>(x.dtype(), [&]<typename T>() {
    PositionSet<T> excluded(k, y.values<T>());
    for (int64_t i = 0; i < y.size(); ++i) excluded.Add(i);
    for (int64_t i = 0; i < x.size(); ++i) {
      if (!excluded.Has(x.values<T>()[i])) kept.push_back(i);
    }
  });
  GatherRows(k.output_type(0), k.input(0).data(), kept, 1, k.output(0, {kept.size()}).mutable_data());
  SetIntOutput(k, 1, kept);
}

}  // namespace

void RegisterSearchOps(OpRegistry& registry) {
  constexpr std::string_view kKeys = "T: {realnumbertype, bool, string}", kOutIndex = "out_idx: {int32, int64} = int32";
  registry.Define("Where")
      .Input("input: T")
      .Output("index: int64")
      .Attr("T: {numbertype, bool} = bool")
      .Shape(WhereShape)
      .Cpu(WhereCpu);
  registry.Define("Unique")
      .Input("x: T")
      .Output("y: T")
      .Output("idx: out_idx")
      .Attr(kKeys)
      .Attr(kOutIndex)
      .Shape(UniqueShape)
      .Cpu(UniqueCpu);
  registry.DefineLike("UniqueWithCounts", "Unique").Output("count: out_idx");
  for (const char* op : {"Unique", "UniqueWithCounts"}) {
    registry.DefineLike(StrCat(op, "V2"), op).Input("axis: Taxis").Attr("Taxis: {int32, int64} = int64");
  }
  registry.Define("ListDiff")
      .Input("x: T")
      .Input("y: T")
      .Output("out: T")
      .Output("idx: out_idx")
      .Attr(kKeys)
      .Attr(kOutIndex)
      .Shape(ListDiffShape)
      .Cpu(ListDiffCpu);
}

}  // namespace sluice::internal
