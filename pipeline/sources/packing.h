// The loops of Packed and Filter.

#ifndef FEEDLINE_PIPELINE_SOURCES_PACKING_H_
#define FEEDLINE_PIPELINE_SOURCES_PACKING_H_

#include <cstddef>
#include <cstdint>

namespace feedline::pipeline {

// Puts each piece, in turn, into the fullest row that has room for it, or else into a new row. A
// tie goes to the row that was changed last. Sizes are from 1 to `length`, and a row with `most`
// pieces is full. It writes each piece's row, and saved loader states rely on the result.
void BestFit(const int64_t* sizes, size_t count, int64_t length, int64_t most, int64_t* rows);

// Some rows of a plan. Row `r` has the pieces from `splits[r]` up to `splits[r + 1]`. The first
// starts at `offsets[r]` in its document, and together they have `filled[r]` tokens.
struct PlannedRows {
  const int64_t *splits, *offsets, *filled;
  size_t rows;
  int64_t length;
  bool fit;  // Whether the other pieces are the ends of documents that are cut into whole rows.
};

// Where a piece starts in its document, its number of tokens, and where it starts in the batch.
struct Piece {
  int64_t start, count, target;
};

// Places the pieces of documents of these sizes, and writes each token's segment number and
// position. Returns false if the sizes do not fit the plan.
bool LayOut(const PlannedRows& plan, const int64_t* sizes, Piece* pieces, int32_t* segments,
            int32_t* positions);

// A bitmap is divided into blocks of this many words. The caller counts the set bits before each.
constexpr size_t kWordsPerBlock = 8;

// Returns the place of set bit number `rank`, counted from the start of a block, or -1.
int64_t SelectInBlock(const uint64_t* words, int64_t rank);

}  // namespace feedline::pipeline

#endif  // FEEDLINE_PIPELINE_SOURCES_PACKING_H_
