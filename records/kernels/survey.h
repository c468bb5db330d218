// Finds out which features a batch of records holds, for schema inference.

#ifndef FEEDLINE_RECORDS_KERNELS_SURVEY_H_
#define FEEDLINE_RECORDS_KERNELS_SURVEY_H_

#include <cstdint>
#include <vector>

#include "records/kernels/example.h"

namespace feedline::records {

// One name with one kind. A name that occurs with two kinds has two of these.
struct Sighting {
  Bytes name;
  bool feature_list;
  Kind kind;
  size_t first_row;
  int64_t occurrences = 0;               // In rows, or in steps of a feature list.
  int64_t fewest = INT64_MAX, most = 0;  // The number of values in one occurrence.
};

// A feature list with no steps counts as a sighting of Kind::kNone with no occurrence. Throws
// ParseError for the first record that is malformed.
std::vector<Sighting> Survey(const std::vector<Bytes>& records);

}  // namespace feedline::records

#endif  // FEEDLINE_RECORDS_KERNELS_SURVEY_H_
