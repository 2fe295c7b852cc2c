#include "io/data/convert.h"

#include <cmath>
#include <utility>

#include "core/copy.h"

namespace sluice::internal {
namespace {

bool IsWhole(DType dtype) { return IsInteger(dtype) || dtype == DType::kBool; }

// Whether every value of `from` is sure to survive, so that there is no need to look.
bool AlwaysFits(DType from, DType to) {
  if (to == DType::kDouble || IsComplex(to) || from == DType::kBool) return true;
  if (to == DType::kFloat) return from != DType::kDouble;
  return to == DType::kInt64 && IsInteger(from) && from != DType::kUInt64;
}

// 2^63 and 2^64 saturate to one less, which as a double is the same number again.
bool IsPastLargest(const Tensor& tensor, int64_t i, double value, DType to) {
  if (to == DType::kUInt64) return value >= 0x1p64;
  if (to != DType::kInt64) return false;
  return tensor.dtype() == DType::kUInt64 ? !std::in_range<int64_t>(tensor.values<uint64_t>()[i]) : value >= 0x1p63;
}

}  // namespace

Tensor ConvertExactly(const Tensor& tensor, DType dtype, const RowNamer& where) {
  if (dtype == DType::kInvalid || dtype == tensor.dtype()) return tensor;
  if (tensor.size() == 0) return {dtype, tensor.shape()};
  if (!IsPlain(dtype) || !IsPlain(tensor.dtype()) || (IsComplex(tensor.dtype()) && !IsComplex(dtype))) {
    throw InvalidArgument(where(0), " holds ", tensor.dtype(), " values, but ", dtype, " values are needed");
  }
  const DType storage = StorageType(dtype);
  const Tensor result = tensor.Cast(storage);
  if (!AlwaysFits(tensor.dtype(), storage)) {
    const Tensor before = tensor.Cast(DType::kDouble), after = result.Cast(DType::kDouble);
    const std::span<const double> was = before.values<double>(), is = after.values<double>();
    for (int64_t i = 0; i < tensor.size(); ++i) {
      const bool survives = IsWhole(storage) ? was[i] == is[i] : std::isinf(was[i]) == std::isinf(is[i]);
      if (survives && !IsPastLargest(tensor, i, was[i], storage)) continue;
      throw InvalidArgument(where(tensor.rank() == 0 ? 0 : i / (tensor.size() / tensor.dim(0))), " holds ",
                            FormatValues(tensor.View(i, {})), ", which does not fit ", dtype);
    }
  }
  return storage == dtype ? result : result.Bitcast(dtype, result.shape());
}

Tensor StackWhileAlike(int64_t count, const std::function<Tensor(int64_t)>& example) {
  std::vector<Tensor> alike = {example(0)};
  while (std::ssize(alike) < count) {
    Tensor next = example(std::ssize(alike));
    if (next.shape() != alike[0].shape() || next.dtype() != alike[0].dtype()) break;
    alike.push_back(std::move(next));
  }
  if (alike.size() == 1) return AsOneRow(alike[0]);
  Dims dims = alike[0].shape().dims();
  dims.insert(0, std::ssize(alike));
  Tensor stack(alike[0].dtype(), dims);
  const int64_t width = alike[0].size();
  for (int64_t i = 0; i < dims[0]; ++i) CopyElements(alike[i], 0, stack, i * width, width);
  return stack;
}

Tensor AsOneRow(const Tensor& tensor) {
  Dims dims = tensor.shape().dims();
  dims.insert(0, 1);
  return tensor.Reshaped(dims);
}

}  // namespace sluice::internal
