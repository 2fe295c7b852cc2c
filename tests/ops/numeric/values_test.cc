// Small examples of the numeric ops, with the results that TensorFlow 2.19 gives.
#include <cmath>

#include "tests/ops/run_op.h"

namespace sluice::op_testing {
namespace {

constexpr float kInf = std::numeric_limits<float>::infinity(), kNan = std::numeric_limits<float>::quiet_NaN();

Tensor Z(std::initializer_list<std::complex<float>> values, const Dims& shape = {}) { return Values(values, shape); }
Tensor U(std::initializer_list<uint64_t> values) { return Tensor::Of(values); }
Tensor Bytes(std::initializer_list<uint8_t> values) { return Tensor::Of(values); }

// Numbers in [-1, 1] in no order.
Tensor Wave(const Shape& shape) {
  Tensor x = Iota(shape);
  for (float& value : x.mutable_values<float>()) value = static_cast<float>(std::sin(2.0 * value + 1));
  return x;
}

TEST(NumericValuesTest, ComplexAndSpecialFunctions) {
  ExpectExamples({
      {"Complex", {F({1, 2}), One<float>(3)}, {Z({{1, 3}, {2, 3}})}},
      {"ComplexAbs", {Z({{3, 4}, {-1, 0}})}, {F({5, 1})}},
      {"Angle", {Z({{3, 4}, {-1, 0}})}, {F({0.927295, 3.14159})}},
      {"ConjugateTranspose", {Z({{0, 1}, {2, 0}}, {1, 2}), I({1, 0})}, {Z({{0, -1}, {2, 0}}, {2, 1})}},
      {"TanhGrad", {Z({{3, 4}, {-1, 0}}), Z({{1, 0}, {0, 1}})}, {Z({{8, -24}, {0, 0}})}},
      {"Lgamma", {F({0.5, -1, 4})}, {F({0.572365, kInf, 1.79176})}},
      {"Digamma", {F({1, -0.5})}, {F({-0.577216, 0.03649})}},
      {"Erfinv", {F({-0.3, 0.9, 2})}, {F({-0.272463, 1.16309, kNan})}},
      {"Ndtri", {F({0.1, 1, -1})}, {F({-1.28155, kInf, kNan})}},
      {"BesselI1e", {F({-2, 30})}, {F({-0.215269, 0.0719163})}},
      {"Igammac", {F({2, 0}), One<float>(1)}, {F({0.735759, kNan})}},
      {"Polygamma", {One<float>(2), F({1.5})}, {F({-0.828797})}},
      {"Zeta", {One<float>(2), F({1})}, {F({1.64493})}},
      {"Betainc", {One<float>(2), One<float>(3), F({0.4})}, {F({0.5248})}},
      {"Xlog1py", {F({0, 2}), F({-1, 1})}, {F({0, 1.38629})}},
      {"EuclideanNorm", {I({3, 4, 1, 1}, {2, 2}), One(1)}, {I({5, 1})}},
      {"PopulationCount", {I({-1, 5})}, {Bytes({32, 2})}},
  });
}

TEST(NumericValuesTest, BinsAndOrder) {
  ExpectExamples({
      {"Bincount", {I({1, 1, 5, 0}), One(3), F({})}, {F({1, 2, 0})}},
      {"DenseBincount", {I({0, 0, 1, 2}, {2, 2}), One(2), Iota({2, 2})}, {F({1, 0, 0, 2}, {2, 2})}},
      {"HistogramFixedWidth", {F({-5, 0, 0.5, 1, 9}), F({0, 1}), One(2)}, {I({2, 3})}},
      {"Bucketize", {F({0, 1, 5})}, {I({0, 1, 2})}, {{"boundaries", std::vector<float>{1.0, 2.0}}}},
      {"LowerBound", {F({1, 2, 2, 3}, {1, 4}), F({2, 9}, {1, 2})}, {I({1, 4}, {1, 2})}},
      {"UpperBound", {F({1, 2, 2, 3}, {1, 4}), F({2, 9}, {1, 2})}, {I({3, 4}, {1, 2})}},
      {"NthElement", {F({5, 1, 3, 0, 9, 4}, {2, 3}), One(0)}, {F({5, 9})}, {{"reverse", true}}},
      {"UniqueWithCountsV2",
       {I({1, 2, 1, 0, 0, 0}, {2, 3}), I({1})},
       {I({1, 2, 0, 0}, {2, 2}), I({0, 1, 0}), I({2, 1})}},
      {"NearestNeighbors",
       {F({0, 0}, {1, 2}), F({3, 4, 1, 0, 0, 2}, {3, 2}), One<int64_t>(2)},
       {L({1, 2}, {1, 2}), F({1, 4}, {1, 2})}},
  });
}

TEST(NumericValuesTest, DiagonalsAndAxes) {
  ExpectExamples({
      {"MatrixDiagPartV3", {Iota({3, 3}), I({-1, 1}), One<float>(9)}, {F({9, 1, 5, 0, 4, 8, 3, 7, 9}, {3, 3})}},
      {"MatrixDiagV2", {Iota({2, 2}), I({0, 1}), One(-1), One(-1), One<float>(9)}, {F({2, 0, 9, 3}, {2, 2})}},
      {"MatrixSetDiag", {Iota({2, 3}), F({8, 9})}, {F({8, 1, 2, 3, 9, 5}, {2, 3})}},
      {"MatrixBandPart", {Iota({3, 3}), One<int64_t>(1), One<int64_t>(0)}, {F({0, 0, 0, 3, 4, 0, 0, 7, 8}, {3, 3})}},
      {"DiagPart", {Iota({2, 1, 2, 1})}, {F({0, 3}, {2, 1})}},
      {"Roll", {Iota({2, 3}), I({1, -4}), I({0, 1})}, {F({4, 5, 3, 1, 2, 0}, {2, 3})}},
      {"UnravelIndex", {I({1, 7}), I({2, 4})}, {I({0, 1, 1, 3}, {2, 2})}},
      {"DataFormatVecPermute", {I({1, 2, 3, 4})}, {I({1, 4, 2, 3})}},
      {"DataFormatDimMap", {I({-1, 1})}, {I({1, 2})}},
      {"TensorStridedSliceUpdate", {Iota({4}), I({1}), I({4}), I({2}), One<float>(9)}, {F({0, 9, 2, 9})}},
  });
}

TEST(NumericValuesTest, LinearAlgebraWithTensorFlowsSigns) {
  ExpectExamples({
      {"Cholesky", {F({4, 1, 2, 3}, {2, 2})}, {F({2, 0, 1, 1.41421}, {2, 2})}},
      {"Cholesky", {F({1, 1, 1, 1}, {2, 2})}, {F({kNan, 0, kNan, kNan}, {2, 2})}},
      {"MatrixInverse", {F({4, 1, 2, 3}, {2, 2})}, {F({0.3, -0.2, -0.1, 0.4}, {2, 2})}, {{"adjoint", true}}},
      {"MatrixTriangularSolve",
       {F({4, 1, 2, 3}, {2, 2}), F({1, 2}, {2, 1})},
       {F({0.0833333, 0.666667}, {2, 1})},
       {{"lower", false}}},
      {"MatrixSolveLs",
       {F({1, 1, 2, 2}, {2, 2}), F({1, 2}, {2, 1}), One<double>(0)},
       {F({0.5, 0.5}, {2, 1})},
       {{"fast", false}}},
      {"LogMatrixDeterminant", {F({0, 2, 3, 0}, {2, 2})}, {One<float>(-1), One<float>(1.79176)}},
      {"Lu",
       {F({1, 2, 0, 0, 1, 1, 4, 0, 1}, {3, 3})},
       {F({4, 0, 1, 0.25, 2, -0.25, 0, 0.5, 1.125}, {3, 3}), I({2, 0, 1})}},
      {"Qr",
       {F({1, 2, 3, 4, 5, 7}, {3, 2})},
       {F({-0.169031, 0.948683, -0.507092, -0.316228, -0.845154, 0}, {3, 2}),
        F({-5.91608, -8.28251, 0, 0.632455}, {2, 2})}},
      {"Svd",
       {F({1, 2, 0, 3, 4, -1}, {2, 3})},
       {F({5.54138, 0.541381}), F({-0.393398, -0.919368, -0.919368, 0.393398}, {2, 2}),
        F({-0.568722, 0.48178, -0.805624, -0.489754, 0.16591, -0.726656}, {3, 2})}},
      {"Svd",
       {Z({{0, 1}, {2, 0}, {3, 0}, {4, -1}, {0, 0}, {1, 0}}, {3, 2})},
       {Z({{5.50616, 0}, {1.29699, 0}}),
        Z({{0.282426, 0.215559},
           {-0.767155, 0.329807},
           {0.917335, 0.0941418},
           {0.254231, -0.255718},
           {0.141213, 0.0588386},
           {-0.383577, -0.159824}},
          {3, 2}),
        Z({{0.538953, 0}, {0.842336, 0}, {0.777541, 0.323975}, {-0.497496, -0.20729}}, {2, 2})}},
      {"SelfAdjointEigV2",
       {Z({{2, 0}, {9, 0}, {9, 0}, {0, 1}, {3, 0}, {9, 0}, {1, 0}, {-2, 0}, {0, 0}}, {3, 3})},
       {Z({{-1.31935, 0}, {1.87667, 0}, {4.44268, 0}}), Z({{-0.303718, 0},
                                                           {-0.863018, 0},
                                                           {0.403678, 0},
                                                           {0.357581, 0.235887},
                                                           {-0.28258, 0.265154},
                                                           {-0.335088, 0.744345},
                                                           {0.772259, 0.357581},
                                                           {-0.158716, -0.28258},
                                                           {0.241713, -0.335088}},
                                                          {3, 3})}},
      {"MatrixSquareRoot", {F({4, 1, 2, 3}, {2, 2})}, {F({1.96212, 0.273951, 0.547903, 1.68816}, {2, 2})}},
      {"MatrixLogarithm",
       {Z({{4, 0}, {0, 1}, {2, 0}, {3, 0}}, {2, 2})},
       {Z({{1.39236, -0.0746982}, {-0.0157522, 0.286114}, {0.572228, 0.0315045}, {1.10625, -0.0904505}}, {2, 2})}},
      {"TridiagonalSolve",
       {F({1, 1, 0, 0, 2, 3, 0, 4, 1}, {3, 3}), F({1, 2, 3}, {3, 1})},
       {F({-0.166667, 1, 0.666667}, {3, 1})}},
      {"Cross", {F({1, 2, 3}), F({0, 1, 0})}, {F({-3, 0, 1})}},
      {"Einsum", {Iota({2, 2})}, {One<float>(3)}, {{"equation", "ii->"}}},
      {"Einsum", {Iota({2, 1, 2}), Iota({3, 2})}, {F({1, 3, 5, 3, 13, 23}, {2, 3})}, {{"equation", "...a,...a->..."}}},
      {"Einsum",
       {Iota({2, 2, 2}), Iota({2, 2, 2})},
       {F({1, 5, 5, 41, 13, 33, 33, 85}, {2, 2, 2})},
       {{"equation", "bhd,chd->hcb"}}},
      {"Einsum", {I({1, 2})}, {I({1, 0, 0, 2}, {2, 2})}, {{"equation", "i->ii"}}},
  });
}

TEST(NumericValuesTest, FourierTransforms) {
  ExpectExamples({
      {"FFT2D", {Z({{1, 0}, {0, 2}, {3, 0}, {4, 0}}, {2, 2})}, {Z({{8, 2}, {0, -2}, {-6, 2}, {2, -2}}, {2, 2})}},
      {"IFFT", {Z({{1, 0}, {0, 2}, {3, 0}})}, {Z({{1.33333, 0.666667}, {-0.744017, -1.19936}, {0.410684, 0.532692}})}},
      {"RFFT", {Iota({6}), I({4})}, {Z({{6, 0}, {-2, 2}, {-2, 0}})}},
      {"IRFFT", {Z({{1, 1}, {0, 2}, {3, 0}}), I({5})}, {F({1.4, -1.53167, 0.100592, 1.04105, -0.00997519})}},
      {"RFFT2D", {Iota({2, 3}), I({2, 3})}, {Z({{15, 0}, {-3, 1.73205}, {-9, 0}, {0, 0}}, {2, 2})}},
  });
}

TEST(NumericValuesTest, Sequences) {
  ExpectExamples({
      {"CTCLoss",
       {Wave({3, 1, 3}), L({0, 0, 0, 1}, {2, 2}), I({0, 1}), I({3})},
       {F({1.04705}),
        F({-0.326188, 0.298747, 0.0274415, -0.00102633, -0.0125091, 0.0135354, 0.398416, -0.430426, 0.0320099},
          {3, 1, 3})}},
      {"CTCGreedyDecoder",
       {Wave({5, 1, 4}), I({5})},
       {L({0, 0, 0, 1, 0, 2, 0, 3}, {4, 2}), L({0, 2, 1, 0}), L({1, 4}), F({-4.2847}, {1, 1})},
       {{"merge_repeated", true}}},
      {"CTCBeamSearchDecoder",
       {Wave({5, 1, 4}), I({5})},
       {L({0, 0, 0, 1, 0, 2}, {3, 2}), L({0, 0, 0, 1, 0, 2, 0, 3}, {4, 2}), L({0, 2, 1}), L({0, 2, 1, 0}), L({1, 3}),
        L({1, 4}), F({-2.51861, -2.78954}, {1, 2})},
       {{"beam_width", 3}, {"top_paths", 2}}},
      {"EditDistance",
       {L({0, 0, 0, 1, 1, 0}, {3, 2}), I({1, 2, 3}), L({3, 2}), L({0, 0, 0, 1, 2, 0}, {3, 2}), I({1, 3, 3}), L({3, 2})},
       {F({0.5, kInf, 1})}},
      {"LSTMBlockCell",
       {Wave({1, 2}), Wave({1, 1}), Wave({1, 1}), Wave({3, 4}), F({1}), F({2}), F({3}), Wave({4})},
       {F({0.83756}, {1, 1}), F({0.910415}, {1, 1}), F({0.842961}, {1, 1}), F({0.965134}, {1, 1}),
        F({0.240088}, {1, 1}), F({0.721331}, {1, 1}), F({0.696182}, {1, 1})},
       {{"use_peephole", true}}},
      {"BlockLSTMV2",
       {One<int64_t>(2), Wave({2, 1, 2}), Wave({1, 1}), Wave({1, 1}), Wave({3, 4}), F({1}), F({2}), F({3}), Wave({4})},
       {F({0.689699, 0.583871}, {2, 1, 1}), F({-0.0540066, 0.101064}, {2, 1, 1}), F({0.560913, 0.341552}, {2, 1, 1}),
        F({0.643255, 0.618594}, {2, 1, 1}), F({-0.762649, 0.204686}, {2, 1, 1}), F({-0.0539541, 0.100721}, {2, 1, 1}),
        F({-0.0347063, 0.0623057}, {2, 1, 1})}},
      {"GRUBlockCell",
       {Wave({1, 1}), Wave({1, 2}), Wave({3, 4}), Wave({3, 2}), Wave({4}), Wave({2})},
       {F({0.853292, 0.363445}, {1, 2}), F({0.215142, 0.837208}, {1, 2}), F({0.707497, 0.591721}, {1, 2}),
        F({0.73632, 0.214474}, {1, 2})}},
  });
}

TEST(NumericValuesTest, Quantisation) {
  ExpectExamples({
      {"FakeQuantWithMinMaxVars",
       {F({-2, -0.26, 0, 0.3, 0.5, 2}), One<float>(-0.9), One<float>(1)},
       {F({-0.814286, -0.271429, 0, 0.271429, 0.542857, 1.08571})},
       {{"num_bits", 3}}},
      {"FakeQuantWithMinMaxVars", {F({1}), One<float>(0), One<float>(0)}, {F({0})}},
      {"FakeQuantWithMinMaxVarsPerChannelGradient",
       {F({1, 2, 3, 4}, {2, 2}), F({-2, 0, 0.5, 9}, {2, 2}), F({-1, -1}), F({1, 1})},
       {F({0, 2, 3, 0}, {2, 2}), F({1, 0}), F({0, 4})}},
      {"QuantizeAndDequantizeV3",
       {F({-1, 0.3, 0.8}), One<float>(0), One<float>(0), One(3)},
       {F({-1.06667, 0.266667, 0.8})},
       {{"range_given", false}}},
  });
}

TEST(NumericValuesTest, WindowsAndImages) {
  ExpectExamples({
      {"Conv3D",
       {Iota({1, 3, 2, 1, 2}), Iota({2, 1, 1, 2, 1})},
       {F({24, 36, 9, 11}, {1, 2, 2, 1, 1})},
       {{"strides", Dims{1, 2, 1, 1, 1}}, {"padding", "SAME"}}},
      {"AvgPool3D",
       {Iota({1, 3, 1, 2, 1})},
       {F({1.5, 4.5}, {1, 2, 1, 1, 1})},
       {{"ksize", Dims{1, 2, 1, 2, 1}}, {"strides", Dims{1, 2, 1, 2, 1}}, {"padding", "SAME"}}},
      {"MaxPool3DGrad",
       {F({7, 7}, {1, 2, 1, 1, 1}), F({7}, {1, 1, 1, 1, 1}), F({3}, {1, 1, 1, 1, 1})},
       {F({3, 3}, {1, 2, 1, 1, 1})},
       {{"ksize", Dims{1, 2, 1, 1, 1}}, {"strides", Dims{1, 1, 1, 1, 1}}, {"padding", "VALID"}}},
      {"MaxPoolWithArgmax",
       {Wave({2, 1, 3, 1})},
       {F({0.841471, -0.958924, 0.656987, -0.99999}, {2, 1, 2, 1}), L({0, 2, 0, 2}, {2, 1, 2, 1})},
       {{"ksize", Dims{1, 1, 2, 1}}, {"strides", Dims{1, 1, 2, 1}}, {"padding", "SAME"}}},
      {"FractionalMaxPool",
       {Iota({1, 5, 3, 1})},
       {F({0, 2, 6, 8, 12, 14}, {1, 3, 2, 1}), L({0, 1, 3, 5}), L({0, 1, 3})},
       {{"pooling_ratio", std::vector<float>{1.0, 1.5, 1.5, 1.0}}, {"deterministic", true}, {"seed", 3}, {"seed2", 9}}},
      {"ExtractImagePatches",
       {Iota({1, 1, 3, 1})},
       {F({0, 1, 0, 2, 1, 0}, {1, 1, 3, 2})},
       {{"ksizes", Dims{1, 1, 2, 1}}, {"strides", Dims{1, 1, 1, 1}}, {"rates", Dims{1, 1, 2, 1}}, {"padding", "SAME"}}},
      {"Dilation2D",
       {Iota({1, 2, 2, 1}), Wave({2, 1, 1})},
       {F({2.14112, 3.14112, 2.84147, 3.84147}, {1, 2, 2, 1})},
       {{"strides", Dims{1, 1, 1, 1}}, {"rates", Dims{1, 1, 1, 1}}, {"padding", "SAME"}}},
      {"ResizeBicubic", {Iota({1, 1, 3, 1}), I({1, 5})}, {F({0, 0.503602, 1.27224, 1.84785, 2.10796}, {1, 1, 5, 1})}},
      {"ResizeBicubic",
       {Iota({1, 3, 1, 1}), I({4, 1})},
       {F({-0.0522388, 0.556595, 1.44341, 2.05224}, {1, 4, 1, 1})},
       {{"half_pixel_centers", true}}},
      {"ResizeArea", {Iota({1, 2, 3, 1}), I({1, 2})}, {F({1.83333, 3.16667}, {1, 1, 2, 1})}},
      {"ScaleAndTranslate",
       {Iota({1, 1, 5, 1}), I({1, 4}), F({1, 0.6}), F({0, 0})},
       {F({0.321599, 2, 3.6784, 0}, {1, 1, 4, 1})}},
      {"ImageProjectiveTransformV3",
       {Iota({1, 1, 3, 1}), F({1, 0, 1.5, 0, 1, 0, 0, 0}, {1, 8}), I({1, 4}), One<float>(0)},
       {F({1.5, 2, 1.5, 0.5}, {1, 1, 4, 1})},
       {{"interpolation", "BILINEAR"}, {"fill_mode", "REFLECT"}}},
      {"RGBToHSV",
       {F({0.2, 0.9, 0.4, 1, 0, 0.5}, {1, 2, 3})},
       {F({0.380952, 0.777778, 0.9, 0.916667, 1, 1}, {1, 2, 3})}},
      {"HSVToRGB", {F({0.2, 0.9, 0.4, 1, 0, 0.5}, {1, 2, 3})}, {F({0.328, 0.4, 0.04, 0.5, 0.5, 0.5}, {1, 2, 3})}},
      {"AdjustHue",
       {F({0.2, 0.9, 0.4, 1, 0, 0.5}, {1, 2, 3}), One<float>(-0.3)},
       {F({0.9, 0.54, 0.2, 0, 0.3, 1}, {1, 2, 3})}},
      {"AdjustSaturation",
       {F({0.2, 0.9, 0.4, 1, 0, 0.5}, {1, 2, 3}), One<float>(0.5)},
       {F({0.55, 0.9, 0.65, 1, 0.5, 0.75}, {1, 2, 3})}},
      {"AdjustContrastv2",
       {F({0.2, 0.9, 0.4, 1, 0, 0.5}, {1, 2, 3}), One<float>(2)},
       {F({-0.2, 1.35, 0.35, 1.4, -0.45, 0.55}, {1, 2, 3})}},
      {"CombinedNonMaxSuppression",
       {F({0, 0, 1, 2, 0, 0, 1, 1.9}, {1, 2, 1, 4}), F({0.9, 0.1, 0.8, 0.7}, {1, 2, 2}), One(2), One(3),
        One<float>(0.5), One<float>(0)},
       {F({0, 0, 1, 1, 0, 0, 1, 1, 0, 0, 0, 0}, {1, 3, 4}), F({0.9, 0.7, 0}, {1, 3}), F({0, 1, 0}, {1, 3}), I({2})}},
  });
}

TEST(NumericValuesTest, SeededRandomNumbers) {
  ExpectExamples({
      {"StatelessRandomUniform", {I({3}), L({1, 2})}, {F({0.84406, 0.192045, 0.996223})}},
      {"StatelessRandomGetKeyCounter", {I({-1, 2})}, {U({17920545180917238815u}), U({0, 139143306436182141})}},
      {"StatelessRandomNormalV2", {I({3}), U({7}), U({8, 9}), One(1)}, {F({2.0748, 1.20759, -0.0299749})}},
      {"StatelessRandomUniformIntV2", {I({4}), U({7}), U({8, 9}), One(3), One(-5), One(50)}, {I({23, 0, 6, 13})}},
      {"StatelessMultinomial", {Wave({1, 4}), One(5), L({1, 2})}, {L({3, 3, 0, 3, 1}, {1, 5})}},
      {"StatelessShuffle", {Iota({5}), U({7}), U({8, 9}), One(1)}, {F({3, 2, 1, 4, 0})}},
      {"RandomGamma",
       {I({2}), F({0.5, 1, 7})},
       {F({1.03837, 0.665133, 6.16571, 0.00384614, 1.59664, 7.37441}, {2, 3})},
       {{"seed", 5}, {"seed2", 7}}},
      {"RandomPoissonV2", {I({2}), F({2, 90})}, {L({0, 90, 1, 99}, {2, 2})}, {{"seed", 5}, {"seed2", 7}}},
      {"LogUniformCandidateSampler",
       {L({2}, {1, 1})},
       {L({2, 0, 3}), F({0.374816}, {1, 1}), F({0.374816, 0.90309, 0.29073})},
       {{"range_max", 9}, {"seed", 5}, {"seed2", 7}, {"num_true", 1}, {"num_sampled", 3}, {"unique", true}}},
      {"UniformCandidateSampler",
       {L({2}, {1, 1})},
       {L({5, 6, 1}), F({0.333333}, {1, 1}), F({0.333333, 0.333333, 0.333333})},
       {{"range_max", 9}, {"seed", 5}, {"seed2", 7}, {"num_true", 1}, {"num_sampled", 3}, {"unique", true}}},
      {"FixedUnigramCandidateSampler",
       {L({2}, {1, 1})},
       {L({3, 0, 2}), F({0.465175}, {1, 1}), F({0.976922, 0.261492, 0.465175})},
       {{"range_max", 4},
        {"unigrams", std::vector<float>{1.0, 5.0, 2.0, 9.0}},
        {"seed", 5},
        {"seed2", 7},
        {"num_true", 1},
        {"num_sampled", 3},
        {"unique", true}}},
      {"ComputeAccidentalHits", {L({4, 2}, {2, 1}), L({2, 7})}, {I({1}), L({0}), F({-3.40282e+38})}, {{"num_true", 1}}},
  });
}

}  // namespace
}  // namespace sluice::op_testing
