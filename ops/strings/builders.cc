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
SparseTensor StringSplit(const Scope& s, const Input& text, const Input& separator) {
  const Operation op = s.Add("StringSplitV2", {text, separator});
  return {op.output(0), op.output(1), op.output(2)};
}
Output StringLength(const Scope& s, const Input& text) { return s.Apply("StringLength", {text}); }
Output StringLower(const Scope& s, const Input& text) {
  return s.Apply("StringLower", {text}, {{"encoding", "utf-8"}});
}
Output StringUpper(const Scope& s, const Input& text) {
  return s.Apply("StringUpper", {text}, {{"encoding", "utf-8"}});
}
Output StringStrip(const Scope& s, const Input& text) { return s.Apply("StringStrip", {text}); }
Output Substr(const Scope& s, const Input& text, const Input& position, const Input& length) {
  return s.Apply("Substr", {text, position, length});
}
Output RegexFullMatch(const Scope& s, const Input& text, std::string_view pattern) {
  return s.Apply("StaticRegexFullMatch", {text}, {{"pattern", pattern}});
}
Output RegexReplace(const Scope& s, const Input& text, std::string_view pattern, std::string_view rewrite) {
  return s.Apply("StaticRegexReplace", {text}, {{"pattern", pattern}, {"rewrite", rewrite}});
}
Output StringFormat(const Scope& s, std::string_view pattern, const InputList& tensors) {
  return s.Apply("StringFormat", tensors, {{"template", pattern}, {"placeholder", "{}"}});
}
RaggedTensor StringNGrams(const Scope& s, const RaggedTensor& words, const Dims& widths, std::string_view separator) {
  const Operation op = s.Add("StringNGrams", {words.values, words.splits},
                             {{"separator", separator},
                              {"ngram_widths", widths},
                              {"left_pad", ""},
                              {"right_pad", ""},
                              {"pad_width", 0},
                              {"preserve_short_sequences", false}});
  return {op.output(0), op.output(1)};
}
RaggedTensor UnicodeDecode(const Scope& s, const Input& text, std::string_view encoding) {
  const Operation op = s.Add("UnicodeDecode", {text}, {{"input_encoding", encoding}});
  return {op.output(1), op.output(0)};
}
Output UnicodeEncode(const Scope& s, const RaggedTensor& characters) {
  return s.Apply("UnicodeEncode", {characters.values, characters.splits}, {{"output_encoding", "UTF-8"}});
}

}  // namespace sluice::ops
