// The outline of a tf.Example: a copy in which large values are replaced by their positions.

#ifndef FEEDLINE_RECORDS_KERNELS_OUTLINE_H_
#define FEEDLINE_RECORDS_KERNELS_OUTLINE_H_

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "records/kernels/example.h"

namespace feedline::records {

struct LargeFeature {
  Kind kind;
  int64_t count;  // The numbers that make one piece. Each string is a piece by itself.
};

// Returns each record's outline. There, a large feature is an int64 list with three numbers for
// each piece: its start within the record, its size, and its CRC-32C. Throws ParseError, with
// kCount for numbers that are not packed into whole pieces.
std::vector<std::string> Outlines(const std::vector<Bytes>& records,
                                  const std::unordered_map<std::string, LargeFeature>& large);

}  // namespace feedline::records

#endif  // FEEDLINE_RECORDS_KERNELS_OUTLINE_H_
