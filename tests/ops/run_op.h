// Runs one op by name.
#pragma once

#include <vector>

#include "tests/support/seeds.h"
#include "tests/support/testing.h"

namespace sluice::op_testing {

using Tensors = std::vector<Tensor>;

// A vector, unless it is given a shape.
template <typename T>
Tensor Values(std::initializer_list<T> values, const Dims& shape) {
  return shape.empty() ? Tensor::Of(values) : Tensor::Of(values, shape);
}
inline Tensor F(std::initializer_list<float> values, const Dims& shape = {}) { return Values(values, shape); }
inline Tensor I(std::initializer_list<int32_t> values, const Dims& shape = {}) { return Values(values, shape); }
inline Tensor L(std::initializer_list<int64_t> values, const Dims& shape = {}) { return Values(values, shape); }
inline Tensor B(std::initializer_list<bool> values, const Dims& shape = {}) { return Values(values, shape); }
inline Tensor S(std::initializer_list<String> values, const Dims& shape = {}) { return Values(values, shape); }
template <typename T>
Tensor One(const T& value) {
  return Tensor::Scalar(value);
}

// Floats that count up from 0.
inline Tensor Iota(const Shape& shape) {
  Tensor x(DType::kFloat, shape);
  float next = 0;
  for (float& value : x.mutable_values<float>()) value = next++;
  return x;
}

// The op's outputs for inputs that are fed, with no shapes known before the run. It also checks that they fit the
// shapes that are inferred when the inputs are constants.
inline Tensors RunAll(std::string_view op, const Tensors& inputs, const Attrs& attrs = {}) {
  const Scope s;
  std::vector<Feed> feeds;
  InputList placeholders;
  for (const Tensor& input : inputs) {
    feeds.push_back({ops::Placeholder(s, input.dtype()), input});
    placeholders.push_back(feeds.back().output);
  }
  const Operation node = s.Add(op, placeholders, attrs);
  Tensors results = Session(s.graph(), {.threads = 3}).Run(feeds, node.outputs());
  const Operation inferred = s.Add(op, InputList(inputs.begin(), inputs.end()), attrs);
  SaveSeed(*s.graph());
  for (int i = 0; i < node.num_outputs(); ++i) {
    EXPECT_TRUE(inferred.output(i).shape().CouldBe(results[i].shape())) << op << " output " << i;
    EXPECT_TRUE(node.output(i).shape().CouldBe(results[i].shape())) << op << " output " << i;
  }
  return results;
}

inline Tensor RunOp(std::string_view op, const Tensors& inputs, const Attrs& attrs = {}) {
  return RunAll(op, inputs, attrs)[0];
}

struct Example {
  std::string_view op;
  Tensors inputs, outputs;
  Attrs attrs;
};

inline void ExpectExamples(const std::vector<Example>& examples) {
  for (const Example& example : examples) {
    SCOPED_TRACE(StrCat(example.op, ", example ", &example - examples.data()));
    const Tensors results = RunAll(example.op, example.inputs, example.attrs);
    ASSERT_EQ(results.size(), example.outputs.size());
    for (size_t i = 0; i < results.size(); ++i) EXPECT_THAT(results[i], IsTensor(example.outputs[i]));
  }
}

// Inputs that an op refuses with kInvalidArgument, and some words of its message.
struct Refusal {
  std::string_view op;
  Tensors inputs;
  std::string words;
  Attrs attrs;
};

inline void ExpectRefusals(const std::vector<Refusal>& refusals) {
  for (const Refusal& refusal : refusals) {
    EXPECT_THAT([&] { RunAll(refusal.op, refusal.inputs, refusal.attrs); },
                ThrowsError(Code::kInvalidArgument, HasSubstr(refusal.words)))
        << refusal.op;
  }
}

}  // namespace sluice::op_testing
