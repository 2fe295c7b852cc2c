#include "ops/common/operands.h"

#include "core/allocator.h"
#include "core/convert.h"
#include "core/copy.h"

namespace sluice::internal {

Tensor Converted(KernelContext& k, const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  Tensor result = k.Allocate(dtype, x.shape());
  k.pool().ParallelFor(x.size(), 1, [&](int64_t begin, int64_t end) {
    ConvertElements(x.dtype(), At(x, begin), dtype, MutableAt(result, begin), end - begin);
  });
  return result;
}

Tensor CopyOf(KernelContext& k, const Tensor& x) {
  Tensor copy = k.Allocate(x.dtype(), x.shape());
  CopyElements(x, 0, copy, 0, x.size());
  return copy;
}

void SetIntOutput(KernelContext& k, int i, std::span<const int64_t> values) {
  Tensor& out = k.output(i, {std::ssize(values)});
  ConvertElements(DType::kInt64, values.data(), out.dtype(), out.mutable_data(), out.size());
}

Tensor& OutputCopying(KernelContext& k, int from) {
  const Tensor& x = k.input(from);
  Tensor& out = k.OutputReusing(0, {from});
  if (out.data() != x.data()) CopyElements(x, 0, out, 0, x.size());
  return out;
}

void ViewOrCopy(KernelContext& k, const Tensor& x, const StridedCopy& copy, int i) {
  if (copy.reads_one_run()) return k.set_output(i, x.View(copy.from_offset(), k.output_shape(i)));
  copy.Run(x, k.output(i), k.pool());
}

void FillWith(const Tensor& value, Tensor& to, ThreadPool& pool) {
  StridedCopy({to.size()}, {.strides = {0}}, {.strides = {1}}).Run(value, to, pool);
}

void FillWithZeros(Tensor& to, ThreadPool& pool) {
  if (!IsPlain(to.dtype()) || TensorAccess::device(to)) return FillZeros(to);
  constexpr int64_t kPage = 4096, kPageCycles = 200;
  const auto bytes = static_cast<int64_t>(to.byte_size());
  pool.ParallelFor((bytes + kPage - 1) / kPage, kPageCycles, [&](int64_t begin, int64_t end) {
    std::memset(MutableAt(to, 0) + begin * kPage, 0, std::min(bytes, end * kPage) - begin * kPage);
  });
}

Indices::Indices(KernelContext& k, int input)
    : storage_(k.Allocate(DType::kInt64, k.input(input).shape())), data_(storage_.mutable_values<int64_t>().data()) {
  ConvertElements(k.input(input).dtype(), k.input(input).data(), DType::kInt64, data_, size());
}

void Indices::CheckBelow(int64_t limit, std::string_view name) const {
  for (int64_t i = 0, count = size(); i < count; ++i) {
    if (data_[i] < 0 || data_[i] >= limit) throw InvalidArgument(Describe(i, name), " is not in [0, ", limit, ")");
  }
}

std::string Indices::Describe(int64_t i, std::string_view name) const {
  Dims position = shape().strides();
  for (int axis = 0; axis < position.size(); ++axis) position[axis] = i / position[axis] % shape().dim(axis);
  return StrCat(name, position.empty() ? "" : ToString(position), " = ", data_[i]);
}

}  // namespace sluice::internal
