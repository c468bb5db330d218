// Serializes columns as tf.Examples. example.h describes the messages.

#ifndef FEEDLINE_RECORDS_KERNELS_ENCODER_H_
#define FEEDLINE_RECORDS_KERNELS_ENCODER_H_

#include <vector>

#include "records/kernels/example.h"

namespace feedline::records {

// One feature of all rows. Row `r` has the values from `splits[r]` up to `splits[r + 1]`.
struct FeatureColumn {
  Bytes name;
  Kind kind;
  const char* values;      // int64, float32, or the bytes of all strings.
  const int64_t* offsets;  // For strings: where each starts, and then where the last ends.
  const int64_t* splits;
};

// Appends one Example, whose features are in the order of `columns`.
void EncodeExample(const std::vector<FeatureColumn>& columns, size_t row, Buffer& out);

}  // namespace feedline::records

#endif  // FEEDLINE_RECORDS_KERNELS_ENCODER_H_
