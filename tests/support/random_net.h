// Seeded nets of the layers that the compiler fuses, with an open batch and length, and usually their gradients.
#pragma once

#include <cmath>
#include <cstring>

#include "sluice/gradients.h"
#include "sluice/ops.h"
#include "tests/support/odd.h"
#include "tests/support/testing.h"

namespace sluice {

struct Sizes {
  int64_t batch, length;
  bool broadcasts;  // Whether the second input has a batch of one.
};

// Every tensor is [batch, length, width], with values near 1 in size.
class RandomNet {
 public:
  using Outputs = ops::Outputs;

  explicit RandomNet(uint64_t seed) : dice_(seed), width_(dice_.Among({4, 8, 20, 72})) {
    x_ = ops::Placeholder(s_, DType::kFloat, {-1, -1, width_});
    other_ = ops::Placeholder(s_, DType::kFloat, {-1, -1, width_});
    Outputs pool = {x_};
    for (int64_t layers = 1 + dice_.Below(6); layers > 0; --layers) {
      const Output a = pool.back(), b = dice_.Among(pool);
      pool.push_back(Layer(a, b));
    }
    fetches_ = {pool.back(), dice_.Among(pool)};
    if (dice_.OneIn(4)) return;
    sources_.push_back(x_);
    const Outputs gradients = Gradients(s_, {ops::Mean(s_, pool.back() * ops::Cos(s_, x_))}, sources_);
    fetches_.insert(fetches_.end(), gradients.begin(), gradients.end());
  }

  Session Start(const SessionOptions& options) const {
    Session session(s_.graph(), options);
    session.InitializeVariables();
    return session;
  }

  std::vector<Tensor> Run(Session& session, const Sizes& sizes, const RunOptions& options = {}) const {
    const Shape shape{sizes.batch, sizes.length, width_},
        other{sizes.broadcasts ? 1 : sizes.batch, sizes.length, width_};
    return session.Run({{x_, RandomTensor(DType::kFloat, shape, 1)}, {other_, RandomTensor(DType::kFloat, other, 2)}},
                       fetches_, {}, options);
  }

 private:
  Output Weights(const Shape& shape) {
    const double bound = shape.rank() == 2 ? 1 / std::sqrt(shape.dim(0)) : 1;
    const Variable variable = ops::Variable(s_, RandomTensor(DType::kFloat, shape, dice_.Below(1 << 30), -bound, bound),
                                            {.resource = dice_.OneIn(2)});
    sources_.push_back(variable.handle);
    return ops::Read(s_, variable);
  }

  Output Size(Output x, int axis) const { return ops::Gather(s_, ops::Shape(s_, x), axis); }

  Output Layer(Output a, Output b) {
    switch (dice_.Below(10)) {
      case 0: return Normalized(a, {2});
      case 1: return Normalized(a, {0, 1});
      case 2: return ops::Tanh(s_, Dense(a, width_) + b);
      case 3: return Gated(a, b);
      case 4: return Recurrent(a);
      case 5: return dice_.OneIn(2) ? a * ops::Tanh(s_, other_) : ops::Select(s_, other_ > 0, a, b * 0.5);
      case 6: return a - ops::StopGradient(s_, ops::Max(s_, a * b, {dice_.Below(3)}, {.keep_dims = true})) * 0.1;
      case 7: return Shifted(a) + b * 0.5;
      default: return Attention(a, b);
    }
  }

  Output Normalized(Output x, const Dims& axes) {
    const Output mean = ops::Mean(s_, x, axes, {.keep_dims = true});
    const Output variance = ops::Mean(s_, ops::SquaredDifference(s_, x, mean), axes, {.keep_dims = true});
    const Output gain = ops::Rsqrt(s_, variance + 0.5) * Weights({width_});
    return x * gain + (Weights({width_}) - mean * gain);
  }

  Output Dense(Output x, int64_t units) {
    const Output weights = Weights({width_, units});
    if (dice_.OneIn(2)) return ops::BatchMatMul(s_, x, weights) + Weights({units});
    const Output flat = ops::MatMul(s_, ops::Reshape(s_, x, {int64_t{-1}, width_}), weights);
    return ops::BiasAdd(s_, ops::Reshape(s_, flat, ops::Pack(s_, {Size(x, 0), Size(x, 1), static_cast<int>(units)})),
                        Weights({units}));
  }

  // Through sizes that are one more than the length, and then cut short by it.
  Output Shifted(Output x) {
    const Output longer = ops::Transpose(s_, ops::Pad(s_, x, Tensor::Of({0, 0, 1, 0, 0, 0}, {3, 2})), {1, 0, 2});
    const Output swapped = ops::Reshape(s_, longer, ops::Gather(s_, ops::Shape(s_, longer), {1, 0, 2}));
    const Output end = ops::Pack(s_, {Size(x, 0), Size(x, 1)});
    return ops::StridedSlice(s_, ops::Tanh(s_, swapped), {0, 0}, end, {1, 1}) * 0.5;
  }

  Output Gated(Output a, Output b) {
    const Outputs parts = ops::Split(s_, -1, Dense(a, 3 * width_), 3);
    return ops::Sigmoid(s_, parts[0]) * ops::Tanh(s_, parts[1]) + ops::Sigmoid(s_, parts[2]) * b * 0.5;
  }

  Output Recurrent(Output x) {
    const Output weights = Weights({2 * width_, width_}), steps = Size(x, 1);
    const auto inputs = ops::TensorArray::Unstack(s_, ops::Transpose(s_, x, {1, 0, 2}));
    const ops::TensorArray outputs(s_, DType::kFloat, steps, {.element_shape = {-1, width_}});
    const Output zeros = ops::Fill(s_, ops::Pack(s_, {Size(x, 0), static_cast<int>(width_)}), 0.0F);
    const auto body = [&](const Scope& s, const Outputs& v) -> Outputs {
      const Output h = ops::Tanh(s, ops::MatMul(s, ops::Concat(s, {inputs.Read(s, v[0]), v[2]}, 1), weights));
      return {v[0] + 1, outputs.WithFlow(v[1]).Write(s, v[0], h).flow(), h * 0.5 + v[2] * 0.5};
    };
    const Outputs last =
        ops::While(s_, {0, outputs.flow(), zeros}, [&](const Scope&, const Outputs& v) { return v[0] < steps; }, body);
    return ops::Transpose(s_, outputs.WithFlow(last[1]).Stack(s_), {1, 0, 2});
  }

  Output Attention(Output a, Output b) {
    const auto by_head = [&](Output x) {
      const Output shape = ops::Pack(s_, {Size(x, 0), Size(x, 1), 2, static_cast<int>(width_ / 2)});
      return ops::Transpose(s_, ops::Reshape(s_, Dense(x, width_), shape), {0, 2, 1, 3});
    };
    const Output q = by_head(a), k = by_head(dice_.OneIn(4) ? other_ : b), v = by_head(b);
    const Output times = ops::Range(s_, 0, Size(a, 1)), causal = times <= ops::ExpandDims(s_, times, 1);
    const Output padding = ops::ExpandDims(s_, ops::ExpandDims(s_, ops::Gather(s_, other_, 0, 2), 1), 1);
    Output scores = ops::BatchMatMul(s_, q, k, {.adj_y = true});
    if (dice_.OneIn(2)) scores = scores / 3;
    if (dice_.OneIn(3))
      scores = scores * ops::Cast(s_, causal, DType::kFloat) - 2 * ops::Cast(s_, ~causal, DType::kFloat);
    if (dice_.OneIn(3)) scores = scores + padding;
    if (dice_.OneIn(3)) scores = ops::Select(s_, causal, scores, -1e9F);
    scores = ops::Softmax(s_, scores);
    if (dice_.OneIn(3)) scores = ops::Select(s_, padding > 0.5, 0.0F, scores * 1.25F);
    return ops::Reshape(s_, ops::Transpose(s_, ops::BatchMatMul(s_, scores, v), {0, 2, 1, 3}), ops::Shape(s_, a));
  }

  Dice dice_;
  const int64_t width_;
  const Scope s_;
  Output x_, other_;
  Outputs sources_, fetches_;
};

inline bool SameBits(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && std::memcmp(a.data(), b.data(), a.byte_size()) == 0;
}

}  // namespace sluice
