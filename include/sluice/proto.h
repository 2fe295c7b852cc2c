// The generated messages, in namespace sluice::proto, and conversions to and from them. Including this needs protobuf's
// headers, of the version that sluice was built with.
#pragma once

#include "sluice/proto/checkpoint.pb.h"
#include "sluice/proto/config.pb.h"
#include "sluice/proto/event.pb.h"
#include "sluice/proto/example.pb.h"
#include "sluice/proto/graph.pb.h"
#include "sluice/proto/model.pb.h"
#include "sluice/scope.h"

namespace sluice {

proto::TensorProto ToProto(const Tensor& tensor);
proto::GraphDef ToProto(const Graph& graph);

// These throw kInvalidArgument for a malformed message. Moving one in saves a copy of its tensors.
Tensor FromProto(proto::TensorProto message);
std::shared_ptr<Graph> FromProto(proto::GraphDef message);

}  // namespace sluice
