// Between Graph and GraphDef.
#pragma once

#include "sluice/scope.h"

namespace sluice::proto {
class AttrValue;
class GraphDef;
class NodeDef;
}  // namespace sluice::proto

namespace sluice::internal {

// What a scope adds to the nodes that are imported through it.
struct ImportSite {
  std::string device;            // For those that name none.
  std::vector<Operation> after;  // For those that have no inputs among the others.
};

// As Scope::Import. The payloads of constants move out of `message`.
std::vector<Operation> ImportGraphDef(proto::GraphDef&& message, const Scope& scope, const ImportOptions& options = {},
                                      const ImportSite& site = {});
std::vector<Operation> ImportGraphDef(std::string_view bytes, const Scope& scope, const ImportOptions& options = {},
                                      const ImportSite& site = {});
// Calls are written as they were given, but for those whose inner nodes something else reads, as a gradient does.
void ExportGraphDef(const Graph& graph, proto::GraphDef* message, bool inline_every_call = false);

// `node` as its file or its builder gave it, which differs for a call. Null for one that was inlined from a function.
const Node* AsWritten(const Node& node);
void NodeToProto(const Node& node, proto::NodeDef* message);
// What sluice can't read, such as a function's name, is kept as AttrValue::Opaque.
AttrValue AttrFromProto(proto::AttrValue&& message);
void AttrToProto(const AttrValue& value, proto::AttrValue* message);

}  // namespace sluice::internal
