#include "graph/schema/run_context.h"

#include "graph/ir/node.h"
#include "graph/schema/anonymous.h"

namespace sluice::internal {

void* SessionState::NodeObject(const std::string& node, FunctionRef<std::shared_ptr<void>()> make) {
  const std::lock_guard guard(mutex_);
  std::shared_ptr<void>& object = node_objects_[node];
  if (!object) object = make();
  return object.get();
}

std::atomic<uint64_t>& SessionState::RandomPosition(const std::string& node) {
  const std::lock_guard guard(mutex_);
  return random_positions_[node];
}

std::map<std::string, uint64_t> SessionState::RandomPositions() {
  const std::lock_guard guard(mutex_);
  return {random_positions_.begin(), random_positions_.end()};
}

std::string ResourceName(const Node& node) {
  const auto shared = node.attrs.GetOr<std::string>("shared_name", "");
  const bool is_its_own = shared.empty() || shared == kAnonymousName;
  return StrCat(node.attrs.GetOr<std::string>("container", ""), "/", is_its_own ? node.name : shared);
}

}  // namespace sluice::internal
