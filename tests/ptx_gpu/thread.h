// One thread of a launch.
#pragma once

#include "tests/ptx_gpu/program.h"

namespace sluice::simulated::ptx {

struct Launch {
  Function* f;
  u32 grid, block, cta;
  char *params, *shared;
  u64 shared_bytes;
  const char *lo = nullptr, *hi = nullptr;  // The allocation that was touched last.
};

struct Frame {
  Function* f;
  int pc;
  u64* registers;
  char* memory;
};

enum State { RUN, BARRIER, WARP, DONE };
constexpr size_t kStack = 256 << 10;

struct Thread {
  u32 tid;
  State state;
  bool carry;
  Frame stack[8];
  int depth;
  char* arena;
  Launch* launch;

  u64 Get(const Operand& a) {
    Frame& frame = stack[depth];
    switch (a.kind) {
      case REG: return a.negated ? !frame.registers[a.value] : frame.registers[a.value];
      case IMM: return a.value;
      case FRAME: return (u64)frame.memory + a.value;
      case PARAM: return (u64)launch->params + a.value;
      default: {
        const u32 lane = tid & 31, lt = (1u << lane) - 1, le = lt << 1 | 1;
        const u32 all[] = {tid, launch->block, launch->cta, launch->grid, lane, lt, le, ~le, ~lt, tid / 32};
        return all[a.value];
      }
    }
  }
  void Set(const Operand& a, u64 v) { stack[depth].registers[a.value] = v; }

  void Enter(Function* f, char* at) {
    if (at + f->frame + f->regs * 8 > arena + kStack) Die("stack overflow in " + f->name);
    stack[depth] = {f, 0, (u64*)(at + f->frame), at};
  }

  // Checks an access, and returns where it lands.
  char* Address(const Instruction& n, const Operand& a, u64 bytes) {
    u64 x = Get(a) + a.offset;
    if (x % bytes) Die("misaligned address in " + n.text + launch->f->name);
    if (n.shared) {
      x = (u32)x;
      if (x + bytes > launch->shared_bytes) Die("outside shared memory in " + n.text + launch->f->name);
      return launch->shared + x;
    }
    char* p = (char*)x;
    if (n.is_private || (p >= launch->lo && p + bytes <= launch->hi) || (p >= arena && p < arena + kStack) ||
        (p >= launch->shared && p < launch->shared + launch->shared_bytes) ||
        (p >= launch->params && p < launch->params + launch->f->params))
      return p;
    auto after = Reachable().upper_bound(p);
    if (after == Reachable().begin() || p + bytes > std::prev(after)->first + std::prev(after)->second)
      Die("illegal address in " + n.text + launch->f->name);
    --after;
    launch->lo = after->first, launch->hi = after->first + after->second;
    return p;
  }
  // Runs until the thread ends or has to wait for others.
  void Run();
};

}  // namespace sluice::simulated::ptx
