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

bool LayOut(const PlannedRows& plan, const int64_t* sizes, Piece* pieces, int32_t* segments,
            int32_t* positions) {
  const int64_t length = plan.length;
  for (size_t row = 0; row < plan.rows; ++row) {
    const int64_t first = plan.splits[row], end = (row + 1) * length;
    int64_t at = end - length;
    for (int64_t i = first; i < plan.splits[row + 1]; ++i) {
      const int64_t later = plan.fit ? (sizes[i] - 1) / length * length : 0;
      const int64_t start = i == first ? plan.offsets[row] : later;
      const int64_t count = std::min(sizes[i] - start, end - at);
      if (count < 1) return false;
      pieces[i] = {start, count, at};
      std::fill_n(segments + at, count, int32_t(i - first + 1));
      std::iota(positions + at, positions + at + count, 0);
      at += count;
    }
    if (end - at != length - plan.filled[row]) return false;
    std::fill(segments + at, segments + end, 0);
    std::fill(positions + at, positions + end, 0);
  }
  return true;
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
