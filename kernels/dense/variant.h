// Comes before Eigen's headers in a source that is compiled once for each variant of dense.h. Each variant has an Eigen
// of its own name, so that the linker never gives one's code to another.
#pragma once

#include "kernels/dense/dense.h"

#ifdef SLUICE_FOR_AVX2
#define SLUICE_VARIANT avx2
#define Eigen EigenForAvx2
#define SLUICE_FOR_EACH_TYPE(DO) DO(float) DO(double)
#else
#define SLUICE_VARIANT portable
#define Eigen PortableEigen
#define SLUICE_FOR_EACH_TYPE(DO) DO(double) DO(std::complex<double>)
#endif
