#include "storage/kernels/page_cache.h"

#include <algorithm>
#include <vector>

#include "storage/kernels/mapping.h"

namespace feedline::storage {
namespace {

// For one advice call, Linux reads at most the device's read-ahead size, which may be this small.
constexpr int64_t kLargestAdvice = 128 << 10;

const int64_t page_size = sysconf(_SC_PAGESIZE);

// Addresses if `file` is null, and otherwise offsets in that file.
struct Span {
  const Shard* file;
  int64_t start, end;
};

int64_t Address(const char* pointer) { return reinterpret_cast<intptr_t>(pointer); }

void Ask(const Span& span, OpenFile& files) {
  const int descriptor = span.file ? files.Of(*span.file) : 0;
  for (int64_t at = span.start; at < span.end && descriptor >= 0; at += kLargestAdvice) {
    const int64_t size = std::min(kLargestAdvice, span.end - at);
    if (span.file) {
      posix_fadvise(descriptor, at, size, POSIX_FADV_WILLNEED);
    } else {
      madvise(reinterpret_cast<void*>(at), size, MADV_WILLNEED);
    }
  }
}

void AskAll(std::vector<Span>& spans) {
  std::sort(spans.begin(), spans.end(), [](const Span& a, const Span& b) {
    return a.file != b.file ? std::less<>()(a.file, b.file) : a.start < b.start;
  });
  OpenFile files;
  for (size_t i = 0; i < spans.size();) {
    Span joined = spans[i];
    joined.start &= -page_size;
    while (++i < spans.size() && spans[i].file == joined.file &&
           (spans[i].start & -page_size) <= joined.end) {
      joined.end = std::max(joined.end, spans[i].end);
    }
    try {
      Ask(joined, files);
    } catch (const std::system_error&) {  // The read itself reports it.
    }
  }
}

}  // namespace

int64_t Misses::Bytes(int64_t reads, int64_t bytes) const {
  rusage now = before_;
  getrusage(RUSAGE_THREAD, &now);
  const int64_t counted = std::max<int64_t>(512 * (now.ru_inblock - before_.ru_inblock),
                                            page_size * (now.ru_majflt - before_.ru_majflt));
  return counted || now.ru_nvcsw - before_.ru_nvcsw <= reads / 2 + 1 ? counted : bytes;
}

int64_t Advise(const Framing& framing, const Shard* const* shards, const int64_t* records,
               const Piece* pieces, size_t rows) {
  const Misses misses;
  std::vector<Span> spans;
  spans.reserve(rows);
  // The index entries of these records may not be in memory either.
  for (size_t i = 0; i < rows; ++i) {
    if (!shards[i]) continue;
    const int64_t entry = Address(shards[i]->Entry(records[i]));
    spans.push_back({nullptr, entry, entry + int64_t{2 * kEntrySize}});
  }
  AskAll(spans);
  spans.clear();
  RunGuarded([&] {
    for (size_t i = 0; i < rows; ++i) {
      Extent extent;
      if (!shards[i] || !shards[i]->Find(framing, records[i], extent)) continue;
      if (pieces && !pieces[i].Narrow(framing, extent)) continue;
      const int64_t base = Address(shards[i]->mapped);
      spans.push_back({base ? nullptr : shards[i], base + extent.start, base + extent.end});
    }
  });
  AskAll(spans);
  return misses.Bytes();
}

}  // namespace feedline::storage
