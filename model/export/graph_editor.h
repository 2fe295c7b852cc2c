#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "sluice/attr.h"
#include "sluice/proto/graph.pb.h"

namespace sluice::internal {

// Rewrites a GraphDef on its way in or out, which a Graph, whose nodes never change, has no way to do.
class GraphEditor {
 public:
  explicit GraphEditor(proto::GraphDef& graph);

  proto::NodeDef* Find(const std::string& name) const;  // Null if there is none.
  // `name`, with "_1", "_2" and so on added if that is taken. A prefix ends in a slash.
  std::string UniqueName(const std::string& name) const;
  std::string UniquePrefix(const std::string& name) const;
  proto::NodeDef& Add(const std::string& name, const std::string& op, const std::vector<std::string>& inputs,
                      const Attrs& attrs = {});
  proto::NodeDef& AddConst(const std::string& name, const Tensor& value);
  // Gives a node another op, attributes and data inputs. Its control inputs stay.
  static void Become(proto::NodeDef& node, const std::string& op, const std::vector<std::string>& inputs,
                     const Attrs& attrs = {});
  // Removes all other nodes, and colocation with them.
  void Keep(const std::unordered_set<std::string>& names);
  // Removes the function library if no node names a function.
  void DropUnusedLibrary();

  proto::GraphDef& graph() const { return graph_; }

 private:
  proto::GraphDef& graph_;
  std::unordered_map<std::string, proto::NodeDef*> nodes_;
};

}  // namespace sluice::internal
