// Chooses Highway's targets. A file of vector code includes this first, then defines HWY_TARGET_INCLUDE as its own path
// and includes <hwy/foreach_target.h> and <hwy/highway.h>.
#pragma once

// Each target compiles such a file once more, so only these are left: AVX-512, AVX2, NEON, and the portable fallback.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)

// Begins a loop whose trips don't depend on each other, so that the compiler vectorises it with no checks.
#ifdef __clang__
#define SLUICE_INDEPENDENT
#else
#define SLUICE_INDEPENDENT _Pragma("GCC ivdep")
#endif
