#include "pipeline/columns/runs.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace feedline::pipeline {
namespace {

// The runs lie at random places, so the start of each is fetched this many runs early.
constexpr size_t kRunsAhead = 8;

// Linux cuts a request down to the device's read-ahead, which is seldom less than this.
constexpr uintptr_t kLargestRequest = 128 << 10;

}  // namespace

bool Runs::Within(size_t items) const {
  for (size_t i = 0; i < size; ++i) {
    if (size_t(starts[i]) > items || size_t(counts[i]) > items - starts[i]) return false;
  }
  return true;
}

void CopyRuns(Bytes values, size_t item_size, Runs runs, const int64_t* targets, char* out) {
  for (size_t i = 0; i < runs.size; ++i) {
    if (i + kRunsAhead < runs.size) {
      __builtin_prefetch(values.data() + runs.starts[i + kRunsAhead] * item_size);
    }
    if (const size_t bytes = runs.counts[i] * item_size) {
      std::memcpy(out + targets[i] * item_size, values.data() + runs.starts[i] * item_size, bytes);
    }
  }
}

void RequestRuns(Bytes values, size_t item_size, Runs runs) {
  const uintptr_t page = sysconf(_SC_PAGESIZE), base = reinterpret_cast<uintptr_t>(values.data());
  for (size_t i = 0; i < runs.size;) {
    const int64_t first = runs.starts[i];
    int64_t end = first;
    while (i < runs.size && runs.starts[i] == end) end += runs.counts[i++];
    const uintptr_t stop = base + end * item_size;
    uintptr_t at = (base + first * item_size) / page * page;
    for (; end > first && at < stop; at += kLargestRequest) {
      madvise(reinterpret_cast<void*>(at), std::min(stop - at, kLargestRequest), MADV_WILLNEED);
    }
  }
}

}  // namespace feedline::pipeline
