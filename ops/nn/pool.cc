// MaxPool and AvgPool, and their gradients.
#include <cstring>
#include <optional>

#include "kernels/conv/pool.h"
#include "ops/nn/canonical.h"
#include "ops/nn/nn.h"
#include "ops/nn/window_attrs.h"
#include "sluice/op_traits.h"

namespace sluice {
namespace internal {
namespace {

// A window's size and steps, checked. MaxPool alone may pool across channels, in place of pixels.
class PoolAttrs {
 public:
  PoolAttrs(const Attrs& attrs, const Dims& ksize, const Dims& strides, bool may_pool_channels)
      : window_(attrs, strides), size_(window_.PerAxis(ksize, "ksize")) {
    const std::array<int64_t, 4>& steps = window_.strides();
    if (size_[0] != 1 || steps[0] != 1)
      throw Unimplemented("can't pool across the batch: ksize ", ksize, ", strides ", strides);
    if (size_[3] != 1 && (!may_pool_channels || size_[1] != 1 || size_[2] != 1 || steps[3] != size_[3])) {
      throw Unimplemented("only MaxPool can pool across channels, in windows of one pixel that don't overlap: ksize ",
                          ksize, ", strides ", strides);
    }
    for (const int axis : {0, 1}) {
      if (window_.most_explicit_padding(axis) >= size_[axis + 1]) {
        throw InvalidArgument("explicit_paddings must be smaller than the window, ", ksize);
      }
    }
  }

  bool channels_first() const { return window_.channels_first(); }

  PartialShape OutputShape(const PartialShape& input_in_format) const {
    const PartialShape in = ToChannelsLast(input_in_format, channels_first());
    if (size_[3] == 1) {
      return FromChannelsLast({in.dim(0), window_.OutputSize(0, in.dim(1), size_[1]),
                               window_.OutputSize(1, in.dim(2), size_[2]), in.dim(3)},
                              channels_first());
    }
    if (in.dim(3).known() && in.dim(3).value() % size_[3] != 0) {
      throw Unimplemented("a window of ", size_[3], " channels must divide the input's ", in.dim(3));
    }
    return FromChannelsLast(in.WithDim(3, in.dim(3) / size_[3]), channels_first());
  }

  PoolShape Resolve(const Shape& input_in_format) const {
    const Dims in = ToChannelsLast(input_in_format, channels_first()).dims();
    if (size_[3] == 1) return {in[0], window_.Resolve(0, in[1], size_[1]), window_.Resolve(1, in[2], size_[2]), in[3]};
    // Each pixel is an image of one row and one channel.
    return {in[0] * in[1] * in[2], {}, {in[3], in[3] / size_[3], size_[3], size_[3]}, 1};
  }

 private:
  WindowAttrs window_;
  std::array<int64_t, 4> size_;
};

// The V2 ops take the window and the strides as their last two inputs.
bool WindowIsInput(const Attrs& attrs) { return attrs.Find("ksize") == nullptr; }

template <Pooling kPooling>
void PoolShapeFn(ShapeContext& c) {
  const PartialShape input =
      kPooling == Pooling::kMeanGrad ? ShapeContext::WithRank(c.InputAsShape(0), 4) : c.InputOfRank(0, 4);
  std::optional<Dims> ksize, strides;
  if (WindowIsInput(c.attrs())) {
    c.InputOfRank(c.num_inputs() - 2, 1);
    c.InputOfRank(c.num_inputs() - 1, 1);
    ksize = c.ints(c.num_inputs() - 2);
    strides = c.ints(c.num_inputs() - 1);
  } else {
    ksize = c.attr<Dims>("ksize");
    strides = c.attr<Dims>("strides");
  }
  const PartialShape output = ksize && strides
                                  ? PoolAttrs(c.attrs(), *ksize, *strides, kPooling == Pooling::kMax).OutputShape(input)
                                  : PartialShape::OfRank(4);
  const auto expect = [&](int i, const char* name, const PartialShape& shape) {
    if (!c.input(i).CouldBe(shape)) throw InvalidArgument(name, " must have shape ", shape, ", but has ", c.input(i));
  };
  if (kPooling == Pooling::kMeanGrad) expect(1, "grad", output);
  if (kPooling == Pooling::kMaxGrad || kPooling == Pooling::kMaxGradGrad) {
    expect(1, "orig_output", output);
    expect(2, "grad", kPooling == Pooling::kMaxGrad ? output : input);
  }
  c.set_output(0, kPooling == Pooling::kMaxGrad || kPooling == Pooling::kMeanGrad ? input : output);
}

template <Pooling kPooling>
void RunPool(KernelContext& k, const PoolShape& shape, bool channels_first) {
  ComputeCanonical(k, 0, channels_first, [&](Tensor& result) {
    if (shape.y.input == 0 || shape.x.input == 0 || shape.y.output == 0 || shape.x.output == 0) {
      std::memset(result.mutable_data(), 0, result.byte_size());
      return;
    }
    Tensor images, values;
    if (kPooling != Pooling::kMeanGrad) images = CanonicalInput(k, 0, channels_first);
    if (kPooling != Pooling::kMax && kPooling != Pooling::kMean) {
      values = CanonicalInput(k, kPooling == Pooling::kMeanGrad ? 1 : 2, channels_first);
    }
    Pool(kPooling, shape, images, values, result, k.pool());
  });
}

template <Pooling kPooling>
Kernel::Run PreparePool(PrepareContext& p) {
  const bool inputs = WindowIsInput(p.attrs());
  const PoolAttrs attrs(p.attrs(), inputs ? p.value(p.num_inputs() - 2)->ToInts() : p.attr<Dims>("ksize"),
                        inputs ? p.value(p.num_inputs() - 1)->ToInts() : p.attr<Dims>("strides"), true);
  const PoolShape shape = attrs.Resolve(kPooling == Pooling::kMeanGrad ? p.output_shape(0) : p.input_shape(0));
  return [shape, channels_first = attrs.channels_first()](KernelContext& k) {
    RunPool<kPooling>(k, shape, channels_first);
  };
}

template <Pooling kPooling>
OpBuilder Define(OpRegistry& registry, const std::string& name, std::initializer_list<const char*> inputs,
                 const char* types) {
  OpBuilder op = registry.Define(name);
  for (const char* input : inputs) op.Input(input);
  if (name.ends_with("V2")) {
    op.Input("ksize: int32").Input("strides: int32");
  } else {
    op.Attr("ksize: list(int) >= 4").Attr("strides: list(int) >= 4");
  }
  if (name == "MaxPool" || name == "MaxPoolGrad") {
    op.Attr("padding: {'SAME', 'VALID', 'EXPLICIT'}").Attr("explicit_paddings: list(int) = []");
  } else {
    op.Attr("padding: {'SAME', 'VALID'}");
  }
  return op.Output("output: T")
      .Attr(types)
      .Attr("data_format: {'NHWC', 'NCHW'} = 'NHWC'")
      .Shape(PoolShapeFn<kPooling>)
      .Cpu(PreparePool<kPooling>);
}

Attrs ToAttrs(const ops::PoolOptions& o) {
  return {{"ksize", InFormat(o.window, o.data_format)},
          {"strides", InFormat(o.strides.value_or(o.window), o.data_format)},
          {"padding", PaddingName(o.padding)},
          {"data_format", FormatName(o.data_format)}};
}

}  // namespace

void RegisterPoolOps(OpRegistry& registry) {
  const std::initializer_list<const char*> gradient_inputs = {"orig_input: T", "orig_output: T", "grad: T"};
  for (const std::string version : {"", "V2"}) {
    OpBuilder forward = Define<Pooling::kMax>(registry, "MaxPool" + version, {"input: T"},
                                              "T: {floattype, int8, int16, int32, int64, uint8, uint16} = float");
    OpBuilder gradient =
        Define<Pooling::kMaxGrad>(registry, "MaxPoolGrad" + version, gradient_inputs, "T: realnumbertype = float")
            .Is(Trait::kGradient);
    Define<Pooling::kMaxGradGrad>(registry, "MaxPoolGradGrad" + version, gradient_inputs, "T: realnumbertype")
        .Is(Trait::kGradient);
    // The second versions take the window as inputs, whose order the optimiser doesn't change.
    if (!version.empty()) continue;
    forward.Images({"input", "output"});
    gradient.Images({"orig_input", "orig_output", "grad", "output"});
  }
  Define<Pooling::kMean>(registry, "AvgPool", {"value: T"}, "T: floattype").Images({"value", "output"});
  Define<Pooling::kMeanGrad>(registry, "AvgPoolGrad", {"orig_input_shape: int32", "grad: T"}, "T: floattype")
      .Is(Trait::kGradient)
      .Images({"grad", "output"}, {"orig_input_shape"});
}

}  // namespace internal

Output ops::MaxPool(const Scope& s, const Input& input, const PoolOptions& options) {
  return s.Apply("MaxPool", {input}, internal::ToAttrs(options));
}

Output ops::AvgPool(const Scope& s, const Input& input, const PoolOptions& options) {
  return s.Apply("AvgPool", {input}, internal::ToAttrs(options));
}

}  // namespace sluice
