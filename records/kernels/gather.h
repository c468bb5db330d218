// Random access: copies chosen records of many files into one block, and verifies the copy.

#ifndef FEEDLINE_RECORDS_KERNELS_GATHER_H_
#define FEEDLINE_RECORDS_KERNELS_GATHER_H_

#include <cstdint>
#include <string>

#include "core/buffer.h"
#include "records/kernels/framing.h"

namespace feedline::records {

// An uncompressed TFRecord file with its index.
struct Shard {
  const int64_t* offsets;     // `count + 1` of them, as ScanFile gives. They may be mapped.
  const uint32_t* checksums;  // `count` of them. They show if the file is rewritten under its map.
  int64_t count;
  int64_t size;
  const char* mapped;  // The file's bytes. If null, each call opens `path` and reads from it.
  std::string path;
  int64_t modified_ns;
};

struct Gathered {
  Buffer data;
  Extents payloads;
  Stop stop = Stop::kNone;  // If it is anything else, only `row` and `error` mean something.
  size_t row = 0;
  int error = 0;  // The errno behind kChanged, if there is one.
};

// Reads record `records[i]` of `shards[i]` for each of `rows` rows. Record numbers must be in
// range. At most one file is open at a time.
Gathered Gather(const Shard* const* shards, const int64_t* records, size_t rows, bool verify);

// For each of `rows` indices, finds the segment that holds it: the last whose start is not past
// it. The `segments` starts rise from 0.
void FindSegments(const int64_t* starts, size_t segments, const int64_t* indices, size_t rows,
                  int64_t* out);

}  // namespace feedline::records

#endif  // FEEDLINE_RECORDS_KERNELS_GATHER_H_
