// The simulated cards: memory that the host can't touch, and streams that do nothing until something waits for them.
// Misuse that a real GPU might get away with aborts.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <mutex>

#include "tests/simulated_gpu/controls.h"

namespace sluice::simulated {

// Held while any call works on the machine.
std::unique_lock<std::recursive_mutex> Lock();
Controls& controls();
void Require(bool condition, const char* rule);

// Aborts once the process has begun to exit, by when CUDA has shut down.
void RequireRunning();

int CurrentCard();
int CardOf(cudaStream_t stream);

// Null if the card is full. New memory holds NaNs.
void* Allocate(int card, size_t bytes);
void Free(void* memory);
size_t FreeBytes(int card);
// Aborts unless the range lies in one allocation of the card, and starts at a multiple of `alignment`.
void RequireOnCard(int card, const void* memory, size_t bytes, size_t alignment = 1);
// Lets the code that plays a card reach its memory, for as long as this lives.
class Access {
 public:
  explicit Access(int card);
  Access(const Access&) = delete;
  Access& operator=(const Access&) = delete;
  ~Access();

 private:
  int card_;
};

// `count` goes up when the work is submitted, which for work that is captured is at each replay.
void Enqueue(cudaStream_t stream, std::function<void()> work, int64_t Controls::* count = nullptr);
// The same for a kernel, which the card may have no code for.
cudaError_t Launch(cudaStream_t stream, std::function<void()> kernel);

}  // namespace sluice::simulated
