// Which samples make each output of a resize along one axis, and with what weights.
//
// All arithmetic is float32, in TensorFlow's order, since the last bit of a weight shows in the
// pixels.

#ifndef FEEDLINE_IMAGES_KERNELS_TAPS_H_
#define FEEDLINE_IMAGES_KERNELS_TAPS_H_

#include <vector>

namespace feedline::images {

// `_METHODS` in operations.py has the same, in this order.
enum class Method { kBilinear, kArea, kNearest, kBicubic, kLanczos3 };

// How the weighted samples are combined.
enum class Scheme {
  kNearest,       // One sample.
  kInterpolated,  // a + (b - a) * weight, along x and then along y.
  kAcrossFirst,   // Weighted sums along x and then along y.
  kDownFirst,     // Weighted sums along y and then along x.
};

Scheme SchemeOf(Method method, bool antialias);

struct Taps {
  int most = 0;                // Each output has this many entries below. Spare ones weigh 0.
  std::vector<int> samples;    // Counted from `first`.
  std::vector<float> weights;  // For kInterpolated, only the first of each two counts.
  std::vector<int> counts;     // The entries of each output that are not spare.
  int first = 0, size = 0;     // The stretch of the input that they use.
};

// Up to this many samples, positions in float32 are exact to half a sample.
constexpr int kLongestAxis = 1 << 22;

// Returns the taps of `count` outputs from `start` on, in a resize from `from` samples to `to`.
// With `reversed`, the outputs are counted from the far end.
Taps TapsOf(Method method, bool antialias, int from, int to, int start, int count, bool reversed);

}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_TAPS_H_
