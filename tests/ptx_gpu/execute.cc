// Runs the threads of each block in turn, and what they do together.
#include <xmmintrin.h>

#include "tests/ptx_gpu/numbers.h"
#include "tests/ptx_gpu/thread.h"

namespace sluice::simulated::ptx {
namespace {

// Completes a warp-wide instruction once all the lanes that it names have come to one.
bool Meet(Thread* w, int lanes, int me) {
  auto ins = [&](int i) -> const Instruction& {
    Frame& f = w[i].stack[w[i].depth];
    return f.f->code[f.pc - 1];
  };
  u32 mask = w[me].Get(ins(me).operands.back());
  for (int i = 0; i < 32; ++i)
    if (mask >> i & 1) {
      if (i >= lanes || w[i].state == DONE)
        mask &= ~(1u << i);
      else if (w[i].state != WARP || ins(i).op != ins(me).op)
        return false;
    }
  u64 v[32] = {};
  const Op op = ins(me).op;
  for (int i = 0; i < 32; ++i)
    if (mask >> i & 1 && op != o_bar) v[i] = w[i].Get(ins(i).operands[1]);
  for (int i = 0; i < 32; ++i)
    if (mask >> i & 1) {
      const Instruction& n = ins(i);
      Thread& t = w[i];
      t.state = RUN;
      u64 r = 0;
      if (op == o_bar) continue;
      if (op == o_shfl) {
        const int b = t.Get(n.operands[2]) & 31, c = t.Get(n.operands[3]), seg = c >> 8 & 31,
                  most = (i & seg) | (c & 31 & ~seg);
        int j = (i & seg) | (b & ~seg);
        if (n.mode == "up") j = i - b;
        if (n.mode == "down") j = i + b;
        if (n.mode == "bfly") j = i ^ b;
        const bool ok = n.mode == "up" ? j >= most : j <= most;
        r = (u32)v[ok ? j : i];
        if (!n.operands[0].list.empty()) t.Set(n.operands[0].list[0], ok);
      } else if (op == o_vote) {
        for (int j = 0; j < 32; ++j) r |= (mask >> j & v[j] & 1) << j;
        if (n.mode == "all")
          r = r == mask;
        else if (n.mode == "any")
          r = r != 0;
        else if (n.mode != "ballot")
          Unimplemented(n);
      } else if (op == o_match && n.mode == "any") {
        for (int j = 0; j < 32; ++j) r |= (u64)(mask >> j & 1 && Fit(v[j], n.type) == Fit(v[i], n.type)) << j;
      } else if (op == o_redux && n.mode == "add") {
        for (int j = 0; j < 32; ++j)
          if (mask >> j & 1) r += v[j];
        r = (u32)r;
      } else
        Unimplemented(n);
      t.Set(n.operands[0], r);
    }
  return true;
}

}  // namespace

void Execute(Function* f, u32 grid, u32 block, vector<char> params, size_t dynamic) {
  const unsigned csr = _mm_getcsr();
  _mm_setcsr(csr & ~0x8040u);  // A card keeps subnormals, unless an instruction says otherwise.
  static char* arenas = (char*)aligned_alloc(4096, kStack * 1024);
  alignas(64) static char shared[256 << 10], aligned_params[4096];
  memcpy(aligned_params, params.data(), params.size());
  Launch l{f, grid, block, 0, aligned_params, shared, f->shared + dynamic};
  static Thread* threads = new Thread[1024];
  for (u32 b = 0; b < grid; ++b) {
    // The blocks of CUB's sort wait for those before them, so only sluice's can be reversed.
    l.cta = f->name.find("sluice") < 20 ? grid - 1 - b : b;
    memset(shared, -1, l.shared_bytes);
    for (u32 i = 0; i < block; ++i) {
      Thread& t = threads[i];
      t.tid = i;
      t.state = RUN;
      t.depth = 0;
      t.launch = &l;
      t.arena = arenas + (f->syncs ? i * kStack : 0);
      t.Enter(f, t.arena);
    }
    for (;;) {
      bool moved = false;
      u32 done = 0, waiting = 0;
      for (u32 i = 0; i < block; ++i) {
        // Either order hides some missing barriers: a tree reduction needs none if its last thread runs first.
        Thread& thread = threads[b % 2 ? block - 1 - i : i];
        if (thread.state == RUN) thread.Run(), moved = true;
      }
      for (u32 i = 0; i < block; ++i) {
        if (threads[i].state == WARP) moved |= Meet(threads + i / 32 * 32, std::min(32u, block - i / 32 * 32), i % 32);
        done += threads[i].state == DONE;
        waiting += threads[i].state == BARRIER;
      }
      if (done == block) break;
      if (done + waiting == block) {
        auto ins = [&](u32 i) -> const Instruction& {
          Frame& frame = threads[i].stack[threads[i].depth];
          return frame.f->code[frame.pc - 1];
        };
        bool any = false;
        for (u32 i = 0; i < block; ++i)
          if (threads[i].state == BARRIER && ins(i).mode == "red") any |= threads[i].Get(ins(i).operands.back()) & 1;
        for (u32 i = 0; i < block; ++i)
          if (threads[i].state == BARRIER && ins(i).mode == "red") threads[i].Set(ins(i).operands[0], any);
        for (u32 i = 0; i < block; ++i)
          if (threads[i].state == BARRIER) threads[i].state = RUN;
      } else if (!moved)
        Die("deadlock in " + f->name);
    }
  }
  _mm_setcsr(csr);
}

}  // namespace sluice::simulated::ptx
