// What must hold of the numeric ops at sizes too large to spell out, through their builders, and what they refuse.
#include <numbers>

#include "sluice/gradients.h"
#include "sluice/ops.h"
#include "tests/ops/run_op.h"

namespace sluice::op_testing {
namespace {

Output Random(const Scope& s, const Shape& shape, DType dtype = DType::kFloat) {
  static uint32_t seed = 0;
  return s.Resolve(RandomTensor(dtype, shape, ++seed));
}

void ExpectSame(Output a, Output b, double tolerance = 1e-4) {
  EXPECT_THAT(Evaluate(a), IsTensor(Evaluate(b), tolerance));
}

TEST(NumericPropertiesTest, FactorsMultiplyBack) {
  for (const DType dtype : {DType::kFloat, DType::kDouble, DType::kComplex128}) {
    const Scope s;
    const auto times = [&](Output a, Output b) { return ops::BatchMatMul(s, a, b); };
    const auto times_adjoint = [&](Output a, Output b) { return ops::BatchMatMul(s, a, b, {.adj_y = true}); };
    for (const Shape& shape : {Shape{3, 40, 17}, Shape{3, 17, 40}}) {
      const Output a = Random(s, shape, dtype);
      const auto [q, r] = ops::Qr(s, a, true);
      const auto [values, u, v] = ops::Svd(s, a);
      ExpectSame(times(q, r), a);
      ExpectSame(times_adjoint(times(u, ops::MatrixDiag(s, values)), v), a);
    }
    const Output a = Random(s, {2, 40, 50}, dtype), gram = times_adjoint(a, a), b = Random(s, {2, 40, 3}, dtype);
    const Output lower = ops::Cholesky(s, gram), root = ops::MatrixSquareRoot(s, gram);
    const auto [values, vectors] = ops::SelfAdjointEig(s, gram);
    ExpectSame(times_adjoint(lower, lower), gram);
    ExpectSame(times(root, root), gram);
    ExpectSame(times(gram, vectors), times(vectors, ops::MatrixDiag(s, values)));
    ExpectSame(times(gram, ops::MatrixSolve(s, gram, b)), b);
    ExpectSame(times(gram, ops::MatrixSolve(s, gram, a)), a);
    const Output pivoting = Random(s, {2, 77, 77}, dtype), sides = Random(s, {2, 77, 50}, dtype);
    ExpectSame(times(pivoting, ops::MatrixSolve(s, pivoting, sides)), sides, 1e-3);
    ExpectSame(times(ops::MatrixInverse(s, gram), b), ops::MatrixSolve(s, gram, b));
    ExpectSame(times(a, ops::MatrixSolveLs(s, a, b)), b);
  }
}

TEST(NumericPropertiesTest, SingularVectorsOfALowRankMatrixAreOrthonormal) {
  for (const auto& [dtype, tolerance] : {std::pair{DType::kFloat, 2e-4}, {DType::kDouble, 1e-11}}) {
    for (const auto [rows, rank, cols] : {std::array<int64_t, 3>{90, 3, 70}, {40, 1, 130}, {64, 0, 64}, {5, 2, 5}}) {
      const Scope s;
      const Output a = ops::MatMul(s, Random(s, {rows, rank}, dtype), Random(s, {rank, cols}, dtype));
      const auto [values, u, v] = ops::Svd(s, a);
      const Output identity = ops::MatrixDiag(s, ops::OnesLike(s, values));
      ExpectSame(ops::MatMul(s, u * values, v, {.transpose_b = true}), a, tolerance);
      ExpectSame(ops::MatMul(s, u, u, {.transpose_a = true}), identity, tolerance);
      ExpectSame(ops::MatMul(s, v, v, {.transpose_a = true}), identity, tolerance);
    }
  }
}

TEST(NumericPropertiesTest, EinsumReadsAttentionsOperandsWhereTheyLie) {
  const Scope s;
  const Output q = Random(s, {2, 50, 4, 40}), k = Random(s, {2, 70, 4, 40}), w = Random(s, {4, 40, 33});
  const auto by_head = [&](Output x) { return ops::Transpose(s, x, {0, 2, 1, 3}); };
  const Output scores = ops::Einsum(s, "aecd,abcd->acbe", {k, q});
  ExpectSame(scores, ops::BatchMatMul(s, by_head(q), by_head(k), {.adj_y = true}));
  ExpectSame(by_head(ops::Einsum(s, "acbe,aecd->abcd", {scores, k})), ops::BatchMatMul(s, scores, by_head(k)));
  ExpectSame(ops::Einsum(s, "abcd,cde->abe", {q, w}),
             ops::BatchMatMul(s, ops::Reshape(s, q, {2, 50, 160}), ops::Reshape(s, w, {160, 33})));
}

// 19 lines fill some vectors and leave some over, and one line fills none.
TEST(NumericPropertiesTest, AFourierTransformIsAProductWithRootsOfUnity) {
  for (const int64_t length : {3, 64, 105, 211}) {
    Tensor roots(DType::kComplex128, {length, length});
    for (int64_t i = 0; std::complex<double> & root : roots.mutable_values<std::complex<double>>()) {
      root = std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(i / length * i % length) / length);
      ++i;
    }
    for (const auto& [dtype, tolerance] : {std::pair{DType::kComplex64, 1e-4}, {DType::kComplex128, 1e-11}}) {
      for (const int64_t lines : {1, 19}) {
        const Scope s;
        const Output z = Random(s, {lines, length}, dtype);
        ExpectSame(ops::FFT(s, z), ops::MatMul(s, z, roots.Cast(dtype)), tolerance);
      }
    }
  }
}

TEST(NumericPropertiesTest, FourierTransformsOfAnyLengthComeBack) {
  for (const int64_t length : {1, 2, 400, 1009}) {
    const Scope s;
    const Output x = Random(s, {9, length}), z = ops::Cast(s, x, DType::kComplex64), half = ops::RFFT(s, x, {length});
    ExpectSame(ops::IRFFT(s, half, {length}), x);
    ExpectSame(ops::IFFT(s, ops::FFT(s, z, 2), 2), z);
    ExpectSame(ops::Slice(s, ops::FFT(s, z), Dims{0, 0}, Dims{9, length / 2 + 1}), half);
    // The first term sums the input, and the second turns it once around the circle.
    const Output turn =
        ops::Cast(s, ops::Range(s, 0, length), DType::kFloat) * (-2 * M_PI / static_cast<double>(length));
    ExpectSame(ops::Gather(s, half, 1 % length, 1), ops::Sum(s, z * ops::Exp(s, ops::Complex(s, 0.0, turn)), 1));
  }
}

TEST(NumericPropertiesTest, AVolumeOneSliceDeepIsAnImage) {
  const Scope s;
  const Output x = Random(s, {2, 9, 8, 5}), filter = Random(s, {3, 3, 5, 7}), volume = ops::ExpandDims(s, x, 2);
  const auto flat = [&](Output y) { return ops::Squeeze(s, y, {2}); };
  constexpr ops::Padding kSame = ops::Padding::kSame;
  ExpectSame(flat(ops::Conv3D(s, volume, ops::ExpandDims(s, filter, 1), {{2, 1, 1}, kSame})),
             ops::Conv2D(s, x, filter, {{2, 1}, kSame}));
  ExpectSame(flat(ops::MaxPool3D(s, volume, {{3, 1, 2}})), ops::MaxPool(s, x, {{3, 2}}));
  ExpectSame(flat(ops::AvgPool3D(s, volume, {.window = {2, 1, 3}, .padding = kSame})),
             ops::AvgPool(s, x, {.window = {2, 3}, .padding = kSame}));
  ExpectSame(ops::BatchMatMul(s, ops::ExtractImagePatches(s, x, {3, 3}), ops::Reshape(s, filter, {45, 7})),
             ops::Conv2D(s, x, filter));
  ExpectSame(ops::Dilation2D(s, x, ops::Zeros(s, {2, 2, 5}), {{2, 2}}), ops::MaxPool(s, x));
}

TEST(NumericPropertiesTest, ChannelsMayComeFirstInAVolume) {
  const Scope s;
  const Output x = Random(s, {2, 4, 3, 5, 2}), filter = Random(s, {2, 2, 2, 2, 3});
  const auto first = [&](Output volume) { return ops::Transpose(s, volume, {0, 4, 1, 2, 3}); };
  Attrs attrs = {{"strides", Dims{1, 1, 2, 1, 2}}, {"padding", "VALID"}, {"data_format", "NCDHW"}};
  const auto expect_same = [&](Output moved, Output plain) {
    ExpectSame(moved, first(plain));
    ExpectSame(Gradients(s, {moved * moved}, {x})[0], Gradients(s, {plain * plain}, {x})[0]);
  };
  expect_same(s.Apply("Conv3D", {first(x), filter}, attrs), ops::Conv3D(s, x, filter, {{2, 1, 2}}));
  attrs.Set("ksize", Dims{1, 1, 2, 1, 2});
  expect_same(s.Apply("MaxPool3D", {first(x)}, attrs), ops::MaxPool3D(s, x, {{2, 1, 2}}));
  expect_same(s.Apply("AvgPool3D", {first(x)}, attrs), ops::AvgPool3D(s, x, {{2, 1, 2}}));
}

TEST(NumericPropertiesTest, SixteenBitFloatsComputeAsFloatsDo) {
  for (const DType dtype : {DType::kHalf, DType::kBFloat16}) {
    const Scope s;
    const auto compute = [&](Output x) {
      const Output volume = ops::Reshape(s, x, {1, 1, 3, 3, 1});
      return ops::Outputs{ops::Einsum(s, "ab,cb->ac", {x, x}),
                          ops::Lgamma(s, x),
                          ops::Qr(s, x).r,
                          ops::RGBToHSV(s, x),
                          ops::AvgPool3D(s, volume, {{1, 2, 2}}),
                          ops::NthElement(s, x, 1),
                          ops::EuclideanNorm(s, x)};
    };
    const Output x = Random(s, {3, 3}, dtype);
    const ops::Outputs narrow = compute(x), wide = compute(ops::Cast(s, x, DType::kFloat));
    for (size_t i = 0; i < narrow.size(); ++i) ExpectSame(narrow[i], ops::Cast(s, wide[i], dtype), 1e-2);
  }
}

TEST(NumericPropertiesTest, BuildersNameTheirOpsInputsAndAttributes) {
  const Scope s;
  const Output images = Random(s, {1, 4, 4, 3}), logits = Random(s, {6, 2, 3}), row = s.Resolve(F({1, 2, 4}, {1, 3}));
  const Output spectrogram = ops::AudioSpectrogram(s, Random(s, {640, 1}), 256, 128, true);
  const ops::SparseTensor greedy = ops::CTCGreedyDecoder(s, logits, {6, 4}),
                          beam = ops::CTCBeamSearchDecoder(s, logits, {6, 4});
  const Output state = Random(s, {2, 5}), boxes = Random(s, {1, 6, 1, 4});
  const std::vector<std::pair<Output, Shape>> shapes = {
      {ops::Mfcc(s, spectrogram, 16000, {.coefficients = 7}), {1, 4, 7}},
      {ops::EditDistance(s, greedy, beam), {2}},
      {ops::BlockLSTM(s, 6, logits, state, state, Random(s, {8, 20}), Random(s, {20})).outputs, {6, 2, 5}},
      {ops::ResizeArea(s, ops::ResizeBicubic(s, images, {9, 9}), {2, 3}), {1, 2, 3, 3}},
      {ops::AdjustContrast(s, ops::AdjustSaturation(s, ops::AdjustHue(s, images, 0.1), 2), 2), {1, 4, 4, 3}},
      {ops::CombinedNonMaxSuppression(s, boxes, Random(s, {1, 6, 2}), 3, 5).classes, {1, 5}},
      {ops::Bincount(s, ops::Bucketize(s, row, {1.5}), 4), {4}},
      {ops::HistogramFixedWidth(s, row, {0.0, 5.0}, 2), {2}},
      {ops::LowerBound(s, row, row) + ops::UpperBound(s, row, row), {1, 3}},
      {ops::MatrixSetDiag(s, ops::MatrixBandPart(s, state, 1, -1), ops::MatrixDiagPart(s, ops::Roll(s, state, 1, 0))),
       {2, 5}},
      {ops::Lu(s, Random(s, {3, 3})).rows, {3}},
      {ops::RandomGamma(s, {2}, row), {2, 1, 3}},
      {ops::RandomPoisson(s, {2}, 4.0), {2}},
      {ops::StatelessRandomUniform(s, {2}, {1, 2}) + ops::StatelessRandomNormal(s, {2}, {1, 2}), {2}},
      {ops::LogUniformCandidateSampler(s, L({1, 2}, {1, 2}), 3, 9).classes, {3}},
  };
  for (const auto& [output, shape] : shapes) EXPECT_EQ(Evaluate(output).shape(), shape) << output.op().type();
}

TEST(NumericPropertiesTest, CodesComeBackToTheirValues) {
  const Scope s;
  const Output x = Random(s, {50, 2}), colors = ops::Abs(s, Random(s, {4, 4, 3}));
  for (const char* mode : {"MIN_COMBINED", "MIN_FIRST", "SCALED"}) {
    const Operation codes = s.Add("QuantizeV2", {x, -1.0, 1.3}, {{"T", DType::kQInt8}, {"mode", mode}});
    ExpectSame(s.Apply("Dequantize", codes.outputs(), {{"mode", mode}}), x, 1.0 / 120);
  }
  ExpectSame(ops::DecodeWav(s, ops::EncodeWav(s, x, 8000)).audio, x);
  ExpectSame(ops::HSVToRGB(s, ops::RGBToHSV(s, colors)), colors);
  const Output grey = ops::Fill(s, {8, 16, 3}, One<uint8_t>(90)), jpeg = ops::EncodeJpeg(s, grey);
  ExpectSame(ops::DecodeImage(s, jpeg), grey);
  ExpectSame(s.Apply("ExtractJpegShape", {jpeg}), ops::Shape(s, grey));
  ExpectSame(s.Apply("DecodeAndCropJpeg", {jpeg, Dims{1, 2, 3, 4}}), ops::Slice(s, grey, {1, 2, 0}, {3, 4, 3}));
}

TEST(NumericPropertiesTest, AGeneratorMovesItsCounterOn) {
  const Scope s;
  const Output state = s.Apply("VarHandleOp", {}, {{"dtype", DType::kInt64}, {"shape", Shape{3}}});
  const Output old = s.Apply("RngReadAndSkip", {state, 1, 2});
  Session session(s.graph());
  session.Run({}, {}, {s.Add("AssignVariableOp", {state, L({-12, 5, 7})})});
  EXPECT_THAT(session.Run({}, {old})[0], IsTensor(L({-12, 5, 7})));
  EXPECT_THAT(session.Run({}, {old})[0], IsTensor(L({500, 6, 7})));
}

TEST(NumericPropertiesTest, BadInputIsRefusedWithItsCause) {
  const Tensor ones = F({1, 1, 1, 1}, {2, 2}), logits = Iota({2, 1, 3}), image = Iota({1, 2, 2, 1});
  const Attrs window = {{"ksize", Dims{1, 1, 1, 1}}, {"strides", Dims{1, 1, 1, 1}}, {"padding", "VALID"}};
  ExpectRefusals({
      {"MatrixInverse", {ones}, "not invertible"},
      {"MatrixSolveLs", {F({0, 0}, {2, 1}), ones, One(0.0)}, "rank deficient"},
      {"Cholesky", {Iota({2, 3})}, "must be square"},
      {"MatrixDiagPartV3", {ones, One(2), One(0.f)}, "no diagonal 2"},
      {"MatrixDiagV3", {F({1}), One(0), One(3), One(3), One(0.f)}, "don't fit"},
      {"Einsum", {ones, Iota({3, 2})}, "'b' has both size 2 and 3", {{"equation", "ab,bc->ac"}}},
      {"Einsum", {ones}, "no input", {{"equation", "ab->c"}}},
      {"RFFT", {Iota({3}), I({8})}, "at least [8]"},
      {"Bincount", {I({0, -1}), One(2), F({})}, "input[1] = -1"},
      {"NthElement", {ones, One(2)}, "below the last dimension"},
      {"UnravelIndex", {One(8), I({2, 4})}, "not in [0, 8)"},
      {"CTCLoss", {logits, L({5, 0}, {1, 2}), I({0}), I({2})}, "outside the batch"},
      {"CTCLoss", {logits, L({0, 0, 0, 1}, {2, 2}), I({0, 1}), I({1})}, "ignore_longer_outputs_than_inputs"},
      {"EditDistance",
       {L({4, 0}, {1, 2}), I({1}), L({2, 1}), L({0, 0}, {1, 2}), I({1}), L({2, 1})},
       "outside the shape"},
      {"MaxPoolGradWithArgmax", {image, image, L({0, 1, 2, 4}, {1, 2, 2, 1})}, "= 4 is not in [0, 4)", window},
      {"FractionalAvgPoolGrad", {L({1, 2, 2, 1}), image, L({0, 2, 3}), L({0, 1, 2})}, "don't rise"},
      {"StatelessRandomUniform", {I({1}), I({1, 2, 3})}, "'seed' must have shape [2]"},
      {"UniformCandidateSampler",
       {L({0}, {1, 1})},
       "can't draw 3 different classes from 2",
       {{"num_true", 1}, {"num_sampled", 3}, {"unique", true}, {"range_max", 2}}},
  });
}

}  // namespace
}  // namespace sluice::op_testing
