// A model can't touch what it wasn't given.
#include <sys/stat.h>

#include <filesystem>

#include "sluice/checkpoint.h"
#include "sluice/ops/array.h"
#include "sluice/ops/math.h"
#include "tests/cli/command.h"

namespace sluice {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using internal::ListFolder;
using internal::ReadFile;

auto IsDenied() { return ThrowsError(Code::kPermissionDenied, HasSubstr("--allow-")); }

// `model` may be read and `out` written. `private` is neither.
class AccessTest : public CommandTest {
 protected:
  AccessTest() {
    Write("model/words.txt", "cat\n");
    Write("model2/words.txt", "neighbour\n");
    Write("private/secret.txt", "secret\n");
    WriteCheckpoint(folder / "private/ckpt", {{"w", Tensor::Scalar(7.0F)}});
    fs::create_directory(folder / "out");
    for (const char* inside : {"model", "out"}) {
      fs::create_symlink("../private/secret.txt", folder / inside + "/link.txt");
      fs::create_symlink("../private/absent.txt", folder / inside + "/dangling.txt");
      fs::create_directory_symlink("../private", folder / inside + "/door");
    }
  }

  std::function<void()> Running(Operation op) {
    return [this, op] { Session(s.graph(), options).Run({}, {}, {op}); };
  }
  Tensor Value(Output output) { return Evaluate(output, {}, options); }

  Output Reading(const Input& path) { return s.Apply("ReadFile", {path}); }
  Output Restoring(const std::string& path) { return s.Apply("Restore", {path, "w"}, {{"dt", DType::kFloat}}); }
  Operation Saving(const Input& path) { return s.Add("SaveV2", {path, names, slices, 1.0}); }
  Operation Merging(const std::string& part, const std::string& prefix) {
    return s.Add("MergeV2Checkpoints", {Tensor::Of<String>({part}), prefix});
  }
  Output Table() { return s.Apply("HashTableV2", {}, {{"key_dtype", DType::kInt64}, {"value_dtype", DType::kString}}); }
  Operation Filling(Output table, const Input& path) {
    return s.WithName("fill").Add("InitializeTableFromTextFileV2", {table, path},
                                  {{"key_index", -1}, {"value_index", -2}});
  }

  // A SavedModel in `model`, whose output is the first line of its asset.
  void WriteModelWithAsset(const std::string& asset) {
    const Output table = Table();
    Filling(table, ops::Const(s.WithName("asset"), "/where/it/was/trained"));
    s.WithName("word").Add("LookupTableFindV2", {table, Tensor::Scalar(int64_t{0}), "?"});
    Write("model/saved_model.pbtxt",
          StrCat("meta_graphs { graph_def {", GraphText(), "} asset_file_def { tensor_info { name: 'asset:0' } ",
                 "filename: '", asset,
                 "' } collection_def { key: 'legacy_init_op' value { node_list { value: ", "'fill' } } } }"));
  }
  std::string GraphText() {
    Export(Session(s.graph()), folder / "graph.pbtxt");
    return ReadFile(folder / "graph.pbtxt");
  }

  SessionOptions options = {.files = FileAccess{.read = {folder / "model"}, .write = {folder / "out"}}};
  const Tensor names = Tensor::Of<String>({"w"}), slices = Tensor::Of<String>({""});
};

TEST_F(AccessTest, NoOpReadsOutside) {
  ASSERT_EQ(mkfifo((folder / "model/pipe").c_str(), 0600), 0);
  for (const std::string& name :
       {"private/secret.txt"s, "private/absent.txt"s, "private/ckpt"s, "model2/words.txt"s,
        "model/../private/secret.txt"s, "model/link.txt"s, "model/dangling.txt"s, "model/door/secret.txt"s,
        "model/door/../model2/words.txt"s, "model/absent/../link.txt"s, "model/link.txt\0/x"s, "model/pipe"s}) {
    const std::string path = folder / name;
    const Operation fill = Filling(Table(), path);
    for (const Operation op : {Reading(path).op(), Restoring(path).op(), fill, s.Add("MatchingFiles", {path}),
                               s.Add("RestoreV2", {path, names, slices}, {{"dtypes", std::vector{DType::kFloat}}})}) {
      EXPECT_THAT(Running(op), IsDenied()) << op.type() << " " << name;
    }
  }
  fs::create_symlink("words.txt", folder / "model/alias.txt");
  EXPECT_THAT(Value(Reading(folder / "private/../model/./alias.txt")), IsTensor(Tensor::Scalar("cat\n")));
  EXPECT_THAT(Running(Reading(folder / "model/absent.txt")), ThrowsError(Code::kNotFound));
}

TEST_F(AccessTest, NeitherDoesAPatternNorACheckpointMadeOfLinks) {
  const Tensor patterns = Tensor::Of<String>({folder / "model/*", folder / "model/*/*", folder / "model/.?/*/*"});
  EXPECT_THAT(Value(s.Apply("MatchingFiles", {patterns})),
              IsTensor(Tensor::Of<String>({folder / "model/../model/words.txt", folder / "model/words.txt"})));
  EXPECT_THAT(Running(s.Add("MatchingFiles", {folder / "*/secret.txt"})), IsDenied());

  fs::copy(folder / "private/ckpt.index", folder / "model/ckpt.index");
  fs::create_symlink("door/ckpt.data-00000-of-00001", folder / "model/ckpt.data-00000-of-00001");
  EXPECT_THAT(Running(Restoring(folder / "model/ckpt")), IsDenied());
  options.files->read.push_back(folder / "private/ckpt");
  EXPECT_THAT(Value(Restoring(folder / "model/ckpt")), IsTensor(Tensor::Scalar(7.0F)));
  EXPECT_THAT(Running(Reading(folder / "private/secret.txt")), IsDenied());
}

TEST_F(AccessTest, NoOpWritesOutside) {
  WriteCheckpoint(folder / "out/part", {{"w", Tensor::Scalar(1.0F)}});
  fs::create_symlink("../out/part.index", folder / "private/inward");
  const auto before =
      std::tuple(ListFolder(folder.path()), ListFolder(folder / "private"), ListFolder(folder / "model"));
  for (const char* name :
       {"private/ckpt", "private/new/file", "model/words.txt", "out/../private/secret.txt", "outer", "out/link.txt",
        "out/dangling.txt", "out/door/new", "private/new/../../out/file", "private/inward", "out"}) {
    const std::string path = folder / name;
    for (const Operation op : {s.Add("WriteFile", {path, "text"}), Saving(path), s.Add("Save", {path, names, 1.0}),
                               s.Add("SaveSlices", {path, names, slices, 1.0}), Merging(path, folder / "out/merged"),
                               Merging(folder / "out/part", path)}) {
      EXPECT_THROW(Running(op)(), Error) << op.type() << " " << name;
      if (name != "out"s) {
        EXPECT_THAT(Running(op), IsDenied()) << op.type() << " " << name;
      }
    }
  }
  EXPECT_EQ(std::tuple(ListFolder(folder.path()), ListFolder(folder / "private"), ListFolder(folder / "model")),
            before);
  EXPECT_EQ(ReadFile(folder / "private/secret.txt"), "secret\n");
  EXPECT_THAT(Checkpoint(folder / "private/ckpt").Read("w"), IsTensor(Tensor::Scalar(7.0F)));
  EXPECT_THAT(Running(s.Add("PrintV2", {"text"}, {{"output_stream", "file://" + folder / "private/log"}})),
              ThrowsError(Code::kInvalidArgument));
}

TEST_F(AccessTest, APrefixIsEnoughForAShardedSaver) {
  const std::string prefix = folder / "private/run/model-5", part = prefix + "_temp_1f3a/part-00000-of-00001";
  options.files->write = {prefix};
  for (int save = 0; save < 2; ++save) {
    Running(Saving(part))();
    Running(Merging(part, prefix))();
  }
  EXPECT_THAT(Value(Restoring(prefix)), IsTensor(Tensor::Scalar(1.0F)));
  EXPECT_THAT(ListFolder(folder / "private/run"), ElementsAre("model-5.data-00000-of-00001", "model-5.index"));
  EXPECT_THAT(Running(Saving(prefix + "0")), IsDenied());
  EXPECT_THAT(Running(s.Add("WriteFile", {prefix + ".sh", "text"})), IsDenied());
}

TEST_F(AccessTest, TheCommandAllowsTheModelsFolderAndWhatItWasTold) {
  const Output path = ops::PlaceholderWithDefault(s.WithName("path"), "private/secret.txt", {});
  s.WithName("text").Add("ReadFile", {path});
  s.WithName("write").Add("WriteFile", {path, "written"});
  s.WithName("own").Add("ReadFile", {"model/words.txt"});
  WriteGraph("model/m.pb");
  EXPECT_THAT(Succeeds("run model/m.pb --fetch own").out, HasSubstr("cat"));
  EXPECT_THAT(Fails("run model/m.pb --fetch text"), AllOf(HasSubstr("PERMISSION_DENIED"), HasSubstr("--allow-read")));
  for (const char* flags : {"--allow-read out,private", "--feed path=str:private/secret.txt"}) {
    EXPECT_THAT(Succeeds("run model/m.pb --fetch text "s + flags).out, HasSubstr("secret"));
  }
  Succeeds(R"(run model/m.pb --fetch text --data path=["private/secret.txt"])");
  EXPECT_THAT(Fails("run model/m.pb --target write --allow-read private"), HasSubstr("--allow-write"));
  EXPECT_THAT(Fails("run model/m.pb --fetch write --feed path=str:private/secret.txt"), HasSubstr("--allow-write"));
  EXPECT_EQ(ReadFile(folder / "private/secret.txt"), "secret\n");
  Succeeds("run model/m.pb --target write --feed path=str:out/a.txt");
  Succeeds("run model/m.pb --target write --allow-write private");
  EXPECT_EQ(ReadFile(folder / "out/a.txt") + ReadFile(folder / "private/secret.txt"), "writtenwritten");
}

TEST_F(AccessTest, AnAssetTravelsWithEveryExport) {
  WriteModelWithAsset("words.txt");
  Write("model/assets/words.txt", "cat\n");
  for (const char* out : {"a/saved", "b/m.meta", "c/m.pb"}) {
    Succeeds("export model -o "s + out);
    EXPECT_THAT(Succeeds("run --fetch word "s + out).out, HasSubstr("cat")) << out;
  }
}

TEST_F(AccessTest, AnAssetThatLeadsOutIsNeitherReadNorExported) {
  WriteModelWithAsset("../../private/secret.txt");
  EXPECT_THAT(Fails("run model --fetch word"), HasSubstr("NOT_FOUND"));
  fs::create_directory_symlink("../private", folder / "model/assets");
  EXPECT_THAT(Fails("run model --fetch word"), HasSubstr("--allow-read"));
  EXPECT_THAT([&] { Model::Load(folder / "model"); }, IsDenied());
  EXPECT_THAT(Model::Load(folder / "model", {.trusted = true}).Run({}, {"word"})[0],
              IsTensor(Tensor::Scalar("secret")));

  std::string lazy = ReadFile(folder / "model/saved_model.pbtxt");
  Write("model/saved_model.pbtxt", lazy.replace(lazy.find("legacy_init_op"), 1, "_"));
  EXPECT_THAT([&] { Model::Open(folder / "model").Export(folder / "out/copy"); }, IsDenied());
}

TEST_F(AccessTest, ACheckpointFileCannotNameAnothersWeights) {
  ops::Identity(s.WithName("y"), ops::Variable(s.WithName("w"), 0.0));
  WriteGraph("model/m.pb");
  Write("model/checkpoint", "model_checkpoint_path: '../private/ckpt'");
  EXPECT_THAT(Fails("run model/m.pb"), HasSubstr("--allow-read"));
  EXPECT_THAT(Succeeds("run model/m.pb --allow-read private").out, HasSubstr("7"));
  EXPECT_THAT(Succeeds("run model/m.pb --checkpoint private/ckpt.index").out, HasSubstr("7"));
}

// Names that a terminal, a browser, a shell or a spreadsheet would obey.
TEST_F(CommandTest, HostileNamesStayTextEverywhere) {
  const std::string name = R"(=../../<script>&\"'\033[2J\302\233\342\200\256\377\r\nforged)";
  Write("m.pbtxt", StrCat(R"(node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
    node { name: "say" op: "Print" input: ["x", "x"] attr { key: "message" value { s: ")",
                          name, R"(" } } } node { op: "Neg" input: "say" name: ")", name, R"(" })"));
  const auto is_text = [](const std::string& text) {
    return text.find_first_of("\033\r\x9b\xae\xff") == text.npos && text.find("\nforged") == text.npos;
  };
  for (const std::string& line :
       {"run m.pbtxt --feed x=1"s, "run m.pbtxt --data x=[1,2]"s, "run m.pbtxt --feed x=1 -o d"s, "inspect m.pbtxt"s,
        "inspect m.pbtxt --nodes *"s, "export m.pbtxt --freeze -o f.pb"s,
        "bench m.pbtxt --feed x=1 --runs 2 --profile --trace trace.json"s}) {
    const Outcome plain = Succeeds(line), json = Succeeds(line + " --json");
    EXPECT_PRED1(is_text, plain.out) << line;
    EXPECT_EQ(plain.err.find_first_of("\033\r\x9b\xae\xff"), std::string::npos) << line;
    EXPECT_PRED1(is_text, json.out) << line;
    EXPECT_TRUE(nlohmann::json::accept(json.out.substr(0, json.out.find('\n')))) << line;
  }
  EXPECT_TRUE(nlohmann::json::accept(ReadFile(folder / "trace.json")));
  EXPECT_THAT(Succeeds("run m.pbtxt --data x=[1]").out, HasSubstr("\"'=../"));
  EXPECT_THAT(ListFolder(folder / "d"), ElementsAre(::testing::MatchesRegex("[_a-zA-Z0-9][-_.a-zA-Z0-9]*")));
  Succeeds("run m.pbtxt --feed x=1 -o r.npz");
  EXPECT_THAT(ReadNpz(folder / "r.npz").begin()->first, AllOf(::testing::Truly(is_text), Not(HasSubstr("/../"))));
  Succeeds("inspect m.pbtxt --svg g.svg");
  EXPECT_THAT(ReadFile(folder / "g.svg"),
              AllOf(::testing::Truly(is_text), HasSubstr("&lt;script"), Not(HasSubstr("<script"))));
}

}  // namespace
}  // namespace sluice
