#include "sluice/data.h"

#include <set>
#include "io/data/table.h"

#include "io/file.h"
#include "io/image/image.h"
#include "io/message.h"
#include "io/tensor_proto.h"
#include "sluice/proto/event.pb.h"
#include "sluice/proto/example.pb.h"
#include "tests/support/testing.h"

namespace sluice::internal {
namespace {

using namespace std::string_literals;

class DataTest : public ::testing::Test {
 protected:
  std::string File(const std::string& name, std::string_view bytes) {
    WriteFile(folder / name, bytes);
    return folder / name;
  }
  std::string Npy(const std::string& dictionary, const std::string& data) {
    return File("a.npy", "\x93NUMPY\1\0"s + static_cast<char>(dictionary.size()) + '\0' + dictionary + data);
  }
  static std::function<void()> Reading(const std::string& source, DType dtype = DType::kFloat) {
    return [=] { ReadTensor(source, {.dtype = dtype}); };
  }

  ScratchFolder folder;
};

template <typename Message>
Message Parsed(std::string_view bytes) {
  Message message;
  ParseMessage(bytes, message, "the test's message");
  return message;
}

TEST(TensorProtoTest, ShortListsRepeatAndBadContentIsRefused) {
  const auto read = [](std::string_view text) { return TensorFromProto(Parsed<proto::TensorProto>(text)); };
  EXPECT_THAT(read("dtype: DT_INT8 tensor_shape { dim { size: 3 } } int_val: [1, -2]"),
              IsTensor(Tensor::Of<int8_t>({1, -2, -2})));
  EXPECT_THAT(read("dtype: DT_FLOAT tensor_shape { dim { size: 2 } }"), IsTensor(Tensor::Of({0.0F, 0.0F})));
  EXPECT_THAT(read(R"(dtype: DT_STRING tensor_shape { dim { size: 2 } } tensor_content: "\1\2abc")"),
              IsTensor(Tensor::Of<String>({"a", "bc"})));
  EXPECT_THAT([&] { read("dtype: DT_FLOAT tensor_content: 'abc'"); }, ThrowsError(Code::kInvalidArgument));
  EXPECT_THAT([&] { read("dtype: DT_FLOAT\nfloat_val: x"); }, ThrowsError(Code::kInvalidArgument, HasSubstr("line 2")));
  for (const Tensor& tensor :
       {Tensor::Of({-0.0F, -0.0F}), RandomTensor(DType::kDouble, {40, 30}), Tensor::Scalar("s")}) {
    proto::TensorProto message;
    TensorToProto(tensor, &message);
    EXPECT_THAT(TensorFromProto(Parsed<proto::TensorProto>(ToText(message))), IsTensor(tensor, 0));
  }
}

TEST_F(DataTest, LiteralsTakeTheTypeThatIsWantedIfNothingIsLost) {
  EXPECT_THAT(ReadTensor("[[1, 2]]"), IsTensor(Tensor::Of<int64_t>({1, 2}, {1, 2})));
  EXPECT_THAT(ReadTensor("3.0", {.dtype = DType::kUInt8}), IsTensor(Tensor::Scalar(uint8_t{3})));
  EXPECT_THAT(ReadTensor("-.5"), IsTensor(Tensor::Scalar(-0.5F)));
  EXPECT_THAT(ReadTensor("True"), IsTensor(Tensor::Scalar(true)));
  EXPECT_THAT(ReadTensor("9007199254740993"), IsTensor(Tensor::Scalar(int64_t{9007199254740993})));
  EXPECT_THAT(ReadTensor("str:a, b"), IsTensor(Tensor::Scalar("a, b")));
  EXPECT_THAT(ReadTensor("@" + File("raw", "\0\1"s)), IsTensor(Tensor::Scalar("\0\1"s)));
  EXPECT_THAT(Reading("2.5", DType::kInt32), ThrowsError(Code::kInvalidArgument, HasSubstr("2.5")));
  EXPECT_THAT(Reading("[256]", DType::kUInt8), ThrowsError(Code::kInvalidArgument, HasSubstr("256")));
  EXPECT_THAT(Reading("1e40"), ThrowsError(Code::kInvalidArgument));
  EXPECT_THAT(Reading("[[1], [2, 3]]"), ThrowsError(Code::kInvalidArgument, HasSubstr("differing lengths")));
  EXPECT_THAT(Reading(folder / "none.npy"), ThrowsError(Code::kNotFound, HasSubstr("none.npy")));
}

TEST_F(DataTest, ArraysComeInAnyByteOrderAndLayout) {
  const Tensor wanted = Tensor::Of<int16_t>({1, 2, 3, 4, 5, 6}, {2, 3});
  const std::string columns = "\0\1\0\4\0\2\0\5\0\3\0\6"s;
  EXPECT_THAT(ReadTensor(Npy("{'descr': '>i2', 'fortran_order': True, 'shape': (2L, 3L), }", columns)),
              IsTensor(wanted));
  EXPECT_THAT(DataSource::Open(folder / "a.npy")->Read(std::vector<int64_t>{1}), IsTensor(wanted.Rows(1, 2)));
  EXPECT_THAT(ReadTensor(Npy("{'descr': '<U2', 'fortran_order': False, 'shape': (), }", "\xe9\0\0\0\0\0\0\0"s)),
              IsTensor(Tensor::Scalar("é")));
  EXPECT_THAT(Reading(Npy("{'descr': '<f4', 'fortran_order': False, 'shape': (99999999999,), }", "")),
              ThrowsError(Code::kDataLoss));
  EXPECT_THAT(Reading(Npy("{'descr': '|O', 'fortran_order': False, 'shape': (), }", "")),
              ThrowsError(Code::kInvalidArgument, HasSubstr("pickled")));

  // An IDX file of two bytes, in a gzip member that stores it as it is.
  const std::string idx = "\0\0\x08\1\0\0\0\2\7\x09"s;
  const std::string zipped = "\x1f\x8b\x08\0\0\0\0\0\0\3\1\x0a\0\xf5\xff"s + idx + "\x7a\x82\x01\xa3\x0a\0\0\0"s;
  EXPECT_THAT(ReadTensor(File("labels.gz", zipped)), IsTensor(Tensor::Of<uint8_t>({7, 9})));
  EXPECT_THAT(Reading(File("cut.gz", zipped.substr(0, 20))), ThrowsError(Code::kDataLoss));

  WriteNpz(folder / "two.npz", {{"a/b", wanted}, {"c", Tensor::Scalar(1)}});
  EXPECT_THAT(ReadTensor(folder / "two.npz:a/b"), IsTensor(wanted));
  EXPECT_THAT(Reading(folder / "two.npz"), ThrowsError(Code::kInvalidArgument, HasSubstr("a/b, c")));
}

TEST_F(DataTest, TablesReadTheSameHoweverTheyWereSaved) {
  std::string utf16 = "\xff\xfe";
  for (const char c : "a\tb\r\n1.5\t-2\r\n3\t4.25\r\n"s) utf16 += {c, '\0'};
  for (const std::string& text :
       {"1.5,-2\n3,4.25"s,
        "\xef\xbb\xbf"
        "a,b\r\n1.5,-2\r\n3,4.25\r\n"s,
        utf16, "a;b\n1,5;-2\n3;4,25\n"s, "\"a\",\"b, c\"\r\"1.5\", -2\r\"3\",\"4.25\"\r"s,
        "Results, May 2020, final\n\na,b\n1.5,-2\n\n,\n3,4.25\n"s, "Results,,\na,b,\n1.5,-2,\n3,4.25,\n"s,
        "a,,b\n1.5,,-2\n3,,4.25\n"s, "sep=|\na|b\n1.5|-2\n3|4.25\n"s, "# a b\n 1.5e0  -2\n+3 4.25 \n"s,
        "a,b\n\"1,5\",\u22122\n3,\"4,25\"\n"s}) {
    EXPECT_THAT(ReadTensor(File("t.csv", text)), IsTensor(Tensor::Of({1.5F, -2.0F, 3.0F, 4.25F}, {2, 2}))) << text;
  }
  const std::string people = File("people.csv", "name,age,height\n\"Ann \"\"A\"\"\nB\",30,1.5\nBo,41,2\n");
  EXPECT_THAT(ReadTensor(people + ":name"), IsTensor(Tensor::Of<String>({"Ann \"A\"\nB", "Bo"})));
  EXPECT_THAT(ReadTensor(people + ":age"), IsTensor(Tensor::Of<int64_t>({30, 41})));
  EXPECT_THAT(ReadTensor(people + ":1-2"), IsTensor(ReadTensor(people + ":age,height")));
  EXPECT_THAT(Reading(people + ":weight"), ThrowsError(Code::kNotFound, HasSubstr("name, age, height")));
}

TEST_F(DataTest, ABadRowIsNamedByItsLine) {
  for (const auto& [text, message] : std::map<std::string, std::string>{{"a,b\n1,2\n\n3,\n", "line 4"},
                                                                        {"a,b\n1,2\n3\n4,5\n", "line 3"},
                                                                        {"a,b\n1,2\n3,4,5\n6,7\n", "line 3"},
                                                                        {"a,b\n1,x\n", "column 'b'"},
                                                                        {"a,b\n1,2\n3,\"4\n", "never closes"},
                                                                        {"a,b\n\"1,234\",2\n", "thousands"},
                                                                        {"x\n1,5\n2,5\n", "decimal comma"},
                                                                        {"a,b\nx,1\ny,2\nTotal,3\n", "totals"},
                                                                        {"1x,2\n3,4\n", "line 1"}}) {
    EXPECT_THAT(Reading(File("t.csv", text)), ThrowsError(Code::kInvalidArgument, HasSubstr(message))) << text;
  }
  EXPECT_THAT(Reading(File("t.jsonl", "{\"x\": 1}\n\n{\"x\": null}\n") + ":x"),
              ThrowsError(Code::kInvalidArgument, HasSubstr("line 3")));
  EXPECT_THAT(Reading(File("t.json", std::string(100000, '[') + std::string(100000, ']'))),
              ThrowsError(Code::kInvalidArgument));
}

TEST_F(DataTest, JsonMayHoldRecordsColumnsOrJustATensor) {
  for (const std::string& source :
       {File("a.json", "[[1, 2],\r\n [3, 4.5]]"), File("b.json", R"({"x": [[1, 2], [3, 4.5]], "y": 1})") + ":x",
        File("c.json", R"([{"a": 1, "b": 2}, {"a": 3, "b": 4.5}])") + ":a,b", File("d.jsonl", "[1, 2]\n[3, 4.5]\n"),
        File("e.jsonl", "\xef\xbb\xbf{\"x\": [1, 2]}\r\n\r\n{\"x\": [3, 4.5]}") + ":x"}) {
    const Tensor wanted = Tensor::Of({1.0F, 2.0F, 3.0F, 4.5F}, {2, 2});
    EXPECT_THAT(ReadTensor(source), IsTensor(wanted)) << source;
    EXPECT_THAT(DataSource::Open(source)->Read(std::vector<int64_t>{1}), IsTensor(wanted.Rows(1, 2))) << source;
  }
}

// What is learnt of all the columns in one pass must not leak from one to another.
TEST_F(DataTest, EachColumnOfAWideTableHasItsOwnType) {
  for (const std::string& path :
       {File("w.csv", "a,B,c\n1,2,3\n4,5,6\n7,8.5,9\n"),
        File("w.jsonl", "{\"a\":1,\"B\":2,\"c\":3}\n{\"c\":6,\"B\":5,\"a\":4}\n{\"a\":7,\"B\":8.5,\"c\":9}\n")}) {
    const std::shared_ptr<Table> table = OpenTable(path, {});
    const std::vector<int64_t> rows = {2, 0};
    const auto a = table->Select({"a"}, DType::kInvalid), b = table->Select({"b"}, DType::kInvalid),
               c = table->Select({"c"}, DType::kInvalid);
    EXPECT_THAT(a->Read(rows), IsTensor(Tensor::Of<int64_t>({7, 1}))) << path;
    EXPECT_THAT(b->Read(rows), IsTensor(Tensor::Of({8.5F, 2.0F}))) << path;
    EXPECT_THAT(c->Read(rows), IsTensor(Tensor::Of<int64_t>({9, 3}))) << path;
    EXPECT_THAT(a->Read(std::vector<int64_t>{1}), IsTensor(Tensor::Of<int64_t>({4}))) << path;
  }
}

TEST_F(DataTest, ShufflingKeepsSourcesInStepAndVisitsEachExampleOnce) {
  std::string text = "n\n";
  Dims numbers;
  for (int64_t i = 0; i < 1000; ++i) text += StrCat(i, "\n"), numbers.push_back(i);
  const Dataset data(
      {DataSource::Open(File("n.csv", text) + ":n"), DataSource::Of(Tensor::OfInts(DType::kInt64, numbers))});
  const Dataset shuffled = data.Shuffled(3);
  std::set<int64_t> seen;
  for (int64_t begin = 0; begin < data.size(); begin += 64) {
    const std::vector<Tensor> batch = shuffled.Batch(begin, 64);
    EXPECT_THAT(batch[0], IsTensor(batch[1]));
    for (const int64_t n : batch[0].values<int64_t>()) seen.insert(n);
  }
  EXPECT_EQ(seen.size(), 1000);
  EXPECT_THAT(shuffled.Slice(5, 9).Batch(0, 99)[0], IsTensor(data.Shuffled(3).Batch(5, 4)[0]));
  EXPECT_THAT(shuffled.Batch(0, 9)[0], Not(IsTensor(data.Shuffled(4).Batch(0, 9)[0])));
  EXPECT_THAT(([] { Dataset({DataSource::Open("[1, 2]"), DataSource::Open("[1]")}); }),
              ThrowsError(Code::kInvalidArgument, HasSubstr("2, 1")));
}

TEST_F(DataTest, ImagesDecodeByContentToTheChannelsAskedFor) {
  const Tensor rgba = Tensor::Of<uint8_t>({255, 0, 0, 9, 10, 20, 30, 255}, {1, 2, 4});
  const Tensor rgb = Tensor::Of<uint8_t>({255, 0, 0, 10, 20, 30}, {1, 2, 3});
  EXPECT_THAT(DecodeImage(EncodePng(rgba)), IsTensor(rgba));
  EXPECT_THAT(ReadTensor(File("png.jpg", EncodePng(rgba))), IsTensor(rgb));
  const Tensor deep = Tensor::Of<uint16_t>({0x1234}, {1, 1, 1});
  EXPECT_THAT(DecodeImage(EncodePng(deep), {.dtype = DType::kUInt16}), IsTensor(deep));
  EXPECT_THAT(DecodeImage(EncodePng(deep), {.channels = 3}),
              IsTensor(Tensor::Of<uint8_t>({0x12, 0x12, 0x12}, {1, 1, 3})));

  const std::string jpeg =
      EncodeJpeg(RandomTensor(DType::kFloat, {16, 24, 3}, 1, 128, 128.5).Cast(DType::kUInt8), {.progressive = true});
  EXPECT_EQ(JpegShape(jpeg), Shape({16, 24, 3}));
  EXPECT_THAT(DecodeImage(jpeg, {.channels = 1, .ratio = 8}),
              IsTensor(Tensor::Of<uint8_t>({128, 128, 128, 128, 128, 128}, {2, 3, 1})));
  const std::string gif = "GIF89a\1\0\1\0\x80\0\0\1\2\3\0\0\0,\0\0\0\0\1\0\1\0\0\2\2\x44\1\0;"s;
  EXPECT_THAT(DecodeImage(gif, {.all_frames = true}), IsTensor(Tensor::Of<uint8_t>({1, 2, 3}, {1, 1, 1, 3})));
  std::string bmp = "BM\0\0\0\0\0\0\0\0\x36\0\0\0\x28\0\0\0\2\0\0\0\1\0\0\0\1\0\x18\0"s;
  bmp.resize(54);
  bmp += "\0\0\xff\x1e\x14\x0a\0\0"s;
  EXPECT_THAT(DecodeImage(bmp), IsTensor(rgb));
  for (const std::string& whole : {jpeg, gif, bmp, EncodePng(rgb)}) {
    EXPECT_THAT([&] { DecodeImage(whole.substr(0, whole.size() / 2)); }, ThrowsError(Code::kInvalidArgument));
  }

  WriteImage(folder / "i.png", rgb);
  EXPECT_THAT(ReadTensor(folder / "i.png", {.image = {.height = 1, .width = 1, .scale = 2, .offset = -1, .bgr = true}}),
              IsTensor(Tensor::Of({29.0F, 19.0F, 264.0F}, {1, 1, 3})));
}

TEST_F(DataTest, AFolderGivesItsFilesInOrderAndItsSubfoldersAsLabels) {
  WriteImage(folder / "pets/dog/1.png", Tensor::Zeros(DType::kFloat, {3, 3}));
  WriteImage(folder / "pets/cat/2.png", Tensor::Zeros(DType::kFloat, {2, 2}));
  WriteImage(folder / "pets/cat/1.jpg", Tensor::Zeros(DType::kFloat, {2, 2}));
  File("pets/.DS_Store", "x");
  File("pets/LICENSE.txt", "x");
  EXPECT_THAT(ReadTensor(folder / "pets/:labels"), IsTensor(Tensor::Of<int64_t>({0, 0, 1})));
  const Dataset data({DataSource::Open(folder / "pets"), DataSource::Open(folder / "pets:labels")});
  EXPECT_EQ(data.BatchWhileAlike(0, 3)[0].shape(), Shape({2, 2, 2, 1}));
  EXPECT_EQ(data.BatchWhileAlike(0, 3)[1].size(), 2);
  EXPECT_THAT([&] { data.Batch(0, 3); }, ThrowsError(Code::kInvalidArgument, HasSubstr("dog/1.png")));
  File("pets/cat/3.png", "not one");
  EXPECT_THAT(Reading(folder / "pets"), ThrowsError(Code::kInvalidArgument, HasSubstr("cat/3.png")));
}

TEST_F(DataTest, ExamplesAndEventsAreRecordsWithChecksums) {
  WriteRecords(folder / "r", {MakeExample({{"age", Tensor::Scalar(41)}, {"xs", Tensor::Of({0.5, 2.0})}}), ""});
  const Tensor records = ReadTensor(folder / "r");
  ASSERT_EQ(records.size(), 2);
  EXPECT_EQ(records.values<String>()[0].view(), ToBinary(Parsed<proto::Example>(R"(features {
    feature { key: "age" value { int64_list { value: 41 } } }
    feature { key: "xs" value { float_list { value: [0.5, 2] } } } })")));
  std::string bytes = ReadFile(folder / "r");
  bytes[20] ^= 1;
  EXPECT_THAT(Reading(File("r", bytes), DType::kString), ThrowsError(Code::kDataLoss, HasSubstr("record 1")));

  EventWriter writer(folder / "logs");
  writer.AddScalars(7, {{"loss", 0.25F}});
  const Tensor events = ReadTensor(folder / ("logs/" + ListFolder(folder / "logs")[0]));
  EXPECT_EQ(Parsed<proto::Event>(events.values<String>()[0]).file_version(), "brain.Event:2");
  EXPECT_EQ(Parsed<proto::Event>(events.values<String>()[1]).summary().value(0).simple_value(), 0.25F);
}

}  // namespace
}  // namespace sluice::internal
