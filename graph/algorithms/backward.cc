#include "graph/algorithms/backward.h"

#include <unordered_set>

#include "io/text.h"

namespace sluice::internal {

bool IsInBackwardPass(const Node& node) {
  if (node.name.find("gradient") == std::string::npos) return false;
  const std::string path = "/" + node.name;
  return GlobMatch("*/gradients/*", path) || GlobMatch("*/gradients_[0-9]*/*", path) ||
         GlobMatch("*/gradient_tape/*", path);
}

std::string FindRenamedBackwardScope(NodeList nodes) {
  std::unordered_set<std::string_view> names;
  for (const auto& node : nodes) names.insert(node->name);
  for (const auto& node : nodes) {
    const size_t end = node->name.rfind("_grad/");
    if (end == std::string::npos) continue;
    const std::string_view path = std::string_view(node->name).substr(0, end);
    for (size_t slash = path.find('/'); slash != path.npos; slash = path.find('/', slash + 1)) {
      if (names.contains(path.substr(slash + 1))) return std::string(path.substr(0, slash + 1));
    }
  }
  return "";
}

}  // namespace sluice::internal
