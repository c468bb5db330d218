// Random access: copies chosen records of many files into one block, and verifies the copy.

#ifndef FEEDLINE_STORAGE_KERNELS_GATHER_H_
#define FEEDLINE_STORAGE_KERNELS_GATHER_H_

#include <cstdint>

#include "core/buffer.h"
#include "storage/kernels/shard.h"
#include "storage/kernels/visitor.h"

namespace feedline::storage {

struct Gathered {
  Buffer data;
  Extents payloads;
  Stop stop = Stop::kNone;  // If it is anything else, only `row` and `error` mean something.
  size_t row = 0;
  int error = 0;       // The errno behind kChanged, if there is one.
  int64_t missed = 0;  // About how many bytes were not in the page cache.
};

// Reads record `records[i]` of `shards[i]` for each of `rows` rows. Record numbers must be in
// range. Unless `pieces` is null, only `pieces[i]` of that record is read, and it is always
// verified. At most one file is open at a time.
//
// With a `visitor`, each record goes to it and is then overwritten by the next. If it declines one,
// or a shard is not mapped, the result is kChanged.
Gathered Gather(const Framing& framing, const Shard* const* shards, const int64_t* records,
                const Piece* pieces, size_t rows, bool verify, Visitor* visitor = nullptr);

// The check of records that hold no checksum. See `Framing.plain` in _container.py.
Stop CheckPlain(const Framing& framing, Bytes payload, uint32_t indexed, bool verify, Bytes next);

// Identifies a file's content by its records' checksums. Loader states hold it.
uint64_t Digest(const uint32_t* checksums, size_t count);

// For each of `rows` indices, finds the segment that holds it: the last whose start is not past
// it. The `segments` starts rise from 0.
void FindSegments(const int64_t* starts, size_t segments, const int64_t* indices, size_t rows,
                  int64_t* out);

}  // namespace feedline::storage

#endif  // FEEDLINE_STORAGE_KERNELS_GATHER_H_
