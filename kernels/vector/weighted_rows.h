// Weighted sums of rows of float or double, which are what resizing, sparse products and sums of embeddings come to.
#pragma once

#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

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
  Weights(int64_t sums, int64_t count, EntryAt entry) : starts_(sums + 2), terms_(count) {
    for (int64_t i = 0; i < count; ++i) ++starts_[entry(i).sum + 2];
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    for (int64_t i = 0; i < count; ++i) {
      const Entry next = entry(i);
      terms_[starts_[next.sum + 1]++] = next.term;
    }
    starts_.pop_back();
  }
  Weights(int64_t sums, const std::vector<Entry>& entries)
      : Weights(sums, std::ssize(entries), [&](int64_t i) { return entries[i]; }) {}

  int64_t size() const { return std::ssize(starts_) - 1; }
  int64_t terms() const { return std::ssize(terms_); }
  std::span<const WeightedRow<T>> operator[](int64_t sum) const {
    return {terms_.data() + starts_[sum], terms_.data() + starts_[sum + 1]};
  }

 private:
  std::vector<int64_t> starts_;
  std::vector<WeightedRow<T>> terms_;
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
