// Checkpoints survive kills, full disks and damage.
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "io/checkpoint/paths.h"
#include "io/checkpoint/reader.h"
#include "io/file.h"
#include "sluice/checkpoint.h"
#include "sluice/data.h"
#include "sluice/model.h"
#include "sluice/ops/math.h"
#include "tests/support/testing.h"

namespace sluice::internal {
namespace {

enum class Ending : uint8_t { kFinished, kKilled, kUntraceable };

// Runs `work` in a child, which is killed as it is about to make its `call`th system call.
Ending KillBeforeCall(int call, const std::function<void()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    if (ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) != 0) _exit(1);
    raise(SIGSTOP);
    work();
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  if (!WIFSTOPPED(status)) return Ending::kUntraceable;
  for (int stop = 0; stop <= 2 * call && WIFSTOPPED(status); ++stop) {
    ptrace(PTRACE_SYSCALL, child, nullptr, nullptr);
    waitpid(child, &status, 0);
  }
  if (!WIFSTOPPED(status)) {
    EXPECT_EQ(status, 0);
    return Ending::kFinished;
  }
  kill(child, SIGKILL);
  waitpid(child, nullptr, 0);
  return Ending::kKilled;
}

// Returns whether `work` fitted, where no file may pass `bytes`.
bool FitsIn(rlim_t bytes, const std::function<void()>& work) {
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small = {bytes, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  Code code = Code::kOk;
  try {
    work();
  } catch (const Error& error) {
    code = error.code();
  }
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_THAT(code, ::testing::AnyOf(Code::kOk, Code::kResourceExhausted));
  return code == Code::kOk;
}

// Thousands of saves would spend their time waiting for a disk.
ScratchFolder FolderInMemory() {
  if (access("/dev/shm", W_OK) == 0) setenv("TMPDIR", "/dev/shm", /*replace=*/0);
  return {};
}

class SavingTest : public ::testing::Test {
 protected:
  void Set(int version) {
    session.SetVariable(first, Tensor::Of({version, version}));
    session.SetVariable(second, Tensor::Scalar(version));
  }
  std::vector<Tensor> Values() const { return {session.GetVariable(first), session.GetVariable(second)}; }

  ScratchFolder folder = FolderInMemory();
  Scope s;
  const Variable first = ops::Variable(s.WithName("first"), {0, 0}, {.resource = false});
  const Variable second = ops::Variable(s.WithName("second"), 0);
  Session session{s.graph(), {.threads = 1}};
};

class EachWayToSave : public SavingTest, public ::testing::WithParamInterface<const char*> {
 protected:
  void Save(int version) {
    Set(version);
    const std::string way = GetParam(), numbered = StrCat(run, "/m-", version);
    if (way == "SamePrefix") SaveVariables(session, run + "/m");
    if (way == "MetaGraph") Export(session, run + "/m.meta");
    if (way == "SavedModel") Export(session, run);
    if (way == "KeepingOne") {
      WriteCheckpoint(numbered, {{"first", Values()[0]}, {"second", Values()[1]}});
      RecordCheckpoint(numbered, /*keep=*/1);
    }
    if (way == "Sharded") {
      WriteCheckpoint(run + "/m_temp/a", {{"first", Values()[0]}});
      WriteCheckpoint(run + "/m_temp/b", {{"second", Values()[1]}});
      MergeBundles({run + "/m_temp/a", run + "/m_temp/b"}, run + "/m");
    }
    if (way == "V1") WriteV1Checkpoint(run + "/m", {{"first", Values()[0]}, {"second", Values()[1]}});
  }

  // The version that the folder stands for, which must be whole.
  int Restored() {
    const std::string way = GetParam();
    if (way == "MetaGraph" || way == "SavedModel") Model::Load(run, {.session = {.threads = 1}});
    RestoreVariables(session, Checkpoint(run));
    const int version = Values()[1].scalar<int32_t>();
    EXPECT_THAT(Values()[0], IsTensor(Tensor::Of({version, version})));
    return version;
  }

  const std::string run = folder / "run";
};

INSTANTIATE_TEST_SUITE_P(, EachWayToSave,
                         ::testing::Values("SamePrefix", "KeepingOne", "Sharded", "V1", "MetaGraph", "SavedModel"),
                         [](const auto& info) { return info.param; });

TEST_P(EachWayToSave, SurvivesAKillAtEverySystemCall) {
  int kept = 0;
  Ending ending = Ending::kKilled;
  for (int call = 0; ending == Ending::kKilled; ++call) {
    Save(2 * call);  // Over whatever the last kill left.
    ending = KillBeforeCall(call, [&] { Save(2 * call + 1); });
    if (ending == Ending::kUntraceable) GTEST_SKIP() << "this system allows no ptrace";
    const int version = Restored();
    ASSERT_TRUE(version == 2 * call + 1 || (version == 2 * call && ending == Ending::kKilled)) << call;
    kept += int{version == 2 * call};
  }
  EXPECT_GT(kept, 5);
}

TEST_P(EachWayToSave, SurvivesADiskThatFillsAtAnyPoint) {
  Save(1);
  int refused = 0;
  for (rlim_t bytes = 0; !FitsIn(bytes, [&] { Save(2); }); bytes += 1 + bytes / 4, ++refused) {
    ASSERT_EQ(Restored(), 1) << bytes;
    for (const std::string& name : ListFolder(run)) EXPECT_FALSE(name.ends_with(".tmp") || name.ends_with("3")) << name;
  }
  EXPECT_GT(refused, 5);
  EXPECT_EQ(Restored(), 2);
}

// Each version has a graph, weights and an asset of its own, and gives its number only if it has all three.
class EachWayToExport : public ::testing::TestWithParam<const char*> {
 protected:
  Model Version(int version) {
    const Scope s;
    const Output table = s.Apply("HashTableV2", {}, {{"key_dtype", DType::kInt64}, {"value_dtype", DType::kInt32}});
    s.WithName("fill").Add("InitializeTableFromTextFileV2", {table, ops::Identity(s.WithName("asset"), "unset")},
                           {{"key_index", -1}, {"value_index", -2}});
    ops::Identity(s.WithName("in_graph"), version);
    ops::Identity(s.WithName("in_weights"), ops::Variable(s.WithName("w"), 0));
    s.WithName("in_asset").Add("LookupTableFindV2", {table, Tensor::Scalar(int64_t{0}), -1});
    const std::string source = folder / StrCat("source", version);
    Session session(s.graph(), {.threads = 1});
    session.SetVariable(s.graph()->variable("w"), Tensor::Scalar(version));
    Export(session, source + "/saved_model.pbtxt");
    std::string text = ReadFile(source + "/saved_model.pbtxt");
    text.insert(text.rfind('}'), "asset_file_def { tensor_info { name: 'asset:0' } filename: 'number.txt' }");
    WriteFile(source + "/saved_model.pbtxt", text);
    WriteFile(source + "/assets/number.txt", StrCat(version));
    return Model::Load(source, {.session = {.threads = 1}});
  }

  int Loaded() const {
    const std::vector<Tensor> parts =
        Model::Load(live, {.session = {.threads = 1}}).Run({}, {"in_graph", "in_weights", "in_asset"});
    EXPECT_THAT(parts, ::testing::Each(IsTensor(parts[0])));
    return parts[0].scalar<int32_t>();
  }

  ScratchFolder folder = FolderInMemory();
  const std::string live = folder / GetParam();
  const Model older = Version(1), newer = Version(2);
};

INSTANTIATE_TEST_SUITE_P(, EachWayToExport, ::testing::Values("live", "live/m.pb", "live/m.meta"));

TEST_P(EachWayToExport, TakesEffectWholeOrNotAtAllWhereverItIsKilled) {
  std::map<int, int> outcomes;
  Ending ending = Ending::kKilled;
  for (int call = 0; ending == Ending::kKilled; ++call) {
    older.Export(live);  // Over whatever the last kill left.
    for (const std::string& name : ListFolder(folder / "live")) ASSERT_FALSE(name.ends_with(".swap")) << call;
    ending = KillBeforeCall(call, [&] { newer.Export(live); });
    if (ending == Ending::kUntraceable) GTEST_SKIP() << "this system allows no ptrace";
    ++outcomes[Loaded()];
    ASSERT_FALSE(HasFailure()) << call;
  }
  EXPECT_GT(outcomes[1], 5);
  EXPECT_GT(outcomes[2], 5);
}

TEST_P(EachWayToExport, LeavesTheOlderModelWhenTheDiskFills) {
  older.Export(live);
  for (rlim_t bytes = 0; !FitsIn(bytes, [&] { newer.Export(live); }); bytes += 1 + bytes)
    ASSERT_EQ(Loaded(), 1) << bytes;
  EXPECT_EQ(Loaded(), 2);
}

TEST_F(SavingTest, ADamagedListOfCheckpointsDoesNotStopASave) {
  WriteFile(folder / "checkpoint", "model_checkpoint_path: \"cut sh");
  Set(3);
  SaveVariables(session, folder / "m");
  EXPECT_EQ(Checkpoint(folder.path()).prefix(), folder / "m");
}

TEST_F(SavingTest, EveryFlippedBitOfAValueIsCaughtInEachFormatAndChangesNoVariable) {
  constexpr int32_t kMarked = 0x64636261;
  const std::map<std::string, Tensor> tensors = {{"first", Tensor::Of({1, 1})}, {"second", Tensor::Scalar(kMarked)}};
  WriteCheckpoint(folder / "v2", tensors);
  WriteV1Checkpoint(folder / "v1", {{"first", tensors.at("first")}, {"second", tensors.at("second")}});
  WriteNpz(folder / "w.npz", tensors);
  Set(9);
  for (const auto& [name, stored] : std::map<std::string, std::string>{
           {"v2.data-00000-of-00001", "abcd"}, {"v1", "\xe1\xc4\x8d\xa3"}, {"w.npz", "abcd"}}) {
    const std::string good = ReadFile(folder / name);
    ASSERT_THAT(good, HasSubstr(stored));
    for (int bit = 0; bit < 32; ++bit) {
      std::string bad = good;
      bad[good.find(stored) + bit / 8] ^= static_cast<char>(1 << bit % 8);
      WriteFile(folder / name, bad);
      EXPECT_THAT([&] { RestoreVariables(session, Checkpoint(folder / name)); }, ThrowsError(Code::kDataLoss)) << name;
    }
  }
  EXPECT_THAT(Values(), ElementsAre(IsTensor(Tensor::Of({9, 9})), IsTensor(Tensor::Scalar(9))));
}

// Older savers have a restore op for each variable, and every saver checks shapes only as it assigns.
TEST_F(SavingTest, AGraphsOwnRestoreThatFailsPartWayChangesNoVariable) {
  const Variable last = ops::Variable(s.WithName("last"), 0, {.resource = false});
  Operation restore = ops::Group(s, {});
  for (const Variable& variable : {first, second, last}) {
    const Scope after = s.After({restore});
    restore =
        ops::Assign(after, variable, after.Apply("Restore", {folder / "m", variable.name()}, {{"dt", DType::kInt32}}));
  }
  std::map<std::string, Tensor> tensors = {{"first", Tensor::Of({1, 1})}, {"second", Tensor::Scalar(1)}};
  WriteCheckpoint(folder / "m", tensors);
  EXPECT_THAT([&] { session.Run({}, {}, {restore}); }, ThrowsError(Code::kNotFound, HasSubstr("last")));
  EXPECT_FALSE(session.IsInitialized(first) || session.IsInitialized(second));

  session.InitializeVariables();
  tensors["last"] = Tensor::Of({1, 2, 3});
  WriteCheckpoint(folder / "m", tensors);
  EXPECT_THAT([&] { session.Run({}, {}, {restore}); }, ThrowsError(Code::kInvalidArgument, HasSubstr("last")));
  EXPECT_THAT(Values(), ElementsAre(IsTensor(Tensor::Of({0, 0})), IsTensor(Tensor::Scalar(0))));

  tensors["last"] = Tensor::Scalar(1);
  WriteCheckpoint(folder / "m", tensors);
  session.Run({}, {}, {restore});
  EXPECT_THAT(Values(), ElementsAre(IsTensor(Tensor::Of({1, 1})), IsTensor(Tensor::Scalar(1))));
}

}  // namespace
}  // namespace sluice::internal
