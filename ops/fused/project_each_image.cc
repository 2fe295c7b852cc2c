// _ProjectEachImage: a 1x1 convolution with an epilogue, whose filter is [images, 1, in, out]: one for each image.
#include "kernels/gemm/gemm.h"
#include "ops/fused/fused.h"
#include "ops/linalg/fused.h"

namespace sluice::internal {
namespace {

PartialShape SumsShape(const PartialShape& images, const PartialShape& filters) {
  ShapeContext::Merge(filters, {-1, 1, images.dim(3), -1});
  return ShapeContext::Broadcast(images.Slice(0, 1), filters.Slice(0, 1))
      .Concat({images.dim(1), images.dim(2), filters.dim(3)});
}

Kernel::Run PrepareProjection(PrepareContext& p) {
  return [sums = SumsShape(p.input_shape(0), p.input_shape(1)).ToShape(),
          form = EpilogueForm(p.attrs())](KernelContext& k) {
    const int64_t pixels = sums.size(1, 3), depth = k.input(0).dim(3), cols = sums.dim(3);
    const auto matrix = [&](int input, int64_t image, int64_t rows, int64_t width) {
      const Tensor& all = k.input(input);
      return MatrixView::RowMajor(all.values<float>().data() + image % all.dim(0) * rows * width, rows, width);
    };
    ComputeFused(k, form, sums, [&](float* output, const Epilogue& epilogue) {
      for (int64_t image = 0; image < sums.dim(0); ++image) {
        const int64_t offset = image * pixels * cols;
        Gemm({.a = matrix(0, image, pixels, depth),
              .b = matrix(1, image, depth, cols),
              .c = output + offset,
              .c_rows = {pixels, cols},
              .epilogue = epilogue.At(offset, 0)},
             k.pool());
      }
    });
  };
}

double ProjectionWork(const KernelContext& k) {
  return static_cast<double>(k.output_shape(0).size()) * static_cast<double>(k.input(0).dim(3));
}

}  // namespace

void RegisterProjectEachImage(OpRegistry& registry) {
  WithEpilogue(registry.Define("_ProjectEachImage").Input("images: T").Input("filters: T").Output("output: T"))
      .Shape([](ShapeContext& c) { SetFusedShape(c, SumsShape(c.InputOfRank(0, 4), c.InputOfRank(1, 4))); })
      .MultiplyAdds(ProjectionWork)
      .Cpu(PrepareProjection);
}

}  // namespace sluice::internal
