// Which samples make each output of a resize along one axis, and with what weights.
//
// The arithmetic is TensorFlow's or Pillow's, step for step, since the last bit of a weight shows
// in the pixels.

#ifndef FEEDLINE_IMAGES_KERNELS_TAPS_H_
#define FEEDLINE_IMAGES_KERNELS_TAPS_H_

#include <tuple>
#include <vector>

namespace feedline::images {

// `METHODS` in operations.py has the same, in this order.
enum class Method { kBilinear, kArea, kNearest, kBicubic, kLanczos3 };

// TensorFlow's filters as they are or widened against aliasing, or Pillow's, which always are.
enum class Filters { kPlain, kAntialiased, kPillow };

// Pillow's weights are whole numbers, in units of 2 to the minus this.
constexpr int kPillowBits = 22;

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
Taps TapsOf(Method method, Filters filters, int from, int to, int start, int count, bool reversed);

// `TapsOf`, which remembers its last result. The images of a batch mostly have one size, and
// Lanczos takes two sines for each tap.
class LastTaps {
 public:
  const Taps& Of(Method method, Filters filters, int from, int to, int start, int count,
                 bool reversed) {
    const Arguments wanted = {method, filters, from, to, start, count, reversed};
    if (wanted != arguments_) taps_ = std::apply(TapsOf, wanted), arguments_ = wanted;
    return taps_;
  }

 private:
  using Arguments = std::tuple<Method, Filters, int, int, int, int, bool>;

  Arguments arguments_;
  Taps taps_;
};

// The two samples that each output of a zoom lies between.
struct ZoomTaps {
  std::vector<int> before, after;  // Counted from `first`.
  std::vector<float> shares;       // How far it lies from one to the other.
  int first = 0, size = 0;         // The stretch of the input that they use.
  int inside = 0;                  // Rounding can push later outputs off the image. They are 0.
  bool dense = true;  // Whether eight outputs in a row always lie within eight samples.
};

// Returns the taps of `count` outputs from `start` on, as CropAndResize stretches the part from
// `low` to `high` over an axis of `size` samples. The first sample is at 0, and the last at 1.
ZoomTaps ZoomTapsOf(float low, float high, int size, int start, int count);

}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_TAPS_H_
