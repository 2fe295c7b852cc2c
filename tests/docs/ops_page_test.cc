// Keeps the table that ends docs/ops.md in step with the registry. SLUICE_UPDATE_DOCS=1 rewrites it.
#include <cstdlib>
#include <fstream>

#include "gradients/rules/formula.h"
#include "graph/ir/node.h"
#include "io/file.h"
#include "sluice/gradients.h"
#include "tests/support/testing.h"

namespace sluice {
namespace {

constexpr std::string_view kTableHeader = R"(| op | inputs | outputs | attributes | gradient |
|---|---|---|---|---|
)";

std::string Names(const internal::OpDef& op, const std::vector<internal::ArgDef>& args) {
  std::string text;
  for (const internal::ArgDef& arg : args) {
    const internal::AttrDef* types = op.FindAttr(arg.type_attr);
    text +=
        StrCat(text.empty() ? "" : ", ", arg.name, !arg.count_attr.empty() || (types && types->is_list) ? "\\*" : "");
  }
  return text;
}

// Those that follow from the inputs are left out.
std::string Attributes(const internal::OpDef& op) {
  std::string text;
  for (const internal::AttrDef& attr : op.attrs) {
    const auto gives_it = [&](const internal::ArgDef& arg) {
      return arg.type_attr == attr.name || arg.count_attr == attr.name;
    };
    if (std::ranges::none_of(op.inputs, gives_it)) text += StrCat(text.empty() ? "" : ", ", attr.name);
  }
  return text;
}

std::string Gradient(const std::string& name) {
  const GradientFn rule = GradientRegistry::Global().Find(name);
  const auto* function = rule.target<void (*)(GradientContext&)>();
  const bool refuses = function && *function == internal::RefuseGradient;
  if (refuses || name == "PreventGradient" || name.starts_with("StackPop")) return "refused";
  const internal::Flow flow = internal::FlowOf(name);
  const bool carries =
      flow != internal::Flow::kNone && flow != internal::Flow::kLoopCond && flow != internal::Flow::kControlTrigger;
  return carries || GradientRegistry::Global().Find(name) ? "yes" : "";
}

TEST(OpsPage, ListsTheRegistry) {
  const std::string path = SLUICE_DOCS "/ops.md", old = internal::ReadFile(path);
  std::string page = StrCat(old.substr(0, old.find(kTableHeader)), kTableHeader);
  for (const std::string& name : OpRegistry::Global().Names()) {
    if (name.starts_with('_')) continue;
    const internal::OpDef& op = *OpRegistry::Global().Find(name);
    page += StrCat("| ", name, " | ", Names(op, op.inputs), " | ", Names(op, op.outputs), " | ", Attributes(op), " | ",
                   Gradient(name), " |\n");
  }
  if (std::getenv("SLUICE_UPDATE_DOCS")) std::ofstream(path) << page;
  EXPECT_EQ(internal::ReadFile(path), page) << "run with SLUICE_UPDATE_DOCS=1 to rewrite the page";
}

}  // namespace
}  // namespace sluice
