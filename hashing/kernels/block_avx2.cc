#include "hashing/kernels/block.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define FEEDLINE_HAS_AVX2
FEEDLINE_BEGIN_TARGET("avx2,bmi2,popcnt")
#include "hashing/kernels/block_kernel.h"

feedline::hashing::Kernels feedline::hashing::Avx2Kernels() { return kKernels<8, 8>; }
FEEDLINE_END_TARGET
#endif
