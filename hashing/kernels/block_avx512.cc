#include "hashing/kernels/block.h"

#if defined(__x86_64__)
#include <immintrin.h>

#define FEEDLINE_HAS_AVX2
#define FEEDLINE_HAS_AVX512
FEEDLINE_BEGIN_AVX512
#include "hashing/kernels/block_kernel.h"

feedline::hashing::Kernels feedline::hashing::Avx512Kernels() { return kKernels<8, 16>; }
FEEDLINE_END_TARGET
#endif
