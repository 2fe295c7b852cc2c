#pragma once

#include <string>
#include <vector>

#include "sluice/shape.h"

namespace sluice::internal {

// The equation of an Einsum, such as "...ij,jk->...ik". A term has a label for each axis, or kEllipsis for a run of
// them.
struct Equation {
  static constexpr char kEllipsis = '.';

  // Throws kInvalidArgument unless `text` has `count` input terms, which is 1 or 2, and every output label is in one.
  static Equation Parse(std::string_view text, int count);
  std::string ToString() const;

  std::vector<std::string> inputs;
  std::string output;
};

// A label for each axis of a tensor of `rank`. Those that an ellipsis stands for are numbered from its end: -1, -2 and
// so on.
Dims LabelsOf(const std::string& term, int rank);

}  // namespace sluice::internal
