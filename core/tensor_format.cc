#include "sluice/dispatch.h"
#include "sluice/tensor.h"

namespace sluice {
namespace {

std::string FormatElement(const Tensor& tensor, int64_t i) {
  if (tensor.dtype() == DType::kString) return StrCat('"', tensor.values<String>()[i].view(), '"');
  if (!IsPlain(tensor.dtype())) {
    const Handle& handle = tensor.values<Handle>()[i];
    return StrCat('<', handle ? handle.get()->Describe() : "null", '>');
  }
  std::string text;
  Dispatch<PlainTypes>(StorageType(tensor.dtype()), [&]<typename T>() {
    const T x = tensor.values<T>()[i];
    if constexpr (kIsComplex<T>) {
      text = StrCat('(', x.real(), ',', x.imag(), ')');
    } else if constexpr (kIsFloat16<T>) {
      text = StrCat(static_cast<float>(x));
    } else {
      text = StrCat(x);
    }
  });
  return text;
}

// Appends the part of `tensor` that starts at element `next` and spans the axes from `axis` on.
void Append(const Tensor& tensor, int axis, int64_t limit, int64_t& next, std::string& text) {
  if (axis == tensor.rank()) {
    text += FormatElement(tensor, next++);
    return;
  }
  text += '[';
  for (int64_t i = 0; i < tensor.dim(axis); ++i) {
    if (i > 0) text += ' ';
    if (next >= limit) {
      text += "...";
      break;
    }
    Append(tensor, axis + 1, limit, next, text);
  }
  text += ']';
}

}  // namespace

std::string FormatValues(const Tensor& tensor, int64_t limit) {
  if (!tensor) return "<no value>";
  if (tensor.size() == 0) return "[]";
  std::string text;
  int64_t next = 0;
  Append(tensor, 0, limit < 0 ? tensor.size() : limit, next, text);
  return text;
}

std::string ToString(const Tensor& tensor) {
  return tensor ? StrCat(tensor.dtype(), tensor.shape(), ' ', FormatValues(tensor)) : FormatValues(tensor);
}

}  // namespace sluice
