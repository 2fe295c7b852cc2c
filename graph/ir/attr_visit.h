#pragma once

#include "sluice/attr.h"

namespace sluice::internal {

template <typename T>
concept IsAttrList = !std::is_same_v<T, std::string> && requires { typename T::value_type; };

// Calls `f` with what `value` holds, as its own type.
template <typename F>
void Visit(const AttrValue& value, F f) {
  const auto as = [&]<typename One, typename Many = std::vector<One>>() {
    if (value.is_list()) {
      f(value.get<Many>());
    } else {
      f(value.get<One>());
    }
  };
  switch (value.kind()) {
    case AttrValue::Kind::kInt: return as.template operator()<int64_t, Dims>();
    case AttrValue::Kind::kFloat: return as.template operator()<float>();
    case AttrValue::Kind::kBool: return as.template operator()<bool>();
    case AttrValue::Kind::kType: return as.template operator()<DType>();
    case AttrValue::Kind::kString: return as.template operator()<std::string>();
    case AttrValue::Kind::kShape: return as.template operator()<PartialShape>();
    case AttrValue::Kind::kTensor: return as.template operator()<Tensor>();
    case AttrValue::Kind::kOpaque: return f(value.get<AttrValue::Opaque>());
  }
}

}  // namespace sluice::internal
