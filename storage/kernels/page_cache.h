// Prefetches records from the disk, and detects when reads miss the page cache.

#ifndef FEEDLINE_STORAGE_KERNELS_PAGE_CACHE_H_
#define FEEDLINE_STORAGE_KERNELS_PAGE_CACHE_H_

#include <cstdint>

#include "storage/kernels/shard.h"

namespace feedline::storage {

// Counts what this thread has read from beyond the page cache since it was made. It costs two
// system calls.
class Misses {
 public:
  Misses() { getrusage(RUSAGE_THREAD, &before_); }

  // Returns about how many bytes. FUSE does not count what `pread` gets from it, so the caller says
  // how many such `reads` it made, of how many `bytes`: they missed if most of them had to wait.
  int64_t Bytes(int64_t reads = 0, int64_t bytes = 0) const;

 private:
  rusage before_ = {};
};

// Asks the system for the pages of these records, all at once and with neighbours joined, and does
// not wait for them. Null shards and errors are ignored. Returns the bytes missed.
// `pieces` is as for Gather.
int64_t Advise(const Framing& framing, const Shard* const* shards, const int64_t* records,
               const Piece* pieces, size_t rows);

}  // namespace feedline::storage

#endif  // FEEDLINE_STORAGE_KERNELS_PAGE_CACHE_H_
