#include "tests/ptx_gpu/thread.h"

#include "tests/ptx_gpu/numbers.h"

namespace sluice::simulated::ptx {

void Thread::Run() {
  for (;;) {
    Frame& frame = stack[depth];
    const Instruction& n = frame.f->code[frame.pc++];
    if (n.guard >= 0 && (frame.registers[n.guard] & 1) == n.guard_negated) continue;
    const Type t = n.type;
    const vector<Operand>& a = n.operands;
    switch (n.op) {
      case o_bra: frame.pc = n.target; continue;
      case o_brx: frame.pc = frame.f->tables.at(n.label).at((u32)Get(a[0])); continue;
      case o_exit: state = DONE; return;
      case o_ret: {
        if (!depth) {
          state = DONE;
          return;
        }
        --depth;
        const Instruction& c = stack[depth].f->code[stack[depth].pc - 1];
        for (size_t i = 0; i < c.operands[0].list.size(); ++i)
          memcpy((char*)Get(c.operands[0].list[i]), frame.memory + frame.f->out[i].offset, frame.f->out[i].size);
        continue;
      }
      case o_call: {
        if (!n.callee) Die("call of what is not there: " + n.text);
        char* at = (char*)(((u64)(frame.registers + frame.f->regs) + 15) & ~15ull);
        for (size_t i = 0; i < a[1].list.size(); ++i)
          memcpy(at + n.callee->in[i].offset, (char*)Get(a[1].list[i]), n.callee->in[i].size);
        ++depth;
        Enter(n.callee, at);
        continue;
      }
      case o_trap: Die("trap in " + launch->f->name);
      case o_membar:
      case o_fence:
      case o_nanosleep:
      case o_griddepcontrol: continue;
      case o_bar:
      case o_barrier:
        if (n.mode == "red" && n.mode2 != "or") Unimplemented(n);
        state = n.mode == "warp" ? WARP : BARRIER;
        return;
      case o_shfl:
      case o_vote:
      case o_match:
      case o_redux: state = WARP; return;
      case o_ld:
      case o_st: {
        const Operand& value = a[n.op == o_st];
        const int w = t.bits / 8, count = value.list.empty() ? 1 : value.list.size();
        char* p = Address(n, a[n.op == o_ld], w * count);
        for (int i = 0; i < count; ++i, p += w) {
          const Operand& e = value.list.empty() ? value : value.list[i];
          u64 v = 0;
          if (n.op == o_ld)
            memcpy(&v, p, w), Set(e, Fit(v, t));
          else
            v = Get(e), memcpy(p, &v, w);
        }
        continue;
      }
      case o_atom:
      case o_red: {
        const int first = n.op == o_atom;
        char* p = Address(n, a[first], t.bits / 8);
        u64 old = 0, v = Get(a[first + 1]);
        memcpy(&old, p, t.bits / 8);
        if (t.kind == 'f') Unimplemented(n);
        if (n.mode == "add")
          v += old;
        else if (n.mode == "or")
          v |= old;
        else if (n.mode != "exch")
          Unimplemented(n);
        memcpy(p, &v, t.bits / 8);
        if (first) Set(a[0], old);
        continue;
      }
      case o_mov:
        if (!a[0].list.empty()) {
          const int w = t.bits / a[0].list.size();
          u64 v = Get(a[1]);
          for (auto& e : a[0].list) Set(e, Fit(v, {'u', w})), v >>= w;
        } else if (!a[1].list.empty()) {
          const int w = t.bits / a[1].list.size();
          u64 v = 0;
          int s = 0;
          for (auto& e : a[1].list) v |= Fit(Get(e), {'u', w}) << s, s += w;
          Set(a[0], v);
        } else
          Set(a[0], Fit(Get(a[1]), t));
        continue;
      case o_cvta:
        Set(a[0], Get(a[1]));
        if (n.shared) Set(a[0], n.to ? Get(a[1]) - (u64)launch->shared : (u32)Get(a[1]) + (u64)launch->shared);
        continue;
      case o_cvt: Set(a[0], Convert(n, Fit(Get(a[1]), n.source_type))); continue;
      case o_setp:
      case o_set: {
        const Type s = n.op == o_set ? n.source_type : t;
        const u64 x = Fit(Get(a[1]), s), y = Fit(Get(a[2]), s);
        bool r = Holds(n, s, x, y);
        if (!a[0].list.empty()) Unimplemented(n);
        if (a.size() > 3) {
          const bool c = Get(a[3]) & 1;
          if (n.mode == "and") r = r && c;
          if (n.mode == "or") r = r || c;
          if (n.mode == "xor") r = r != c;
        }
        const u64 truth = t.kind == 'f' ? Bits(1.0f) : ~0u;
        Set(a[0], n.op == o_set && r ? truth : r);
        continue;
      }
      case o_selp: Set(a[0], Fit(Get(a[Get(a[3]) & 1 ? 1 : 2]), t)); continue;
      case o_testp: {
        const double x = t.bits == 32 ? AsFloat(Get(a[1])) : AsDouble(Get(a[1]));
        if (n.mode != "finite" && n.mode != "infinite" && n.mode != "notanumber") Unimplemented(n);
        Set(a[0], (n.mode == "notanumber" && std::isnan(x)) || (n.mode == "infinite" && std::isinf(x)) ||
                      (n.mode == "finite" && std::isfinite(x)));
        continue;
      }
      default: break;
    }
    const u64 rx = a.size() > 1 ? Get(a[1]) : 0, ry = a.size() > 2 ? Get(a[2]) : 0, rz = a.size() > 3 ? Get(a[3]) : 0;
    if (t.kind == 'f') {
      Set(a[0], t.bits == 32 ? Bits(Float(n, AsFloat(rx), AsFloat(ry), AsFloat(rz)))
                             : Bits(Float(n, AsDouble(rx), AsDouble(ry), AsDouble(rz))));
      continue;
    }
    const u64 x = Fit(rx, t), y = Fit(ry, t);
    const bool s = t.kind == 's';
    const Type u{'u', t.bits};
    u64 r;
    switch (n.op) {
      case o_add:
      case o_addc: {
        u128 w = (u128)Fit(x, u) + Fit(y, u) + (n.op == o_addc && carry);
        if (n.cc) carry = w >> t.bits & 1;
        r = w;
        break;
      }
      case o_sub:
      case o_subc: {
        u128 w = (u128)Fit(x, u) - Fit(y, u) - (n.op == o_subc && carry);
        if (n.cc) carry = w >> t.bits & 1;
        r = w;
        break;
      }
      case o_mul:
      case o_mad:
      case o_madc: {
        const u128 p = s ? (u128)((__int128)(i64)x * (i64)y) : (u128)x * y;
        if (n.part == 'w') {
          Set(a[0], Fit((u64)p + rz, {t.kind, 2 * t.bits}));
          continue;
        }
        u128 w = (u128)Fit(n.part == 'h' ? p >> t.bits : p, u) + Fit(rz, u) + (n.op == o_madc && carry);
        if (n.cc) carry = w >> t.bits & 1;
        r = w;
        break;
      }
      case o_div:
      case o_rem:
        if (!y) Die("division by zero in " + launch->f->name);
        r = s ? (i64)x / (i64)y : x / y;
        if (n.op == o_rem) r = x - r * y;
        break;
      case o_abs: r = (i64)x < 0 ? -x : x; break;
      case o_neg: r = -x; break;
      case o_min: r = s ? std::min<i64>(x, y) : std::min(x, y); break;
      case o_max: r = s ? std::max<i64>(x, y) : std::max(x, y); break;
      case o_and: r = x & y; break;
      case o_or: r = x | y; break;
      case o_xor: r = x ^ y; break;
      case o_not: r = ~x; break;
      case o_shl: r = (u32)ry >= (u32)t.bits ? 0 : x << (u32)ry; break;
      case o_shr: r = s ? (i64)x >> std::min<u32>(ry, 63) : (u64)((u128)x >> std::min<u32>(ry, 64)); break;
      case o_shf: {
        const u32 k = n.mode2 == "clamp" ? std::min<u32>(rz, 32) : rz & 31;
        const u64 w = y << 32 | (u32)x;
        r = n.mode == "l" ? w << k >> 32 : w >> k;
        break;
      }
      case o_popc: r = __builtin_popcountll(x); break;
      case o_clz: r = x ? __builtin_clzll(x) - (64 - t.bits) : t.bits; break;
      case o_bfind: {
        const u64 v = s && (i64)x < 0 ? ~x : x;
        const int top = v ? 63 - __builtin_clzll(v) : -1;
        Set(a[0], (u32)(top >= 0 && n.mode == "shiftamt" ? t.bits - 1 - top : top));
        continue;
      }
      case o_brev:
        r = 0;
        for (int i = 0; i < t.bits; ++i) r |= (x >> i & 1) << (t.bits - 1 - i);
        break;
      case o_bfe: {
        const int at = ry & 255, len = std::min<int>(rz & 255, t.bits - at);
        r = len <= 0 ? 0 : Fit(x >> at, {t.kind, len});
        break;
      }
      case o_bfi: {
        const int at = rz & 255, len = Get(a[4]) & 255;
        const u64 m = (((u128)1 << std::min(len, 64)) - 1) << std::min(at, 64);
        r = (y & ~m) | (x << (at & 63) & m);
        break;
      }
      case o_bmsk: {
        const u32 at = n.mode == "clamp" ? std::min<u32>(x, 32) : x & 31,
                  len = n.mode == "clamp" ? std::min<u32>(y, 32) : y & 31;
        r = ((1ull << len) - 1) << at;
        break;
      }
      case o_prmt: {
        if (!n.mode.empty()) Unimplemented(n);
        const u64 w = y << 32 | (u32)x;
        r = 0;
        for (int i = 0; i < 4; ++i) {
          const int k = rz >> 4 * i & 15;
          u64 b = w >> 8 * (k & 7) & 255;
          if (k & 8) b = b & 128 ? 255 : 0;
          r |= b << 8 * i;
        }
        break;
      }
      case o_lop3: {
        const u64 lut = Get(a[4]);
        r = 0;
        for (int k = 0; k < 8; ++k)
          if (lut >> k & 1) r |= (k & 4 ? x : ~x) & (k & 2 ? y : ~y) & (k & 1 ? rz : ~rz);
        break;
      }
      default: Unimplemented(n);
    }
    Set(a[0], Fit(r, t));
  }
}

}  // namespace sluice::simulated::ptx
