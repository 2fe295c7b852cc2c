// Stored files keep opening. stored/ has a folder for each release, written by that release and never changed.
#include <filesystem>

#include "io/checkpoint/reader.h"
#include "sluice/checkpoint.h"
#include "sluice/ops/containers.h"
#include "sluice/ops/math.h"
#include "tests/cli/command.h"

namespace sluice {
namespace {

using namespace std::string_literals;

std::map<std::string, Tensor> EveryType() {
  std::map<std::string, Tensor> tensors = {{"words", Tensor::Of<String>({"", "a\0b"s, "été"})},
                                           {"none", Tensor(DType::kFloat, {0, 3})}};
  using enum DType;
  for (const DType dtype : {kFloat, kDouble, kHalf, kInt8, kInt16, kInt32, kInt64, kUInt8, kUInt16, kUInt32, kUInt64,
                            kBool, kComplex64, kComplex128}) {
    tensors[StrCat("of/", dtype)] = Tensor::Of({0, 1, 2, 100}, {2, 2}).Cast(dtype);
  }
  return tensors;
}

class StoredTest : public CommandTest {
 protected:
  static constexpr const char* kTrain =
      "train source.pb --data x=[[1,2],[3,4]] --loss loss --optimizer momentum "
      "--lr 0.01 --batch 1 --no-shuffle --save training";

  // What a release leaves behind. Later ones may add to it.
  void WriteAll() {
    const Output x = ops::Placeholder(s.WithName("x"), DType::kFloat, {-1, 2});
    const Variable scale = ops::Variable(s.WithName("scale"), {1.0, 1.0}, {.resource = false});
    const Variable shift = ops::Variable(s.WithName("shift"), 0.0);
    const Output looped = ops::While(
        s, {0, x}, [](const Scope&, const ops::Outputs& v) { return v[0] < 2; },
        [&](const Scope& body, const ops::Outputs& v) {
          return ops::Outputs{v[0] + 1, ops::Mul(body, v[1], scale)};
        })[1];
    const Output y = ops::Add(s.WithName("y"), looped, shift);
    ops::Mean(s.WithName("loss"), y);
    const auto table = ops::LookupTable::Fixed(s, Tensor::Of<String>({"cat", "dog"}), {3, 4});
    const Output id = ops::Identity(s.WithName("id"), table.Find(s, "dog", -1));
    WriteGraph("source.pb");

    Session session(s.graph());
    session.SetVariable(scale, Tensor::Of({2.0F, 3.0F}));
    session.SetVariable(shift, Tensor::Scalar(0.5F));
    const SignatureDef signature = {{{"in", x}}, {{"out", y}}};
    Export(session, folder / "saved_model", {.signatures = {{"serving_default", signature}}});
    Export(session, folder / "meta/model.meta");
    Export(session, folder / "frozen.pb", {.outputs = {y, id}, .freeze = true});
    Export(session, folder / "frozen.pbtxt", {.outputs = {y, id}, .freeze = true});
    WriteCheckpoint(folder / "types/v2", EveryType());
    WriteNpz(folder / "types/arrays.npz", EveryType());
    std::vector<internal::SavedTensor> tensors;
    for (const auto& [name, value] : EveryType()) tensors.push_back({name, value});
    internal::WriteV1Checkpoint(folder / "types/v1", tensors);
    Succeeds(StrCat(kTrain, " --steps 1"));
    for (const std::string& events : internal::MatchingFiles(folder / "training/events*"))
      std::filesystem::remove(events);
    for (const char* log : {".stdout", ".stderr"}) std::filesystem::remove(folder / log);
  }

  void ExpectAllToOpen() {
    const Tensor x = Tensor::Of({1.0F, 2.0F}, {1, 2}), y = Tensor::Of({4.5F, 18.5F}, {1, 2});
    for (const char* name : {"saved_model", "meta", "frozen.pb", "frozen.pbtxt"}) {
      EXPECT_THAT(Model::Load(folder / name).Run({{"x", x}}, {"y", "id"}),
                  ElementsAre(IsTensor(y), IsTensor(Tensor::Scalar(4))))
          << name;
    }
    EXPECT_THAT(Model::Load(folder / "saved_model").Signature()({{"in", x}})["out"], IsTensor(y));
    for (const char* name : {"types/v1", "types/v2", "types/arrays.npz"}) {
      const Checkpoint checkpoint(folder / name);
      for (const auto& [key, value] : EveryType()) EXPECT_THAT(checkpoint.Read(key), IsTensor(value, 0)) << name << key;
    }
    // The loss's slope in `shift` is always 1, so two steps with momentum 0.9 move it by 0.01 and 0.019.
    Succeeds(StrCat(kTrain, " --steps 2 --resume"));
    EXPECT_THAT(Model::Load(folder / "training").checkpoint(), HasSubstr("model.ckpt-2"));
    EXPECT_THAT(Checkpoint(folder / "training").Read("shift"), IsTensor(Tensor::Scalar(-0.029F)));
  }
};

// With SLUICE_STORE set to a new folder under stored/, this adds a release's files.
TEST_F(StoredTest, WhatThisVersionWritesOpens) {
  WriteAll();
  if (const char* store = std::getenv("SLUICE_STORE")) {
    std::filesystem::copy(folder.path(), store, std::filesystem::copy_options::recursive);
  }
  ExpectAllToOpen();
}

TEST_F(StoredTest, WhatEachReleaseWroteOpens) {
  const std::vector<std::string> releases = internal::ListFolder(SLUICE_STORED);
  ASSERT_FALSE(releases.empty());
  for (const std::string& release : releases) {
    SCOPED_TRACE(release);
    std::filesystem::remove_all(folder.path());
    std::filesystem::copy(StrCat(SLUICE_STORED, "/", release), folder.path(), std::filesystem::copy_options::recursive);
    const std::string before = internal::ReadFile(folder / "training/checkpoint");
    EXPECT_THAT(before, HasSubstr("model.ckpt-1"));
    ExpectAllToOpen();
  }
}

}  // namespace
}  // namespace sluice
