// What a kind of container puts around each payload, and how its records are checked.

#ifndef FEEDLINE_STORAGE_KERNELS_FRAMING_H_
#define FEEDLINE_STORAGE_KERNELS_FRAMING_H_

#include <cstdint>

#include "core/buffer.h"
#include "core/bytes.h"

namespace feedline::storage {

// Why a reader stopped. `Stop` in _payloads.py has the same numbers.
enum class Stop { kNone, kCut, kBadLength, kBadPayload, kChanged };

// The positions of some payloads in one block of memory, as int64.
struct Extents {
  Buffer starts;
  Buffer sizes;
};

struct Framing {
  static constexpr char kName[] = "feedline.storage.Framing";

  // Compares a payload, whose header and footer lie around it, with the checksum in its index.
  // `next` will be read next, and may only be prefetched.
  Stop (*check)(const Framing&, Bytes payload, uint32_t indexed, bool verify, Bytes next);
  int64_t header, footer;
  size_t checked = Bytes::npos;  // The most bytes of a payload that its checksum covers.
};

}  // namespace feedline::storage

#endif  // FEEDLINE_STORAGE_KERNELS_FRAMING_H_
