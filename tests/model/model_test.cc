#include "sluice/model.h"

#include "io/file.h"
#include "io/message.h"
#include "sluice/checkpoint.h"
#include "sluice/data.h"
#include "sluice/gradients.h"
#include "sluice/ops/array.h"
#include "sluice/ops/control.h"
#include "sluice/ops/math.h"
#include "sluice/proto.h"
#include "tests/support/testing.h"

namespace sluice {
namespace {

using internal::ReadFile;
using internal::WriteFile;
using namespace std::string_literals;

// y = x * scale + table[0] + table[2], with a variable of each kind that has left its initial value.
class ModelTest : public ::testing::Test {
 protected:
  ModelTest() {
    session.InitializeVariables();
    session.SetVariable(scale, Tensor::Of({2.0F, 3.0F}));
    session.SetVariable(table, Tensor::Of({10.0F, 20.0F, 30.0F}));
  }

  static Tensor Answer(const Model& model) { return model.Run({{"x", Tensor::Of({1.0F, 2.0F}, {1, 2})}}, {"y"})[0]; }
  static std::function<void()> Loading(const std::string& path, const LoadOptions& options = {}) {
    return [=] { Model::Load(path, options); };
  }

  ScratchFolder folder;
  Scope s;
  const Output x = ops::Placeholder(s.WithName("x"), DType::kFloat, {-1, 2});
  const Variable scale = ops::Variable(s.WithName("scale"), {1.0, 1.0}, {.resource = false});
  const Variable table = ops::Variable(s.WithName("table"), {0.0, 0.0, 0.0});
  const Output scaled = ops::Mul(s.WithName("scaled"), x, scale);
  const Output y = ops::Add(s.WithName("y"), scaled, ops::Sum(s, ops::Gather(s, table, {0, 2})));
  Session session{s.graph()};
  const Tensor answer = Tensor::Of({42.0F, 46.0F}, {1, 2});
};

TEST_F(ModelTest, EveryContainerGivesTheSameAnswerFrozenOrNot) {
  for (const bool freeze : {false, true}) {
    for (const char* name : {"a.pb", "b.pbtxt", "c.meta", "d", "e/saved_model.pbtxt"}) {
      const std::string path = folder / StrCat(freeze, "/", name);
      Export(session, path, {.outputs = {y}, .freeze = freeze});
      const Model model = Model::Load(path);
      EXPECT_THAT(Answer(model), IsTensor(answer)) << path;
      EXPECT_EQ(model.graph()->trainable_variables().size(), freeze ? 0 : 2) << path;
      model.Export(folder / "again.meta");
      EXPECT_THAT(Answer(Model::Load(folder / "again.meta")), IsTensor(answer)) << path;
    }
  }
}

TEST_F(ModelTest, IsFoundByAnyNameAndKnownByItsContent) {
  Export(session, folder / "run [a]/model.meta");
  Export(session, folder / "served/9", {.outputs = {scaled}});
  Export(session, folder / "served/10", {.outputs = {y}});
  Export(session, folder / "twin", {.outputs = {y}});
  Export(session, folder / "twin.pb", {.outputs = {scaled}});  // Its checkpoint has the folder's name.
  Export(session, folder / "frozen.pb", {.outputs = {y}, .freeze = true});
  WriteFile(folder / "binary.pbtxt", ReadFile(folder / "frozen.pb"));
  for (const char* name :
       {"run [a]", "run [a]/model", "run [a]/model.index", "run [a]/model.data-00000-of-00001", "run [a]/checkpoint",
        "served", "twin", "served/10/variables/variables.index", "binary.pbtxt"}) {
    EXPECT_THAT(Answer(Model::Load(folder / name)), IsTensor(answer)) << name;
  }
}

TEST_F(ModelTest, SignaturesAreCalledByKeyAndFollowANewInput) {
  Export(session, folder / "m", {.signatures = {{"serving_default", {{{"in", x}}, {{"out", y}}}}}});
  const Model model = Model::Load(folder / "m");
  EXPECT_THAT(model.Signature()({{"in", Tensor::Of({1.0F, 2.0F}, {1, 2})}})["out"], IsTensor(answer));
  EXPECT_THAT([&] { model.Signature()({{"x", answer}}); }, ThrowsError(Code::kInvalidArgument, HasSubstr("{in}")));
  EXPECT_THAT([&] { model.Signature("other"); }, ThrowsError(Code::kNotFound, HasSubstr("serving_default")));
  EXPECT_THAT(Loading(folder / "m", {.tags = {"train"}}), ThrowsError(Code::kNotFound, HasSubstr("{serve}")));

  model.Export(folder / "tail", {.inputs = {{"middle", model.graph()->output("scaled")}}, .freeze = true});
  const Model tail = Model::Load(folder / "tail");
  EXPECT_FALSE(tail.graph()->FindOperation("x"));
  EXPECT_THAT(tail.Signature()({{"middle", Tensor::Of({2.0F, 6.0F}, {1, 2})}})["out"], IsTensor(answer));
}

TEST_F(ModelTest, TheSaverThatIsWrittenSavesAndRestores) {
  Export(session, folder / "m.meta");
  const Model model = Model::Load(folder / "m.meta", {.trusted = true});
  const NamedTensors path = {{"save/Const", Tensor::Scalar(folder / "copy")}};
  model.Run(path, {"save/control_dependency"});
  model.session().SetVariable(model.graph()->variable("scale"), Tensor::Of({0.0F, 0.0F}));
  model.Run(path, {}, {"save/restore_all"});
  EXPECT_THAT(Answer(model), IsTensor(answer));
}

TEST_F(ModelTest, ACheckpointThatDoesNotFitListsEveryVariableAndChangesNone) {
  const Variable extra = ops::Variable(s.WithName("extra"), 5.0);
  session.InitializeVariables();
  WriteCheckpoint(
      folder / "c",
      {{"scale", Tensor::Of({7.0F, 8.0F})}, {"table", Tensor::Of({1.0F})}, {"old/extra", Tensor::Scalar(9.0F)}});
  const Checkpoint checkpoint(folder / "c");
  EXPECT_THAT([&] { RestoreVariables(session, checkpoint); },
              ThrowsError(Code::kNotFound, AllOf(HasSubstr("extra: missing"), HasSubstr("table: float32[3]"))));
  EXPECT_THAT(session.GetVariable(scale), IsTensor(Tensor::Of({2.0F, 3.0F})));
  EXPECT_THAT(RestoreVariables(session, checkpoint, {.partial = true}), ElementsAre("scale"));
  RestoreVariables(session, checkpoint,
                   {.rename = [](const std::string& name) { return name == "extra" ? "old/extra" : ""; }});
  EXPECT_THAT(session.GetVariable(extra), IsTensor(Tensor::Scalar(9.0F)));
}

TEST_F(ModelTest, ADamagedCheckpointChangesNoVariable) {
  SaveVariables(session, folder / "c");
  std::string data = ReadFile(folder / "c.data-00000-of-00001");
  data.back() ^= 1;
  WriteFile(folder / "c.data-00000-of-00001", data);
  session.SetVariable(scale, Tensor::Of({0.0F, 0.0F}));
  EXPECT_THAT([&] { RestoreVariables(session, Checkpoint(folder.path())); },
              ThrowsError(Code::kDataLoss, HasSubstr("table")));
  EXPECT_THAT(session.GetVariable(scale), IsTensor(Tensor::Of({0.0F, 0.0F})));
}

TEST_F(ModelTest, AGraphWithNoWeightsIsInitialisedOrTakesAnNpz) {
  WriteFile(folder / "graph.pb", s.graph()->ToGraphDef());
  EXPECT_THAT(Answer(Model::Load(folder / "graph.pb")), IsTensor(Tensor::Of({1.0F, 2.0F}, {1, 2})));
  Export(session, folder / "w.npz");
  EXPECT_THAT(Answer(Model::Load(folder / "graph.pb", {.checkpoint = folder / "w.npz"})), IsTensor(answer));
}

TEST_F(ModelTest, FreezingRefusesAnOutputThatChangesAVariable) {
  const Output counted = ops::Identity(s.After({ops::AssignAdd(s.WithName("bump"), scale, {1.0, 1.0})}), y);
  EXPECT_THAT(([&] { Export(session, folder / "f.pb", {.outputs = {counted}, .freeze = true}); }),
              ThrowsError(Code::kFailedPrecondition, HasSubstr("bump")));
}

TEST_F(ModelTest, FreezingKeepsLoopsAndBranchesThatTouchVariables) {
  const Output training = ops::PlaceholderWithDefault(s.WithName("training"), false, {});
  const Output read = ops::Cond(
      s, training, [&](const Scope& in) { return std::vector{ops::AssignSub(in, scale, {1.0, 1.0}).output()}; },
      [&](const Scope& in) { return std::vector{ops::Sum(in, table) + scale}; })[0];
  Export(session, folder / "f.pb", {.outputs = {ops::Identity(s.WithName("out"), read)}, .freeze = true});
  const Model model = Model::Load(folder / "f.pb");
  EXPECT_EQ(CountOps(*model.graph(), "AssignSub") + CountOps(*model.graph(), "RefSwitch"), 0);
  EXPECT_THAT(model.Run({}, {"out"})[0], IsTensor(Tensor::Of({62.0F, 63.0F})));
  EXPECT_THAT(model.Run({{"training", Tensor::Scalar(true)}}, {"out"})[0], IsTensor(Tensor::Of({1.0F, 2.0F})));
}

TEST_F(ModelTest, ASessionBundleHasItsSignatureAssetAndSlicedV1Checkpoint) {
  const auto text = [](const std::string& name, const std::string& value) {
    return StrCat("node { name: '", name,
                  "' op: 'Const' attr { key: 'dtype' value { type: DT_STRING } } attr { key: 'value' ",
                  "value { tensor { dtype: DT_STRING string_val: '", value, "' } } } }\n");
  };
  WriteFile(folder / "b/export.meta", "meta_info_def { tensorflow_version: '0.12.head' } graph_def {" +
                                          text("path", "") + text("key", "w") + text("slice", "4 2,2") +
                                          text("asset", "") + R"(
    node { name: "w/part_1" op: "Variable" attr { key: "dtype" value { type: DT_FLOAT } }
           attr { key: "shape" value { shape { dim { size: 2 } } } } }
    node { name: "restore" op: "RestoreSlice" input: ["path", "key", "slice"] attr { key: "dt" value { type: DT_FLOAT } } }
    node { name: "assign" op: "Assign" input: ["w/part_1", "restore"] }
    node { name: "note" op: "Variable" attr { key: "dtype" value { type: DT_STRING } } attr { key: "shape" value { shape {} } } }
    node { name: "read" op: "ReadFile" input: "asset" }
    node { name: "init" op: "Assign" input: ["note", "read"] } }
    saver_def { filename_tensor_name: "path:0" restore_op_name: "assign" }
    collection_def { key: "serving_init_op" value { node_list { value: "init" } } }
    collection_def { key: "serving_assets" value { any_list { value { [type.googleapis.com/tensorflow.serving.AssetFile] {
      tensor_binding { tensor_name: "asset:0" } filename: "note.txt" } } } } }
    collection_def { key: "serving_signatures" value { any_list { value { [type.googleapis.com/tensorflow.serving.Signatures] {
      default_signature { classification_signature { classes { tensor_name: "note:0" } scores { tensor_name: "w/part_1:0" } } } } } } } })");
  WriteFile(folder / "b/assets/note.txt", "hello");
  EXPECT_THAT(Loading(folder / "b"), ThrowsError(Code::kNotFound, HasSubstr("b/export")));
  const Output shard = s.Apply("ShardedFilename", {folder / "b/export", 0, 1});
  session.Run({}, {}, {s.Add("Save", {shard, Tensor::Of<String>({"w"}), {1.0, 2.0, 3.0, 4.0}})});

  Model::Load(folder / "b").Export(folder / "converted");
  EXPECT_THAT(ReadFile(folder / "converted/saved_model.pb"), Not(HasSubstr("0.12.head")));
  for (const char* name : {"b", "converted"}) {
    NamedTensors outputs = Model::Load(folder / name).Signature()({});
    EXPECT_THAT(outputs["scores"], IsTensor(Tensor::Of({3.0F, 4.0F}))) << name;
    EXPECT_THAT(outputs["classes"], IsTensor(Tensor::Scalar("hello"))) << name;
  }
}

TEST_F(ModelTest, NoGradientPassesALoopThatWasSavedWithoutBackProp) {
  const Output cube = ops::While(
      s, {0, x}, [](const Scope&, const ops::Outputs& v) { return v[0] < 2; },
      [&](const Scope&, const ops::Outputs& v) -> ops::Outputs { return {v[0] + 1, v[1] * x}; })[1];
  ops::Mul(s.WithName("fourth"), cube, x);
  const auto field = [](int number, const std::string& bytes) {
    return std::string{static_cast<char>(number * 8 + 2), static_cast<char>(bytes.size())} + bytes;
  };
  const auto slope_at_two = [&](const std::string& collection, const std::string& context) {
    proto::MetaGraphDef meta;
    meta.mutable_graph_def()->ParseFromString(s.graph()->ToGraphDef());
    (*meta.mutable_collection_def())[collection].mutable_bytes_list()->add_value(context);
    WriteFile(folder / "loop.meta", meta.SerializeAsString());
    Model model = Model::Load(folder / "loop.meta");
    const Scope loaded(model.graph());
    const Output input = loaded.graph()->output("x");
    const Output slope = Gradients(loaded, {loaded.graph()->output("fourth")}, {input})[0];
    return model.session().Run({{input, Tensor::Of({2.0F, 2.0F}, {1, 2})}}, {slope})[0].values<float>()[0];
  };
  const std::string loop = field(8, cube.name()), back_prop = "\x18\x01";
  EXPECT_EQ(slope_at_two("while_context", back_prop + loop), 32);
  EXPECT_EQ(slope_at_two("while_context", loop), 8);
  EXPECT_EQ(slope_at_two("cond_context", field(6, field(2, loop))), 8);
}

TEST_F(ModelTest, FileOpsMergeShardsAndListFiles) {
  const auto save = [&](const std::string& name) {
    return s.Add("SaveV2", {folder / ("tmp/" + name), Tensor::Of<String>({name}), Tensor::Of<String>({""}), scale});
  };
  const Tensor parts = Tensor::Of<String>({folder / "tmp/a", folder / "tmp/b"});
  const Operation merge = s.After({save("a"), save("b")}).Add("MergeV2Checkpoints", {parts, folder / "m"});
  const Operation write = s.Add("WriteFile", {folder / "z.txt", "text"});
  EXPECT_THAT(session.Run({}, {s.After({merge, write}).Apply("MatchingFiles", {folder / "*"})})[0],
              IsTensor(Tensor::Of<String>({folder / "m.data-00000-of-00002", folder / "m.data-00001-of-00002",
                                           folder / "m.index", folder / "z.txt"})));
  EXPECT_THAT(Checkpoint(folder / "m").Read("b"), IsTensor(Tensor::Of({2.0F, 3.0F})));
  const Output mistyped = s.Apply("Restore", {folder / "m", "a"}, {{"dt", DType::kInt32}});
  EXPECT_THAT([&] { session.Run({}, {mistyped}); }, ThrowsError(Code::kInvalidArgument, HasSubstr("float32")));
}

TEST_F(ModelTest, OtherFilesAreNamedForWhatTheyAre) {
  const std::string graph = s.graph()->ToGraphDef();
  for (const auto& [bytes, name] :
       std::map<std::string, std::string>{{"", "empty"},
                                          {"version https://git-lfs.github.com/spec/v1\n", "Git LFS"},
                                          {"\n\n<!DOCTYPE html>\n<html>", "HTML"},
                                          {"\x89HDF\r\n\x1a\n", "Keras .h5"},
                                          {"\x1c\0\0\0TFL3"s, ".tflite"},
                                          {"\x08\x07\x12\7pytorch", "ONNX"},
                                          {"PK\3\4....", "zip"},
                                          {"\x1f\x8b\x08", "gzip"},
                                          {"node {\n name: }", "line 2"},
                                          {graph.substr(0, 30), "truncated"}}) {
    WriteFile(folder / "model.pb", bytes);
    EXPECT_THAT(Loading(folder / "model.pb"), ThrowsError(Code::kInvalidArgument, HasSubstr(name)));
  }
  SaveVariables(session, folder / "bare/weights");
  EXPECT_THAT(Loading(folder / "bare"), ThrowsError(Code::kNotFound, HasSubstr("no graph")));
}

TEST_F(ModelTest, WeightsThatAreGitLfsPointersAreNamedAsSuch) {
  WriteFile(folder / "g.pb", s.graph()->ToGraphDef());
  Model::Load(folder / "g.pb").Export(folder / "m.meta");
  for (const char* file : {"m.data-00000-of-00001", "m.index"}) {
    WriteFile(folder / file, "version https://git-lfs.github.com/spec/v1\n");
    EXPECT_THAT(Loading(folder / "m.meta"), ThrowsError(Code::kDataLoss, HasSubstr(file + "' is a Git LFS pointer"s)));
  }
}

TEST_F(ModelTest, UnknownOpsAndFieldsSurviveALoadAndSave) {
  proto::GraphDef graph = ToProto(*s.graph());
  proto::NodeDef& node = *graph.add_node();
  node.set_name("later");
  node.set_op("FromTheFuture");
  WriteFile(folder / "g.pb", internal::ToBinary(graph) + "\xfa\x07\5fresh");
  Model::Load(folder / "g.pb").Export(folder / "h.meta");
  EXPECT_THAT(ReadFile(folder / "h.meta"), AllOf(HasSubstr("FromTheFuture"), HasSubstr("\5fresh")));
  EXPECT_EQ(FromProto(graph)->num_operations(), graph.node_size());
  EXPECT_THAT(FromProto(ToProto(answer)), IsTensor(answer));
}

}  // namespace
}  // namespace sluice
