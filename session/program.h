// The flat form of a plan: instructions over integer slots. A slot that holds no value is dead.
#pragma once

#include <vector>

#include "graph/call.h"
#include "ops/math/loops.h"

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
};

struct Instruction {
  Opcode opcode = Opcode::kNothing;
  int device = 0;
  // kCall: the index of its CallState. kLoop: the frame.
  int index = 0;
  // Filled if the instruction runs, for control edges that carry deadness. -1 if there are none.
  int token = -1;
  // It runs only if all of these slots are live. Those that always are, are left out.
  std::vector<int> guards;
  // Emptied afterwards, whether or not it ran.
  std::vector<int> releases;
  Call call;
  // kCall: what to apply directly if the operands are scalars, as a loop's counters and predicates are.
  std::optional<ElementFunction> on_scalars;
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

  std::vector<std::vector<Instruction>> frames;  // The root first.
  // The slots as a run finds them: constants and variables' handles, and otherwise empty.
  std::vector<Tensor> slots;
  std::vector<Feed> feeds;
  std::vector<Fetch> fetches;
  int calls = 0;
};

}  // namespace sluice::internal
