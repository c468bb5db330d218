// The widest vectors of the instruction set that a loops_*.cc is compiled for.
//
// They are for the loops that GCC would not vectorize by itself.

#ifndef FEEDLINE_IMAGES_KERNELS_VECTORS_H_
#define FEEDLINE_IMAGES_KERNELS_VECTORS_H_

#include "images/kernels/loops.h"

namespace feedline::images {

namespace {

#if defined(FEEDLINE_HAS_AVX512)
constexpr int kVectorLanes = 16;
#elif defined(FEEDLINE_HAS_AVX2)
constexpr int kVectorLanes = 8;
#else
constexpr int kVectorLanes = 4;
#endif

using Vector = float __attribute__((vector_size(4 * kVectorLanes), may_alias));
using Integers = int __attribute__((vector_size(4 * kVectorLanes)));

FEEDLINE_INLINE Vector Each(float value) { return value - Vector{}; }
FEEDLINE_INLINE Vector ToFloats(Integers values) { return __builtin_convertvector(values, Vector); }

// Both return `b` if either is NaN.
template <typename T>
FEEDLINE_INLINE T Least(T a, T b) {
  return a < b ? a : b;
}
template <typename T>
FEEDLINE_INLINE T Greatest(T a, T b) {
  return a > b ? a : b;
}

}  // namespace

}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_VECTORS_H_
