#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "tests/ptx_gpu/program.h"

namespace sluice::simulated::ptx {
namespace {

bool IsWord(char c) { return isalnum(c) || c == '_' || c == '%' || c == '$' || c == '.'; }

vector<string> Tokens(const string& s, size_t b, size_t e) {
  vector<string> t;
  while (b < e) {
    if (isspace(s[b])) {
      ++b;
      continue;
    }
    if (s[b] == '/' && s[b + 1] == '/') {
      while (b < e && s[b] != '\n') ++b;
      continue;
    }
    size_t n = b;
    if (s[b] == '"') {
      n = s.find('"', b + 1) + 1;
    } else if (IsWord(s[b])) {
      while (n < e && (IsWord(s[n]) || (s[n] == ':' && s[n + 1] == ':' && ++n))) ++n;
    } else
      ++n;
    t.push_back(s.substr(b, n - b));
    b = n;
  }
  return t;
}

Type TypeOf(const string& s) {
  if (s == "pred") return {'p', 1};
  if (s.size() >= 2 && strchr("subf", s[0]) && s.find_first_not_of("0123456789", 1) == s.npos)
    return {s[0], atoi(s.c_str() + 1)};
  return {};
}

int RoundingOf(char letter) {
  if (letter == 'n') return FE_TONEAREST;
  if (letter == 'z') return FE_TOWARDZERO;
  return letter == 'm' ? FE_DOWNWARD : FE_UPWARD;
}

// Floats are written as their bits: 0f3F800000.
u64 Number(const string& s) {
  if (s.size() > 2 && s[0] == '0' && strchr("fFdD", s[1])) return strtoull(s.c_str() + 2, 0, 16);
  return strtoull(s.c_str(), 0, 0);
}

struct Decl {
  string name;
  u64 size = 1, align = 1;
  int width = 1;
};

// Reads the declaration that starts at token `i`, and moves `i` past it.
Decl Declaration(const vector<string>& t, size_t& i) {
  Decl d;
  bool pointee = false;
  for (; t[i][0] == '.'; ++i) {
    if (t[i].starts_with(".ptr")) pointee = true;
    if (t[i].ends_with(".align")) {
      u64 a = Number(t[++i]);
      if (!pointee) d.align = a;
    } else if (Type y = TypeOf(t[i].substr(1)); y.kind)
      d.width = y.bits / 8;
  }
  d.name = t[i++];
  d.size = d.width;
  if (d.align < (u64)d.width) d.align = d.width;
  if (t[i] == "[") {
    d.size *= t[i + 1] == "]" ? 0 : Number(t[++i]);
    i += 2;
  }
  return d;
}

// Makes room for a variable at the end of an area, and returns its offset.
u64 Place(u64& end, const Decl& d) {
  u64 at = (end + d.align - 1) / d.align * d.align;
  end = at + d.size;
  return at;
}

const char* kSpecial[] = {"%tid.x",       "%ntid.x",      "%ctaid.x",     "%nctaid.x",    "%laneid",
                          "%lanemask_lt", "%lanemask_le", "%lanemask_gt", "%lanemask_ge", "%warpid"};
const char* kComparisons[] = {"eq",  "ne",  "lt",  "le",  "gt",  "ge",  "equ",
                              "neu", "ltu", "leu", "gtu", "geu", "num", "nan"};

}  // namespace

void Die(const string& why) {
  fprintf(stderr, "PTX: %s\n", why.c_str());
  abort();
}

std::map<const char*, size_t>& Reachable() {
  static auto* const ranges = new std::map<const char*, size_t>;
  return *ranges;
}

Module* Index(string text) {
  Module* m = new Module{std::move(text)};
  const string& s = m->text;
  for (size_t at = 0; at < s.size();) {
    size_t eol = s.find('\n', at);
    if (eol == s.npos) break;
    const string line = s.substr(at, eol - at);
    if (line[0] == '.' && (line.find(".entry ") != s.npos || line.find(".func ") != s.npos)) {
      size_t body = s.find("\n{", at), semi = s.find(';', at);
      if (semi < body) {
        at = semi + 1;
        continue;
      }
      size_t end = body + 2;
      for (int depth = 1; depth; ++end) depth += (s[end] == '{') - (s[end] == '}');
      auto t = Tokens(s, at, eol);
      string name;
      for (size_t i = 0, depth = 0; i < t.size(); ++i) {
        depth += (t[i] == "(") - (t[i] == ")");
        if (!depth && IsWord(t[i][0]) && t[i][0] != '.') {
          name = t[i];
          break;
        }
      }
      m->functions[name] = std::make_unique<Function>(Function{m, name, at, end, line.find(".entry ") != s.npos});
      at = end;
      continue;
    }
    if (line[0] == '.' &&
        (line.find(".global ") != s.npos || line.find(".const ") != s.npos || line.find(".shared ") != s.npos)) {
      auto t = Tokens(s, at, eol);
      size_t i = 0;
      Decl v = Declaration(t, i);
      if (line.find(".shared ") != s.npos)
        m->symbols[v.name] = {IMM, false, Place(m->shared, v)};
      else {
        char* p = (char*)calloc(v.size + 16, 1);
        Reachable()[p] = v.size;
        m->symbols[v.name] = {IMM, false, (u64)p};
        for (bool minus = false; i < t.size(); ++i) {
          if (t[i] == "-") minus = true;
          if (isdigit(t[i][0])) {
            u64 x = Number(t[i]);
            if (minus) x = -x;
            minus = false;
            memcpy(p, &x, v.width);
            p += v.width;
          }
        }
      }
    }
    at = eol + 1;
  }
  return m;
}

void Parse(Function& f) {
  if (f.parsed) return;
  f.parsed = true;
  f.shared = f.module->shared;
  static const std::map<string, Op> ops = {
#define X(n) {#n, o_##n},
      OPS(X)
#undef X
  };
  auto t = Tokens(f.module->text, f.begin, f.end);
  size_t i = 0;
  std::map<string, Operand> names;
  std::map<string, int> labels, regs;
  std::map<string, vector<string>> tables;
  for (bool named = false; t[i] != "{";) {
    if (t[i] == f.name) named = true;
    if (t[i] == ".maxntid") f.most_threads = Number(t[i + 1]);
    if (t[i] != ".param") {
      ++i;
      continue;
    }
    Decl d = Declaration(t, i);
    u64 at = Place(f.entry ? f.params : f.frame, d);
    names[d.name] = {f.entry ? PARAM : FRAME, false, at};
    (named ? f.in : f.out).push_back({at, d.size});
  }
  auto reg = [&](const string& s) { return regs.try_emplace(s, regs.size()).first->second; };
  auto simple = [&]() -> Operand {
    Operand a;
    bool minus = t[i] == "-" && ++i;
    a.negated = t[i] == "!" && ++i;
    const string& s = t[i++];
    if (isdigit(s[0])) {
      a.value = minus ? -Number(s) : Number(s);
      return a;
    }
    if (s == "WARP_SZ") {
      a.value = 32;
      return a;
    }
    if (auto n = names.find(s); n != names.end()) return n->second;
    if (auto n = f.module->symbols.find(s); n != f.module->symbols.end()) return n->second;
    for (int k = 0; k < 10; ++k)
      if (s == kSpecial[k]) return {SPECIAL, false, (u64)k};
    if (s.ends_with(".y") || s.ends_with(".z")) {
      a.value = s[1] == 'n';
      return a;
    }
    a.kind = REG;
    a.value = reg(s);
    return a;
  };
  while (i < t.size()) {
    const string& s = t[i];
    if (s == "{" || s == "}" || s == ";") {
      ++i;
      continue;
    }
    if (s == ".param" || s == ".local") {
      Decl d = Declaration(t, i);
      names[d.name] = {FRAME, false, Place(f.frame, d)};
      continue;
    }
    if (s == ".shared") {
      Decl d = Declaration(t, i);
      names[d.name] = {IMM, false, Place(f.shared, d)};
      continue;
    }
    if (s[0] == '.') {
      while (t[i] != ";") ++i;
      continue;
    }
    if (t[i + 1] == ":") {
      labels[s] = f.code.size();
      i += 2;
      if (t[i] == ".branchtargets")
        for (++i; t[i] != ";"; ++i)
          if (t[i] != ",") tables[s].push_back(t[i]);
      continue;
    }
    Instruction n;
    for (size_t j = i; t[j] != ";"; ++j) n.text += t[j] + " ";
    if (s == "@") {
      n.guard_negated = t[++i] == "!" && ++i;
      n.guard = reg(t[i++]);
    }
    vector<string> parts;
    for (size_t b = 0, e; b != string::npos; b = e == string::npos ? e : e + 1)
      e = t[i].find('.', b), parts.push_back(t[i].substr(b, e - b));
    ++i;
    if (!ops.count(parts[0])) Die("unknown instruction " + n.text);
    n.op = ops.at(parts[0]);
    for (size_t p = 1; p < parts.size(); ++p) {
      string m = parts[p];
      if (m.find("f16") != m.npos && (m != "f16" || n.op != o_cvt))
        Die("16-bit floats can only be converted: " + n.text);
      int c = 0;
      const bool compares = n.op == o_setp || n.op == o_set;
      if (compares) {
        if (m == "lo") m = "lt";
        if (m == "ls") m = "le";
        if (m == "hi") m = "gt";
        if (m == "hs") m = "ge";
      }
      while (c < 14 && m != kComparisons[c]) ++c;
      if (Type y = TypeOf(m); y.kind)
        (n.type.kind ? n.source_type : n.type) = y;
      else if (compares && c < 14)
        n.comparison = c;
      else if (m == "ftz")
        n.ftz = true;
      else if (m == "sat")
        n.sat = true;
      else if (m == "cc")
        n.cc = true;
      else if (m == "to")
        n.to = true;
      else if (m.starts_with("shared"))
        n.shared = true;
      else if (m.starts_with("param") || m == "local")
        n.is_private = true;
      else if (m == "lo" || m == "hi" || m == "wide")
        n.part = m[0];
      else if (m[0] == 'r' && m.size() >= 2 && strchr("nzmp", m[1]) && (m.size() == 2 || m.substr(2) == "i"))
        n.to_integer = m.size() == 3, n.round = RoundingOf(m[1]);
      else if (!strstr(" global const sync uni approx full nc volatile relaxed acquire release gpu cta sys aligned v2 "
                       "v4 cg ca cs ",
                       (" " + m + " ").c_str()))
        (n.mode.empty() ? n.mode : n.mode2) = m;
    }
    if (n.op == o_bra) n.label = t[i++];
    if (n.op == o_brx) n.operands.push_back(simple()), n.label = t[++i], ++i;
    if (n.op == o_call) {
      n.operands.resize(2);
      for (; t[i] != ";";) {
        if (!IsWord(t[i][0])) {
          ++i;
          continue;
        }
        if (auto c = f.module->functions.find(t[i]); c != f.module->functions.end()) {
          n.callee = c->second.get();
          Parse(*n.callee);
          ++i;
        } else
          n.operands[n.callee != nullptr].list.push_back(simple());
      }
    }
    while (t[i] != ";") {
      if (t[i] == ",") {
        ++i;
        continue;
      }
      if (t[i] == "|") {
        ++i;
        Operand p = simple();
        n.operands.back().list.push_back(p);
        continue;
      }
      Operand a;
      if (t[i] == "{") {
        for (++i; t[i] != "}";) t[i] == "," ? void(++i) : a.list.push_back(simple());
        ++i;
      } else if (t[i] == "[") {
        ++i;
        a = simple();
        if (t[i] == "+") ++i, a.offset = simple().value;
        ++i;
      } else {
        a = simple();
        if (t[i] == "+") ++i, a.value += simple().value;
      }
      n.operands.push_back(a);
    }
    f.syncs |=
        n.op == o_bar || n.op == o_barrier || n.op == o_shfl || n.op == o_vote || n.op == o_match || n.op == o_redux;
    f.code.push_back(std::move(n));
  }
  for (Instruction& n : f.code)
    if (n.op == o_bra) n.target = labels.at(n.label);
  for (auto& [k, v] : tables)
    for (auto& l : v) f.tables[k].push_back(labels.at(l));
  Instruction last;
  last.op = o_ret;
  f.code.push_back(last);
  f.regs = regs.size();
  f.frame = (f.frame + 31) / 16 * 16;
}

}  // namespace sluice::simulated::ptx
