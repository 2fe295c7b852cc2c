#include "core/suggest.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <vector>

#include "sluice/error.h"

namespace sluice::internal {
namespace {

constexpr size_t kLongestCompared = 256;

// Edits that turn `a` into `b`, ignoring case.
size_t EditDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char x : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const bool same = std::tolower(x) == std::tolower(static_cast<unsigned char>(b[j - 1]));
      const size_t best = std::min({row[j] + 1, row[j - 1] + 1, diagonal + (same ? 0 : 1)});
      diagonal = row[j];
      row[j] = best;
    }
  }
  return row.back();
}

}  // namespace

void Suggestion::Consider(std::string_view candidate) {
  if (std::max(candidate.size(), wanted_.size()) > kLongestCompared) return;
  // People often leave out a node's scope, or give only its scope.
  const std::string_view last = candidate.substr(candidate.rfind('/') + 1);
  size_t distance = std::min(EditDistance(wanted_, candidate), EditDistance(wanted_, last) + 1);
  if (candidate.starts_with(wanted_ + '/')) distance = std::min<size_t>(distance, 2);
  if (distance < best_distance_) {
    best_distance_ = distance;
    best_ = candidate;
  }
}

std::string Suggestion::Hint() const {
  const bool close = best_distance_ <= std::max<size_t>(2, wanted_.size() / 2);
  return close ? StrCat("; did you mean '", best_, "'?") : "";
}

}  // namespace sluice::internal
