#include "core/convert.h"

namespace sluice::internal {

void ConvertElements(DType from_type, const void* from, DType to_type, void* to, int64_t count) {
  Dispatch<PlainTypes>(StorageType(from_type), [&]<typename From>() {
    Dispatch<PlainTypes>(StorageType(to_type), [&]<typename To>() {
      for (int64_t i = 0; i < count; ++i) static_cast<To*>(to)[i] = Convert<To>(static_cast<const From*>(from)[i]);
    });
  });
}

}  // namespace sluice::internal
