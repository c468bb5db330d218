// An uncompressed file with its index, and how it is read without a map.

#ifndef FEEDLINE_STORAGE_KERNELS_SHARD_H_
#define FEEDLINE_STORAGE_KERNELS_SHARD_H_

#include <cstdint>
#include <string>

#include "storage/kernels/framing.h"
#include "storage/kernels/posix.h"

namespace feedline::storage {

// The size of an entry in an index's table, which _index.py describes.
constexpr size_t kEntrySize = 12;

struct Extent {
  int64_t start, end;
  uint32_t checksum;  // The one that the record must have.
};

// A part of a record's payload, with its own CRC-32C.
struct Piece {
  int64_t start, size, crc;

  // Turns the record's extent into this piece's. Returns false if it does not lie within.
  bool Narrow(const Framing& framing, Extent& extent) const {
    const int64_t payload = extent.end - extent.start - framing.header - framing.footer;
    if (start < 0 || size < 0 || size > payload - start) return false;
    extent.start += framing.header + start;
    extent.end = extent.start + size;
    return true;
  }
};

struct Shard {
  const char* table;  // `count + 1` entries. They may be mapped, and they may be damaged.
  int64_t count;
  int64_t size;
  const char* mapped;  // The file's bytes. If null, each call opens `path` and reads from it.
  std::string path;
  int64_t modified_ns;

  const char* Entry(int64_t record) const { return table + record * kEntrySize; }

  // Returns false if the table gives an impossible place.
  bool Find(const Framing& framing, int64_t record, Extent& extent) const {
    const char* entry = Entry(record);
    extent = {Load<int64_t>(entry), Load<int64_t>(entry + kEntrySize),
              Load<uint32_t>(entry + 8) ^ (uint32_t(record) * 0x9E3779B1u)};
    return extent.start >= 0 && extent.start < extent.end && extent.end <= size &&
           extent.end - extent.start >= framing.header + framing.footer;
  }
};

// Keeps the latest shard open.
class OpenFile {
 public:
  ~OpenFile() { Close(); }

  // Returns a descriptor, or -1 if the file is not the one that was indexed. Throws
  // std::system_error if it cannot be opened.
  int Of(const Shard& shard) {
    if (&shard == shard_) return descriptor_;
    Close();
    descriptor_ = open(shard.path.c_str(), O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (descriptor_ < 0 || fstat(descriptor_, &status)) {
      throw std::system_error(errno, std::generic_category());
    }
    const int64_t modified_ns =
        int64_t{status.st_mtim.tv_sec} * 1000000000 + status.st_mtim.tv_nsec;
    if (status.st_size != shard.size || modified_ns != shard.modified_ns) return -1;
    posix_fadvise(descriptor_, 0, 0, POSIX_FADV_RANDOM);
    shard_ = &shard;
    return descriptor_;
  }

 private:
  void Close() {
    if (descriptor_ >= 0) close(descriptor_);
    descriptor_ = -1;
    shard_ = nullptr;
  }

  const Shard* shard_ = nullptr;
  int descriptor_ = -1;
};

}  // namespace feedline::storage

#endif  // FEEDLINE_STORAGE_KERNELS_SHARD_H_
