// The framing of a TFRecord file. Each record is, in little-endian:
//
//   uint64 length | uint32 checksum of the length | payload | uint32 checksum of the payload

#ifndef FEEDLINE_RECORDS_KERNELS_FRAMING_H_
#define FEEDLINE_RECORDS_KERNELS_FRAMING_H_

#include <cstdint>

#include "core/buffer.h"
#include "core/bytes.h"
#include "storage/kernels/crc32c.h"
#include "storage/kernels/framing.h"

namespace feedline::records {

using storage::Stop;

constexpr size_t kHeaderSize = 12;
constexpr size_t kFooterSize = 4;
constexpr size_t kFramingSize = kHeaderSize + kFooterSize;

inline uint32_t Checksum(Bytes data, Bytes next = {}) {
  const uint32_t crc = storage::Crc32c(data, next);
  return ((crc >> 15) | (crc << 17)) + 0xA282EAD8;
}

inline bool HeaderIsIntact(const char* header) {
  return Checksum({header, 8}) == Load<uint32_t>(header + 8);
}

// The footer must follow the payload in memory.
inline bool PayloadIsIntact(Bytes payload, Bytes next = {}) {
  return Checksum(payload, next) == Load<uint32_t>(payload.data() + payload.size());
}

// Compares a record with its entry in an index, which holds the payload's stored checksum.
Stop CheckRecord(const storage::Framing&, Bytes payload, uint32_t indexed, bool verify, Bytes next);

// Writes `payload.size() + kFramingSize` bytes.
void Frame(Bytes payload, char* out);

struct Split {
  storage::Extents payloads;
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

}  // namespace feedline::records

#endif  // FEEDLINE_RECORDS_KERNELS_FRAMING_H_
