#include "core/copy.h"

#include <algorithm>
#include <cmath>

#include "sluice/dispatch.h"

namespace sluice::internal {

void CopyElements(DType dtype, const void* from, void* to, int64_t count) {
  if (count == 0) return;
  if (IsPlain(dtype)) {
    std::memcpy(to, from, count * SizeOf(dtype));
  } else if (dtype == DType::kString) {
    std::copy_n(static_cast<const String*>(from), count, static_cast<String*>(to));
  } else {
    std::copy_n(static_cast<const Handle*>(from), count, static_cast<Handle*>(to));
  }
}

void CopyElements(const Tensor& from, int64_t from_offset, Tensor& to, int64_t to_offset, int64_t count) {
  const size_t width = SizeOf(from.dtype());
  CopyElements(from.dtype(), static_cast<const char*>(from.data()) + from_offset * width,
               static_cast<char*>(to.mutable_data()) + to_offset * width, count);
}

void FillZeros(Tensor& tensor) {
  if (IsPlain(tensor.dtype())) {
    std::memset(tensor.mutable_data(), 0, tensor.byte_size());
  } else if (tensor.dtype() == DType::kString) {
    std::ranges::fill(tensor.mutable_values<String>(), String());
  } else {
    std::ranges::fill(tensor.mutable_values<Handle>(), Handle());
  }
}

bool Identical(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  if (a.dtype() == DType::kString) return std::ranges::equal(a.values<String>(), b.values<String>());
  return a.data() == b.data() || std::memcmp(a.data(), b.data(), a.byte_size()) == 0;
}

bool AllFinite(const Tensor& tensor) {
  if (!IsFloating(tensor.dtype()) && !IsComplex(tensor.dtype())) return true;
  bool finite = true;
  Dispatch<InexactTypes>(tensor.dtype(), [&]<typename T>() {
    for (const ComputeType<T> x : tensor.values<T>())
      finite &= std::isfinite(std::real(x)) && std::isfinite(std::imag(x));
  });
  return finite;
}

}  // namespace sluice::internal
