// Weights that are tuned here go home to TensorFlow 2 and Keras.
#include "io/file.h"
#include "io/message.h"
#include "sluice/checkpoint.h"
#include "sluice/data.h"
#include "sluice/model.h"
#include "sluice/ops/array.h"
#include "sluice/ops/math.h"
#include "sluice/proto/model.pb.h"
#include "tests/support/testing.h"

namespace sluice {
namespace {

using internal::ReadFile;
using internal::WriteFile;

constexpr const char* kObjects = "_CHECKPOINTABLE_OBJECT_GRAPH";

// y = base * head, laid out as Keras 3 exports it: each weight has a copy, `base` is frozen, and a text layer has left
// a mutable table.
class ObjectsTest : public ::testing::Test {
 protected:
  ObjectsTest() {
    const Variable base = ops::Variable(s.WithName("base"), 2.0), head = ops::Variable(s.WithName("head"), 3.0);
    const std::vector<Variable> saved = {ops::Variable(s.WithName("Variable"), base),
                                         ops::Variable(s.WithName("Variable_1"), head), base, head};
    ops::Mul(s.WithName("y"), base, head);
    const Output table = s.WithName("counts").Apply("MutableHashTableV2", {},
                                                    {{"key_dtype", DType::kInt32}, {"value_dtype", DType::kInt32}});
    s.WithName("count").Add("LookupTableFindV2", {table, 1, 0});
    DescribeObjects();
    const Operation save = AddSaver(saved, table);
    Session session(s.graph());
    session.InitializeVariables();
    session.Run({}, {}, {s.Add("LookupTableInsertV2", {table, 1, 9})});
    session.Run({{s.graph()->output("path"), Tensor::Scalar(folder / "keras/variables/variables")}}, {}, {save});

    meta.mutable_graph_def()->ParseFromString(s.graph()->ToGraphDef());
    meta.mutable_saver_def()->set_filename_tensor_name("path:0");
    meta.mutable_saver_def()->set_save_tensor_name("save");
    meta.mutable_saver_def()->set_restore_op_name("restore");
    (*(*meta.mutable_signature_def())["serving_default"].mutable_outputs())["out"].set_name("y:0");
    proto::SavedModel model;
    *model.add_meta_graphs() = meta;
    WriteFile(folder / "keras/saved_model.pb", model.SerializeAsString());
    WriteFile(folder / "keras/keras_metadata.pb", "_tf_keras_layer");
  }

  // The root, its lists of all variables and of the trainable ones, the four variables, and the table.
  void DescribeObjects() {
    proto::SavedObjectGraph& objects = *meta.mutable_object_graph_def();
    for (int i = 0; i < 8; ++i) objects.add_nodes(), tracked.add_nodes();
    const auto adopt = [&](int parent, const std::string& name, int child) {
      auto& reference = *objects.mutable_nodes(parent)->add_children();
      reference.set_local_name(name);
      reference.set_node_id(child);
    };
    adopt(0, "variables", 1);
    adopt(0, "trainable_variables", 2);
    adopt(1, "0", 3);
    adopt(1, "1", 4);
    adopt(2, "0", 4);
    for (int i = 0; i < 4; ++i) {
      objects.mutable_nodes(3 + i)->mutable_variable()->set_trainable(true);
      tracked.mutable_nodes(3 + i)->add_attributes()->set_checkpoint_key(std::string(keys.values<String>()[i]));
    }
    tracked.mutable_nodes(7)->add_attributes()->set_checkpoint_key("table");
  }

  Operation AddSaver(const std::vector<Variable>& saved, Output table) {
    const Output path = ops::Placeholder(s.WithName("path"), DType::kString, {});
    const Tensor slices(DType::kString, keys.shape());
    std::vector<DType> types(4, DType::kFloat);
    types.insert(types.end(), {DType::kInt32, DType::kInt32, DType::kString});
    const Operation read = s.Add("RestoreV2", {path, keys, slices}, {{"dtypes", types}});
    std::vector<Operation> steps = {s.Add("LookupTableImportV2", {table, read.output(4), read.output(5)})};
    for (int i = 0; i < 4; ++i) steps.push_back(ops::Assign(s, saved[i], read.output(i)));
    ops::Group(s.WithName("restore"), steps);
    const Operation contents =
        s.Add("LookupTableExportV2", {table}, {{"Tkeys", DType::kInt32}, {"Tvalues", DType::kInt32}});
    return s.WithName("save").Add("SaveV2", {path, keys, slices, saved[0], saved[1], saved[2], saved[3],
                                             contents.output(0), contents.output(1), tracked.SerializeAsString()});
  }

  Model Tuned() {
    Model model = Model::Load(folder / "keras");
    model.session().SetVariable(model.graph()->variable("head"), Tensor::Scalar(5.0F));
    return model;
  }
  bool HasObjects(const std::string& name) {
    proto::SavedModel saved;
    saved.ParseFromString(ReadFile(folder / name + "/saved_model.pb"));
    return saved.meta_graphs(0).has_object_graph_def();
  }
  void ExpectToGoHome(const std::string& name) {
    SCOPED_TRACE(name);
    const Checkpoint checkpoint(folder / name);
    EXPECT_THAT(checkpoint.Read(kObjects), IsTensor(Tensor::Scalar(tracked.SerializeAsString())));
    for (const char* key : {"variables/1", "all/1"}) EXPECT_THAT(checkpoint.Read(key), IsTensor(Tensor::Scalar(5.0F)));
    EXPECT_THAT(checkpoint.Read("table-values"), IsTensor(Tensor::Of({9})));
    EXPECT_THAT(Model::Load(folder / "keras", {.checkpoint = folder / name}).Run({}, {"y", "count"}), is_tuned);
  }

  ScratchFolder folder;
  Scope s;
  const Tensor keys =
      Tensor::Of<String>({"variables/0", "variables/1", "all/0", "all/1", "table-keys", "table-values", kObjects});
  const ::testing::Matcher<std::vector<Tensor>> is_tuned =
      ElementsAre(IsTensor(Tensor::Scalar(10.0F)), IsTensor(Tensor::Scalar(9)));
  proto::MetaGraphDef meta;
  proto::TrackableObjectGraph tracked;
};

TEST_F(ObjectsTest, AFrozenLayerIsNotTrainableHereOrInAnExport) {
  Tuned().Export(folder / "run/m.meta");
  for (const char* name : {"keras", "run"}) {
    const Model model = Model::Load(folder / name);
    ASSERT_EQ(model.graph()->trainable_variables().size(), 1) << name;
    EXPECT_EQ(model.graph()->trainable_variables()[0].name(), "head");
    ASSERT_EQ(model.frozen_variables().size(), 1) << name;
    EXPECT_EQ(model.frozen_variables()[0].name(), "base");
  }
}

TEST_F(ObjectsTest, EveryCheckpointHasTheObjectsTheTableAndBothCopies) {
  const Model model = Tuned();
  SaveVariables(model.session(), folder / "saved/weights");
  model.Export(folder / "graph/x.pb");
  model.Export(folder / "whole");
  ops::Variable(Scope(model.graph()).WithName("slot"), 0.0);
  model.session().InitializeVariables();
  model.Export(folder / "run/m.meta");
  Model::Load(folder / "run").Export(folder / "again");
  for (const char* name : {"saved", "graph", "whole", "run", "again"}) ExpectToGoHome(name);
  for (const char* name : {"whole", "again"}) {
    EXPECT_TRUE(HasObjects(name)) << name;
    EXPECT_EQ(ReadFile(folder / name + "/keras_metadata.pb"), "_tf_keras_layer");
  }
}

TEST_F(ObjectsTest, APrunedModelNamesOnlyTheKeysThatItHas) {
  const Model model = Tuned();
  model.Export(folder / "pruned", {.outputs = {model.graph()->output("y")}});
  Model::Load(folder / "pruned").Export(folder / "again");
  tracked.mutable_nodes(7)->clear_attributes();
  for (const char* name : {"pruned", "again"}) {
    const Checkpoint checkpoint(folder / name);
    EXPECT_THAT(checkpoint.Read(kObjects), IsTensor(Tensor::Scalar(tracked.SerializeAsString())));
    EXPECT_THAT(checkpoint.Read("variables/1"), IsTensor(Tensor::Scalar(5.0F)));
    EXPECT_FALSE(HasObjects(name));
    EXPECT_THAT(Model::Load(folder / "keras", {.checkpoint = folder / name}).Run({}, {"y", "count"}), is_tuned);
  }
}

TEST_F(ObjectsTest, ObjectsThatWouldComputeAnotherSignatureAreDropped) {
  const Model model = Tuned();
  const Output doubled = model.graph()->output("y") * 2.0;
  model.Export(folder / "new", {.signatures = {{"serving_default", {{}, {{"out", doubled}}}}}});
  EXPECT_FALSE(HasObjects("new"));
  ExpectToGoHome("new");
}

TEST_F(ObjectsTest, WeightsOfTheFirstFormatHaveNoTableAndKeepTheModels) {
  const Tensor base = Tensor::Scalar(2.0F), head = Tensor::Scalar(5.0F), stale = Tensor::Scalar(3.0F);
  WriteNpz(folder / "w.npz", {{"base", base}, {"head", head}});
  WriteCheckpoint(folder / "old", {{"variables/0", base}, {"variables/1", stale}, {"all/0", base}, {"all/1", head}});
  for (const char* name : {"w.npz", "old"}) {
    const Model model = Model::Load(folder / "keras", {.checkpoint = folder / name});
    EXPECT_THAT(model.Run({}, {"y", "count"}), is_tuned) << name;
    model.Export(folder / "mended");
    ExpectToGoHome("mended");
  }
}

}  // namespace
}  // namespace sluice
