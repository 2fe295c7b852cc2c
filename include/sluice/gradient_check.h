#pragma once

#include <vector>

#include "sluice/gradients.h"
#include "sluice/session.h"

namespace sluice {

struct GradientCheckOptions {
  // The step of the central differences. 0 picks one that suits the type.
  double delta = 0;
  Aggregation aggregation = Aggregation::kAddN;
  // Fed too, and held still.
  std::vector<Feed> other_feeds;
};

// Compares the symbolic Jacobian of `ys` with respect to each tensor of `at` with finite differences around the value
// given for it, and returns the largest error of an entry, relative to the larger of 1 and that entry's size.
// The tensors are float32 or, better, float64. Variables keep their initial values, unless `at` names their handles.
double GradientError(const Scope& s, const std::vector<Output>& ys, const std::vector<Feed>& at,
                     const GradientCheckOptions& options = {});

}  // namespace sluice
