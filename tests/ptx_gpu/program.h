// A PTX interpreter behind CUDA's launch calls, so that what nvcc and NVRTC make of the GPU module runs with no card.
//
// A launch joins the simulated GPU's stream. Its blocks run one after another. Within a block each thread runs alone
// until it ends, or comes to a barrier or a warp-wide instruction, where it waits for the others. To expose missing
// barriers and reliance on order, the threads of every other block go in reverse, and so do the blocks of sluice's own
// kernels.
//
// Device pointers are host pointers. Every access must be aligned, and lie in the thread's stack, the block's shared
// memory, the parameters, or one allocation that a card can reach. A breach, a deadlock or an instruction that is not
// implemented prints a line that starts with "PTX:", and aborts.
#pragma once

#include <cfenv>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace sluice::simulated::ptx {

using std::string;
using std::vector;
using u32 = uint32_t;
using u64 = uint64_t;
using i64 = int64_t;
using u128 = unsigned __int128;

[[noreturn]] void Die(const string& why);

// The start and size of all that a kernel may touch: device memory, pinned memory and the modules' globals.
std::map<const char*, size_t>& Reachable();

// clang-format off
#define OPS(X) \
  X(mov) X(ld) X(st) X(cvta) X(cvt) X(add) X(sub) X(mul) X(mad) X(fma) X(div) X(rem) \
  X(abs) X(neg) X(min) X(max) X(and) X(or) X(xor) X(not) X(shl) X(shr) X(shf) X(setp) \
  X(set) X(selp) X(bra) X(brx) X(ret) X(exit) X(call) X(bar) X(barrier) X(shfl) X(vote) X(match) \
  X(redux) X(atom) X(red) X(sqrt) X(rsqrt) X(rcp) X(ex2) X(lg2) X(sin) X(cos) X(tanh) X(copysign) \
  X(testp) X(popc) X(clz) X(bfind) X(brev) X(bfe) X(bfi) X(bmsk) X(prmt) X(lop3) X(addc) X(subc) \
  X(madc) X(trap) X(membar) X(fence) X(nanosleep) X(griddepcontrol) X(activemask) X(mul24)
// clang-format on

enum Op {
#define X(n) o_##n,
  OPS(X)
#undef X
};

enum Kind : uint8_t { REG, IMM, FRAME, PARAM, SPECIAL };

struct Operand {
  Kind kind = IMM;
  bool negated = false;
  u64 value = 0;         // A register's number, a constant, an offset, or an index into kSpecial.
  i64 offset = 0;        // That of an address, as in [base+offset].
  vector<Operand> list;  // The elements of a vector, a call's arguments, or the predicate after a '|'.
};

struct Type {
  char kind = 0;  // 's', 'u', 'b', 'f', or 'p' for a predicate.
  int bits = 0;
};

struct Function;

struct Instruction {
  Op op;
  Type type, source_type;
  int guard = -1;  // The register of its predicate.
  bool guard_negated = false;
  bool ftz = false, sat = false, cc = false, shared = false, to = false;  // Modifiers, under PTX's names.
  bool is_private = false;                                                // It addresses local memory or parameters.
  bool to_integer = false;
  int round = FE_TONEAREST;
  string mode, mode2;  // The modifiers that have no field of their own.
  int comparison = 0;  // An index into kComparisons.
  char part = 0;       // Of a product: 'l'ow, 'h'igh or 'w'ide.
  vector<Operand> operands;
  string label;
  int target = 0;
  Function* callee = nullptr;
  string text;  // For messages.
};

struct Slot {
  u64 offset, size;
};

struct Module {
  string text;
  std::map<string, Operand> symbols;
  std::map<string, std::unique_ptr<Function>> functions;
  u64 shared = 0;  // Bytes.
};

struct Function {
  Module* module;
  string name;
  size_t begin, end;  // In the module's text.
  bool entry, parsed = false;
  bool syncs = false;  // Its threads wait for each other, so each needs a stack of its own.
  vector<Instruction> code;
  int regs = 0, most_threads = 1024;
  u64 frame = 0, params = 0, shared = 0;  // Bytes.
  vector<Slot> in, out;
  std::map<string, vector<int>> tables;  // The targets of indirect branches.
};

// Finds each function's text, and initialises the globals. It is never freed.
Module* Index(string text);
// Turns the text of a function, and of those that it calls, into instructions.
void Parse(Function& f);
// Runs one launch to its end.
void Execute(Function* f, u32 grid, u32 block, vector<char> params, size_t dynamic);

}  // namespace sluice::simulated::ptx
