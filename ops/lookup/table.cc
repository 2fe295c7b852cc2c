#include "ops/lookup/table.h"

#include "ops/common/operands.h"

namespace sluice::internal {

std::string_view BytesOf(const Tensor& tensor, int64_t i) {
  return tensor.dtype() == DType::kString ? tensor.values<String>()[i].view()
                                          : std::string_view(At(tensor, i), SizeOf(tensor.dtype()));
}

void LookupTable::CheckTypes(DType key_type, DType value_type) const {
  if (key_type == schema_.key_type && value_type == schema_.value_type) return;
  throw InvalidArgument(Describe(), " maps ", schema_.key_type, " to ", schema_.value_type, ", not ", key_type, " to ",
                        value_type);
}

Shape LookupTable::ShapeOfValues(const Tensor& keys) const {
  const PartialShape shape = keys.shape();
  const int batch = keys.rank() - schema_.key_shape.rank();
  if (batch < 0 || shape.Slice(batch) != PartialShape(schema_.key_shape)) {
    throw InvalidArgument("the keys have shape ", shape, ", which must end in ", schema_.key_shape);
  }
  return shape.Slice(0, batch).Concat(schema_.value_shape).ToShape();
}

}  // namespace sluice::internal
