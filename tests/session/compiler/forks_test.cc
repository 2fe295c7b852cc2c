// Independent branches, which a session tries both overlapped and in turn over its first runs.
#include "core/task_watch.h"
#include "tests/session/compiler/fusion_test.h"

namespace sluice {
namespace {

constexpr int kRunsToTryBoth = 8;

class ForkTest : public FusionTest {
 protected:
  // One matrix's decomposition takes a single thread.
  Output Costly(Output x) { return ops::Svd(s_, x).s; }
  Output Recurrence(Output x) {
    const Output w = Weights({96, 96}, -0.1, 0.1);
    return ops::While(
        s_, {0, x}, [](const Scope&, const std::vector<Output>& v) { return v[0] < 20; },
        [&](const Scope& s, const std::vector<Output>& v) -> std::vector<Output> {
          return {v[0] + 1, ops::Tanh(s, ops::MatMul(s, v[1], w))};
        })[1];
  }
  Session NewSession() { return Session(s_.graph(), {.threads = 3, .gpu = {.use = GpuOptions::Use::kNever}}); }
};

TEST_F(ForkTest, BranchesThatOneThreadWouldRunAreOverlapped) {
  const Output x = Fed({64, 64}), sum = Costly(x) + Costly(Fed({64, 64}));
  Session session = NewSession();
  int jobs = 0;
  const auto run_backwards = [&](int tasks, FunctionRef<void(int)> task) {
    jobs += tasks == 2;
    while (tasks > 0) task(--tasks);
  };
  const internal::TaskWatch watch(run_backwards);
  const Tensor first = session.Run(feeds_, {sum})[0];
  EXPECT_EQ(jobs, 0);
  for (int run = 1; run < kRunsToTryBoth; ++run) EXPECT_THAT(session.Run(feeds_, {sum})[0], IsTensor(first, 0));
  EXPECT_GT(jobs, 0);
}

TEST_F(ForkTest, LoopsAndSharedInputsGiveTheSameBitsEitherWay) {
  const Output shared = ops::Softmax(s_, Fed({48, 96})), fetched = Recurrence(shared);
  const Output joined = ops::Concat(s_, {Recurrence(shared * 2), Recurrence(-shared), ops::Cumsum(s_, shared, 1)}, 0);
  Session session = NewSession();
  const std::vector<Tensor> first = session.Run(feeds_, {joined, fetched});
  EXPECT_THAT(first[0], IsTensor(Evaluate(joined, feeds_, {.optimize = false}), 1e-4));
  for (int run = 1; run < kRunsToTryBoth; ++run)
    EXPECT_THAT(session.Run(feeds_, {joined, fetched}), ElementsAre(IsTensor(first[0], 0), IsTensor(first[1], 0)));
}

TEST_F(ForkTest, AnErrorNamesItsNodeWheneverItComesAndTheSessionGoesOn) {
  const Output x = Fed({64, 64}), gram = ops::MatMul(s_, x, x, {.transpose_a = true});
  const Output sum = ops::MatrixInverse(s_.WithName("inverse"), gram) + Costly(Fed({64, 64}));
  const std::vector<Feed> singular = {{x, Tensor::Zeros(DType::kFloat, {64, 64})}, feeds_[1]};
  Session session = NewSession();
  const Tensor first = session.Run(feeds_, {sum})[0];
  for (int run = 1; run < kRunsToTryBoth; ++run) {
    EXPECT_THAT([&] { session.Run(singular, {sum}); }, ThrowsError(Code::kInvalidArgument, HasSubstr("inverse")));
    EXPECT_THAT(session.Run(feeds_, {sum})[0], IsTensor(first, 0));
  }
}

}  // namespace
}  // namespace sluice
