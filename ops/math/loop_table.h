// Where the files of loops list them for ElementFunction.
#pragma once

#include <unordered_map>
#include <vector>

#include "ops/math/loops.h"

namespace sluice::internal {

struct LoopEntry {
  DType operand = DType::kInvalid;
  DType result = DType::kInvalid;
  int arity = 0;
  int block_cycles = 0;
  Loop loop = nullptr;
};

// By op. The first entry that fits is used.
using LoopTable = std::unordered_map<std::string_view, std::vector<LoopEntry>>;

// These two are in the widest vectors that this CPU has.
void AddVectorLoops(LoopTable& table);
void AddBlockLoops(LoopTable& table);
void AddScalarLoops(LoopTable& table);
void AddSpecialLoops(LoopTable& table);

}  // namespace sluice::internal
