// The loops of Packed and Filter.

#ifndef FEEDLINE_PIPELINE_SOURCES_PACKING_H_
#define FEEDLINE_PIPELINE_SOURCES_PACKING_H_

#include <cstddef>
#include <cstdint>

#include "pipeline/columns/runs.h"

namespace feedline::pipeline {

// Puts each piece, in turn, into the fullest row that has room for it, or else into a new row. A
// tie goes to the row that was changed last. Sizes are from 1 to `length`, and a row with `most`
// pieces is full. It writes each piece's row, and saved loader states rely on the result.
void BestFit(const int64_t* sizes, size_t count, int64_t length, int64_t most, int64_t* rows);

// Gives the items of each run its segment's number, and their positions from 0.
void NumberRuns(Runs runs, const int64_t* numbers, int32_t* segments, int32_t* positions);

// A bitmap is divided into blocks of this many words. The caller counts the set bits before each.
constexpr size_t kWordsPerBlock = 8;

// Returns the place of set bit number `rank`, counted from the start of a block, or -1.
int64_t SelectInBlock(const uint64_t* words, int64_t rank);

}  // namespace feedline::pipeline

#endif  // FEEDLINE_PIPELINE_SOURCES_PACKING_H_
