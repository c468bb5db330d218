// Loops over runs of consecutive items: the rows of a column, and the pieces of a packed row.

#ifndef FEEDLINE_PIPELINE_COLUMNS_RUNS_H_
#define FEEDLINE_PIPELINE_COLUMNS_RUNS_H_

#include <cstddef>
#include <cstdint>

#include "core/buffer.h"
#include "core/bytes.h"

namespace feedline::pipeline {

// Run `i` is `counts[i]` items from item `starts[i]`.
struct Runs {
  const int64_t* starts;
  const int64_t* counts;
  size_t size;

  // Whether they all lie within that many items.
  bool Within(size_t items) const;
};

// Copies each run of `values` to item `targets[i]` of `out`. The caller has checked the bounds.
void CopyRuns(Bytes values, size_t item_size, Runs runs, const int64_t* targets, char* out);

// A stored column. Row `i` is item `i`, or if there are `splits`, the items from `splits[i]` up to
// `splits[i + 1]`.
struct Column {
  const char* values;
  size_t items, item_size;
  const int64_t* splits;
};

struct TakenRows {
  Buffer values;
  Buffer splits;  // int64, if the column has them.
};

// Copies some rows, whose numbers the caller has checked. Returns false if the splits are damaged.
bool TakeRows(const Column& column, const int64_t* rows, size_t count, TakenRows& out);

// Asks the system to read these runs of a mapped file, all at once and with nothing around them.
void RequestRuns(Bytes values, size_t item_size, Runs runs);

}  // namespace feedline::pipeline

#endif  // FEEDLINE_PIPELINE_COLUMNS_RUNS_H_
