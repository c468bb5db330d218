#include "images/kernels/loops.h"

#if defined(__x86_64__)
#define FEEDLINE_HAS_AVX2
#define FEEDLINE_HAS_AVX512
FEEDLINE_BEGIN_AVX512_WITH(",bmi,movbe,avx512vbmi,avx512vbmi2")
#include "images/kernels/pixel_loops.h"

feedline::images::Loops feedline::images::Avx512Loops() { return kLoops; }
FEEDLINE_END_TARGET
#endif
