// What the C API's opaque types hold, and the one place where exceptions become statuses.
#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "sluice/scope.h"
#include "sluice/session.h"
#include "tensorflow/c/c_api.h"

struct TF_Status {
  TF_Code code = TF_OK;
  std::string message;
};

struct TF_Tensor {
  sluice::Tensor tensor;
};

struct TF_Graph {
  std::shared_ptr<sluice::Graph> graph = sluice::Graph::Create();
  std::mutex adding;  // TensorFlow lets any thread add nodes.
};

struct TF_ImportGraphDefOptions {
  sluice::ImportOptions options;
};

struct TF_SessionOptions {
  sluice::SessionOptions options = {.allow_soft_placement = false};  // As an empty ConfigProto has it.
};

struct TF_Session {
  explicit TF_Session(sluice::Session session) : session(std::move(session)) {}

  sluice::Session session;
  std::atomic<bool> closed = false;
};

namespace sluice::internal {

// Sets `status`, which may be null, from the exception being handled.
void SetStatusFromException(TF_Status* status) noexcept;

// Returns what `body` does, or else zero, and sets `status` either way.
template <typename Body>
auto Guarded(TF_Status* status, const Body& body) noexcept -> decltype(body()) {
  try {
    if (status) {
      status->code = TF_OK;
      status->message.clear();
    }
    return body();
  } catch (...) {
    SetStatusFromException(status);
    return decltype(body())();
  }
}

template <typename T>
T& NotNull(T* pointer, const char* name) {
  if (!pointer) throw InvalidArgument("'", name, "' is null");
  return *pointer;
}

inline Operation FromC(const TF_Operation* op) { return Operation(reinterpret_cast<const Node*>(op)); }
inline Output FromC(TF_Output output) { return {FromC(output.oper), output.index}; }
inline TF_Operation* ToC(Operation op) { return reinterpret_cast<TF_Operation*>(const_cast<Node*>(op.node())); }

// Empty for a null buffer.
std::string_view BytesOf(const TF_Buffer* buffer);
// Gives an empty buffer a copy of `bytes`.
void FillBuffer(TF_Buffer& buffer, std::string_view bytes);

}  // namespace sluice::internal
