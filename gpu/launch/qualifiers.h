// NVRTC reads this file too.
#pragma once

// SLUICE_DEVICE marks what only a GPU runs, or the host in its place when the GPU is simulated.
#ifdef __CUDACC__
#define SLUICE_DEVICE __device__
#define SLUICE_OUT_OF_LINE __noinline__
#define SLUICE_UNROLL _Pragma("unroll")
#else
#define SLUICE_DEVICE
#define SLUICE_OUT_OF_LINE
#define SLUICE_UNROLL
#endif
