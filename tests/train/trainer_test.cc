#include "sluice/trainer.h"

#include <filesystem>

#include "io/checkpoint/paths.h"
#include "io/file.h"
#include "sluice/checkpoint.h"
#include "sluice/nn.h"
#include "sluice/ops.h"
#include "sluice/train.h"
#include "tests/support/testing.h"

namespace sluice::train {
namespace {

using ::testing::IsEmpty;
using ::testing::SizeIs;
using Form = TrainPlan::Form;

template <typename T>
std::vector<std::string> NamesOf(const std::vector<T>& things) {
  std::vector<std::string> names;
  for (const T& thing : things) names.push_back(thing.name());
  return names;
}

// Each test builds a loss on `x`, whose examples have the mean {2, 20}.
class TrainerTest : public ::testing::Test {
 protected:
  Output Loss(Output features) { return ops::Mean(s.WithName("loss"), ops::Square(s, features * w)); }
  Output Flag(const std::string& name, bool usual) { return ops::PlaceholderWithDefault(s.WithName(name), usual, {}); }
  Variable Untrained(const std::string& name, const Input& value) {
    return ops::Variable(s.WithName(name), value, {.trainable = false});
  }
  // A step of the author's that is tied to no update.
  Operation OwnStep(Output loss, const Variable& global_step = {}) {
    const Operation step = GradientDescent(1e-4).ApplyGradients(s, ComputeGradients(s, loss), global_step);
    s.graph()->AddToCollection("train_op", {step, -1});
    return step;
  }

  TrainResult Train(const TrainOptions& options) {
    model.emplace(s.graph());
    Trainer trainer(*model, inputs, options);
    plan = trainer.plan();
    return trainer.Run();
  }
  Tensor ValueOf(const std::string& name) { return model->session().GetVariable(model->graph()->variable(name)); }

  Scope s;
  Output x = ops::Placeholder(s.WithName("x"), DType::kFloat, {-1, 2});
  Variable w = ops::Variable(s.WithName("w"), {1.0, 1.0});
  Tensor examples = Tensor::Of<float>({1, 10, 3, 30}, {2, 2});
  ModelInputs inputs = {.data = {{x, examples}}};
  std::optional<Model> model;
  TrainPlan plan;
};

TEST_F(TrainerTest, ReportsEachStepAndValidationAndStopsWhenAsked) {
  std::vector<int64_t> steps, validated;
  inputs.batch = 1;
  const TrainResult result =
      Train({.loss = Loss(x),
             .lr = 0.1,
             .epochs = 9,
             .val_data = {{"x", examples}},
             .on_step = [&](const StepReport& step) { steps.push_back(step.step * 10 + step.epoch); },
             .on_validation = [&](int64_t step, const auto&) { validated.push_back(step); },
             .should_stop = [&] { return steps.size() == 4; }});
  EXPECT_THAT(steps, ElementsAre(11, 21, 32, 42, 53));
  EXPECT_THAT(validated, ElementsAre(2, 4));
  EXPECT_TRUE(result.interrupted);
  EXPECT_EQ(plan.total_steps, 18);
  EXPECT_LT(result.validation.at(0).value, 252.5 / 2) << "the loss at the start was 252.5";
}

TEST_F(TrainerTest, GivesAGraphANewHead) {
  const TrainResult result = Train({.output = ops::Tanh(s, x - Tensor::Of<float>({2, 20})),
                                    .labels = Tensor::Of<int64_t>({2, 0}),
                                    .new_head = 3,
                                    .lr = 0.5,
                                    .epochs = 20});
  EXPECT_EQ(result.metrics.at(1).value, 1) << result.metrics.at(1).name;
  EXPECT_THAT(NamesOf(plan.learning), ElementsAre("head/kernel", "head/bias"));
  EXPECT_GT(model->Signature()({{"x", examples}}).at("probabilities").values<float>()[2], 0.9);
}

TEST_F(TrainerTest, ErrorsNameFieldsAndNodes) {
  const Output loss = Loss(ops::Log(s.WithName("log"), x - 2 * w));
  const auto fails = [&](const TrainOptions& options, const char* message) {
    EXPECT_THAT([&] { Train(options); }, ThrowsError(Code::kInvalidArgument, HasSubstr(message)));
  };
  fails({.loss = loss, .resume = true}, "`resume` needs `save`");
  fails({.loss = loss, .optimizer = "adma"}, "no optimizer 'adma'");
  fails({.loss = loss, .epochs = -1}, "`epochs`");
  fails({.loss = loss}, "node 'log'");
}

TEST_F(TrainerTest, TheFlagIsTrueInStepsAndFalseInValidation) {
  const Output flag = ops::Placeholder(s.WithName("model/is_training"), DType::kBool);
  const Output on = ops::Cast(s.WithName("on"), flag, DType::kFloat);
  const TrainOptions options = {.loss = Loss(x), .metric = {on}, .val_split = 0.5};
  TrainResult result = Train(options);
  EXPECT_EQ(result.metrics[1].value, 1);
  EXPECT_EQ(result.validation[1].value, 0);

  inputs.feed = {{flag, "true"}};
  EXPECT_EQ(Train(options).validation[1].value, 0) << "a feed is for the steps";
  inputs.feed = {{flag, "false"}};
  TrainOptions reversed = options;
  reversed.val_feed = {{flag, "true"}};
  result = Train(reversed);
  EXPECT_EQ(result.metrics[1].value, 0);
  EXPECT_EQ(result.validation[1].value, 1);
  EXPECT_THAT(plan.flags, IsEmpty());
}

TEST_F(TrainerTest, AFlagIsKnownByWhatItDoes) {
  const Output norms = Flag("a", false), keeps_all = Flag("b", true), doubles = Flag("train_harder", false);
  const Output normal = nn::BatchNorm(s, {.momentum = 0.5})(x, norms);
  const Output dropped = nn::Dropout(s, normal, 0.5, ops::LogicalNot(s, keeps_all));
  Train({.loss = Loss(ops::Select(s, doubles, dropped * 2, dropped))});
  ASSERT_THAT(plan.flags, SizeIs(2));
  EXPECT_TRUE(plan.flags[0].input == norms && plan.flags[0].in_steps);
  EXPECT_TRUE(plan.flags[1].input == keeps_all && !plan.flags[1].in_steps);
  EXPECT_THAT(plan.defaults, ElementsAre(doubles));
  EXPECT_EQ(plan.batch_norm, Form::kTraining);
  EXPECT_EQ(plan.dropout, Form::kTraining);
  EXPECT_THAT(ValueOf("batch_normalization/moving_mean"), IsTensor(Tensor::Of<float>({1, 10})));
}

TEST_F(TrainerTest, AFlagIsKnownByTheMovingAverageThatItUpdates) {
  const Variable average = Untrained("average", {0.0, 0.0});
  const auto of_batch = [&](const Scope& in) {
    const Output mean = ops::Mean(in, x, 0);
    return std::vector{ops::Identity(in.After({ops::AssignSub(in, average, (average - mean) * 0.5)}), mean)};
  };
  const auto stored = [&](const Scope& in) { return std::vector{ops::Read(in, average)}; };
  Train({.loss = Loss(x - ops::Cond(s, Flag("phase", false), of_batch, stored)[0])});
  EXPECT_THAT(ValueOf("average"), IsTensor(Tensor::Of<float>({1, 10})));
}

TEST_F(TrainerTest, BatchNormThatIsWrittenOutOnStoredStatisticsIsOnlyForInference) {
  const Output variance = ops::Read(s, Untrained("variance", {4.0, 4.0}));
  Train({.loss = Loss(x * ops::Rsqrt(s.WithName("batchnorm/Rsqrt"), variance + 1e-3))});
  EXPECT_EQ(plan.batch_norm, Form::kInferenceOnly);
}

TEST_F(TrainerTest, AFlagMayBeANumberThatIsCompared) {
  const Output mode = ops::PlaceholderWithDefault(s.WithName("mode"), 0, {});
  Train({.loss = Loss(nn::BatchNorm(s, {.momentum = 0.5})(x, ops::Equal(s, mode, 1)))});
  EXPECT_THAT(ValueOf("batch_normalization/moving_mean"), IsTensor(Tensor::Of<float>({1, 10})));
}

TEST_F(TrainerTest, AFlagMayBeAVariable) {
  const Output flag = ops::Identity(s, Untrained("mode", false));
  const Output on = ops::Cast(s.WithName("on"), flag, DType::kFloat);
  const TrainResult result = Train({.loss = Loss(nn::Dropout(s, x, 0.5, flag)), .metric = {on}, .val_split = 0.5});
  EXPECT_EQ(result.metrics[1].value, 1);
  EXPECT_EQ(result.validation[1].value, 0);
  EXPECT_EQ(plan.dropout, Form::kTraining);
  EXPECT_THAT(ValueOf("mode"), IsTensor(Tensor::Scalar(false)));
}

TEST_F(TrainerTest, SaysWhatLearnsAndWhatIsOnlyForInference) {
  const Variable base = Untrained("base/kernel", {1.0, 1.0});
  const Output loss = Loss(ops::Identity(s.WithName("dropout/Identity"), nn::BatchNorm(s)(x * base, false)));
  Train({.loss = loss, .optimizer = "sgd", .train_vars = {"w"}});
  EXPECT_THAT(NamesOf(plan.learning), ElementsAre("w"));
  EXPECT_THAT(NamesOf(plan.frozen), ::testing::Contains("base/kernel"));
  EXPECT_EQ(plan.batch_norm, Form::kInferenceOnly);
  EXPECT_EQ(plan.dropout, Form::kInferenceOnly);
  EXPECT_THAT(ValueOf("base/kernel"), IsTensor(Tensor::Of<float>({1, 1}), 0));

  Train({.loss = loss, .optimizer = "sgd", .unfreeze = {"base/*"}});
  EXPECT_THAT(ValueOf("base/kernel"), Not(IsTensor(Tensor::Of<float>({1, 1}), 0)));
}

TEST_F(TrainerTest, UpdatesRunOnceAStepWithEitherOptimizer) {
  const Output loss = Loss(nn::BatchNorm(s, {.momentum = 0.5})(x, true));
  s.graph()->AddToCollection("update_ops", {ops::AssignAdd(s, Untrained("count", 0), 1), -1});
  const Output other = ops::Placeholder(s.WithName("other"), DType::kFloat, {});
  s.graph()->AddToCollection("update_ops", {ops::AssignAdd(s, Untrained("total", 0.0), other), -1});
  const Operation step = OwnStep(loss);
  for (const TrainOptions& options :
       {TrainOptions{.train_op = step, .steps = 2}, TrainOptions{.loss = loss, .optimizer = "sgd", .steps = 2}}) {
    Train(options);
    EXPECT_THAT(ValueOf("batch_normalization/moving_mean"), IsTensor(Tensor::Of<float>({1.5, 15})));
    EXPECT_THAT(ValueOf("count"), IsTensor(Tensor::Scalar(2)));
    EXPECT_THAT(plan.updates_without_inputs, SizeIs(1));
  }
}

TEST_F(TrainerTest, MovingStatisticsFollowInAGraphWithNoCollections) {
  OwnStep(Loss(nn::BatchNorm(s, {.momentum = 0.5})(x, Flag("training", false))));
  model.emplace(Graph::FromGraphDef(s.graph()->ToGraphDef()));
  Trainer(*model, {.data = {{"x", examples}}}, {.steps = 2}).Run();
  EXPECT_THAT(ValueOf("batch_normalization/moving_mean"), IsTensor(Tensor::Of<float>({1.5, 15})));
}

TEST_F(TrainerTest, AnUpdateThatIsTiedToAnotherStepStaysWithIt) {
  std::vector<Operation> steps;
  const Output loss = Loss(x);
  for (const char* name : {"critic", "generator"}) {
    const Operation update = ops::AssignAdd(s, Untrained(name, 0), 1);
    s.graph()->AddToCollection("update_ops", {update, -1});
    steps.push_back(GradientDescent(1e-4).ApplyGradients(s.After({update}), ComputeGradients(s, loss)));
    s.graph()->AddToCollection("train_op", {steps.back(), -1});
  }
  Train({.train_op = steps[0], .steps = 3});
  EXPECT_THAT(ValueOf("critic"), IsTensor(Tensor::Scalar(3)));
  EXPECT_THAT(ValueOf("generator"), IsTensor(Tensor::Scalar(0)));
}

TEST_F(TrainerTest, ValidationTeachesTheModelNothing) {
  const Operation update = ops::AssignAdd(s, Untrained("seen", 0.0), ops::Sum(s, x));
  const Output loss = ops::Identity(s.After({update}), Loss(x));
  Train({.loss = loss, .epochs = 2, .val_data = {{x, Tensor::Of<float>({1000, 1000}, {1, 2})}}});
  EXPECT_THAT(ValueOf("seen"), IsTensor(Tensor::Scalar(88.0F)));
}

// Each run loads the model anew, as a new process would.
class TrainFolderTest : public TrainerTest {
 protected:
  void Save(const TrainOptions& options, const std::string& from = "source/model.meta") {
    if (!internal::IsFolder(folder / "source")) Model(s.graph()).Export(folder / "source/model.meta");
    model.emplace(Model::Load(folder / from));
    TrainOptions saving = options;
    saving.save = folder / "out";
    Trainer(*model, {.data = {{"x", examples}}}, saving).Run();
  }

  std::vector<std::string> Saved() {
    std::vector<std::string> names;
    for (const std::string& index : internal::MatchingFiles(folder / "out/*.index"))
      names.push_back(internal::CheckpointStem(internal::BaseName(index)));
    std::ranges::sort(names);
    return names;
  }
  std::string Latest() { return internal::BaseName(Checkpoint(folder / "out").prefix()); }
  Tensor WeightsIn(const std::string& name) { return Checkpoint(folder / ("out/" + name)).Read("w"); }

  ScratchFolder folder;
  Output loss = Loss(x);
};

TEST_F(TrainFolderTest, CheckpointsAreNumberedByTheGlobalStep) {
  OwnStep(loss, Untrained("global_step", Tensor::Scalar(int64_t{100})));
  Save({.steps = 2});
  Save({.steps = 3, .resume = true});
  Save({.optimizer = "adam", .lr_schedule = {Schedule()}, .steps = 4}, "out");
  EXPECT_THAT(Saved(), ElementsAre("model.ckpt-102", "model.ckpt-103", "model.ckpt-107"));
  EXPECT_THAT(ValueOf("global_step"), IsTensor(Tensor::Scalar(int64_t{107})));
}

TEST_F(TrainFolderTest, AGlobalStepThatStandsStillNumbersNothing) {
  Untrained("global_step", Tensor::Scalar(int64_t{100}));
  OwnStep(loss);
  Save({.steps = 2, .save_every = 1});
  EXPECT_THAT(Saved(), ElementsAre("model.ckpt-1", "model.ckpt-2"));
}

TEST_F(TrainFolderTest, ASecondRunKeepsToItsOwnCheckpoints) {
  Save({.loss = "loss", .steps = 2, .save_every = 1});
  const Tensor first = WeightsIn("model.ckpt-2");
  Save({.loss = "loss", .lr = 0.5, .steps = 2, .save_every = 1, .keep = 1});
  Save({.loss = "loss", .lr = 0.5, .steps = 4, .save_every = 1, .keep = 1, .resume = true});
  EXPECT_THAT(Saved(), ElementsAre("model-2.ckpt-4", "model.ckpt-1", "model.ckpt-2"));
  EXPECT_THAT(WeightsIn("model.ckpt-2"), IsTensor(first, 0));
  EXPECT_EQ(Latest(), "model-2.ckpt-4");
}

TEST_F(TrainFolderTest, ARunNeverDeletesTheCheckpointThatItStartedFrom) {
  Save({.loss = "loss", .steps = 2});
  Save({.steps = 2, .save_every = 1, .keep = 1}, "out");
  Save({.steps = 3, .keep = 1, .resume = true}, "out");
  EXPECT_THAT(Saved(), ElementsAre("model.ckpt-2", "model.ckpt-5"));
}

TEST_F(TrainFolderTest, ResumingReusesNoName) {
  Save({.loss = "loss", .steps = 3, .save_every = 1});
  const Tensor third = WeightsIn("model.ckpt-3");
  const auto roll_back = [&] {
    internal::WriteFile(folder / "out/checkpoint", "model_checkpoint_path: 'model.ckpt-2'");
  };
  roll_back();
  Save({.loss = "loss", .steps = 3, .resume = true});
  EXPECT_EQ(Latest(), "model.ckpt-3") << "it has come to the same values";
  roll_back();
  Save({.loss = "loss", .lr = 0.5, .steps = 3, .resume = true});
  EXPECT_EQ(Latest(), "model-2.ckpt-3");
  EXPECT_THAT(WeightsIn("model.ckpt-3"), IsTensor(third, 0));
}

TEST_F(TrainFolderTest, ARunIsFoundBehindAnExportAndWithoutItsList) {
  Save({.loss = "loss", .steps = 2});
  SaveVariables(model->session(), folder / "out/serve");
  Save({.loss = "loss", .steps = 3, .keep = 1, .resume = true});
  EXPECT_THAT(Saved(), ElementsAre("model.ckpt-3", "serve"));
  std::filesystem::remove(folder / "out/checkpoint");
  Save({.loss = "loss", .steps = 4, .save_every = 1, .resume = true});
  EXPECT_THAT(Saved(), ElementsAre("model.ckpt-3", "model.ckpt-4", "serve"));
}

TEST_F(TrainFolderTest, ARunThatWasNumberedByItsStepsResumesAndIsPruned) {
  OwnStep(loss, Untrained("global_step", Tensor::Scalar(int64_t{100})));
  const auto write = [&](int64_t step) {
    const std::string prefix = folder / StrCat("out/model.ckpt-", step);
    WriteCheckpoint(prefix, {{"w", Tensor::Of<float>({1, 1})},
                             {"global_step", Tensor::Scalar(100 + step)},
                             {"sluice/position", Tensor::Of<int64_t>({step, step, 0, 0})},
                             {"sluice/data_order", Tensor::Of<int64_t>({2, 32, 0})}});
    return prefix;
  };
  write(1);  // An earlier run's, which release 0.1.0 would have dropped from the list.
  for (const int64_t step : {2, 3}) internal::RecordCheckpoint(write(step));
  Save({.steps = 4, .keep = 2, .resume = true});
  EXPECT_THAT(Saved(), ElementsAre("model.ckpt-1", "model.ckpt-104", "model.ckpt-3"));
}

TEST_F(TrainFolderTest, ADeletionThatWasCutShortIsFinished) {
  Save({.loss = "loss", .steps = 2, .save_every = 1});
  std::filesystem::remove(folder / "out/model.ckpt-1.index");
  Save({.loss = "loss", .steps = 3, .keep = 1, .resume = true});
  EXPECT_THAT(internal::MatchingFiles(folder / "out/model.ckpt-[12].*"), IsEmpty());
}

TEST_F(TrainFolderTest, TwoTrainersCannotShareAFolder) {
  Model first(s.graph());
  std::optional<Trainer> trainer(std::in_place, first, inputs, TrainOptions{.loss = loss, .save = folder / "out"});
  EXPECT_THAT([&] { Save({.resume = true}); }, ThrowsError(Code::kAborted, HasSubstr("another run")));
  trainer.reset();
  Save({});
  EXPECT_THAT(Saved(), ElementsAre("model.ckpt-1"));
}

TEST_F(TrainFolderTest, AFolderThatWouldHideOrLoseSomethingIsRefused) {
  internal::WriteFile(folder / "out/checkpoint", "Things to check at this point.");
  EXPECT_THAT([&] { Save({.loss = "loss"}); }, ThrowsError(Code::kAlreadyExists, HasSubstr("no list")));
  EXPECT_EQ(internal::ReadFile(folder / "out/checkpoint"), "Things to check at this point.");
  std::filesystem::remove(folder / "out/checkpoint");
  Model(s.graph()).Export(folder / "out");
  EXPECT_THAT([&] { Save({.loss = "loss"}); }, ThrowsError(Code::kAlreadyExists, HasSubstr("SavedModel")));
}

TEST_F(TrainFolderTest, AMutableTableIsSavedAndResumed) {
  const Output table = s.Add("MutableHashTableV2", {},
                             {{"key_dtype", DType::kInt64}, {"value_dtype", DType::kInt64}, {"shared_name", "counts"}})
                           .output();
  const Output key = ops::Const(s, Tensor::Of<int64_t>({7}));
  const Output count =
      s.WithName("count").Add("LookupTableFindV2", {table, key, ops::Const(s, Tensor::Scalar(int64_t{0}))}).output();
  s.WithName("step").Add("LookupTableInsertV2", {table, key, count + 1});
  Save({.train_op = "step", .steps = 2});
  Save({.train_op = "step", .steps = 5, .resume = true});
  EXPECT_THAT(Model::Load(folder / "out").Run({}, {"count"})[0], IsTensor(Tensor::Of<int64_t>({5})));
}

}  // namespace
}  // namespace sluice::train
