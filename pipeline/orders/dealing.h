// Assigns the positions of a stream to a mixture's sources. Saved states rely on the exact result.

#ifndef FEEDLINE_PIPELINE_ORDERS_DEALING_H_
#define FEEDLINE_PIPELINE_ORDERS_DEALING_H_

#include <cstddef>
#include <cstdint>

namespace feedline::pipeline {

// The first source takes its share of the positions, evenly spread. The second takes its share of
// those that are left, and so on. For each position this writes its source, and how many rows that
// source has given before it. The shares are positive, and their sum is below 2^31.
void Deal(const int64_t* shares, size_t sources, const int64_t* positions, size_t count,
          int64_t* source_out, int64_t* own_out);

}  // namespace feedline::pipeline

#endif  // FEEDLINE_PIPELINE_ORDERS_DEALING_H_
