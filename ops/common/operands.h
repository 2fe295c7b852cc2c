// Small things that many kernels do with their inputs.
#pragma once

#include "ops/common/strided_copy.h"
#include "sluice/kernel.h"

namespace sluice::internal {

// The address of element `offset`.
inline const char* At(const Tensor& tensor, int64_t offset) {
  return static_cast<const char*>(tensor.data()) + offset * static_cast<int64_t>(SizeOf(tensor.dtype()));
}
inline char* MutableAt(Tensor& tensor, int64_t offset) {
  return static_cast<char*>(tensor.mutable_data()) + offset * static_cast<int64_t>(SizeOf(tensor.dtype()));
}

// `x` as numbers of `dtype`: itself, or a copy in the run's memory.
Tensor Converted(KernelContext& k, const Tensor& x, DType dtype);

// A copy of `x` in the run's memory.
Tensor CopyOf(KernelContext& k, const Tensor& x);

// Output `i`, which the kernel sizes, holding `values`.
void SetIntOutput(KernelContext& k, int i, std::span<const int64_t> values);

// Output 0, with the elements of input `from`, to change in place.
Tensor& OutputCopying(KernelContext& k, int from);

// Makes output `i` what `copy` gathers from `x`, or a view of that if it is all in one run.
void ViewOrCopy(KernelContext& k, const Tensor& x, const StridedCopy& copy, int i = 0);

// Sets every element of `to` to the only one of `value`.
void FillWith(const Tensor& value, Tensor& to, ThreadPool& pool);
void FillWithZeros(Tensor& to, ThreadPool& pool);

// The elements of an integer input. They are copied, so once checked they stay in range even if they came from a
// variable that another run is writing.
class Indices {
 public:
  Indices(KernelContext& k, int input);
  Indices(const Indices&) = delete;
  Indices& operator=(const Indices&) = delete;

  const Shape& shape() const { return storage_.shape(); }
  int64_t size() const { return storage_.size(); }
  int64_t operator[](int64_t i) const { return data_[i]; }
  int64_t* begin() const { return data_; }
  int64_t* end() const { return data_ + size(); }

  // Throws kInvalidArgument, naming the first one that isn't in [0, limit).
  void CheckBelow(int64_t limit, std::string_view name = "indices") const;
  // "indices[1,0] = 7".
  std::string Describe(int64_t i, std::string_view name) const;

 private:
  Tensor storage_;
  int64_t* data_;
};

}  // namespace sluice::internal
