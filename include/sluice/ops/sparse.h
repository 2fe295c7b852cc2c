// Sparse and ragged tensors, which are made of dense ones.
#pragma once

#include "sluice/scope.h"

namespace sluice::ops {

// int64 indices [count, rank], values [count], and the int64 shape. Most ops want the entries in row-major order.
struct SparseTensor {
  Output indices, values, shape;
};

Output SparseToDense(const Scope& s, const SparseTensor& x, const Input& otherwise);
SparseTensor SparseReorder(const Scope& s, const SparseTensor& x);
SparseTensor SparseReshape(const Scope& s, const SparseTensor& x, const Input& shape);
SparseTensor SparseSlice(const Scope& s, const SparseTensor& x, const Input& start, const Input& size);
SparseTensor SparseConcat(const Scope& s, const std::vector<SparseTensor>& parts, int axis);
std::vector<SparseTensor> SparseSplit(const Scope& s, const SparseTensor& x, int axis, int count);
// Gives each row that has no entry one, with `value`, in column 0.
SparseTensor SparseFillEmptyRows(const Scope& s, const SparseTensor& x, const Input& value);

SparseTensor SparseAdd(const Scope& s, const SparseTensor& a, const SparseTensor& b);
Output SparseAdd(const Scope& s, const SparseTensor& a, const Input& b);
SparseTensor SparseMaximum(const Scope& s, const SparseTensor& a, const SparseTensor& b);
SparseTensor SparseMinimum(const Scope& s, const SparseTensor& a, const SparseTensor& b);
// `b` is broadcast to `a`, and only the entries of `a` are computed.
SparseTensor SparseMul(const Scope& s, const SparseTensor& a, const Input& b);
SparseTensor SparseDiv(const Scope& s, const SparseTensor& a, const Input& b);
Output SparseMatMul(const Scope& s, const SparseTensor& a, const Input& b, bool adjoint_a = false,
                    bool adjoint_b = false);
// Absent entries take no part in these.
Output SparseSum(const Scope& s, const SparseTensor& x, const Input& axes, bool keep_dims = false);
Output SparseMax(const Scope& s, const SparseTensor& x, const Input& axes, bool keep_dims = false);
SparseTensor SparseSoftmax(const Scope& s, const SparseTensor& x);

// For each row, every way to take one string or int64 from each of the matrices: joined by "_X_", or hashed into
// `buckets` if that is positive.
SparseTensor SparseCross(const Scope& s, const std::vector<SparseTensor>& columns, int64_t buckets = 0);
// On sets along the last axis. `operation` is "union", "intersection", "a-b" or "b-a".
SparseTensor SetOperation(const Scope& s, const SparseTensor& a, const SparseTensor& b, std::string_view operation);
Output SetSize(const Scope& s, const SparseTensor& sets);

// Row i is values[splits[i]:splits[i + 1]].
struct RaggedTensor {
  Output values, splits;
};

RaggedTensor RaggedRange(const Scope& s, const Input& starts, const Input& limits, const Input& deltas = 1);
// `rows` is a vector.
RaggedTensor RaggedGather(const Scope& s, const RaggedTensor& x, const Input& rows);
// Pads each row to the longest.
Output RaggedToDense(const Scope& s, const RaggedTensor& x, const Input& padding);
SparseTensor RaggedToSparse(const Scope& s, const RaggedTensor& x);

}  // namespace sluice::ops
