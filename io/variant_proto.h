// The stored form of tensor lists and optionals.
#pragma once

#include "io/tensor_proto.h"

namespace sluice::internal {

// These throw as TensorFromProto does.
Tensor VariantsFromProto(const proto::TensorProto& message, const Shape& shape);
void VariantsToProto(const Tensor& tensor, proto::TensorProto* message);

}  // namespace sluice::internal
