#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "sluice/checkpoint.h"
#include "sluice/nn.h"
#include "sluice/ops.h"
#include "sluice/train.h"
#include "tests/distributed/mpirun.h"

namespace sluice {
namespace {

// A classifier of numbers and a word. Its 37 examples, in batches of 12, leave a last batch of one.
class DistributedTest : public MpirunTest {
 protected:
  DistributedTest() {
    const Output x = ops::Placeholder(s.WithName("x"), DType::kFloat, {-1, 4});
    const Output word = ops::Placeholder(s.WithName("word"), DType::kInt32, {-1});
    const Output y = ops::Placeholder(s.WithName("y"), DType::kInt64, {-1});
    const Variable table =
        ops::Variable(s.WithName("table"), RandomTensor(DType::kFloat, {20, 6}), {.resource = false});
    const Output logits = nn::Dense(s, 3)(ops::Tanh(s, nn::Dense(s, 6)(x) + ops::Gather(s, table, word)));
    const Output losses = ops::SparseSoftmaxCrossEntropyWithLogits(s, logits, y);
    loss = ops::Mean(s.WithName("loss"), losses);
    ops::Add(s.WithName("mixed"), ops::Sum(s.WithName("total"), losses), ops::L2Loss(s, table));
    WriteGraph("m.pb");
    WriteData("d.npz", 37);
  }

  void WriteData(const std::string& name, int64_t count, const std::function<void(Tensor&, Tensor&)>& spoil = {}) {
    Tensor x = RandomTensor(DType::kFloat, {count, 4});
    Tensor word = RandomTensor(DType::kFloat, {count}, 2, 0, 20).Cast(DType::kInt32);
    if (spoil) spoil(x, word);
    WriteNpz(folder / name,
             {{"x", x}, {"word", word}, {"y", RandomTensor(DType::kFloat, {count}, 3, 0, 3).Cast(DType::kInt64)}});
  }

  // A rank for each of `lines`.
  pid_t StartRanks(const Words& lines) {
    Words words;
    for (const std::string& line : lines) {
      if (!words.empty()) words.emplace_back(":");
      words.insert(words.end(), {"-np", "1", SLUICE_COMMAND, "train", "--distributed"});
      for (const std::string& word : internal::SplitAt(internal::Trim(line), ' ')) words.push_back(word);
    }
    return Launch(words);
  }

  Outcome RanksSucceed(int count, const std::string& line) {
    const Outcome outcome = Finish(StartRanks(Words(count, line + " --json")));
    EXPECT_EQ(outcome.status, 0) << line << "\n" << outcome.err;
    EXPECT_EQ(outcome.json()["ranks"], count);  // It would not parse if more than one had printed.
    EXPECT_EQ(outcome.json()["ranks_agree"], true);
    return outcome;
  }

  std::string RanksFail(const Words& lines, int status = 1) {
    const Outcome outcome = Finish(StartRanks(lines));
    EXPECT_EQ(outcome.status, status) << lines.back() << "\n" << outcome.err;
    return outcome.err;
  }

  void ExpectSameCheckpoint(const std::string& found, const std::string& wanted) {
    const Checkpoint ours(folder / found), theirs(folder / wanted);
    EXPECT_EQ(ours.entries().size(), theirs.entries().size());
    for (const Checkpoint::Entry& entry : theirs.entries()) {
      EXPECT_THAT(ours.Read(entry.name), IsTensor(theirs.Read(entry.name), 1e-4)) << found << " " << entry.name;
    }
  }

  // `line` ends with a space.
  void ExpectMatchesOneProcess(int count, const std::string& line) {
    const std::string name = StrCat("run", runs_++);
    const nlohmann::json one = Succeeds(StrCat("train ", line, "--json --save ", name, "/one")).json();
    const nlohmann::json many = RanksSucceed(count, StrCat(line, "--save ", name, "/many")).json();
    ExpectSameCheckpoint(name + "/many", name + "/one");
    for (const char* part : {"metrics", "validation"}) {
      for (const auto& [metric, value] : one[part].items()) EXPECT_NEAR(many[part][metric], value, 1e-3) << metric;
    }
    EXPECT_EQ(internal::ListFolder(folder / (name + "/many")).size(),
              internal::ListFolder(folder / (name + "/one")).size());
  }

  // The processes that mpirun has started.
  static std::vector<pid_t> RanksOf(pid_t mpirun) {
    std::vector<pid_t> children;
    for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
      std::ifstream stat(entry.path() / "stat");
      std::string name, state;
      pid_t id = 0, parent = 0;
      if (stat >> id >> name >> state >> parent && parent == mpirun) children.push_back(id);
    }
    std::ranges::sort(children);
    return children;
  }

  // Signals one rank of a job that would go on and on, once it has saved.
  Outcome SignalARank(int signal) {
    const pid_t mpirun = StartRanks(Words(2, adam + "--steps 100000000 --save out --save-every 50 --json"));
    for (int i = 0; i < 6000 && !internal::IsFile(folder / "out/checkpoint"); ++i) usleep(10000);
    const std::vector<pid_t> ranks = RanksOf(mpirun);
    EXPECT_EQ(ranks.size(), 2);
    kill(ranks.empty() ? mpirun : ranks.back(), signal);
    return Finish(mpirun);
  }

  Output loss;
  const std::string model = "m.pb --data d.npz --batch 12 ", adam = model + "--loss loss --optimizer adam --lr 0.02 ";

 private:
  int runs_ = 0;
};

TEST_F(DistributedTest, TwoAndThreeRanksMatchOneProcess) {
  for (const int count : {2, 3}) {
    ExpectMatchesOneProcess(count, adam + "--steps 20 --clip-norm 0.3 --metric total --val-data d.npz ");
    ExpectMatchesOneProcess(count, model + "--steps 20 --loss total --optimizer momentum --val-split 0.1 ");
  }
}

TEST_F(DistributedTest, AModelsOwnOptimizerIsShared) {
  // Every rank looks up the same rows of this table, so their gradients are summed before they are clipped.
  const Output places = ops::Gather(s, ops::Variable(s, RandomTensor(DType::kFloat, {6})), {0, 2, 3, 5});
  const Output x = s.graph()->output("x");
  const Output whole = ops::Add(s.WithName("whole"), loss, ops::Mean(s, ops::Sin(s, x + places)));
  const Operation count =
      ops::AssignAdd(s, ops::Variable(s.WithName("seen"), 0, {.trainable = false}), ops::Size(s, x));
  const train::MinimizeOptions options = {.clip_norm = 0.1, .global_step = train::GlobalStep(s)};
  ops::Group(s.WithName("step"), {train::Momentum(0.1).Minimize(s, whole, options), count});
  WriteGraph("m.pb");
  ExpectMatchesOneProcess(3, model + "--steps 20 --train-op step --loss whole ");
}

TEST_F(DistributedTest, LossesThatAreNotLinearInTheirTotalsMatchOneProcess) {
  const Output errors = ops::Square(s, loss.op().input(0));
  const Output weights = ops::Cast(s, s.graph()->output("word") > 9, DType::kFloat);
  const Output count = ops::Sum(s, weights);
  ops::Div(s.WithName("masked"), ops::Sum(s, errors * weights), ops::Select(s, count > 0, count, 1.0));
  ops::Sqrt(s.WithName("root"), ops::Mean(s, errors));
  ops::Max(s.WithName("worst"), errors);
  WriteGraph("m.pb");
  for (const char* name : {"masked", "root"})
    ExpectMatchesOneProcess(3, StrCat(model, "--steps 8 --optimizer sgd --lr 0.1 --loss ", name, " "));
  EXPECT_THAT(RanksFail(Words(2, model + "--loss worst")), AllOf(HasSubstr("'worst"), HasSubstr("--loss-reduction")));
}

TEST_F(DistributedTest, GradientsInAScopeOfAnotherNameAreCombinedBeforeClipping) {
  train::GradientDescent(0.5).Minimize(s.WithName("step"), loss, {.clip_norm = 0.1});
  std::string graph = s.graph()->ToGraphDef();
  for (size_t at = graph.find("gradients/"); at != graph.npos; at = graph.find("gradients/", at))
    graph.replace(at, 9, "backwards");
  Write("m.pb", graph);
  ExpectMatchesOneProcess(2, model + "--steps 8 --train-op step --loss loss ");
}

TEST_F(DistributedTest, SimulatedGpusMatchOneProcess) {
  UseSimulatedGpus(3);
  ExpectMatchesOneProcess(3, adam + "--steps 20 --clip-norm 0.3 ");
  EXPECT_THAT(RanksFail(Words(4, adam)), HasSubstr("runs 4 ranks, but has 3 GPUs"));
  EXPECT_THAT(RanksFail({adam, adam + "--device cpu"}), HasSubstr("the device is a GPU, but on rank 1 it is the CPU"));
  EXPECT_THAT(RanksFail(Words(2, adam + "--device gpu:1")), HasSubstr("Each rank needs a GPU of its own"));
  environment["SLUICE_NCCL_LIBRARY"] = folder / "absent.so";
  EXPECT_THAT(RanksFail(Words(2, adam)), AllOf(HasSubstr("needs NCCL"), HasSubstr("libnccl2")));
}

TEST_F(DistributedTest, ARunResumesOnAnotherNumberOfRanks) {
  Succeeds("train " + adam + "--steps 20 --save whole");
  RanksSucceed(2, adam + "--steps 6 --save parts");
  // The others need not see the folder.
  const std::string more = adam + "--steps 11 --resume --save ";
  EXPECT_EQ(Finish(StartRanks({more + "parts", more + "elsewhere", more + "elsewhere"})).status, 0);
  EXPECT_FALSE(internal::IsFolder(folder / "elsewhere"));
  RanksSucceed(2, "parts --data d.npz --batch 12 --steps 15 --save parts --resume");
  Succeeds("train parts --data d.npz --batch 12 --steps 20 --save parts --resume");
  ExpectSameCheckpoint("parts", "whole");
  EXPECT_THAT(internal::ReadFile(folder / "parts/model.ckpt-15.meta"), Not(HasSubstr("shared_step")));
}

TEST_F(DistributedTest, ExamplesOfAnotherShapeEndABatchAsInOneProcess) {
  s = Scope();
  const Output x = ops::Placeholder(s.WithName("x"), DType::kFloat, {-1, -1});
  ops::Mean(s.WithName("loss"), ops::Square(s, x - ops::Variable(s.WithName("w"), 0.5)));
  WriteGraph("m.pb");
  std::string lines;
  for (int i = 0; i < 14; ++i) lines += StrCat("{\"x\": [", i, i < 3 || (i > 4 && i < 7) ? ", 1" : "", "]}\n");
  Write("d.jsonl", lines);
  ExpectMatchesOneProcess(3, "m.pb --data x=d.jsonl:x --loss loss --optimizer sgd --lr 0.1 --batch 6 --no-shuffle ");
}

TEST_F(DistributedTest, AFixedBatchIsEachRanks) {
  s = Scope();
  const Output x = ops::Placeholder(s.WithName("x"), DType::kFloat, {2});
  ops::Mean(s.WithName("loss"), ops::Square(s, x - ops::Variable(s.WithName("w"), 0.0)));
  WriteGraph("m.pb");
  WriteNpy(folder / "x.npy", Tensor::Of<float>({1, 2, 3, 6}));
  const std::string line = "m.pb --data x=x.npy --loss loss --optimizer sgd --lr 0.5 --save out";
  EXPECT_THAT(RanksSucceed(2, line).err, HasSubstr("a step takes 4 examples"));
  EXPECT_THAT(Checkpoint(folder / "out").Read("w"), IsTensor(Tensor::Scalar(3.0F)));
  EXPECT_THAT(RanksFail(Words(2, line + " --batch 2")), HasSubstr("at 2 for each of 2 ranks"));
}

TEST_F(DistributedTest, RanksThatDifferAreRefused) {
  EXPECT_THAT(RanksFail({adam, adam, adam + "--seed 4"}),
              HasSubstr("different options: on rank 0 --seed is 0, but on rank 2 it is 4"));
  WriteData("short.npz", 36);
  EXPECT_THAT(RanksFail({"m.pb --data d.npz --loss loss --save out", "m.pb --data short.npz --loss loss --save out"}),
              HasSubstr("different data: on rank 0 the number of examples is 37, but on rank 1 it is 36"));
  ops::Neg(s.WithName("extra"), loss);
  WriteGraph("other.pb");
  EXPECT_THAT(RanksFail({"m.pb --data d.npz --loss loss", "other.pb --data d.npz --loss loss"}),
              AllOf(HasSubstr("different graphs"), HasSubstr("'extra' = Neg(loss:0)")));
  EXPECT_FALSE(internal::IsFolder(folder / "out"));
  EXPECT_THAT(RanksFail(Words(2, model + "--loss mixed")), HasSubstr("--loss-reduction"));
  RanksSucceed(2, model + "--loss mixed --loss-reduction sum");
  RanksFail(Words(2, model + "--loss loss --val-split 2"), 2);
}

TEST_F(DistributedTest, AnErrorOnOneRankEndsThemAllWithItsCause) {
  // The second rank meets example 32 in the third step.
  const std::string line = adam + "--no-shuffle --save out --save-every 1 --resume";
  WriteData("d.npz", 37, [](Tensor&, Tensor& word) { word.mutable_values<int32_t>()[32] = 77; });
  EXPECT_THAT(RanksFail(Words(2, line)), AllOf(HasSubstr("sluice: rank 1: "), HasSubstr("step 3"), HasSubstr("77")));
  WriteData("d.npz", 37, [](Tensor& x, Tensor&) { x.mutable_values<float>()[32 * 4] = NAN; });
  EXPECT_THAT(RanksFail(Words(2, line)), AllOf(HasSubstr("the data for 'x' hold one"), HasSubstr("model.ckpt-2")));
  WriteData("d.npz", 37);
  EXPECT_EQ(RanksSucceed(3, line).json()["steps"], 4);
}

TEST_F(DistributedTest, AKilledRankEndsTheJobAndItsCheckpointResumes) {
  const Outcome outcome = SignalARank(SIGKILL);
  EXPECT_EQ(outcome.status, 128 + SIGKILL) << outcome.err;
  EXPECT_THAT(outcome.out + outcome.err, HasSubstr("signal 9"));
  const std::string steps = StrCat("--steps ", Checkpoint(folder / "out").Read("sluice/position").ToInts()[0] + 5);
  EXPECT_THAT(RanksSucceed(3, adam + steps + " --save out --resume").err, Not(HasSubstr("step 1/")));
}

TEST_F(DistributedTest, InterruptingOneRankSavesAndStopsAll) {
  const Outcome outcome = SignalARank(SIGTERM);
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(outcome.json()["interrupted"], true);
  EXPECT_EQ(outcome.json()["steps"], Checkpoint(folder / "out").Read("sluice/position").ToInts()[0]);
}

TEST_F(CommandTest, DistributedSaysWhatToInstall) {
  setenv("SLUICE_MPI_MODULE", (folder / "libsluice_mpi.so").c_str(), 1);
  EXPECT_THAT(Fails("train m.pb --steps 1 --distributed"), HasSubstr("libopenmpi-dev"));
  Write("libsluice_mpi.so", "It lacks what it needs.");
  EXPECT_THAT(Fails("train m.pb --steps 1 --distributed"), HasSubstr("openmpi-bin"));
  unsetenv("SLUICE_MPI_MODULE");
}

}  // namespace
}  // namespace sluice
