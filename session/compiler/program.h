// The flat form of a plan: instructions over integer slots. A slot that holds no value is dead.
#pragma once

#include <vector>

#include "graph/schema/call.h"
#include "session/compiler/placement/call_site.h"
#include "session/compiler/scalar_ops.h"

namespace sluice::internal {

enum class Opcode : uint8_t {
  kCall,           // Runs a kernel.
  kForward,        // Hands its input on: Identity, Enter, Exit, a copy between devices, a fetch.
  kRead,           // Gives the value behind a reference.
  kSwitch,         // Hands its input to one of two outputs.
  kMerge,          // Hands on whichever input is live.
  kNextIteration,  // Hands its input on, and asks for another iteration.
  kNothing,        // Only orders others.
  kLoop,           // Runs a frame until no iteration asks for another.
  kKeptCall,       // Runs a kernel, unless the outputs that it gave last time are still good.
  kBatchedCall,    // Sets a product's operands aside until the end of the stage.
  kSave,           // Puts its input, live or dead, on a tape for later stages.
  kLoad,           // Gives this iteration's value from a tape.
};

struct Instruction {
  Opcode opcode = Opcode::kNothing;
  // kKeptCall: its outputs are kept from run to run, and not just until the loop ends. kLoad: a later stage reads the
  // tape too.
  bool lasts = false;
  bool in_loop = false;
  int device = 0;  // The CPU whose arena it uses.
  // kCall and kKeptCall: the index of its CallState. kLoop: the frame. kBatchedCall: the batch. kSave, kLoad: the tape.
  int index = 0;
  // Filled if the instruction runs, for control edges that carry deadness. -1 if there are none.
  int token = -1;
  // kRead and kKeptCall: the stamp that it sets, or 0.
  int stamp = 0;
  // kCall: what to apply directly if the operands turn out to be scalars.
  ScalarFunction on_scalars = nullptr;
  // It runs only if all of these slots are live. Those that always are, are left out.
  std::vector<int> guards;
  // Emptied afterwards, whether or not it ran.
  std::vector<int> releases;
  Call call;
  std::unique_ptr<CallSite> site;  // For the calls of a program that uses GPUs.
};

// See session/compiler/analysis/loop_stages.h.
struct Stage {
  std::vector<Instruction> code;
  std::vector<int> batches;
};

struct Frame {
  std::vector<Stage> stages = std::vector<Stage>(1);
  std::vector<int> tapes;
  std::vector<int> keepers;  // The calls that keep outputs or packed weights until the loop ends.
};

struct Program {
  struct Feed {
    const Node* node;
    int slot;  // -1 if nothing reads it.
  };
  struct Fetch {
    const Node* node;
    int slot;
  };

  struct Batch {
    Instruction product;  // Over the slots of a ProductBatch.
    int tape;
  };

  std::vector<Frame> frames;  // The root first.
  std::vector<Batch> batches;
  // The slots as a run finds them: constants and variables' handles, and otherwise empty.
  std::vector<Tensor> slots;
  std::vector<Feed> feeds;
  std::vector<Fetch> fetches;
  int calls = 0, tapes = 0;
  int stamps = 1;  // The first is that of constants.
};

}  // namespace sluice::internal
