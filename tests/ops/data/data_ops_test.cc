// Sparse and ragged tensors, text, records, tables and queues. Hashes are the values that TensorFlow gives.
#include <thread>

#include "io/message.h"
#include "sluice/model.h"
#include "sluice/ops.h"
#include "sluice/proto/event.pb.h"
#include "sluice/proto/example.pb.h"
#include "tests/gradients/op_cases.h"

namespace sluice {
namespace {

using namespace op_testing;
using Strings = std::vector<std::string>;
using Types = std::vector<DType>;

Tensors operator+(Tensors a, const Tensors& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

const Tensor kIndices = L({0, 0, 0, 2, 1, 1}, {3, 2}), kOtherIndices = L({0, 2, 1, 0}, {2, 2}), kShape = L({2, 3});
const Tensors kA = {kIndices, F({1, 2, 3}), kShape}, kB = {kOtherIndices, F({-2, 5}), kShape};
const Tensors kOutside = {L({0, 3}, {1, 2}), F({1}), kShape}, kUneven = {kIndices, F({1}), kShape};

TEST(Sparse, Computes) {
  const Tensor all = L({0, 0, 0, 2, 1, 0, 1, 1}, {4, 2});
  ExpectExamples({
      {"SparseAdd", kA + kB + Tensors{One(0.5F)}, {L({0, 0, 1, 0, 1, 1}, {3, 2}), F({1, 5, 3}), kShape}},
      {"SparseSparseMinimum", kA + kB, {all, F({0, -2, 0, 0})}},
      {"SparseDenseCwiseMul", kA + Tensors{F({10, 100}, {2, 1})}, {F({10, 20, 300})}},
      {"SparseTensorDenseAdd", kA + Tensors{Iota({2, 3})}, {F({1, 1, 4, 3, 7, 5}, {2, 3})}},
      {"SparseTensorDenseMatMul",
       kA + Tensors{F({1, 10}, {1, 2})},
       {F({1, 30, 2}, {3, 1})},
       {{"adjoint_a", true}, {"adjoint_b", true}}},
      {"SparseReduceMax", kB + Tensors{I({0})}, {F({5, 0, -2})}},
      {"SparseReduceSumSparse",
       kA + Tensors{I({-1})},
       {L({0, 0, 1, 0}, {2, 2}), F({3, 3}), L({2, 1})},
       {{"keep_dims", true}}},
      {"SparseSoftmax", kA, {F({0.268941, 0.731059, 1})}},
      {"SparseReorder", {L({1, 0, 0, 2}, {2, 2}), S({"b", "a"}), kShape}, {kOtherIndices, S({"a", "b"})}},
      {"SparseSlice", kA + Tensors{L({0, 1}), L({9, 9})}, {L({0, 1, 1, 0}, {2, 2}), F({2, 3}), L({2, 2})}},
      {"SparseConcat",
       {kIndices, kOtherIndices, kA[1], kB[1], kShape, kShape},
       {L({0, 0, 0, 2, 0, 5, 1, 1, 1, 3}, {5, 2}), F({1, 2, -2, 3, 5}), L({2, 6})},
       {{"concat_dim", -1}}},
      {"DenseToDenseSetOperation",
       {I({3, 1, 3, 7, 8, 9}, {2, 3}), I({1, 7}, {2, 1})},
       {L({0, 0, 1, 0, 1, 1}, {3, 2}), I({3, 8, 9}), L({2, 2})},
       {{"set_operation", "a-b"}}},
      {"SetSize", {kIndices, S({"a", "a", "b"}), kShape}, {I({1, 1})}},
      {"SparseBincount", {kIndices, I({1, 1, 5}), kShape, One(2), F({})}, {F({0, 2, 0, 0}, {2, 2})}},
      {"BoostedTreesBucketize", {F({-1, 1, 1.5, 9}), F({1, 2, 3})}, {I({0, 0, 1, 2})}},
  });
  ExpectRefusals({
      {"SparseReorder", kUneven, "must be equal"},
      {"SparseDenseCwiseAdd", kOutside + Tensors{Iota({2, 3})}, "outside the shape"},
      {"SparseDenseCwiseAdd", kA + Tensors{Iota({2, 2, 3})}, "broadcast"},
      {"SparseTensorDenseAdd", kOutside + Tensors{Iota({2, 3})}, "outside the shape"},
      {"SparseTensorDenseMatMul", kOutside + Tensors{Iota({3, 1})}, "outside the shape"},
      {"SparseReduceSum", kOutside + Tensors{I({0})}, "outside the shape"},
      {"SparseReduceSum", kUneven + Tensors{I({0})}, "don't make a sparse tensor"},
      {"SetSize", {L({1, 0, 0, 0}, {2, 2}), I({1, 2}), kShape}, "out of order"},
      {"DeserializeSparse", {S({"x", "y", "z"})}, "serialized tensor", {{"dtype", DType::kFloat}}},
  });
}

TEST(Sparse, BuildersComposeAndSerializedRowsComeBack) {
  const Scope s;
  const ops::SparseTensor a{ops::Const(s, kIndices), ops::Const(s, kA[1]), ops::Const(s, kShape)};
  const std::vector<ops::SparseTensor> halves =
      ops::SparseSplit(s, ops::SparseAdd(s, a, ops::SparseMul(s, a, 2)), 1, 2);
  EXPECT_THAT(Evaluate(ops::SparseToDense(s, ops::SparseConcat(s, {halves[1], halves[0]}, 1), 0)),
              IsTensor(F({6, 3, 0, 0, 0, 9}, {2, 3})));
  const ops::SparseTensor words = ops::StringSplit(s, S({"a b", "c"}));
  EXPECT_THAT(Evaluate(ops::SparseCross(s, {words, words}).values),
              IsTensor(S({"a_X_a", "a_X_b", "b_X_a", "b_X_b", "c_X_c"})));
  for (const DType form : {DType::kString, DType::kVariant}) {
    const Output rows = s.Apply("SerializeManySparse", {a.indices, a.values, a.shape}, {{"out_type", form}});
    EXPECT_THAT(Session(s.graph()).Run({}, s.Add("DeserializeSparse", {rows}, {{"dtype", DType::kFloat}}).outputs()),
                ElementsAre(IsTensor(kA[0]), IsTensor(kA[1]), IsTensor(kA[2])));
  }
}

TEST(Sparse, HasGradients) {
  const Tensors a = {kIndices, X({3}), kShape};
  ExpectRightGradients({
      {"SparseReorder", {L({1, 0, 0, 2}, {2, 2}), X({2}), kShape}},
      {"SparseConcat", {kIndices, kOtherIndices, X({3}), X({2}), kShape, kShape}, {{"concat_dim", 1}}},
      {"SparseSplit", Tensors{One(int64_t{1})} + a, {{"num_split", 2}}},
      {"SparseTensorDenseAdd", a + Tensors{X({2, 3})}},
      {"SparseTensorDenseMatMul", a + Tensors{X({3, 2})}},
      {"SparseTensorDenseMatMul", a + Tensors{X({4, 2})}, {{"adjoint_a", true}, {"adjoint_b", true}}},
      {"SparseDenseCwiseMul", a + Tensors{X({3})}},
      {"SparseDenseCwiseDiv", a + Tensors{X({2, 1}, 1, 2)}},
      {"SparseReduceSum", a + Tensors{I({-1})}},
      {"SparseSoftmax", a},
      {"RaggedGather", {L({0, 2, 3}), X({3, 2}), I({1, 0, 1})}, {{"OUTPUT_RAGGED_RANK", 1}}},
      {"RaggedTensorToSparse", {L({0, 2, 3}), X({3, 2})}},
      {"RaggedTensorToTensor",
       {L({3, -1, 2}), X({3, 2}), X({2}), L({0, 2, 3})},
       {{"row_partition_types", Strings{"ROW_SPLITS"}}}},
  });
}

TEST(Ragged, Computes) {
  const Tensor splits = L({0, 2, 2, 3}), values = I({1, 2, 3});
  const Attrs by_splits = {{"row_partition_types", Strings{"ROW_SPLITS"}}};
  ExpectExamples({
      {"RaggedRange", {I({0, 5, 2}), I({2, 5, -2}), I({1, 1, -3})}, {L({0, 2, 2, 4}), I({0, 1, 2, -1})}},
      {"RaggedGather",
       {splits, values, I({2, 0}, {1, 2})},
       {L({0, 2}), L({0, 1, 3}), I({3, 1, 2})},
       {{"OUTPUT_RAGGED_RANK", 2}}},
      {"RaggedTensorToSparse", {splits, values}, {L({0, 0, 0, 1, 2, 0}, {3, 2}), values, L({3, 2})}},
      {"RaggedTensorToTensor", {L({4, 1}), values, One(9), splits}, {I({1, 9, 3, 9}, {4, 1})}, by_splits},
      {"RaggedTensorToTensor",
       {One(-1), values, One(9), One(2), I({0, 0, 1})},
       {I({1, 2, 3, 9}, {2, 2})},
       {{"row_partition_types", Strings{"FIRST_DIM_SIZE", "VALUE_ROWIDS"}}}},
      {"RaggedBincount", {splits, values, One(3), F({0.5, 2, 4})}, {F({0, 0.5, 2, 0, 0, 0, 0, 0, 0}, {3, 3})}},
  });
  ExpectRefusals({
      {"RaggedRange", {One(0), One(1), One(0)}, "zero"},
      {"RaggedGather", {splits, values, I({3})}, "indices", {{"OUTPUT_RAGGED_RANK", 1}}},
      {"RaggedTensorToSparse", {L({0, 3, 2, 3}), values}, "row splits"},
      {"RaggedTensorToTensor", {One(-1), values, One(9), L({0, 4})}, "don't fit", by_splits},
  });
  const Scope s;
  const Output rows = s.Apply("RaggedTensorToVariant", {splits, values}, {{"batched_input", true}});
  const Operation back = s.Add("RaggedTensorFromVariant", {rows},
                               {{"input_ragged_rank", 0}, {"output_ragged_rank", 1}, {"Tvalues", DType::kInt32}});
  EXPECT_THAT(Evaluate(ops::RaggedToDense(s, {back.output(1), back.output(0)}, 0)),
              IsTensor(I({1, 2, 0, 0, 3, 0}, {3, 2})));
}

TEST(Text, Computes) {
  const Attrs grams = {{"separator", " "}, {"ngram_widths", Dims{2}}, {"left_pad", "<"},
                       {"right_pad", ">"}, {"pad_width", -1},         {"preserve_short_sequences", false}};
  ExpectExamples({
      {"Substr", {S({"héllo", "ab"}), I({1, -1}), I({2, 5})}, {S({"él", "b"})}, {{"unit", "UTF8_CHAR"}}},
      {"StringNGrams", {S({"a", "b"}), L({0, 2})}, {S({"< a", "a b", "b >"}), L({0, 3})}, grams},
      {"UnsortedSegmentJoin", {S({"a", "b", "c"}), I({1, 0, 1}), One(3)}, {S({"b", "a-c", ""})}, {{"separator", "-"}}},
      {"StringFormat",
       {Iota({3, 3}), One("q\"")},
       {One("[[0 ... 2]\n ...\n [6 ... 8]]: \"q\\\"\"")},
       {{"template", "%s: %s"}, {"summarize", 1}}},
      {"StringToHashBucket", {S({"a", "b", "c"})}, {L({8, 0, 7})}, {{"num_buckets", 10}}},
      {"StringToHashBucketStrong",
       {S({"a", "b", "c"})},
       {L({4, 2, 8})},
       {{"num_buckets", 10}, {"key", Dims{98765, 132}}}},
      {"StringUpper", {S({"àß"})}, {S({"ÀSS"})}, {{"encoding", "utf-8"}}},
      {"UnicodeDecodeWithOffsets",
       {S({"é\xe2\x82z", ""})},
       {L({0, 3, 3}), I({0xe9, 0xfffd, 'z'}), L({0, 2, 4})},
       {{"input_encoding", "UTF-8"}}},
      {"UnicodeTranscode",
       {S({"\xd8\x3d\xde\x01"})},
       {S({"😁"})},
       {{"input_encoding", "UTF-16-BE"}, {"output_encoding", "UTF-8"}}},
      {"UnicodeEncode",
       {I({0x20ac, -1, 'a'}), L({0, 3})},
       {S({"€a"})},
       {{"output_encoding", "UTF-8"}, {"errors", "ignore"}}},
      {"DecodeCSV",
       {S({"1,\"a,\"\"b\",", "2,,0.5"}), I({}), S({"d"}), F({9})},
       {I({1, 2}), S({"a,\"b", "d"}), F({9, 0.5})}},
      {"DecodePaddedRaw",
       {S({"\1", "\1\2\3"}), One(2)},
       {Tensor::Of<int16_t>({1, 0x201}, {2, 1})},
       {{"out_type", DType::kInt16}}},
      {"DecodeCompressed",
       {One(String(std::string_view("\x78\x9c\x4b\x4c\x02\x00\x01\x26\x00\xc4", 10)))},
       {One("ab")},
       {{"compression_type", "ZLIB"}}},
  });
  ExpectRefusals({
      {"Substr", {S({"ab"}), One(3), One(1)}, "out of range"},
      {"StringNGrams", {S({"a"}), L({0, 2})}, "row splits", grams},
      {"StringFormat", {One(1)}, "placeholders", {{"template", "%s%s"}}},
      {"UnicodeDecode", {S({"\xff"})}, "not valid", {{"input_encoding", "UTF-8"}, {"errors", "strict"}}},
      {"UnicodeDecode", {S({"a"})}, "no encoding", {{"input_encoding", "runes"}}},
      {"DecodeCSV", {S({"1", "\"2"}), I({})}, "record 1: a field has no closing quote"},
      {"DecodeCSV", {S({"1,"}), I({}), I({})}, "required"},
      {"DecodeJSONExample", {S({"{"})}, "JSON"},
  });
}

TEST(Records, AreParsed) {
  proto::SequenceExample example;
  internal::ParseMessage(R"(context { feature { key: "c" value { int64_list { value: 7 } } } }
      feature_lists { feature_list { key: "a" value { feature { float_list { value: 1 } } feature { float_list { value: 2 } } } } })",
                         example, "it");
  const Tensor records = S({internal::ToBinary(example), ""}), none(DType::kString, {0});
  const Attrs attrs = {{"context_dense_shapes", std::vector<PartialShape>(1)},
                       {"Nfeature_list_sparse", 1},
                       {"feature_list_sparse_types", Types{DType::kFloat}},
                       {"Nfeature_list_dense", 1},
                       {"feature_list_dense_types", Types{DType::kFloat}},
                       {"feature_list_dense_shapes", std::vector<PartialShape>(1)}};
  const auto inputs = [&](bool may_be_missing) -> Tensors {
    return {records, none, none, S({"c"}), none, S({"a"}), S({"a"}), none, B({may_be_missing}), One(int64_t{-1})};
  };
  ExpectExamples(
      {{"ParseSequenceExampleV2",
        inputs(true),
        {L({7, -1}), L({0, 0, 0, 0, 1, 0}, {2, 3}), F({1, 2}), L({2, 2, 1}), F({1, 2, 0, 0}, {2, 2}), L({2, 0})},
        attrs}});
  ExpectRefusals({{"ParseSequenceExampleV2", inputs(false), "example 1 lacks the feature list 'a'", attrs}});

  const Scope s;
  const Output from_json =
      s.Apply("DecodeJSONExample", {S({R"({"features": {"feature": {"c": {"int64List": {"value": [4, 5]}}}}})"})});
  ops::ParsedFeatures parsed =
      ops::ParseExample(s, from_json, {{"c", DType::kInt64}, {"d", DType::kFloat, Shape(), One(0.5F)}});
  EXPECT_THAT(Evaluate(parsed.sparse["c"].values), IsTensor(L({4, 5})));
  EXPECT_THAT(Evaluate(ops::ParseTensor(s, ops::SerializeTensor(s, parsed.dense["d"]), DType::kFloat)),
              IsTensor(F({0.5})));

  const Output loss = s.Apply("ScalarSummary", {"loss", 2}), spread = s.Apply("HistogramSummary", {"w", F({-1, 3})});
  proto::Summary summary;
  ASSERT_TRUE(internal::TryParseBinary(Evaluate(s.Apply("MergeSummary", {loss, spread})).scalar<String>(), summary));
  EXPECT_EQ(summary.value(0).simple_value(), 2);
  EXPECT_EQ(summary.value(1).histo().sum_squares(), 10);
}

TEST(Tables, ChangeAndSurviveAnExport) {
  const Scope s;
  const ops::LookupTable table(s, DType::kString, DType::kInt64), fixed = ops::LookupTable::Fixed(s, S({"b"}), L({10}));
  const Output keys = ops::Const(s, S({"a", "b", "c"}));
  const Output found = ops::Add(s.WithName("found"), table.Find(s, keys, -1), fixed.Find(s, keys, 0));
  table.Export(s);
  Session session(s.graph());
  session.Run({}, {}, {fixed.initializer(), table.Insert(s, keys, {1, 2, 3})});
  session.Run({}, {}, {table.Remove(s, S({"a", "z"}))});
  EXPECT_THAT(session.Run({}, {found, table.Size(s)}),
              ElementsAre(IsTensor(L({-1, 12, 3})), IsTensor(One(int64_t{2}))));
  EXPECT_THAT([&] { session.Run({}, {}, {table.Insert(s, keys, {1, 2})}); },
              ThrowsError(Code::kInvalidArgument, HasSubstr("shape [3]")));
  EXPECT_THAT([&] { session.Run({}, {}, {fixed.Insert(s, "a", 1)}); }, ThrowsError(Code::kUnimplemented));

  const ScratchFolder folder;
  for (const char* name : {"saved", "frozen.pb"}) {
    Export(session, folder / name, {.outputs = {found}});
    EXPECT_THAT(Model::Load(folder / name).Run({}, {"found"})[0], IsTensor(L({-1, 12, 3}))) << name;
  }
}

TEST(Tables, ADenseOneExportsItsBuckets) {
  const Scope s;
  const Output table = s.Apply("MutableDenseHashTableV2", {L({0}).Reshaped({}), One(int64_t{-1})},
                               {{"value_dtype", DType::kFloat}, {"initial_num_buckets", 4}});
  const Operation insert = s.Add("LookupTableInsertV2", {table, L({6, 3}), F({1, 2})});
  const Operation all =
      s.After({insert}).Add("LookupTableExportV2", {table}, {{"Tkeys", DType::kInt64}, {"Tvalues", DType::kFloat}});
  EXPECT_THAT(Evaluate(all.output(0)), IsTensor(L({0, 0, 6, 3}, {4, 1})));
  EXPECT_THAT([&] { Evaluate(s.Apply("LookupTableFindV2", {table, L({0}), One(0.0F)})); },
              ThrowsError(Code::kInvalidArgument, HasSubstr("empty key")));
}

TEST(Queues, PadBatchesAndEndWhenClosed) {
  const Scope s;
  const ops::Queue queue(s, {DType::kInt32}, {.shapes = {{-1}}});
  const Output batch = queue.DequeueMany(s, 2)[0];
  Session session(s.graph());
  EXPECT_THAT(
      session.Run({}, {batch}, {queue.Enqueue(s, {I({1})}), queue.EnqueueMany(s, {I({2, 3, 4, 5}, {2, 2})})})[0],
      IsTensor(I({1, 0, 2, 3}, {2, 2})));
  session.Run({}, {}, {queue.Close(s)});
  EXPECT_THAT([&] { session.Run({}, {batch}); }, ThrowsError(Code::kOutOfRange, HasSubstr("1 of the 2")));
  EXPECT_THAT([&] { session.Run({}, {}, {queue.Enqueue(s, {I({1})})}); }, ThrowsError(Code::kCancelled));
  EXPECT_THAT(session.Run({}, queue.Dequeue(s))[0], IsTensor(I({4, 5})));
}

TEST(Queues, WaitForAnotherThreadATimeoutOrAStop) {
  const Scope s;
  const ops::Queue queue(s, {DType::kInt32}, {.capacity = 2, .shapes = {{}}});
  const Output five = queue.DequeueMany(s, 5)[0], size = queue.Size(s);
  const Operation one = queue.Enqueue(s, {0}), four = queue.EnqueueMany(s, {I({1, 2, 3, 4})});
  Session session(s.graph());
  session.Run({}, {}, {one});
  EXPECT_THAT([&] { session.Run({}, {five}, {}, {.timeout = std::chrono::milliseconds(20)}); },
              ThrowsError(Code::kDeadlineExceeded));
  std::jthread([&](std::stop_token stop) {
    EXPECT_THAT([&] { session.Run({}, {five}, {}, {.stop = stop}); }, ThrowsError(Code::kCancelled));
  }).request_stop();
  EXPECT_THAT(session.Run({}, {size})[0], IsTensor(One(1)));
  const std::jthread producer([&] { session.Run({}, {}, {four}); });
  EXPECT_THAT(session.Run({}, {five})[0], IsTensor(I({0, 1, 2, 3, 4})));
}

TEST(Queues, OneThatOnlyAReaderFillsNamesWhatToFeed) {
  const auto graph = Graph::FromGraphDef(R"(
    node { name: "q" op: "FIFOQueueV2" attr { key: "component_types" value { list { type: DT_STRING } } } }
    node { name: "read" op: "ReaderReadV2" }
    node { name: "put" op: "QueueEnqueueV2" input: ["q", "read"] attr { key: "Tcomponents" value { list { type: DT_STRING } } } }
    node { name: "batch" op: "QueueDequeueV2" input: "q" attr { key: "component_types" value { list { type: DT_STRING } } } })");
  EXPECT_THAT([&] { Evaluate(graph->output("batch")); },
              ThrowsError(Code::kNotFound, HasSubstr("feed the outputs of 'batch'")));
}

}  // namespace
}  // namespace sluice
