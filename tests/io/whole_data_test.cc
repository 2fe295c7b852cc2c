// No row or byte is dropped or merged, on the way in or out.
#include <unistd.h>

#include <cmath>
#include <filesystem>

#include "io/coding.h"
#include "io/data/table.h"
#include "io/file.h"
#include "io/image/image.h"
#include "io/message.h"
#include "io/text.h"
#include "sluice/data.h"
#include "sluice/proto/model.pb.h"
#include "sluice/results.h"
#include "tests/support/testing.h"

namespace sluice::internal {
namespace {

using namespace std::string_literals;
using Texts = std::vector<std::string>;

class WholeData : public ::testing::Test {
 protected:
  std::string File(const std::string& name, std::string_view bytes) {
    WriteFile(folder / name, bytes);
    return folder / name;
  }
  static Texts TextsOf(const std::string& source) {
    return ElementTexts(ReadTensor(source, {.dtype = DType::kString}));
  }
  static std::function<void()> Reading(const std::string& source, DType dtype = DType::kString) {
    return [=] { ReadTensor(source, {.dtype = dtype}); };
  }
  static auto Refuses(const std::string& cause) { return ThrowsError(Code::kInvalidArgument, HasSubstr(cause)); }

  ScratchFolder folder;
};

// A ZLIB stream that stores its bytes as they are.
std::string Zlib(const std::string& bytes) {
  std::string stream = "\x78\x01\x01";
  AppendFixed<uint16_t>(stream, bytes.size());
  AppendFixed<uint16_t>(stream, ~bytes.size());
  uint32_t low = 1, high = 0;
  for (const unsigned char byte : bytes) {
    low = (low + byte) % 65521;
    high = (high + low) % 65521;
  }
  stream += bytes;
  AppendFixed(stream, __builtin_bswap32(high << 16 | low));
  return stream;
}

TEST_F(WholeData, PlainTextGivesEachLineWhole) {
  for (const Texts& lines : std::vector<Texts>{{"Well, it was good", "Sadly, it was thin", "we left", "it ran on"},
                                               {"a, b", "c, d", "Total,3"},
                                               {"# 1 fan", "\"Great, they said", " a 5\" screen ", "x\ty;z"},
                                               {"[deleted]", "", "{not json", "3"},
                                               {"sep=;", "page\fbreak", "text"}}) {
    for (const char* ending : {"\n", "\r\n", "\r"}) {
      std::string text = "\xef\xbb\xbf";
      for (const std::string& line : lines) text += line + ending;
      EXPECT_EQ(TextsOf(File("from_json.txt", text + ending)), lines);
    }
  }
  EXPECT_EQ(TextsOf(File("no_extension", "Well, yes\nno")), (Texts{"Well, yes", "no"}));
  EXPECT_THAT(ReadTensor(File("t.txt", "Well, yes\nno\n")), IsTensor(Tensor::Of<String>({"Well, yes", "no"})));
  EXPECT_TRUE(OpenTable(File("t.txt", "text\nmore\n"), {"text"})->fields().empty());
}

TEST_F(WholeData, ATxtIsStillATableOfNumbersOrOfNamedColumns) {
  EXPECT_THAT(ReadTensor(File("t.txt", "a b\n1 2\n3 4\n")), IsTensor(Tensor::Of<int64_t>({1, 2, 3, 4}, {2, 2})));
  const std::string table = File("t.txt", "id\tText\n1\tgood, mostly\n");
  EXPECT_EQ(TextsOf(table + ":text"), Texts{"good, mostly"});
  EXPECT_THAT(OpenTable(table, {"text"})->fields(), ElementsAre("id", "Text"));
}

TEST_F(WholeData, AStrayQuoteSwallowsNoRow) {
  EXPECT_EQ(TextsOf(File("t.tsv", "id\ttext\n1\t\"Great, they said\n2\tdull\n3\ta 5\" screen\n4\t\"So\" so\n5\t\"x\n") +
                    ":text"),
            (Texts{"\"Great, they said", "dull", "a 5\" screen", "\"So\" so", "\"x"}));
  EXPECT_THAT(Reading(File("t.csv", "id,text\n1,\"Great\n2,dull\n3,a 5\" screen\n") + ":text"),
              ThrowsError(Code::kInvalidArgument, AllOf(HasSubstr("line 2"), HasSubstr("line 4"))));
  EXPECT_THAT(Reading(File("t.csv", "id,text\n1,\"Great\n2,dull\n3,it is 5\"\n") + ":text"), Refuses("line 2"));
  EXPECT_THAT(Reading(File("t.tsv", "text\ttag\n\"Great\ta\ndull\tb\n5\"\tc\n") + ":text"), Refuses("line 2"));
  EXPECT_EQ(TextsOf(File("t.csv", "id,text\n1,\"Hello\nWell, yes\" \n") + ":text"), Texts{"Hello\nWell, yes"});
}

TEST_F(WholeData, AFirstRowThatMayBeAnExampleIsNeverSkipped) {
  for (const char* text :
       {"we left early\nit ran long\n", "Well, good\nSadly, thin\ngreat\nbad\ndull\n", "good,pos\nbad,neg\nfine,pos\n",
        "Ann,NA\nBo,3\n", "Ann\nBo,3\nCy,4\n", "Ann,\nBo,3\nCy,4\n", "# 1 fan,1\ngood,0\nbad,1\n",
        "2020-01-01,rain\n2020-01-02,sun\n", "0,1\n0.1,0.995\n", "great\nbad\nokay\n", "Ann,cat\nBo,dog\n"}) {
    EXPECT_THAT(Reading(File("t.csv", text)), Refuses("line 1")) << text;
  }
  EXPECT_EQ(TextsOf(File("t.csv", "name\nAnn\nBo\n")), (Texts{"Ann", "Bo"}));
  EXPECT_EQ(TextsOf(File("t.csv", "People\n\nfirst name\nAnn\nBo\n") + ":first name"), (Texts{"Ann", "Bo"}));
  EXPECT_EQ(TextsOf(File("t.csv", "People\n\nAnn,3\nBo,4\n") + ":0"), (Texts{"Ann", "Bo"}));
  EXPECT_EQ(TextsOf(File("t.tsv", "text\nWell, good\nSadly, thin\n") + ":text"), (Texts{"Well, good", "Sadly, thin"}));
}

TEST_F(WholeData, WhatFirstAppearsLateIsRead) {
  std::string csv = "a,,b\n", jsonl;
  for (int i = 0; i < 1100; ++i) {
    csv += "1,,2\n";
    jsonl += "{\"a\": 1}\n";
  }
  EXPECT_EQ(ReadTensor(File("t.csv", csv + "1,7,2\n"), {.dtype = DType::kString}).shape(), Shape({1101, 3}));
  const std::shared_ptr<Table> table = OpenTable(File("t.jsonl", jsonl + "{\"b\": 2}\n"), {});
  EXPECT_THAT(table->fields(), ElementsAre("a", "b"));
  EXPECT_THAT(Reading(folder / "t.jsonl", DType::kFloat), Refuses("a, b"));
}

TEST_F(WholeData, NamesMatchInAnotherCaseWhereThatIsUnambiguous) {
  const Tensor wanted = Tensor::Of<int64_t>({1, 2});
  WriteNpz(folder / "t.npz", {{"AGE", wanted}, {"b", wanted}});
  EXPECT_THAT(ReadTensor(folder / "t.npz:age"), IsTensor(wanted));
  EXPECT_THAT(ReadTensor(File("t.csv", "ÂGE,b\n1,0\n2,0\n") + ":âge"), IsTensor(wanted));
  EXPECT_THAT(ReadTensor(File("t.jsonl", "{\"Age\": 1}\n{\"age\": 2}\n") + ":age"), IsTensor(wanted));
  EXPECT_THAT(ReadTensor(File("t.csv", "X,x\n0,1\n0,2\n") + ":x"), IsTensor(wanted));
  EXPECT_THAT(Reading(File("t.csv", "Age,AGE\n1,2\n") + ":age"), Refuses("'Age' or 'AGE'"));
  EXPECT_FALSE(OpenTable(File("t.jsonl", "{\"x\": 1}\n"), {"x", "X"})->Cell(0, "X", DType::kFloat));
}

TEST_F(WholeData, JsonKeepsPythonsNumbersAndEveryValue) {
  const Tensor odd = Tensor::Of({NAN, INFINITY, -INFINITY, 1.0F});
  EXPECT_THAT(ReadTensor("[NaN, Infinity, -Infinity, 1]"), IsTensor(odd));
  const std::string lines =
      File("t.jsonl", R"({"a": null, "s": "a \" NaN", /* " */ "x": [NaN, Infinity, -Infinity, 1]})");
  EXPECT_THAT(ReadTensor(lines + ":x").Row(0), IsTensor(odd));
  EXPECT_EQ(TextsOf(lines + ":s"), Texts{"a \" NaN"});
  EXPECT_THAT(Reading(File("t.jsonl", R"({"x": 1, "x": 2})"), DType::kFloat), Refuses("'x' twice"));
  EXPECT_THAT(ReadTensor("[9007199254740993, 1.0]", {.dtype = DType::kInt64}),
              IsTensor(Tensor::Of<int64_t>({9007199254740993, 1})));
  for (const char* list : {"[-1, 18446744073709551615]", "[9223372036854775808]", "[NaN]"}) {
    EXPECT_THAT(Reading(list, DType::kInt64), Refuses("does not fit")) << list;
  }
  EXPECT_THAT([&] { OpenTable(File("t.json", R"({"a": [1, 2], "b": [1]})"), {})->SizeOf({"a", "b"}); },
              Refuses("'b' has 1"));
}

TEST_F(WholeData, RecordsAreNeverTakenForOneString) {
  WriteRecords(folder / "shards/a-0", {"abc", "de"});
  const std::string plain = ReadFile(folder / "shards/a-0"), packed = Zlib(plain);
  EXPECT_EQ(TextsOf(File("shards/a-1", packed)), (Texts{"abc", "de"}));
  EXPECT_EQ(TextsOf(File("joined", packed + packed)).size(), 4);
  File("shards/_SUCCESS", "");
  File("shards/README.md", "Two shards");
  EXPECT_EQ(TextsOf(folder / "shards"), (Texts{"abc", "de", "abc", "de"}));

  std::string damaged = plain;
  damaged[9] ^= 1;
  for (const std::string& path : {File("cut", packed.substr(0, packed.size() - 2)), File("damaged", damaged),
                                  File("snappy.tfrecord", "\0\0\0\x20\1\2"s)}) {
    EXPECT_THAT(Reading(path), ThrowsError(Code::kDataLoss)) << path;
  }
  EXPECT_THAT(Reading(File("t.txt.zst", "\x28\xb5\x2f\xfd\1")), Refuses("zstd"));
}

TEST_F(WholeData, AnArrayFileWithMoreThanItsHeaderNamesIsRefused) {
  WriteNpy(folder / "a.npy", Tensor::Of({1.0F, 2.0F}));
  const std::string bytes = ReadFile(folder / "a.npy");
  EXPECT_THAT(Reading(File("two.npy", bytes + bytes), DType::kFloat), Refuses("several arrays"));
  EXPECT_THAT(Reading(File("long.npy", bytes + "abcd"), DType::kFloat), ThrowsError(Code::kDataLoss));
}

TEST_F(WholeData, APipeThatHoldsNoTableIsNotLeftLookingEmpty) {
  WriteNpy(folder / "a.npy", Tensor::Of({1.0F}));
  const std::string bytes = ReadFile(folder / "a.npy");
  int ends[2] = {};
  ASSERT_EQ(::pipe(ends), 0);
  const Descriptor reading(ends[0]);
  ASSERT_EQ(::write(Descriptor(ends[1]).get(), bytes.data(), bytes.size()), std::ssize(bytes));
  EXPECT_THAT([&] { OpenTable(StrCat("/dev/fd/", reading.get()), {}); }, Refuses("pipe"));
}

TEST_F(WholeData, APngKeepsItsSixteenBitsForUInt16) {
  const Tensor deep = Tensor::Of<uint16_t>({0x1234, 7}, {1, 2, 1});
  EXPECT_THAT(ReadTensor(File("deep.png", EncodePng(deep)), {.dtype = DType::kUInt16}), IsTensor(deep));
}

TEST_F(WholeData, AMisspeltFieldOfATextMessageIsNamed) {
  proto::MetaGraphDef meta;
  const std::string text =
      "graph_def { node { name: 'c'\n attr { key: 'value' value { tensor { float_value: 3 } } } } }";
  EXPECT_THAT([&] { ParseMessage(text, meta, "it"); },
              ThrowsError(Code::kInvalidArgument, AllOf(HasSubstr("line 2"), HasSubstr("float_value"))));
}

TEST_F(WholeData, BinaryStringsAreWrittenWholeOrNotAtAll) {
  const Tensor bytes = Tensor::Of<String>({"\xff\0a"s, "silence\0\0"s});
  for (const char* out : {"r.npy", "r.npz", "results"}) {
    EXPECT_THAT([&] { WriteTensors(folder / out, {"y"}, {bytes}); }, Refuses("zero byte"));
    EXPECT_FALSE(std::filesystem::exists(folder / out));
  }
  WriteNpy(folder / "inner.npy", bytes.Rows(0, 1));
  EXPECT_THAT(ReadTensor(folder / "inner.npy"), IsTensor(bytes.Rows(0, 1)));
  WriteTensors(folder / "r.tfrecord", {"y"}, {bytes});
  EXPECT_THAT(ReadTensor(folder / "r.tfrecord"), IsTensor(bytes));
  EXPECT_EQ(ToJson(bytes), R"([{"b64":"/wBh"},"silence\u0000\u0000"])");
  EXPECT_THAT(ReadTensor(ToJson(bytes)), IsTensor(bytes));
}

TEST_F(WholeData, RowsGoToTheTableThatThePathNames) {
  const auto written = [&](const std::string& name) {
    RowWriter writer(folder / name, {"y", "text"});
    writer.Add({Tensor::Of({0.1F, -2.0F}, {1, 2}), Tensor::Of<String>({"a,\"b\""})});
    writer.Add({Tensor::Of({NAN, 3.0F}, {1, 2}), Tensor::Of<String>({"=A1\t"})});
    EXPECT_FALSE(IsFile(folder / name));
    writer.Finish();
    return ReadFile(folder / name);
  };
  EXPECT_EQ(written("r.csv"), "row,y_0,y_1,text\n0,0.1,-2,\"a,\"\"b\"\"\"\n1,NaN,3,\"'=A1\t\"\n");
  EXPECT_EQ(written("r.TSV"), "row\ty_0\ty_1\ttext\n0\t0.1\t-2\t\"a,\"\"b\"\"\"\n1\tNaN\t3\t\"'=A1\t\"\n");
  written("r.jsonl");
  EXPECT_EQ(TextsOf(folder / "r.jsonl:text"), (Texts{"a,\"b\"", "=A1\t"}));
  written("r.npz");
  EXPECT_THAT(ReadTensor(folder / "r.npz:y"), IsTensor(Tensor::Of({0.1F, -2.0F, NAN, 3.0F}, {2, 2})));
  EXPECT_THAT([&] { written("r.csv.gz"); }, Refuses(".gz"));
}

TEST(Text, MalformedUtf8LosesTheLongestStartOfACharacter) {
  std::string_view text = "\xf0\x9f\x98!\xed\xa0\x80\xe2\x82\xac";
  std::vector<int32_t> codes;
  while (!text.empty()) codes.push_back(std::max(TakeUtf8(text), -1));
  EXPECT_THAT(codes, ElementsAre(-1, '!', -1, -1, -1, 0x20ac));
  EXPECT_EQ(Printable("é\x1b\n\u0085\xe2\x82", "\n"), "é\\x1b\n\\xc2\\x85\\xe2\\x82");
}

}  // namespace
}  // namespace sluice::internal
