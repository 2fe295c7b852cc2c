#include <csignal>
#include <thread>

#include "sluice/checkpoint.h"
#include "sluice/ops/array.h"
#include "sluice/ops/linalg.h"
#include "sluice/ops/math.h"
#include "sluice/ops/random.h"
#include "tests/cli/command.h"

namespace sluice {
namespace {

// Linear regression with noise on its inputs, towards y = 2 a - b.
class TrainTest : public CommandTest {
 protected:
  TrainTest() {
    const Output x = ops::Placeholder(s.WithName("x"), DType::kFloat, {-1, 2});
    const Output y = ops::Placeholder(s.WithName("y"), DType::kFloat, {-1, 1});
    const Output noise = ops::PlaceholderWithDefault(s.WithName("noise"), 0.01, {});
    const Variable w = ops::Variable(s.WithName("w"), ops::RandomUniform(s, {2, 1}));
    const Variable b = ops::Variable(s.WithName("b"), 0.0, {.resource = false});
    const Output guess = ops::MatMul(s, x + noise * ops::RandomStandardNormal(s, ops::Shape(s, x)), w) + b;
    ops::Mean(s.WithName("loss"), ops::Square(s.WithName("squared"), guess - y));
    WriteGraph("m.pb");
    const Tensor xs = RandomTensor(DType::kFloat, {70, 2});
    WriteNpz(folder / "d.npz",
             {{"x", xs}, {"y", Evaluate(ops::MatMul(Scope(), xs, Tensor::Of<float>({2, -1}, {2, 1})))}});
  }

  Tensor Saved(const std::string& path, const std::string& name) { return Checkpoint(folder / path).Read(name); }

  const std::string train = "train m.pb --data d.npz --loss loss --batch 16 ";
};

TEST_F(TrainTest, EveryOptimizerLearns) {
  for (const char* flags :
       {"sgd --lr 0.3 --clip-norm 1", "momentum --lr 0.05 --optimizer-option momentum=0.8,nesterov=true",
        "adam --lr 0.1 --lr-schedule warmup:5,cosine --aggregation accumulate_n", "adamw --lr 0.05",
        "rmsprop --lr 0.1 --lr-schedule exponential:50:0.3", "adagrad --lr 1 --lr-schedule linear"}) {
    const Outcome outcome =
        Succeeds(StrCat(train, "--epochs 40 --val-split 0.2 --val-feed noise=0 --json --save out --optimizer ", flags));
    EXPECT_LT(outcome.json()["validation"]["loss"], 0.01) << flags;
    EXPECT_EQ(outcome.json()["steps"], 160);
    EXPECT_EQ(outcome.json()["peak_bytes"].size(), 1);
    EXPECT_THAT(outcome.err, AllOf(HasSubstr("examples/s"), Not(HasSubstr("\r"))));
    EXPECT_THAT(Saved("out", "w"), IsTensor(Tensor::Of<float>({2, -1}, {2, 1}), 0.1)) << flags;
  }
}

TEST_F(TrainTest, ResumingGivesTheSameBitsAsOneRun) {
  const std::string flags = train + "--optimizer adam --lr 0.01 --lr-schedule step:30:0.5 --val-split 0.1 ";
  Succeeds(flags + "--steps 100 --save whole --save-every 10 --keep 2");
  Succeeds(flags + "--steps 50 --save parts");
  Succeeds(flags + "--steps 75 --save parts --resume");
  Succeeds("train parts --data d.npz --batch 16 --val-split 0.1 --steps 100 --save parts --resume");
  EXPECT_EQ(Checkpoint(folder / "parts").prefix(), folder / "parts/model.ckpt-100");
  for (const Checkpoint::Entry& entry : Checkpoint(folder / "whole").entries()) {
    EXPECT_THAT(Saved("parts", entry.name), IsTensor(Saved("whole", entry.name), 0)) << entry.name;
  }
  EXPECT_EQ(internal::MatchingFiles(folder / "whole/*.index").size(), 2);
  Succeeds(flags + "--steps 100 --save other --seed 1");
  EXPECT_THAT(Saved("other", "w"), Not(IsTensor(Saved("whole", "w"), 0)));
}

TEST_F(TrainTest, ASavedModelGoesOnWithItsOwnOptimizerOrANewOne) {
  Succeeds(train + "--optimizer adam --steps 3 --train-vars w --save first");
  EXPECT_THAT(Saved("first", "b"), IsTensor(Tensor::Scalar(0.0F)));
  EXPECT_THAT(Fails("train first --data d.npz --lr 0.1", 2), HasSubstr("--optimizer"));
  Succeeds("train first --data d.npz --save own");
  EXPECT_THAT(Saved("own", "w/Adam"), Not(IsTensor(Saved("first", "w/Adam"), 0)));
  Succeeds("train first --data d.npz --optimizer adam --save fresh");
  EXPECT_THAT(Saved("fresh", "w/Adam"), IsTensor(Saved("first", "w/Adam"), 0));
  EXPECT_THAT(Saved("fresh", "b"), Not(IsTensor(Tensor::Scalar(0.0F), 0)));
  Succeeds("export first --fetch loss -o w.npz");
  Succeeds(train + "--checkpoint w.npz --lr 0 --save from_npz");
  EXPECT_THAT(Saved("from_npz", "w"), IsTensor(Saved("first", "w"), 0));
  Succeeds("train fresh --data d.npz --reinit --optimizer sgd --lr 0 --save anew");
  EXPECT_THAT(Saved("anew", "b"), IsTensor(Tensor::Scalar(0.0F)));
}

TEST_F(TrainTest, ItSaysAtTheStartWhatItFound) {
  EXPECT_THAT(Succeeds(train + "--train-vars w").err,
              AllOf(HasSubstr("learns: 1 variable of 2 values: w\n"), HasSubstr("frozen: 1 variable of 1 value: b\n"),
                    HasSubstr("noise stays at its default")));
}

TEST_F(TrainTest, CtrlCSavesAndExits) {
  const pid_t child = Start(train + "--steps 1000000000 --save out --json");
  while (!internal::IsFile(folder / ".stderr") ||
         internal::ReadFile(folder / ".stderr").find("step 5/") == std::string::npos) {
    ASSERT_EQ(waitpid(child, nullptr, WNOHANG), 0);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  kill(child, SIGINT);
  const Outcome outcome = Finish(child);
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(Checkpoint(folder / "out").prefix(),
            folder / StrCat("out/model.ckpt-", outcome.json()["steps"].get<int64_t>()));
}

TEST_F(TrainTest, BadInputStopsItAndKeepsTheLastGoodCheckpoint) {
  EXPECT_THAT(Fails(train + "--optimizer sgd --lr 1000 --steps 99 --save out --save-every 1"),
              AllOf(HasSubstr("node 'squared'"), HasSubstr("last good checkpoint")));
  EXPECT_TRUE(std::isfinite(Saved("out", "b").scalar<float>()));
  Write("nan.csv", "1,2\nnan,3\n");
  EXPECT_THAT(Fails("train m.pb --loss loss --data x=nan.csv,y=[1,2]"), HasSubstr("the data for 'x'"));
  EXPECT_THAT(Fails("train m.pb --loss loss --data x=d.npz:x,y=[1,2]"),
              AllOf(HasSubstr("70 examples"), Not(HasSubstr("step 1"))));
  EXPECT_THAT(Fails("train m.pb --loss noise --steps 1"), HasSubstr("depends on no trainable variable"));
  EXPECT_THAT(Fails(train + "--train-vars v*"), HasSubstr("matches no variable"));
  for (const char* flags :
       {"--train-op x --lr 1", "--optimizer adam --optimizer-option decay=1", "--lr-schedule fast", "--resume"}) {
    Fails(train + flags, 2);
  }
}

TEST_F(CommandTest, AFrozenClassifierGetsANewHeadFromAFolderOfImages) {
  const Output image = ops::Placeholder(s.WithName("image"), DType::kFloat, {-1, 2, 2, 3});
  const Output weights = ops::Const(s.WithName("body/weights"), RandomTensor(DType::kFloat, {12, 8}));
  ops::Tanh(s.WithName("features"), ops::MatMul(s, ops::Reshape(s, image, {-1, 12}), weights));
  WriteGraph("frozen.pb");
  for (int i = 0; i < 12; ++i) {
    Tensor pixel = RandomTensor(DType::kFloat, {1, 1, 3}, i, 0, 0.2);
    pixel.mutable_values<float>()[i % 3] = 1;
    WriteImage(folder / StrCat("colours/", "rgb"[i % 3], "/", i, ".png"), pixel);
  }
  const std::string images = " --data image=colours --image size:2x2,scale:0.004 ";
  Succeeds("train frozen.pb" + images +
           "--output features --new-head 3 --labels colours:labels --unfreeze body/* --lr 0.05 --epochs 30 --save out");
  EXPECT_THAT(Checkpoint(folder / "out").Read("body/weights"), Not(IsTensor(*weights.constant())));
  EXPECT_EQ(Succeeds("eval out" + images + "--data labels=colours:labels --metric accuracy").out, "accuracy: 1\n");
  EXPECT_THAT(Succeeds("run out" + images).out, HasSubstr("file,probabilities_0"));
  for (const char* loss : {"sigmoid", "mse"}) {
    const std::string flags =
        StrCat("--output features --new-head 3 --labels colours:labels --lr 0.05 --epochs 99 --json --loss-fn ", loss);
    EXPECT_LT(Succeeds("train frozen.pb" + images + flags).json()["loss"], 0.1) << loss;
  }
}

}  // namespace
}  // namespace sluice
