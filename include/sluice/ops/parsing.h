// From records to tensors.
#pragma once

#include <optional>

#include "sluice/ops/sparse.h"

namespace sluice::ops {

// A feature of float32, int64 or strings. With a shape it is dense, and is required unless it has a default.
struct Feature {
  std::string key;
  DType dtype = DType::kFloat;
  std::optional<sluice::Shape> shape;
  Tensor otherwise;
};

struct ParsedFeatures {
  std::map<std::string, Output> dense;
  std::map<std::string, SparseTensor> sparse;
};

// `records` is a vector of serialized tf.Examples.
ParsedFeatures ParseExample(const Scope& s, const Input& records, const std::vector<Feature>& features);
// A tensor for each column, of its default's type. A default is one value, or none for a column that is required.
std::vector<Output> DecodeCsv(const Scope& s, const Input& lines, const std::vector<Tensor>& defaults,
                              char delimiter = ',');
// `kind` is "GZIP" or "ZLIB".
Output DecodeCompressed(const Scope& s, const Input& bytes, std::string_view kind);
// To and from a serialized TensorProto.
Output SerializeTensor(const Scope& s, const Input& x);
Output ParseTensor(const Scope& s, const Input& bytes, DType dtype);

}  // namespace sluice::ops
