// Each test starts copies of this program as ranks, and those run its body.
#include <dlfcn.h>

#include <filesystem>
#include <thread>

#include "core/copy.h"
#include "distributed/world/world.h"
#include "sluice/distributed.h"
#include "sluice/nn.h"
#include "sluice/ops.h"
#include "tests/distributed/mpirun.h"
#include "tests/simulated_gpu/controls.h"

namespace sluice {
namespace {

using namespace std::chrono_literals;

class RanksTest : public MpirunTest {
 protected:
  void OnRanks(int count, const std::function<void(const Ranks&)>& body, bool succeeds = true) {
    if (std::getenv("OMPI_COMM_WORLD_SIZE")) return body(Ranks());
    const ::testing::TestInfo& test = *::testing::UnitTest::GetInstance()->current_test_info();
    outcome = Finish(Launch({"-np", StrCat(count), std::filesystem::read_symlink("/proc/self/exe"),
                             StrCat("--gtest_filter=", test.test_suite_name(), ".", test.name())}));
    EXPECT_EQ(outcome.status == 0, succeeds) << outcome.out << outcome.err;
    EXPECT_THAT(outcome.out, AllOf(HasSubstr("[       OK ]"), Not(HasSubstr("FAILED")))) << outcome.err;
  }

  Outcome outcome;
};

struct Setting {
  int ranks;
  bool on_gpus;
};

class EachSettingTest : public RanksTest, public ::testing::WithParamInterface<Setting> {
 protected:
  void OnRanks(const std::function<void(const Ranks&)>& body) {
    if (GetParam().on_gpus) UseSimulatedGpus(GetParam().ranks);
    RanksTest::OnRanks(GetParam().ranks, body);
  }
};

INSTANTIATE_TEST_SUITE_P(, EachSettingTest, ::testing::Values(Setting{2, false}, Setting{3, false}, Setting{3, true}),
                         [](const auto& info) {
                           return StrCat(info.param.ranks, info.param.on_gpus ? "Gpus" : "Cpus");
                         });

simulated::Controls& SimulatedControls() {
  void* module = dlopen(SLUICE_SIMULATED_GPU, RTLD_NOW | RTLD_NOLOAD);
  return *reinterpret_cast<simulated::Controls* (*)()>(dlsym(module, "sluice_simulated_controls"))();
}

// The ops that a run calls, in order.
std::vector<std::string> OpsOfRun(Session& session, const std::vector<Feed>& feeds, Operation target) {
  RunMetadata metadata;
  session.Run(feeds, {}, {target}, {.metadata = &metadata, .profile = true});
  std::vector<std::string> ops;
  for (const RunMetadata::NodeTime& node : metadata.node_times) ops.push_back(node.op);
  return ops;
}

void ExpectSameBitsOnEveryRank(const Tensor& value) {
  const Scope s;
  EXPECT_THAT(Evaluate(ops::Broadcast(s, value)), IsTensor(value, 0));
}

TEST_P(EachSettingTest, CollectivesAndTheirGradients) {
  OnRanks([&](const Ranks& ranks) {
    const int n = ranks.size(), r = ranks.rank();
    const auto total = static_cast<float>(n * (n + 1)) / 2, mine = static_cast<float>(r + 1);
    const Output x = ops::Placeholder(s, DType::kFloat, {-1, 2});
    const Output sum = ops::AllReduce(s, x, r + 1), first = ops::Broadcast(s, x, 1), rows = ops::AllGather(s, x);
    const Output again = ops::AllReduce(s, sum);  // It can't share a bucket with what it waits for.
    Session session(s.graph());
    const auto pair = [](float a, float b) { return IsTensor(Tensor::Of({a, b}, {1, 2})); };
    const Feed feed = {x, Tensor::Of({1.0F, mine}, {1, 2})};
    const float squares = n == 2 ? 5 : 14;
    EXPECT_THAT(session.Run({feed}, {sum, again, first}),
                ElementsAre(pair(total, squares), pair(n * total, n * squares), pair(1, 2)));
    const auto gradient = [&](Output y) { return Gradients(s, {y * (r + 1.0)}, {x})[0]; };
    const float at_root = r == 1 ? total : 0;
    EXPECT_THAT(session.Run({feed}, {gradient(sum), gradient(first), gradient(rows)}),
                ElementsAre(pair(mine * total, mine * total), pair(at_root, at_root), pair(total, total)));

    // Rank r has r rows, so the first has none.
    const Tensor all = RandomTensor(DType::kFloat, {n * (n - 1) / 2, 2});
    EXPECT_THAT(session.Run({{x, all.Rows(r * (r - 1) / 2, r * (r + 1) / 2)}}, {rows})[0], IsTensor(all, 0));
    // From nothing, through fewer elements than ranks, to several rounds of slices.
    for (const int64_t size : {0, 1, 2, 1000, 400001}) {
      for (const DType dtype : {DType::kFloat, DType::kDouble, DType::kHalf, DType::kInt64}) {
        if (size > 1000 && dtype != DType::kFloat) continue;
        const Scope t;
        const auto term = [&](int rank) { return RandomTensor(DType::kFloat, {size}, rank + 1, -9, 9).Cast(dtype); };
        InputList terms;
        for (int rank = 0; rank < n; ++rank) terms.emplace_back(term(rank));
        const Tensor found = Evaluate(ops::AllReduce(t, term(r)));
        EXPECT_THAT(found, IsTensor(Evaluate(ops::AddN(t, terms)), dtype == DType::kHalf ? 0.02 : 1e-5)) << size;
        ExpectSameBitsOnEveryRank(found);
      }
    }
    const ops::Outputs loop = ops::While(
        s, {0, 1.0}, [](const Scope&, const ops::Outputs& v) { return v[0] < 3; },
        [](const Scope& s, const ops::Outputs& v) -> ops::Outputs { return {v[0] + 1, ops::AllReduce(s, v[1])}; });
    EXPECT_THAT(session.Run({}, {loop[1]})[0], IsTensor(Tensor::Scalar(static_cast<float>(n * n * n))));
  });
}

// A table, a recurrent layer and a dense one, with a penalty on the weights unless the loss is a sum.
struct Tagger {
  Tagger(int64_t seed, bool sums) {
    s.graph()->set_seed(seed);
    nn::Embedding table(s, 30, 4);
    nn::GRU reader(s, 5);
    nn::Dense head(s, 3);
    const Output features = ops::Mean(s, reader(table(ids)).outputs, 1);
    const Output losses = ops::SparseSoftmaxCrossEntropyWithLogits(s, head(features), labels);
    loss = sums ? ops::Sum(s, losses) : ops::Mean(s, losses) + ops::L2Loss(s, head.variables()[0]) * 0.1;
  }

  Scope s;
  Output ids = ops::Placeholder(s, DType::kInt32, {-1, 3}), labels = ops::Placeholder(s, DType::kInt64, {-1}), loss;
};

TEST_P(EachSettingTest, TwentyStepsMatchOneProcess) {
  OnRanks([&](const Ranks& ranks) {
    const Tensor ids = RandomTensor(DType::kFloat, {36, 3}, 1, 0, 30).Cast(DType::kInt32);
    const Tensor labels = RandomTensor(DType::kFloat, {36}, 2, 0, 3).Cast(DType::kInt64);
    const Dataset data({DataSource::Of(ids), DataSource::Of(labels)});
    using Maker = std::function<std::unique_ptr<train::Optimizer>()>;
    const std::tuple<Maker, bool, double> cases[] = {
        {[] { return std::make_unique<train::GradientDescent>(0.05); }, true, 0},
        {[] { return std::make_unique<train::Adam>(0.01); }, false, 0.05},
        {[] { return std::make_unique<train::Adam>(0.01, train::AdamOptions{.lazy = true}); }, false, 0},
        {[] { return std::make_unique<train::Adagrad>(0.1); }, true, 1},
    };
    for (const auto& [make, sums, clip] : cases) {
      Tagger alone(1, sums), shared(1, sums);
      const auto own = make(), wrapped = make();
      const Operation own_step = own->Minimize(alone.s, alone.loss, {.clip_norm = clip});
      const Operation step = train::DataParallel(ranks, *wrapped).Minimize(shared.s, shared.loss, {.clip_norm = clip});
      Session one(alone.s.graph(), {.threads = 1}), many(shared.s.graph(), {.threads = 1});
      one.InitializeVariables();
      if (ranks.rank() == 0) many.InitializeVariables();
      ranks.Synchronize(many);
      for (int i = 0; i < 20; ++i) {
        // Seven examples don't divide evenly, and the last batch has only one.
        const Dataset batch = data.Slice(i % 6 * 7, std::min(36, i % 6 * 7 + 7));
        const std::vector<Tensor> whole = batch.Batch(0, 7), part = ranks.Share(batch).Batch(0, 7);
        one.Run({{alone.ids, whole[0]}, {alone.labels, whole[1]}}, {}, {own_step});
        many.Run({{shared.ids, part[0]}, {shared.labels, part[1]}}, {}, {step});
      }
      for (const Variable& variable : shared.s.graph()->variables()) {
        const Tensor wanted = one.GetVariable(alone.s.graph()->variable(variable.name()));
        EXPECT_THAT(many.GetVariable(variable), IsTensor(wanted, 1e-4)) << variable.name() << " clipped at " << clip;
        ExpectSameBitsOnEveryRank(many.GetVariable(variable));
      }
      const std::vector<Tensor> part = data.Batch(0, 2);
      const std::vector<std::string> ops = OpsOfRun(many, {{shared.ids, part[0]}, {shared.labels, part[1]}}, step);
      EXPECT_EQ(std::ranges::count(ops, "AllGather"), 2) << "the table's rows, and their numbers";
    }
  });
}

TEST_P(EachSettingTest, BucketsTravelDuringBackpropagation) {
  OnRanks([&](const Ranks& ranks) {
    const Output x = ops::Placeholder(s, DType::kFloat, {-1, 200});
    Output y = x;
    for (int layer = 0; layer < 8; ++layer) y = ops::Tanh(s, nn::Dense(s, 200)(y));  // Four of them fill a bucket.
    train::GradientDescent sgd(0.1);
    const Operation step = train::DataParallel(ranks, sgd).Minimize(s, ops::Mean(s, y));
    Session session(s.graph());
    session.InitializeVariables();
    ranks.Synchronize(session);
    std::string order;
    for (const std::string& op : OpsOfRun(session, {{x, ranks.Share(RandomTensor(DType::kFloat, {6, 200}))}}, step)) {
      const char letter = op == "_StartAllReduce" ? 'S' : op == "_FinishAllReduce" ? 'F' : 'p';
      if (letter != 'p' || (op.ends_with("MatMul") && !order.ends_with('p'))) order += letter;
    }
    EXPECT_THAT(order, ::testing::MatchesRegex("pSpS+FF+")) << "products, starts and finishes";
    EXPECT_LE(std::ranges::count(order, 'S'), 3) << "for sixteen gradients";

    if (!GetParam().on_gpus) return;
    const simulated::Controls* controls = &SimulatedControls();
    for (int card = 0; card < ranks.size(); ++card) EXPECT_EQ(controls->held[card] > 0, card == ranks.rank());
    const int64_t downloads = controls->downloads;
    session.Run({{x, RandomTensor(DType::kFloat, {2, 200})}}, {}, {step});
    EXPECT_EQ(controls->downloads, downloads) << "no gradient passes through the host";
  });
}

TEST_F(RanksTest, AStepFailsWhenNcclLosesARank) {
  UseSimulatedGpus(2);
  OnRanks(2, [&](const Ranks& ranks) {
    const Output x = ops::Placeholder(s, DType::kFloat, {2, 3});
    train::GradientDescent sgd(0.1);
    const Operation step = train::DataParallel(ranks, sgd).Minimize(s, ops::Mean(s, nn::Dense(s, 2)(x)));
    Session session(s.graph());
    session.InitializeVariables();
    const auto run = [&] { session.Run({{x, RandomTensor(DType::kFloat, {2, 3})}}, {}, {step}); };
    run();
    SimulatedControls().fault = simulated::Fault::kLostRank;
    EXPECT_THAT(run, ThrowsError(Code::kUnavailable, HasSubstr("reach another rank")));
  });
}

TEST_F(RanksTest, ASumGoesOnWhileItsCallerDoesOtherThings) {
  OnRanks(2, [&](const Ranks& ranks) {
    internal::World& world = internal::World::Get();
    const Tensor values = RandomTensor(DType::kFloat, {600000});
    const auto sum = world.StartSum("a sum", values.Clone(), 0.5);
    for (int i = 0; i < 6000 && ranks.rank() == 0 && !internal::IsFile("done"); ++i) std::this_thread::sleep_for(10ms);
    EXPECT_EQ(internal::IsFile("done"), ranks.rank() == 0);
    EXPECT_TRUE(internal::Identical(world.Wait(*sum), values));
    if (ranks.rank() == 1) internal::WriteFile("done", "");
  });
}

TEST_F(RanksTest, MovingStatisticsAreAveragedAndDropoutDiffers) {
  OnRanks(2, [&](const Ranks& ranks) {
    const Output x = ops::Placeholder(s, DType::kFloat, {-1, 64}), training = ops::Placeholder(s, DType::kBool, {});
    nn::BatchNorm norm(s, {.momentum = 0.5});
    const Output dropped = nn::Dropout(s, norm(x, training) * 0 + 1, 0.5, true, /*seed=*/3);
    train::GradientDescent sgd(0.1);
    const Operation step = train::DataParallel(ranks, sgd).Minimize(s, ops::Mean(s, dropped));
    Session session(s.graph());
    session.InitializeVariables();
    const Tensor batch = RandomTensor(DType::kFloat, {5, 64});
    const Tensor mask = session.Run({{x, ranks.Share(batch)}, {training, Tensor::Scalar(true)}}, {dropped}, {step})[0];

    const Scope t;
    const Tensor mean = session.GetVariable(s.graph()->variable("batch_normalization/moving_mean"));
    EXPECT_THAT(mean, IsTensor(Evaluate(ops::Mean(t, batch, 0) * 0.5)));
    ExpectSameBitsOnEveryRank(session.GetVariable(s.graph()->variable("batch_normalization/moving_variance")));
    const Tensor masks = Evaluate(ops::AllGather(t, mask.Rows(0, 1)));
    EXPECT_THAT(masks.Row(0), Not(IsTensor(masks.Row(1))));
  });
}

TEST_F(RanksTest, RanksThatDifferAreAllToldHow) {
  OnRanks(2, [&](const Ranks& ranks) {
    const Output x = ops::Placeholder(s, DType::kFloat), sum = ops::AllReduce(s.WithName("sum"), x);
    const Output first = ops::Broadcast(s, x), nobody = ops::Broadcast(s, x, 2);
    const Variable text = ops::Variable(s.WithName("text"), Tensor::Of<String>({String(""), String("a")}));
    Session session(s.graph());
    const auto run = [&](Output y, int64_t size) { session.Run({{x, Tensor::Zeros(DType::kFloat, {size})}}, {y}); };
    EXPECT_THAT([&] { run(sum, 3 + ranks.rank()); },
                ThrowsError(Code::kInvalidArgument, AllOf(HasSubstr("rank 0 has come to an all-reduce of float32[3]"),
                                                          HasSubstr("rank 1 to an all-reduce of float32[4]"))));
    EXPECT_THAT([&] { run(ranks.rank() ? sum : first, 3); },
                ThrowsError(Code::kInvalidArgument, HasSubstr("broadcast")));
    EXPECT_THAT([&] { run(nobody, 3); }, ThrowsError(Code::kInvalidArgument, HasSubstr("from 0 to 1, but is 2")));
    EXPECT_THAT([] { Ranks(); }, ThrowsError(Code::kFailedPrecondition, HasSubstr("already")));

    // They are still in step.
    session.SetVariable(text, Tensor::Of<String>({String(""), String(StrCat("rank ", ranks.rank()))}));
    ranks.Synchronize(session);
    EXPECT_THAT(session.GetVariable(text), IsTensor(Tensor::Of<String>({String(""), String("rank 0")})));
    ops::Const(s.WithName("rate"), ranks.rank() + 0.5);
    EXPECT_THAT([&] { ranks.Synchronize(session); },
                ThrowsError(Code::kInvalidArgument, AllOf(HasSubstr("'rate'"), HasSubstr("0.5"), HasSubstr("1.5"))));
  });
}

TEST_F(RanksTest, ARankThatLeavesEarlyIsNotWaitedFor) {
  OnRanks(2, [&](const Ranks& ranks) {
    if (ranks.rank() == 1) return;
    EXPECT_THAT([&] { Evaluate(ops::AllReduce(s, 1.0)); },
                ThrowsError(Code::kInvalidArgument, HasSubstr("rank 1 to the end of its work")));
  });
}

TEST_F(RanksTest, TheProgramMayFinaliseMpiItself) {
  OnRanks(2, [&](const Ranks& ranks) {
    const int rank = ranks.rank();
    if (rank == 0) return;  // This one's Ranks ends first, and waits for the other.
    reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "MPI_Finalize"))();
    EXPECT_EQ(ranks.rank(), rank);
    EXPECT_THAT([&] { Evaluate(ops::AllReduce(s, 1.0)); },
                ThrowsError(Code::kFailedPrecondition, HasSubstr("MPI_Finalize")));
  });
}

TEST_F(RanksTest, AWaitEndsAtTheTimeout) {
  const auto body = [&](const Ranks& ranks) {
    const Output sum = ops::AllReduce(s, 1.0);
    if (ranks.rank() == 1) std::this_thread::sleep_for(100s);  // Until the other's exit ends the job.
    EXPECT_THAT([&] { Evaluate(sum, {}, {.timeout = 50ms}); }, ThrowsError(Code::kDeadlineExceeded));
    EXPECT_THAT([&] { Evaluate(sum); }, ThrowsError(Code::kAborted, HasSubstr("out of step")));
  };
  OnRanks(2, body, /*succeeds=*/false);
}

TEST(Alone, CollectivesNeedNoMpi) {
  const Scope s;
  const Tensor x = Tensor::Of<float>({1, 2});
  EXPECT_THAT(Evaluate(ops::AllReduce(s, ops::AllGather(s, ops::Broadcast(s, x)), 2)),
              IsTensor(Tensor::Of<float>({2, 4})));
  EXPECT_THAT([&] { ops::AllGather(s, 1.0); }, ThrowsError(Code::kInvalidArgument));
  EXPECT_THAT([&] { Evaluate(ops::AllReduce(s, 1, 0.5)); }, ThrowsError(Code::kInvalidArgument, HasSubstr("0 or 1")));
}

}  // namespace
}  // namespace sluice
