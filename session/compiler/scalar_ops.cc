#include "session/compiler/scalar_ops.h"

#include <algorithm>

#include "ops/math/formulas.h"
#include "session/compiler/plan_graph.h"

namespace sluice::internal {
namespace {

namespace f = formula;

template <typename T>
T ValueOf(const Tensor& scalar) {
  return *static_cast<const T*>(scalar.data());
}

template <typename F, typename T>
void Compute(const Tensor& x, const Tensor& y, Tensor& result) {
  if constexpr (std::is_invocable_v<F, T>) {
    TensorAccess::SetLocal(result, F()(ValueOf<T>(x)));
  } else {
    TensorAccess::SetLocal(result, F()(ValueOf<T>(x), ValueOf<T>(y)));
  }
}

// That of the formula among `Fs` which `node` computes.
template <typename T, typename... Fs>
ScalarFunction Among(const Node& node) {
  const std::pair<std::string_view, ScalarFunction> functions[] = {{Fs::kOp, Compute<Fs, T>}...};
  for (const auto& [op, function] : functions) {
    if (node.Computes(op)) return function;
  }
  return nullptr;
}

template <typename T>
ScalarFunction OnNumbers(const Node& node) {
  if constexpr (std::is_floating_point_v<T>) {
    if (node.op == "RealDiv") return Compute<f::Div, T>;
  }
  return Among<T, f::Add, f::Sub, f::Mul, f::Less, f::LessEqual, f::Greater, f::GreaterEqual, f::Equal, f::NotEqual>(
      node);
}

}  // namespace

ScalarFunction FindScalarFunction(const Node& node) {
  const auto may_be_scalar = [](Output input) { return input.shape().rank() <= 0; };
  if (node.inputs.empty() || !IsOnCpu(node) || !std::ranges::all_of(node.inputs, may_be_scalar)) return nullptr;
  switch (node.inputs[0].dtype()) {
    case DType::kFloat: return OnNumbers<float>(node);
    case DType::kDouble: return OnNumbers<double>(node);
    case DType::kInt32: return OnNumbers<int32_t>(node);
    case DType::kInt64: return OnNumbers<int64_t>(node);
    case DType::kBool: return Among<bool, f::LogicalAnd, f::LogicalOr, f::LogicalNot>(node);
    default: return nullptr;
  }
}

}  // namespace sluice::internal
