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
template <typename T>
class Patches {
 public:
  Patches(const ConvShape& shape, const T* input) : s_(shape), input_(input) {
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
    const int64_t budget = CacheElements<T>() / 2;
    band_rows_ = s_.y.output;
    while (band_rows_ >= 2 * least_rows && ImageElements(band_rows_) > budget) band_rows_ = CeilDiv(band_rows_, 2);
    band_images_ = std::max(budget / ImageElements(band_rows_), CeilDiv(kLeastPixels, s_.y.output * s_.x.output));
    band_images_ = band_rows_ < s_.y.output ? 1 : std::min(band_images_, s_.batch);
  }

  // Covers `rows`, which count the output rows of all the images in turn. A matrix is that of the first group.
  void ForEachBand(Range rows, FunctionRef<void(const Band&, const MatrixViewOf<T>&)> visit) const {
    const ScratchOf<T> scratch(method_ == Method::kInPlace ? 0 : band_images_ * ImageElements(band_rows_));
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

  int64_t ImageElements(int64_t rows) const {
    return s_.in_channels * (method_ == Method::kPadded ? s_.y.Span(rows) * s_.x.Span(s_.x.output)
                                                        : rows * s_.x.output * s_.y.taps * s_.x.taps);
  }
  const T* Pixel(int64_t image, int64_t y, int64_t x) const {
    return input_ + ((image * s_.y.input + y) * s_.x.input + x) * s_.in_channels;
  }

  MatrixViewOf<T> MatrixOf(const Band& band, T* scratch) const {
    if (method_ == Method::kInPlace) return InPlace(band);
    return method_ == Method::kPadded ? Padded(band, scratch) : Gathered(band, scratch);
  }

  MatrixViewOf<T> View(const Band& band, const T* corner, int64_t height, int64_t width) const {
    const int64_t pixel = s_.in_channels, row = width * pixel;
    return {
        corner,
        {{band.images.size(), height * row}, {band.rows.size(), s_.y.stride * row}, {s_.x.output, s_.x.stride * pixel}},
        {{s_.y.taps, s_.y.dilation * row}, {s_.x.taps, s_.x.dilation * pixel}, {s_.group_in(), 1}}};
  }

  MatrixViewOf<T> InPlace(const Band& band) const {
    return View(band, Pixel(band.images.begin, s_.y.Input(band.rows.begin), s_.x.Input(0)), s_.y.input, s_.x.input);
  }

  MatrixViewOf<T> Padded(const Band& band, T* copy) const {
    const int64_t height = s_.y.Span(band.rows.size()), width = s_.x.Span(s_.x.output), channels = s_.in_channels;
    const int64_t before = std::clamp<int64_t>(s_.x.padding, 0, width);
    const int64_t inside = std::clamp(s_.x.input + s_.x.padding, before, width) - before;
    T* to = copy;
    for (int64_t image = band.images.begin; image < band.images.end; ++image) {
      for (int64_t y = s_.y.Input(band.rows.begin), end = y + height; y < end; ++y) {
        T* const row_end = to + width * channels;
        if (y >= 0 && y < s_.y.input && inside > 0) {
          to = std::fill_n(to, before * channels, T(0));
          to = std::copy_n(Pixel(image, y, before - s_.x.padding), inside * channels, to);
        }
        to = std::fill_n(to, row_end - to, T(0));
      }
    }
    return View(band, copy, height, width);
  }

  MatrixViewOf<T> Gathered(const Band& band, T* copy) const {
    const int64_t channels = s_.in_channels, patch = s_.y.taps * s_.x.taps * channels;
    const int64_t pixels = band.images.size() * band.rows.size() * s_.x.output;
    for (int64_t p = 0; p < pixels; ++p) {
      const int64_t row = p / s_.x.output, image = band.images.begin + row / band.rows.size();
      const int64_t y = band.rows.begin + row % band.rows.size(), x = p % s_.x.output;
      const Range y_taps = s_.y.Taps(y), x_taps = s_.x.Taps(x);
      T* to = copy + p * patch;
      std::fill_n(to, patch, T(0));
      for (int64_t i = y_taps.begin; i < y_taps.end; ++i) {
        for (int64_t j = x_taps.begin; j < x_taps.end; ++j) {
          std::copy_n(Pixel(image, s_.y.Input(y, i), s_.x.Input(x, j)), channels, to + (i * s_.x.taps + j) * channels);
        }
      }
    }
    return {copy, {pixels, patch}, {{}, {s_.y.taps * s_.x.taps, channels}, {s_.group_in(), 1}}};
  }

  const ConvShape& s_;
  const T* input_;
  Method method_ = Method::kInPlace;
  int64_t band_images_ = s_.batch, band_rows_ = s_.y.output;
};

// Threads and bands divide an image by its rows, so a sequence, which has just one, is stood on its end.
bool IsOneRow(const ConvShape& s) {
  return s.y.input == 1 && s.y.output == 1 && s.y.taps == 1 && s.y.padding == 0 && s.x.output > 1;
}
ConvShape AsColumn(const ConvShape& s) { return {s.batch, s.x, {}, s.in_channels, s.out_channels, s.groups}; }

template <typename T>
MatrixViewOf<T> GroupOf(const ConvShape& s, const MatrixViewOf<T>& patches, int64_t group) {
  return {patches.data + group * s.group_in(), patches.rows, patches.cols};
}

}  // namespace

template <typename T>
Tensor PrepareDirectFilter(const ConvShape& s, const FilterViewOf<T>& f, const Workspace& work) {
  const int64_t size = PackedSize<T>(s.patch_size(), s.group_out());
  Tensor packed = work.allocate(s.groups * size);
  for (int64_t g = 0; g < s.groups; ++g) {
    PackMatrix<T>(
        {f.data + g * f.group, {{s.y.taps, f.y}, {s.x.taps, f.x}, {s.group_in(), f.in}}, {s.group_out(), f.out}},
        packed.mutable_values<T>().data() + g * size, work.pool);
  }
  return packed;
}

template <typename T>
void ConvolveDirect(const ConvShape& s, const T* input, const T* filter, const ImageViewOf<T>& output,
                    const EpilogueOf<T>& epilogue, ThreadPool& pool) {
  if (IsOneRow(s))
    return ConvolveDirect(AsColumn(s), input, filter, {output.data, output.image, output.x, output.x}, epilogue, pool);
  const Patches<T> patches(s, input);
  const int64_t group_size = PackedSize<T>(s.patch_size(), s.group_out());
  const Grid grid(s.batch * s.y.output, s.x.output, s.patch_size() * s.groups, s.group_out(), pool.size());
  grid.Run(pool, [&](Range rows, Range cols) {
    patches.ForEachBand(rows, [&](const Band& band, const MatrixViewOf<T>& a) {
      for (int64_t g = 0; g < s.groups; ++g) {
        const int64_t channel = g * s.group_out();
        const int64_t offset = band.images.begin * output.image + band.rows.begin * output.y + channel;
        const ProductOf<T> product{
            .a = GroupOf(s, a, g),
            .b = MatrixViewOf<T>::RowMajor(nullptr, s.patch_size(), s.group_out()),
            .packed_b = filter + g * group_size,
            .c = output.data + offset,
            .c_rows = {{band.images.size(), output.image}, {band.rows.size(), output.y}, {s.x.output, output.x}},
            .epilogue = epilogue.At(offset, channel)};
        Gemm(product, {0, product.rows()}, cols);
      }
    });
  });
}

template <typename T>
void DirectBackpropFilter(const ConvShape& s, const T* input, const T* output_grad, T* filter_grad,
                          const Workspace& work) {
  if (IsOneRow(s)) return DirectBackpropFilter(AsColumn(s), input, output_grad, filter_grad, work);
  const Patches<T> patches(s, input);
  const Range rows{0, s.batch * s.y.output}, weights{0, s.patch_size()}, cols{0, s.group_out()};
  const auto accumulate = [&](Range task_rows, Range task_weights, Range task_cols, T* sums) {
    bool first = true;
    patches.ForEachBand(task_rows, [&](const Band& band, const MatrixViewOf<T>& a) {
      const int64_t pixel = (band.images.begin * s.y.output + band.rows.begin) * s.x.output;
      for (int64_t g = 0; g < s.groups; ++g) {
        T* c = sums + g * s.group_out();
        const T* b = output_grad + pixel * s.out_channels + g * s.group_out();
        Gemm<T>({.a = GroupOf(s, a, g).Transposed(),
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
                        [&](Range part, T* sums) { accumulate(part, weights, cols, sums); });
  }
  Grid(weights.size(), 1, s.pixels() * s.groups, cols.size(), threads).Run(work.pool, [&](Range part, Range part_cols) {
    accumulate(rows, part, part_cols, filter_grad);
  });
}

#define SLUICE_INSTANTIATE(T)                                                                                     \
  template Tensor PrepareDirectFilter(const ConvShape&, const FilterViewOf<T>&, const Workspace&);                \
  template void ConvolveDirect(const ConvShape&, const T*, const T*, const ImageViewOf<T>&, const EpilogueOf<T>&, \
                               ThreadPool&);                                                                      \
  template void DirectBackpropFilter(const ConvShape&, const T*, const T*, T*, const Workspace&)
SLUICE_INSTANTIATE(float);
SLUICE_INSTANTIATE(double);

}  // namespace sluice::internal
