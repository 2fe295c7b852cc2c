// What the files of parsing ops share.
#pragma once

#include "ops/common/schema.h"

namespace sluice::internal {

using Keys = std::vector<std::string_view>;
Keys KeysIn(const Tensor& keys);
Keys KeysIn(const std::vector<std::string>& keys);

// For the features of tf.Examples, or the contexts of tf.SequenceExamples, which are a node's first outputs. These
// return how many outputs that is. `batch` is the shape of the records: a scalar's or a vector's.
int SetFeatureShapes(ShapeContext& c, const PartialShape& batch);
int ParseFeatures(KernelContext& k, const Keys& sparse, const Keys& dense, const Keys& ragged);

// A TensorProto, byte for byte as TensorFlow writes it. Its sparse ops put strings in `tensor_content`.
std::string SerializeTensor(const Tensor& tensor, bool pack_strings = false);
Tensor ParseTensor(std::string_view bytes);

void RegisterSequenceParsingOps(OpRegistry& registry);
void RegisterDecodingOps(OpRegistry& registry);

}  // namespace sluice::internal
