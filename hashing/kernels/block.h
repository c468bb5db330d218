// Hashes a block of strings with the widest instructions that the processor has.

#ifndef FEEDLINE_HASHING_KERNELS_BLOCK_H_
#define FEEDLINE_HASHING_KERNELS_BLOCK_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "core/bytes.h"

namespace feedline::hashing {

// FINGERPRINT, MURMUR and SIP in _recipe.py have the same numbers.
enum class Algorithm { kFingerprint, kMurmur, kSip };

struct Hash {
  Algorithm algorithm;
  uint64_t key[2];  // For SipHash.
};

// Up to kCapacity strings. The arrays are padded, since the last vector may run past `count`.
struct Block {
  static constexpr size_t kCapacity = 512, kPadded = kCapacity + 16;

  size_t count;
  alignas(64) const char* starts[kPadded];
  alignas(64) uint64_t sizes[kPadded];
};

// `hash % divisor + first`, by Barrett's reduction which needs no division. The divisor is from 1
// to 2**63.
struct Buckets {
  Buckets(uint64_t divisor, uint64_t first)
      : divisor(divisor), reciprocal(UINT64_MAX / divisor), first(first) {}

  uint64_t divisor, reciprocal, first;
};

struct Kernels {
  // Writes `block.count` hashes, and perhaps more: `out` has room for Block::kPadded.
  void (*hash)(const Hash& hash, Block& block, uint64_t* out);
  // `out` may be `hashes`.
  void (*reduce)(const Buckets& buckets, const uint64_t* hashes, size_t count, uint64_t* out);
  // Fill a block from Arrow's offsets, and return false if one points outside `data`.
  bool (*from_offsets)(const int32_t* bounds, Bytes data, Block& block);
  bool (*from_large_offsets)(const int64_t* bounds, Bytes data, Block& block);
};

// The kernels of the instruction set that is in use.
const Kernels& ChosenKernels();

// These are defined only on x86-64.
Kernels Avx2Kernels();
Kernels Avx512Kernels();

}  // namespace feedline::hashing

#endif  // FEEDLINE_HASHING_KERNELS_BLOCK_H_
