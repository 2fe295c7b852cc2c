#include "graph/ir/region.h"
#include "core/limits.h"

namespace sluice::internal {
namespace {

// The Switches of one branch read their predicate through different Identity nodes.
Output Source(Output predicate) {
  while (NodeOf(predicate).op == "Identity" && NodeOf(predicate).def && !InfoOf(NodeOf(predicate).inputs[0]).is_ref) {
    predicate = NodeOf(predicate).inputs[0];
  }
  return predicate;
}

void CheckRoomWithin(const Region* region) {
  int depth = 0;
  for (; region->parent; region = region->parent) ++depth;
  if (depth < kMaxRegionDepth) return;
  throw InvalidArgument("branches and loops are nested deeper than the limit of ", kMaxRegionDepth);
}

}  // namespace

bool Region::Contains(const Region* other) const {
  if (kind == Kind::kRoot) return true;
  while (other && other != this) other = other->parent;
  return other != nullptr;
}

Region* Region::frame() {
  Region* region = this;
  while (region->kind == Kind::kBranch) region = region->parent;
  return region;
}

Region* Regions::Loop(Region* parent, const std::string& frame_name) {
  Region*& loop = loops_[frame_name][parent->frame()];
  if (!loop) loop = &all_.emplace_back(Region{.kind = Region::Kind::kLoop, .parent = parent, .frame_name = frame_name});
  // An invariant may enter from further out than the loop itself is.
  if (loop->parent->Contains(parent)) loop->parent = parent;
  return loop;
}

Region* Regions::Branch(Region* parent, Output predicate, bool side) {
  Region*& if_false = false_branches_[Source(predicate)][parent];
  if (!if_false) {
    const Region branch{.kind = Region::Kind::kBranch, .parent = parent, .predicate = predicate};
    if_false = &all_.emplace_back(branch);
    if_false->opposite = &all_.emplace_back(branch);
    if_false->opposite->side = true;
    if_false->opposite->opposite = if_false;
  }
  return side ? if_false->opposite : if_false;
}

Region* Regions::Of(Output tensor) {
  const Node& node = NodeOf(tensor);
  if (!node.region) return root();
  return node.flow == Flow::kSwitch ? Branch(node.region, node.inputs[1], tensor.index() == 1) : node.region;
}

Region* Regions::OfInputs(const Node& node) {
  Region* innermost = root();
  const auto consider = [&](Region* region) {
    if (region && innermost->Contains(region)) innermost = region;
  };
  for (const Output input : node.inputs) consider(input ? Of(input) : nullptr);
  for (const Operation input : node.control_inputs) consider(NodeOf(input).region);
  return innermost;
}

void Regions::Assign(Node& node) {
  if (node.flow == Flow::kMerge) {
    Region* common = nullptr;
    for (const Output input : node.inputs) {
      if (!input || IsBackEdge(input)) continue;
      if (!common) common = Of(input);
      while (!common->Contains(Of(input))) common = common->parent;
    }
    node.region = common ? common : root();
    return;
  }
  node.region = OfInputs(node);
  if (node.flow == Flow::kSwitch || node.flow == Flow::kEnter) CheckRoomWithin(node.region);
  if (node.flow == Flow::kEnter) {
    node.region = Loop(node.region, node.attrs.Get<std::string>("frame_name"));
    node.region->parallel_iterations = node.attrs.Get<int64_t>("parallel_iterations");
  } else if (node.flow == Flow::kExit && node.region->frame()->is_loop()) {
    node.region = node.region->frame()->parent;
  } else if (node.flow == Flow::kControlTrigger) {
    node.region = node.region->frame();
  }
}

}  // namespace sluice::internal
