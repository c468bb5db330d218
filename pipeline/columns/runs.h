// Loops over runs of consecutive items: the rows of a column, and the pieces of a packed row.

#ifndef FEEDLINE_PIPELINE_COLUMNS_RUNS_H_
#define FEEDLINE_PIPELINE_COLUMNS_RUNS_H_

#include <cstddef>
#include <cstdint>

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

// Asks the system to read these runs of a mapped file, all at once and with nothing around them.
void RequestRuns(Bytes values, size_t item_size, Runs runs);

}  // namespace feedline::pipeline

#endif  // FEEDLINE_PIPELINE_COLUMNS_RUNS_H_
