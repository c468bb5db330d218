#include "pipeline/columns/runs.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <vector>

namespace feedline::pipeline {
namespace {

// The runs are scattered in memory, so the start of each is prefetched this many runs early.
constexpr size_t kRunsAhead = 8;

// Linux cuts a request down to the device's read-ahead, which is seldom less than this.
constexpr uintptr_t kLargestRequest = 128 << 10;

// With the size known, each copy is one instruction, and many of their cache misses overlap.
template <size_t kSize>
void TakeItems(const char* values, const int64_t* rows, size_t count, char* out) {
  for (size_t i = 0; i < count; ++i) std::memcpy(out + i * kSize, values + rows[i] * kSize, kSize);
}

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

bool TakeRows(const Column& column, const int64_t* rows, size_t count, TakenRows& out) {
  const size_t size = column.item_size;
  if (!column.splits) {
    char* const values = out.values.Extend<char>(count * size);
    if (size == 1 || size == 4 || size == 8) {
      (size == 1   ? TakeItems<1>
       : size == 4 ? TakeItems<4>
                   : TakeItems<8>)(column.values, rows, count, values);
      return true;
    }
    for (size_t i = 0; i < count && size; ++i) {
      if (i + kRunsAhead < count) __builtin_prefetch(column.values + rows[i + kRunsAhead] * size);
      std::memcpy(values + i * size, column.values + rows[i] * size, size);
    }
    return true;
  }
  std::vector<int64_t> starts(count), counts(count);
  for (size_t i = 0; i < count; ++i) {
    starts[i] = column.splits[rows[i]];
    counts[i] = uint64_t(column.splits[rows[i] + 1]) - uint64_t(starts[i]);
  }
  const Runs runs{starts.data(), counts.data(), count};
  if (!runs.Within(column.items)) return false;
  int64_t* const splits = out.splits.Extend<int64_t>(count + 1);
  splits[0] = 0;
  for (size_t i = 0; i < count; ++i) splits[i + 1] = uint64_t(splits[i]) + counts[i];
  char* const values = out.values.Extend<char>(splits[count] * size);
  CopyRuns({column.values, column.items * size}, size, runs, splits, values);
  return true;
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
