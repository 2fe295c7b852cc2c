// Ops that turn each string into one result.
#include <unicode/utf8.h>

#include <algorithm>

#include "io/text.h"
#include "ops/families.h"
#include "ops/strings/parts.h"

namespace sluice::internal {
namespace {

void LengthCpu(KernelContext& k) {
  const bool in_bytes = k.attr<std::string>("unit") == "BYTE";
  MapStrings<int32_t>(k, 10, [&](std::string_view text) -> size_t {
    return in_bytes ? text.size() : std::ranges::count_if(text, [](char c) { return !U8_IS_TRAIL(c); });
  });
}

template <char kFrom, char kTo>
void ChangeCaseCpu(KernelContext& k) {
  if (!k.attr<std::string>("encoding").empty()) {
    return MapStrings<String>(k, 100, [](std::string_view text) { return ChangeUtf8Case(text, kTo == 'A'); });
  }
  MapStrings<String>(k, 100, [](std::string_view text) {
    std::string changed(text);
    for (char& c : changed) c = c >= kFrom && c < kFrom + 26 ? static_cast<char>(c - kFrom + kTo) : c;
    return changed;
  });
}

void StripCpu(KernelContext& k) { MapStrings<String>(k, 100, Stripped); }

}  // namespace

std::string_view Stripped(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kWhitespace)));
  return text.substr(0, text.find_last_not_of(kWhitespace) + 1);
}

void RegisterStringOps(OpRegistry& registry) {
  const auto define = [&](std::string_view op, std::string_view output, KernelFn kernel) {
    return registry.Define(op).Input("input: string").Output(output).Shape(UnchangedShape).Cpu(kernel);
  };
  define("StringLength", "output: int32", LengthCpu).Attr("unit: {'BYTE', 'UTF8_CHAR'} = 'BYTE'");
  define("StringLower", "output: string", ChangeCaseCpu<'A', 'a'>).Attr("encoding: {'', 'utf-8'} = ''");
  define("StringUpper", "output: string", ChangeCaseCpu<'a', 'A'>).Attr("encoding: {'', 'utf-8'} = ''");
  define("StringStrip", "output: string", StripCpu);
  RegisterHashOps(registry);
  RegisterTextOps(registry);
  RegisterUnicodeOps(registry);
  RegisterRegexOps(registry);
  RegisterStringConversionOps(registry);
  RegisterStringJoinOps(registry);
}

}  // namespace sluice::internal
