// What the fuzzers, the property tests and damaged copies of real models have found.
#include "io/file.h"
#include "sluice/checkpoint.h"
#include "sluice/data.h"
#include "sluice/model.h"
#include "sluice/ops/array.h"
#include "sluice/ops/math.h"
#include "tests/support/testing.h"

namespace sluice {
namespace {

TEST(FindsTest, ADamagedCheckpointBesideAGraphIsNotPassedOver) {
  const Scope s;
  ops::Variable(s.WithName("w"), 1.0);
  const ScratchFolder folder;
  internal::WriteFile(folder / "graph.pb", s.graph()->ToGraphDef());
  WriteCheckpoint(folder / "trained", {{"w", Tensor::Scalar(2.F)}});
  EXPECT_EQ(Model::Load(folder / "graph.pb").checkpoint(), folder / "trained");
  std::string index = internal::ReadFile(folder / "trained.index");
  index[5] ^= 1;
  internal::WriteFile(folder / "trained.index", index);
  EXPECT_THAT([&] { Model::Load(folder / "graph.pb"); }, ThrowsError(Code::kDataLoss, HasSubstr("trained.index")));
}

TEST(FindsTest, AGatherChecksElementsThatWereWrittenBeforeItGaveTheirShape) {
  const Scope s;
  const Operation array = s.Add("TensorArrayV3", {1}, {{"dtype", DType::kFloat}});
  const Output flow = s.Apply("TensorArrayWriteV3", {array.output(0), 0, {1.0, 2.0}, array.output(1)});
  const Output rows = s.Apply("TensorArrayGatherV3", {array.output(0), Dims{0}, flow},
                              {{"dtype", DType::kFloat}, {"element_shape", Shape{3}}});
  EXPECT_THAT([&] { Evaluate(rows); }, ThrowsError(Code::kInvalidArgument, HasSubstr("[3]")));
}

TEST(FindsTest, AFileCannotPoseAsAPlan) {
  const std::string one =
      "node { name: 'one' op: 'Const' attr { key: 'dtype' value { type: DT_FLOAT } } attr { key: 'value' value { "
      "tensor { dtype: DT_FLOAT float_val: 1 } } } }";
  const auto graph = Graph::FromGraphDef(
      one +
      "node { name: 'sum' op: '_Accumulate' input: ['one', 'one'] }"
      "node { name: 'copy' op: 'Identity' input: 'one' attr { key: '_copies' value { b: true } } }");
  EXPECT_THAT([&] { Evaluate(graph->output("sum")); },
              ThrowsError(Code::kInvalidArgument, HasSubstr("only for plans")));
  EXPECT_THAT(Evaluate(graph->output("copy"), {}, {.optimize = false}), IsTensor(Tensor::Scalar(1.F)));
}

TEST(FindsTest, AnOversizedResultIsRefusedBeforeItsKernelRuns) {
  const Scope s;
  const Output vast = ops::BroadcastTo(s, 1.0, Tensor::Of<int64_t>({INT64_MAX - 1}));
  EXPECT_THAT([&] { Evaluate(vast); }, ThrowsError(Code::kResourceExhausted, HasSubstr("over the limit")));
}

TEST(FindsTest, AnyByteMayDelimitATable) {
  const ScratchFolder folder;
  internal::WriteFile(folder / "t.csv", StrCat("sep=\xff\n1.5\xff", "2"));
  EXPECT_THAT(ReadTensor(folder / "t.csv"), IsTensor(Tensor::Of({1.5F, 2.F}, {1, 2})));
}

TEST(FindsTest, ZetaHasItsPoleAtAnOrderBeyondAnyInteger) {
  const Scope s;
  EXPECT_THAT(Evaluate(s.Apply("Zeta", {1e19, 0.0})), IsTensor(Tensor::Scalar<float>(INFINITY)));
}

TEST(FindsTest, RowsOfNothingTakeNoTime) {
  const Scope s;
  const Tensor nothing(DType::kFloat, {int64_t{1} << 46, 2, 0});
  EXPECT_EQ(Evaluate(ops::Cumsum(s, ops::Reverse(s, nothing, {1}), 1)).shape(), nothing.shape());
}

}  // namespace
}  // namespace sluice
