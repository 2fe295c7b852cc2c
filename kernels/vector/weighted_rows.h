// Weighted sums of rows of float or double, which are what resizing, sparse products and sums of embeddings come to.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/gemm/matrix_view.h"
#include "sluice/thread_pool.h"

namespace sluice::internal {

template <typename T>
struct WeightedRow {
  int64_t row;
  T weight;
};

// Sets `width` numbers at `to` to the sum of the terms, in their order. Row r is at `from + r * stride`.
template <typename T>
void SumRows(std::span<const WeightedRow<T>> terms, const T* from, int64_t stride, int64_t width, T* to);

// A sparse matrix: the terms that make each of `size()` sums.
template <typename T>
class Weights {
 public:
  struct Entry {
    int64_t sum;
    WeightedRow<T> term;
  };

  // `entry` gives each of `count` entries, twice. Those of one sum keep their order.
  template <typename EntryAt>
  Weights(int64_t sums, int64_t count, EntryAt entry) : terms_(count), ranges_(sums), uses_(count) {
    for (int64_t i = 0; i < count; ++i) ++ranges_[entry(i).sum].end;
    for (int64_t start = 0; Range & range : ranges_) {
      const int64_t length = range.end;
      range = {start, start};
      start += length;
    }
    for (int64_t i = 0; i < count; ++i) {
      const Entry next = entry(i);
      terms_[ranges_[next.sum].end++] = next.term;
    }
  }
  // Each sum takes a range of the terms, and those may overlap.
  Weights(std::vector<WeightedRow<T>> terms, std::vector<Range> ranges)
      : terms_(std::move(terms)), ranges_(std::move(ranges)) {
    for (const Range range : ranges_) uses_ += range.size();
  }

  int64_t size() const { return std::ssize(ranges_); }
  // Of all the sums together.
  int64_t terms() const { return uses_; }
  std::span<const WeightedRow<T>> operator[](int64_t sum) const {
    return {terms_.data() + ranges_[sum].begin, terms_.data() + ranges_[sum].end};
  }

 private:
  std::vector<WeightedRow<T>> terms_;
  std::vector<Range> ranges_;
  int64_t uses_ = 0;
};

// Multiplies a matrix of `width` columns by `weights`, from the left.
template <typename T>
void MultiplySparse(const Weights<T>& weights, const T* from, int64_t width, T* to, ThreadPool& pool);

struct ImageSizes {
  int64_t batch, height, width, channels;
};

// Makes each row of the new images from the rows of the old, by `down`, and then each pixel of it by `across`.
template <typename T>
void Resample(const Weights<T>& down, const Weights<T>& across, const ImageSizes& sizes, const T* from, T* to,
              ThreadPool& pool);

}  // namespace sluice::internal
