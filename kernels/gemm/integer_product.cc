#include "kernels/gemm/integer_product.h"

#include <algorithm>
#include <cstring>

#include "core/simd.h"
#include "kernels/gemm/grid.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/integer_product.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE {
namespace {

constexpr int kVectorBytes = std::max<int>(16, kLanes * sizeof(float));
constexpr int kTileRows = 4, kTileVectors = 2;
constexpr int64_t kPanelDepth = 128;

// The compiler's own vectors, since Highway's have no product of 64 bits on most targets.
template <typename T>
struct Panel {
  using Integers [[gnu::vector_size(kVectorBytes)]] = T;
  static constexpr int64_t kWidth = kTileVectors * kVectorBytes / sizeof(T);

  void Pack(const MatrixViewOf<T>& b) {
    for (int64_t k = 0; k < depths.size(); ++k) {
      const T* from = b.data + (depths.begin + k) * b.rows.stride() + cols.begin * b.cols.stride();
      if (b.cols.stride() == 1 && cols.size() == kWidth) {
        std::memcpy(rows[k], from, sizeof rows[k]);
        continue;
      }
      T row[kWidth] = {};
      for (int64_t j = 0; j < cols.size(); ++j) row[j] = from[j * b.cols.stride()];
      std::memcpy(rows[k], row, sizeof row);
    }
  }

  template <int kRows>
  void Multiply(const IntegerProduct<T>& p, int64_t first_row) const {
    Integers sums[kRows][kTileVectors] = {};
    const int64_t a_row = p.a.rows.stride(), a_col = p.a.cols.stride();
    const T* a = p.a.data + first_row * a_row + depths.begin * a_col;
    for (int64_t k = 0; k < depths.size(); ++k, a += a_col) {
      SLUICE_UNROLL for (int i = 0; i < kRows; ++i) {
        SLUICE_UNROLL for (int j = 0; j < kTileVectors; ++j) sums[i][j] += a[i * a_row] * rows[k][j];
      }
    }
    SLUICE_UNROLL for (int i = 0; i < kRows; ++i) {
      T row[kWidth], *c = p.c + (first_row + i) * p.b.cols.size() + cols.begin;
      std::memcpy(row, sums[i], sizeof row);
      for (int64_t j = 0; j < cols.size(); ++j) c[j] += row[j];
    }
  }

  Range depths, cols;
  Integers rows[kPanelDepth][kTileVectors];
};

template <typename T>
void MultiplyBlock(const IntegerProduct<T>& p, Range rows, Range cols) {
  const int64_t depth = p.a.cols.size();
  for (int64_t i = rows.begin; i < rows.end; ++i) std::fill_n(p.c + i * p.b.cols.size() + cols.begin, cols.size(), 0);
  Panel<T> panel;
  for (int64_t k = 0; k < depth; k += kPanelDepth) {
    for (int64_t j = cols.begin; j < cols.end; j += Panel<T>::kWidth) {
      panel.depths = {k, std::min(k + kPanelDepth, depth)};
      panel.cols = {j, std::min(j + Panel<T>::kWidth, cols.end)};
      panel.Pack(p.b);
      int64_t i = rows.begin;
      for (; i + kTileRows <= rows.end; i += kTileRows) panel.template Multiply<kTileRows>(p, i);
      for (; i < rows.end; ++i) panel.template Multiply<1>(p, i);
    }
  }
}

}  // namespace

void MultiplyNarrowBlock(const IntegerProduct<uint32_t>& p, Range rows, Range cols) { MultiplyBlock(p, rows, cols); }
void MultiplyWideBlock(const IntegerProduct<uint64_t>& p, Range rows, Range cols) { MultiplyBlock(p, rows, cols); }

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::internal {

HWY_EXPORT(MultiplyNarrowBlock);
HWY_EXPORT(MultiplyWideBlock);

template <typename T>
void MultiplyIntegers(const IntegerProduct<T>& p, ThreadPool& pool) {
  constexpr int64_t kCostOverFloats = 4;
  Grid(p.a.rows.size(), 1, p.a.cols.size() * kCostOverFloats, p.b.cols.size(), pool.size())
      .Run(pool, [&](Range rows, Range cols) {
        if constexpr (sizeof(T) == 4) {
          HWY_DYNAMIC_DISPATCH(MultiplyNarrowBlock)(p, rows, cols);
        } else {
          HWY_DYNAMIC_DISPATCH(MultiplyWideBlock)(p, rows, cols);
        }
      });
}

template void MultiplyIntegers(const IntegerProduct<uint32_t>&, ThreadPool&);
template void MultiplyIntegers(const IntegerProduct<uint64_t>&, ThreadPool&);

}  // namespace sluice::internal
#endif
