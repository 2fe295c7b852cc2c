// A client of the C API and of nothing else, so that its tests can be linked against libtensorflow too.
#pragma once

#include <gmock/gmock.h>

#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "tensorflow/c/c_api.h"

namespace sluice {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;
using Floats = std::vector<float>;
using Sizes = std::vector<int64_t>;

inline Owned<TF_Tensor> TensorOf(const Floats& values, const Sizes& sizes = {}) {
  const size_t bytes = values.size() * sizeof(float);
  TF_Tensor* tensor = TF_AllocateTensor(TF_FLOAT, sizes.data(), static_cast<int>(sizes.size()), bytes);
  std::memcpy(TF_TensorData(tensor), values.data(), bytes);
  return {tensor, TF_DeleteTensor};
}

// Takes ownership.
inline Floats ValuesOf(TF_Tensor* tensor) {
  if (!tensor) return {};
  const Owned<TF_Tensor> owned(tensor, TF_DeleteTensor);
  const auto* values = static_cast<const float*>(TF_TensorData(tensor));
  return {values, values + TF_TensorElementCount(tensor)};
}

class Client : public ::testing::Test {
 protected:
  ::testing::AssertionResult Is(TF_Code code) const {
    return ::testing::AssertionResult(TF_GetCode(status) == code) << TF_GetCode(status) << ": " << TF_Message(status);
  }
  TF_Output Finish(TF_OperationDescription* description) const {
    TF_Operation* op = TF_FinishOperation(description, status);
    EXPECT_TRUE(Is(TF_OK));
    return {op, 0};
  }
  TF_Output Input(TF_Graph* in, const char* name, const Sizes& sizes = {}) const {
    TF_OperationDescription* description = TF_NewOperation(in, "Placeholder", name);
    TF_SetAttrType(description, "dtype", TF_FLOAT);
    TF_SetAttrShape(description, "shape", sizes.data(), static_cast<int>(sizes.size()));
    return Finish(description);
  }
  TF_Output Constant(TF_Graph* in, const char* name, float value) const {
    TF_OperationDescription* description = TF_NewOperation(in, "Const", name);
    TF_SetAttrType(description, "dtype", TF_FLOAT);
    TF_SetAttrTensor(description, "value", TensorOf({value}).get(), status);
    return Finish(description);
  }
  TF_Output Apply(TF_Graph* in, const char* op, const char* name, const std::vector<TF_Output>& inputs) const {
    TF_OperationDescription* description = TF_NewOperation(in, op, name);
    for (const TF_Output input : inputs) TF_AddInput(description, input);
    return Finish(description);
  }
  Sizes ShapeOf(TF_Output output) const {
    Sizes sizes(TF_GraphGetTensorNumDims(graph, output, status));
    TF_GraphGetTensorShape(graph, output, sizes.data(), static_cast<int>(sizes.size()), status);
    return sizes;
  }
  // In a new session, with a scalar for `in`.
  Floats Evaluate(TF_Output out, TF_Output in, float value) const {
    const Owned<TF_SessionOptions> options(TF_NewSessionOptions(), TF_DeleteSessionOptions);
    TF_Session* session = TF_NewSession(graph, options.get(), status);
    const Owned<TF_Tensor> owned = TensorOf({value});
    TF_Tensor *fed = owned.get(), *result = nullptr;
    TF_SessionRun(session, nullptr, &in, &fed, 1, &out, &result, 1, nullptr, 0, nullptr, status);
    EXPECT_TRUE(Is(TF_OK));
    TF_DeleteSession(session, status);
    return ValuesOf(result);
  }
  static Owned<TF_Graph> NewGraph() { return {TF_NewGraph(), TF_DeleteGraph}; }
  static Owned<TF_Buffer> NewBuffer() { return {TF_NewBuffer(), TF_DeleteBuffer}; }

  const Owned<TF_Status> owned_status{TF_NewStatus(), TF_DeleteStatus};
  const Owned<TF_Graph> owned_graph = NewGraph();
  TF_Status* const status = owned_status.get();
  TF_Graph* const graph = owned_graph.get();
};

}  // namespace sluice
