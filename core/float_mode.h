#pragma once

#include <cstdint>

namespace sluice::internal {

// While it lives, this thread treats subnormal floats as zero, as TensorFlow's kernels do: they are a hundred times
// slower, and decaying optimizer slots fill with them. It then restores the caller's mode.
class FlushSubnormals {
 public:
  FlushSubnormals() : saved_(Get()) { Set(saved_ | kFlushBits); }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;
  ~FlushSubnormals() { Set(saved_); }

 private:
#if defined(__x86_64__)
  static constexpr uint64_t kFlushBits = 0x8040;
  static uint64_t Get() { return __builtin_ia32_stmxcsr(); }
  static void Set(uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr uint64_t kFlushBits = 1 << 24;
  static uint64_t Get() {
    uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void Set(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
  static constexpr uint64_t kFlushBits = 0;
  static uint64_t Get() { return 0; }
  static void Set(uint64_t) {}
#endif

  uint64_t saved_;
};

}  // namespace sluice::internal
