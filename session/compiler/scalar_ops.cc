#include "session/compiler/scalar_ops.h"

#include <algorithm>
#include <functional>

#include "session/compiler/plan_graph.h"

namespace sluice::internal {
namespace {

template <typename T>
T ValueOf(const Tensor& scalar) {
  return *static_cast<const T*>(scalar.data());
}

template <typename T, typename Op>
void Arithmetic(const Tensor& x, const Tensor& y, Tensor& result) {
  using Wide = ComputeType<T>;
  TensorAccess::SetLocal(result, static_cast<T>(Op()(Wide(ValueOf<T>(x)), Wide(ValueOf<T>(y)))));
}

template <typename T, typename Op>
void Test(const Tensor& x, const Tensor& y, Tensor& result) {
  TensorAccess::SetLocal<bool>(result, Op()(ValueOf<T>(x), ValueOf<T>(y)));
}

template <typename T>
ScalarFunction OnNumbers(std::string_view op) {
  if (op == "Add" || op == "AddV2") return Arithmetic<T, std::plus<>>;
  if (op == "Sub") return Arithmetic<T, std::minus<>>;
  if (op == "Mul") return Arithmetic<T, std::multiplies<>>;
  if (op == "Less") return Test<T, std::less<>>;
  if (op == "LessEqual") return Test<T, std::less_equal<>>;
  if (op == "Greater") return Test<T, std::greater<>>;
  if (op == "GreaterEqual") return Test<T, std::greater_equal<>>;
  if (op == "Equal") return Test<T, std::equal_to<>>;
  if (op == "NotEqual") return Test<T, std::not_equal_to<>>;
  if constexpr (std::is_floating_point_v<T>) {
    if (op == "RealDiv") return Arithmetic<T, std::divides<>>;
  }
  return nullptr;
}

ScalarFunction OnBools(std::string_view op) {
  if (op == "LogicalAnd") return Test<bool, std::logical_and<>>;
  if (op == "LogicalOr") return Test<bool, std::logical_or<>>;
  if (op != "LogicalNot") return nullptr;
  return [](const Tensor& x, const Tensor&, Tensor& result) { TensorAccess::SetLocal(result, !ValueOf<bool>(x)); };
}

}  // namespace

ScalarFunction FindScalarFunction(const Node& node) {
  const auto may_be_scalar = [](Output input) { return input.shape().rank() <= 0; };
  if (node.inputs.empty() || !IsOnCpu(node) || !std::ranges::all_of(node.inputs, may_be_scalar)) return nullptr;
  switch (node.inputs[0].dtype()) {
    case DType::kFloat: return OnNumbers<float>(node.op);
    case DType::kDouble: return OnNumbers<double>(node.op);
    case DType::kInt32: return OnNumbers<int32_t>(node.op);
    case DType::kInt64: return OnNumbers<int64_t>(node.op);
    case DType::kBool: return OnBools(node.op);
    default: return nullptr;
  }
}

}  // namespace sluice::internal
