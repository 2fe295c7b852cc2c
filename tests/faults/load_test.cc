// Sessions inside a busy server: many threads, long lives, cancellation and forks.
#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <future>
#include <thread>

#include "core/crew.h"
#include "io/file.h"
#include "sluice/gradients.h"
#include "sluice/ops/array.h"
#include "sluice/ops/containers.h"
#include "sluice/ops/linalg.h"
#include "sluice/ops/math.h"
#include "sluice/ops/nn.h"
#include "sluice/proto/config.pb.h"
#include "tensorflow/c/c_api.h"
#include "tests/support/sanitized.h"
#include "tests/support/testing.h"

namespace sluice {
namespace {

using namespace std::chrono_literals;
using ops::Outputs;

size_t Count(const char* what) { return internal::ListFolder(StrCat("/proc/self/", what)).size(); }

// A thread stays listed for an instant after it is joined.
void AwaitThreads(size_t count) {
  for (int tries = 0; tries < 5000 && Count("task") > count; ++tries) std::this_thread::sleep_for(1ms);
}

struct Footprint {
  Footprint() {
    std::ifstream("/proc/self/statm") >> pages >> resident;
    resident *= getpagesize();
  }

  void ExpectLevel() const {
    AwaitThreads(threads);
    const Footprint now;
    EXPECT_LE(now.threads, threads);
    EXPECT_EQ(now.files, files);
    if (kSanitized) return;
    EXPECT_LT(now.heap, heap + (64 << 10));
    EXPECT_LT(now.resident, resident + (4 << 20));
  }

  size_t pages = 0, resident = 0, heap = mallinfo2().uordblks + mallinfo2().hblkhd;
  size_t threads = Count("task"), files = Count("fd");
};

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// A convolution, a recurrent loop and its gradient, on images of any size.
// Those here ask for three or more, but never get more than there are CPUs.
size_t FewestThreadsOfASession() { return std::min(3, internal::AvailableCpus()); }

class LoadTest : public ::testing::Test {
 protected:
  LoadTest() {
    const Variable filter = ops::Variable(s, RandomTensor(DType::kFloat, {3, 3, 4, 32}), {.resource = false});
    const Output rows = ops::Reshape(s, ops::Relu(s, ops::Conv2D(s, x, filter)), {-1, 32});
    const Output state = ops::While(
        s, {0, rows}, [](const Scope&, const Outputs& v) { return v[0] < 2; },
        [&](const Scope& body, const Outputs& v) -> Outputs {
          return {v[0] + 1, ops::Tanh(body, ops::MatMul(body, v[1], weights))};
        })[1];
    y = ops::Sum(s.WithName("y"), state, 0);
    slope = Gradients(s, {y}, {x})[0];
  }

  static Tensor Images(int64_t height, int64_t width, uint32_t seed = 1) {
    return RandomTensor(DType::kFloat, {1, height, width, 4}, seed);
  }
  Session Start(const SessionOptions& options = {.threads = 3}) {
    Session session(s.graph(), options);
    session.InitializeVariables();
    return session;
  }
  Output Endless(const Scope& scope) {
    return ops::While(
        scope, {1.0}, [](const Scope&, const Outputs& v) { return v[0] > 0; },
        [](const Scope&, const Outputs& v) { return v; })[0];
  }

  // The exit status of a child that calls `work`, which is a signal's if it hangs.
  static int InChild(const std::function<int()>& work) {
    const pid_t child = fork();
    if (child == 0) {
      alarm(60);
      _exit(work());
    }
    int status = 0;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }

  Scope s;
  const Output x = ops::Placeholder(s.WithName("x"), DType::kFloat, {1, -1, -1, 4});
  const Variable weights = ops::Variable(s, RandomTensor(DType::kFloat, {32, 32}, 2, -0.2, 0.2));
  Output y, slope;
};

TEST_F(LoadTest, EightThreadsGetTheAnswersOfOneWhileAnotherExtendsTheGraph) {
  constexpr int kThreads = 8, kRuns = 1000, kInputs = 13;
  const Variable count = ops::Variable(s, 0);
  const Operation increment = ops::AssignAdd(s, count, 1);
  std::vector<Tensor> inputs;
  std::vector<std::vector<Tensor>> answers;
  Session alone = Start(), shared = Start();
  for (int i = 0; i < kInputs; ++i) {
    inputs.push_back(Images(3 + i, 5, i));
    answers.push_back({alone.Run({{x, inputs[i]}}, {y})[0], alone.Run({{x, inputs[i]}}, {slope})[0]});
  }
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int t = 0; t < kThreads; ++t) {
    threads.emplace_back([&, t] {
      for (int run = 0; run < kRuns; ++run) {
        if (run % 100 == t) shared.InitializeVariables();
        const int i = (run + t) % kInputs, which = int{run % 8 == t};
        ASSERT_THAT(shared.Run({{x, inputs[i]}}, {which ? slope : y}, {increment})[0], IsTensor(answers[i][which], 0));
      }
    });
  }
  // More plans than a session keeps, so that the others' are dropped under them.
  for (int i = 0; i < 150; ++i) {
    const Variable added = ops::Variable(s, i);
    const Output sum = ops::While(
        s, {0}, [&](const Scope& test, const Outputs& v) { return v[0] < ops::Read(test, added); },
        [](const Scope&, const Outputs& v) { return Outputs{v[0] + 1}; })[0];
    if (i % 50 == 0) Gradients(s, {y * 2}, {x});
    shared.SetVariable(added, Tensor::Scalar(i));
    EXPECT_EQ(shared.Run({}, {sum})[0].scalar<int32_t>(), i);
  }
  threads.clear();
  EXPECT_EQ(shared.GetVariable(count).scalar<int32_t>(), kThreads * kRuns);
}

TEST_F(LoadTest, AThousandSessionsLeaveNothingBehind) {
  const Tensor images = Images(16, 16);
  const std::string bytes = s.graph()->ToGraphDef();
  const auto serve = [&](int sessions) {
    for (int i = 0; i < sessions; ++i) {
      const std::shared_ptr<Graph> graph = i % 10 == 0 ? Graph::FromGraphDef(bytes) : s.graph();
      Session session(graph, {.threads = 3});
      session.InitializeVariables();
      session.Run({{graph->output("x"), images}}, {graph->output("y")});
    }
  };
  serve(50);
  const Footprint before;
  serve(1000);
  before.ExpectLevel();
}

TEST_F(LoadTest, EverChangingShapesLeaveMemoryLevel) {
  Session session = Start({.threads = 2});
  const Output a = ops::Placeholder(s, DType::kFloat), b = ops::Placeholder(s, DType::kFloat, {-1, 32});
  const std::vector<Output> fetches = {y, ops::Sum(s, ops::Tanh(s, a + a), 0), ops::MatMul(s, b, weights)};
  const Tensor values = RandomTensor(DType::kFloat, {1 << 14});
  const auto part = [&](const Shape& shape) { return values.Rows(0, shape.size()).Reshaped(shape); };
  // No two runs have the same shapes, and the first have the largest.
  const auto run = [&](int64_t i) {
    const Shape any = {1 + i % 10, 1 + i / 10 % 10, 1 + i / 100 % 10, 1 + i / 1000 % 10};
    session.Run({{x, part({1, 3 + i % 5, 3 + i % 7, 4})}, {a, part(any)}, {b, part({1 + i % 41, 32})}}, fetches);
  };
  constexpr int64_t kRuns = kSanitized ? 5000 : 100'000;
  for (int64_t i = kRuns + 2000; i > kRuns; --i) run(i + 7999);
  const Footprint before;
  for (int64_t i = 0; i < kRuns; ++i) run(i);
  before.ExpectLevel();
}

class CSessionTest : public LoadTest {
 protected:
  void TearDown() override { TF_DeleteSession(session, nullptr); }

  void Open() {
    const std::string bytes = s.graph()->ToGraphDef();
    const TF_Buffer graph_def = {bytes.data(), bytes.size()};
    TF_GraphImportGraphDef(graph.get(), &graph_def, nullptr, nullptr);
    proto::ConfigProto config;
    config.set_intra_op_parallelism_threads(1);
    config.set_inter_op_parallelism_threads(1);
    const Owned<TF_SessionOptions> options(TF_NewSessionOptions(), TF_DeleteSessionOptions);
    TF_SetConfig(options.get(), config.SerializeAsString().data(), config.ByteSizeLong(), nullptr);
    session = TF_NewSession(graph.get(), options.get(), nullptr);
  }
  TF_Code Run(Operation target) {
    const Owned<TF_Status> status(TF_NewStatus(), TF_DeleteStatus);
    const TF_Operation* op = TF_GraphOperationByName(graph.get(), target.name().c_str());
    TF_SessionRun(session, nullptr, nullptr, nullptr, 0, nullptr, nullptr, 0, &op, 1, nullptr, status.get());
    return TF_GetCode(status.get());
  }

  const Owned<TF_Graph> graph{TF_NewGraph(), TF_DeleteGraph};
  TF_Session* session = nullptr;
};

TEST_F(CSessionTest, WithBothThreadSettingsAtOneNoThreadStarts) {
  const Variable large = ops::Variable(s, RandomTensor(DType::kFloat, {300, 300}));
  const Operation square = ops::Assign(s, large, ops::MatMul(s, large, large));
  const size_t threads = Count("task");
  Open();
  EXPECT_EQ(Run(large.initializer), TF_OK);
  EXPECT_EQ(Run(square), TF_OK);
  EXPECT_LE(Count("task"), threads);
  Session several = Start();
  several.Run({}, {}, {square});
  EXPECT_GE(Count("task"), FewestThreadsOfASession());
}

TEST_F(CSessionTest, ClosingStopsTheRunsInFlight) {
  const ops::Queue started(s, {DType::kInt32}), empty(s, {DType::kInt32});
  const Scope then = s.After({started.Enqueue(s, {1})});
  const Operation loop = Endless(then), wait = empty.Dequeue(then)[0], both = ops::Group(s, {started.Dequeue(s)[0]});
  Open();
  std::future<TF_Code> looping = std::async(std::launch::async, [&] { return Run(loop); });
  std::future<TF_Code> waiting = std::async(std::launch::async, [&] { return Run(wait); });
  for (int i = 0; i < 2; ++i) EXPECT_EQ(Run(both), TF_OK);
  TF_CloseSession(session, nullptr);
  EXPECT_EQ(looping.get(), TF_CANCELLED);
  EXPECT_EQ(waiting.get(), TF_CANCELLED);
  EXPECT_EQ(Run(both), TF_CANCELLED);
}

TEST_F(LoadTest, ATimeoutOrAStopEndsALoopOrAWaitAndTheSessionGoesOn) {
  const ops::Queue started(s, {DType::kInt32}), empty(s, {DType::kInt32}), full(s, {DType::kInt32}, {.capacity = 1});
  const Output has_started = started.Dequeue(s)[0];
  const Scope then = s.After({started.Enqueue(s, {1})});
  const Output nested = ops::While(
      then, {1.0}, [](const Scope&, const Outputs& v) { return v[0] > 0; },
      [&](const Scope& body, const Outputs& v) { return Outputs{v[0] * Endless(body)}; })[0];
  const std::vector<Operation> endless = {Endless(then), nested, empty.Dequeue(then)[0], full.Enqueue(then, {2})};
  Session session = Start();
  session.Run({}, {}, {full.Enqueue(s, {1})});
  for (const Operation op : endless) {
    std::stop_source source;
    const std::jthread stopper([&] { session.Run({}, {has_started}), source.request_stop(); });
    EXPECT_THAT([&] { session.Run({}, {}, {op}, {.stop = source.get_token()}); }, ThrowsError(Code::kCancelled));
  }
  for (const Operation op : endless) {
    EXPECT_THAT([&] { session.Run({}, {}, {op}, {.timeout = 10ms}); }, ThrowsError(Code::kDeadlineExceeded));
  }
  session.Run({}, {}, {empty.Enqueue(s, {5})});
  EXPECT_THAT(session.Run({}, {empty.Dequeue(s)[0], full.Dequeue(s)[0]}),
              ElementsAre(IsTensor(Tensor::Scalar(5)), IsTensor(Tensor::Scalar(1))));
}

TEST_F(LoadTest, AChildForkedAfterARunGoesOnWithThreadsOfItsOwn) {
  std::optional<Session> session = Start();
  const Tensor images = Images(32, 32);
  Tensor answer = session->Run({{x, images}}, {slope})[0];
  const auto agrees = [&] { return IsTensor(answer, 0).Matches(session->Run({{x, images}}, {slope})[0]); };
  EXPECT_EQ(InChild([&] { return session.reset(), answer = {}, 0; }), 0);
  EXPECT_EQ(InChild([&] {
              const bool works = agrees() && Count("task") >= FewestThreadsOfASession() &&
                                 InChild([&] { return int{!agrees()}; }) == 0;
              session->Run({{x, images}}, {y + 1});
              return session.reset(), int{!works};
            }),
            0);
  EXPECT_TRUE(agrees());
}

TEST_F(LoadTest, AChildForkedAmongRunsWorksOrFailsAndNeverHangs) {
  const ops::Queue started(s, {DType::kInt32}), empty(s, {DType::kInt32});
  const Output wait = empty.Dequeue(s.After({started.Enqueue(s, {1})}))[0], has_started = started.Dequeue(s)[0];
  std::optional<Session> session = Start({.threads = 1});
  const Tensor images = Images(3, 3);
  const auto run = [&] {
    int code = 0;
    try {
      session->Run({{x, images}}, {y});
    } catch (const Error& error) {
      code = static_cast<int>(error.code());
    }
    session.reset();
    return code;
  };
  constexpr int kRefused = static_cast<int>(Code::kFailedPrecondition);
  {
    const std::jthread runner([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) session->Run({{x, images}}, {y});
    });
    for (int i = 0; i < (kSanitized ? 0 : 100); ++i) ASSERT_THAT(InChild(run), ::testing::AnyOf(0, kRefused));
  }
  const std::jthread waiter([&](const std::stop_token& stop) {
    EXPECT_THAT([&] { session->Run({}, {wait}, {}, {.stop = stop}); }, ThrowsError(Code::kCancelled));
  });
  session->Run({}, {has_started});
  EXPECT_EQ(InChild(run), kRefused);
}

}  // namespace
}  // namespace sluice
