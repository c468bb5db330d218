#include "records/kernels/framing.h"

#include <algorithm>

#include "storage/kernels/posix.h"

namespace feedline::records {
namespace {

// Whether a record of this payload length fits in `available` bytes.
bool Fits(uint64_t length, uint64_t available) {
  return available >= kFramingSize && length <= available - kFramingSize;
}

// A view of a file that only moves forward.
class Window {
 public:
  Window(int descriptor, uint64_t file_size) : descriptor_(descriptor), file_size_(file_size) {
    block_.Reserve(std::min<uint64_t>(kBlockSize, file_size));
    posix_fadvise(descriptor_, 0, 0, POSIX_FADV_RANDOM);
  }

  // Returns these bytes, which lie within the file, or null if it has shrunk.
  const char* At(uint64_t offset, size_t size) {
    if (previous_) stride_ += (int64_t(offset - previous_) - stride_) / 8;
    previous_ = offset;
    if (offset + size > end_) {
      // If records are long, a large block would consist mostly of payloads that are not needed.
      if (const bool dense = stride_ < kShortestSkipped; dense != dense_) {
        posix_fadvise(descriptor_, 0, 0, dense ? POSIX_FADV_SEQUENTIAL : POSIX_FADV_RANDOM);
        dense_ = dense;
      }
      const size_t wanted = std::min<uint64_t>(dense_ ? kBlockSize : size, file_size_ - offset);
      start_ = offset;
      end_ = offset + storage::ReadAt(descriptor_, offset, wanted, block_.data());
      if (offset + size > end_) return nullptr;
    }
    return block_.data() + (offset - start_);
  }

 private:
  static constexpr size_t kBlockSize = 256 << 10;
  static constexpr int64_t kShortestSkipped = 16 << 10;

  const int descriptor_;
  const uint64_t file_size_;
  Buffer block_;
  uint64_t start_ = 0, end_ = 0, previous_ = 0;
  int64_t stride_ = 2 * kShortestSkipped;  // A moving average.
  bool dense_ = false;
};

Stop ScanInto(Scan& scan, int descriptor, uint64_t size, uint64_t start, uint64_t pause) {
  Window window(descriptor, size);
  uint64_t offset = start;
  while (true) {
    scan.offsets.Push<int64_t>(offset);
    // One read serves both the footer of the record before and the header of this one.
    const size_t behind = offset > start ? kFooterSize : 0;
    const size_t ahead = std::min<uint64_t>(kHeaderSize, size - offset);
    const char* bytes = window.At(offset - behind, behind + ahead);
    if (!bytes) return Stop::kChanged;
    if (behind) scan.checksums.Push<uint32_t>(Load<uint32_t>(bytes));
    if (offset >= pause) return Stop::kNone;
    if (ahead < kHeaderSize) return ahead ? Stop::kCut : Stop::kNone;
    const char* header = bytes + behind;
    if (!HeaderIsIntact(header)) return Stop::kBadLength;
    const uint64_t length = Load<uint64_t>(header);
    if (!Fits(length, size - offset)) return Stop::kCut;
    offset += length + kFramingSize;
  }
}

Stop SplitInto(Split& split, Bytes data, bool verify) {
  while (const size_t available = data.size() - split.end) {
    const char* header = data.data() + split.end;
    if (available < kHeaderSize) return Stop::kCut;
    if (!HeaderIsIntact(header)) return Stop::kBadLength;
    const uint64_t length = Load<uint64_t>(header);
    if (!Fits(length, available)) return Stop::kCut;
    if (verify && !PayloadIsIntact({header + kHeaderSize, length})) return Stop::kBadPayload;
    split.payloads.starts.Push<int64_t>(split.end + kHeaderSize);
    split.payloads.sizes.Push<int64_t>(length);
    split.end += length + kFramingSize;
  }
  return Stop::kNone;
}

}  // namespace

Stop CheckRecord(const storage::Framing&, Bytes payload, uint32_t indexed, bool verify,
                 Bytes next) {
  const char* header = payload.data() - kHeaderSize;
  if (!HeaderIsIntact(header)) return Stop::kBadLength;
  if (Load<uint64_t>(header) != payload.size()) return Stop::kChanged;
  // This also catches the zeros that a map shows past the end of a shrunken file, with no fault.
  if (Load<uint32_t>(payload.data() + payload.size()) != indexed) {
    return PayloadIsIntact(payload) ? Stop::kChanged : Stop::kBadPayload;
  }
  return verify && !PayloadIsIntact(payload, next) ? Stop::kBadPayload : Stop::kNone;
}

void Frame(Bytes payload, char* out) {
  Store<uint64_t>(out, payload.size());
  Store<uint32_t>(out + 8, Checksum({out, 8}));
  std::copy(payload.begin(), payload.end(), out + kHeaderSize);
  Store<uint32_t>(out + kHeaderSize + payload.size(), Checksum(payload));
}

Split SplitRecords(Bytes data, bool verify) {
  Split split;
  split.stop = SplitInto(split, data, verify);
  return split;
}

Scan ScanFile(int descriptor, uint64_t size, uint64_t start, uint64_t pause) {
  Scan scan;
  scan.stop = ScanInto(scan, descriptor, size, start, pause);
  return scan;
}

}  // namespace feedline::records
