#include "hashing/kernels/block.h"

#if defined(__x86_64__)
FEEDLINE_BEGIN_TARGET("avx2,bmi2")
#include "hashing/kernels/block_kernel.h"

feedline::hashing::Kernels feedline::hashing::Avx2Kernels() { return kKernels<1, 8>; }
FEEDLINE_END_TARGET
#endif
