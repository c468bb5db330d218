#include "records/kernels/gather.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "records/kernels/mapping.h"

namespace feedline::records {
namespace {

// Shuffled reads miss every cache, so each loop asks for what it will need this many rows later.
constexpr size_t kLookAhead = 16;
constexpr int64_t kBytesPrefetched = 512;

int64_t ModifiedNs(const struct stat& status) {
#ifdef __APPLE__
  const timespec& time = status.st_mtimespec;
#else
  const timespec& time = status.st_mtim;
#endif
  return int64_t{time.tv_sec} * 1000000000 + time.tv_nsec;
}

// Reads the shards that are not mapped, and keeps the latest one open.
class FileReader {
 public:
  ~FileReader() { Close(); }

  // Returns false if the file is not the one that was indexed.
  bool Read(const Shard& shard, int64_t offset, size_t size, char* out) {
    if (&shard != shard_) {
      Close();
      descriptor_ = open(shard.path.c_str(), O_RDONLY | O_CLOEXEC);
      struct stat status;
      if (descriptor_ < 0 || fstat(descriptor_, &status)) {
        throw std::system_error(errno, std::generic_category());
      }
      if (status.st_size != shard.size || ModifiedNs(status) != shard.modified_ns) return false;
      shard_ = &shard;
    }
    return ReadAt(descriptor_, offset, size, out) == size;
  }

 private:
  void Close() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  const Shard* shard_ = nullptr;
  int descriptor_ = -1;
};

Stop Check(const char* header, uint64_t length, uint32_t indexed, bool verify, Bytes next) {
  if (!HeaderIsIntact(header)) return Stop::kBadLength;
  if (Load<uint64_t>(header) != length) return Stop::kChanged;
  const Bytes payload(header + kHeaderSize, length);
  // This also catches the zeros that a map shows past the end of a shrunken file, with no fault.
  if (Load<uint32_t>(payload.data() + length) != indexed) {
    return PayloadIsIntact(payload) ? Stop::kChanged : Stop::kBadPayload;
  }
  return verify && !PayloadIsIntact(payload, next) ? Stop::kBadPayload : Stop::kNone;
}

}  // namespace

Gathered Gather(const Shard* const* shards, const int64_t* records, size_t rows, bool verify) {
  Gathered result;
  // Each start is first the record's place in its file, and then its payload's place in the block.
  int64_t* const starts = result.payloads.starts.Extend<int64_t>(rows);
  int64_t* const sizes = result.payloads.sizes.Extend<int64_t>(rows);
  volatile size_t current = 0;  // Read after a fault.
  FileReader files;

  const auto read = [&]() -> Stop {
    size_t total = 0;
    for (size_t i = 0; i < rows; ++i) {
      current = i;
      if (const size_t next = i + kLookAhead; next < rows) {
        __builtin_prefetch(shards[next]->offsets + records[next]);
      }
      const int64_t start = shards[i]->offsets[records[i]];
      const int64_t end = shards[i]->offsets[records[i] + 1];
      if (start < 0 || end < start || end > shards[i]->size) return Stop::kChanged;
      starts[i] = start;
      sizes[i] = end - start - kFramingSize;
      if (sizes[i] < 0) return Stop::kChanged;
      total += end - start;
    }

    char* out = result.data.Extend<char>(total);
    for (size_t i = 0; i < rows; ++i) {
      current = i;
      if (const size_t next = i + kLookAhead; next < rows && shards[next]->mapped) {
        const char* record = shards[next]->mapped + starts[next];
        const int64_t span = std::min<int64_t>(sizes[next] + kFramingSize, kBytesPrefetched);
        for (int64_t at = 0; at < span; at += 64) __builtin_prefetch(record + at);
        __builtin_prefetch(record + span - 1);
        __builtin_prefetch(shards[next]->checksums + records[next]);
      }
      const size_t size = sizes[i] + kFramingSize;
      if (shards[i]->mapped) {
        std::memcpy(out, shards[i]->mapped + starts[i], size);
      } else if (!files.Read(*shards[i], starts[i], size, out)) {
        return Stop::kChanged;
      }
      const bool more = i + 1 < rows && shards[i + 1]->mapped;
      const Bytes next =
          more ? Bytes(shards[i + 1]->mapped + starts[i + 1], sizes[i + 1]) : Bytes();
      const Stop stop = Check(out, sizes[i], shards[i]->checksums[records[i]], verify, next);
      if (stop != Stop::kNone) return stop;
      starts[i] = out + kHeaderSize - result.data.data();
      out += size;
    }
    return Stop::kNone;
  };

  try {
    if (!RunGuarded([&] { result.stop = read(); })) result.stop = Stop::kChanged;
  } catch (const std::system_error& error) {
    result.stop = Stop::kChanged;
    result.error = error.code().value();
  }
  result.row = current;
  return result;
}

void FindSegments(const int64_t* starts, size_t segments, const int64_t* indices, size_t rows,
                  int64_t* out) {
  // One level of every search at a time: no branch to mispredict, and the searches overlap.
  std::fill(out, out + rows, 0);
  for (size_t span = segments; span > 1; span -= span / 2) {
    const int64_t half = span / 2;
    for (size_t i = 0; i < rows; ++i)
      out[i] += half & -int64_t{starts[out[i] + half] <= indices[i]};
  }
}

}  // namespace feedline::records
