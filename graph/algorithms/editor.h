// Changing nodes that are already in a graph. A Scope only ever adds them.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "graph/ir/graph_impl.h"

namespace sluice::internal {

// A copy of `graph` for an editor to rewrite and ExportGraphDef to write out. It has no collections, and can't be run.
// Each call is one node, as ExportGraphDef would write it, unless `inline_every_call`. Constants are shared.
std::shared_ptr<Graph> DraftOf(const Graph& graph, bool inline_every_call);

// The attributes that a node's file or builder gave it, without the defaults of its op.
Attrs WrittenAttrs(Operation op);

// Holds a graph's lock for as long as it lives, so its thread looks nodes up through it and not through the Graph.
// A session keeps the plans that it made before an edit.
class GraphEditor {
 public:
  explicit GraphEditor(Graph& graph);

  // Null if there is none.
  Operation Find(std::string_view name) const;
  // What has the same name here as a tensor of the graph that this is a draft of. Null if there is none.
  Output Find(Output original) const;
  std::vector<Operation> operations() const;
  // `name`, with "_1", "_2" and so on added if that is taken. A prefix ends in a slash.
  std::string UniqueName(const std::string& name) const;
  std::string UniquePrefix(const std::string& name) const;

  // These edits leave a graph fit to run. They throw kInvalidArgument if the node or its readers would no longer fit,
  // and kUnimplemented for a node that is a call, or was inlined from one.

  void SetInput(Operation op, int input, Output source);
  void AddControlInput(Operation op, Operation input);
  void ClearControlInputs(Operation op);
  void SetDevice(Operation op, std::string_view device);
  void SetAttrs(Operation op, Attrs attrs);
  // The serialized fields of its NodeDef that sluice carries along.
  void SetUnreadFields(Operation op, std::string fields);
  // What a resource or a variant holds. Null if that is unknown.
  void SetHeld(Output handle, std::shared_ptr<const TensorInfo> held);

  // These are for a draft. They check no types, since a rewrite of a loop fits only once all its nodes are changed.

  // Throws kInvalidArgument if the name is taken.
  Output Add(const std::string& name, std::string_view type, std::vector<Output> inputs, Attrs attrs = {});
  Output AddConst(const std::string& name, const Tensor& value);
  // A NoOp that waits for `steps`.
  Operation AddGroup(const std::string& name, std::vector<Operation> steps);
  // Gives a node another op, data inputs and attributes. Its control inputs stay.
  void Become(Operation op, std::string_view type, std::vector<Output> inputs, Attrs attrs = {});
  void BecomeConst(Operation op, const Tensor& value);
  // Has every reader of a key take its value instead. So does a control edge, if the key is its node's only output.
  void Redirect(const std::unordered_map<Output, Output, HandleHash>& replacements);
  // Removes all other nodes, and colocation with them. Handles to those dangle once the editor is gone.
  void Keep(const std::unordered_set<std::string>& names);
  // Removes the function library if no node names a function.
  void DropUnusedLibrary();

 private:
  Node& Mutable(Operation op);

  Graph& graph_;
  GraphImpl& impl_;
  std::unique_lock<std::shared_mutex> lock_;
  std::vector<std::unique_ptr<Node>> removed_;
};

}  // namespace sluice::internal
