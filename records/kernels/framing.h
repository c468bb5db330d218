// The framing of a TFRecord file. Each record is, in little-endian:
//
//   uint64 length | uint32 checksum of the length | payload | uint32 checksum of the payload

#ifndef FEEDLINE_RECORDS_KERNELS_FRAMING_H_
#define FEEDLINE_RECORDS_KERNELS_FRAMING_H_

#include <cstdint>

#include "core/buffer.h"
#include "core/bytes.h"
#include "records/kernels/crc32c.h"

namespace feedline::records {

constexpr size_t kHeaderSize = 12;
constexpr size_t kFooterSize = 4;
constexpr size_t kFramingSize = kHeaderSize + kFooterSize;

// Why a reader stopped. `Stop` in _framing.py has the same numbers.
enum class Stop { kNone, kCut, kBadLength, kBadPayload, kChanged };

inline uint32_t Checksum(Bytes data, Bytes next = {}) {
  const uint32_t crc = Crc32c(data, next);
  return ((crc >> 15) | (crc << 17)) + 0xA282EAD8;
}

inline bool HeaderIsIntact(const char* header) {
  return Checksum({header, 8}) == Load<uint32_t>(header + 8);
}

// The footer must follow the payload in memory.
inline bool PayloadIsIntact(Bytes payload, Bytes next = {}) {
  return Checksum(payload, next) == Load<uint32_t>(payload.data() + payload.size());
}

// Writes `payload.size() + kFramingSize` bytes.
void Frame(Bytes payload, char* out);

// The positions of some payloads in one block of memory, as int64.
struct Extents {
  Buffer starts;
  Buffer sizes;
};

struct Split {
  Extents payloads;
  size_t end = 0;  // Just past the last good record.
  Stop stop = Stop::kNone;
};

// Finds the records at the start of `data`, up to the first that is cut or damaged. The length's
// checksum is always verified, and the payload's if `verify` is set.
Split SplitRecords(Bytes data, bool verify);

struct Scan {
  Buffer offsets;    // int64: the start of each whole record, then the end of the last.
  Buffer checksums;  // uint32: the stored checksum of each payload.
  Stop stop = Stop::kNone;
};

// Walks the headers of a file of `size` bytes, from the record at `start` to the first that starts
// at `pause` or later. It does not read the payloads of large records, nor let the system read
// them ahead. Throws std::system_error if a read fails.
Scan ScanFile(int descriptor, uint64_t size, uint64_t start, uint64_t pause);

// Identifies a file's content by its stored checksums. Loader states hold it.
uint64_t Digest(const uint32_t* checksums, size_t count);

// Reads until `size` bytes are there or the file ends, and returns how many there are.
size_t ReadAt(int descriptor, uint64_t offset, size_t size, char* out);

}  // namespace feedline::records

#endif  // FEEDLINE_RECORDS_KERNELS_FRAMING_H_
