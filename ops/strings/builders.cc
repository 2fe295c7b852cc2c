#include "sluice/ops/strings.h"

namespace sluice::ops {

Output AsString(const Scope& s, const Input& x, int precision) {
  return s.Apply("AsString", {x}, {{"precision", precision}});
}
Output StringToNumber(const Scope& s, const Input& text, DType dtype) {
  return s.Apply("StringToNumber", {text}, {{"out_type", dtype}});
}
Output DecodeRaw(const Scope& s, const Input& bytes, DType dtype) {
  return s.Apply("DecodeRaw", {bytes}, {{"out_type", dtype}});
}
Output StringToHashBucketFast(const Scope& s, const Input& text, int64_t buckets) {
  return s.Apply("StringToHashBucketFast", {text}, {{"num_buckets", buckets}});
}
Output StringJoin(const Scope& s, const InputList& parts, std::string_view separator) {
  return s.Apply("StringJoin", parts, {{"separator", separator}});
}
Output ReduceJoin(const Scope& s, const Input& text, const Input& axes, std::string_view separator) {
  return s.Apply("ReduceJoin", {text, axes}, {{"separator", separator}});
}

}  // namespace sluice::ops
