// _DepthwiseChain: a depthwise convolution with the 1x1 convolutions on either side of it, a band of rows at a time.
// The images between them are the largest of such a network, and this way they never leave the cache.
//
// After the images come a filter, a scale and a bias for each stage, and perhaps an addend for the last.
#include <algorithm>
#include <vector>

#include "kernels/conv/depthwise.h"
#include "kernels/gemm/gemm.h"
#include "kernels/scratch.h"
#include "ops/fused/fused.h"
#include "ops/linalg/activation_attr.h"
#include "ops/linalg/packed_weights.h"
#include "ops/nn/window_attrs.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

constexpr int kStageInputs = 3;

int FilterInput(int stage) { return 1 + kStageInputs * stage; }

struct Stages {
  explicit Stages(const Attrs& attrs)
      : depthwise(attrs.Get<bool>("expands")), count(depthwise + 1 + attrs.Get<bool>("projects")) {}

  int depthwise, count;
};

// The optimiser has seen to all that this checks, but for the images.
void ChainShape(ShapeContext& c) {
  const Stages stages(c.attrs());
  const WindowAttrs window(c.attrs(), c.attr<Dims>("strides"));
  const int extra = c.num_inputs() - FilterInput(stages.count);
  if (extra < 0 || extra > 1 || c.attr<std::vector<float>>("activations").size() != kActivationNumbers * stages.count) {
    throw InvalidArgument("each stage needs a filter, a scale, a bias and an activation");
  }
  PartialShape shape = c.InputOfRank(0, 4);
  for (int stage = 0; stage < stages.count; ++stage) {
    const int at = FilterInput(stage);
    const bool depthwise = stage == stages.depthwise;
    const PartialShape filter = ShapeContext::Merge(
        c.input(at), depthwise ? PartialShape{-1, -1, shape.dim(3), 1} : PartialShape{1, 1, shape.dim(3), -1});
    if (filter.size().Is(0)) throw InvalidArgument("a filter is empty");
    shape = depthwise ? PartialShape{shape.dim(0), window.OutputSize(0, shape.dim(1), filter.dim(0)),
                                     window.OutputSize(1, shape.dim(2), filter.dim(1)), filter.dim(2)}
                      : shape.WithDim(3, filter.dim(3));
    for (const int i : {1, 2}) ShapeContext::Merge(c.input(at + i).size(), shape.dim(3));
  }
  c.set_output(0, extra ? ShapeContext::Merge(shape, c.input(c.num_inputs() - 1)) : shape);
}

class Chain {
 public:
  explicit Chain(PrepareContext& p) : stages_(p.attrs()) {
    const WindowAttrs window(p.attrs(), p.attr<Dims>("strides"));
    const Shape &images = p.input_shape(0), &taps = p.input_shape(FilterInput(stages_.depthwise));
    const int64_t channels = taps.dim(2);
    shape_ = {images.dim(0),
              window.Resolve(0, images.dim(1), taps.dim(0)),
              window.Resolve(1, images.dim(2), taps.dim(1)),
              channels,
              channels,
              channels};
    out_row_ = shape_.x.output * p.output_shape(0).dim(3);
    for (int i = 0; i < stages_.count; ++i) {
      const std::span activations = p.attr<std::vector<float>>("activations");
      const Shape& filter = p.input_shape(FilterInput(i));
      Stage& stage = stage_[i];
      stage.weights = MatrixView::RowMajor(nullptr, filter.dim(2), filter.dim(3));
      stage.epilogue.activation = ActivationFrom(activations.subspan(kActivationNumbers * i, kActivationNumbers));
      if (i != stages_.depthwise) stage.packed = PackedMatrix(p, FilterInput(i), stage.weights);
    }
  }

  void Run(KernelContext& k) {
    const auto floats = [&](int input) { return k.input(input).values<float>().data(); };
    input_ = floats(0);
    output_ = k.output(0).mutable_values<float>().data();
    for (int i = 0; i < stages_.count; ++i) {
      stage_[i].weights.data = floats(FilterInput(i));
      stage_[i].epilogue.scale = floats(FilterInput(i) + 1);
      stage_[i].epilogue.bias = floats(FilterInput(i) + 2);
    }
    const int addend = FilterInput(stages_.count);
    if (addend < k.num_inputs()) stage_[stages_.count - 1].epilogue.addend = floats(addend);
    constexpr int64_t kLeastRows = 2;  // Neighbouring shares both expand the input rows that they have in common.
    const Grid grid = Grid::OfRows(shape_.batch * shape_.y.output, kLeastRows, k.pool().size());
    grid.Run(k.pool(), [&](Range rows, Range) { RunRows(rows); });
  }

 private:
  struct Stage {
    MatrixView weights;
    const float* packed = nullptr;
    Epilogue epilogue;
  };

  static void Multiply(const Stage& stage, const float* from, int64_t pixels, float* to, int64_t addend_offset) {
    Gemm({.a = MatrixView::RowMajor(from, pixels, stage.weights.rows.size()),
          .b = stage.weights,
          .packed_b = stage.packed,
          .c = to,
          .c_rows = {pixels, stage.weights.cols.size()},
          .epilogue = stage.epilogue.At(addend_offset, 0)});
  }

  // `rows` counts the output rows of all the images in turn.
  void RunRows(Range rows) const {
    const ConvShape& s = shape_;
    const bool expands = stages_.depthwise == 1, projects = stages_.depthwise + 1 < stages_.count;
    const int64_t wide_row = s.x.input * s.in_channels, filtered_row = s.x.output * s.in_channels;
    const int64_t in_row = expands ? s.x.input * stage_[0].weights.rows.size() : wide_row;
    const int64_t band = std::clamp<int64_t>(CacheFloats() / 2 / (s.y.stride * wide_row + filtered_row), 1, s.y.output);
    const Scratch wide(expands ? std::min(s.y.Span(band), s.y.input) * wide_row : 0), filtered(band * filtered_row);
    ThreadPool alone(1);
    Range held;  // The input rows in `wide`, counted through all the images.
    for (int64_t row = rows.begin; row < rows.end;) {
      const int64_t first = row / s.y.output * s.y.input, y = row % s.y.output, offset = row * out_row_;
      ConvShape part = s;
      part.batch = 1;
      part.y.output = std::min({band, rows.end - row, s.y.output - y});
      const int64_t top = std::clamp<int64_t>(s.y.Input(y), 0, s.y.input);
      part.y.input = std::clamp(s.y.Input(y) + s.y.Span(part.y.output), top, s.y.input) - top;
      part.y.padding = top - s.y.Input(y);
      const Range needed{first + top, first + top + part.y.input};
      if (expands) {
        const int64_t shared = std::max<int64_t>(0, held.end - needed.begin);  // Neighbouring bands overlap.
        if (shared < held.size())
          std::copy_n(wide.data() + (held.size() - shared) * wide_row, shared * wide_row, wide.data());
        Multiply(stage_[0], input_ + (needed.begin + shared) * in_row, (needed.size() - shared) * s.x.input,
                 wide.data() + shared * wide_row, 0);
        held = needed;
      }
      const Stage& depthwise = stage_[stages_.depthwise];
      ConvolveDepthwise(part, expands ? wide.data() : input_ + needed.begin * in_row, depthwise.weights.data,
                        ImageView::Of(part, projects ? filtered.data() : output_ + offset),
                        depthwise.epilogue.At(offset, 0), alone);
      if (projects) Multiply(stage_[stages_.count - 1], filtered.data(), part.pixels(), output_ + offset, offset);
      row += part.y.output;
    }
  }

  Stages stages_;
  Stage stage_[3];
  ConvShape shape_;
  int64_t out_row_;
  const float* input_ = nullptr;
  float* output_ = nullptr;
};

double ChainWork(const KernelContext& k) {
  const Stages stages(k.attrs());
  double count = 0;
  for (int stage = 0; stage < stages.count; ++stage) {
    const Shape& images = stage < stages.depthwise ? k.input(0).shape() : k.output_shape(0);
    count += static_cast<double>(images.size(0, 3)) * static_cast<double>(k.input(FilterInput(stage)).size());
  }
  return count;
}

Kernel::Run PrepareChain(PrepareContext& p) {
  if (p.output_shape(0).size() == 0) return [](KernelContext& k) { k.output(0); };
  return Prepared<Chain>(p);
}

}  // namespace

void RegisterDepthwiseChain(OpRegistry& registry) {
  registry.Define("_DepthwiseChain")
      .Is(Trait::kPlanOnly)
      .Weights({"parts"})
      .Input("images: float")
      .Input("parts: N * float")
      .Output("output: float")
      .Attr("N: int")
      .Attr("expands: bool")
      .Attr("projects: bool")
      .Attr("activations: list(float)")
      .Attr("strides: list(int)")
      .Attr("dilations: list(int)")
      .Attr("padding: {'SAME', 'VALID', 'EXPLICIT'}")
      .Attr("explicit_paddings: list(int)")
      .Attr("data_format: {'NHWC'} = 'NHWC'")
      .Shape(ChainShape)
      .MultiplyAdds(ChainWork)
      .Cpu(PrepareChain);
}

}  // namespace sluice::internal
