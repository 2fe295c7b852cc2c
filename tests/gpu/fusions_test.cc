// What the compiler makes of a graph for a GPU, against the graph as written on the CPU.
#include "sluice/sluice.h"
#include "tests/gpu/gpu_test.h"
#include "tests/support/random_net.h"

namespace sluice {
namespace {

using ops::Outputs;

const SessionOptions kAsWritten = {.gpu = {.use = GpuOptions::Use::kNever}, .optimize = false};

class GpuFusions : public GpuTest {
 protected:
  Tensor Random(const Shape& shape, double low = -1, double high = 1) {
    return RandomTensor(DType::kFloat, shape, ++seed_, low, high);
  }
  Output Weights(const Shape& shape, double low = -1, double high = 1) {
    return ops::Const(s, Random(shape, low, high));
  }
  Output Fed(const Tensor& value) {
    Dims open = value.shape().dims();
    open[0] = -1;
    return feeds_.emplace_back(ops::Placeholder(s, value.dtype(), open), value).output;
  }
  Output Fed(const Shape& shape) { return Fed(Random(shape)); }

  // Checks several runs, so that later ones use kept weights, compiled kernels and replays. Returns the last's
  // launches.
  int64_t Check(const Outputs& fetches, const std::vector<Operation>& targets = {}, double tolerance = 1e-4) {
    SessionOptions as_written = kAsWritten, on_gpu = kOnGpu;
    as_written.seed = on_gpu.seed = 5;
    Session cpu(s.graph(), as_written), gpu(s.graph(), on_gpu);
    cpu.InitializeVariables();
    gpu.InitializeVariables();
    for (int run = 0; run < 4; ++run) {
      const std::vector<Tensor> wanted = cpu.Run(feeds_, fetches, targets);
      last.emplace(gpu, feeds_, fetches, targets);
      ExpectWorkOnCard(last->metadata);
      for (size_t i = 0; i < wanted.size(); ++i)
        EXPECT_THAT(last->results[i], IsTensor(wanted[i], tolerance)) << "run " << run << ", result " << i;
    }
    return last->metadata.gpu_work.begin()->second.launches;
  }

  Output Attention(Output q, Output k, Output v, const std::function<Output(Output)>& mask) {
    const auto by_head = [&](Output x) { return ops::Transpose(s, x, {0, 2, 1, 3}); };
    const Output scores = ops::BatchMatMul(s, by_head(q), by_head(k), {.adj_y = true}) * 0.3;
    return by_head(ops::BatchMatMul(s, ops::Softmax(s, mask(scores)), by_head(v)));
  }

  std::optional<Parts> last;

 private:
  std::vector<Feed> feeds_;
  uint32_t seed_ = 0;
};

TEST_F(GpuFusions, AChainOfElementOpsIsOneLaunch) {
  for (const Shape& shape : {Shape{3, 7}, Shape{130, 128}, Shape{99, 101}}) {
    const Output x = Fed(shape), y = ops::Tanh(s, x * Weights({shape.dim(1)}) + 0.5) * Fed({shape.dim(0), 1});
    EXPECT_EQ(Check({ops::Select(s, y > 0, ops::Exp(s, y), ops::Sigmoid(s, x) - y)}), 1) << ToString(shape);
  }
}

TEST_F(GpuFusions, ALayerNormIsOneLaunch) {
  for (const Shape& shape : {Shape{5, 3}, Shape{150, 64}, Shape{3, 3001}})
    EXPECT_EQ(Check({nn::LayerNorm(s)(Fed(shape) + Fed(shape))}), 1) << ToString(shape);
}

TEST_F(GpuFusions, AProductTakesItsBiasAndRelu) {
  const Output y = ops::Relu(s, ops::MatMul(s, Fed({12, 16}), Weights({16, 24})) + Weights({24}) + Fed({12, 24}));
  EXPECT_EQ(Check({y}), 1);
}

TEST_F(GpuFusions, AConvolutionTakesItsBatchNormAndRelu) {
  Output y = Fed({2, 6, 6, 8});
  constexpr int kLayers = 4;
  for (int layer = 0; layer < kLayers; ++layer) {
    const Output normalized =
        ops::FusedBatchNorm(s, ops::Conv2D(s, y, Weights({3, 3, 8, 8}, -0.2, 0.2), {.padding = ops::Padding::kSame}),
                            Weights({8}), Weights({8}), Weights({8}), Weights({8}, 0.5, 2), {.is_training = false})
            .y;
    y = ops::Relu(s, normalized + y);
  }
  EXPECT_LE(Check({y}), kLayers + 2) << "the channels move once each way";
}

TEST_F(GpuFusions, ANanPassesThroughAFusedRelu) {
  Tensor images = Random({1, 4, 4, 8});
  images.mutable_values<float>()[37] = NAN;
  const Output x = Fed(images);
  Check({ops::Relu(s, ops::Conv2D(s, x, Weights({1, 1, 8, 8})) + Weights({8})),
         ops::Relu(s, ops::MatMul(s, ops::Reshape(s, x, {-1, 8}), Weights({8, 8})) + Weights({8}))});
}

TEST_F(GpuFusions, AttentionIsOneLaunch) {
  for (const auto& [queries, keys, depth] : {std::tuple(5, 9, 4), {70, 131, 16}, {1, 33, 64}}) {
    const Output q = Fed({2, queries, 2, depth}), k = Fed({2, keys, 2, depth}), v = Fed({2, keys, 2, depth});
    const Output padding = Fed({2, 1, 1, keys}), seen = Fed(RandomTensor(DType::kBool, {queries, keys}));
    EXPECT_EQ(Check({Attention(q, k, v, [&](Output scores) { return scores + padding; })}), 1);
    Check({Attention(q, k, v, [&](Output scores) { return ops::Select(s, seen, scores, -1e9F); })});
    EXPECT_EQ(last->Count("GPU:0", "_Attention"), 1);
  }
}

TEST_F(GpuFusions, AttentionsGradient) {
  const Outputs inputs = {Fed({2, 11, 3, 8}), Fed({2, 19, 3, 8}), Fed({2, 19, 3, 8})};
  const Output padding = Fed({2, 1, 1, 19});
  const Output y = Attention(inputs[0], inputs[1], inputs[2], [&](Output scores) { return scores + padding; });
  Check(Gradients(s, {ops::Sum(s, y * Fed({2, 11, 3, 8}))}, inputs));
  EXPECT_EQ(last->Count("GPU:0", "_AttentionGrad"), 1);
}

TEST_F(GpuFusions, AResidualNetTrainsWithItsChannelsFirst) {
  Output y = nn::Conv2D(s, 4, {3, 3})(Fed({3, 8, 8, 2}));
  for (int block = 0; block < 2; ++block)
    y = ops::Relu(s, y + nn::BatchNorm(s)(nn::Conv2D(s, 4, {3, 3}, {.use_bias = false})(y), true));
  y = s.Apply("MaxPool", {y}, {{"ksize", Dims{1, 3, 3, 1}}, {"strides", Dims{1, 2, 2, 1}}, {"padding", "SAME"}});
  const Output logits = nn::Dense(s, 5)(ops::Mean(s, y, {1, 2}));
  const Output loss = ops::Mean(s, nn::SparseCrossEntropy(s, logits, Fed(Tensor::Of({4, 0, 2}))));
  Check({loss, logits}, {train::Momentum(0.1).Minimize(s, loss)}, 5e-4);
  EXPECT_LE(last->Count("GPU:0", "Transpose"), 3);
}

TEST_F(GpuFusions, ARecurrentNetTrainsUnderEachAggregation) {
  const Output loss = ops::Mean(s, ops::Square(s, nn::GRU(s, 6)(nn::LSTM(s, 8)(Fed({2, 7, 4})).outputs).outputs));
  for (const Aggregation aggregation : {Aggregation::kAddN, Aggregation::kTree, Aggregation::kAccumulateN}) {
    Check({loss}, {train::GradientDescent(2.0).Minimize(s, loss, {.aggregation = aggregation})});
    EXPECT_EQ(last->metadata.gpu_work.begin()->second.waits, 1);
  }
}

TEST_F(GpuFusions, AnOptimizerUpdatesManyVariablesInOneLaunch) {
  std::vector<Operation> updates;
  Outputs values;
  for (int size = 1; size < 20000; size = 2 * size + 1) {
    const Variable w = ops::Variable(s, Random({size})), velocity = ops::Variable(s, Random({size}));
    updates.push_back(s.Add("ResourceApplyMomentum", {w.handle, velocity.handle, 0.1F, Fed({size}), 0.9F}));
    values.push_back(ops::Read(s.After({updates.back()}), w));
  }
  Check(values);
  EXPECT_EQ(Check({}, updates), 1);
}

TEST_F(GpuFusions, DropoutDrawsAnewInEachReplay) {
  Check({nn::Dropout(s, ops::Tanh(s, Fed({40, 9})), 0.5, true, /*seed=*/3)});
}

TEST_F(GpuFusions, SixteenBitFloatsStayOnTheCard) {
  for (const DType dtype : {DType::kHalf, DType::kBFloat16}) {
    const auto weights = [&](const Shape& shape) { return ops::Const(s, Random(shape, -0.3, 0.3).Cast(dtype)); };
    const Output images = ops::Relu(s, ops::Conv2D(s, Fed(Random({2, 4, 4, 8}).Cast(dtype)), weights({3, 3, 8, 8})));
    const Output logits = ops::MatMul(s, ops::Mean(s, images, {1, 2}), weights({8, 8})) + weights({8});
    Check({ops::Softmax(s, logits)}, {}, 2e-2);
    EXPECT_EQ(last->Count("CPU:0", "_Send"), 1);
    EXPECT_EQ(last->Count("GPU:0", "_Send"), 1);
  }
}

// SLUICE_TRIALS multiplies their number, and SLUICE_SEED is that of the first.
TEST_F(GpuFusions, RandomNetsGiveTheCpusResultsAndRepeatTheirBits) {
  const int64_t first = Setting("SLUICE_SEED", 1), count = 12 * Setting("SLUICE_TRIALS", 1);
  for (int64_t seed = first; seed < first + count; ++seed) {
    SCOPED_TRACE(StrCat("seed ", seed));
    const RandomNet net(seed);
    Session cpu = net.Start(kAsWritten), gpu = net.Start(kOnGpu);
    Dice dice(~seed);
    for (int trial = 0; trial < 2; ++trial) {
      const Sizes sizes{dice.Among({1, 2, 3}), dice.Among({1, 2, 5, 17, 40}), dice.OneIn(3)};
      RunMetadata metadata;
      const std::vector<Tensor> wanted = net.Run(cpu, sizes), found = net.Run(gpu, sizes, {.metadata = &metadata});
      ExpectWorkOnCard(metadata);
      for (size_t i = 0; i < wanted.size(); ++i) EXPECT_THAT(found[i], IsTensor(wanted[i], 2e-4)) << i;
      for (int again = 0; again < 2; ++again) EXPECT_TRUE(std::ranges::equal(found, net.Run(gpu, sizes), SameBits));
    }
  }
}

}  // namespace
}  // namespace sluice
