// SSE2 on x86-64, and NEON on aarch64.

#include "core/cpu.h"
#include "images/kernels/pixel_loops.h"

const feedline::images::Loops& feedline::images::ChosenLoops() {
#if defined(__x86_64__)
  static const Loops loops = ThisCpu().isa == Isa::kAvx512 ? Avx512Loops()
                             : ThisCpu().isa == Isa::kAvx2 ? Avx2Loops()
                                                           : kLoops;
  return loops;
#else
  return kLoops;
#endif
}
