#include "sluice/ops/parsing.h"

namespace sluice::ops {

ParsedFeatures ParseExample(const Scope& s, const Input& records, const std::vector<Feature>& features) {
  std::vector<const Feature*> sparse, dense;
  for (const Feature& feature : features) (feature.shape ? dense : sparse).push_back(&feature);
  InputList inputs = {records, Tensor(DType::kString, {0})};
  std::vector<DType> sparse_types;
  std::vector<PartialShape> shapes;
  for (const Feature* feature : sparse) {
    inputs.emplace_back(feature->key);
    sparse_types.push_back(feature->dtype);
  }
  for (const Feature* feature : dense) inputs.emplace_back(feature->key);
  for (const Feature* feature : dense) {
    if (feature->otherwise && feature->otherwise.dtype() != feature->dtype) {
      throw InvalidArgument("the default of '", feature->key, "' must be ", feature->dtype);
    }
    inputs.emplace_back(feature->otherwise ? feature->otherwise : Tensor(feature->dtype, {0}));
    shapes.emplace_back(*feature->shape);
  }
  const int count = static_cast<int>(sparse.size());
  const Operation op =
      s.Add("ParseExample", inputs,
            {{"Nsparse", count}, {"Ndense", dense.size()}, {"sparse_types", sparse_types}, {"dense_shapes", shapes}});
  ParsedFeatures parsed;
  for (int i = 0; i < count; ++i)
    parsed.sparse[sparse[i]->key] = {op.output(i), op.output(count + i), op.output(2 * count + i)};
  for (int i = 0; i < std::ssize(dense); ++i) parsed.dense[dense[i]->key] = op.output(3 * count + i);
  return parsed;
}

std::vector<Output> DecodeCsv(const Scope& s, const Input& lines, const std::vector<Tensor>& defaults, char delimiter) {
  InputList inputs = {lines};
  inputs.insert(inputs.end(), defaults.begin(), defaults.end());
  return s.Add("DecodeCSV", inputs, {{"field_delim", std::string(1, delimiter)}}).outputs();
}
Output DecodeCompressed(const Scope& s, const Input& bytes, std::string_view kind) {
  return s.Apply("DecodeCompressed", {bytes}, {{"compression_type", kind}});
}
Output SerializeTensor(const Scope& s, const Input& x) { return s.Apply("SerializeTensor", {x}); }
Output ParseTensor(const Scope& s, const Input& bytes, DType dtype) {
  return s.Apply("ParseTensor", {bytes}, {{"out_type", dtype}});
}

}  // namespace sluice::ops
