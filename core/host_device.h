#pragma once

// Marks arithmetic that CPU and GPU kernels share.
#ifdef __CUDACC__
#define SLUICE_HOST_DEVICE __host__ __device__
#else
#define SLUICE_HOST_DEVICE
#endif
