#include "storage/kernels/gather.h"

#include <algorithm>
#include <system_error>
#include <vector>

#include "storage/kernels/crc32c.h"
#include "storage/kernels/mapping.h"
#include "storage/kernels/page_cache.h"

namespace feedline::storage {
namespace {

// Shuffled reads miss every CPU cache, so each loop prefetches what it needs this many rows later.
constexpr size_t kLookAhead = 16;
// The rest of a record is asked for once its page's address is known, or the requests would queue.
constexpr size_t kRestAhead = 4;
constexpr int64_t kBytesPrefetched = 512;
constexpr int64_t kPage = 4096, kPagesPrefetched = 4;

}  // namespace

Gathered Gather(const Framing& framing, const Shard* const* shards, const int64_t* records,
                const Piece* pieces, size_t rows, bool verify, Visitor* visitor) {
  Gathered result;
  const size_t header = pieces ? 0 : framing.header, around = pieces ? 0 : header + framing.footer;
  int64_t* const starts = result.payloads.starts.Extend<int64_t>(rows);
  int64_t* const sizes = result.payloads.sizes.Extend<int64_t>(rows);
  Buffer scratch;
  Extent* const extents = scratch.Extend<Extent>(rows);
  volatile size_t current = 0;  // Read after a fault.
  OpenFile files;
  const Misses misses;
  int64_t reads = 0, bytes_read = 0;

  // Rows that are not mapped go file by file, so that each is opened once.
  std::vector<size_t> unmapped;
  for (size_t i = 0; i < rows; ++i) {
    if (!shards[i]->mapped) unmapped.push_back(i);
  }
  std::stable_sort(unmapped.begin(), unmapped.end(),
                   [&](size_t a, size_t b) { return std::less<>()(shards[a], shards[b]); });

  const auto locate = [&]() -> Stop {
    if (visitor && !unmapped.empty()) return Stop::kChanged;
    size_t total = 0;
    for (size_t i = 0; i < rows; ++i) {
      current = i;
      if (const size_t next = i + kLookAhead; next < rows) {
        __builtin_prefetch(shards[next]->Entry(records[next]));
        __builtin_prefetch(shards[next]->Entry(records[next] + 1) + 7);
      }
      if (!shards[i]->Find(framing, records[i], extents[i])) return Stop::kChanged;
      if (pieces && !pieces[i].Narrow(framing, extents[i])) return Stop::kChanged;
      starts[i] = (visitor ? 0 : total) + header;
      sizes[i] = extents[i].end - extents[i].start - around;
      total = std::max<size_t>(total, starts[i] - header + sizes[i] + around);
    }
    result.data.Extend<char>(total);
    return Stop::kNone;
  };
  const auto place = [&](size_t i) { return result.data.data() + starts[i] - header; };
  const auto check = [&](size_t i, Bytes next) {
    const Bytes payload(place(i) + header, sizes[i]);
    if (!pieces) return framing.check(framing, payload, extents[i].checksum, verify, next);
    return Crc32c(payload, next) == pieces[i].crc ? Stop::kNone : Stop::kBadPayload;
  };

  const auto copy_mapped = [&]() -> Stop {
    for (size_t i = 0; i < rows; ++i) {
      if (!shards[i]->mapped) continue;
      current = i;
      if (const size_t far = i + kLookAhead; far < rows && shards[far]->mapped) {
        __builtin_prefetch(shards[far]->mapped + extents[far].start);
      }
      if (const size_t next = i + kRestAhead; next < rows && shards[next]->mapped) {
        const char* record = shards[next]->mapped + extents[next].start;
        const int64_t span = std::min<int64_t>(sizes[next] + around, kBytesPrefetched);
        for (int64_t at = 0; at < span; at += 64) __builtin_prefetch(record + at);
        __builtin_prefetch(record + span - 1);
      }
      // Each page of a long record misses the TLB, and those misses can overlap.
      if (const size_t next = i + 2; next < rows && sizes[next] > kPage && shards[next]->mapped) {
        const char* record = shards[next]->mapped + extents[next].start;
        const int64_t span = std::min(sizes[next], kPagesPrefetched * kPage);
        for (int64_t at = kPage - extents[next].start % kPage; at < span; at += kPage) {
          __builtin_prefetch(record + at);
        }
      }
      std::memcpy(place(i), shards[i]->mapped + extents[i].start, sizes[i] + around);
      const bool more = i + 1 < rows && shards[i + 1]->mapped;
      const Bytes next =
          more ? Bytes(shards[i + 1]->mapped + extents[i + 1].start, sizes[i + 1]) : Bytes();
      // The check and the visitor each prefetch a half, so that memory is busy during both.
      const size_t share = visitor ? next.size() / 2 : next.size();
      const Stop stop = check(i, next.substr(0, share));
      if (stop != Stop::kNone) return stop;
      if (visitor && !visitor->Visit(i, Bytes(place(i) + header, sizes[i]), next.substr(share))) {
        return Stop::kChanged;
      }
    }
    return Stop::kNone;
  };

  const auto read_unmapped = [&]() -> Stop {
    for (size_t k = 0; k < unmapped.size();) {
      // Rows that follow each other both in the file and in the block take one read.
      const size_t first = current = unmapped[k];
      size_t last = first;
      while (++k < unmapped.size() && unmapped[k] == last + 1 &&
             shards[last + 1] == shards[first] && extents[last + 1].start == extents[last].end) {
        ++last;
      }
      const int descriptor = files.Of(*shards[first]);
      const size_t size = extents[last].end - extents[first].start;
      if (descriptor < 0 || ReadAt(descriptor, extents[first].start, size, place(first)) != size) {
        return Stop::kChanged;
      }
      ++reads, bytes_read += size;
      for (size_t i = first; i <= last; ++i) {
        current = i;
        const Stop stop = check(i, {});
        if (stop != Stop::kNone) return stop;
      }
    }
    return Stop::kNone;
  };

  try {
    const bool whole = RunGuarded([&] {
      result.stop = locate();
      if (result.stop == Stop::kNone) result.stop = copy_mapped();
    });
    if (!whole) result.stop = Stop::kChanged;
    if (result.stop == Stop::kNone) result.stop = read_unmapped();
  } catch (const std::system_error& error) {
    result.stop = Stop::kChanged;
    result.error = error.code().value();
  }
  result.row = current;
  result.missed = misses.Bytes(reads, bytes_read);
  return result;
}

Stop CheckPlain(const Framing& framing, Bytes payload, uint32_t indexed, bool, Bytes next) {
  const uint32_t found =
      Crc32c(payload.substr(0, framing.checked), next) ^ uint32_t(payload.size());
  return found == indexed ? Stop::kNone : Stop::kChanged;
}

uint64_t Digest(const uint32_t* checksums, size_t count) {
  uint64_t digest = 0;
  for (size_t i = 0; i < count; ++i) {
    digest = (digest ^ checksums[i]) * 0x9E3779B97F4A7C15;
    digest ^= digest >> 29;
  }
  return digest;
}

void FindSegments(const int64_t* starts, size_t segments, const int64_t* indices, size_t rows,
                  int64_t* out) {
  // One level of every search at a time: no branch to mispredict, and the searches overlap.
  std::fill(out, out + rows, 0);
  for (size_t span = segments; span > 1; span -= span / 2) {
    const int64_t half = span / 2;
    for (size_t i = 0; i < rows; ++i) {
      int64_t mask = -int64_t{starts[out[i] + half] <= indices[i]};
      asm("" : "+r"(mask));  // Or Clang makes a branch of it after all.
      out[i] += half & mask;
    }
  }
}

}  // namespace feedline::storage
