#include "kernels/conv/winograd_transforms.h"

#include <algorithm>
#include <cmath>

#include "core/simd.h"
#include "kernels/vector/gates.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/winograd_transforms.cc"
#include <hwy/foreach_target.h>

#include "kernels/vector/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sluice::internal::HWY_NAMESPACE {
namespace {

// Each of these is one dimension of a transform, from kFrom vectors to kTo. Three taps take four points. Five are
// split into three and two, and the last two take three more points, by F(2, 2).
constexpr int PointsFor(int taps) { return taps == 3 ? 4 : 7; }

template <int kTaps>
struct InputLine {
  static constexpr int kFrom = kTaps + 1, kTo = PointsFor(kTaps);
  static HWY_INLINE void Apply(const Vector* d, Vector* v) {
    v[0] = hn::Sub(d[0], d[2]);
    v[1] = hn::Add(d[1], d[2]);
    v[2] = hn::Sub(d[2], d[1]);
    v[3] = hn::Sub(d[1], d[3]);
    if constexpr (kTaps == 5) {
      v[4] = hn::Sub(d[3], d[4]);
      v[5] = d[4];
      v[6] = hn::Sub(d[4], d[5]);
    }
  }
};

template <int kTaps>
struct FilterLine {
  static constexpr int kFrom = kTaps, kTo = PointsFor(kTaps);
  static HWY_INLINE void Apply(const Vector* g, Vector* v) {
    const Vector ends = hn::Add(g[0], g[2]);
    v[0] = g[0];
    v[1] = hn::Mul(hn::Add(ends, g[1]), Splat(0.5F));
    v[2] = hn::Mul(hn::Sub(ends, g[1]), Splat(0.5F));
    v[3] = g[2];
    if constexpr (kTaps == 5) {
      v[4] = g[3];
      v[5] = hn::Add(g[3], g[4]);
      v[6] = g[4];
    }
  }
};

// The first output uses no point that holds the last input, and the second none that holds the first.
template <int kTaps>
struct OutputLine {
  static constexpr int kFrom = PointsFor(kTaps), kTo = kTileSide;
  static HWY_INLINE void Apply(const Vector* m, Vector* y) {
    y[0] = hn::Add(m[0], hn::Add(m[1], m[2]));
    y[1] = hn::Sub(hn::Sub(m[1], m[2]), m[3]);
    if constexpr (kTaps == 5) {
      y[0] = hn::Add(y[0], hn::Add(m[4], m[5]));
      y[1] = hn::Add(y[1], hn::Sub(m[5], m[6]));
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

struct Pixel {
  int64_t image, y, x;
};

// Steps through tiles without dividing for each. It is at a tile's first output.
class TileCursor : public Pixel {
 public:
  TileCursor(const ConvShape& s, int64_t tile) : tiling_(s) {
    x = tile % tiling_.across * kTileSide;
    y = tile / tiling_.across % tiling_.down * kTileSide;
    image = tile / tiling_.across / tiling_.down;
  }
  void Next() {
    x += kTileSide;
    if (x < tiling_.across * kTileSide) return;
    x = 0;
    y += kTileSide;
    if (y < tiling_.down * kTileSide) return;
    y = 0;
    ++image;
  }

 private:
  Tiling tiling_;
};

// Bit i is set if `first + i` is in [0, size), for i < count.
HWY_INLINE unsigned Inside(int64_t first, int64_t size, int count) {
  const auto below = [&](int64_t i) { return (1U << std::clamp<int64_t>(i, 0, count)) - 1; };
  return below(size - first) & ~below(-first);
}

template <int kTaps>
HWY_NOINLINE void FromImages(const ConvShape s, const float* input, Range tiles, const PointMatrices to) {
  using Line = InputLine<kTaps>;
  constexpr int kSide = Line::kFrom;
  const int64_t channels = s.in_channels, row = s.x.input * channels;
  TileCursor tile(s, tiles.begin);
  for (int64_t t = 0; t < tiles.size(); ++t, tile.Next()) {
    const int64_t y = s.y.Input(tile.y), x = s.x.Input(tile.x);
    const int64_t corner = (tile.image * s.y.input + y) * row + x * channels;
    const unsigned rows_inside = Inside(y, s.y.input, kSide), cols_inside = Inside(x, s.x.input, kSide);
    const bool inside = (rows_inside & cols_inside) == (1U << kSide) - 1;
    for (int64_t c = 0; c < channels; c += kLanes) {
      float* out = to.data + t * to.row_stride + c;
      const auto write = [&](int, int, Vector v) SLUICE_INLINE_LAMBDA {
        Store(v, out);
        out = Pinned(out + to.point_stride);
      };
      const float *column = input + (corner + c), *in = column;
      const auto next = [&](int i) SLUICE_INLINE_LAMBDA {
        const float* at = in;
        if (i + 1 == kSide) column = Pinned(column + channels);
        in = i + 1 == kSide ? column : Pinned(in + row);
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

void Input(const ConvOperands& conv, Range tiles, const PointMatrices& to) {
  if (conv.shape.x.taps == 3) return FromImages<3>(conv.shape, conv.input, tiles, to);
  FromImages<5>(conv.shape, conv.input, tiles, to);
}

// One output, by the definition. Padding is multiplied as zeros are, which is what the direct method does.
float SumDirectly(const ConvOperands& conv, Pixel at, int64_t channel) {
  const ConvShape& s = conv.shape;
  const FilterView& f = conv.filter.plain;
  float sum = 0;
  for (int64_t tap = 0; tap < s.y.taps * s.x.taps; ++tap) {
    const int64_t i = tap / s.x.taps, j = tap % s.x.taps, y = s.y.Input(at.y, i), x = s.x.Input(at.x, j);
    const bool inside = y >= 0 && y < s.y.input && x >= 0 && x < s.x.input;
    const int64_t pixel = ((at.image * s.y.input + y) * s.x.input + x) * s.in_channels;
    const float* weights = f.data + (i * f.y + j * f.x + channel * f.out);
    for (int64_t c = 0; c < s.in_channels; ++c) {
      sum += (inside ? conv.input[pixel + c] : 0.0F) * weights[c * f.in];
      if (std::isnan(sum)) return sum;  // So a network that has diverged doesn't also crawl.
    }
  }
  return sum;
}

// `sums` has a vector for each output of the tile.
HWY_NOINLINE void RedoIfNotFinite(const ConvOperands& conv, Pixel tile, Range channels, float* sums) {
  for (int n = 0; n < kTileSide * kTileSide; ++n) {
    const Pixel at{tile.image, tile.y + n / kTileSide, tile.x + n % kTileSide};
    if (at.y >= conv.shape.y.output || at.x >= conv.shape.x.output) continue;
    for (int64_t lane = 0; lane < channels.size(); ++lane) {
      float& sum = sums[n * kLanes + lane];
      if (!std::isfinite(sum)) sum = SumDirectly(conv, at, channels.begin + lane);
    }
  }
}

template <int kTaps>
HWY_NOINLINE void ToImages(const ConvOperands& conv, const PointMatrices from, Range tiles, Range channels) {
  using Line = OutputLine<kTaps>;
  constexpr int kOutputs = kTileSide * kTileSide;
  const ImageView output = conv.output;
  const Epilogue epilogue = conv.epilogue;
  const Activator activate(epilogue.activation);
  TileCursor tile(conv.shape, tiles.begin);
  for (int64_t t = 0; t < tiles.size(); ++t, tile.Next()) {
    const int64_t height = conv.shape.y.output - tile.y, width = conv.shape.x.output - tile.x;
    const int64_t corner = tile.image * output.image + tile.y * output.y + tile.x * output.x;
    for (int64_t c = channels.begin; c < channels.end; c += kLanes) {
      const int64_t count = channels.end - c;
      const float *column = from.data + t * from.row_stride + (c - channels.begin), *in = column;
      const auto read = [&](int i, int) SLUICE_INLINE_LAMBDA {
        const Vector v = Load(in);
        if (i + 1 == Line::kFrom) column = Pinned(column + from.point_stride);
        in = i + 1 == Line::kFrom ? column : Pinned(in + Line::kFrom * from.point_stride);
        return v;
      };
      Vector sums[kOutputs];
      Transform<Line>(read, [&](int i, int j, Vector v) SLUICE_INLINE_LAMBDA { sums[i * kTileSide + j] = v; });

      const Vector all = hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
      if (HWY_UNLIKELY(!hn::AllTrue(kFloats, hn::Eq(hn::Sub(all, all), Splat(0))))) {
        float lanes[kOutputs * kLanes];
        SLUICE_UNROLL for (int n = 0; n < kOutputs; ++n) Store(sums[n], lanes + n * kLanes);
        RedoIfNotFinite(conv, tile, {c, c + std::min(count, kLanes)}, lanes);
        SLUICE_UNROLL for (int n = 0; n < kOutputs; ++n) sums[n] = Load(lanes + n * kLanes);
      }

      const Affine affine(epilogue, c, count);
      SLUICE_UNROLL for (int n = 0; n < kOutputs; ++n) {
        if (n / kTileSide >= height || n % kTileSide >= width) continue;
        const int64_t offset = corner + n / kTileSide * output.y + n % kTileSide * output.x + c;
        Vector v = affine(sums[n]);
        if (epilogue.addend) v = hn::Add(v, Load(epilogue.addend + offset, count));
        Store(activate(v), output.data + offset, count);
      }
    }
    for (int64_t i = 0; epilogue.activation.gates() && i < std::min<int64_t>(height, kTileSide); ++i) {
      const int64_t pixels[kTileSide] = {0, output.x};
      ApplyGate(epilogue.activation.gate, output.data + corner + i * output.y + channels.begin,
                std::span(pixels).first(std::min<int64_t>(width, kTileSide)), channels.size());
    }
  }
}

void Output(const ConvOperands& conv, const PointMatrices& from, Range tiles, Range channels) {
  if (conv.shape.x.taps == 3) return ToImages<3>(conv, from, tiles, channels);
  ToImages<5>(conv, from, tiles, channels);
}

template <int kTaps>
HWY_NOINLINE void TransformFilter(const float* from, int64_t size, Range part, float* to) {
  using Line = FilterLine<kTaps>;
  for (int64_t e = part.begin; e < part.end; e += kLanes) {
    const int64_t count = part.end - e;
    Transform<Line>([&](int i, int j) SLUICE_INLINE_LAMBDA { return Load(from + (i * kTaps + j) * size + e, count); },
                    [&](int i, int j, Vector v)
                        SLUICE_INLINE_LAMBDA { Store(v, to + (i * Line::kTo + j) * size + e, count); });
  }
}

void FilterToPoints(int64_t taps, const float* from, int64_t size, Range part, float* to) {
  if (taps == 3) return TransformFilter<3>(from, size, part, to);
  TransformFilter<5>(from, size, part, to);
}

}  // namespace

const WinogradTransforms* Transforms() {
  static constexpr WinogradTransforms kTransforms = {Input, Output, FilterToPoints};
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
