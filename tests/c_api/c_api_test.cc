#include "tensorflow/c/c_api.h"

#include <algorithm>
#include <cfenv>
#include <csignal>

#include "sluice/ops/math.h"
#include "sluice/proto/config.pb.h"
#include "tests/c_api/client.h"
#include "tests/support/testing.h"

namespace sluice {
namespace {

Owned<TF_Buffer> BufferOf(const std::string& bytes) {
  return {TF_NewBufferFromString(bytes.data(), bytes.size()), TF_DeleteBuffer};
}

// y = 2x on the second CPU device, and echo = text.
class CApi : public ::testing::Test {
 protected:
  void SetUp() override {
    const Scope s;
    ops::Mul(s.WithName("y").WithDevice("/cpu:1"), ops::Placeholder(s.WithName("x"), DType::kFloat, {-1}), 2);
    ops::Identity(s.WithName("echo"), ops::Placeholder(s.WithName("text"), DType::kString));
    proto::ConfigProto config;
    (*config.mutable_device_count())["CPU"] = 2;
    config.set_intra_op_parallelism_threads(-1);
    const std::string bytes = config.SerializeAsString();
    const Owned<TF_SessionOptions> options(TF_NewSessionOptions(), TF_DeleteSessionOptions);
    TF_SetConfig(options.get(), bytes.data(), bytes.size(), status.get());
    // The graph may be filled after its session is made.
    session = TF_NewSession(graph.get(), options.get(), status.get());
    TF_GraphImportGraphDef(graph.get(), BufferOf(s.graph()->ToGraphDef()).get(), nullptr, status.get());
    ASSERT_EQ(TF_GetCode(status.get()), TF_OK) << TF_Message(status.get());
  }
  void TearDown() override { TF_DeleteSession(session, status.get()); }

  TF_Output Named(const char* name) const { return {TF_GraphOperationByName(graph.get(), name), 0}; }
  Owned<TF_Tensor> Run(TF_Output in, TF_Tensor* value, TF_Output out, const TF_Buffer* options = nullptr,
                       TF_Buffer* metadata = nullptr) {
    TF_Tensor* result = value;
    TF_SessionRun(session, options, &in, &value, 1, &out, &result, 1, nullptr, 0, metadata, status.get());
    return {result, TF_DeleteTensor};
  }
  static Owned<TF_Tensor> Vector(TF_DataType type, int64_t size, size_t width) {
    Owned<TF_Tensor> tensor(TF_AllocateTensor(type, &size, 1, size * width), TF_DeleteTensor);
    std::memset(TF_TensorData(tensor.get()), 0, size * width);
    return tensor;
  }

  Owned<TF_Status> status{TF_NewStatus(), TF_DeleteStatus};
  Owned<TF_Graph> graph{TF_NewGraph(), TF_DeleteGraph};
  TF_Session* session = nullptr;
};

TEST_F(CApi, RunsOnBorrowedMemoryAfterTheGraphIsDeleted) {
  alignas(64) float memory[8] = {1, 2, 3};
  const int64_t size = 8;
  int frees = 0;
  const auto count_free = [](void*, size_t, void* count) { ++*static_cast<int*>(count); };
  Owned<TF_Tensor> x(TF_NewTensor(TF_FLOAT, &size, 1, memory, sizeof memory, count_free, &frees), TF_DeleteTensor);
  const TF_Output in = Named("x"), out = Named("y");
  EXPECT_EQ(TF_GraphGetTensorNumDims(graph.get(), out, status.get()), 1);
  graph.reset();

  const Owned<TF_Tensor> y = Run(in, x.get(), out);
  ASSERT_TRUE(y) << TF_Message(status.get());
  EXPECT_EQ(static_cast<float*>(TF_TensorData(y.get()))[2], 6);
  EXPECT_EQ(memory[2], 3);
  EXPECT_EQ(TF_Dim(y.get(), 5), -1);
  EXPECT_EQ(frees, 0);
  x.reset();
  EXPECT_EQ(frees, 1);
}

TEST_F(CApi, PassesStringsOfAnyLength) {
  const std::string text = "longer than the twenty-two bytes that fit in place";
  const Owned<TF_Tensor> in = Vector(TF_STRING, 2, sizeof(TF_TString));
  TF_StringCopy(static_cast<TF_TString*>(TF_TensorData(in.get())) + 1, text.data(), text.size());
  const Owned<TF_Tensor> out = Run(Named("text"), in.get(), Named("echo"));
  const auto* strings = static_cast<TF_TString*>(TF_TensorData(out.get()));
  EXPECT_EQ(TF_StringGetSize(strings), 0);
  EXPECT_EQ(std::string(TF_StringGetDataPointer(strings + 1), TF_StringGetSize(strings + 1)), text);
}

TEST_F(CApi, ReportsPartitionGraphs) {
  proto::RunOptions options;
  options.set_output_partition_graphs(true);
  const Owned<TF_Buffer> bytes(TF_NewBuffer(), TF_DeleteBuffer);
  Run(Named("x"), Vector(TF_FLOAT, 2, 4).get(), Named("y"), BufferOf(options.SerializeAsString()).get(), bytes.get());
  proto::RunMetadata metadata;
  ASSERT_TRUE(metadata.ParseFromArray(bytes->data, static_cast<int>(bytes->length)));
  EXPECT_EQ(metadata.partition_graphs_size(), 2);
}

TEST_F(CApi, ATraceFillsStepStats) {
  proto::RunOptions options;
  options.set_trace_level(proto::RunOptions::FULL_TRACE);
  const Owned<TF_Buffer> bytes(TF_NewBuffer(), TF_DeleteBuffer);
  Run(Named("x"), Vector(TF_FLOAT, 2, 4).get(), Named("y"), BufferOf(options.SerializeAsString()).get(), bytes.get());
  proto::RunMetadata metadata;
  ASSERT_TRUE(metadata.ParseFromArray(bytes->data, static_cast<int>(bytes->length)));
  std::map<std::string, std::string> devices;
  for (const auto& device : metadata.step_stats().dev_stats()) {
    for (const auto& node : device.node_stats()) {
      devices[node.node_name()] = device.device();
      EXPECT_GT(node.all_start_micros(), 0);
    }
  }
  EXPECT_THAT(devices["y"], HasSubstr("CPU:1"));
}

TEST_F(CApi, LeavesSignalsAndFloatingPointModesAlone) {
  std::fesetround(FE_UPWARD);
  Run(Named("x"), Vector(TF_FLOAT, 1 << 20, 4).get(), Named("y"));
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  const volatile float tiny = std::numeric_limits<float>::min();
  EXPECT_GT(tiny / 4, 0);
  for (const int signal : {SIGINT, SIGTERM, SIGPIPE, SIGCHLD, SIGUSR1}) {
    struct sigaction action = {};
    sigaction(signal, nullptr, &action);
    EXPECT_TRUE(action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) << signal;
  }
}

TEST_F(CApi, AFeedOfAnotherShapeIsNamedOnlyIfTheRunFails) {
  const Scope s;
  const Output matrix = ops::Placeholder(s.WithName("matrix"), DType::kFloat, {2, 2});
  s.WithName("square").Add("MatMul", {matrix, matrix});
  TF_GraphImportGraphDef(graph.get(), BufferOf(s.graph()->ToGraphDef()).get(), nullptr, status.get());
  EXPECT_FALSE(Run(Named("matrix"), Vector(TF_FLOAT, 4, 4).get(), Named("square")));
  EXPECT_THAT(TF_Message(status.get()), HasSubstr("'matrix' takes shape [2,2], but was fed shape [4]"));
  const int64_t larger[] = {3, 3};
  const Owned<TF_Tensor> fed(TF_AllocateTensor(TF_FLOAT, larger, 2, 9 * sizeof(float)), TF_DeleteTensor);
  std::fill_n(static_cast<float*>(TF_TensorData(fed.get())), 9, 1);
  const Owned<TF_Tensor> square = Run(Named("matrix"), fed.get(), Named("square"));
  ASSERT_TRUE(square) << TF_Message(status.get());
  EXPECT_EQ(TF_TensorElementCount(square.get()), 9);
}

TEST_F(CApi, MistakesSetAStatus) {
  const Owned<TF_Tensor> ints = Vector(TF_INT32, 2, 4), floats = Vector(TF_FLOAT, 2, 4);
  EXPECT_FALSE(Run(Named("x"), ints.get(), Named("y")));
  EXPECT_STREQ(TF_Message(status.get()), "'x' takes float32, but was fed int32");
  EXPECT_FALSE(Run(Named("x"), nullptr, Named("y")));
  EXPECT_FALSE(Run(Named("x"), floats.get(), Named("missing")));
  EXPECT_EQ(TF_GetCode(status.get()), TF_INVALID_ARGUMENT);
  EXPECT_FALSE(Run(Named("x"), floats.get(), {Named("y").oper, 3}));
  EXPECT_EQ(TF_GetCode(status.get()), TF_OUT_OF_RANGE);
  const int64_t size = 2;
  EXPECT_EQ(TF_AllocateTensor(TF_FLOAT, &size, 1, 7), nullptr);

  EXPECT_TRUE(Run(Named("x"), floats.get(), Named("y")));
  TF_CloseSession(session, status.get());
  EXPECT_FALSE(Run(Named("x"), floats.get(), Named("y")));
  EXPECT_EQ(TF_GetCode(status.get()), TF_CANCELLED);
}

}  // namespace
}  // namespace sluice
