#include "hashing/block.h"

#if defined(__x86_64__)
// In these versions of Clang, the width of the registers is a feature of its own.
#if __clang_major__ >= 18 && __clang_major__ <= 21
FEEDLINE_BEGIN_TARGET("avx2,bmi2,avx512f,avx512dq,avx512bw,avx512vl,evex512")
#else
FEEDLINE_BEGIN_TARGET("avx2,bmi2,avx512f,avx512dq,avx512bw,avx512vl")
#endif
#include "hashing/block_kernel.h"

feedline::hashing::Kernels feedline::hashing::Avx512Kernels() { return kKernels<8, 16>; }
FEEDLINE_END_TARGET
#endif
