// The flat form of a plan: instructions over integer slots. A slot that holds no value is dead.
#pragma once

#include <vector>

#include "graph/schema/call.h"
#include "session/compiler/placement/call_site.h"
#include "session/compiler/scalar_ops.h"

namespace sluice::internal {

class VariableState;

enum class Opcode : uint8_t {
  kCall,           // Runs a kernel.
  kForward,        // Hands its input on: Identity, Enter, Exit, a copy between devices, a fetch.
  kRead,           // Gives the value behind a reference.
  kSwitch,         // Hands its input to one of two outputs.
  kMerge,          // Hands on whichever input is live.
  kNextIteration,  // Hands its input on, and asks for another iteration.
  kNothing,        // Only orders others.
  kLoop,           // Runs a frame until no iteration asks for another.
  kCachedCall,     // Runs a kernel, unless the outputs that it gave last time are still good.
  kBatchedCall,    // Sets a product's operands aside until the end of the stage.
  kSave,           // Puts its input, live or dead, on a tape for later stages.
  kLoad,           // Gives this iteration's value from a tape.
};

// Indices into what a program, or an executor, has one of for each. An int can't be mistaken for one, nor one for
// another.
enum CallId : int32_t {};
enum FrameId : int32_t {};
enum BatchId : int32_t {};
enum TapeId : int32_t {};
// Of a number that stands for a value of weights, or of what is derived from them: a new value has a new version.
enum VersionId : int32_t {};
inline constexpr VersionId kNeverChanges{0};

inline constexpr int kNoSlot = -1;

struct Instruction {
  Opcode opcode = Opcode::kNothing;
  // It runs only if all of these slots are live. Those that always are, are left out.
  std::vector<int> guards;
  // Filled if the instruction runs, for control edges that carry deadness.
  int token = kNoSlot;
  // Emptied afterwards, whether or not it ran.
  std::vector<int> releases;
  // The node and its slots, and the kernel if it has one.
  Call call;

  // Of kCall and kCachedCall.
  CallId state{};
  int cpu = 0;                          // Whose arena it uses.
  ScalarFunction on_scalars = nullptr;  // What to apply directly, if the operands turn out to be scalars.
  std::unique_ptr<CallSite> site;       // Null unless the program uses GPUs.

  // Of kCachedCall.
  bool cached_across_runs = false;
  bool cached_in_loop = false;
  VersionId sets_version = kNeverChanges;  // kRead has one too.

  bool for_packing = false;     // Of kRead.
  FrameId frame{};              // Of kLoop.
  BatchId batch{};              // Of kBatchedCall.
  TapeId tape{};                // Of kSave and kLoad.
  bool is_invariant = false;    // Of kSave and kLoad: every iteration has the same tensor.
  bool leaves_on_tape = false;  // Of kLoad: a later stage reads the tape too.
};

inline size_t OutputsOf(const Instruction& instruction) {
  switch (instruction.opcode) {
    case Opcode::kRead:
    case Opcode::kLoad: return 1;
    case Opcode::kLoop:
    case Opcode::kBatchedCall:
    case Opcode::kSave: return 0;
    default: return instruction.call.node->outputs.size();
  }
}

// See session/compiler/analysis/loop_stages.h.
struct Stage {
  std::vector<Instruction> code;
  std::vector<BatchId> batches;
};

struct Frame {
  std::vector<Stage> stages = std::vector<Stage>(1);
  std::vector<TapeId> tapes;
  double hand_over_bytes = 0;         // As in LoopStages.
  std::vector<CallId> caching_calls;  // Those that hold outputs or packed weights until the loop ends.
};

// A stretch of the root's code that has branches which need nothing of each other. It may run as it stands, or with
// `before` first and then the branches at once. See session/compiler/forks.h.
struct Fork {
  struct Branch {
    std::vector<int> code;           // Places in the root's.
    std::vector<int> reads, writes;  // Slots. It writes none of the first.
  };

  int begin = 0, end = 0;
  std::vector<Branch> before;    // A step each, so that none frees what a branch has yet to read.
  std::vector<Branch> branches;  // The costliest first.
  std::vector<int> releases;     // All those of the stretch.
};

struct Program {
  struct Feed {
    const Node* node;
    int slot;  // kNoSlot if nothing reads it.
  };
  struct Fetch {
    const Node* node;
    int slot;
  };

  struct Batch {
    Instruction product;  // Over the slots of a ProductBatch.
    TapeId tape;
  };

  // Small weights, such as biases, and what follows from them. Its results stay in their slots from run to run, and it
  // runs again only when one of `preamble_variables` has been written.
  std::vector<Instruction> preamble;
  std::vector<const VariableState*> preamble_variables;
  std::vector<Frame> frames;  // The root first.
  std::vector<Fork> forks;    // In order.
  std::vector<Batch> batches;
  // The slots as a run finds them: constants and variables' handles, and otherwise empty.
  std::vector<Tensor> slots;
  std::vector<Feed> feeds;
  std::vector<Fetch> fetches;
  int calls = 0, tapes = 0;
  int versions = 1;  // The first is kNeverChanges.
};

}  // namespace sluice::internal
