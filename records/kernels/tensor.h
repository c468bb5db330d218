// Parses serialized TensorProtos, as tf.io.serialize_tensor and tf.make_tensor_proto write them:
//
//   TensorProto        1: dtype   2: TensorShapeProto   4: all values as they lie in memory
//                      or, in place of 4, a repeated field that depends on the dtype
//   TensorShapeProto   2: repeated Dim {1: size}   3: whether the rank is unknown
//
// As in TensorFlow, a repeated field with too few values is filled up with its last one, or with
// zeros if it has none, and values beyond the shape are dropped.

#ifndef FEEDLINE_RECORDS_KERNELS_TENSOR_H_
#define FEEDLINE_RECORDS_KERNELS_TENSOR_H_

#include <cstdint>
#include <vector>

#include "core/buffer.h"
#include "records/kernels/example.h"

namespace feedline::records {

// How the values of one dtype are stored.
struct TensorType {
  int dtype;       // TensorFlow's number for it.
  uint32_t field;  // Its repeated field.
  WireType wire;   // Of one item of that field. A complex value takes two items.
  size_t width;    // The bytes of one value in the output, at most 8 for a varint.
};

struct Tensors {
  Buffer values;  // Those of all tensors: numbers, or Bytes that point into the messages.
  Buffer sizes;   // int64: the shapes, joined.
  Buffer ranks;   // int64, one for each tensor.
};

// Throws ParseError for the first bad message: kMalformed, kKind with the dtype that it has, or
// kCount with the number of values in a shape that is too large to fill up.
Tensors ParseTensors(const std::vector<Bytes>& messages, const TensorType& type);

}  // namespace feedline::records

#endif  // FEEDLINE_RECORDS_KERNELS_TENSOR_H_
