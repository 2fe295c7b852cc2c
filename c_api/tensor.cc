// Tensors and their strings.
#include "c_api/handles.h"
#include "core/allocator.h"

namespace {

using sluice::DType;
using sluice::Shape;
using sluice::String;
using sluice::Tensor;
using sluice::internal::Guarded;

static_assert(sizeof(String) == sizeof(TF_TString));

// Throws unless `length` bytes can hold such a tensor. A client's bytes must never be taken for handles.
Shape CheckedShape(TF_DataType type, const int64_t* dims, int num_dims, size_t length) {
  const auto dtype = static_cast<DType>(type);
  const bool usable = type <= TF_UINT64 && SizeOf(dtype) > 0 && StorageType(dtype) != DType::kResource;
  if (!usable || num_dims < 0 || (num_dims > 0 && !dims)) throw sluice::InvalidArgument("no such tensor");
  Shape shape(sluice::Dims(std::span(dims, num_dims)));
  if (length / SizeOf(dtype) < shape.size()) throw sluice::InvalidArgument("too few bytes");
  return shape;
}

String& AsString(TF_TString* string) { return *reinterpret_cast<String*>(string); }
const String& AsString(const TF_TString* string) { return *reinterpret_cast<const String*>(string); }

}  // namespace

TF_Tensor* TF_AllocateTensor(TF_DataType type, const int64_t* dims, int num_dims, size_t length) {
  return Guarded(nullptr, [&] {
    const Shape shape = CheckedShape(type, dims, num_dims, length);
    return new TF_Tensor{Tensor(static_cast<DType>(type), shape)};
  });
}

TF_Tensor* TF_NewTensor(TF_DataType type, const int64_t* dims, int num_dims, void* data, size_t length,
                        void (*deallocator)(void*, size_t, void*), void* argument) {
  return Guarded(nullptr, [&] {
    std::shared_ptr<void> owner(data, [=](void* memory) {
      if (deallocator) deallocator(memory, length, argument);
    });
    const auto dtype = static_cast<DType>(type);
    const Shape shape = CheckedShape(type, dims, num_dims, data ? length : 0);
    Tensor tensor = Tensor::Adopt(dtype, data, shape.size() * SizeOf(dtype), shape, std::move(owner));
    const bool copied = IsPlain(dtype) && reinterpret_cast<uintptr_t>(data) % sluice::internal::kAlignment != 0;
    return new TF_Tensor{copied ? tensor.Clone() : std::move(tensor)};
  });
}

void TF_DeleteTensor(TF_Tensor* tensor) { delete tensor; }
TF_DataType TF_TensorType(const TF_Tensor* tensor) { return static_cast<TF_DataType>(tensor->tensor.dtype()); }
int TF_NumDims(const TF_Tensor* tensor) { return tensor->tensor.rank(); }
int64_t TF_TensorElementCount(const TF_Tensor* tensor) { return tensor->tensor.size(); }
size_t TF_TensorByteSize(const TF_Tensor* tensor) { return tensor->tensor.byte_size(); }
void* TF_TensorData(const TF_Tensor* tensor) { return const_cast<void*>(tensor->tensor.data()); }

int64_t TF_Dim(const TF_Tensor* tensor, int axis) {
  return axis >= 0 && axis < tensor->tensor.rank() ? tensor->tensor.dim(axis) : -1;
}

void TF_StringInit(TF_TString* string) { *string = {}; }
void TF_StringDealloc(TF_TString* string) { AsString(string) = ""; }
const char* TF_StringGetDataPointer(const TF_TString* string) { return AsString(string).data(); }
size_t TF_StringGetSize(const TF_TString* string) { return AsString(string).size(); }

void TF_StringCopy(TF_TString* string, const char* bytes, size_t size) {
  Guarded(nullptr, [&] { AsString(string) = std::string_view(bytes, size); });
}
