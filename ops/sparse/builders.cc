#include "sluice/ops/sparse.h"

namespace sluice::ops {
namespace {

// The op on the parts of `x`, and then on `more`.
Operation On(const Scope& s, std::string_view op, const SparseTensor& x, InputList more = {}, Attrs attrs = {}) {
  more.insert(more.begin(), {x.indices, x.values, x.shape});
  return s.Add(op, more, std::move(attrs));
}

SparseTensor Result(Operation op, Output shape = {}) {
  return {op.output(0), op.output(1), shape ? shape : op.output(2)};
}

// All the indices, then all the values, then all the shapes.
InputList Interleaved(const std::vector<SparseTensor>& parts) {
  InputList inputs;
  for (const auto member : {&SparseTensor::indices, &SparseTensor::values, &SparseTensor::shape}) {
    for (const SparseTensor& part : parts) inputs.emplace_back(part.*member);
  }
  return inputs;
}

}  // namespace

Output SparseToDense(const Scope& s, const SparseTensor& x, const Input& otherwise) {
  return s.Apply("SparseToDense", {x.indices, x.shape, x.values, otherwise});
}
SparseTensor SparseReorder(const Scope& s, const SparseTensor& x) { return Result(On(s, "SparseReorder", x), x.shape); }
SparseTensor SparseReshape(const Scope& s, const SparseTensor& x, const Input& shape) {
  const Operation op = s.Add("SparseReshape", {x.indices, x.shape, shape});
  return {op.output(0), x.values, op.output(1)};
}
SparseTensor SparseSlice(const Scope& s, const SparseTensor& x, const Input& start, const Input& size) {
  return Result(On(s, "SparseSlice", x, {start, size}));
}
SparseTensor SparseConcat(const Scope& s, const std::vector<SparseTensor>& parts, int axis) {
  return parts.size() == 1 ? parts[0] : Result(s.Add("SparseConcat", Interleaved(parts), {{"concat_dim", axis}}));
}
std::vector<SparseTensor> SparseSplit(const Scope& s, const SparseTensor& x, int axis, int count) {
  const Operation op = s.Add("SparseSplit", {axis, x.indices, x.values, x.shape}, {{"num_split", count}});
  std::vector<SparseTensor> parts(count);
  for (int i = 0; i < count; ++i) parts[i] = {op.output(i), op.output(count + i), op.output(2 * count + i)};
  return parts;
}
SparseTensor SparseFillEmptyRows(const Scope& s, const SparseTensor& x, const Input& value) {
  return Result(On(s, "SparseFillEmptyRows", x, {value}), x.shape);
}

SparseTensor SparseAdd(const Scope& s, const SparseTensor& a, const SparseTensor& b) {
  const DType dtype = a.values.dtype();
  DType real = dtype;
  if (IsComplex(dtype)) real = dtype == DType::kComplex64 ? DType::kFloat : DType::kDouble;
  return Result(On(s, "SparseAdd", a, {b.indices, b.values, b.shape, Tensor::Zeros(real, {})}));
}
Output SparseAdd(const Scope& s, const SparseTensor& a, const Input& b) {
  return On(s, "SparseTensorDenseAdd", a, {b}).output();
}
SparseTensor SparseMaximum(const Scope& s, const SparseTensor& a, const SparseTensor& b) {
  return Result(On(s, "SparseSparseMaximum", a, {b.indices, b.values, b.shape}), a.shape);
}
SparseTensor SparseMinimum(const Scope& s, const SparseTensor& a, const SparseTensor& b) {
  return Result(On(s, "SparseSparseMinimum", a, {b.indices, b.values, b.shape}), a.shape);
}
SparseTensor SparseMul(const Scope& s, const SparseTensor& a, const Input& b) {
  return {a.indices, On(s, "SparseDenseCwiseMul", a, {b}).output(), a.shape};
}
SparseTensor SparseDiv(const Scope& s, const SparseTensor& a, const Input& b) {
  return {a.indices, On(s, "SparseDenseCwiseDiv", a, {b}).output(), a.shape};
}
Output SparseMatMul(const Scope& s, const SparseTensor& a, const Input& b, bool adjoint_a, bool adjoint_b) {
  return On(s, "SparseTensorDenseMatMul", a, {b}, {{"adjoint_a", adjoint_a}, {"adjoint_b", adjoint_b}}).output();
}
Output SparseSum(const Scope& s, const SparseTensor& x, const Input& axes, bool keep_dims) {
  return On(s, "SparseReduceSum", x, {axes}, {{"keep_dims", keep_dims}}).output();
}
Output SparseMax(const Scope& s, const SparseTensor& x, const Input& axes, bool keep_dims) {
  return On(s, "SparseReduceMax", x, {axes}, {{"keep_dims", keep_dims}}).output();
}
SparseTensor SparseSoftmax(const Scope& s, const SparseTensor& x) {
  return {x.indices, On(s, "SparseSoftmax", x).output(), x.shape};
}

SparseTensor SparseCross(const Scope& s, const std::vector<SparseTensor>& columns, int64_t buckets) {
  constexpr int64_t kHashKey = 0xdecafcaffe;  // TensorFlow's default.
  const DType dtype = buckets > 0 ? DType::kInt64 : DType::kString;
  return Result(s.Add("SparseCross", Interleaved(columns),
                      {{"N", columns.size()},
                       {"dense_types", std::vector<DType>()},
                       {"hashed_output", buckets > 0},
                       {"num_buckets", buckets},
                       {"hash_key", kHashKey},
                       {"out_type", dtype},
                       {"internal_type", dtype}}));
}
SparseTensor SetOperation(const Scope& s, const SparseTensor& a, const SparseTensor& b, std::string_view operation) {
  return Result(On(s, "SparseToSparseSetOperation", a, {b.indices, b.values, b.shape}, {{"set_operation", operation}}));
}
Output SetSize(const Scope& s, const SparseTensor& sets) { return On(s, "SetSize", sets).output(); }

RaggedTensor RaggedRange(const Scope& s, const Input& starts, const Input& limits, const Input& deltas) {
  const Operation op = s.Add("RaggedRange", {starts, limits, deltas});
  return {op.output(1), op.output(0)};
}
RaggedTensor RaggedGather(const Scope& s, const RaggedTensor& x, const Input& rows) {
  const Operation op = s.Add("RaggedGather", {x.splits, x.values, rows}, {{"OUTPUT_RAGGED_RANK", 1}});
  return {op.output(1), op.output(0)};
}
Output RaggedToDense(const Scope& s, const RaggedTensor& x, const Input& padding) {
  return s.Apply("RaggedTensorToTensor", {-1, x.values, padding, x.splits},
                 {{"row_partition_types", std::vector<std::string>{"ROW_SPLITS"}}});
}
SparseTensor RaggedToSparse(const Scope& s, const RaggedTensor& x) {
  return Result(s.Add("RaggedTensorToSparse", {x.splits, x.values}));
}

}  // namespace sluice::ops
