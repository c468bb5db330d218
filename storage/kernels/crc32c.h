// CRC-32C (Castagnoli), as in RFC 3720.

#ifndef FEEDLINE_STORAGE_KERNELS_CRC32C_H_
#define FEEDLINE_STORAGE_KERNELS_CRC32C_H_

#include <cstdint>

#include "core/bytes.h"

namespace feedline::storage {

// Uses the processor's CRC instruction where ThisCpu() allows it, and tables elsewhere.
// It also prefetches a similar amount of `next`, since the memory bus is otherwise idle.
uint32_t Crc32c(Bytes data, Bytes next = {});

}  // namespace feedline::storage

#endif  // FEEDLINE_STORAGE_KERNELS_CRC32C_H_
