// Regular expressions, in RE2's syntax. The Static ops take as attributes what the others take as inputs.
#include <re2/re2.h>

#include "ops/strings/parts.h"

namespace sluice::internal {
namespace {

// Reading the inputs after the first makes the engine drop the compiled pattern when it changes.
void RegexShape(ShapeContext& c) {
  for (int i = 1; i < c.num_inputs(); ++i) {
    c.InputOfRank(i, 0);
    c.value(i);
  }
  UnchangedShape(c);
}

re2::StringPiece AsPiece(std::string_view text) { return {text.data(), text.size()}; }

re2::StringPiece Setting(const KernelContext& k, AttrName name, int input) {
  return AsPiece(input < k.num_inputs() ? k.input(input).scalar<String>().view() : k.attr<std::string>(name));
}

const RE2& Pattern(KernelContext& k) {
  const RE2& pattern = k.Memo([&] { return RE2(Setting(k, "pattern", 1), RE2::Quiet); });
  if (!pattern.ok()) throw InvalidArgument("'", pattern.pattern(), "' isn't a regular expression: ", pattern.error());
  return pattern;
}

void FullMatchCpu(KernelContext& k) {
  const RE2& pattern = Pattern(k);
  MapStrings<bool>(k, 200, [&](std::string_view text) { return RE2::FullMatch(AsPiece(text), pattern); });
}

void ReplaceCpu(KernelContext& k) {
  const RE2& pattern = Pattern(k);
  const re2::StringPiece rewrite = Setting(k, "rewrite", 2);
  const bool everywhere = k.attr<bool>("replace_global");
  MapStrings<String>(k, 500, [&](std::string_view given) {
    std::string text(given);
    if (everywhere) {
      RE2::GlobalReplace(&text, pattern, rewrite);
    } else {
      RE2::Replace(&text, pattern, rewrite);
    }
    return text;
  });
}

}  // namespace

void RegisterRegexOps(OpRegistry& registry) {
  const auto match = [&](std::string_view op) {
    return registry.Define(op).Input("input: string").Output("output: bool").Shape(RegexShape).Cpu(FullMatchCpu);
  };
  match("RegexFullMatch").Input("pattern: string");
  match("StaticRegexFullMatch").Attr("pattern: string");
  const auto replace = [&](std::string_view op) {
    return registry.Define(op)
        .Input("input: string")
        .Output("output: string")
        .Attr("replace_global: bool = true")
        .Shape(RegexShape)
        .Cpu(ReplaceCpu);
  };
  replace("RegexReplace").Input("pattern: string").Input("rewrite: string");
  replace("StaticRegexReplace").Attr("pattern: string").Attr("rewrite: string");
}

}  // namespace sluice::internal
