// The simulated GPU's version of gpu/launch/launch.cuh and grid.cuh. Threads and blocks go backwards, so that a kernel
// which leans on their order goes wrong.
#pragma once

#include <array>
#include <cstring>
#include <memory>

#include "core/float_mode.h"
#include "tests/simulated_gpu/machine.h"

namespace sluice::internal::gpu {

template <typename F>
cudaError_t LaunchForEach(cudaStream_t stream, int64_t count, const F& f) {
  static_assert(std::is_trivially_copyable_v<F> && sizeof f + sizeof count <= 4096,
                "a kernel's arguments are copied as bytes");
  return simulated::Launch(stream, [=] {
    const FlushSubnormals flush;
    for (int64_t i = count - 1; i >= 0; --i) f(i);
  });
}

// Combines `term(i)` for each i below `count`, which is a power of two, in pairs.
template <typename Combine, typename Term>
auto CombineInPairs(int count, Combine combine, Term term) {
  std::array<decltype(term(0)), 512> terms;
  for (int i = count - 1; i >= 0; --i) terms.at(i) = term(i);
  for (int half = count / 2; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) terms[i] = combine(terms[i], terms[i + half]);
  }
  return terms[0];
}

template <typename T, int kThreads>
using PerThread = std::array<T, kThreads>;

template <int kThreads>
struct Block {
  template <typename F>
  void Threads(F f) const {
    for (int thread = kThreads - 1; thread >= 0; --thread) f(thread);
  }

  template <typename Combine, typename Term>
  auto Reduce(Term term) const {
    return CombineInPairs(kThreads, Combine(), term);
  }

  template <typename Combine, typename T, typename Term, typename Use>
  T Scan(T first, Term term, Use use) const {
    std::array<T, kThreads + 1> before = {first};
    for (int thread = 0; thread < kThreads; ++thread) before[thread + 1] = Combine()(before[thread], term(thread));
    Threads([&](int thread) { use(thread, before[thread]); });
    return before.back();
  }

  int64_t index;
};

template <typename F>
cudaError_t LaunchBlocks(cudaStream_t stream, int64_t count, const F& f) {
  static_assert(sizeof(typename F::Shared) <= 48 << 10, "a block has 48 KiB of shared memory");
  return LaunchForEach(stream, count, [f](int64_t index) {
    typename F::Shared shared;
    std::memset(static_cast<void*>(&shared), -1, sizeof shared);
    f(Block<F::kThreads>{index}, shared);
  });
}

template <typename F>
cudaError_t LaunchWarps(cudaStream_t stream, int64_t count, const F& f) {
  return LaunchForEach(stream, count, [f](int64_t row) {
    f.store(row, CombineInPairs(32, typename F::Combine(), [&](int lane) { return f.Term(row, lane, 32); }));
  });
}

struct Team {
  template <typename F>
  void ForEachLane(F f) const {
    for (unsigned lane = lanes; lane-- > 0;) f(lane);
  }

  template <typename Combine, typename Term>
  float Reduce(Combine combine, Term term) const {
    return CombineInPairs(static_cast<int>(lanes), combine, term);
  }

  unsigned lanes;
};

struct Grid {
  template <typename F>
  void ForEachRow(unsigned rows, unsigned lanes, F f) const {
    simulated::Require(lanes == 1 || lanes == 32 || lanes == threads, "a team is a thread, a warp or a block");
    for (unsigned row = rows; row-- > 0;) f(row, Team{lanes});
  }

  void Synchronize() const { simulated::Require(blocks == 1, "only the threads of one block wait for each other"); }

  unsigned blocks, threads;
};

template <typename F>
cudaError_t LaunchGrid(cudaStream_t stream, unsigned blocks, unsigned threads, const F& f) {
  simulated::Require(blocks > 0 && threads <= F::kMostThreads, "a launch is within its bounds");
  return LaunchForEach(stream, 1, [=](int64_t) { f(Grid{blocks, threads}); });
}

}  // namespace sluice::internal::gpu
