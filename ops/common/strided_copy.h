// The one way that ops rearrange elements: slices, joins, transposes, tiles, reversals and padding.
#pragma once

#include "core/copy.h"
#include "sluice/thread_pool.h"

namespace sluice::internal {

// Where the elements of a box lie in a tensor. Strides count elements, and may be zero or negative.
struct Layout {
  Dims strides;
  int64_t offset = 0;
};

// Reads a tensor of `shape` as if it had `sizes`. Throws kInvalidArgument unless it broadcasts to them.
Layout BroadcastLayout(const Shape& shape, const Dims& sizes);

// Copies a box of elements of any type. Planning is the costly part, so kernels keep one in their memo.
class StridedCopy {
 public:
  // Both layouts must stay inside their tensors, and `to` must reach no element twice.
  StridedCopy(const Dims& sizes, const Layout& from, const Layout& to);
  // To the whole of a tensor with these sizes.
  static StridedCopy Gathering(const Dims& sizes, const Layout& from);
  // Axis i of the result is axis permutation[i] of a tensor of `shape`.
  static StridedCopy Transposing(const Shape& shape, const Dims& permutation);

  // Whether it reads one unbroken run in order, from this offset.
  bool reads_one_run() const { return outer_.empty() && rows_.size == 1 && columns_.from == 1; }
  int64_t from_offset() const { return from_offset_; }

  void Run(const Tensor& from, Tensor& to, ThreadPool& pool) const;

  using Axis = BoxAxis;

 private:
  template <typename T>
  void RunAs(const T* from, T* to, ThreadPool& pool) const;

  int64_t from_offset_ = 0, to_offset_ = 0;
  // Work goes in tiles of two axes. The others are in `outer_`, innermost first.
  Axis rows_, columns_;
  int64_t tile_rows_ = 1, tile_columns_ = 1, tiles_ = 0;
  std::vector<Axis> outer_;
};

// Copies `rows` runs of `width` elements, on this thread.
void CopyMatrix(DType dtype, const void* from, int64_t from_stride, void* to, int64_t to_stride, int64_t rows,
                int64_t width);

// Row i of `to` becomes row rows[i] of `from`, where a row is `width` elements. The rows must exist.
void GatherRows(DType dtype, const void* from, std::span<const int64_t> rows, int64_t width, void* to);

}  // namespace sluice::internal
