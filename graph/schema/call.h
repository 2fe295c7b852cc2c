// One node, ready to execute over an array of slots.
#pragma once

#include <mutex>
#include <optional>
#include <vector>

#include "graph/ir/node.h"
#include "graph/schema/run_context.h"

namespace sluice::internal {

// Shared by all the runs of a plan.
struct Call {
  // What kernels have derived from constant inputs.
  struct PackedCache {
    struct Entry {
      int input = -1;
      uint64_t key = 0, stamp = 0;
      std::shared_ptr<void> object;
    };
    std::mutex mutex;
    std::vector<Entry> entries;
  };

  // An input that isn't constant, but stays the same for long enough to be worth packing.
  struct SteadyInput {
    int input;
    int stamp;  // Its index in RunContext::stamps, or -1 if it is the same only until its loop ends.
  };

  const Node* node = nullptr;
  std::vector<Operand> inputs;
  int first_output = 0;             // The outputs have consecutive slots.
  std::vector<int> unread_outputs;  // Ascending.
  uint64_t constant_inputs = 0;     // Bit i is set if input i is the same in every run.
  KernelFn gpu_kernel = nullptr;    // In place of the CPU's.
  uint64_t host_outputs = 0;        // Of a GPU kernel. The last bit stands for all later outputs.
  std::vector<SteadyInput> steady_inputs;
  std::unique_ptr<PackedCache> packed;  // Null if no input is constant or steady.
};

// What one run at a time remembers of a call.
struct CallState {
  // What the shape function last saw, and gave.
  bool has_shapes = false;
  std::vector<Shape> input_shapes;
  std::vector<std::pair<int, Tensor>> input_values;
  std::vector<std::optional<Shape>> output_shapes;

  std::shared_ptr<void> memo;
  void* shared = nullptr;
  std::vector<Call::PackedCache::Entry> packed;
};

// Runs the shape function, if what it reads has changed, and then the kernel. The output slots must be empty.
void Execute(const Call& call, CallState& state, Tensor* slots, RunContext& run);

// The outputs of a stateless node for these inputs, computed on this thread.
std::vector<Tensor> EvaluateNode(const Node& node, std::vector<Tensor> inputs);

}  // namespace sluice::internal
