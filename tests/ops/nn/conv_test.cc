#include <algorithm>

#include "kernels/conv/conv.h"
#include "sluice/ops/nn.h"
#include "tests/support/each_target.h"

namespace sluice {
namespace {

using ops::ConvOptions;
using ops::Padding;

struct Case {
  Shape input, filter;
  ConvOptions options;
  bool depthwise = false;
};

Tensor Numbers(const Shape& shape, uint32_t seed, DType type) {
  return RandomTensor(DType::kFloat, shape, seed).Cast(type);
}

// The convolution, and the gradients of its input and its filter.
std::vector<Tensor> RunAllThree(const Case& c, DType type, int threads) {
  const Scope s;
  const Output x = ops::Placeholder(s, type, c.input), w = ops::Const(s, Numbers(c.filter, 2, type));
  const Output y = (c.depthwise ? ops::DepthwiseConv2dNative : ops::Conv2D)(s, x, w, c.options);
  const Output dy = ops::Const(s, Numbers(y.shape().ToShape(), 3, type));
  const Output dx =
      (c.depthwise ? ops::DepthwiseConv2dNativeBackpropInput : ops::Conv2DBackpropInput)(s, c.input, w, dy, c.options);
  const Output dw = (c.depthwise ? ops::DepthwiseConv2dNativeBackpropFilter : ops::Conv2DBackpropFilter)(s, x, c.filter,
                                                                                                         dy, c.options);
  return Session(s.graph(), {.threads = threads, .optimize = false}).Run({{x, Numbers(c.input, 1, type)}}, {y, dx, dw});
}

// The same three in float64, from the definition.
std::vector<Tensor> PlainAllThree(const Case& c, const Shape& output) {
  const bool channels_first = c.options.data_format == ops::DataFormat::kNCHW;
  const int channel = channels_first ? 1 : 3, first_axis = channels_first ? 2 : 1;
  const Dims in_strides = c.input.strides(), out_strides = output.strides();
  // Where in the input a tap of an output's window lies along a spatial axis, or -1 if that is padding.
  const auto reach = [&](int axis, int64_t at, int64_t tap) -> int64_t {
    const int64_t size = c.input.dim(first_axis + axis), stride = c.options.strides[axis];
    const int64_t span =
        (output.dim(first_axis + axis) - 1) * stride + (c.filter.dim(axis) - 1) * c.options.dilations[axis] + 1;
    int64_t before = c.options.padding == Padding::kSame ? std::max<int64_t>(span - size, 0) / 2 : 0;
    if (c.options.explicit_padding) before = (*c.options.explicit_padding)[2 * axis];
    const int64_t place = at * stride + tap * c.options.dilations[axis] - before;
    return place < size ? place : -1;
  };
  const Tensor input = Numbers(c.input, 1, DType::kDouble), filter = Numbers(c.filter, 2, DType::kDouble),
               gradient = Numbers(output, 3, DType::kDouble);
  std::vector<Tensor> results;
  for (const Shape& shape : {output, c.input, c.filter}) results.push_back(Tensor::Zeros(DType::kDouble, shape));
  const double *x = input.values<double>().data(), *w = filter.values<double>().data(),
               *dy = gradient.values<double>().data();
  double *y = results[0].mutable_values<double>().data(), *dx = results[1].mutable_values<double>().data(),
         *dw = results[2].mutable_values<double>().data();

  const int64_t depth = c.depthwise ? 1 : c.filter.dim(2), outs = output.dim(channel), in_step = in_strides[channel];
  const int64_t outs_in_group = outs / (c.input.dim(channel) / depth), taps = c.filter.dim(0) * c.filter.dim(1);
  for (int64_t out = 0; out < output.size(); ++out) {
    const auto index = [&](int axis) { return out / out_strides[axis] % output.dim(axis); };
    const int64_t image = index(0), out_row = index(first_axis), out_col = index(first_axis + 1), k = index(channel);
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t row = reach(0, out_row, tap / c.filter.dim(1)), col = reach(1, out_col, tap % c.filter.dim(1));
      if (row < 0 || col < 0) continue;
      int64_t in = image * in_strides[0] + row * in_strides[first_axis] + col * in_strides[first_axis + 1] +
                   k / outs_in_group * depth * in_step;
      for (int64_t weight = tap * depth * outs + k; weight < (tap + 1) * depth * outs; weight += outs, in += in_step) {
        y[out] += x[in] * w[weight];
        dx[in] += dy[out] * w[weight];
        dw[weight] += dy[out] * x[in];
      }
    }
  }
  return results;
}

using ConvKernelTest = EachTarget;
SLUICE_FOR_EACH_TARGET(ConvKernelTest);

TEST_P(ConvKernelTest, AgreesWithPlainLoops) {
  const ConvOptions same{.padding = Padding::kSame};
  const Case cases[] = {
      {{2, 9, 7, 5}, {1, 1, 5, 70}, {}},
      {{2, 9, 7, 5}, {1, 1, 5, 6}, {.strides = {2, 3}}},
      {{3, 11, 13, 3}, {3, 2, 3, 20}, {.strides = {2, 1}, .padding = Padding::kSame}},
      {{1, 40, 37, 3}, {7, 7, 3, 33}, {.strides = {2, 2}, .padding = Padding::kSame}},
      {{2, 12, 12, 4}, {3, 3, 4, 5}, {.strides = {2, 3}, .padding = Padding::kSame, .dilations = {2, 2}}},
      {{1, 9, 9, 4}, {3, 3, 4, 5}, {.padding = Padding::kSame, .dilations = {40, 4}}},
      {{2, 5, 4, 2}, {2, 3, 2, 3}, {.strides = {3, 2}, .explicit_padding = {{4, 0, 1, 5}}}},
      {{2, 6, 6, 6}, {3, 3, 2, 9}, same},
      {{1, 4, 4, 70}, {3, 3, 70, 140}, {.strides = {2, 2}, .padding = Padding::kSame}},
      {{2, 3, 7, 6}, {2, 3, 3, 4}, {.padding = Padding::kSame, .data_format = ops::DataFormat::kNCHW}},
      {{1, 150, 130, 9}, {2, 2, 9, 2}, same},
      {{2, 9, 7, 20}, {3, 4, 20, 3}, {.padding = Padding::kSame, .dilations = {2, 1}}},
      {{2, 12, 11, 3}, {5, 5, 3, 18}, {.strides = {2, 2}, .padding = Padding::kSame}},
      {{2, 9, 11, 19}, {3, 3, 19, 1}, same, true},
      {{1, 3, 14, 17}, {3, 3, 17, 1}, same, true},
      {{2, 9, 14, 35}, {3, 3, 35, 1}, {.strides = {2, 2}, .padding = Padding::kSame}, true},
      {{1, 8, 12, 3}, {2, 5, 3, 4}, {.padding = Padding::kSame, .dilations = {2, 1}}, true},
      {{2, 2, 2, 1}, {5, 5, 1, 3}, same, true},
      {{1, 6, 14, 19}, {5, 5, 19, 1}, same, true},
      {{2, 7, 39, 17}, {5, 5, 17, 1}, {.strides = {2, 2}, .padding = Padding::kSame}, true},
      {{1, 4, 4, 5}, {7, 7, 5, 1}, same, true},
      {{1, 8, 21, 16}, {7, 7, 16, 1}, {.explicit_padding = {{0, 1, 5, 2}}}, true},
      // Sequences.
      {{1, 1, 3001, 40}, {1, 5, 40, 1}, same, true},
      {{1, 1, 700, 20}, {1, 3, 20, 24}, {.padding = Padding::kSame, .dilations = {1, 50}}},
      {{3, 1, 41, 6}, {1, 4, 3, 10}, {.strides = {1, 3}, .padding = Padding::kSame}},
      {{0, 4, 4, 2}, {2, 2, 2, 3}, {}},
      {{1, 2, 2, 2}, {3, 3, 2, 3}, {}},
      // Winograd's, with 3x3 and 5x5 filters.
      {{5, 15, 19, 50}, {3, 3, 50, 70}, same},
      {{1, 16, 14, 70}, {3, 3, 70, 66}, {}},
      {{6, 15, 19, 65}, {5, 5, 65, 68}, same},
  };
  for (const Case& c : cases) {
    SCOPED_TRACE(StrCat(c.input, " by ", c.filter));
    std::vector<Tensor> wanted;
    for (const auto& [type, tolerance] : {std::pair{DType::kFloat, 3e-4}, {DType::kDouble, 1e-11}}) {
      for (const int threads : {1, 3, 64}) {
        const std::vector<Tensor> got = RunAllThree(c, type, threads);
        if (wanted.empty()) wanted = PlainAllThree(c, got[0].shape());
        for (int i = 0; i < 3; ++i) EXPECT_THAT(got[i], IsTensor(wanted[i].Cast(type), tolerance)) << "result " << i;
      }
    }
  }
}

TEST(ConvTest, UsesWinogradOnlyWhereItPays) {
  using internal::ConvAlgorithm;
  using internal::FilterUse;
  const auto algorithm = [](int64_t size, int64_t channels, int64_t stride, FilterUse use = FilterUse::kManyTimes) {
    const internal::Window window{size, size / stride, 3, stride, 1, 1};
    return internal::ChooseAlgorithm({1, window, window, channels, channels}, use);
  };
  EXPECT_EQ(algorithm(56, 64, 1), ConvAlgorithm::kWinograd);
  EXPECT_EQ(algorithm(56, 64, 2), ConvAlgorithm::kDirect);
  EXPECT_EQ(algorithm(56, 3, 1), ConvAlgorithm::kDirect);
  EXPECT_EQ(algorithm(4, 512, 1), ConvAlgorithm::kDirect);
  EXPECT_EQ(algorithm(8, 256, 1, FilterUse::kOnce), ConvAlgorithm::kDirect);
}

TEST(ConvTest, PutsOddPaddingAfter) {
  for (const DType type : {DType::kFloat, DType::kDouble, DType::kHalf, DType::kInt32}) {
    const Tensor x = Tensor::Of<float>({1, 2, 3, 4, 5, 6}, {1, 2, 3, 1}).Cast(type);
    const Tensor w = Tensor::Of<float>({1, 10, 0, 100}, {2, 2, 1, 1}).Cast(type);
    EXPECT_THAT(Evaluate(ops::Conv2D(Scope(), x, w, {.padding = Padding::kSame})),
                IsTensor(Tensor::Of<float>({521, 632, 3, 54, 65, 6}, {1, 2, 3, 1}).Cast(type)));
  }
}

TEST(ConvTest, KeepsGroupsApart) {
  const Tensor x = Tensor::Of<float>({1, 10}, {1, 1, 1, 2}), w = Tensor::Of<float>({1, 2, 3, 4}, {1, 1, 2, 2});
  const Tensor wanted = Tensor::Of<float>({1, 2, 30, 40}, {1, 1, 1, 4});
  EXPECT_THAT(Evaluate(ops::DepthwiseConv2dNative(Scope(), x, w)), IsTensor(wanted));
  EXPECT_THAT(Evaluate(ops::Conv2D(Scope(), x, w.Reshaped({1, 1, 1, 4}))), IsTensor(wanted));
}

TEST(ConvTest, InfersWhatItCanOfTheShape) {
  const Scope s;
  const Output x = ops::Placeholder(s, DType::kFloat, {-1, 3, 9, -1});
  const ConvOptions options{.strides = {2, 2}, .data_format = ops::DataFormat::kNCHW};
  EXPECT_EQ(ops::Conv2D(s, x, Tensor::Zeros(DType::kFloat, {3, 3, 3, 8}), options).shape(),
            (PartialShape{-1, 8, 4, -1}));
}

TEST(ConvTest, SaysWhatDoesNotFit) {
  const Tensor x = Tensor::Zeros(DType::kFloat, {1, 4, 4, 3});
  const auto refuses = [&](const Shape& filter, const ConvOptions& options, const char* words) {
    EXPECT_THAT([&] { ops::Conv2D(Scope(), x, Tensor::Zeros(DType::kFloat, filter), options); },
                ThrowsError(Code::kInvalidArgument, HasSubstr(words)));
  };
  refuses({1, 1, 2, 4}, {}, "is for 2 channels");
  refuses({1, 1, 1, 4}, {}, "3 groups");
  refuses({7, 1, 3, 4}, {}, "spans 7 rows");
  refuses({1, 1, 3, 4}, {.strides = {0, 1}}, "strides must be positive");
  refuses({1, 1, 3, 4}, {.explicit_padding = {{0, -1, 0, 0}}}, "explicit_paddings");
  EXPECT_THAT(([&] { ops::Conv2DBackpropInput(Scope(), x.shape(), Tensor::Zeros(DType::kFloat, {2, 2, 3, 3}), x); }),
              ThrowsError(Code::kInvalidArgument, HasSubstr("[1,3,3,3]")));
}

}  // namespace
}  // namespace sluice
