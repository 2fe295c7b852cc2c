// Sizes that a graph leaves open, as numbers that stand for them.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "graph/schema/infer.h"

namespace sluice::internal {

// A size here is a plain number, or a symbol, which is a very negative one.
class Symbols {
 public:
  static bool Is(int64_t size) { return size >= kFirst && size <= kLast; }

  // One that `lasts` has the same value throughout a run. Any other may have a new one in each iteration of its loop.
  int64_t New(bool lasts);
  bool Lasts(int64_t size) const { return !Is(size) || symbols_[size - kFirst].lasts; }

  // The product of `sizes` over that of `divisors`, which is taken to be whole. Equal formulas give the same symbol.
  // None if a divisor is a symbol that doesn't cancel, or the numbers grow too large.
  std::optional<int64_t> Quotient(const Dims& sizes, const Dims& divisors);

 private:
  // Symbols survive a cast to int32, and lie far from the small negative numbers that shapes and axes hold.
  static constexpr int64_t kFirst = kUnknownInt + 1, kLast = INT32_MIN / 2;

  struct Formula {
    auto operator<=>(const Formula&) const = default;

    int64_t numerator = 1, denominator = 1;
    std::vector<int64_t> factors;  // Symbols that have no formula but themselves, sorted.
  };

  struct Symbol {
    Formula formula;
    bool lasts;
  };

  std::optional<Formula> ProductOf(const Dims& sizes) const;

  std::vector<Symbol> symbols_;
  std::map<Formula, int64_t> derived_;
};

}  // namespace sluice::internal
