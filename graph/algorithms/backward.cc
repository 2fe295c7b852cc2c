#include "graph/algorithms/backward.h"

#include "io/text.h"

namespace sluice::internal {

bool IsInBackwardPass(const Node& node) {
  if (node.name.find("gradient") == std::string::npos) return false;
  const std::string path = "/" + node.name;
  return GlobMatch("*/gradients/*", path) || GlobMatch("*/gradients_[0-9]*/*", path) ||
         GlobMatch("*/gradient_tape/*", path);
}

}  // namespace sluice::internal
