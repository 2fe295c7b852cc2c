// Matrices that are described rather than copied.
#pragma once

#include <array>
#include <cstdint>

namespace sluice::internal {

inline int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
inline int64_t RoundUp(int64_t a, int64_t multiple) { return CeilDiv(a, multiple) * multiple; }

struct Range {
  int64_t begin = 0, end = 0;

  int64_t size() const { return end - begin; }
  // The `index`th of `parts` nearly equal pieces, cut at multiples of `grain` from `begin`.
  Range Part(int64_t index, int64_t parts, int64_t grain = 1) const;
};

// Maps the indices along one side of a matrix to offsets in memory. An index is a number of up to three digits, each
// with a stride of its own: enough for the pixels (image, y, x) or the taps (y, x, channel) of a convolution.
class Axis {
 public:
  struct Digit {
    int64_t count = 1, stride = 0;
  };

  Axis() = default;
  Axis(int64_t count, int64_t stride) : digits_{{{}, {}, {count, stride}}} {}
  // Digits that follow on from each other in memory are merged.
  Axis(Digit outer, Digit middle, Digit inner);

  int64_t size() const { return digits_[0].count * digits_[1].count * digits_[2].count; }
  // The step between neighbours within a run.
  int64_t stride() const { return digits_[2].stride; }
  // How many evenly spaced indices there are between one jump and the next.
  int64_t run() const { return digits_[2].count; }
  bool even() const { return digits_[0].count == 1 && digits_[1].count == 1; }
  bool contiguous() const { return even() && (stride() == 1 || run() == 1); }

  // Writes the offset of each index in `range`.
  void Offsets(Range range, int64_t* offsets) const;

 private:
  std::array<Digit, 3> digits_;
};

// Element (i, j) is at `data + rows[i] + cols[j]`. This covers a plain matrix, its transpose, and the patches of a
// padded image, so one routine multiplies them all where they lie.
template <typename T>
struct MatrixViewOf {
  const T* data = nullptr;
  Axis rows, cols;

  static MatrixViewOf RowMajor(const T* data, int64_t rows, int64_t cols) { return {data, {rows, cols}, {cols, 1}}; }
  MatrixViewOf Transposed() const { return {data, cols, rows}; }
};
using MatrixView = MatrixViewOf<float>;

}  // namespace sluice::internal
