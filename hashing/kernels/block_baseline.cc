// The kernels that every processor of an architecture can run, and the choice among all kernels.

#include "core/cpu.h"
#include "hashing/kernels/block_kernel.h"

namespace feedline::hashing {

Kernels PortableKernels() { return kKernels<1, 1>; }

#if defined(__aarch64__)
Kernels NeonKernels() { return kKernels<1, 4>; }
#endif

const Kernels& ChosenKernels() {
  static const Kernels kernels = [] {
#if defined(__x86_64__)
    if (ThisCpu().isa == Isa::kAvx512) return Avx512Kernels();
    if (ThisCpu().isa == Isa::kAvx2) return Avx2Kernels();
#elif defined(__aarch64__)
    if (ThisCpu().isa == Isa::kNeon) return NeonKernels();
#endif
    return PortableKernels();
  }();
  return kernels;
}

}  // namespace feedline::hashing
