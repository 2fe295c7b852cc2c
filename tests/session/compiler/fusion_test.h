// The fixture for passes: it checks a graph's answers against the graph as written.
#pragma once

#include "sluice/gradients.h"
#include "sluice/ops.h"
#include "tests/support/testing.h"

namespace sluice {

using ::testing::Contains;

class FusionTest : public ::testing::Test {
 protected:
  Output Weights(const Shape& shape, double low = -1, double high = 1) {
    return ops::Const(s_, RandomTensor(DType::kFloat, shape, ++seed_, low, high));
  }
  Output Fed(const Shape& shape) { return Fed(shape, shape); }
  Output Fed(const Shape& shape, const PartialShape& declared) {
    feeds_.push_back({ops::Placeholder(s_, DType::kFloat, declared), RandomTensor(DType::kFloat, shape, ++seed_)});
    return feeds_.back().output;
  }
  Output Product() { return ops::MatMul(s_, Fed({3, 5}), Weights({5, 19})); }
  Output Thin(int64_t depth = 2) { return ops::MatMul(s_, Fed({depth, 70}), Fed({depth, 90}), {.transpose_a = true}); }
  Output Norm(Output x, bool training = false, int output = 0) {
    const Shape channels{x.shape().dim(3).value()};
    return ops::FusedBatchNorm(s_, x, Weights(channels), Weights(channels), Weights(channels),
                               Weights(channels, 0.5, 2), {.is_training = training})
        .y.op()
        .output(output);
  }

  // Checks `fetches` against a session with no optimiser, and returns the ops that computed them with it.
  std::vector<std::string> Kernels(const std::vector<Output>& fetches) {
    RunMetadata metadata;
    std::vector<Tensor> results[2];
    for (const bool optimize : {false, true}) {
      Session session(s_.graph(), {.threads = 2, .cpu_devices = 2, .optimize = optimize});
      session.InitializeVariables();
      metadata = {};
      results[optimize] = session.Run(feeds_, fetches, {}, {.metadata = &metadata, .profile = true});
    }
    for (size_t i = 0; i < fetches.size(); ++i) EXPECT_THAT(results[1][i], IsTensor(results[0][i], 3e-5)) << i;
    std::vector<std::string> kernels;
    calls_.clear();
    for (const RunMetadata::NodeTime& node : metadata.node_times) {
      if (node.op != "_Fetch" && node.op != "Const") kernels.push_back(node.op);
      calls_[node.op] += node.calls;
    }
    return kernels;
  }

  Scope s_;
  std::vector<Feed> feeds_;
  std::map<std::string, int64_t> calls_;  // How often each op ran in the last of those.
  uint32_t seed_ = 0;
};

}  // namespace sluice
