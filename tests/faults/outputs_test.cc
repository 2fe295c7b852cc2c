// Nothing is replaced but what was named as the output, and an input never is.
#include <sys/stat.h>

#include <filesystem>

#include "io/file_swap.h"
#include "sluice/checkpoint.h"
#include "sluice/input_guard.h"
#include "sluice/ops/array.h"
#include "sluice/ops/math.h"
#include "tests/cli/command.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using internal::ListFolder;
using internal::ReadFile;

// y = x * w and z = x * v.
class OutputsTest : public CommandTest {
 protected:
  OutputsTest() {
    session.InitializeVariables();
    Export("model.meta", 2);
  }

  void Export(const std::string& name, float value) {
    session.SetVariable(w, Tensor::Scalar(value));
    sluice::Export(session, folder / name);
  }
  std::function<void()> Exporting(const std::string& name, float value) {
    return [=, this] { Export(name, value); };
  }
  float Answer(const std::string& name) {
    return Model::Load(folder / name).Run({{"x", Tensor::Of({1.0F})}}, {"y", "z"})[0].values<float>()[0];
  }
  int ModeOf(const std::string& name) { return static_cast<int>(fs::status(folder / name).permissions()); }

  const Output x = ops::Placeholder(s.WithName("x"), DType::kFloat, {-1});
  const Variable w = ops::Variable(s.WithName("w"), 1.0), v = ops::Variable(s.WithName("v"), 1.0);
  const Output y = ops::Mul(s.WithName("y"), x, w), z = ops::Mul(s.WithName("z"), x, v);
  Session session{s.graph()};
};

TEST_F(OutputsTest, NoCommandReplacesWhatItReads) {
  Write("t.csv", "x\n1\n");
  WriteNpy(folder / "x.npy", Tensor::Of({1.0F}));
  Export("w.npz", 3);
  Export("saved", 3);
  WriteGraph("bare/g.pb");
  fs::create_symlink("t.csv", folder / "link.csv");
  fs::create_hard_link(folder / "t.csv", folder / "twin.csv");
  for (const auto& [line, input] : std::map<std::string, std::string>{
           {"run model.meta --data t.csv --fetch y -o ./t.csv", "t.csv"},
           {"run model.meta --data t.csv --fetch y -o link.csv", "t.csv"},
           {"run model.meta --data t.csv --fetch y -o twin.csv", "t.csv"},
           {"run model.meta --feed x=x.npy --fetch y -o x.npy", "x.npy"},
           {"run model.meta --feed x=x.npy --fetch x -o .", "x.npy"},
           {"run model.meta --checkpoint w.npz --feed x=x.npy --fetch y -o w.npz", "w.npz"},
           {"export w.npz -o w.npz", "w.npz"},
           {"export model.meta --fetch y -o model.meta", "model.meta"},
           {"export saved --fetch y -o saved/", "saved/saved_model.pb"},
           {"export model.meta --checkpoint saved -o saved", "saved/saved_model.pb"},
           {"grad bare/g.pb --loss y -o bare/g.pb", "bare/g.pb"},
           {"bench model.meta --fetch y --runs 1 --trace model.data-00000-of-00001", "model.data-00000-of-00001"}}) {
    const std::string before = ReadFile(folder / input);
    EXPECT_THAT(Fails(line), HasSubstr("is an input")) << line;
    EXPECT_EQ(ReadFile(folder / input), before) << line;
  }
}

TEST_F(OutputsTest, AProgramIsGuardedOnlyWhileItAsksToBe) {
  WriteNpy(folder / "x.npy", Tensor::Of({1.0F}));
  const auto rewrite = [&] { WriteNpy(folder / "x.npy", ReadTensor(folder / "x.npy")); };
  rewrite();
  {
    const InputGuard guard;
    EXPECT_THAT(rewrite, ThrowsError(Code::kInvalidArgument, HasSubstr("x.npy")));
    for (const float value : {3.0F, 4.0F}) Export("other.meta", value);
  }
  rewrite();
  EXPECT_THAT([&] { Model::Load(folder / "model.meta").Export(folder / "model.meta"); },
              ThrowsError(Code::kInvalidArgument, HasSubstr("is an input")));
}

TEST_F(OutputsTest, AnExportSharesAnothersCheckpointOrLeavesItAlone) {
  Succeeds("export model.meta --fetch y -o model.pb");
  EXPECT_THAT(Succeeds("run model.pb --feed x=[1] --fetch y").out, HasSubstr("2"));
  EXPECT_THAT(Exporting("model.pbtxt", 3), ThrowsError(Code::kAlreadyExists, HasSubstr("model.meta")));
  EXPECT_EQ(Answer("model.meta"), 2);

  SaveVariables(session, folder / "bare/weights");
  EXPECT_THAT(Exporting("bare/weights.pb", 4), ThrowsError(Code::kAlreadyExists, HasSubstr("weights")));
  WriteGraph("graph/g.pb");
  EXPECT_THAT(Fails("grad graph/g.pb --loss y -o bare/weights.pb"), HasSubstr("ALREADY_EXISTS"));
  EXPECT_THAT(Checkpoint(folder / "bare").Read("w"), IsTensor(Tensor::Scalar(3.0F)));

  Export("own/m.meta", 5);
  Succeeds("export own --freeze --fetch y -o own/m.pb");
  Export("own/m.meta", 6);
  EXPECT_EQ(Answer("own"), 6);
}

TEST_F(OutputsTest, AnExportIntoARunsFolderDoesNotBecomeItsLatest) {
  const std::string state = ReadFile(folder / "checkpoint");
  for (const char* name : {"serve.meta", "export.meta", "serve-9.pb", "served"}) Export(name, 3);
  EXPECT_THAT(Exporting("", 3), ThrowsError(Code::kFailedPrecondition, HasSubstr("folder of its own")));
  EXPECT_EQ(ReadFile(folder / "checkpoint"), state);
  EXPECT_EQ(Answer(""), 2);
  EXPECT_EQ(Answer("serve.meta"), 3);
}

TEST_F(OutputsTest, ASavedModelReplacesTheOldOnesFilesAndNoOthers) {
  Export("live", 3);
  for (const char* name : {"fingerprint.pb", "keras_metadata.pb", "variables/variables.data-00001-of-00002", "README",
                           "assets.extra/warmup"}) {
    Write("live/"s + name, "old");
  }
  Export("live", 4);
  EXPECT_THAT(ListFolder(folder / "live"), ElementsAre("README", "assets.extra", "saved_model.pb", "variables"));
  EXPECT_THAT(ListFolder(folder / "live/variables"), ElementsAre("variables.data-00000-of-00001", "variables.index"));
  EXPECT_FALSE(fs::is_symlink(folder / "live/saved_model.pb"));
  EXPECT_EQ(Answer("live"), 4);

  fs::remove(folder / "live/saved_model.pb");
  EXPECT_THAT(Exporting("live", 5), ThrowsError(Code::kAlreadyExists, HasSubstr("variables")));
}

TEST_F(OutputsTest, AFileKeepsItsMode) {
  Export("live", 3);
  const std::vector<std::string> names = {"r.csv",      "r.npz",       "live/saved_model.pb",
                                          "model.meta", "model.index", "model.data-00000-of-00001"};
  Write("r.csv", "old");
  Write("r.npz", "old");
  for (const std::string& name : names) ASSERT_EQ(chmod((folder / name).c_str(), 0620), 0);
  Succeeds("run live --data x=[1] --fetch y -o r.csv");
  for (const char* name : {"r.npz", "live", "model.meta"}) Export(name, 4);
  SaveVariables(session, folder / "model");
  for (const std::string& name : names) EXPECT_EQ(ModeOf(name), 0620) << name;
}

TEST_F(OutputsTest, ALinkStaysAndWhatItLeadsToIsWritten) {
  for (const char* name : {"m.pb", "m.npz", "saved"}) {
    fs::create_symlink("real/"s + name, folder / name);
    fs::create_directory(folder / "real");
    for (const float value : {3.0F, 4.0F}) Export(name, value);
    EXPECT_TRUE(fs::is_symlink(folder / name)) << name;
  }
  for (const char* name : {"m.pb", "real/m.pb", "saved"}) EXPECT_EQ(Answer(name), 4) << name;
  EXPECT_THAT(Checkpoint(folder / "real/m.npz").Read("w"), IsTensor(Tensor::Scalar(4.0F)));

  // The parts of a checkpoint were not named, so the one that they lead to is safe.
  for (const char* ending : {".index", ".data-00000-of-00001"}) {
    fs::create_symlink("model"s + ending, folder / "best" + ending);
  }
  SaveVariables(session, folder / "best");
  EXPECT_EQ(Answer("model.meta"), 2);
}

TEST_F(OutputsTest, OneExportAtATimeReplacesAModel) {
  const internal::FileSwap other(folder.path(), "model.meta");
  EXPECT_THAT(Exporting("model.meta", 3), ThrowsError(Code::kAborted, HasSubstr("model.meta")));
  EXPECT_EQ(Answer("model.meta"), 2);
}

}  // namespace
}  // namespace sluice
