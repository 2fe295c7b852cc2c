#pragma once

#include "sluice/tensor.h"

namespace sluice::proto {
class TensorProto;
class TensorShapeProto;
}  // namespace sluice::proto

namespace sluice::internal {

// These throw kInvalidArgument for a malformed message, and kUnimplemented for a type with no stored form here.
Tensor TensorFromProto(const proto::TensorProto& message);
// Takes over `tensor_content`, where that is what holds the elements.
Tensor TensorFromProto(proto::TensorProto&& message);
// What the tensor would take in memory, by its shape and type alone.
double DeclaredBytes(const proto::TensorProto& message);
void TensorToProto(const Tensor& tensor, proto::TensorProto* message);

// Just the typed list (`float_val` and its kin), which is all that a V1 checkpoint stores. The count must be exact.
Tensor TensorFromTypedList(const proto::TensorProto& message, DType dtype, const Shape& shape);
void TensorToTypedList(const Tensor& tensor, proto::TensorProto* message);

PartialShape ShapeFromProto(const proto::TensorShapeProto& message);
void ShapeToProto(const PartialShape& shape, proto::TensorShapeProto* message);

// A DataType's number as a DType, with any _REF dropped. kInvalid if sluice doesn't know it.
DType DTypeFromProto(int number);

}  // namespace sluice::internal
