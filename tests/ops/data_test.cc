// Strings, parsing, tables, sparse tensors, audio and images.
#include <cmath>
#include <fstream>
#include <numbers>

#include "sluice/ops/image.h"
#include "sluice/ops/strings.h"
#include "tests/ops/run_op.h"
#include "tests/support/each_target.h"
#include "tests/support/on_gpu.h"

namespace sluice::op_testing {
namespace {

using namespace std::string_literals;

TEST(StringsTest, Examples) {
  const Tensor letters = S({"a", "b", "c", "d"}, {2, 2});
  ExpectExamples({
      {"AsString", {F({1.5, -20})}, {S({"001.50", "-20.00"})}, {{"precision", 2}, {"width", 6}, {"fill", "0"}}},
      {"AsString", {B({true})}, {S({"true"})}},
      {"StringToNumber", {S({" 1e3 ", "+2", "1e60"})}, {F({1000, 2, INFINITY})}},
      {"StringToHashBucketFast", {S({"", "a", "sluice"})}, {L({377723, 291400, 715537})}, {{"num_buckets", 1000003}}},
      {"StringLength", {S({"\xc3\xa9t\xc3\xa9"})}, {I({3})}, {{"unit", "UTF8_CHAR"}}},
      {"StringUpper", {S({"az{"})}, {S({"AZ{"})}},
      {"StringStrip", {S({" a b\n", " "})}, {S({"a b", ""})}},
      {"StaticRegexFullMatch", {S({"s3://a", "/s3://"})}, {B({true, false})}, {{"pattern", "^s3://.*"}}},
      {"RegexReplace", {S({"ab ab"}), One("(a)b"), One("\\1")}, {S({"a a"})}},
      {"StaticRegexReplace", {S({"aa"})}, {S({"ba"})}, {{"pattern", "a"}, {"rewrite", "b"}, {"replace_global", false}}},
      {"EncodeBase64", {S({"a", "\xff\xfe"})}, {S({"YQ==", "__4="})}, {{"pad", true}}},
      {"DecodeBase64", {S({"YQ==", "__4"})}, {S({"a", "\xff\xfe"})}},
      {"StringJoin", {S({"a", "b"}), One("c")}, {S({"a-c", "b-c"})}, {{"separator", "-"}}},
      {"ReduceJoin", {letters, I({0, 1})}, {One("acbd")}},
      {"ReduceJoin", {letters, One(-1)}, {S({"a,b", "c,d"})}, {{"separator", ","}}},
      {"StringSplit", {S({"a, b", ""}), One(", ")}, {L({0, 0, 0, 1}, {2, 2}), S({"a", "b"}), L({2, 2})}},
      {"StringSplitV2",
       {S({" a b c"}), One("")},
       {L({0, 0, 0, 1}, {2, 2}), S({"a", "b c"}), L({1, 2})},
       {{"maxsplit", 1}}},
      {"StringSplitV2", {S({"a,b"}), One(",")}, {L({0, 0}, {1, 2}), S({"a,b"}), L({1, 1})}, {{"maxsplit", 0}}},
      {"DecodeRaw", {S({"\0\0\1\2"s})}, {I({258}, {1, 1})}, {{"out_type", DType::kInt32}, {"little_endian", false}}},
  });
  ExpectRefusals({
      {"AsString", {I({1})}, "'fill'", {{"fill", "n"}}},
      {"StringToNumber", {S({"99999999999"})}, "int32", {{"out_type", DType::kInt32}}},
      {"RegexFullMatch", {letters, One("[a")}, "isn't a regular expression"},
      {"DecodeBase64", {S({"a+b/"})}, "'+'"},
      {"ReduceJoin", {letters, I({0, -2})}, "twice"},
      {"DecodeRaw", {S({"a", "bc"})}, "equally long", {{"out_type", DType::kUInt8}}},
  });
}

std::string Field(int number, const std::string& bytes) {
  return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())} + bytes;
}
std::string Entry(const std::string& name, int kind, const std::string& list) {
  return Field(1, Field(1, name) + Field(2, Field(kind, list)));
}

// "n" is a dense int64 of this shape, and "w" a sparse string.
Attrs ExampleAttrs(const PartialShape& shape) {
  return {{"Nsparse", 1},
          {"Ndense", 1},
          {"sparse_types", std::vector{DType::kString}},
          {"dense_shapes", std::vector{shape}}};
}

TEST(ParsingTest, ParsesExamples) {
  const std::string full =
      Field(1, Entry("n", 3, Field(1, "\x01\xac\x02")) + Entry("w", 1, Field(1, "hi") + Field(1, "yo")));
  const std::string unpacked = Field(1, Entry("n", 3, "\x08\x05"));
  const auto inputs = [](const Tensor& examples, const Tensor& fallback) {
    return Tensors{examples, S({}), One("w"), One("n"), fallback};
  };
  const Tensor indices = L({0, 0, 0, 1}, {2, 2}), words = S({"hi", "yo"}), shape = L({2, 2});
  ExpectExamples({
      {"ParseExample",
       inputs(S({full, ""}), L({8, 9})),
       {indices, words, shape, L({1, 300, 8, 9}, {2, 2})},
       ExampleAttrs({2})},
      {"ParseExample",
       inputs(S({full, unpacked}), L({-1})),
       {indices, words, shape, L({1, 300, 5, -1}, {2, 2})},
       ExampleAttrs({-1})},
      {"ParseExampleV2",
       {S({"", full}), S({}), S({}), S({}), S({"w"})},
       {words, I({0, 0, 2})},
       {{"num_sparse", 0},
        {"sparse_types", Dims()},
        {"dense_shapes", Dims()},
        {"ragged_value_types", std::vector{DType::kString}},
        {"ragged_split_types", std::vector{DType::kInt32}}}},
      {"ParseSingleExample",
       {One(String(full))},
       {L({0, 1}, {2, 1}), words, L({2})},
       {{"num_sparse", 1},
        {"sparse_keys", std::vector{"w"s}},
        {"dense_keys", Dims()},
        {"sparse_types", std::vector{DType::kString}},
        {"dense_shapes", Dims()}}},
  });
  ExpectRefusals({
      {"ParseExample", inputs(S({full, ""}), L({})), "example 1 lacks the feature 'n'", ExampleAttrs({2})},
      {"ParseExample", inputs(S({unpacked}), L({})), "1 values for 'n'", ExampleAttrs({2})},
      {"ParseExample", inputs(S({full}), F({})), "must hold float32", ExampleAttrs({2})},
  });
  for (size_t length = 1; length < full.size(); ++length) {
    ExpectRefusals(
        {{"ParseExample", inputs(S({full.substr(0, length)}), L({})), "isn't a serialized", ExampleAttrs({2})}});
  }
}

TEST(LookupTest, BothGenerationsFindWhatTheyWereGiven) {
  for (const std::string version : {"", "V2"}) {
    const Scope s;
    const Output table =
        s.Apply("HashTable" + version, {}, {{"key_dtype", DType::kString}, {"value_dtype", DType::kInt64}});
    const Output found = s.Apply("LookupTableFind" + version, {table, S({"b", "?"}), One(int64_t{-1})});
    Session session(s.graph());
    const auto fill = [&](const Tensor& keys, const Tensor& values) {
      session.Run({}, {}, {s.Add("InitializeTable" + version, {table, keys, values})});
    };
    EXPECT_THAT([&] { session.Run({}, {found}); },
                ThrowsError(Code::kFailedPrecondition, HasSubstr("not initialized")));
    EXPECT_THAT([&] { fill(S({"a", "a"}), L({1, 2})); },
                ThrowsError(Code::kFailedPrecondition, HasSubstr("two values")));
    EXPECT_THAT([&] { fill(L({1}), L({1})); }, ThrowsError(Code::kInvalidArgument, HasSubstr("maps string to int64")));
    fill(S({"a", "b"}), L({1, 2}));
    fill(S({"a", "b"}), L({1, 2}));
    EXPECT_THAT([&] { fill(S({"c"}), L({3})); }, ThrowsError(Code::kFailedPrecondition, HasSubstr("already")));
    EXPECT_THAT(session.Run({}, {found, s.Apply("LookupTableSize" + version, {table})}),
                ElementsAre(IsTensor(L({2, -1})), IsTensor(One(int64_t{2}))));
  }
}

TEST(LookupTest, ReadsAVocabularyFile) {
  const ScratchFolder folder;
  std::ofstream(folder / "words") << "the\t9\r\ncat\tx\n";
  const Scope s;
  const Output table = s.Apply("HashTableV2", {}, {{"key_dtype", DType::kString}, {"value_dtype", DType::kInt64}});
  Session session(s.graph());
  const auto read = [&](int value_index) {
    session.Run({}, {},
                {s.Add("InitializeTableFromTextFileV2", {table, folder / "words"},
                       {{"key_index", 0}, {"value_index", value_index}})});
  };
  EXPECT_THAT([&] { read(1); }, ThrowsError(Code::kInvalidArgument, AllOf(HasSubstr("line 2"), HasSubstr("'x'"))));
  read(-1);
  EXPECT_THAT(session.Run({}, {s.Apply("LookupTableFindV2", {table, S({"cat", "the"}), L({7, 7})})})[0],
              IsTensor(L({1, 0})));
}

TEST(SparseTest, Examples) {
  const Tensor unordered = L({2, 0, 0, 1}, {2, 2}), shape = L({3, 2});
  ExpectExamples({
      {"SparseToDense",
       {unordered, shape, F({5, 6}), One(0.f)},
       {F({0, 6, 0, 0, 5, 0}, {3, 2})},
       {{"validate_indices", false}}},
      {"SparseToDense", {One(1), I({2}), One("a"), One("")}, {S({"", "a"})}},
      {"SparseReshape", {unordered, shape, L({-1, 3})}, {L({1, 1, 0, 1}, {2, 2}), L({2, 3})}},
      {"SparseFillEmptyRows",
       {unordered, F({5, 6}), shape, One(9.f)},
       {L({0, 1, 1, 0, 2, 0}, {3, 2}), F({6, 9, 5}), B({false, true, false}), L({2, 0})}},
  });
  ExpectRefusals({
      {"SparseToDense", {unordered, shape, F({5, 6}), One(0.f)}, "out of order"},
      {"SparseToDense", {I({2}), I({2}), One(1), One(0)}, "outside"},
      {"SparseReshape", {unordered, shape, L({-1, 4})}, "can't reshape"},
      {"SparseFillEmptyRows", {unordered, F({5, 6}), L({2, 2}), One(9.f)}, "indices[0,0] = 2"},
  });
}

TEST(AudioTest, Examples) {
  const std::string wav =
      "RIFF\x28\0\0\0WAVEfmt \x10\0\0\0\1\0\1\0\x40\x1f\0\0\x80\x3e\0\0\2\0\x10\0data\4\0\0\0\0\x40\0\x80"s;
  Tensor powers = Iota({1, 1, 66}).View(1, {1, 1, 65});
  ExpectExamples({
      {"DecodeWav",
       {One(String(wav))},
       {F({0.5, 0.5, -1, -1, 0, 0}, {3, 2}), One(8000)},
       {{"desired_channels", 2}, {"desired_samples", 3}}},
      {"AudioSpectrogram",
       {F({1, 1, 1, 1, 1}, {5, 1})},
       {F({2, 1, 0, 2, 1, 0}, {1, 2, 3})},
       {{"window_size", 4}, {"stride", 1}}},
      // TensorFlow 2.19's numbers.
      {"Mfcc",
       {powers, One(16000)},
       {F({8.950236, -2.4029877, -0.13595018}, {1, 1, 3})},
       {{"filterbank_channel_count", 8}, {"dct_coefficient_count", 3}}},
  });
  ExpectRefusals({{"Mfcc", {powers, One(4000)}, "frequency limits"},
                  {"AudioSpectrogram", {Iota({5, 1})}, "'stride'", {{"window_size", 4}, {"stride", 0}}}});
  for (size_t length = 0; length < wav.size(); ++length)
    ExpectRefusals({{"DecodeWav", {One(String(wav.substr(0, length)))}, "WAV"}});
}

class SpectrogramTest : public EachTarget {};
SLUICE_FOR_EACH_TARGET(SpectrogramTest);

TEST_P(SpectrogramTest, MatchesThePlainTransform) {
  constexpr double kTurn = 2 * std::numbers::pi;
  const Tensor sound = RandomTensor(DType::kFloat, {70, 2});
  for (const int window : {2, 3, 27}) {
    const Tensor found = RunOp("AudioSpectrogram", {sound}, {{"window_size", window}, {"stride", 4}});
    const int64_t slices = found.dim(1), bins = found.dim(2);
    for (int64_t i = 0; i < found.size(); ++i) {
      std::complex<double> sum = 0;
      for (int t = 0; t < window; ++t) {
        const double sample = sound.values<float>()[(i / bins % slices * 4 + t) * 2 + i / bins / slices];
        sum += sample * (0.5 - 0.5 * std::cos(kTurn * t / window)) *
               std::polar(1.0, kTurn * t * (i % bins) / (2 * bins - 2));
      }
      ASSERT_NEAR(found.values<float>()[i], std::abs(sum), 1e-5) << window << " at " << i;
    }
  }
}

TEST(ImageTest, ResizingCornerToCornerIsCroppingTheWholeImage) {
  for (const int64_t channels : {1, 3, 11}) {
    const Tensor images = RandomTensor(DType::kFloat, {2, 9, 17, channels}), size = I({65, 129});
    EXPECT_THAT(RunOp("ResizeBilinear", {images, size}, {{"align_corners", true}}),
                IsTensor(RunOp("CropAndResize", {images, F({0, 0, 1, 1, 0, 0, 1, 1}, {2, 4}), I({0, 1}), size})));
  }
}

TEST(ImageTest, Examples) {
  const Tensor row = F({0, 4}, {1, 1, 2, 1}), square = Iota({1, 2, 2, 1});
  const Tensor boxes = F({0, 0, 1, 1, 1, 1, 0, 0.5, 5, 5, 6, 6}, {3, 4}), scores = F({0.9, 0.8, 0.1});
  ExpectExamples({
      {"ResizeBilinear", {row, I({1, 4})}, {F({0, 2, 4, 4}, {1, 1, 4, 1})}},
      {"ResizeBilinear", {row, I({1, 4})}, {F({0, 1, 3, 4}, {1, 1, 4, 1})}, {{"half_pixel_centers", true}}},
      {"ResizeBilinear", {row.Cast(DType::kUInt8), I({1, 3})}, {F({0, 2, 4}, {1, 1, 3, 1})}, {{"align_corners", true}}},
      {"ResizeNearestNeighbor", {row, I({1, 3})}, {F({0, 0, 4}, {1, 1, 3, 1})}},
      {"CropAndResize",
       {square, F({0.5, 1, 0.5, -1}, {1, 4}), I({0}), I({1, 3})},
       {F({2, 1, 7}, {1, 1, 3, 1})},
       {{"extrapolation_value", 7}}},
      {"CropAndResize", {square, F({NAN, 0, 1, 1}, {1, 4}), I({0}), I({1, 1})}, {F({0}, {1, 1, 1, 1})}},
      {"NonMaxSuppressionV2", {boxes, scores, One(5), One(0.4f)}, {I({0, 2})}},
      {"NonMaxSuppressionV4",
       {boxes, scores, One(3), One(0.5f), One(0.2f)},
       {I({0, 1, 0}), One(2)},
       {{"pad_to_max_output_size", true}}},
      {"NonMaxSuppressionV5",
       {boxes, scores, One(2), One(0.4f), One(0.f), One(0.5f)},
       {I({0, 1}), F({0.9, 0.8f * std::exp(-0.25f)}), One(2)}},
  });
  ExpectRefusals({
      {"ResizeBilinear", {row, I({0, 4})}, "positive"},
      {"ResizeNearestNeighbor", {Iota({1, 0, 2, 1}), I({1, 4})}, "no pixels"},
      {"CropAndResize", {square, Iota({1, 4}), I({1}), I({1, 1})}, BadIndex("box_ind[0] = 1", 1, 1)},
      {"NonMaxSuppressionV2", {boxes, F({1}), One(5), One(0.4f)}, "[1,4]"},
  });
}

TEST(ImageTest, EveryDecoderReadsAPng) {
  const Scope s;
  const Tensor pixels = Iota({2, 3, 3}).Cast(DType::kUInt8), png = Evaluate(ops::EncodePng(s, pixels));
  for (const char* op : {"DecodePng", "DecodeJpeg", "DecodeBmp", "DecodeImage"})
    EXPECT_THAT(RunOp(op, {png}), IsTensor(pixels)) << op;
  EXPECT_THAT(RunOp("DecodeGif", {png}), IsTensor(pixels.Reshaped({1, 2, 3, 3})));
  EXPECT_EQ(Evaluate(ops::DecodeImage(s, png, 1)).shape(), (Shape{2, 3, 1}));
}

TEST(DataBuildersTest, TakeLiterals) {
  const Scope s;
  EXPECT_THAT(Evaluate(ops::StringJoin(s, {"n", ops::AsString(s, {1.5}, 1)}, "=")), IsTensor(S({"n=1.5"})));
  EXPECT_THAT(Evaluate(ops::NonMaxSuppression(s, F({0, 0, 1, 1, 0, 0, 1, 1}, {2, 4}), {-2.0, -1.0}, 5)),
              IsTensor(I({1})));
}

}  // namespace
}  // namespace sluice::op_testing
