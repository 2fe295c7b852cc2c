// Sets, which lie along the last axis of a dense or a sparse tensor.
#include <algorithm>
#include <map>
#include <set>

#include "core/copy.h"
#include "ops/common/operands.h"
#include "ops/sparse/sparse_tensor.h"

namespace sluice::internal {
namespace {

struct Member {
  friend bool operator<(const Member& a, const Member& b) {
    return std::tie(a.number, a.text) < std::tie(b.number, b.text);
  }

  int64_t number = 0;
  std::string_view text;
  const Tensor* values = nullptr;
  int64_t place = 0;
};

// The sets of one operand that aren't empty.
struct Sets {
  Sets(const KernelContext& k, int first, bool sparse) {
    const Tensor& values = k.input(first + int{sparse});
    const std::optional<Sparse> x = sparse ? std::optional(Sparse(k, first)) : std::nullopt;
    shape = x ? x->shape() : values.shape().dims();
    if (shape.size() < 2) throw InvalidArgument("sets need a rank of 2 or more, but the shape is ", shape);
    if (x) x->CheckBounds();
    if (x && k.attr<bool>("validate_indices")) x->CheckOrder();
    shape.pop_back();

    const bool are_strings = values.dtype() == DType::kString;
    const Dims numbers = are_strings ? Dims() : values.ToInts(), strides = values.shape().strides();
    std::vector<int64_t> at(shape.size());
    for (int64_t i = 0; i < values.size(); ++i) {
      for (int axis = 0; axis < shape.size(); ++axis) at[axis] = x ? (*x)[i][axis] : i / strides[axis] % shape[axis];
      members[at].insert(
          {are_strings ? 0 : numbers[i], are_strings ? values.values<String>()[i].view() : "", &values, i});
    }
  }

  Dims shape;  // Without the last axis.
  std::map<std::vector<int64_t>, std::set<Member>> members;
};

void SizeShape(ShapeContext& c) { c.set_output(0, PartialShape::OfRank(SparseInput(c, 0).value() - 1)); }

void SizeCpu(KernelContext& k) {
  const Sets sets(k, 0, true);
  Tensor& out = k.output(0, sets.shape);
  FillZeros(out);
  for (const auto& [at, set] : sets.members) {
    out.mutable_values<int32_t>()[OffsetOf(at, out.shape())] = static_cast<int32_t>(set.size());
  }
}

void OperationShape(ShapeContext& c) {
  SetSparseOutput(c, {}, c.op().starts_with("Sparse") ? SparseInput(c, 0) : c.WithRankAtLeast(c.input(0), 2).rank());
}

void OperationCpu(KernelContext& k) {
  const bool first_is_sparse = k.op().starts_with("Sparse");
  Sets a(k, 0, first_is_sparse), b(k, first_is_sparse ? 3 : 1, k.num_inputs() > 2);
  if (a.shape != b.shape)
    throw InvalidArgument("there are ", a.shape, " sets on one side and ", b.shape, " on the other");
  const auto& operation = k.attr<std::string>("set_operation");
  for (const auto& [at, set] : b.members) a.members[at];
  SparseWriter out(a.shape.size() + 1);
  int64_t largest = 0;
  for (const auto& [at, x] : a.members) {
    const std::set<Member>& y = b.members[at];
    std::vector<Member> result;
    const auto to = std::back_inserter(result);
    if (operation == "a-b") std::set_difference(x.begin(), x.end(), y.begin(), y.end(), to);
    if (operation == "b-a") std::set_difference(y.begin(), y.end(), x.begin(), x.end(), to);
    if (operation == "intersection") std::set_intersection(x.begin(), x.end(), y.begin(), y.end(), to);
    if (operation == "union") std::set_union(x.begin(), x.end(), y.begin(), y.end(), to);
    Dims coordinates = at;
    coordinates.push_back(0);
    for (const Member& member : result) {
      out.Add(coordinates, *member.values, member.place);
      largest = std::max(largest, ++coordinates.back());
    }
  }
  out.Write(k, 0, 1);
  a.shape.push_back(largest);
  SetIntOutput(k, 2, a.shape);
}

}  // namespace

void RegisterSetOps(OpRegistry& registry) {
  const Specs attrs = {"validate_indices: bool = true", "T: {int8, int16, int32, int64, uint8, uint16, string}"};
  Define(registry, "SetSize", {"set_indices: int64", "set_values: T", "set_shape: int64"}, {"size: int32"}, attrs)
      .Shape(SizeShape)
      .Cpu(SizeCpu);
  const auto define = [&](std::string_view op, Specs inputs) {
    Define(registry, op, inputs, {"result_indices: int64", "result_values: T", "result_shape: int64"}, attrs)
        .Attr("set_operation: {'a-b', 'b-a', 'intersection', 'union'}")
        .Shape(OperationShape)
        .Cpu(OperationCpu);
  };
  define("DenseToDenseSetOperation", {"set1: T", "set2: T"});
  define("DenseToSparseSetOperation", {"set1: T", "set2_indices: int64", "set2_values: T", "set2_shape: int64"});
  define("SparseToSparseSetOperation", {"set1_indices: int64", "set1_values: T", "set1_shape: int64",
                                        "set2_indices: int64", "set2_values: T", "set2_shape: int64"});
}

}  // namespace sluice::internal
