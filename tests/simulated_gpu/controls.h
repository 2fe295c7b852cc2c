// How tests steer and watch the simulated GPU.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sluice::simulated {

enum class Fault : uint8_t {
  kNone,
  kOldDriver,
  kNoDriver,
  kExclusiveMode,
  kNoCodeForCard,
  kDnnOfOtherCuda,
  kDnnDroppedCard,
  kNoManagementLibrary,
  kNoChannelsLast,  // cuDNN has no convolution for that layout.
  kNoConvolution,
  kConvolutionFails,  // cuDNN plans for the card, and then can't run on it.
  kWrongProducts,
  kReluDropsNan,  // The libraries' fused Relu makes 0 of it.
  kNoCapture,
  kLostRank,        // NCCL's kernels never end.
  kWrongGenerated,  // A kernel that NVRTC made does nothing.
};

inline constexpr int kMostCards = 4;

struct Controls {
  int cards = 1;  // Or SLUICE_SIMULATED_CARDS.
  size_t bytes_a_card = size_t{8} << 30;
  size_t held_by_others[kMostCards] = {};
  Fault fault = Fault::kNone;       // SLUICE_SIMULATED_FAULT gives its first value, by number.
  int64_t failing_allocation = -1;  // Counted in `allocations`. That call to cudaMalloc fails, and so does the next.

  // What has happened.
  int64_t surveys = 0, allocations = 0, launches = 0, uploads = 0, downloads = 0, peer_copies = 0;
  int64_t waits = 0;  // Those of the host that found work left to do.
  int64_t algorithm_searches = 0, tf32_calls = 0;
  size_t held[kMostCards] = {};
  size_t pinned = 0;
  int64_t submissions = 0;  // Of single launches and copies, and of graphs.
  int64_t replays = 0, refused_in_capture = 0;
  int64_t generated_launches = 0;
  // Of cuDNN's plans, and those of them with a workspace that could hold the images, as for a hidden transpose.
  int64_t plans = 0, roomy_plans = 0;

  bool computes = true;  // Otherwise launches are only counted.
};

}  // namespace sluice::simulated

extern "C" sluice::simulated::Controls* sluice_simulated_controls();
