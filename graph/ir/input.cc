#include <algorithm>

#include "sluice/scope.h"

namespace sluice {

Input::Input(double value) : literal_(Tensor::Scalar(value)), adapts_(true) {}
Input::Input(bool value) : literal_(Tensor::Scalar(value)) {}
Input::Input(const char* text) : literal_(Tensor::Scalar(text)) {}
Input::Input(const std::string& text) : literal_(Tensor::Scalar(text)) {}
Input::Input(const Dims& values) : literal_(Tensor::OfInts(DType::kInt64, values)), adapts_(true) {}
Input::Input(std::initializer_list<double> values) : literal_(Tensor::Of(values)), adapts_(true) {}

DType Input::dtype() const {
  if (!literal_) return is_variable_ ? Variable{output_}.dtype() : output_.dtype();
  if (!adapts_) return literal_.dtype();
  if (literal_.dtype() == DType::kDouble) return DType::kFloat;
  const auto fits = [](int64_t value) { return value == static_cast<int32_t>(value); };
  return std::ranges::all_of(literal_.values<int64_t>(), fits) ? DType::kInt32 : DType::kInt64;
}

PartialShape Input::shape() const {
  if (literal_) return literal_.shape();
  return is_variable_ ? Variable{output_}.shape() : output_.shape();
}

HandleTest internal::BothHold(bool a, bool b) { return HandleTest(a && b); }
HandleTest internal::EitherHolds(bool a, bool b) { return HandleTest(a || b); }

}  // namespace sluice
