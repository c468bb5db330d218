// The kernels that need no instructions beyond their architecture's own.

#include "hashing/block_kernel.h"

namespace feedline::hashing {

Kernels PortableKernels() { return kKernels<1, 1>; }

#if defined(__aarch64__)
Kernels NeonKernels() { return kKernels<1, 4>; }
#endif

}  // namespace feedline::hashing
