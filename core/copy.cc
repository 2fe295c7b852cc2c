#include "core/copy.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/device.h"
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
  const void* source = static_cast<const char*>(from.data()) + from_offset * width;
  void* target = static_cast<char*>(to.mutable_data()) + to_offset * width;
  Device *reader = TensorAccess::device(from), *writer = TensorAccess::device(to);
  if (count == 0 || (!reader && !writer)) return CopyElements(from.dtype(), source, target, count);
  if (writer) return writer->CopyIn(reader, source, target, count * width);
  reader->StartDownload(source, target, count * width)->Finish();
}

void CopyInTurn(std::span<const Tensor> parts, Tensor& to) {
  Device* const device = TensorAccess::device(to);
  std::vector<MatrixCopy> on_device;
  for (int64_t offset = 0; const Tensor& part : parts) {
    if (device && TensorAccess::device(part) == device) {
      on_device.push_back({part.data(), static_cast<char*>(to.mutable_data()) + offset * SizeOf(to.dtype()),
                           static_cast<int64_t>(part.byte_size())});
    } else {
      CopyElements(part, 0, to, offset, part.size());
    }
    offset += part.size();
  }
  if (!on_device.empty()) device->CopyMatrices(on_device);
}

void FillZeros(Tensor& tensor) {
  if (Device* device = TensorAccess::device(tensor)) {
    device->FillZeros(tensor.mutable_data(), tensor.byte_size());
  } else if (IsPlain(tensor.dtype())) {
    std::memset(tensor.mutable_data(), 0, tensor.byte_size());
  } else if (tensor.dtype() == DType::kString) {
    std::ranges::fill(tensor.mutable_values<String>(), String());
  } else {
    std::ranges::fill(tensor.mutable_values<Handle>(), Handle());
  }
}

Tensor CopyTo(Device* device, const Tensor& value, std::string_view owner) {
  Tensor copy = device ? device->Allocate(value.dtype(), value.shape(), owner)
                       : TensorAccess::AllocateShared(HeapAllocator(), value.dtype(), value.shape());
  CopyElements(value, 0, copy, 0, value.size());
  return copy;
}

bool Identical(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  if (a.dtype() == DType::kString) return std::ranges::equal(a.values<String>(), b.values<String>());
  return a.data() == b.data() || std::memcmp(a.data(), b.data(), a.byte_size()) == 0;
}

bool AllFinite(const Tensor& tensor) {
  if (!IsFloating(tensor.dtype()) && !IsComplex(tensor.dtype())) return true;
  if (TensorAccess::device(tensor)) return AllFinite(tensor.Clone());
  bool finite = true;
  Dispatch<InexactTypes>(tensor.dtype(), [&]<typename T>() {
    for (const ComputeType<T> x : tensor.values<T>())
      finite &= std::isfinite(std::real(x)) && std::isfinite(std::imag(x));
  });
  return finite;
}

}  // namespace sluice::internal
