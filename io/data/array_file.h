#pragma once

#include <span>
#include <string>

#include "io/file.h"
#include "sluice/data.h"

namespace sluice::internal {

// An array in NumPy's .npy format, or in IDX as MNIST is, from which rows are read as they are needed.
class ArrayFile {
 public:
  static bool Recognizes(const InputFile& file);
  // Throws kInvalidArgument for a bad header, and kDataLoss if the file holds less or more than that says.
  explicit ArrayFile(InputFile file);

  const std::string& path() const { return file_.path(); }
  const Shape& shape() const { return shape_; }
  Tensor ReadAll() const;
  Tensor ReadRows(std::span<const int64_t> rows) const;

 private:
  bool ReadNpyHeader();  // Returns whether the array is in Fortran order.
  void ReadIdxHeader();
  // Reads `count` elements, from element `first` of the file to element `at` of `out`.
  void ReadElements(int64_t first, int64_t count, Tensor& out, int64_t at) const;

  InputFile file_;
  uint64_t start_ = 0;
  DType dtype_ = DType::kInvalid;
  Shape shape_;
  size_t element_bytes_ = 0;
  size_t word_bytes_ = 1;  // The unit that byte order applies to.
  bool big_endian_ = false;
  Tensor transposed_;  // All of an array in Fortran order, whose rows are scattered through the file.
};

// An array's rows, as `dtype`. Throws kInvalidArgument for a scalar.
std::shared_ptr<DataSource> RowsOfArray(ArrayFile array, DType dtype);

// Throws kInvalidArgument if an .npy file would not give all of the tensor back. `what` names it.
void CheckFitsNpy(const Tensor& tensor, std::string_view what);

// The parts of an .npy file. `data` points into the tensor, or into `storage` for strings, which are padded with zeros.
struct NpyBytes {
  NpyBytes(const Tensor& tensor, std::string_view what);
  NpyBytes(const NpyBytes&) = delete;
  NpyBytes& operator=(const NpyBytes&) = delete;

  std::string header, storage;
  std::string_view data;
};

// The given rows of a tensor.
Tensor GatherRows(const Tensor& tensor, std::span<const int64_t> rows);

}  // namespace sluice::internal
