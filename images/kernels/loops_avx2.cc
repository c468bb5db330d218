#include "images/kernels/loops.h"

#if defined(__x86_64__)
#define FEEDLINE_HAS_AVX2
FEEDLINE_BEGIN_TARGET("avx2,bmi,bmi2,movbe,popcnt")
#include "images/kernels/pixel_loops.h"

feedline::images::Loops feedline::images::Avx2Loops() { return kLoops; }
FEEDLINE_END_TARGET
#endif
