#include "ops/linalg/equation.h"

#include <algorithm>
#include "sluice/error.h"

namespace sluice::internal {
namespace {

std::string ParseTerm(std::string_view text) {
  std::string term(text);
  const size_t dots = term.find("...");
  if (dots != std::string::npos) term.erase(dots, 2);
  if (term.find('.') != dots || term.rfind('.') != dots || term.find_first_of(",->") != std::string::npos) {
    throw InvalidArgument("a term has labels and at most one '...', but one is '", text, "'");
  }
  std::erase(term, ' ');
  return term;
}

std::string Spelled(std::string term) {
  const size_t dots = term.find(Equation::kEllipsis);
  return dots == std::string::npos ? term : term.insert(dots, "..");
}

}  // namespace

Equation Equation::Parse(std::string_view text, int count) {
  const size_t arrow = text.find("->");
  const std::string_view left = text.substr(0, arrow);
  const size_t comma = left.find(',');
  if (arrow == std::string_view::npos || count != (comma == std::string_view::npos ? 1 : 2)) {
    throw InvalidArgument("the equation needs '->' and a term for each of 1 or 2 inputs, but is '", text, "' for ",
                          count);
  }
  Equation equation{{ParseTerm(left.substr(0, comma))}, ParseTerm(text.substr(arrow + 2))};
  if (count == 2) equation.inputs.push_back(ParseTerm(left.substr(comma + 1)));
  for (const char label : equation.output) {
    if (label != kEllipsis && left.find(label) == std::string_view::npos) {
      throw InvalidArgument("no input of '", text, "' has the label '", label, "'");
    }
  }
  return equation;
}

std::string Equation::ToString() const {
  return StrCat(Spelled(inputs[0]), inputs.size() > 1 ? "," + Spelled(inputs[1]) : "", "->", Spelled(output));
}

Dims LabelsOf(const std::string& term, int rank) {
  const int unnamed = rank - static_cast<int>(term.size() - std::ranges::count(term, Equation::kEllipsis));
  if (unnamed < 0 || (unnamed > 0 && term.find(Equation::kEllipsis) == std::string::npos)) {
    throw InvalidArgument("the equation doesn't fit a tensor of rank ", rank, ", with ", rank - unnamed,
                          " labels for it");
  }
  Dims labels;
  for (const char label : term) {
    if (label != Equation::kEllipsis) labels.push_back(static_cast<uint8_t>(label));
    for (int back = unnamed; back > 0 && label == Equation::kEllipsis; --back) labels.push_back(-back);
  }
  return labels;
}

}  // namespace sluice::internal
