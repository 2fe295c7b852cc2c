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
  // What kernels have derived from constants and weights.
  struct PackedCache {
    struct Entry {
      int input = -1;
      uint64_t key = 0, version = 0;
      std::shared_ptr<void> object;
    };
    std::mutex mutex;
    std::vector<Entry> entries;
  };

  // An input that isn't constant, but stays the same for long enough to be worth packing.
  struct Weights {
    static constexpr int kUntilLoopEnds = -1;

    int input;
    int version_index;  // Where RunContext::versions has the version of its value, or else kUntilLoopEnds.
  };

  bool IsConstant(int input) const { return input < 64 && (constant_inputs >> input & 1) != 0; }

  const Node* node = nullptr;
  const Kernel* kernel = nullptr;
  std::vector<Operand> inputs;
  int first_output = 0;             // The outputs have consecutive slots.
  std::vector<int> unread_outputs;  // Ascending.
  uint64_t constant_inputs = 0;     // Bit i is set if input i is the same in every run.
  bool on_gpu = false;              // Whether the kernel is a GPU's.
  uint64_t host_outputs = 0;        // Of a GPU's kernel. The last bit stands for all later outputs.
  std::vector<Weights> weights;
  std::unique_ptr<PackedCache> packed;  // Null if no input is constant or among the weights.
};

// What one run at a time remembers of a call.
struct CallState {
  // Drops what was derived from a loop's invariants, once the loop has ended.
  void ForgetPacked() {
    if (!packed.empty()) prepared = nullptr;
    packed.clear();
  }

  // What the shape function last saw, and gave.
  bool has_shapes = false;
  uint64_t values_read = 0;  // As in ShapeContext.
  std::vector<Shape> input_shapes;
  std::vector<std::pair<int, Tensor>> input_values;
  std::vector<std::optional<Shape>> output_shapes;

  // The second step of a two-step kernel, and the version of each of Call::weights that it was prepared for.
  Kernel::Run prepared;
  std::vector<uint64_t> prepared_versions;
  std::vector<Call::PackedCache::Entry> packed;  // What `prepared` points to.

  std::shared_ptr<void> memo;
  void* shared = nullptr;
};

// Runs the shape function and prepares the kernel, if what they read has changed, and then runs the kernel. The output
// slots must be empty.
void Execute(const Call& call, CallState& state, Tensor* slots, RunContext& run);

// Throws kUnimplemented if the op has none for the node's type.
const Kernel& CpuKernelOf(const Node& node);

// The outputs of a stateless node for these inputs, computed on this thread.
std::vector<Tensor> EvaluateNode(const Node& node, std::vector<Tensor> inputs);

}  // namespace sluice::internal
