// Between strings and code points. Encodings other than UTF-8 are read by the C library's iconv.
#include <iconv.h>
#include <unicode/utf16.h>

#include <algorithm>

#include "io/text.h"
#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/ragged/splits.h"
#include "ops/strings/parts.h"

namespace sluice::internal {
namespace {

constexpr int32_t kMalformed = -1;

void AppendBigEndian(std::string& text, int32_t unit, int bytes) {
  for (int byte = bytes - 1; byte >= 0; --byte) text += static_cast<char>(unit >> 8 * byte);
}

void Encode(int32_t code, std::string_view encoding, std::string& text) {
  if (encoding == "UTF-8") return AppendUtf8(text, code);
  if (encoding == "UTF-32-BE") return AppendBigEndian(text, code, 4);
  UChar units[U16_MAX_LENGTH];
  int count = 0;
  U16_APPEND_UNSAFE(units, count, code);
  for (int i = 0; i < count; ++i) AppendBigEndian(text, units[i], 2);
}

// What to put for a character, by the node's attributes. Nothing, if it is to be dropped.
std::optional<int32_t> Mended(const KernelContext& k, int32_t code) {
  if (code > 0x1f || (code >= 0 && !k.attrs().GetOr("replace_control_characters", false))) return code;
  const auto& errors = k.attr<std::string>("errors");
  const int64_t replacement = k.attr<int64_t>("replacement_char");
  if (replacement < 0 || replacement > 0x10ffff) throw InvalidArgument(replacement, " is not a character");
  if (code < 0 && errors == "strict") throw InvalidArgument("the input is not valid Unicode");
  return errors == "ignore" ? std::nullopt : std::optional(static_cast<int32_t>(replacement));
}

class Decoder {
 public:
  explicit Decoder(const KernelContext& k) : k_(k) {
    std::string name = Lower(k.attr<std::string>("input_encoding"));
    if (name == "utf-8" || name == "utf8") return;
    if (name.ends_with("-be") || name.ends_with("-le")) name.erase(name.size() - 3, 1);
    if (name.starts_with("utf-16")) unit_ = 2;
    if (name.starts_with("utf-32")) unit_ = 4;
    const iconv_t opened = iconv_open("UTF-32LE", name.c_str());
    if (name.empty() || reinterpret_cast<intptr_t>(opened) == -1)
      throw InvalidArgument("there is no encoding '", name, "'");
    converter_.reset(opened);
  }

  // Calls `visit` with each character and where its bytes begin.
  void ForEach(std::string_view text, FunctionRef<void(int32_t, int64_t)> visit) const {
    if (converter_) iconv(converter_.get(), nullptr, nullptr, nullptr, nullptr);
    for (std::string_view rest = text; !rest.empty();) {
      const int64_t start = rest.data() - text.data();
      const std::optional<int32_t> code = converter_ ? TakeConverted(rest) : TakeUtf8(rest);
      if (const std::optional<int32_t> mended = code ? Mended(k_, *code) : code) visit(*mended, start);
    }
  }

 private:
  // Nothing, for bytes that only change the decoder's state.
  std::optional<int32_t> TakeConverted(std::string_view& text) const {
    int32_t code = 0;
    char *in = const_cast<char*>(text.data()), *out = reinterpret_cast<char*>(&code);
    size_t in_left = text.size(), out_left = sizeof code;
    iconv(converter_.get(), &in, &in_left, &out, &out_left);
    const size_t used = text.size() - in_left;
    text.remove_prefix(used > 0 ? used : std::min(unit_, text.size()));
    if (out_left == 0) return code;
    if (used == 0) return kMalformed;
    return std::nullopt;
  }

  struct Close {
    void operator()(iconv_t converter) const { iconv_close(converter); }
  };

  const KernelContext& k_;
  std::unique_ptr<void, Close> converter_;  // Null for UTF-8.
  size_t unit_ = 1;
};

void DecodeShape(ShapeContext& c) {
  c.set_output(0, {c.input(0).size() + 1});
  for (int i = 1; i < c.num_outputs(); ++i) c.set_output(i, {-1});
}

void DecodeCpu(KernelContext& k) {
  const Decoder decoder(k);
  Dims splits = {0}, codes, starts;
  for (const String& text : k.input(0).values<String>()) {
    decoder.ForEach(text, [&](int32_t code, int64_t start) {
      codes.push_back(code);
      starts.push_back(start);
    });
    splits.push_back(codes.size());
  }
  SetIntOutput(k, 0, splits);
  SetIntOutput(k, 1, codes);
  if (k.num_outputs() > 2) SetIntOutput(k, 2, starts);
}

void TranscodeCpu(KernelContext& k) {
  const Decoder decoder(k);
  const auto& encoding = k.attr<std::string>("output_encoding");
  std::ranges::transform(k.input(0).values<String>(), k.output(0).mutable_values<String>().begin(),
                         [&](std::string_view text) {
                           std::string encoded;
                           decoder.ForEach(text, [&](int32_t code, int64_t) { Encode(code, encoding, encoded); });
                           return encoded;
                         });
}

void EncodeShape(ShapeContext& c) {
  c.InputOfRank(0, 1);
  c.set_output(0, {c.InputOfRank(1, 1).dim(0) - 1});
}

void EncodeCpu(KernelContext& k) {
  const std::span<const int32_t> codes = k.input(0).values<int32_t>();
  const Dims splits = CheckedSplits(k.input(1), std::ssize(codes));
  const std::span<String> out = k.output(0).mutable_values<String>();
  for (int64_t row = 0; row < std::ssize(out); ++row) {
    std::string text;
    for (const int32_t code : codes.subspan(splits[row], splits[row + 1] - splits[row])) {
      const bool is_character = code >= 0 && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
      if (const auto mended = Mended(k, is_character ? code : kMalformed)) {
        Encode(*mended, k.attr<std::string>("output_encoding"), text);
      }
    }
    out[row] = text;
  }
}

}  // namespace

void RegisterUnicodeOps(OpRegistry& registry) {
  constexpr std::string_view kErrors = "errors: {'strict', 'replace', 'ignore'} = 'replace'",
                             kReplacement = "replacement_char: int = 65533",
                             kSplits = "Tsplits: {int32, int64} = int64",
                             kOutputEncoding = "output_encoding: {'UTF-8', 'UTF-16-BE', 'UTF-32-BE'}";
  const Specs decoding = {"input_encoding: string", kErrors, kReplacement, "replace_control_characters: bool = false"};
  Define(registry, "UnicodeDecode", {"input: string"}, {"row_splits: Tsplits", "char_values: int32"}, decoding)
      .Attr(kSplits)
      .Shape(DecodeShape)
      .Cpu(DecodeCpu);
  registry.DefineLike("UnicodeDecodeWithOffsets", "UnicodeDecode").Output("char_to_byte_starts: int64");
  Define(registry, "UnicodeTranscode", {"input: string"}, {"output: string"}, decoding)
      .Attr(kOutputEncoding)
      .Shape(UnchangedShape)
      .Cpu(TranscodeCpu);
  Define(registry, "UnicodeEncode", {"input_values: int32", "input_splits: Tsplits"}, {"output: string"},
         {kErrors, kOutputEncoding, kReplacement, kSplits})
      .Shape(EncodeShape)
      .Cpu(EncodeCpu);
}

}  // namespace sluice::internal
