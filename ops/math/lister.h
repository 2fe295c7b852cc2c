// Makes loops of functions of single elements, and lists them in the table.
#pragma once

#include "ops/math/formulas.h"
#include "ops/math/loop_table.h"

namespace sluice::internal {

using Floats = TypeList<double, float>;

template <typename F, typename... In>
void ScalarLoop(const LoopArgs& a) {
  [&]<size_t... kI>(std::index_sequence<kI...>) {
    auto* out = static_cast<decltype(Evaluate<F>({}, In()...))*>(a.out);
    const int64_t count = a.count, steps[] = {a.in[kI].step...};
    for (int64_t row = 0; row < a.rows; ++row, out += count) {
      const void* const in[] = {static_cast<const In*>(a.in[kI].data) + row * a.in[kI].row_step...};
      for (int64_t i = 0; i < count; ++i) {
        out[i] = Evaluate<F>({a.parameter}, static_cast<const In*>(in[kI])[i * steps[kI]]...);
      }
    }
  }(std::index_sequence_for<In...>());
}

class Lister {
 public:
  explicit Lister(LoopTable& table) : table_(table) {}

  template <typename... Ts, typename F>
  void Unary(std::string_view op, TypeList<Ts...>, int cycles, F) {
    (Add<F, Ts, Ts>(op, cycles), ...);
  }
  template <typename... Ts, typename F>
  void Binary(std::string_view op, TypeList<Ts...>, int cycles, F) {
    (Add<F, Ts, Ts, Ts>(op, cycles), ...);
  }
  template <typename... Ts, typename F>
  void Ternary(std::string_view op, TypeList<Ts...>, int cycles, F) {
    (Add<F, Ts, Ts, Ts, Ts>(op, cycles), ...);
  }
  template <typename... Ts, typename F>
  void Conditional(std::string_view op, TypeList<Ts...>, int cycles, F) {
    (Add<F, Ts, bool, Ts, Ts>(op, cycles), ...);
  }

  // The same for formulas, which know their ops' names.
  template <typename... Fs, typename Types>
  void Unary(Types types, int cycles) {
    (Unary(Fs::kOp, types, cycles, Fs()), ...);
  }
  template <typename... Fs, typename Types>
  void Binary(Types types, int cycles) {
    (Binary(Fs::kOp, types, cycles, Fs()), ...);
  }

 private:
  template <typename F, typename T, typename... In>
  void Add(std::string_view op, int cycles) {
    Add(op, {kDTypeOf<T>, kDTypeOf<decltype(Evaluate<F>({}, In()...))>, sizeof...(In), cycles, ScalarLoop<F, In...>});
  }
  [[gnu::noinline]] void Add(std::string_view op, LoopEntry entry) { table_[op].push_back(entry); }

  LoopTable& table_;
};

}  // namespace sluice::internal
