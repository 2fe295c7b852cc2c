// A long short-term memory, for one step or a whole sequence, and its gradients. From the sums [x, h_prev] w + b:
//   i, f, o = sigmoid(sum + peephole),  ci = tanh(sum),  cs = clip(i ci + f cs_prev),  co = tanh(cs),  h = o co.
#include <algorithm>

#include "core/copy.h"
#include "ops/common/operands.h"
#include "ops/common/schema.h"
#include "ops/recurrent/cells.h"
#include "sluice/op_traits.h"

namespace sluice::internal {
namespace {

// The ops on sequences take the number of steps before these. The gradient ops then take the activations.
enum Slot : uint8_t { kX, kCsPrev, kHPrev, kW, kWci, kWcf, kWco, kB };
constexpr int kActivations = kB + 1;
enum Result : uint8_t { kI, kCs, kF, kO, kCi, kCo, kH, kActivationCount };

// Checks the inputs from `first` on, and returns the shape of an activation.
PartialShape CheckedActivation(ShapeContext& c, int first) {
  if (first > 0) c.InputOfRank(0, 0);
  const PartialShape x = c.InputOfRank(first + kX, 2 + first);
  const PartialShape state = c.Merge(c.Merge(c.input(first + kCsPrev), c.input(first + kHPrev)), {x.dim(-2), -1});
  const Dim units = c.Merge(state.dim(1), c.InputOfRank(first + kB, 1).dim(0) / 4);
  ExpectShape(c, {first + kW}, {x.dim(-1) + units, units * 4});
  ExpectShape(c, {first + kB}, {units * 4});
  ExpectShape(c, {first + kWci, first + kWcf, first + kWco}, {units});
  const PartialShape activation = x.WithDim(-2, state.dim(0)).WithDim(-1, units);
  for (int i = first + kActivations; i < c.num_inputs(); ++i) ExpectShape(c, {i}, activation);
  return activation;
}

template <int kFirst>
void ForwardShape(ShapeContext& c) {
  const PartialShape activation = CheckedActivation(c, kFirst);
  for (int i = 0; i < c.num_outputs(); ++i) c.set_output(i, activation);
}

void CellGradShape(ShapeContext& c) {
  const PartialShape state = CheckedActivation(c, 0);
  c.set_output(0, state);
  c.set_output(1, state.WithDim(1, state.dim(1) * 4));
  for (const int i : {2, 3, 4}) c.set_output(i, {state.dim(1)});
}

void SequenceGradShape(ShapeContext& c) {
  CheckedActivation(c, 1);
  for (int i = 0; i < c.num_outputs(); ++i) c.set_output(i, c.input(i + 1));
}

// The inputs and outputs of any of these ops, as float32.
class Lstm {
 public:
  Lstm(KernelContext& k, int first, const Cells& cells, const float* packed_w)
      : k_(k),
        cells_(cells),
        packed_w_(packed_w),
        peepholes_(k.attr<bool>("use_peephole")),
        steps_(first > 0 ? k.input(0).ToInt() : 1) {
    if (first > 0 && (steps_ < 0 || steps_ > k.input(1).dim(0))) {
      throw InvalidArgument("'seq_len_max' must be in [0, ", k.input(1).dim(0), "], but is ", steps_);
    }
    if (k.op().ends_with("V2")) std::swap(ci_gate_, f_gate_);
    for (int i = first; i < k.num_inputs(); ++i) in_[i - first] = Converted(k, k.input(i), DType::kFloat);
    for (int i = 0; i < k.num_outputs(); ++i) out_[i] = k.Allocate(DType::kFloat, k.output_shape(i));
  }

  template <auto kCompute, int kFirst>
  static Kernel::Run Prepare(PrepareContext& p) {
    const Shape& state = p.input_shape(kFirst + kCsPrev);
    const float* packed_w = kCompute == &Lstm::Cell ? PackedAffineWeights(p, kW) : nullptr;
    return [cells = Cells(state.dim(0), state.dim(1)), packed_w](KernelContext& k) {
      Lstm lstm(k, kFirst, cells, packed_w);
      if (lstm.size() > 0) {
        (lstm.*kCompute)();
      } else {
        lstm.ZeroOutputs();
      }
      for (int i = 0; i < k.num_outputs(); ++i) k.set_output(i, Converted(k, lstm.out_[i], k.output_type(i)));
    };
  }

  void Cell() { Step(0, Floats(Affine(k_, in_[kX], in_[kHPrev], in_[kW], packed_w_, in_[kB]))); }

  // One product takes every step's input at once, which leaves just the recurrent part to each step.
  void Sequence() {
    if (steps_ < in_[kX].dim(0)) ZeroOutputs();
    Tensor sums = k_.Allocate(DType::kFloat, {steps_, size(), 4});
    Multiply(k_, StepsOf(in_[kX]), InputWeights(), MutableFloats(sums), {.bias = Floats(in_[kB])});
    Tensor packed = k_.Allocate(DType::kFloat, {PackedSize(cells_.units, 4 * cells_.units)});
    PackMatrix(RecurrentWeights(), MutableFloats(packed), k_.pool());
    for (int64_t t = 0; t < steps_; ++t) {
      float* gates = MutableFloats(sums) + t * size() * 4;
      Gemm({.a = MatrixView::RowMajor(Before(t, kHPrev, out_[kH]), cells_.batch, cells_.units),
            .b = RecurrentWeights(),
            .packed_b = Floats(packed),
            .c = gates,
            .c_rows = {cells_.batch, 4 * cells_.units},
            .epilogue = {.addend = gates}},
           k_.pool());
      Step(t, gates);
    }
  }

  void CellGradient() {
    for (const int i : {2, 3, 4}) FillZeros(out_[i]);
    CopyElements(in_[kActivations + kH], 0, out_[0], 0, size());
    StepBack(0, Floats(in_[kActivations + kH + 1]), MutableFloats(out_[0]), MutableFloats(out_[1]), &out_[2]);
  }

  // Each output is the gradient of the input with the same number.
  void SequenceGradient() {
    ZeroOutputs();
    const Tensor &cs_grad = in_[kActivations + kActivationCount], &h_grad = in_[kActivations + kActivationCount + 1];
    Tensor sums = k_.Allocate(DType::kFloat, {steps_, cells_.batch, 4 * cells_.units});
    float *dcs = MutableFloats(out_[kCsPrev]), *dh = MutableFloats(out_[kHPrev]);
    for (int64_t t = steps_ - 1; t >= 0; --t) {
      float* gates = MutableFloats(sums) + t * size() * 4;
      cells_.Add(dcs, cells_.Of(dcs), cells_.Of(Floats(cs_grad) + t * size()));
      cells_.Add(dh, cells_.Of(dh), cells_.Of(Floats(h_grad) + t * size()));
      StepBack(t, dh, dcs, gates, &out_[kWci]);
      Multiply(k_, MatrixView::RowMajor(gates, cells_.batch, 4 * cells_.units), RecurrentWeights().Transposed(), dh);
    }
    if (steps_ == 0) return;
    Tensor h_prev = k_.Allocate(DType::kFloat, {steps_ * cells_.batch, cells_.units});
    CopyElements(in_[kHPrev], 0, h_prev, 0, size());
    CopyElements(in_[kActivations + kH], 0, h_prev, size(), (steps_ - 1) * size());
    const Tensor one = Tensor::Scalar(1.f);
    float* dw = MutableFloats(out_[kW]);
    Multiply(k_, Stacked(sums), InputWeights().Transposed(), MutableFloats(out_[kX]));
    Multiply(k_, StepsOf(in_[kX]).Transposed(), Stacked(sums), dw);
    Multiply(k_, Stacked(h_prev).Transposed(), Stacked(sums), dw + in_[kX].dim(-1) * 4 * cells_.units);
    Multiply(k_, {Floats(one), {1, 0}, {h_prev.dim(0), 0}}, Stacked(sums), MutableFloats(out_[kB]));
  }

 private:
  static constexpr int kIGate = 0, kOGate = 3;

  int64_t size() const { return cells_.batch * cells_.units; }
  MatrixView StepsOf(const Tensor& x) const { return MatrixView::RowMajor(Floats(x), steps_ * x.dim(1), x.dim(2)); }
  MatrixView InputWeights() const { return MatrixView::RowMajor(Floats(in_[kW]), in_[kX].dim(-1), in_[kW].dim(1)); }
  MatrixView RecurrentWeights() const {
    return MatrixView::RowMajor(Floats(in_[kW]) + in_[kX].dim(-1) * in_[kW].dim(1), cells_.units, in_[kW].dim(1));
  }
  // The state that step `t` starts from.
  const float* Before(int64_t t, Slot initial, const Tensor& states) const {
    return t == 0 ? Floats(in_[initial]) : Floats(states) + (t - 1) * size();
  }

  void ZeroOutputs() {
    for (int i = 0; i < k_.num_outputs(); ++i) FillWithZeros(out_[i], k_.pool());
  }

  void Step(int64_t t, const float* gates) {
    const Cells& m = cells_;
    const auto out = [&](Result which) { return MutableFloats(out_[which]) + t * size(); };
    const auto gate = [&](int index, Result which, Cells::Source cell, Slot peephole) {
      const Cells::Source sum = m.Gate(gates, index, 4);
      return peepholes_ ? m.Add(out(which), sum, m.Mul(out(which), cell, m.EachRow(Floats(in_[peephole])))) : sum;
    };
    const float forget_bias = k_.attrs().GetOr<float>("forget_bias", 0), most = k_.attr<float>("cell_clip"),
                least = -most;
    const Cells::Source cs_prev = m.Of(Before(t, kCsPrev, out_[kCs]));
    const Cells::Source i = m.Sigmoid(out(kI), gate(kIGate, kI, cs_prev, kWci));
    const Cells::Source f =
        m.Sigmoid(out(kF), m.Add(out(kF), gate(f_gate_, kF, cs_prev, kWcf), m.Everywhere(forget_bias)));
    const Cells::Source ci = m.Tanh(out(kCi), m.Gate(gates, ci_gate_, 4));
    const Cells::Source cs = m.Add(out(kCs), m.Mul(out(kCs), i, ci), m.Mul(out(kH), f, cs_prev));
    if (most > 0) m.Clip(out(kCs), cs, m.Everywhere(least), m.Everywhere(most));
    m.Mul(out(kH), m.Sigmoid(out(kO), gate(kOGate, kO, cs, kWco)), m.Tanh(out(kCo), cs));
  }

  // Turns `dcs` into the gradient of the cell before, writes those of the sums, and adds to those of the three
  // peepholes. As in TensorFlow, the clip is ignored.
  void StepBack(int64_t t, const float* dh, float* dcs, float* gates, Tensor* peephole_grads) const {
    const auto at = [&](Result which) { return Floats(in_[kActivations + int{which}]) + t * size(); };
    const float *i = at(kI), *cs = at(kCs), *f = at(kF), *o = at(kO), *ci = at(kCi), *co = at(kCo);
    const float* cs_prev = Before(t, kCsPrev, in_[kActivations + kCs]);
    const float *wci = Floats(in_[kWci]), *wcf = Floats(in_[kWcf]), *wco = Floats(in_[kWco]);
    float *dwci = MutableFloats(peephole_grads[0]), *dwcf = MutableFloats(peephole_grads[1]);
    float* dwco = MutableFloats(peephole_grads[2]);
    const int64_t units = cells_.units;
    for (int64_t n = 0; n < size(); gates += 4 * units) {
      for (int64_t u = 0; u < units; ++u, ++n) {
        const float d_o = gates[kOGate * units + u] = o[n] * (1 - o[n]) * dh[n] * co[n];
        const float d_cs = (1 - co[n] * co[n]) * dh[n] * o[n] + dcs[n] + (peepholes_ ? d_o * wco[u] : 0);
        const float d_i = gates[kIGate * units + u] = i[n] * (1 - i[n]) * d_cs * ci[n];
        const float d_f = gates[f_gate_ * units + u] = f[n] * (1 - f[n]) * d_cs * cs_prev[n];
        gates[ci_gate_ * units + u] = (1 - ci[n] * ci[n]) * d_cs * i[n];
        dcs[n] = d_cs * f[n];
        if (!peepholes_) continue;
        dcs[n] += d_i * wci[u] + d_f * wcf[u];
        dwci[u] += d_i * cs_prev[n];
        dwcf[u] += d_f * cs_prev[n];
        dwco[u] += d_o * cs[n];
      }
    }
  }

  KernelContext& k_;
  const Cells& cells_;
  const float* packed_w_;
  bool peepholes_;
  int64_t steps_;
  int ci_gate_ = 1, f_gate_ = 2;
  std::array<Tensor, kActivations + kActivationCount + 2> in_;
  std::array<Tensor, kActivations> out_;
};

}  // namespace

void RegisterLstmOps(OpRegistry& registry) {
  const auto define = [&](std::string_view op, Specs before, Specs after, Specs outputs) {
    OpBuilder builder = Define(registry, op, before, outputs, {"T: {half, float}", "use_peephole: bool = false"});
    for (const char* name : {"x", "cs_prev", "h_prev", "w", "wci", "wcf", "wco", "b"})
      builder.Input(StrCat(name, ": T"));
    for (const std::string_view input : after) builder.Input(input);
    return builder;
  };
  const Specs steps = {"seq_len_max: int64"}, activations = {"i: T", "cs: T", "f: T", "o: T", "ci: T", "co: T", "h: T"};
  define("LSTMBlockCell", {}, {}, activations)
      .Weights({"w", "wci", "wcf", "wco", "b"})
      .Attr("forget_bias: float = 1")
      .Attr("cell_clip: float = 3")
      .Shape(ForwardShape<0>)
      .Cpu(Lstm::Prepare<&Lstm::Cell, 0>);
  define("LSTMBlockCellGrad", {}, {"i: T", "cs: T", "f: T", "o: T", "ci: T", "co: T", "cs_grad: T", "h_grad: T"},
         {"cs_prev_grad: T", "dicfo: T", "wci_grad: T", "wcf_grad: T", "wco_grad: T"})
      .Is(Trait::kGradient)
      .Shape(CellGradShape)
      .Cpu(Lstm::Prepare<&Lstm::CellGradient, 0>);
  // The second versions order the gates i, f, ci, o.
  define("BlockLSTMV2", steps, {}, activations)
      .Weights({"w", "wci", "wcf", "wco", "b"})
      .Attr("cell_clip: float = 0")
      .Shape(ForwardShape<1>)
      .Cpu(Lstm::Prepare<&Lstm::Sequence, 1>);
  registry.DefineLike("BlockLSTM", "BlockLSTMV2").Attr("forget_bias: float = 1").Attr("cell_clip: float = 3");
  define("BlockLSTMGrad", steps, {"i: T", "cs: T", "f: T", "o: T", "ci: T", "co: T", "h: T", "cs_grad: T", "h_grad: T"},
         {"x_grad: T", "cs_prev_grad: T", "h_prev_grad: T", "w_grad: T", "wci_grad: T", "wcf_grad: T", "wco_grad: T",
          "b_grad: T"})
      .Is(Trait::kGradient)
      .Shape(SequenceGradShape)
      .Cpu(Lstm::Prepare<&Lstm::SequenceGradient, 1>);
  registry.DefineLike("BlockLSTMGradV2", "BlockLSTMGrad");
}

}  // namespace sluice::internal
