// A convolution as one matrix product, over the patches of a band of rows. The product reads patches where they lie, so
// only a band that needs padding is copied, once and into the cache.
#include "kernels/conv/direct.h"

#include <algorithm>

#include "kernels/gemm/gemm.h"
#include "kernels/gemm/grid.h"
#include "kernels/scratch.h"

namespace sluice::internal {
namespace {

// Enough to repay a pass over the filter.
constexpr int64_t kLeastPixels = 96;

// Some whole images, or some output rows of one.
struct Band {
  Range images, rows;
};

// Makes bands of the input into matrices with a row for each output pixel and a column for each weight of a filter.
class Patches {
 public:
  Patches(const ConvShape& shape, const float* input) : s_(shape), input_(input) {
    if (!s_.y.padded() && !s_.x.padded()) return;
    // A band has at least kLeastPixels, and otherwise as many as fit in the cache.
    int64_t least_rows = std::min(CeilDiv(kLeastPixels, s_.x.output), s_.y.output);
    const auto padding_pays = [&](int64_t rows) {
      return static_cast<double>(s_.y.Span(rows)) * static_cast<double>(s_.x.Span(s_.x.output)) <=
             static_cast<double>(rows * s_.x.output) * static_cast<double>(s_.y.taps * s_.x.taps);
    };
    // A band as tall as a dilated window uses the rows in its holes.
    const int64_t window_rows = std::clamp(s_.y.Span(1), least_rows, s_.y.output);
    if (!padding_pays(least_rows) && padding_pays(window_rows)) least_rows = window_rows;
    method_ = padding_pays(least_rows) ? Method::kPadded : Method::kGathered;
    const int64_t budget = CacheFloats() / 2;
    band_rows_ = s_.y.output;
    while (band_rows_ >= 2 * least_rows && ImageFloats(band_rows_) > budget) band_rows_ = CeilDiv(band_rows_, 2);
    band_images_ = std::max(budget / ImageFloats(band_rows_), CeilDiv(kLeastPixels, s_.y.output * s_.x.output));
    band_images_ = band_rows_ < s_.y.output ? 1 : std::min(band_images_, s_.batch);
  }

  // Covers `rows`, which count the output rows of all the images in turn. A matrix is that of the first group.
  void ForEachBand(Range rows, FunctionRef<void(const Band&, const MatrixView&)> visit) const {
    const Scratch scratch(method_ == Method::kInPlace ? 0 : band_images_ * ImageFloats(band_rows_));
    const int64_t height = s_.y.output;
    for (int64_t row = rows.begin; row < rows.end;) {
      const int64_t image = row / height, y = row % height, left = rows.end - row;
      const int64_t count = std::min({left, height - y, band_rows_});
      const int64_t images = count == height ? std::min(left / height, band_images_) : 1;
      const Band band{{image, image + images}, {y, y + count}};
      visit(band, MatrixOf(band, scratch.data()));
      row += images * count;
    }
  }

 private:
  // Padding copies each input once. Gathering copies it for each tap, which is less only if a window is mostly holes.
  enum class Method : uint8_t { kInPlace, kPadded, kGathered };

  int64_t ImageFloats(int64_t rows) const {
    return s_.in_channels * (method_ == Method::kPadded ? s_.y.Span(rows) * s_.x.Span(s_.x.output)
                                                        : rows * s_.x.output * s_.y.taps * s_.x.taps);
  }
  const float* Pixel(int64_t image, int64_t y, int64_t x) const {
    return input_ + ((image * s_.y.input + y) * s_.x.input + x) * s_.in_channels;
  }

  MatrixView MatrixOf(const Band& band, float* scratch) const {
    if (method_ == Method::kInPlace) return InPlace(band);
    return method_ == Method::kPadded ? Padded(band, scratch) : Gathered(band, scratch);
  }

  MatrixView View(const Band& band, const float* corner, int64_t height, int64_t width) const {
    const int64_t pixel = s_.in_channels, row = width * pixel;
    return {
        corner,
        {{band.images.size(), height * row}, {band.rows.size(), s_.y.stride * row}, {s_.x.output, s_.x.stride * pixel}},
        {{s_.y.taps, s_.y.dilation * row}, {s_.x.taps, s_.x.dilation * pixel}, {s_.group_in(), 1}}};
  }

  MatrixView InPlace(const Band& band) const {
    return View(band, Pixel(band.images.begin, s_.y.Input(band.rows.begin), s_.x.Input(0)), s_.y.input, s_.x.input);
  }

  MatrixView Padded(const Band& band, float* copy) const {
    const int64_t height = s_.y.Span(band.rows.size()), width = s_.x.Span(s_.x.output), channels = s_.in_channels;
    const int64_t before = std::clamp<int64_t>(s_.x.padding, 0, width);
    const int64_t inside = std::clamp(s_.x.input + s_.x.padding, before, width) - before;
    float* to = copy;
    for (int64_t image = band.images.begin; image < band.images.end; ++image) {
      for (int64_t y = s_.y.Input(band.rows.begin), end = y + height; y < end; ++y) {
        float* const row_end = to + width * channels;
        if (y >= 0 && y < s_.y.input && inside > 0) {
          to = std::fill_n(to, before * channels, 0.0F);
          to = std::copy_n(Pixel(image, y, before - s_.x.padding), inside * channels, to);
        }
        to = std::fill_n(to, row_end - to, 0.0F);
      }
    }
    return View(band, copy, height, width);
  }

  MatrixView Gathered(const Band& band, float* copy) const {
    const int64_t channels = s_.in_channels, patch = s_.y.taps * s_.x.taps * channels;
    const int64_t pixels = band.images.size() * band.rows.size() * s_.x.output;
    for (int64_t p = 0; p < pixels; ++p) {
      const int64_t row = p / s_.x.output, image = band.images.begin + row / band.rows.size();
      const int64_t y = band.rows.begin + row % band.rows.size(), x = p % s_.x.output;
      const Range y_taps = s_.y.Taps(y), x_taps = s_.x.Taps(x);
      float* to = copy + p * patch;
      std::fill_n(to, patch, 0.0F);
      for (int64_t i = y_taps.begin; i < y_taps.end; ++i) {
        for (int64_t j = x_taps.begin; j < x_taps.end; ++j) {
          std::copy_n(Pixel(image, s_.y.Input(y, i), s_.x.Input(x, j)), channels, to + (i * s_.x.taps + j) * channels);
        }
      }
    }
    return {copy, {pixels, patch}, {{}, {s_.y.taps * s_.x.taps, channels}, {s_.group_in(), 1}}};
  }

  const ConvShape& s_;
  const float* input_;
  Method method_ = Method::kInPlace;
  int64_t band_images_ = s_.batch, band_rows_ = s_.y.output;
};

// Threads and bands divide an image by its rows, so a sequence, which has just one, is stood on its end.
bool IsOneRow(const ConvShape& s) {
  return s.y.input == 1 && s.y.output == 1 && s.y.taps == 1 && s.y.padding == 0 && s.x.output > 1;
}
ConvShape AsColumn(const ConvShape& s) { return {s.batch, s.x, {}, s.in_channels, s.out_channels, s.groups}; }

MatrixView GroupOf(const ConvShape& s, const MatrixView& patches, int64_t group) {
  return {patches.data + group * s.group_in(), patches.rows, patches.cols};
}

}  // namespace

Tensor PrepareDirectFilter(const ConvShape& s, const FilterView& f, const Workspace& work) {
  const int64_t size = PackedSize(s.patch_size(), s.group_out());
  Tensor packed = work.allocate(s.groups * size);
  for (int64_t g = 0; g < s.groups; ++g) {
    PackMatrix({f.data + g * f.group, {{s.y.taps, f.y}, {s.x.taps, f.x}, {s.group_in(), f.in}}, {s.group_out(), f.out}},
               packed.mutable_values<float>().data() + g * size, work.pool);
  }
  return packed;
}

void ConvolveDirect(const ConvShape& s, const float* input, const float* filter, const ImageView& output,
                    const Epilogue& epilogue, ThreadPool& pool) {
  if (IsOneRow(s))
    return ConvolveDirect(AsColumn(s), input, filter, {output.data, output.image, output.x, output.x}, epilogue, pool);
  const Patches patches(s, input);
  const int64_t group_size = PackedSize(s.patch_size(), s.group_out());
  const Grid grid(s.batch * s.y.output, s.x.output, s.patch_size() * s.groups, s.group_out(), pool.size());
  grid.Run(pool, [&](Range rows, Range cols) {
    patches.ForEachBand(rows, [&](const Band& band, const MatrixView& a) {
      for (int64_t g = 0; g < s.groups; ++g) {
        const int64_t channel = g * s.group_out();
        const int64_t offset = band.images.begin * output.image + band.rows.begin * output.y + channel;
        const Product product{
            .a = GroupOf(s, a, g),
            .b = MatrixView::RowMajor(nullptr, s.patch_size(), s.group_out()),
            .packed_b = filter + g * group_size,
            .c = output.data + offset,
            .c_rows = {{band.images.size(), output.image}, {band.rows.size(), output.y}, {s.x.output, output.x}},
            .epilogue = epilogue.At(offset, channel)};
        Gemm(product, {0, product.rows()}, cols);
      }
    });
  });
}

void DirectBackpropFilter(const ConvShape& s, const float* input, const float* output_grad, float* filter_grad,
                          const Workspace& work) {
  if (IsOneRow(s)) return DirectBackpropFilter(AsColumn(s), input, output_grad, filter_grad, work);
  const Patches patches(s, input);
  const Range rows{0, s.batch * s.y.output}, weights{0, s.patch_size()}, cols{0, s.group_out()};
  const auto accumulate = [&](Range task_rows, Range task_weights, Range task_cols, float* sums) {
    bool first = true;
    patches.ForEachBand(task_rows, [&](const Band& band, const MatrixView& a) {
      const int64_t pixel = (band.images.begin * s.y.output + band.rows.begin) * s.x.output;
      for (int64_t g = 0; g < s.groups; ++g) {
        float* c = sums + g * s.group_out();
        const float* b = output_grad + pixel * s.out_channels + g * s.group_out();
        Gemm({.a = GroupOf(s, a, g).Transposed(),
              .b = {b, {a.rows.size(), s.out_channels}, {s.group_out(), 1}},
              .c = c,
              .c_rows = {s.patch_size(), s.out_channels},
              .epilogue = {.addend = first ? nullptr : c}},
             task_weights, task_cols);
      }
      first = false;
    });
  };

  // Threads divide the images if a sum of its own costs each one little, and otherwise the filter.
  const double multiply_adds = static_cast<double>(s.pixels()) * static_cast<double>(s.filter_size());
  const int threads = UsefulThreads(multiply_adds, work.pool.size());
  if (rows.size() >= threads && s.filter_size() * threads <= s.input_size() + s.output_size()) {
    const Grid grid = Grid::OfRows(rows.size(), 1, threads);
    return SumOverParts(grid, s.filter_size(), filter_grad, work,
                        [&](Range part, float* sums) { accumulate(part, weights, cols, sums); });
  }
  Grid(weights.size(), 1, s.pixels() * s.groups, cols.size(), threads).Run(work.pool, [&](Range part, Range part_cols) {
    accumulate(rows, part, part_cols, filter_grad);
  });
}

}  // namespace sluice::internal
