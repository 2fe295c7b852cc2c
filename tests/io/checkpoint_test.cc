#include "sluice/checkpoint.h"

#include <sys/resource.h>
#include <sys/wait.h>

#include <csignal>
#include <numeric>
#include <thread>

#include "io/checkpoint/paths.h"
#include "io/checkpoint/reader.h"
#include "io/checkpoint/sorted_table.h"
#include "io/coding.h"
#include "io/file.h"
#include "sluice/data.h"
#include "tests/support/testing.h"

namespace sluice::internal {
namespace {

using namespace std::string_literals;

Tensor Counting(const Shape& shape, int32_t first = 0) {
  Tensor tensor(DType::kInt32, shape);
  std::iota(tensor.mutable_values<int32_t>().begin(), tensor.mutable_values<int32_t>().end(), first);
  return tensor;
}

const std::map<std::string, Tensor>& EveryKind() {
  static const std::map<std::string, Tensor> tensors = {
      {"bools", Tensor::Of({true, false})},
      {"complex", Tensor::Of({std::complex<float>(1, -2)})},
      {"empty", Tensor(DType::kFloat, {0, 3})},
      {"half", Tensor::Of({1.5F, -2.0F}).Cast(DType::kHalf)},
      {"layer/kernel", RandomTensor(DType::kFloat, {300, 400})},
      {"step", Tensor::Scalar(int64_t{1} << 40)},
      {"words", Tensor::Of<String>({"", "a\0b"s, std::string(300, 'x')})}};
  return tensors;
}

class CheckpointTest : public ::testing::Test {
 protected:
  ScratchFolder folder;
  const std::string prefix = folder / "run [1]/model.ckpt-7";
  const std::string run = folder / "run [1]";
};

TEST(CodingTest, Crc32cMatchesTheStandardVectorsOnBothPaths) {
  EXPECT_EQ(Crc32c("123456789"), 0xe3069283);
  EXPECT_EQ(Crc32c(std::string(32, '\xff')), 0x62a8ab43);
  const std::string text(1001, 'q');
  uint32_t by_bytes = 0;
  for (const char c : text) by_bytes = Crc32c({&c, 1}, by_bytes);
  EXPECT_EQ(Crc32c(text), by_bytes);
}

TEST(TensorSliceTest, KeysAreOrderedCodes) {
  EXPECT_EQ(TensorSlice::All({}).Key("a"), "\0a\0\1\0"s);
  EXPECT_EQ(TensorSlice::Parse("9000 6 64,8192:-")->Key("w"), "\0w\0\1\1\2\xc0\x40\xe0\x20\0\x80\x7f"s);
  EXPECT_EQ(TensorSlice::Parse("4 6 1,2:-")->ToSpec(), "4 6 1,2:-");
  for (const char* bad : {"4 3,2", "4 6 -", "4 x", "4 2", "-1 -"}) {
    EXPECT_THAT([&] { TensorSlice::Parse(bad); }, ThrowsError(Code::kInvalidArgument)) << bad;
  }
}

TEST_F(CheckpointTest, BothVersionsAndNpzKeepEveryKindOfTensor) {
  std::vector<SavedTensor> saved;
  for (const auto& [name, value] : EveryKind()) saved.push_back({name, value});
  WriteCheckpoint(prefix, EveryKind());
  WriteV1Checkpoint(folder / "old", saved);
  WriteNpz(folder / "w.npz", EveryKind());
  for (const std::string& path : {prefix, folder / "old", folder / "w.npz"}) {
    const Checkpoint checkpoint(path);
    EXPECT_EQ(checkpoint.entries().size(), EveryKind().size());
    for (const auto& [name, value] : EveryKind())
      EXPECT_THAT(checkpoint.Read(name), IsTensor(value, 0)) << path << name;
    EXPECT_THAT([&] { checkpoint.Read("absent"); }, ThrowsError(Code::kNotFound, HasSubstr("absent")));
  }
}

TEST_F(CheckpointTest, SlicesInSeveralShardsReadBackCutAnyWay) {
  const Tensor whole = Counting({4, 3});
  const SavedTensor top = {"w", whole.Rows(0, 1), TensorSlice::Parse("4 3 0,1:-")};
  const SavedTensor bottom = {"w", whole.Rows(1, 4), TensorSlice::Parse("4 3 1,3:-")};
  WriteBundle(folder / "a", {top});
  WriteBundle(folder / "b", {bottom});
  EXPECT_THAT([&] { Checkpoint(folder / "a").Read("w"); }, ThrowsError(Code::kNotFound, HasSubstr("only a part")));
  MergeBundles({folder / "a", folder / "b"}, prefix);
  WriteV1Checkpoint(run + "/old-00000-of-00002", {top});
  WriteV1Checkpoint(run + "/old-00001-of-00002", {bottom});
  WriteFile(run + "/checkpoint", "model_checkpoint_path: 'old-\?\?\?\?\?-of-00002'");
  EXPECT_EQ(Checkpoint(run).prefix(), run + "/old");
  for (const std::string& path :
       {prefix, run + "/old", run + "/old-\?\?\?\?\?-of-00002", run + "/old-00001-of-00002"}) {
    const Checkpoint checkpoint(path);
    EXPECT_THAT(checkpoint.Read("w"), IsTensor(whole)) << path;
    EXPECT_THAT(checkpoint.impl().Read("w", TensorSlice::Parse("4 3 0,2:1,2")),
                IsTensor(Tensor::Of({1, 2, 4, 5}, {2, 2})));
  }
}

TEST_F(CheckpointTest, TablesMayBeCompressedWithSnappyAndShareKeyPrefixes) {
  const auto block = [](std::string bytes, char compression) {
    bytes += compression;
    AppendFixed(bytes, MaskCrc(Crc32c(bytes)));
    return bytes;
  };
  const std::string restarts = "\0\0\0\0\1\0\0\0"s;
  // 28 bytes: a literal of 6, a copy of 9 from 1 back, and a literal of 13.
  const std::string packed = "\x1c\x14\0\2\nabx\x15\1\x30\1\1\1cy"s + restarts;
  const std::string index = "\0\2\2ac\0"s + static_cast<char>(packed.size()) + restarts;
  std::string footer = "\0\0"s + static_cast<char>(packed.size() + 5) + static_cast<char>(index.size());
  footer.resize(40);
  AppendFixed<uint64_t>(footer, 0xdb4775248b80fb57);
  WriteFile(folder / "table", block(packed, 1) + block(index, 0) + footer);
  const SortedTableReader table(folder / "table");
  EXPECT_EQ(table.Find("ab"), std::string(10, 'x'));
  EXPECT_EQ(table.Find("ac"), "y");
  EXPECT_EQ(table.Find("aa"), std::nullopt);
}

TEST_F(CheckpointTest, IsFoundByAnyOfItsNames) {
  WriteCheckpoint(run + "/model.ckpt-10", {{"x", Tensor::Scalar(10)}});
  WriteCheckpoint(prefix, {{"x", Tensor::Scalar(7)}});
  EXPECT_EQ(Checkpoint(run).prefix(), run + "/model.ckpt-10");
  for (const std::string& state : {"model_checkpoint_path: \"/home/else/model.ckpt-7\"\n"s,
                                   "\xef\xbb\xbfmodel_checkpoint_path: \"C:\\\\runs\\\\model.ckpt-7\"\r\n"s}) {
    WriteFile(run + "/checkpoint", state);
    for (const std::string& path : {run, run + "/checkpoint", prefix + ".index", prefix + ".data-00000-of-00001"}) {
      EXPECT_EQ(Checkpoint(path).prefix(), prefix) << path;
    }
  }
  WriteFile(run + "/checkpoint", "model_checkpoint_path: \"gone\"");
  EXPECT_THAT([&] { Checkpoint{run}; }, ThrowsError(Code::kNotFound, HasSubstr("gone")));
}

TEST_F(CheckpointTest, KeepsOnlyTheLatestFew) {
  for (int step = 1; step <= 4; ++step) {
    WriteCheckpoint(folder / StrCat("m-", step), {{"x", Tensor::Scalar(step)}});
    RecordCheckpoint(folder / StrCat("m-", step), 2);
  }
  EXPECT_THAT(ListFolder(folder.path()), ElementsAre("checkpoint", "m-3.data-00000-of-00001", "m-3.index",
                                                     "m-4.data-00000-of-00001", "m-4.index"));
  EXPECT_THAT(Checkpoint(folder.path()).Read("x"), IsTensor(Tensor::Scalar(4)));
}

TEST_F(CheckpointTest, NoFlippedBitOrTruncationGivesAWrongValue) {
  const std::map<std::string, Tensor> tensors = {{"n", Counting({5})}, {"s", Tensor::Of<String>({"ab", "c"})}};
  WriteCheckpoint(prefix, tensors);
  for (const std::string& path : {prefix + ".index", prefix + ".data-00000-of-00001"}) {
    const std::string good = ReadFile(path);
    size_t caught = 0;
    for (size_t i = 0; i < 2 * good.size(); ++i) {
      std::string bad = good.substr(0, i < good.size() ? good.size() : i - good.size());
      if (i < good.size()) bad[i] = static_cast<char>(bad[i] ^ (1 << i % 8));
      OutputFile file(path, OutputFile::Mode::kInPlace);
      file.Write(bad);
      file.Flush();
      try {
        const Checkpoint checkpoint(prefix);
        for (const auto& [name, value] : tensors) EXPECT_THAT(checkpoint.Read(name), IsTensor(value)) << path << i;
      } catch (const Error& error) {
        caught += error.code() == Code::kDataLoss;
      }
    }
    EXPECT_GE(caught, 2 * good.size() - (path.ends_with("index") ? 60 : 0));  // An index has padding.
    WriteFile(path, good);
  }
}

TEST_F(CheckpointTest, ASaveThatIsKilledLeavesAWholeCheckpoint) {
  const auto save = [&](int32_t n) {
    WriteCheckpoint(prefix, {{"a", Counting({n % 7 + 1}, n)}, {"n", Tensor::Scalar(n)}});
  };
  save(0);
  for (int attempt = 0; attempt < 40; ++attempt) {
    const pid_t child = fork();
    for (int32_t n = 1; child == 0; ++n) save(n);
    std::this_thread::sleep_for(std::chrono::microseconds(500 + 173 * attempt));
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    const Checkpoint checkpoint(prefix);
    const int32_t n = checkpoint.Read("n").scalar<int32_t>();
    EXPECT_THAT(checkpoint.Read("a"), IsTensor(Counting({n % 7 + 1}, n)));
  }
}

TEST_F(CheckpointTest, AFullDiskLeavesThePreviousCheckpointAndNoLitter) {
  WriteCheckpoint(prefix, {{"x", Tensor::Scalar(1)}});
  WriteCheckpoint(prefix, {{"x", Tensor::Scalar(2)}});
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small = {4096, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  Code code = Code::kOk;
  try {
    WriteCheckpoint(prefix, EveryKind());
  } catch (const Error& error) {
    code = error.code();
  }
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_EQ(code, Code::kResourceExhausted);
  EXPECT_THAT(Checkpoint(prefix).Read("x"), IsTensor(Tensor::Scalar(2)));
  EXPECT_THAT(ListFolder(run), ElementsAre("model.ckpt-7.data-00000-of-00001", "model.ckpt-7.index"));
}

}  // namespace
}  // namespace sluice::internal
