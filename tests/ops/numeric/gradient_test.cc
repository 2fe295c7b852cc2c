// The gradients of the numeric ops, against finite differences.
#include "sluice/ops.h"
#include "tests/gradients/op_cases.h"

namespace sluice::op_testing {
namespace {

using ops::Outputs;
using Function = std::function<Outputs(const Scope&, const Outputs&)>;

// Checks the first derivative alone, of a function of tensors of `dtype`, in [-1, 1), with these shapes.
void ExpectSlope(std::string_view what, DType dtype, const std::vector<Shape>& shapes, const Function& f) {
  const Scope s;
  std::vector<Feed> at;
  const auto input = [&](const Shape& shape) {
    return at.emplace_back(Feed{ops::Placeholder(s, DType::kDouble, shape), X(shape)}).output;
  };
  Outputs xs, ys;
  for (const Shape& shape : shapes) {
    xs.push_back(IsComplex(dtype) ? ops::Complex(s, input(shape), input(shape)) : ops::Cast(s, input(shape), dtype));
  }
  for (const Output y : f(s, xs)) {
    ys.push_back(ops::Cast(s, y, DType::kDouble));
    if (IsComplex(y.dtype())) ys.push_back(ops::Imag(s, y));
  }
  const bool coarse = dtype == DType::kFloat;
  EXPECT_LT(GradientError(s, ys, at, {.delta = coarse ? 0x1p-8 : 1e-6}), coarse ? 2e-3 : 1e-5)
      << what << " " << ToString(dtype);
}

void ExpectSlope(std::string_view op, DType dtype, const std::vector<Shape>& shapes, const Attrs& attrs = {}) {
  ExpectSlope(op, dtype, shapes, [&](const Scope& s, const Outputs& x) { return s.Add(op, x, attrs).outputs(); });
}

TEST(NumericGradientTest, SpecialFunctions) {
  for (const char* op : {"Lgamma", "Digamma", "Erfinv", "Ndtri", "BesselI0", "BesselI1", "BesselI0e", "BesselI1e"}) {
    ExpectRightGradients({{op, {X({3}, 0.3, 0.8)}}});
  }
  ExpectRightGradients({{"Xlog1py", {X({2, 1}, 0.5, 2), X({3}, 0.5, 2)}}, {"EuclideanNorm", {X({2, 3}), One(1)}}});
  ExpectSlope("gamma and beta", DType::kDouble, {{3}, {3}}, [](const Scope& s, const Outputs& x) {
    const Output a = x[0] + 2, p = x[1] * 0.4 + 0.5;
    return Outputs{ops::Igamma(s, a, p), ops::Igammac(s, a, p), ops::Zeta(s, 2.5, p), ops::Betainc(s, 2.0, 3.0, p)};
  });
}

TEST(NumericGradientTest, ComplexNumbers) {
  constexpr DType kComplex = DType::kComplex128;
  for (const char* op :
       {"Conj", "Exp", "Log", "Sqrt", "Rsqrt", "Square", "Reciprocal", "Sin", "Tanh", "Sigmoid", "FFT2D", "IFFT"}) {
    ExpectSlope(op, kComplex, {{2, 3}});
  }
  for (const char* op : {"Mul", "RealDiv", "Pow", "MatMul"}) ExpectSlope(op, kComplex, {{2, 2}, {2, 2}});
  ExpectSlope("parts", kComplex, {{3}}, [](const Scope& s, const Outputs& z) {
    return Outputs{ops::Abs(s, z[0]), ops::Angle(s, z[0]), ops::Real(s, z[0]), ops::Prod(s, z[0])};
  });
  for (const Dims& lengths : {Dims{4}, Dims{5}, Dims{2, 3}}) {
    ExpectSlope("RFFT", DType::kDouble, {{3, 5}},
                [&](const Scope& s, const Outputs& x) { return Outputs{ops::RFFT(s, x[0], lengths)}; });
    ExpectSlope("IRFFT", kComplex, {{3, 3}},
                [&](const Scope& s, const Outputs& z) { return Outputs{ops::IRFFT(s, z[0], lengths)}; });
  }
}

TEST(NumericGradientTest, Rearrangements) {
  const Tensor band = I({-1, 1});
  ExpectRightGradients({
      {"Roll", {X({2, 3}), One(1), One(-1)}},
      {"Diag", {X({2})}},
      {"MatrixDiag", {X({2, 2})}},
      {"MatrixDiagPart", {X({2, 3})}},
      {"MatrixSetDiagV3", {X({3, 3}), X({3, 3}), band}},
      {"MatrixBandPart", {X({3, 3}), One<int64_t>(1), One<int64_t>(0)}},
      {"TensorStridedSliceUpdate", {X({4, 2}), I({1}), I({4}), I({2}), X({2})}},
      {"NthElement", {X({2, 4}), One(1)}},
      {"Cross", {X({2, 3}), X({2, 3})}},
  });
}

TEST(NumericGradientTest, Einsum) {
  const auto with = [](const char* equation, Tensors inputs) {
    return GradientCase{"Einsum", std::move(inputs), {{"equation", equation}}};
  };
  ExpectRightGradients({
      with("abc,cde->abde", {X({2, 1, 3}), X({3, 2, 2})}),
      with("aab,cd->ad", {X({2, 2, 3}), X({3, 2})}),
      with("...ab,bc->...ac", {X({2, 2, 1, 3}), X({3, 2})}),
      with("a...b,b...->a...", {X({2, 1, 3, 2}), X({2, 2, 1})}),
      with("ii->", {X({3, 3})}),
  });
  ExpectSlope("Einsum", DType::kComplex128, {{2, 3}, {3}}, Attrs{{"equation", "ab,b->a"}});
}

// What doesn't depend on the phases that a decomposition happens to choose.
Outputs SingularFactors(const Scope& s, const Outputs& a) {
  const auto [values, u, v] = ops::Svd(s, a[0]);
  return {values, ops::Abs(s, u), ops::BatchMatMul(s, u, v, {.adj_y = true})};
}

Outputs OfPositiveDefinite(const Scope& s, const Outputs& x) {
  const Output a =
      ops::BatchMatMul(s, x[0], x[0], {.adj_y = true}) + ops::MatrixDiag(s, ops::Ones(s, {3}, x[0].dtype()));
  const auto [values, vectors] = ops::SelfAdjointEig(s, a);
  return {ops::Cholesky(s, a),
          values,
          ops::Abs(s, vectors),
          ops::MatrixSquareRoot(s, a + x[0] * 0.1),
          ops::MatrixTriangularSolve(s, a, x[1]),
          ops::LogMatrixDeterminant(s, a).log_abs};
}

TEST(NumericGradientTest, LinearAlgebra) {
  for (const DType dtype : {DType::kDouble, DType::kComplex128}) {
    for (const bool adjoint : {false, true}) {
      ExpectSlope("MatrixInverse", dtype, {{2, 2, 2}}, Attrs{{"adjoint", adjoint}});
      ExpectSlope("MatrixSolve", dtype, {{3, 3}, {3, 2}}, Attrs{{"adjoint", adjoint}});
    }
    ExpectSlope("MatrixDeterminant", dtype, {{2, 3, 3}});
    ExpectSlope("TridiagonalMatMul", dtype, {{1, 3}, {1, 3}, {1, 3}, {3, 2}});
    ExpectSlope("TridiagonalSolve", dtype, {{3, 4}, {4, 2}});
    ExpectSlope("positive definite", dtype, {{3, 3}, {2, 3, 1}}, OfPositiveDefinite);
    for (const int64_t rows : {2, 3, 5}) {
      ExpectSlope("Svd", dtype, {{rows, 3}}, SingularFactors);
      ExpectSlope("Qr", dtype, {{rows, 3}});
      ExpectSlope("least squares", dtype, {{rows, 3}, {rows, 2}},
                  [](const Scope& s, const Outputs& x) { return Outputs{ops::MatrixSolveLs(s, x[0], x[1], 0.3)}; });
    }
  }
}

TEST(NumericGradientTest, Windows) {
  const Attrs volume = {{"strides", Dims{1, 2, 1, 1, 1}}, {"padding", "SAME"}},
              image = {{"strides", Dims{1, 1, 2, 1}}, {"padding", "SAME"}};
  const auto plus = [](Attrs attrs, const char* name, const Dims& value) { return attrs.Set(name, value); };
  const Dims window = {1, 2, 2, 1}, box = {1, 3, 1, 2, 1};
  ExpectRightGradients({
      {"Conv3D", {X({1, 4, 2, 2, 2}), X({3, 1, 2, 2, 1})}, volume},
      {"Conv3D", {X({1, 4, 1, 2, 4}), X({2, 1, 2, 2, 2})}, plus(volume, "dilations", {1, 2, 1, 1, 1})},  // Two groups.
      {"AvgPool3D", {X({1, 4, 1, 3, 2})}, plus(volume, "ksize", box)},
      {"MaxPool3D", {Iota({1, 4, 1, 3, 2}).Cast(DType::kDouble)}, plus(volume, "ksize", box), true},
      {"MaxPoolWithArgmax", {X({2, 3, 3, 1})}, plus(image, "ksize", window)},
      {"ExtractImagePatches", {X({1, 3, 3, 2})}, plus(plus(image, "ksizes", window), "rates", {1, 2, 1, 1})},
  });
  ExpectSlope("Dilation2D", DType::kDouble, {{1, 3, 3, 2}, {2, 2, 2}}, plus(image, "rates", {1, 1, 1, 1}));
  for (const char* op : {"FractionalMaxPool", "FractionalAvgPool"}) {
    const Attrs attrs = {{"pooling_ratio", std::vector<float>{1, 1.5, 1.5, 1}}, {"overlapping", true}, {"seed", 1}};
    ExpectSlope(op, DType::kDouble, {{1, 5, 4, 1}},
                [&](const Scope& s, const Outputs& x) { return Outputs{s.Apply(op, x, attrs)}; });
  }
}

TEST(NumericGradientTest, Images) {
  ExpectRightGradients({{"ResizeBicubic", {X({1, 3, 2, 1}), I({2, 5})}, {{"half_pixel_centers", true}}, true}});
  ExpectSlope("colour", DType::kDouble, {{6, 3}},
              [](const Scope& s, const Outputs& x) { return Outputs{ops::RGBToHSV(s, x[0] + 1)}; });
  ExpectSlope("moves", DType::kFloat, {{1, 4, 3, 1}}, [](const Scope& s, const Outputs& x) {
    return Outputs{ops::ScaleAndTranslate(s, x[0], {2, 5}, {0.5, 1.5}, {0.2, -1.0}),
                   ops::ProjectiveTransform(s, x[0], F({1, 0, 1, 0, 1, -2, 0, 0}, {1, 8}), {4, 3})};
  });
}

TEST(NumericGradientTest, Sequences) {
  ExpectSlope("CTCLoss", DType::kDouble, {{4, 2, 3}}, [](const Scope& s, const Outputs& x) {
    const ops::SparseTensor labels{s.Resolve(L({0, 0, 0, 1, 1, 0}, {3, 2})), s.Resolve(I({1, 1, 0}))};
    return Outputs{ops::CTCLoss(s, x[0], labels, {4, 2})};
  });
  const Attrs peepholes = {{"use_peephole", true}, {"cell_clip", 0.0}};
  for (const std::string_view op : {"LSTMBlockCell", "BlockLSTM", "BlockLSTMV2"}) {
    const bool steps = op != "LSTMBlockCell";
    ExpectSlope(op, DType::kFloat, {steps ? Shape{4, 2, 1} : Shape{2, 1}, {2, 2}, {2, 2}, {3, 8}, {2}, {2}, {2}, {8}},
                [&](const Scope& s, const Outputs& x) {
                  InputList inputs = x;
                  if (steps) inputs.insert(inputs.begin(), 3);
                  const Operation lstm = s.Add(op, inputs, peepholes);
                  return Outputs{lstm.output(1), lstm.output(6)};
                });
  }
  ExpectSlope("GRU", DType::kFloat, {{2, 1}, {2, 2}, {3, 4}, {3, 2}, {4}, {2}},
              [](const Scope& s, const Outputs& x) { return Outputs{s.Add("GRUBlockCell", x).output(3)}; });
}

TEST(NumericGradientTest, FakeQuantisationPassesGradientsWithinItsRangeAndToItsEnds) {
  const Scope s;
  const Outputs xs = {s.Resolve(F({-3, 0.3, 2, 5})), s.Resolve(-1.0), s.Resolve(1.0)};
  const Outputs gradients = Gradients(s, {ops::FakeQuant(s, xs[0], xs[1], xs[2])}, xs);
  EXPECT_THAT(Session(s.graph()).Run({}, gradients),
              ElementsAre(IsTensor(F({0, 1, 0, 0})), IsTensor(One(1.f)), IsTensor(One(2.f))));
}

}  // namespace
}  // namespace sluice::op_testing
