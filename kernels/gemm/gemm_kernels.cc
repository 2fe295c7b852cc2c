#include "kernels/gemm/gemm_kernels.h"

#include <algorithm>

#include "core/simd.h"
#include "kernels/vector/gates.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm/gemm_kernels.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE {
namespace {

// Six rows of sums, one row of B and one element of A fill the registers: 32 with AVX-512 and NEON, otherwise 16.
constexpr int kPanelVectors = (HWY_ARCH_ARM_A64 || kLanes == 16) ? 4 : 2;

// Where a tile prefetches: one cache line for each step along the depth, or two if there are few tiles to share the
// job.
template <typename T>
struct Lookahead {
  const T* next;
  int64_t stride;
  const T* second = nullptr;
};

template <int kRows, int kVectors, typename Function>
HWY_INLINE void ForTile(const Function& function) {
  SLUICE_UNROLL for (int i = 0; i < kRows; ++i) { SLUICE_UNROLL for (int j = 0; j < kVectors; ++j) function(i, j); }
}

#define SLUICE_TILE_LAMBDA [&](int i, int j) SLUICE_INLINE_LAMBDA

template <int kRows, int kVectors, typename T>
HWY_INLINE void FinishTile(const PanelProduct<T>& p, int64_t row, VectorOf<T> (&sums)[kRows][kVectors]) {
  const auto width = [last = p.cols - (kVectors - 1) * kLanesOf<T>](int j) {
    return j == kVectors - 1 ? last : kLanesOf<T>;
  };
  const int64_t* offsets = Pinned(p.c_rows + row);
  if (p.epilogue.scale || p.epilogue.bias) {
    SLUICE_UNROLL for (int j = 0; j < kVectors; ++j) {
      const Affine affine(p.epilogue, j * kLanesOf<T>, width(j));
      SLUICE_UNROLL for (int i = 0; i < kRows; ++i) sums[i][j] = affine(sums[i][j]);
    }
  }
  if (const T* addend = p.epilogue.addend) {
    SLUICE_UNROLL for (int i = 0; i < kRows; ++i) {
      const T* from = Pinned(addend + offsets[i]);
      SLUICE_UNROLL for (int j = 0; j < kVectors; ++j) sums[i][j] =
          hn::Add(sums[i][j], Load(from + j * kLanesOf<T>, width(j)));
    }
  }
  const Activation& activation = p.epilogue.activation;
  if (activation.clamps()) {
    const VectorOf<T> floor = Splat<T>(activation.floor), ceiling = Splat<T>(activation.ceiling);
    ForTile<kRows, kVectors>(SLUICE_TILE_LAMBDA { sums[i][j] = Clamped(sums[i][j], floor, ceiling); });
  } else if (activation.leaks()) {
    const VectorOf<T> slope = Splat<T>(activation.negative_slope);
    ForTile<kRows, kVectors>(SLUICE_TILE_LAMBDA { sums[i][j] = Leak(sums[i][j], slope); });
  }
  T* c = p.c;
  SLUICE_UNROLL for (int i = 0; i < kRows; ++i) {
    T* to = Pinned(c + offsets[i]);
    SLUICE_UNROLL for (int j = 0; j < kVectors; ++j) Store(sums[i][j], to + j * kLanesOf<T>, width(j));
  }
}

template <int kRows, int kVectors, typename T>
HWY_NOINLINE void MultiplyTile(const PanelProduct<T>& p, int64_t row, Lookahead<T> ahead) {
  VectorOf<T> sums[kRows][kVectors];
  const T *a[kRows], *first_needed = p.epilogue.addend ? p.epilogue.addend : p.c;
  ForTile<kRows, kVectors>(SLUICE_TILE_LAMBDA { sums[i][j] = Splat<T>(0); });
  SLUICE_UNROLL for (int i = 0; i < kRows; ++i) {
    a[i] = p.a + p.a_rows[row + i];
    // The epilogue would otherwise wait for each of these lines in turn.
    const T* c = Pinned(first_needed + p.c_rows[row + i]);
    SLUICE_UNROLL for (int64_t j = 0; j < kVectors * kLanesOf<T>; j += kLineOf<T>) __builtin_prefetch(c + j);
  }

  const T* b = p.b;
  const int64_t b_stride = p.b_stride;
  const auto step = [&](int64_t a_col) SLUICE_INLINE_LAMBDA {
    VectorOf<T> b_row[kVectors];
    SLUICE_UNROLL for (int j = 0; j < kVectors; ++j) b_row[j] = Load(b + j * kLanesOf<T>);
    ForTile<kRows, kVectors>(
        SLUICE_TILE_LAMBDA { sums[i][j] = hn::MulAdd(Splat<T>(a[i][a_col]), b_row[j], sums[i][j]); });
    b += b_stride;
  };
  const int64_t *col = p.a_cols, *const end = col + p.depth;
  if (kRows <= 4 && ahead.second) {
    for (; col != end; ++col, ahead.next += ahead.stride, ahead.second += ahead.stride) {
      __builtin_prefetch(ahead.next, 0, 2);
      __builtin_prefetch(ahead.second, 0, 2);
      step(*col);
    }
  } else if (kRows <= 6 && ahead.next) {  // Taller tiles have no registers left for it.
    for (; col != end; ++col, ahead.next += ahead.stride) {
      __builtin_prefetch(ahead.next, 0, 2);
      step(*col);
    }
  } else {
    _Pragma("GCC unroll 2") for (; col != end; ++col) step(*col);
  }
  FinishTile(p, row, sums);
}

// One row has too few sums to hide the latency of an addition, so successive steps along the depth take turns with
// several sets of them.
template <int kVectors, typename T>
HWY_NOINLINE void MultiplyRow(const PanelProduct<T>& p, int64_t row) {
  constexpr int kSets = kVectors <= 2 ? 4 : 2;
  constexpr int64_t kAhead = 4096 / sizeof(T);  // The hardware's own prefetching stops at the end of each page.
  VectorOf<T> sums[kSets][kVectors], total[1][kVectors];
  ForTile<kSets, kVectors>(SLUICE_TILE_LAMBDA { sums[i][j] = Splat<T>(0); });
  const T *a = p.a + p.a_rows[row], *b = p.b;
  const int64_t *col = p.a_cols, *const end = col + p.depth, b_stride = p.b_stride;
  const auto step = SLUICE_TILE_LAMBDA {
    sums[i][j] = hn::MulAdd(Splat<T>(a[col[i]]), Load(b + i * b_stride + j * kLanesOf<T>), sums[i][j]);
  };
  for (; end - col >= kSets; col += kSets, b += kSets * b_stride) {
    SLUICE_UNROLL for (int64_t at = 0; at < kSets * kVectors * kLanesOf<T>; at += kLineOf<T>)
        __builtin_prefetch(b + kAhead + at, 0, 2);
    ForTile<kSets, kVectors>(step);
  }
  for (; col != end; ++col, b += b_stride) ForTile<1, kVectors>(step);
  ForTile<kSets, kVectors>(
      SLUICE_TILE_LAMBDA { total[0][j] = i == 0 ? sums[0][j] : hn::Add(total[0][j], sums[i][j]); });
  FinishTile(p, row, total);
}

template <int kVectors, typename T>
void MultiplyPanelOf(const PanelProduct<T>& p) {
  const T* const* run = p.runs_ahead.data();
  const auto ahead = [&] { return Lookahead<T>{*run ? *run++ : nullptr, p.ahead_stride}; };
  const auto ahead_twice = [&] {
    Lookahead<T> both = ahead();
    if (p.rows < 16) both.second = ahead().next;
    return both;
  };
  int64_t row = 0;
  if constexpr (kVectors * 2 <= kPanelVectors) {  // A narrow tile needs more rows to hide the latency of an addition.
    for (; row + 8 <= p.rows; row += 8) MultiplyTile<8, kVectors>(p, row, {});
  }
  // Tiles of four finish the job where sixes would leave one or two rows, or too few tiles to prefetch.
  const int64_t left = p.rows - row;
  const bool too_few = kPanelVectors * kLanesOf<T> > kLineOf<T> && (left == 16 || left == 12);
  const int64_t sixes = too_few ? 0 : left / 6 - (left > 6 && (left % 6 == 1 || left % 6 == 2));
  for (int64_t i = 0; i < sixes; ++i, row += 6) MultiplyTile<6, kVectors>(p, row, ahead());
  for (; row + 4 <= p.rows; row += 4) MultiplyTile<4, kVectors>(p, row, ahead_twice());
  switch (p.rows - row) {
    case 3: return MultiplyTile<3, kVectors>(p, row, ahead_twice());
    case 2: return MultiplyTile<2, kVectors>(p, row, ahead());
    case 1: return MultiplyRow<kVectors>(p, row);
    default: return;
  }
}

template <typename T>
void MultiplyByWidth(const PanelProduct<T>& p) {
  if (p.cols <= kLanesOf<T>) return MultiplyPanelOf<1>(p);
  if (p.cols <= 2 * kLanesOf<T>) return MultiplyPanelOf<2>(p);
  if (p.cols <= 3 * kLanesOf<T>) return MultiplyPanelOf<std::min(3, kPanelVectors)>(p);
  MultiplyPanelOf<kPanelVectors>(p);
}

template <typename T>
void MultiplyPanel(const PanelProduct<T>& p) {
  MultiplyByWidth(p);
  GateIfAsked(p.epilogue.activation, p.c, std::span(p.c_rows, p.rows), p.cols);
}

template <int kRows, int kCols, typename T>
HWY_NOINLINE void DotTile(const T* a, int64_t a_stride, const T* b, int64_t b_stride, int64_t depth, T* out,
                          int64_t out_stride) {
  VectorOf<T> sums[kRows][kCols];
  ForTile<kRows, kCols>(SLUICE_TILE_LAMBDA { sums[i][j] = Splat<T>(0); });
  const auto step = [&](int64_t k, int64_t count) SLUICE_INLINE_LAMBDA {
    ForTile<kRows, kCols>(SLUICE_TILE_LAMBDA {
      sums[i][j] = hn::MulAdd(Load(a + i * a_stride + k, count), Load(b + j * b_stride + k, count), sums[i][j]);
    });
  };
  int64_t k = 0;
  if constexpr (kRows * kCols == 1) {  // One sum would wait for its own additions.
    constexpr int64_t kStep = kLanesOf<T>;
    VectorOf<T> sets[4][1];
    ForTile<4, 1>(SLUICE_TILE_LAMBDA { sets[i][j] = Splat<T>(0); });
    for (; k + 4 * kStep <= depth; k += 4 * kStep) {
      ForTile<4, 1>(SLUICE_TILE_LAMBDA {
        sets[i][j] = hn::MulAdd(Load(a + k + i * kStep), Load(b + k + i * kStep), sets[i][j]);
      });
    }
    sums[0][0] = (sets[0][0] + sets[1][0]) + (sets[2][0] + sets[3][0]);
  }
  for (; k + kLanesOf<T> <= depth; k += kLanesOf<T>) step(k, kLanesOf<T>);
  if (k < depth) step(k, depth - k);
  ForTile<kRows, kCols>(SLUICE_TILE_LAMBDA { out[i * out_stride + j] = Total(sums[i][j]); });
}

template <int kRows, typename T>
void DotRows(const T* a, int64_t a_stride, const T* b, int64_t b_stride, int64_t b_count, int64_t depth, T* sums) {
  int64_t j = 0;
  for (; j + 2 <= b_count; j += 2) DotTile<kRows, 2>(a, a_stride, b + j * b_stride, b_stride, depth, sums + j, b_count);
  if (j < b_count) DotTile<kRows, 1>(a, a_stride, b + j * b_stride, b_stride, depth, sums + j, b_count);
}

template <typename T>
void Dots(const T* a, int64_t a_stride, int64_t a_count, const T* b, int64_t b_stride, int64_t b_count, int64_t depth,
          T* sums) {
  int64_t i = 0;
  for (; i + 4 <= a_count; i += 4)
    DotRows<4>(a + i * a_stride, a_stride, b, b_stride, b_count, depth, sums + i * b_count);
  for (; i < a_count; ++i) DotRows<1>(a + i * a_stride, a_stride, b, b_stride, b_count, depth, sums + i * b_count);
}

template <typename T>
void CopyRows(const T* from, const int64_t* rows, int64_t count, int64_t width, T* to, int64_t to_stride) {
  for (int64_t i = 0; i < count; ++i, to += to_stride) {
    const T* row = from + rows[i];
    for (int64_t j = 0; j < width; j += kLanesOf<T>) Store(Load(row + j, width - j), to + j);
  }
}

// Transposes four rows a vector at a time. Each 128-bit block of the result is four floats of one output row.
// Returns the number of columns done.
HWY_INLINE int64_t TransposeFourRows([[maybe_unused]] const float* from, [[maybe_unused]] const int64_t* rows,
                                     [[maybe_unused]] int64_t width, [[maybe_unused]] float* to,
                                     [[maybe_unused]] int64_t to_stride) {
  int64_t j = 0;
#if HWY_TARGET != HWY_SCALAR
  const hn::CappedTag<float, 8> d;
  constexpr int64_t kStep = hn::MaxLanes(d);
  const float *r0 = from + rows[0], *r1 = from + rows[1], *r2 = from + rows[2], *r3 = from + rows[3];
  for (; j + kStep <= width; j += kStep) {
    const auto v0 = hn::LoadU(d, r0 + j), v1 = hn::LoadU(d, r1 + j), v2 = hn::LoadU(d, r2 + j),
               v3 = hn::LoadU(d, r3 + j);
    const auto low02 = hn::InterleaveLower(d, v0, v2), high02 = hn::InterleaveUpper(d, v0, v2);
    const auto low13 = hn::InterleaveLower(d, v1, v3), high13 = hn::InterleaveUpper(d, v1, v3);
    const decltype(v0) columns[] = {hn::InterleaveLower(d, low02, low13), hn::InterleaveUpper(d, low02, low13),
                                    hn::InterleaveLower(d, high02, high13), hn::InterleaveUpper(d, high02, high13)};
    SLUICE_UNROLL for (int n = 0; n < 4; ++n) {
#if HWY_CAP_GE256
      const hn::Half<decltype(d)> half;
      hn::StoreU(hn::LowerHalf(half, columns[n]), half, to + (j + n) * to_stride);
      hn::StoreU(hn::UpperHalf(half, columns[n]), half, to + (j + n + 4) * to_stride);
#else
      hn::StoreU(columns[n], d, to + (j + n) * to_stride);
#endif
    }
  }
#endif
  return j;
}

template <typename T>
void Transpose(const T* from, const int64_t* rows, int64_t count, int64_t width, T* to, int64_t to_stride) {
  constexpr int64_t kStrip = 64;  // Few enough output rows to stay in the first-level cache until they are full.
  for (int64_t begin = 0; begin < width; begin += kStrip, from += kStrip, to += kStrip * to_stride) {
    const int64_t strip = std::min(kStrip, width - begin);
    for (int64_t i = 0; i < count; i += 4) {
      const int64_t height = std::min<int64_t>(4, count - i);
      int64_t j = 0;
      if constexpr (std::is_same_v<T, float>)
        j = height == 4 ? TransposeFourRows(from, rows + i, strip, to + i, to_stride) : 0;
      for (; j < strip; ++j) {
        for (int64_t n = i; n < i + height; ++n) to[j * to_stride + n] = from[rows[n] + j];
      }
    }
  }
}

template <typename T>
void Finish(const T* sums, int64_t count, const EpilogueOf<T>& epilogue, T* output) {
  const Activator<T> activate(epilogue.activation);
  for (int64_t j = 0; j < count; j += kLanesOf<T>) {
    VectorOf<T> v = Affine(epilogue, j, count - j)(Load(sums + j, count - j));
    if (epilogue.addend) v = hn::Add(v, Load(epilogue.addend + j, count - j));
    Store(activate(v), output + j, count - j);
  }
  GateIfAsked(epilogue.activation, output, std::array{int64_t{0}}, count);
}

template <typename T>
constexpr GemmKernels<T> kKernels = {.lanes = kLanesOf<T>,
                                     .panel_width = kPanelVectors * kLanesOf<T>,
                                     .max_depth = kLanes == 16 ? 512 : 320,
                                     .multiply = MultiplyPanel<T>,
                                     .dots = Dots<T>,
                                     .copy_rows = CopyRows<T>,
                                     .transpose = Transpose<T>,
                                     .finish = Finish<T>};

}  // namespace

const GemmKernels<float>* FloatKernels() { return &kKernels<float>; }
const GemmKernels<double>* DoubleKernels() { return &kKernels<double>; }

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::internal {

HWY_EXPORT(FloatKernels);
HWY_EXPORT(DoubleKernels);

template <>
const GemmKernels<float>& BestGemmKernels<float>() {
  return *HWY_DYNAMIC_DISPATCH(FloatKernels)();
}
template <>
const GemmKernels<double>& BestGemmKernels<double>() {
  return *HWY_DYNAMIC_DISPATCH(DoubleKernels)();
}

}  // namespace sluice::internal
#endif
