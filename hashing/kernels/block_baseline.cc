// The kernels that every processor of an architecture can run, and the choice among all kernels.

#include "core/cpu.h"
#include "hashing/kernels/block_kernel.h"

namespace feedline::hashing {

const Kernels& ChosenKernels() {
  static const Kernels kernels = [] {
#if defined(__x86_64__)
    if (ThisCpu().isa == Isa::kAvx512) return Avx512Kernels();
    if (ThisCpu().isa == Isa::kAvx2) return Avx2Kernels();
#elif defined(__aarch64__)
    if (ThisCpu().isa == Isa::kNeon) return kKernels<1, 4>;
#endif
    return kKernels<1, 1>;
  }();
  return kernels;
}

}  // namespace feedline::hashing
