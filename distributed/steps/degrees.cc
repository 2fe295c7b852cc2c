// Degrees add in a product, and must be equal in a sum. An op that has no rule here keeps only the degree 0, since any
// function of values that don't grow with the batch doesn't grow either.
#include "distributed/steps/degrees.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>

#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

using enum BatchForm::Kind;

enum class Rule : uint8_t {
  kOther,
  kLinear,  // Its result is made of its operands' elements, or of sums of them.
  kAdds,    // The same, and a constant operand shifts it.
  kBounds,  // It keeps the scale of its operands, but is not linear.
  kProduct,
  kQuotient,
  kPower,  // Of its first operand.
};

struct Algebra {
  Rule rule = Rule::kOther;
  double exponent = 1;
};

std::optional<double> ScalarOf(Output tensor) {
  const Tensor* value = tensor.constant();
  if (!value || value->size() != 1 || !IsPlain(value->dtype()) || IsComplex(value->dtype())) return std::nullopt;
  return value->Cast(DType::kDouble).values<double>()[0];
}

bool IsList(Output tensor) { return tensor.dtype() == DType::kVariant; }

Algebra AlgebraOf(const Node& node) {
  using enum Rule;
  static const std::map<std::string_view, Algebra> kRules = {
      {"Add", {kAdds}},           {"Sub", {kAdds}},          {"Neg", {kLinear}},
      {"Sum", {kLinear}},         {"Mean", {kLinear}},       {"Select", {kLinear}},
      {"SelectV2", {kLinear}},    {"Maximum", {kBounds}},    {"Minimum", {kBounds}},
      {"ClipByValue", {kBounds}}, {"Abs", {kBounds}},        {"Mul", {kProduct}},
      {"MulNoNan", {kProduct}},   {"MatMul", {kProduct}},    {"Einsum", {kProduct}},
      {"Div", {kQuotient}},       {"RealDiv", {kQuotient}},  {"DivNoNan", {kQuotient}},
      {"Xdivy", {kQuotient}},     {"Inv", {kPower, -1}},     {"Reciprocal", {kPower, -1}},
      {"Sqrt", {kPower, 0.5}},    {"Rsqrt", {kPower, -0.5}}, {"Square", {kPower, 2}},
      {"L2Loss", {kPower, 2}}};
  if (const auto found = kRules.find(node.def->canonical_name); found != kRules.end()) return found->second;
  if (node.Computes("Pow")) {
    if (const std::optional<double> exponent = ScalarOf(node.inputs[1])) return {kPower, *exponent};
  }
  if (node.Is(Trait::kSum)) return {kAdds};
  const bool only_moves = node.def->view || node.def->moves_values || node.flow != Flow::kNone ||
                          node.Has(Effect::kWritesRunState) || node.Computes("CheckNumerics") ||
                          std::ranges::any_of(node.inputs, IsList) || IsList(node.output());
  return {only_moves ? kLinear : kOther};
}

// So small a term is there to keep a division safe, and makes no difference beside a count.
bool IsEpsilon(Output constant) {
  constexpr double kLargestEpsilon = 1e-4;
  const std::optional<double> value = ScalarOf(constant);
  return value && std::abs(*value) <= kLargestEpsilon;
}

// Terms that have no gradient may be of another degree than those that have one.
void TakeCommonDegree(const std::vector<FormedInput>& operands, bool adds, BatchForm& result) {
  const auto leads = [&](const FormedInput& each) {
    return result.trained ? each.form.trained : !each.form.is_constant();
  };
  const auto leader = std::ranges::find_if(operands, leads);
  if (leader == operands.end()) return;
  result.degree = leader->form.degree;
  for (const FormedInput& operand : operands) {
    result.offset = result.offset || operand.form.offset;
    if (&operand == &*leader || operand.form.degree == result.degree) continue;
    if (operand.form.is_constant()) {
      result.offset = result.offset || (adds && !IsEpsilon(operand.tensor));
    } else if (result.Is(kCount)) {
      result.degree = NAN;
    } else if (leads(operand)) {
      result.kind = kMixed;
    } else {
      result.offset = true;
    }
  }
}

bool HasOffset(const FormedInput& operand) { return operand.form.offset; }
bool IsTotal(const FormedInput& operand) { return operand.form.Is(kTotal); }

// Each of these sets the degree, and returns whether the op is linear in the totals among its operands.
bool Multiply(const std::vector<FormedInput>& operands, bool divides, BatchForm& result) {
  for (size_t i = 0; i < operands.size(); ++i) result.degree += (divides && i > 0 ? -1 : 1) * operands[i].form.degree;
  result.offset = std::ranges::any_of(operands, HasOffset);
  const auto varying =
      std::ranges::count_if(operands, [](const FormedInput& each) { return !each.form.is_constant(); });
  if (result.offset && (varying > 1 || (divides && HasOffset(operands[1])))) result.degree = NAN;
  return std::ranges::count_if(operands, IsTotal) < 2 && !(divides && IsTotal(operands[1]));
}

bool Bound(const std::vector<FormedInput>& operands, BatchForm& result) {
  TakeCommonDegree(operands, /*adds=*/false, result);
  // A count is held above zero for safety. A bound on a loss would cut in elsewhere for a part of the batch.
  const bool is_threshold = result.trained && operands.size() > 1 && result.degree != 0;
  if (result.offset || is_threshold) result.degree = NAN;
  return false;
}

bool Apply(const Node& node, const std::vector<FormedInput>& operands, BatchForm& result) {
  const Algebra algebra = AlgebraOf(node);
  switch (algebra.rule) {
    case Rule::kLinear:
    case Rule::kAdds: TakeCommonDegree(operands, algebra.rule == Rule::kAdds, result); return true;
    case Rule::kBounds: return Bound(operands, result);
    case Rule::kProduct:
    case Rule::kQuotient: return Multiply(operands, algebra.rule == Rule::kQuotient, result);
    case Rule::kPower:
      result.degree = HasOffset(operands[0]) ? NAN : operands[0].form.degree * algebra.exponent;
      return false;
    case Rule::kOther: break;
  }
  const auto grows = [](const FormedInput& each) { return each.form.degree != 0 || each.form.offset; };
  if (std::ranges::any_of(operands, grows)) result.degree = NAN;
  return false;
}

}  // namespace

bool IsQuotient(const Node& node) { return AlgebraOf(node).rule == Rule::kQuotient; }
bool IsProduct(const Node& node) { return AlgebraOf(node).rule == Rule::kProduct; }

bool KeepsScale(const Node& node) {
  const Rule rule = AlgebraOf(node).rule;
  return rule != Rule::kOther && rule != Rule::kPower;
}

BatchForm ApplyToForms(const Node& node, const std::vector<FormedInput>& operands) {
  BatchForm result{.uniform = true};
  for (const auto& [tensor, form] : operands) {
    result.kind = std::max(result.kind, form.kind);
    result.trained = result.trained || form.trained;
    result.uniform = result.uniform && (form.Is(kByExample) ? form.uniform : !form.Is(kTotal) && !form.trained);
  }
  if (result.Is(kNone) || result.kind >= kMixed) return result;
  const bool is_linear = Apply(node, operands, result);
  result.whole = result.Is(kTotal) && !is_linear;
  return result;
}

}  // namespace sluice::internal
