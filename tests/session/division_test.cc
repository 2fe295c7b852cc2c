// How kernels would divide their work on a large machine. This counts tasks; `sluice_division` weighs them too.
#include "core/task_watch.h"
#include "sluice/gradients.h"
#include "sluice/ops.h"
#include "tests/support/each_target.h"

namespace sluice {
namespace {

class DivisionTest : public ::testing::TestWithParam<int> {
 protected:
  // A task has at least one panel of columns, and AVX-512's are so wide that these sizes would have too few.
  void SetUp() override { ChooseTargets(hwy::SupportedTargets() & ~HWY_AVX3); }
  void TearDown() override { ChooseTargets(0); }

  Output Fed(const Shape& shape, DType dtype = DType::kFloat) {
    feeds_.push_back({ops::Placeholder(s_, dtype, shape), RandomTensor(dtype, shape, 1, 0, 1)});
    return feeds_.back().output;
  }
  Output Weights(const Shape& shape) { return ops::Const(s_, RandomTensor(DType::kFloat, shape, 2)); }
  Output Ids(int64_t count, int limit) { return ops::Const(s_, RandomTensor(DType::kInt32, {count}, 3, 0, limit)); }

  // Some job of the run, with those that its tasks start, has a task for at least three quarters of the threads.
  void ExpectSpread(Output result) {
    const int threads = GetParam();
    int depth = 0, tasks_in_job = 0, most_tasks = 0;
    const auto run_job = [&](int tasks, FunctionRef<void(int)> task) {
      tasks_in_job = depth++ == 0 ? tasks : tasks_in_job + tasks - 1;
      most_tasks = std::max(most_tasks, tasks_in_job);
      for (int i = 0; i < tasks; ++i) task(i);
      --depth;
    };
    Session session(s_.graph(), {.threads = threads, .gpu = {.use = GpuOptions::Use::kNever}});
    session.Run(feeds_, {result});  // This one packs the weights.
    const internal::TaskWatch watch(run_job);
    const Tensor found = session.Run(feeds_, {result})[0];
    EXPECT_GE(most_tasks, threads * 3 / 4) << result.op().type() << " of " << ToString(result.op().input(0).shape());
    EXPECT_THAT(found,
                IsTensor(Evaluate(result, feeds_, {.threads = 1, .gpu = {.use = GpuOptions::Use::kNever}}), 1e-3))
        << result.op().type();
    feeds_.clear();
  }

  Scope s_;
  std::vector<Feed> feeds_;
};
INSTANTIATE_TEST_SUITE_P(, DivisionTest, ::testing::Values(16, 64), ::testing::PrintToStringParamName());

TEST_P(DivisionTest, Products) {
  ExpectSpread(ops::MatMul(s_, Fed({128, 768}), Weights({768, 768})));
  ExpectSpread(ops::MatMul(s_, Fed({1, 1024}), Weights({1024, 4096})));
  ExpectSpread(ops::MatMul(s_, Fed({4096, 128}), Weights({128, 16})));
  ExpectSpread(ops::MatMul(s_, Fed({2048, 256}), Fed({2048, 256}), {.transpose_a = true}));
  ExpectSpread(ops::BatchMatMul(s_, Fed({12, 128, 64}), Fed({12, 64, 128})));
  for (const DType dtype : {DType::kDouble, DType::kComplex64, DType::kInt32})
    ExpectSpread(ops::MatMul(s_, Fed({256, 256}, dtype), Fed({256, 256}, dtype)));
}

TEST_P(DivisionTest, Convolutions) {
  const ops::ConvOptions same{.padding = ops::Padding::kSame};
  ExpectSpread(ops::Conv2D(s_, Fed({1, 56, 56, 64}), Weights({3, 3, 64, 64}), same));
  ExpectSpread(ops::Conv2D(s_, Fed({1, 14, 14, 512}), Weights({3, 3, 512, 512}), same));
  ExpectSpread(ops::Conv2D(s_, Fed({1, 224, 224, 3}), Weights({7, 7, 3, 32}), {.strides = {2, 2}}));
  ExpectSpread(ops::Conv2D(s_, Fed({1, 1, 8000, 32}), Weights({1, 5, 32, 32}), same));
  ExpectSpread(ops::Conv2D(s_, Fed({1, 128, 128, 32}), Weights({3, 3, 32, 3}), same));
  ExpectSpread(ops::DepthwiseConv2dNative(s_, Fed({1, 56, 56, 144}), Weights({3, 3, 144, 1}), same));
  ExpectSpread(ops::DepthwiseConv2dNative(s_, Fed({1, 14, 14, 672}), Weights({5, 5, 672, 1}), same));
  const Shape image{16, 32, 32, 32}, filter{3, 3, 32, 32}, each{3, 3, 32, 1};
  ExpectSpread(ops::Conv2DBackpropInput(s_, image, Weights(filter), Fed(image), same));
  ExpectSpread(ops::Conv2DBackpropFilter(s_, Fed(image), filter, Fed(image), same));
  ExpectSpread(ops::DepthwiseConv2dNativeBackpropFilter(s_, Fed(image), each, Fed(image), same));
}

TEST_P(DivisionTest, PassesOverMemory) {
  const Shape large{2048, 1024};
  ExpectSpread(ops::Tanh(s_, Fed(large)));
  ExpectSpread(ops::Sigmoid(s_, Fed(large) * 2 + Weights({1024})));
  ExpectSpread(ops::Cast(s_, Fed(large), DType::kHalf));
  ExpectSpread(ops::Softmax(s_, Fed(large)));
  ExpectSpread(ops::Sum(s_, Fed(large), {0}));
  ExpectSpread(ops::Sum(s_, Fed(large), {1}));
  ExpectSpread(ops::Sum(s_, Fed(large), {0, 1}));
  ExpectSpread(ops::ArgMax(s_, Fed(large), 1));
  ExpectSpread(ops::Transpose(s_, Fed(large), {1, 0}));
  ExpectSpread(ops::Concat(s_, {Fed(large), Fed(large)}, 1));
  ExpectSpread(ops::Gather(s_, Fed(large), Ids(2000, 2048)));
}

TEST_P(DivisionTest, BatchesOfTransformsAndDecompositions) {
  ExpectSpread(ops::RFFT(s_, Fed({1024, 400}), {400}));
  ExpectSpread(ops::FFT(s_, Fed({4, 256, 256}, DType::kComplex64), 2));
  ExpectSpread(ops::Svd(s_, Fed({128, 20, 20})).s);
  ExpectSpread(ops::Qr(s_, Fed({128, 30, 30})).r);
}

}  // namespace
}  // namespace sluice
