// For tests of the GPU module. They run on the simulated GPU, on the module that SLUICE_TEST_GPU_MODULE names, or with
// SLUICE_TEST_REAL_GPU set, on a real card.
#pragma once

#include <dlfcn.h>

#include <cstdlib>

#include "sluice/proto.h"
#include "tests/simulated_gpu/controls.h"
#include "tests/support/testing.h"

namespace sluice {

inline const SessionOptions kOnCpu = {.gpu = {.use = GpuOptions::Use::kNever}};
inline const SessionOptions kOnGpu = {.gpu = {.use = GpuOptions::Use::kRequired, .cards = {0}}};

class GpuTest : public ::testing::Test {
 protected:
  static bool IsReal() { return std::getenv("SLUICE_TEST_REAL_GPU") != nullptr; }

  void SetUp() override {
    if (IsReal()) return;
    for (const char* name : {"CUDA_VISIBLE_DEVICES", "SLUICE_GPU_POOL", "SLUICE_DEVICE", "SLUICE_TF32"}) unsetenv(name);
    const char* module = std::getenv("SLUICE_TEST_GPU_MODULE");
    setenv("SLUICE_GPU_MODULE", module ? module : SLUICE_SIMULATED_GPU, 1);
    setenv("XDG_CACHE_HOME", cache.path().c_str(), 1);
  }

  // A run must have given the card work, and the CPU must have taken none of it.
  static void ExpectWorkOnCard(const RunMetadata& metadata) {
    int64_t launches = 0;
    for (const auto& [device, work] : metadata.gpu_work) launches += work.launches;
    EXPECT_GT(launches, 0);
    for (const RunMetadata::Detour& detour : metadata.detours) ADD_FAILURE() << detour.name << ": " << detour.why;
  }

  // Each device's nodes in the plan for these results, by "CPU:0", "GPU:0" and so on.
  class Parts {
   public:
    Parts(Session& session, const std::vector<Feed>& feeds, const std::vector<Output>& fetches,
          const std::vector<Operation>& targets = {}) {
      results = session.Run(feeds, fetches, targets, {.metadata = &metadata, .partition_graphs = true});
      for (const auto& [device, bytes] : metadata.partition_graphs) {
        graphs_[device.substr(device.rfind("device:") + 7)].ParseFromString(bytes);
      }
    }

    std::string DeviceOf(Operation op) const {
      for (const auto& [device, graph] : graphs_) {
        for (const proto::NodeDef& node : graph.node()) {
          if (node.name() == op.name() && node.op() == op.type()) return device;
        }
      }
      return "nowhere";
    }

    int Count(const std::string& device, std::string_view op) const {
      const auto part = graphs_.find(device);
      return part == graphs_.end() ? 0 : std::ranges::count(part->second.node(), op, &proto::NodeDef::op);
    }

    std::vector<Tensor> results;
    RunMetadata metadata;

   private:
    std::map<std::string, proto::GraphDef> graphs_;
  };

  Scope s;
  ScratchFolder cache;
};

// For tests that steer or watch the simulated GPU.
class SimulatedGpuTest : public GpuTest {
 protected:
  void SetUp() override {
    if (IsReal()) GTEST_SKIP() << "needs the simulated GPU";
    GpuTest::SetUp();
    void* module = dlopen(SLUICE_SIMULATED_GPU, RTLD_NOW | RTLD_LOCAL);
    ASSERT_NE(module, nullptr) << dlerror();
    gpu = reinterpret_cast<decltype(&sluice_simulated_controls)>(dlsym(module, "sluice_simulated_controls"))();
    *gpu = {};
    // The process remembers these passes of the self-check, which so stays out of the counts.
    for (const bool tf32 : {false, true})
      Session(s.graph(), {.gpu = {.use = GpuOptions::Use::kRequired, .allow_tf32 = tf32}});
    *gpu = {};
  }

  void TearDown() override {
    if (!gpu) return;
    for (const size_t held : gpu->held) EXPECT_EQ(held, 0) << "closed sessions still hold memory";
    EXPECT_EQ(gpu->pinned, 0) << "closed sessions still pin memory";
    *gpu = {};
  }

  simulated::Controls* gpu = nullptr;
};

}  // namespace sluice
