// A model runs on its own weights, or doesn't load.
#include <filesystem>

#include "io/file.h"
#include "sluice/checkpoint.h"
#include "sluice/model.h"
#include "sluice/ops/array.h"
#include "sluice/ops/containers.h"
#include "sluice/ops/math.h"
#include "tests/support/testing.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;
using internal::ReadFile;
using internal::WriteFile;
using ::testing::IsEmpty;

// y = w, which starts at 1.
class OwnWeightsTest : public ::testing::Test {
 protected:
  void Export(const std::string& name, float value) {
    session.InitializeVariables();
    session.SetVariable(w, Tensor::Scalar(value));
    sluice::Export(session, folder / name);
  }
  void Save(const std::string& name, float value) { WriteCheckpoint(folder / name, {{"w", Tensor::Scalar(value)}}); }
  void WriteGraph(const std::string& name) { WriteFile(folder / name, s.graph()->ToGraphDef()); }

  float Answer(const std::string& name, const LoadOptions& options = {}) {
    return Model::Load(folder / name, options).Run({}, {"y"})[0].scalar<float>();
  }
  std::function<void()> Loading(const std::string& name, const LoadOptions& options = {}) {
    return [=, this] { Model::Load(folder / name, options); };
  }
  // Without its weights, it can still be looked at, and started afresh.
  void ExpectLost(const std::string& name, const std::string& cause) {
    EXPECT_THAT(Loading(name), ThrowsError(Code::kNotFound, HasSubstr(cause))) << name;
    Model model = Model::Open(folder / name);
    model.Initialize();
    EXPECT_THAT(model.Run({}, {"y"})[0], IsTensor(Tensor::Scalar(1.0F))) << name;
  }

  // The restoring half of a saver.
  void AddSaver(const std::string& name, const std::map<std::string, Variable>& keys) {
    const Output path = ops::PlaceholderWithDefault(s.WithName(name), "model", {});
    for (const auto& [key, variable] : keys) {
      ops::Assign(s, variable,
                  s.Apply("RestoreV2", {path, Tensor::Of<String>({key}), Tensor::Of<String>({""})},
                          {{"dtypes", std::vector{DType::kFloat}}}));
    }
  }

  ScratchFolder folder;
  Scope s;
  const Variable w = ops::Variable(s.WithName("w"), 1.0);
  const Output y = ops::Identity(s.WithName("y"), w);
  Session session{s.graph()};
};

TEST_F(OwnWeightsTest, AGraphWithNoTraceOfACheckpointStartsFromItsInitialisersAndSaysSo) {
  WriteGraph("g.pb");
  EXPECT_EQ(Answer("g.pb"), 1);
  EXPECT_THAT(Model::Load(folder / "g.pb").notes(), ElementsAre(HasSubstr("no weights")));
  Export("m/m.meta", 2);
  EXPECT_THAT(Model::Load(folder / "m").notes(), IsEmpty());
}

TEST_F(OwnWeightsTest, ASavedModelNeedsItsVariables) {
  Export("versions/1", 2);
  Export("versions/2", 3);
  fs::remove(folder / "versions/2/variables/variables.index");
  ExpectLost("versions", "2/variables/variables.index");
  fs::remove_all(folder / "versions/2/variables");
  ExpectLost("versions", "2/variables/variables.index");
  EXPECT_EQ(Answer("versions", {.checkpoint = folder / "versions/1"}), 2);
  fs::remove(folder / "versions/2/saved_model.pb");
  EXPECT_THAT(Loading("versions"), ThrowsError(Code::kNotFound, HasSubstr("versions/2")));
}

TEST_F(OwnWeightsTest, NoNeighbourStandsInForALostCheckpoint) {
  for (const std::string ending : {".meta", ".pb"}) {
    const std::string run = "run" + ending + ".d/";
    Export(run + "last" + ending, 7);
    Export(run + "best" + ending, 2);
    fs::remove(folder / run + "best.index");
    ExpectLost(run + "best" + ending, "best.index");
    fs::remove(folder / run + "best.data-00000-of-00001");
    ExpectLost(run + "best" + ending, "best.index");
    EXPECT_EQ(Answer(run + "last" + ending), 7);
  }
}

TEST_F(OwnWeightsTest, NoEarlierStepStandsInForAFoldersLatest) {
  Export("run/m-1.meta", 2);
  Export("run/m-2.meta", 3);
  WriteFile(folder / "run/checkpoint", "model_checkpoint_path: 'm-2'");
  fs::remove(folder / "run/m-2.index");
  ExpectLost("run", "m-2.index");
  fs::remove(folder / "run/checkpoint");
  ExpectLost("run", "m-2.index");
  EXPECT_THAT([&] { Checkpoint(folder / "run"); }, ThrowsError(Code::kNotFound, HasSubstr("m-2.index")));
}

TEST_F(OwnWeightsTest, AGraphThatWasWrittenOnceTakesTheLatestStepIfThatFits) {
  WriteGraph("graph.pb");
  Save("m-1", 2);
  Save("m-2", 3);
  EXPECT_EQ(Answer("graph.pb"), 3);
  EXPECT_THAT(Model::Load(folder / "graph.pb").notes(), ElementsAre(HasSubstr("m-2")));
  WriteCheckpoint(folder / "m-3", {{"renamed", Tensor::Scalar(4.0F)}});
  ExpectLost("graph.pb", "w: missing");
}

TEST_F(OwnWeightsTest, APublishedCheckpointMayHaveAnotherNameThanItsStateFileSays) {
  Export("m.meta", 2);
  WriteFile(folder / "checkpoint", "model_checkpoint_path: '/elsewhere/model.ckpt-900'");
  EXPECT_EQ(Answer(""), 2);
}

TEST_F(OwnWeightsTest, TheSaverThatFitsTheCheckpointIsUsed) {
  const Variable average = ops::Variable(s.WithName("average"), 0.0);
  AddSaver("averages", {{"average", w}});
  AddSaver("swapped", {{"average", w}, {"w", average}});
  AddSaver("plain", {{"w", w}, {"average", average}});
  WriteGraph("g.pb");
  WriteCheckpoint(folder / "g", {{"w", Tensor::Scalar(5.0F)}, {"average", Tensor::Scalar(2.0F)}});
  EXPECT_EQ(Answer("g.pb"), 5);
  for (const char* name : {"a/x.pb", "b/x.meta", "c"}) {
    Model::Load(folder / "g.pb").Export(folder / name);
    EXPECT_EQ(Answer(name), 5) << name;
  }
}

TEST_F(OwnWeightsTest, SaversThatFitAsWellAndDisagreeAreRefused) {
  const Variable teacher = ops::Variable(s.WithName("teacher"), 0.0);
  AddSaver("first", {{"kernel", w}});
  AddSaver("second", {{"kernel", teacher}});
  WriteGraph("g.pb");
  WriteCheckpoint(folder / "g", {{"kernel", Tensor::Scalar(5.0F)}});
  EXPECT_THAT(Loading("g.pb"), ThrowsError(Code::kInvalidArgument, AllOf(HasSubstr("first"), HasSubstr("second"))));
}

TEST_F(OwnWeightsTest, NoInitialiserStandsInForAVariableThatASaverCovers) {
  const Variable head = ops::Variable(s.WithName("head"), 0.0);
  ops::Variable(s.WithName("total"), 4.0);
  AddSaver("pretrained", {{"w", w}});
  AddSaver("all", {{"w", w}, {"head", head}});
  WriteGraph("g.pb");
  Save("g", 5);
  EXPECT_THAT(Loading("g.pb"), ThrowsError(Code::kNotFound, HasSubstr("head: missing")));
  WriteCheckpoint(folder / "g", {{"w", Tensor::Scalar(5.0F)}, {"head", Tensor::Scalar(6.0F)}});
  const Model model = Model::Load(folder / "g.pb");
  EXPECT_THAT(model.session().GetVariable(model.graph()->variable("total")), IsTensor(Tensor::Scalar(4.0F)));
}

TEST_F(OwnWeightsTest, AVocabularyThatIsMissingOrEmptyFailsTheLoad) {
  const Output table = s.Apply("HashTableV2", {}, {{"key_dtype", DType::kString}, {"value_dtype", DType::kInt64}});
  s.Add("InitializeTableFromTextFileV2", {table, folder / "words.txt"}, {{"key_index", -2}, {"value_index", -1}});
  WriteGraph("g.pb");
  EXPECT_THAT(Loading("g.pb"), ThrowsError(Code::kNotFound, HasSubstr("words.txt")));
  WriteFile(folder / "words.txt", "");
  EXPECT_THAT(Loading("g.pb"), ThrowsError(Code::kInvalidArgument, HasSubstr("words.txt")));
  WriteFile(folder / "words.txt", "cat\n");
  EXPECT_EQ(Answer("g.pb"), 1);
}

TEST_F(OwnWeightsTest, LoadingWritesNoFileAndLaterRunsAreConfinedUnlessTrusted) {
  const std::string note = folder / "note.txt";
  const Operation write = s.WithName("write").Add("WriteFile", {note, "theirs"});
  ops::Variable(s.WithName("unused"), ops::Identity(s.After({write}), 0.0));
  WriteGraph("model/g.pb");
  WriteFile(note, "mine");
  const LoadOptions allowed = {.session = {.files = FileAccess{.write = {note}}}}, trusted = {.trusted = true};
  for (const LoadOptions& options : {LoadOptions(), allowed, trusted}) {
    EXPECT_THAT(Model::Load(folder / "model/g.pb", options).notes(), ::testing::Contains(HasSubstr("note.txt")));
    EXPECT_EQ(ReadFile(note), "mine");
  }
  EXPECT_THAT([&] { Model::Load(folder / "model/g.pb").Run({}, {}, {"write"}); }, ThrowsError(Code::kPermissionDenied));
  for (const LoadOptions& options : {allowed, trusted}) {
    WriteFile(note, "mine");
    Model::Load(folder / "model/g.pb", options).Run({}, {}, {"write"});
    EXPECT_EQ(ReadFile(note), "theirs");
  }
}

TEST_F(OwnWeightsTest, AMutableTableIsSavedWithTheVariables) {
  const ops::LookupTable table(s, DType::kString, DType::kInt32);
  const Output count = ops::Identity(s.WithName("count"), table.Find(s, "cat", 0));
  session.InitializeVariables();
  session.Run({}, {}, {table.Insert(s, "cat", 5)});
  const auto count_in = [](const Model& model) { return model.Run({}, {"count"})[0].scalar<int32_t>(); };
  for (const char* name : {"a/x.pb", "b/x.meta", "c"}) {
    sluice::Export(session, folder / name);
    EXPECT_EQ(count_in(Model::Load(folder / name)), 5) << name;
  }
  sluice::Export(session, folder / "frozen.pb", {.outputs = {count}, .freeze = true});
  EXPECT_EQ(count_in(Model::Load(folder / "frozen.pb")), 5);

  session.Run({}, {}, {table.Insert(s, "cat", 6)});
  SaveVariables(session, folder / "d/later");
  sluice::Export(session, folder / "later.npz");
  for (const char* weights : {"d", "later.npz"}) {
    EXPECT_EQ(count_in(Model::Load(folder / "c", {.checkpoint = folder / weights})), 6) << weights;
  }
  Session fresh(s.graph());
  RestoreVariables(fresh, Checkpoint(folder / "d"));
  EXPECT_THAT(fresh.Run({}, {count})[0], IsTensor(Tensor::Scalar(6)));
  Save("foreign", 2);
  EXPECT_THAT(Loading("c", {.checkpoint = folder / "foreign"}), ThrowsError(Code::kNotFound, HasSubstr("table")));
}

TEST_F(OwnWeightsTest, AnotherSaveOfAGraphThatHasGrownDoesNotStandIn) {
  Export("best.meta", 2);
  const Model grown = Model::Load(folder / "best.meta");
  ops::Identity(Scope(grown.graph()).WithName("later"), grown.graph()->output("y"));
  grown.Export(folder / "run/last.meta");
  fs::copy_file(folder / "best.meta", folder / "run/best.meta");
  ExpectLost("run/best.meta", "another checkpoint");
}

TEST_F(OwnWeightsTest, AnExportDoesNotReplaceTheWeightsOfARun) {
  Export("own/m.meta", 2);
  WriteCheckpoint(folder / "own/m", {{"w", Tensor::Scalar(3.0F)}, {"sluice/position", Tensor::Scalar(0)}});
  Export("listed/m-1.meta", 3);
  SaveVariables(session, folder / "listed/m-2");
  for (const char* name : {"own/m.meta", "listed/m-1.meta"}) {
    EXPECT_THAT([&] { Export(name, 4); }, ThrowsError(Code::kAlreadyExists, HasSubstr("run"))) << name;
    EXPECT_EQ(Answer(name), 3) << name;
  }
}

TEST_F(OwnWeightsTest, AGraphDefKeepsWhatTrainingNeedsOfTheCollections) {
  const Variable base = ops::Variable(s.WithName("base"), 2.0, {.trainable = false});
  s.graph()->AddToCollection("stop_gradients", y);
  s.graph()->AddToCollection("update_ops", {ops::Identity(s.WithName("update"), base).op(), -1});
  Export("m.pb", 2);
  Model::Load(folder / "m.pb").Export(folder / "again.pbtxt");
  for (const char* name : {"m.pb", "again.pbtxt"}) {
    const std::shared_ptr<Graph> graph = Model::Load(folder / name).graph();
    EXPECT_TRUE(graph->variable("w").trainable);
    EXPECT_FALSE(graph->variable("base").trainable);
    EXPECT_THAT(graph->collection("stop_gradients"), ElementsAre(graph->output("y")));
    EXPECT_THAT(graph->collection("update_ops"), ElementsAre(Output(graph->operation("update"), -1)));
  }
}

TEST_F(OwnWeightsTest, StatisticsThatABareGraphNeverUpdatesAreNotTrainable) {
  ops::Variable(s.WithName("norm/moving_variance"), 1.0);
  const std::shared_ptr<Graph> bare = Graph::FromGraphDef(s.graph()->ToGraphDef());
  EXPECT_TRUE(bare->variable("w").trainable);
  EXPECT_FALSE(bare->variable("norm/moving_variance").trainable);
}

TEST_F(OwnWeightsTest, FreezingKnowsAMovingAverageByItsFormAndNotItsName) {
  const Output x = ops::Placeholder(s, DType::kFloat, {-1});
  const Variable total = ops::Variable(s.WithName("running_mean"), 0.0);
  const auto freezing = [&](const std::function<Operation(const Scope&)>& update) -> std::function<void()> {
    const auto updates = [&](const Scope& in) { return std::vector{ops::Identity(in.After({update(in)}), y)}; };
    const auto pass = [&](const Scope& in) { return std::vector{ops::Identity(in, y)}; };
    const Output output = ops::Cond(s, ops::PlaceholderWithDefault(s, false, {}), updates, pass)[0];
    return [=, this] { sluice::Export(session, folder / "f.pb", {.outputs = {output}, .freeze = true}); };
  };
  session.InitializeVariables();
  EXPECT_THAT(freezing([&](const Scope& in) { return ops::AssignAdd(in, total, ops::Mean(in, x)); }),
              ThrowsError(Code::kFailedPrecondition, HasSubstr("changes a variable")));
  freezing([&](const Scope& in) { return ops::AssignSub(in, w, (w - ops::Mean(in, x)) * 0.1); })();
  EXPECT_THAT(Model::Load(folder / "f.pb").graph()->variables(), IsEmpty());
}

TEST_F(OwnWeightsTest, FreezingRefusesEveryWriteThatARunForInferenceMayMake) {
  const auto counting_if = [&](const Input& predicate, bool value) {
    const auto count = [&](const Scope& in) {
      return std::vector{ops::Identity(in.After({ops::AssignAdd(in.WithName("bump"), w, 1.0)}), y)};
    };
    const auto pass = [&](const Scope& in) { return std::vector{ops::Identity(in, y)}; };
    return value ? ops::Cond(s, predicate, count, pass)[0] : ops::Cond(s, predicate, pass, count)[0];
  };
  const auto flag = [&](const char* name, bool value) {
    return ops::PlaceholderWithDefault(s.WithName(name), value, {});
  };
  const Output looped = ops::While(
      s, {0}, [](const Scope&, const ops::Outputs& v) { return v[0] < 2; },
      [&](const Scope&, const ops::Outputs& v) -> ops::Outputs { return {v[0] + 1}; })[0];
  const Output after_loop = ops::Identity(s.After({ops::AssignAdd(s.After({looped}).WithName("bump"), w, 1.0)}), y);
  const Output training = flag("is_training", false);
  session.InitializeVariables();
  const auto freezing = [&](Output output) -> std::function<void()> {
    return [=, this] { sluice::Export(session, folder / "f.pb", {.outputs = {output}, .freeze = true}); };
  };
  for (const Output output : {after_loop, counting_if(y > 0.0, true), counting_if(flag("remember", false), true),
                              counting_if(flag("training", true), true), counting_if(flag("constrained", false), true),
                              counting_if(training, false)}) {
    EXPECT_THAT(freezing(output), ThrowsError(Code::kFailedPrecondition, HasSubstr("bump"))) << output.name();
    EXPECT_FALSE(fs::exists(folder / "f.pb"));
  }
  for (const Output output : {counting_if(training, true), counting_if(~training, false), counting_if(false, true)}) {
    freezing(output)();
    EXPECT_THAT(Model::Load(folder / "f.pb").Run({}, {output.name()})[0], IsTensor(Tensor::Scalar(1.0F)));
  }
}

}  // namespace
}  // namespace sluice
