#include "io/data/convert.h"
#include "io/message.h"
#include "sluice/data.h"
#include "sluice/proto/example.pb.h"

namespace sluice {

std::string MakeExample(const std::map<std::string, Tensor>& features) {
  proto::Example example;
  for (const auto& [key, tensor] : features) {
    proto::Feature& feature = (*example.mutable_features()->mutable_feature())[key];
    const auto convert = [&, &key = key, &tensor = tensor](DType dtype) {
      return internal::ConvertExactly(tensor, dtype, [&](int64_t /*row*/) { return StrCat("feature '", key, "'"); });
    };
    if (tensor.dtype() == DType::kString) {
      proto::BytesList* list = feature.mutable_bytes_list();
      for (const String& text : tensor.values<String>()) list->add_value(text.data(), text.size());
    } else if (IsFloating(tensor.dtype())) {
      const Tensor floats = convert(DType::kFloat);
      feature.mutable_float_list()->mutable_value()->Add(floats.values<float>().begin(), floats.values<float>().end());
    } else {
      const Tensor ints = convert(DType::kInt64);
      feature.mutable_int64_list()->mutable_value()->Add(ints.values<int64_t>().begin(), ints.values<int64_t>().end());
    }
  }
  return internal::ToBinary(example);
}

}  // namespace sluice
