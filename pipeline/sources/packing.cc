#include "pipeline/sources/packing.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <vector>

namespace feedline::pipeline {

void BestFit(const int64_t* sizes, size_t count, int64_t length, int64_t most, int64_t* rows) {
  std::map<int64_t, int64_t> latest;   // For each amount of room, the row that got it last.
  std::vector<int64_t> earlier;        // For each row, the one that got its room before it, or -1.
  std::vector<int64_t> pieces(count);  // The number in each row.
  for (size_t i = 0; i < count; ++i) {
    int64_t row = earlier.size(), room = length;
    if (const auto best = latest.lower_bound(sizes[i]); best == latest.end()) {
      earlier.push_back(-1);
    } else {
      room = best->first;
      row = best->second;
      if ((best->second = earlier[row]) < 0) latest.erase(best);
    }
    rows[i] = row;
    if ((room -= sizes[i]) > 0 && ++pieces[row] < most) {
      int64_t& head = latest.try_emplace(room, -1).first->second;
      earlier[row] = head;
      head = row;
    }
  }
}

void NumberRuns(Runs runs, const int64_t* numbers, int32_t* segments, int32_t* positions) {
  for (size_t i = 0; i < runs.size; ++i) {
    const int64_t start = runs.starts[i], stop = start + runs.counts[i];
    std::fill(segments + start, segments + stop, int32_t(numbers[i]));
    std::iota(positions + start, positions + stop, 0);
  }
}

int64_t SelectInBlock(const uint64_t* words, int64_t rank) {
  for (size_t at = 0; at < kWordsPerBlock && rank >= 0; ++at) {
    uint64_t word = words[at];
    if (const int set = __builtin_popcountll(word); rank >= set) {
      rank -= set;
      continue;
    }
    for (; rank; --rank) word &= word - 1;
    return 64 * at + __builtin_ctzll(word);
  }
  return -1;
}

}  // namespace feedline::pipeline
