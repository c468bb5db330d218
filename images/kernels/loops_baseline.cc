// SSE2 on x86-64, and NEON on aarch64.

#include "core/cpu.h"
#include "images/kernels/pixel_loops.h"

const feedline::images::Loops& feedline::images::ChosenLoops() {
#if defined(__x86_64__)
  const Cpu& cpu = ThisCpu();
  static const Loops loops = cpu.isa == Isa::kPortable              ? kLoops
                             : cpu.isa == Isa::kAvx512 && cpu.vbmi2 ? Avx512Loops()
                                                                    : Avx2Loops();
  return loops;
#else
  return kLoops;
#endif
}
