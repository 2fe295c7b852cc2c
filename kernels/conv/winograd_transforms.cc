#include "kernels/conv/winograd_transforms.h"

#include <algorithm>

#include "kernels/vector/simd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/winograd_transforms.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE {
namespace {

// Polynomials are evaluated at 0, a, -a, b, -b and infinity. With ab = 1 the transforms lose a multiplication, and with
// both near 1 they lose fewer bits than at the usual 1 and 2.
constexpr float kA = 2.0F / 3, kB = 1.5F, kA2 = kA * kA, kB2 = kB * kB;

HWY_INLINE Vector Fma(float factor, Vector v, Vector addend) { return hn::MulAdd(Splat(factor), v, addend); }

// Each of these is one dimension of a transform, from kFrom vectors to kTo.
struct InputLine {
  static constexpr int kFrom = kTileSide, kTo = kTileSide;
  static HWY_INLINE void Apply(const Vector* d, Vector* v) {
    const Vector even_a = Fma(-kB2, d[2], d[4]), odd_a = Fma(-kB2, d[1], d[3]);
    const Vector even_b = Fma(-kA2, d[2], d[4]), odd_b = Fma(-kA2, d[1], d[3]);
    v[0] = Fma(-kA2 - kB2, d[2], hn::Add(d[0], d[4]));
    v[1] = Fma(kA, odd_a, even_a), v[2] = Fma(-kA, odd_a, even_a);
    v[3] = Fma(kB, odd_b, even_b), v[4] = Fma(-kB, odd_b, even_b);
    v[5] = Fma(-kA2 - kB2, d[3], hn::Add(d[1], d[5]));
  }
};

// The values of a polynomial with kCount coefficients, at the six points.
template <int kCount>
struct Evaluate {
  static constexpr int kFrom = kCount, kTo = kTileSide;
  static HWY_INLINE void AtPair(float x, const Vector* c, Vector* v) {
    Vector even = c[(kCount - 1) & ~1], odd = c[(kCount - 2) | 1];
    SLUICE_UNROLL for (int i = ((kCount - 1) & ~1) - 2; i >= 0; i -= 2) even = Fma(x * x, even, c[i]);
    SLUICE_UNROLL for (int i = ((kCount - 2) | 1) - 2; i >= 0; i -= 2) odd = Fma(x * x, odd, c[i]);
    v[0] = Fma(x, odd, even), v[1] = Fma(-x, odd, even);
  }
  static HWY_INLINE void Apply(const Vector* c, Vector* v) {
    v[0] = c[0], v[5] = c[kCount - 1];
    AtPair(kA, c, v + 1);
    AtPair(kB, c, v + 3);
  }
};

// The adjoint of Evaluate: sums weighted by each power of the points.
template <int kCount>
struct Moments {
  static constexpr int kFrom = kTileSide, kTo = kCount;
  static HWY_INLINE void Apply(const Vector* v, Vector* m) {
    const Vector a[] = {hn::Add(v[1], v[2]), hn::Sub(v[1], v[2])}, b[] = {hn::Add(v[3], v[4]), hn::Sub(v[3], v[4])};
    m[0] = hn::Add(v[0], hn::Add(a[0], b[0]));
    float a_power = kA, b_power = kB;
    SLUICE_UNROLL for (int i = 1; i < kCount; ++i, a_power *= kA, b_power *= kB) {
      m[i] = Fma(a_power, a[i % 2], i == kCount - 1 ? Fma(b_power, b[i % 2], v[5]) : hn::Mul(Splat(b_power), b[i % 2]));
    }
  }
};

// Transforms down the columns and then along the rows, from `read(i, j)` to `write(i, j, vector)`. It reads a
// column at a time, and writes a row at a time.
template <typename Line, typename Read, typename Write>
HWY_INLINE void Transform(const Read& read, const Write& write) {
  Vector half[Line::kTo][Line::kFrom], from[Line::kFrom], to[Line::kTo];
  SLUICE_UNROLL for (int j = 0; j < Line::kFrom; ++j) {
    SLUICE_UNROLL for (int i = 0; i < Line::kFrom; ++i) from[i] = read(i, j);
    Line::Apply(from, to);
    SLUICE_UNROLL for (int i = 0; i < Line::kTo; ++i) half[i][j] = to[i];
  }
  SLUICE_UNROLL for (int i = 0; i < Line::kTo; ++i) {
    Line::Apply(half[i], to);
    SLUICE_UNROLL for (int j = 0; j < Line::kTo; ++j) write(i, j, to[j]);
  }
}

// Steps through tiles without dividing for each.
class TileCursor {
 public:
  TileCursor(const ConvShape& s, int64_t tile) : tiling_(s) {
    x = tile % tiling_.across * tiling_.step;
    y = tile / tiling_.across % tiling_.down * tiling_.step;
    image = tile / tiling_.across / tiling_.down;
  }
  void Next() {
    if ((x += tiling_.step) < tiling_.across * tiling_.step) return;
    x = 0;
    if ((y += tiling_.step) == tiling_.down * tiling_.step) y = 0, ++image;
  }

  int64_t image, y, x;  // Of the tile's first output.

 private:
  Tiling tiling_;
};

// Bit i is set if `first + i` is in [0, size), for the indices of a tile.
HWY_INLINE unsigned Inside(int64_t first, int64_t size) {
  const auto below = [](int64_t i) { return (1U << std::clamp<int64_t>(i, 0, kTileSide)) - 1; };
  return below(size - first) & ~below(-first);
}

struct Images {
  const float* data;
  int64_t height, width, channels;
  int64_t top, left;  // Padding.
};

template <typename Line>
HWY_NOINLINE void FromImages(const ConvShape& s, const Images images, Range tiles, const PointMatrices to) {
  constexpr int kSide = Line::kFrom;
  const int64_t channels = images.channels, row = images.width * channels;
  TileCursor tile(s, tiles.begin);
  for (int64_t t = 0; t < tiles.size(); ++t, tile.Next()) {
    const int64_t y = tile.y - images.top, x = tile.x - images.left;
    const int64_t corner = (tile.image * images.height + y) * row + x * channels;
    const unsigned rows_inside = Inside(y, images.height), cols_inside = Inside(x, images.width);
    const bool inside = (~(rows_inside & cols_inside) & ((1U << kSide) - 1)) == 0;
    for (int64_t c = 0; c < channels; c += kLanes) {
      float* out = to.data + t * to.row_stride + c;
      const auto write = [&](int, int, Vector v)
                             SLUICE_INLINE_LAMBDA { Store(v, out), out = Pinned(out + to.point_stride); };
      const float *column = images.data + (corner + c), *in = column;
      const auto next = [&](int i) SLUICE_INLINE_LAMBDA {
        const float* at = in;
        in = i + 1 < kSide ? Pinned(in + row) : column = Pinned(column + channels);
        return at;
      };
      if (inside && c + kLanes <= channels) {
        Transform<Line>([&](int i, int) SLUICE_INLINE_LAMBDA { return Load(next(i)); }, write);
      } else {
        const auto read = [&](int i, int j) SLUICE_INLINE_LAMBDA {
          const float* at = next(i);
          return (rows_inside >> i & 1) && (cols_inside >> j & 1) ? Load(at, channels - c) : Splat(0);
        };
        Transform<Line>(read, write);
      }
    }
  }
}

void Input(const ConvShape& s, const float* input, Range tiles, const PointMatrices& to) {
  FromImages<InputLine>(s, {input, s.y.input, s.x.input, s.in_channels, s.y.padding, s.x.padding}, tiles, to);
}

void OutputGrad(const ConvShape& s, const float* output_grad, Range tiles, const PointMatrices& to) {
  const Images images{output_grad, s.y.output, s.x.output, s.out_channels, 0, 0};
  (s.x.taps == 3 ? FromImages<Evaluate<4>> : FromImages<Evaluate<2>>)(s, images, tiles, to);
}

template <int kSide>
HWY_NOINLINE void ToImages(const ConvShape& s, const PointMatrices from, Range tiles, Range channels,
                           const ImageView output, const Epilogue epilogue) {
  const Activator activate(epilogue.activation);
  TileCursor tile(s, tiles.begin);
  for (int64_t t = 0; t < tiles.size(); ++t, tile.Next()) {
    const int64_t height = std::min<int64_t>(kSide, s.y.output - tile.y);
    const int64_t width = std::min<int64_t>(kSide, s.x.output - tile.x);
    const int64_t corner = tile.image * output.image + tile.y * output.y + tile.x * output.x;
    for (int64_t c = channels.begin; c < channels.end; c += kLanes) {
      const int64_t count = channels.end - c;
      const float *column = from.data + t * from.row_stride + (c - channels.begin), *in = column;
      const auto read = [&](int i, int) SLUICE_INLINE_LAMBDA {
        const Vector v = Load(in);
        in = i + 1 < kTileSide ? Pinned(in + kTileSide * from.point_stride)
                               : column = Pinned(column + from.point_stride);
        return v;
      };
      const Affine affine(epilogue, c, count);
      Vector sums[kSide][kSide];
      Transform<Moments<kSide>>(read, [&](int i, int j, Vector v) SLUICE_INLINE_LAMBDA { sums[i][j] = affine(v); });
      for (int64_t i = 0; i < height; ++i) {
        int64_t offset = corner + i * output.y + c;
        const auto write = [&](int64_t j, int64_t lanes) SLUICE_INLINE_LAMBDA {
          const Vector v = epilogue.addend ? hn::Add(sums[i][j], Load(epilogue.addend + offset, lanes)) : sums[i][j];
          Store(activate(v), output.data + offset, lanes);
          offset += output.x;
        };
        if (width == kSide && count >= kLanes) {
          SLUICE_UNROLL for (int j = 0; j < kSide; ++j) write(j, kLanes);
        } else {
          for (int64_t j = 0; j < width; ++j) write(j, count);
        }
      }
    }
  }
}

void Output(const ConvShape& s, const PointMatrices& from, Range tiles, Range channels, const ImageView& output,
            const Epilogue& epilogue) {
  (s.x.taps == 3 ? ToImages<4> : ToImages<2>)(s, from, tiles, channels, output, epilogue);
}

// Lagrange's denominators, which the filter carries so that the other transforms need not.
HWY_INLINE Vector Normalized(int i, int j, Vector v) {
  constexpr float kOverA = 1 / (2 * kA2 * (kA2 - kB2)), kOverB = 1 / (2 * kB2 * (kB2 - kA2));
  constexpr float kFactors[] = {1, kOverA, kOverA, kOverB, kOverB, 1};
  return hn::Mul(Splat(kFactors[i] * kFactors[j]), v);
}

template <typename Line>
HWY_NOINLINE void TransformElements(const float* from, int64_t size, Range part, float* to) {
  constexpr bool kForward = Line::kTo == kTileSide;
  for (int64_t e = part.begin; e < part.end; e += kLanes) {
    Vector in[Line::kFrom][Line::kFrom], out[Line::kTo][Line::kTo];
    for (int n = 0, i = 0; i < Line::kFrom; ++i) {
      for (int j = 0; j < Line::kFrom; ++j, ++n) {
        const Vector v = Load(from + n * size + e, part.end - e);
        in[i][j] = kForward ? v : Normalized(i, j, v);
      }
    }
    Transform<Line>([&](int i, int j) SLUICE_INLINE_LAMBDA { return in[i][j]; },
                    [&](int i, int j, Vector v)
                        SLUICE_INLINE_LAMBDA { out[i][j] = kForward ? Normalized(i, j, v) : v; });
    _Pragma("GCC unroll 1") for (int n = 0; n < Line::kTo * Line::kTo; ++n) {
      Store(out[n / Line::kTo][n % Line::kTo], to + n * size + e, part.end - e);
    }
  }
}

void Filter(int64_t taps, const float* from, int64_t size, Range part, float* to) {
  (taps == 3 ? TransformElements<Evaluate<3>> : TransformElements<Evaluate<5>>)(from, size, part, to);
}

void FilterGrad(int64_t taps, const float* from, int64_t size, Range part, float* to) {
  (taps == 3 ? TransformElements<Moments<3>> : TransformElements<Moments<5>>)(from, size, part, to);
}

}  // namespace

const WinogradTransforms* Transforms() {
  static constexpr WinogradTransforms kTransforms = {Input, Output, OutputGrad, Filter, FilterGrad};
  return &kTransforms;
}

}  // namespace sluice::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::internal {

HWY_EXPORT(Transforms);
const WinogradTransforms& BestWinogradTransforms() { return *HWY_DYNAMIC_DISPATCH(Transforms)(); }

}  // namespace sluice::internal
#endif
