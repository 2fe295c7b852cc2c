// For the C functions that take or give serialized messages.
#pragma once

#include "c_api/handles.h"
#include "io/message.h"
#include "sluice/proto/graph.pb.h"

struct TF_Function {
  sluice::proto::FunctionDef definition;
};

namespace sluice::internal {

template <typename Message>
Message Parse(std::string_view bytes) {
  Message message;
  if (!TryParseBinary(bytes, message))
    throw InvalidArgument("the bytes are not a serialized ", Message::descriptor()->name());
  return message;
}

// "int", "list(type)" and so on.
std::string TypeName(const AttrDef& attr);

}  // namespace sluice::internal
