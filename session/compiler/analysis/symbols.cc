#include "session/compiler/analysis/symbols.h"

#include <algorithm>
#include <numeric>

namespace sluice::internal {
namespace {

// Two such numbers multiply without overflow.
constexpr int64_t kLargestNumber = INT32_MAX;
constexpr size_t kMostFactors = 8;

}  // namespace

int64_t Symbols::New(bool lasts) {
  const int64_t symbol = kFirst + std::ssize(symbols_);
  symbols_.push_back({{.factors = {symbol}}, lasts});
  return symbol;
}

std::optional<Symbols::Formula> Symbols::ProductOf(const Dims& sizes) const {
  Formula product;
  for (const int64_t size : sizes) {
    if (!Is(size) && (size <= 0 || size > kLargestNumber)) return std::nullopt;
    const Formula factor = Is(size) ? symbols_[size - kFirst].formula : Formula{.numerator = size};
    product.numerator *= factor.numerator;
    product.denominator *= factor.denominator;
    product.factors.insert(product.factors.end(), factor.factors.begin(), factor.factors.end());
    if (std::max(product.numerator, product.denominator) > kLargestNumber || product.factors.size() > kMostFactors)
      return std::nullopt;
  }
  std::ranges::sort(product.factors);
  return product;
}

std::optional<int64_t> Symbols::Quotient(const Dims& sizes, const Dims& divisors) {
  const std::optional<Formula> above = ProductOf(sizes), below = ProductOf(divisors);
  if (!above || !below || !std::ranges::includes(above->factors, below->factors)) return std::nullopt;
  const int64_t numerator = above->numerator * below->denominator, denominator = above->denominator * below->numerator;
  const int64_t common = std::gcd(numerator, denominator);
  Formula quotient{numerator / common, denominator / common};
  std::ranges::set_difference(above->factors, below->factors, std::back_inserter(quotient.factors));
  if (std::max(quotient.numerator, quotient.denominator) > kLargestNumber) return std::nullopt;
  if (quotient.factors.empty()) return quotient.denominator == 1 ? std::optional(quotient.numerator) : std::nullopt;
  if (quotient.factors.size() == 1 && quotient.numerator == quotient.denominator) return quotient.factors[0];
  const auto [found, is_new] = derived_.try_emplace(quotient, kFirst + std::ssize(symbols_));
  if (is_new)
    symbols_.push_back({quotient, std::ranges::all_of(quotient.factors, [&](int64_t s) { return Lasts(s); })});
  return found->second;
}

}  // namespace sluice::internal
