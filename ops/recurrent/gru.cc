// One step of a gated recurrent unit, and its gradient:
//   r, u = sigmoid([x, h_prev] w_ru + b_ru),  c = tanh([x, r h_prev] w_c + b_c),  h = u h_prev + (1 - u) c.
#include "ops/common/schema.h"
#include "ops/recurrent/cells.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

enum Slot : uint8_t { kX, kHPrev, kWRu, kWC, kBRu, kBC, kR, kU, kC, kDH };

// Returns the shape of the state.
PartialShape CheckedState(ShapeContext& c) {
  const PartialShape x = c.InputOfRank(kX, 2), h = c.Merge(c.InputOfRank(kHPrev, 2), {x.dim(0), -1});
  const Dim units = h.dim(1), depth = x.dim(1) + units;
  ExpectShape(c, {kWRu}, {depth, units * 2});
  ExpectShape(c, {kWC}, {depth, units});
  ExpectShape(c, {kBRu}, {units * 2});
  ExpectShape(c, {kBC}, {units});
  return h;
}

void CellShape(ShapeContext& c) {
  for (int i = 0; i < c.num_outputs(); ++i) c.set_output(i, CheckedState(c));
}

class Cell {
 public:
  explicit Cell(PrepareContext& p)
      : cells_(p.input_shape(kHPrev).dim(0), p.input_shape(kHPrev).dim(1)),
        packed_ru_(PackedAffineWeights(p, kWRu)),
        packed_c_(PackedAffineWeights(p, kWC)) {}

  void Run(KernelContext& k) const {
    float *r = MutableFloats(k.output(0)), *u = MutableFloats(k.output(1)), *c = MutableFloats(k.output(2));
    float* h = MutableFloats(k.output(3));
    if (k.output(3).size() == 0) return;
    const Cells& m = cells_;
    const Cells::Source h_prev = m.Of(Floats(k.input(kHPrev)));
    const Tensor gates = Affine(k, k.input(kX), k.input(kHPrev), k.input(kWRu), packed_ru_, k.input(kBRu));
    m.Mul(h, m.Sigmoid(r, m.Gate(Floats(gates), 0, 2)), h_prev);
    m.Sigmoid(u, m.Gate(Floats(gates), 1, 2));
    const Tensor candidate = Affine(k, k.input(kX), k.output(3), k.input(kWC), packed_c_, k.input(kBC));
    m.Tanh(c, m.Of(Floats(candidate)));
    m.Add(h, m.Mul(h, m.Sub(h, h_prev, m.Of(c)), m.Of(u)), m.Of(c));
  }

 private:
  Cells cells_;
  const float *packed_ru_, *packed_c_;
};

void GradientShape(ShapeContext& c) {
  const PartialShape state = CheckedState(c);
  ExpectShape(c, {kR, kU, kC, kDH}, state);
  c.set_output(0, c.InputOfRank(kX, 2));
  c.set_output(1, state);
  c.set_output(2, state);
  c.set_output(3, state.WithDim(1, state.dim(1) * 2));
}

// The last two outputs are the gradients of the sums under the tanh and the sigmoids.
void GradientCpu(KernelContext& k) {
  const int64_t inputs = k.input(kX).dim(1), units = k.input(kHPrev).dim(1), size = k.input(kHPrev).size();
  const float *h_prev = Floats(k.input(kHPrev)), *r = Floats(k.input(kR)), *u = Floats(k.input(kU));
  const float *c = Floats(k.input(kC)), *dh = Floats(k.input(kDH));
  float *dx = MutableFloats(k.output(0)), *dh_prev = MutableFloats(k.output(1)), *dc = MutableFloats(k.output(2));
  float* d_gates = MutableFloats(k.output(3));
  const auto rows_of = [&](int weights, int64_t first, int64_t count) {
    const int64_t cols = k.input(weights).dim(1);
    return MatrixView::RowMajor(Floats(k.input(weights)) + first * cols, count, cols).Transposed();
  };
  for (int64_t i = 0; i < size; ++i) dc[i] = dh[i] * (1 - u[i]) * (1 - c[i] * c[i]);
  Multiply(k, Stacked(k.output(2)), rows_of(kWC, 0, inputs), dx);
  Multiply(k, Stacked(k.output(2)), rows_of(kWC, inputs, units), dh_prev);
  for (int64_t row = 0; row < size; row += units) {
    for (int64_t i = row; i < row + units; ++i) {
      d_gates[row + i] = dh_prev[i] * h_prev[i] * r[i] * (1 - r[i]);
      d_gates[row + i + units] = dh[i] * (h_prev[i] - c[i]) * u[i] * (1 - u[i]);
      dh_prev[i] = dh_prev[i] * r[i] + dh[i] * u[i];
    }
  }
  Multiply(k, Stacked(k.output(3)), rows_of(kWRu, 0, inputs), dx, {.addend = dx});
  Multiply(k, Stacked(k.output(3)), rows_of(kWRu, inputs, units), dh_prev, {.addend = dh_prev});
}

}  // namespace

void RegisterGruOps(OpRegistry& registry) {
  Define(registry, "GRUBlockCell", {"x: T", "h_prev: T", "w_ru: T", "w_c: T", "b_ru: T", "b_c: T"},
         {"r: T", "u: T", "c: T", "h: T"}, {"T: {float}"})
      .Weights({"w_ru", "w_c", "b_ru", "b_c"})
      .Shape(CellShape)
      .Cpu(Prepared<Cell>);
  Define(registry, "GRUBlockCellGrad",
         {"x: T", "h_prev: T", "w_ru: T", "w_c: T", "b_ru: T", "b_c: T", "r: T", "u: T", "c: T", "d_h: T"},
         {"d_x: T", "d_h_prev: T", "d_c_bar: T", "d_r_bar_u_bar: T"}, {"T: {float}"})
      .Is(Trait::kGradient)
      .Shape(GradientShape)
      .Cpu(GradientCpu);
}

}  // namespace sluice::internal
