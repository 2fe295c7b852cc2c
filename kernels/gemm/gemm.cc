// Chooses how to cut a product into panels for the micro-kernel, by its shape and by how its operands lie in memory.
//
// Every choice follows from shapes, strides and the number of threads, so the same product always gives the same bits.
#include "kernels/gemm/gemm.h"

#include <unistd.h>

#include <algorithm>
#include <numeric>

#include "kernels/gemm/gemm_kernels.h"
#include "kernels/gemm/grid.h"
#include "kernels/scratch.h"
#include "kernels/vector/weighted_rows.h"

namespace sluice::internal {
namespace {

// The largest block, which sizes the tables of offsets on the stack.
constexpr int64_t kMaxRows = 384, kMaxDepth = 512, kMaxPanelWidth = 64;
// The height of the micro-kernel's tile of sums.
constexpr int64_t kTileRows = 6;
// With no more rows than this, each element of B is used too seldom to repay a copy.
constexpr int64_t kThinRows = 32;
// With no more than this, the time goes on fetching B.
constexpr int64_t kStreamingRows = 80;
// With more, several blocks of rows pass over B, so it is worth packing whole.
constexpr int64_t kTallRows = 128;
// In bytes: a B this small stays in the first-level cache wherever it lies.
constexpr int64_t kSmallB = 32 << 10;
// A product this shallow and this wide spends its time writing the result.
constexpr int64_t kShallowDepth = 64, kWideCols = 512;
// Columns this far apart often fall in the same few sets of the cache.
constexpr int64_t kCrowdingStride = 128;
// A shorter dot product spends its time adding up the lanes.
constexpr int64_t kLeastDotDepth = 32;
// So few columns would leave most lanes of a tile idle.
constexpr int64_t kFewCols = 4;

// How many rows the hardware prefetcher can follow at once.
constexpr int64_t kStreams = 16;

// The length of equal blocks that cover `size`, none longer than `limit`.
int64_t BlockLength(int64_t size, int64_t limit, int64_t grain) {
  return size <= limit ? size : RoundUp(CeilDiv(size, CeilDiv(size, limit / grain * grain)), grain);
}

// Copies a piece of a panel, and pads its rows with zeros to a whole number of vectors.
template <typename T>
void PackPanel(const GemmKernels<T>& kernels, const MatrixViewOf<T>& b, Range rows, Range cols, T* to) {
  const int64_t stride = RoundUp(cols.size(), kernels.lanes);
  int64_t row_offsets[kMaxDepth], col_offsets[kMaxPanelWidth];
  b.rows.Offsets(rows, row_offsets);
  if (b.cols.contiguous())
    return kernels.copy_rows(b.data + cols.begin, row_offsets, rows.size(), cols.size(), to, stride);
  b.cols.Offsets(cols, col_offsets);
  if (stride != cols.size()) std::fill_n(to, rows.size() * stride, T(0));
  for (int64_t k = 0, run = 0; k < rows.size(); k += run) {
    run = b.rows.stride() == 1 ? std::min(rows.size() - k, b.rows.run() - (rows.begin + k) % b.rows.run()) : 1;
    kernels.transpose(b.data + row_offsets[k], col_offsets, cols.size(), run, to + k * stride, stride);
  }
}

// `b` is the rows from `first_row` of a matrix with `depth` of them.
template <typename T>
void PackPanels(const MatrixViewOf<T>& b, Range cols, int64_t first_row, int64_t depth, T* packed) {
  const GemmKernels<T>& kernels = BestGemmKernels<T>();
  const int64_t rows = b.rows.size(), step = b.cols.contiguous() ? kStreams : kMaxDepth;
  for (int64_t k = 0; k < rows; k += step) {
    for (int64_t j = cols.begin; j < cols.end; j += kernels.panel_width) {
      const Range panel{j, std::min(j + kernels.panel_width, cols.end)};
      T* to = packed + j * depth + (first_row + k) * RoundUp(panel.size(), kernels.lanes);
      PackPanel(kernels, b, {k, std::min(k + step, rows)}, panel, to);
    }
  }
}

// Multiplies a block at a time: a block of A stays in the second-level cache while the panels of B pass by.
template <typename T>
class BlockedProduct {
 public:
  BlockedProduct(const ProductOf<T>& product, Range rows, Range cols) : p_(product), rows_(rows), cols_(cols) {
    plain_b_ = !p_.packed_b && p_.b.cols.contiguous() && p_.b.rows.even();
    const bool narrow_b = plain_b_ && p_.b.rows.stride() <= kernels_.panel_width;
    const bool small_b = plain_b_ && p_.depth() * p_.b.rows.stride() * int64_t{sizeof(T)} <= kSmallB;
    // Streaming reads B in slabs of whole rows.
    streaming_ = plain_b_ && !narrow_b && !small_b && rows.size() <= kStreamingRows;
    b_in_place_ = narrow_b || small_b || (streaming_ && rows.size() <= kThinRows);
    // A narrow tile needs a deeper slab to repay loading and storing its sums.
    const bool shallow = b_in_place_ && kernels_.panel_width > kLineOf<T>;
    int64_t slab = shallow ? 2 * kStreams : 4 * kStreams;
    if (rows.size() < kTileRows) slab = kStreams;
    block_depth_ = BlockLength(p_.depth(), streaming_ ? slab : kernels_.max_depth, 1);
    const int64_t fitting_rows = CacheElements<T>() / 2 / std::max<int64_t>(block_depth_, 1);
    block_rows_ = BlockLength(rows.size(), std::clamp(fitting_rows, 8 * kTileRows, kMaxRows), 4 * kTileRows);
    // A shallow product is bound by its output, which memory takes fastest along a few rows at a time.
    const bool b_cached = (p_.packed_b || small_b) && p_.depth() * cols.size() <= CacheElements<T>();
    if (b_cached && p_.depth() <= kShallowDepth && cols.size() >= kWideCols) block_rows_ = 2 * kTileRows;
    // The columns of a transposed A lie far apart, and often in the same few sets of the cache.
    copy_a_ = p_.a.rows.contiguous() && p_.a.cols.stride() >= kCrowdingStride && cols.size() > kernels_.panel_width &&
              block_depth_ > kStreams && rows.size() > 1;
  }

  void Run() {
    if (p_.packed_b && !copy_a_) return Run(nullptr, nullptr);
    const int64_t panel_size = block_depth_ * kernels_.panel_width;
    const ScratchOf<T> scratch(panel_size + (copy_a_ ? block_depth_ * CopyStride(block_rows_) : 0));
    Run(scratch.data(), scratch.data() + panel_size);
  }

 private:
  // An odd number of cache lines, which spreads the rows of a copy over every set.
  static int64_t CopyStride(int64_t width) { return (CeilDiv(width, kLineOf<T>) | 1) * kLineOf<T>; }

  void Run(T* b_copy, T* a_copy) {
    int64_t a_rows[kMaxRows], a_cols[kMaxDepth], c_rows[kMaxRows];
    PanelProduct<T> panel{.a_rows = a_rows, .a_cols = a_cols, .c_rows = c_rows};
    const int64_t depth = p_.depth();
    for (int64_t i = rows_.begin; i < rows_.end; i += block_rows_) {
      const Range rows{i, std::min(i + block_rows_, rows_.end)};
      panel.rows = rows.size();
      p_.c_rows.Offsets(rows, c_rows);
      if (copy_a_) {
        Axis(rows.size(), 1).Offsets({0, rows.size()}, a_rows);
      } else {
        p_.a.rows.Offsets(rows, a_rows);
      }
      int64_t k = 0;
      do {  // Once even if the depth is zero, for the epilogue.
        const Range ks{k, std::min(k + block_depth_, depth)};
        panel.depth = ks.size();
        panel.a = p_.a.data;
        p_.a.cols.Offsets(ks, a_cols);
        if (copy_a_) {
          const int64_t stride = CopyStride(rows.size());
          kernels_.copy_rows(p_.a.data + i, a_cols, ks.size(), rows.size(), a_copy, stride);
          Axis(ks.size(), stride).Offsets({0, ks.size()}, a_cols);
          panel.a = a_copy;
        }
        MultiplyBlock(panel, ks, b_copy);
        k = ks.end;
      } while (k < depth);
    }
  }

  void MultiplyBlock(PanelProduct<T>& panel, Range ks, T* b_copy) const {
    for (int64_t j = cols_.begin; j < cols_.end; j += kernels_.panel_width) {
      panel.cols = std::min(kernels_.panel_width, cols_.end - j);
      panel.c = p_.c + j;
      panel.epilogue =
          ks.begin == 0 ? p_.epilogue.At(j, j) : EpilogueOf<T>{.scale = p_.epilogue.At(j, j).scale, .addend = panel.c};
      panel.epilogue.activation = ks.end == p_.depth() ? p_.epilogue.activation : Activation{};
      const int64_t padded_cols = (panel.cols + kernels_.lanes - 1) & -kernels_.lanes;
      if (p_.packed_b) {
        panel.b = p_.packed_b + j * p_.depth() + ks.begin * padded_cols;
        panel.b_stride = padded_cols;
      } else if (b_in_place_ && padded_cols == panel.cols) {
        panel.b = p_.b.data + ks.begin * p_.b.rows.stride() + j;
        panel.b_stride = p_.b.rows.stride();
      } else {
        PackPanel(kernels_, p_.b, ks, {j, j + panel.cols}, b_copy);
        panel.b = b_copy;
        panel.b_stride = padded_cols;
      }
      LookAhead(panel, ks, j);
      kernels_.multiply(panel);
    }
  }

  void LookAhead(PanelProduct<T>& panel, Range ks, int64_t j) const {
    const int64_t width = kernels_.panel_width, stride = p_.b.rows.stride();
    const bool wraps = streaming_ || j + width >= cols_.end;
    const int64_t next_j = wraps ? cols_.begin : j + width, next_k = wraps ? ks.end : ks.begin;
    panel.runs_ahead[0] = nullptr;
    if (next_k == p_.depth() || panel.rows < kTileRows) return;
    if (p_.packed_b) return panel.FetchPackedAhead(p_.packed_b + next_j * p_.depth() + next_k * width, width);
    if (!plain_b_) return;
    const T* next = p_.b.data + next_k * stride + next_j;
    if (!streaming_) return panel.FetchAhead(next, width, stride, kLineOf<T>);
    // Each panel takes its share of the next slab of rows, in the order of memory.
    panel.FetchPackedAhead(next, width);
    for (int64_t i = 0, at = (j - cols_.begin) * ks.size(); panel.runs_ahead[i]; ++i, at += ks.size() * kLineOf<T>) {
      panel.runs_ahead[i] = next + at / cols_.size() * stride + at % cols_.size();
    }
  }

  const GemmKernels<T>& kernels_ = BestGemmKernels<T>();
  const ProductOf<T>& p_;
  Range rows_, cols_;
  int64_t block_rows_, block_depth_;
  bool plain_b_, b_in_place_, streaming_, copy_a_;
};

// Whether A's rows and B's columns are all contiguous vectors, as in A B' of two row-major matrices.
template <typename T>
bool BothAlongDepth(const ProductOf<T>& p) {
  return !p.packed_b && p.a.cols.contiguous() && p.b.rows.contiguous() && p.a.rows.even() && p.b.cols.even() &&
         p.c_rows.even() && p.depth() >= kLeastDotDepth;
}

// For a product with very few rows or columns, which would leave most lanes of a tile idle.
template <typename T>
void MultiplyByDots(const ProductOf<T>& p, Range rows, Range cols) {
  const GemmKernels<T>& kernels = BestGemmKernels<T>();
  constexpr int64_t kBlock = 64;
  T sums[kBlock * kBlock], row[kBlock];
  const int64_t a_stride = p.a.rows.stride(), b_stride = p.b.cols.stride();
  const bool wide = cols.size() > rows.size();  // The long side goes outermost, so that it is read once.
  for (int64_t i = rows.begin; i < rows.end; i += kBlock) {
    for (int64_t j = cols.begin; j < cols.end; j += kBlock) {
      const int64_t height = std::min(kBlock, rows.end - i), width = std::min(kBlock, cols.end - j);
      const T *a = p.a.data + i * a_stride, *b = p.b.data + j * b_stride;
      if (wide) {
        kernels.dots(b, b_stride, width, a, a_stride, height, p.depth(), sums);
      } else {
        kernels.dots(a, a_stride, height, b, b_stride, width, p.depth(), sums);
      }
      for (int64_t r = 0; r < height; ++r) {
        for (int64_t n = 0; n < width; ++n) row[n] = sums[wide ? n * height + r : r * width + n];
        const int64_t offset = (i + r) * p.c_rows.stride() + j;
        kernels.finish(row, width, p.epilogue.At(offset, j), p.c + offset);
      }
    }
  }
}

// Computes C' = B' A', so that it is the small A that is transposed into panels, while the large B is read in place.
template <typename T>
void MultiplySwapped(const ProductOf<T>& p, Range rows, Range cols) {
  const GemmKernels<T>& kernels = BestGemmKernels<T>();
  constexpr int64_t kBlock = 96;
  const int64_t height = rows.size(), packed_size = PackedSize<T>(p.depth(), height);
  const ScratchOf<T> scratch(packed_size + 2 * kBlock * height);
  T *packed = scratch.data(), *swapped = packed + packed_size, *sums = swapped + kBlock * height;
  const MatrixViewOf<T> a{p.a.data + rows.begin * p.a.rows.stride(), {height, p.a.rows.stride()}, p.a.cols};
  PackMatrix(a.Transposed(), packed);
  int64_t swapped_rows[kBlock];
  Axis(kBlock, height).Offsets({0, kBlock}, swapped_rows);
  for (int64_t j = cols.begin; j < cols.end; j += kBlock) {
    const int64_t width = std::min(kBlock, cols.end - j), stride = p.b.cols.stride();
    const ProductOf<T> part{.a = {p.b.data + j * stride, {width, stride}, p.b.rows},
                            .b = a.Transposed(),
                            .packed_b = packed,
                            .c = swapped,
                            .c_rows = {width, height}};
    BlockedProduct<T>(part, {0, width}, {0, height}).Run();
    kernels.transpose(swapped, swapped_rows, width, height, sums, kBlock);
    for (int64_t r = 0; r < height; ++r) {
      const int64_t offset = (rows.begin + r) * p.c_rows.stride() + j;
      kernels.finish(sums + r * kBlock, width, p.epilogue.At(offset, j), p.c + offset);
    }
  }
}

// One row by a large B that is read as it lies, a few of its rows at a time.
template <typename T>
void MultiplyOneRow(const ProductOf<T>& p, Range cols) {
  constexpr int64_t kSlab = 8;
  const GemmKernels<T>& kernels = BestGemmKernels<T>();
  const int64_t width = cols.size();
  const ScratchOf<T> scratch(2 * width);
  T *part = scratch.data(), *total = part + width;
  std::array<WeightedRow<T>, kSlab> terms;
  for (int64_t k = 0; k < p.depth(); k += kSlab) {
    const int64_t count = std::min(kSlab, p.depth() - k);
    for (int64_t i = 0; i < count; ++i) terms[i] = {k + i, p.a.data[(k + i) * p.a.cols.stride()]};
    SumRows<T>(std::span(terms).first(count), p.b.data + cols.begin, p.b.rows.stride(), width, k == 0 ? total : part);
    if (k > 0) kernels.finish(part, width, {.addend = total}, total);
  }
  kernels.finish(total, width, p.epilogue.At(cols.begin, cols.begin), p.c + cols.begin);
}

template <typename T>
bool IsOneLongRow(const ProductOf<T>& p, Range cols) {
  return p.rows() == 1 && !p.packed_b && p.a.cols.even() && p.b.rows.even() && p.b.cols.contiguous() &&
         cols.size() >= 2 * kMaxPanelWidth && p.depth() * cols.size() * int64_t{sizeof(T)} > kSmallB;
}

// Few rows by packed weights, as at each step of a recurrent net, where the time goes on fetching the weights.
template <typename T>
bool IsThin(const ProductOf<T>& p) {
  return p.packed_b && p.rows() <= kThinRows && p.depth() > 0 && p.a.cols.contiguous() && p.a.rows.even() &&
         p.c_rows.even();
}

// Reads each panel whole, in the order of memory. `cols` may start at any multiple of the vector's length.
template <typename T>
void MultiplyThin(const ProductOf<T>& p, Range cols) {
  static constexpr auto kCounting = [] {
    std::array<int64_t, kMaxDepth> counting;
    std::iota(counting.begin(), counting.end(), 0);
    return counting;
  }();
  const GemmKernels<T>& kernels = BestGemmKernels<T>();
  const int64_t width = kernels.panel_width, depth = p.depth(), block_depth = BlockLength(depth, kernels.max_depth, 1);
  int64_t a_rows[kThinRows], c_rows[kThinRows];
  PanelProduct<T> panel;  // Zeroing it, or dividing, would be much of the time of a small product.
  panel.rows = p.a.rows.run();
  panel.a_rows = a_rows;
  panel.a_cols = kCounting.data();
  panel.c_rows = c_rows;
  panel.ahead_stride = 0;
  for (int64_t i = 0; i < panel.rows; ++i) {
    a_rows[i] = i * p.a.rows.stride();
    c_rows[i] = i * p.c_rows.stride();
  }
  const int64_t first = cols.begin & -width, last = (cols.end - 1) & -width, padded = p.cols() + kernels.lanes - 1;
  const int64_t step = p.backwards ? -width : width;
  const auto is_mine = [&](int64_t start) { return start >= first && start <= last; };
  for (int64_t start = p.backwards ? last : first; is_mine(start); start += step) {
    const int64_t j = std::max(start, cols.begin);
    panel.cols = std::min(start + width, cols.end) - j;
    panel.b_stride = std::min(width, (padded & -kernels.lanes) - start);
    panel.c = p.c + j;
    for (int64_t k = 0; k < depth; k += block_depth) {
      const bool ends = k + block_depth >= depth;
      const T* rows = p.packed_b + start * depth + k * panel.b_stride;
      panel.depth = ends ? depth - k : block_depth;
      panel.a = p.a.data + k;
      panel.b = rows + (j - start);
      panel.epilogue =
          k == 0 ? p.epilogue.At(j, j) : EpilogueOf<T>{.scale = p.epilogue.At(j, j).scale, .addend = panel.c};
      panel.epilogue.activation = ends ? p.epilogue.activation : Activation{};
      panel.runs_ahead[0] = nullptr;
      if (panel.rows >= kTileRows && (!ends || is_mine(start + step))) {
        panel.FetchPackedAhead(ends ? p.packed_b + (start + step) * depth : rows + block_depth * panel.b_stride, width);
      }
      kernels.multiply(panel);
    }
  }
}

// Packs the columns of B once, for a product with several blocks of rows.
template <typename T>
void PackAndMultiply(const ProductOf<T>& p, Range rows, Range cols) {
  const ScratchOf<T> packed(PackedSize<T>(p.depth(), cols.size()));
  const ProductOf<T> part{.a = p.a,
                          .b = {p.b.data + cols.begin * p.b.cols.stride(), p.b.rows, {cols.size(), p.b.cols.stride()}},
                          .packed_b = packed.data(),
                          .c = p.c + cols.begin,
                          .c_rows = p.c_rows,
                          .epilogue = p.epilogue.At(cols.begin, cols.begin)};
  PackMatrix(part.b, packed.data());
  BlockedProduct<T>(part, rows, {0, cols.size()}).Run();
}

}  // namespace

template <typename T>
int64_t PanelWidth() {
  return BestGemmKernels<T>().panel_width;
}

template <typename T>
int64_t PackedSize(int64_t rows, int64_t cols) {
  return rows * RoundUp(cols, BestGemmKernels<T>().lanes);
}

template <typename T>
void PackMatrix(const MatrixViewOf<T>& b, T* packed) {
  PackPanels(b, {0, b.cols.size()}, 0, b.rows.size(), packed);
}

template <typename T>
void PackMatrix(const MatrixViewOf<T>& b, T* packed, ThreadPool& pool) {
  PackStacked<T>({&b, 1}, packed, pool);
}

template <typename T>
void PackStacked(std::span<const MatrixViewOf<std::type_identity_t<T>>> parts, T* packed, ThreadPool& pool) {
  const int64_t width = PanelWidth<T>(), cols = parts[0].cols.size();
  int64_t depth = 0;
  for (const MatrixViewOf<T>& part : parts) depth += part.rows.size();
  pool.ParallelFor(CeilDiv(cols, width), depth * width, [&](int64_t begin, int64_t end) {
    int64_t row = 0;
    for (const MatrixViewOf<T>& part : parts) {
      PackPanels(part, {begin * width, std::min(end * width, cols)}, row, depth, packed);
      row += part.rows.size();
    }
  });
}

void UnpackMatrix(const Panels& panels, const Axis& rows, const Axis& cols, float* b) {
  const float* from = panels.data;
  for (int64_t first = 0; first < cols.size(); first += panels.width) {
    const int64_t count = std::min(panels.width, cols.size() - first);
    for (int64_t i = 0; i < rows.size(); ++i, from += RoundUp(count, panels.lanes)) {
      for (int64_t j = 0; j < count; ++j) b[i * rows.stride() + (first + j) * cols.stride()] = from[j];
    }
  }
}

int64_t CacheFloats() {
  static const int64_t kFloats = [] {
    // Virtual machines may report no size, or that of a shared cache. Half is left for the other operand and the
    // result.
    constexpr int64_t kUsualBytes = 512 << 10, kLeastBytes = 256 << 10, kMostBytes = 2 << 20;
    const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
    return std::clamp(bytes > 0 ? bytes : kUsualBytes, kLeastBytes, kMostBytes) / 2 / int64_t{sizeof(float)};
  }();
  return kFloats;
}

template <typename T>
void Gemm(const ProductOf<T>& p, Range rows, Range cols) {
  if (rows.size() <= 0 || cols.size() <= 0) return;
  if (IsOneLongRow(p, cols)) return MultiplyOneRow(p, cols);
  if (BothAlongDepth(p)) {
    if (rows.size() <= kTileRows || cols.size() <= kFewCols) return MultiplyByDots(p, rows, cols);
    if (rows.size() <= kTallRows && cols.size() >= 2 * rows.size()) return MultiplySwapped(p, rows, cols);
  }
  const bool fits = p.depth() * cols.size() <= 2 * CacheElements<T>();
  if (!p.packed_b && fits && rows.size() > kTallRows && cols.size() > PanelWidth<T>() && p.b.cols.even())
    return PackAndMultiply(p, rows, cols);
  BlockedProduct<T>(p, rows, cols).Run();
}

template <typename T>
void Gemm(const ProductOf<T>& p) {
  Gemm(p, {0, p.rows()}, {0, p.cols()});
}

template <typename T>
void Gemm(const ProductOf<T>& p, ThreadPool& pool) {
  if (p.rows() == 0 || p.cols() == 0) return;
  if (IsThin(p)) {
    const double work = static_cast<double>(p.rows() + kFetch) * static_cast<double>(p.depth() * p.cols());
    if (work < 2 * kLeastShare) return MultiplyThin(p, {0, p.cols()});
    const int64_t lanes = BestGemmKernels<T>().lanes;
    const int tasks = UsefulThreads(work, pool.size());
    if (p.cols() >= 2 * lanes * tasks) {
      return pool.Run(tasks, [&](int task) { MultiplyThin(p, Range{0, p.cols()}.Part(task, tasks, lanes)); });
    }
  }
  // Threads take whole tiles, unless there are too few of those to share evenly.
  const int64_t rows = p.rows(), unit = rows >= 8 * kTileRows ? kTileRows : 2;
  Grid(CeilDiv(rows, unit), unit, p.depth(), p.cols(), pool.size()).Run(pool, [&](Range units, Range cols) {
    Gemm(p, {units.begin * unit, std::min(units.end * unit, rows)}, cols);
  });
}

#define SLUICE_INSTANTIATE(T)                                        \
  template void Gemm(const ProductOf<T>&, ThreadPool&);              \
  template void Gemm(const ProductOf<T>&);                           \
  template void Gemm(const ProductOf<T>&, Range, Range);             \
  template int64_t PanelWidth<T>();                                  \
  template int64_t PackedSize<T>(int64_t, int64_t);                  \
  template void PackMatrix(const MatrixViewOf<T>&, T*, ThreadPool&); \
  template void PackMatrix(const MatrixViewOf<T>&, T*);              \
  template void PackStacked<T>(std::span<const MatrixViewOf<T>>, T*, ThreadPool&)
SLUICE_INSTANTIATE(float);
SLUICE_INSTANTIATE(double);

}  // namespace sluice::internal
