// libFuzzer's entry points. SLUICE_FUZZ_TARGET is the name of the program's target.
#include <algorithm>
#include <cstdio>

#include "tests/fuzz/targets.h"

namespace {

namespace fuzz = sluice::fuzz;

constexpr std::string_view kTarget = SLUICE_FUZZ_TARGET;

std::string_view Bytes(const uint8_t* data, size_t size) { return {reinterpret_cast<const char*>(data), size}; }

size_t Put(const std::string& bytes, uint8_t* out, size_t room) {
  return bytes.size() > room ? 0 : std::ranges::copy(bytes, out).out - out;
}

}  // namespace

extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

// As on a small machine, a large tensor is refused. Any other allocation of that size is a find.
const char* __asan_default_options() { return "allocator_may_return_null=1:max_allocation_size_mb=256"; }
const char* __ubsan_default_options() { return "halt_on_error=1:print_stacktrace=1"; }

int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  stderr = std::fopen("/dev/null", "w");  // For Print. libFuzzer already has the real one.
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  (kTarget == "graph" ? fuzz::Graph : kTarget == "model" ? fuzz::Model : fuzz::Data)(Bytes(data, size));
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  sluice::Dice dice(seed);
  const auto mutate = kTarget == "graph" ? fuzz::MutateGraph : fuzz::MutateModel;
  const size_t changed = kTarget == "data" || dice.OneIn(5) ? 0 : Put(mutate(dice, Bytes(data, size)), data, room);
  return changed ? changed : LLVMFuzzerMutate(data, size, room);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t* a, size_t a_size, const uint8_t* b, size_t b_size, uint8_t* out,
                                 size_t room, unsigned seed) {
  sluice::Dice dice(seed);
  return kTarget == "graph" && dice.OneIn(4)
             ? Put(fuzz::SpliceGraphs(dice, Bytes(a, a_size), Bytes(b, b_size)), out, room)
             : 0;
}

}  // extern "C"
