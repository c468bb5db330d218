// The loops that change colours. Each loops_*.cc compiles them for its instruction set.
//
// They edit planes of floats, one for each channel. They round where TensorFlow's ops do, but
// select values in place of branching, so that the compiler vectorizes them.

#ifndef FEEDLINE_IMAGES_KERNELS_COLOUR_LOOPS_H_
#define FEEDLINE_IMAGES_KERNELS_COLOUR_LOOPS_H_

#include "images/kernels/loops.h"

namespace feedline::images {

namespace {

// Both return `b` if either is NaN.
FEEDLINE_INLINE float Least(float a, float b) { return a < b ? a : b; }
FEEDLINE_INLINE float Greatest(float a, float b) { return a > b ? a : b; }

FEEDLINE_INLINE float Clipped(float value) { return Greatest(0, Least(1, value)); }

// Truncates to an integer from 0 to `most`, whatever the value.
FEEDLINE_INLINE int Whole(float value, float most) { return int(Least(Greatest(value, 0), most)); }

void ShiftBrightness(float delta, size_t size, float* values) {
  for (size_t i = 0; i < size; ++i) values[i] = Clipped(values[i] + delta);
}

void ScaleContrast(float factor, float mean, size_t size, float* values) {
  for (size_t i = 0; i < size; ++i) values[i] = Clipped(mean + factor * (values[i] - mean));
}

// The hue circle has six sectors, from red. In each, one channel is `high`, one is `low`, and the
// third lies between.
FEEDLINE_INLINE void PutInSector(int sector, float low, float between, float high, float& red,
                                 float& green, float& blue) {
  const bool odd = sector & 1, early = sector < 2, late = sector > 3;
  const float leading = odd ? between : high, following = odd ? high : between;
  red = early ? leading : late ? following : low;
  green = early ? following : late ? low : leading;
  blue = early ? low : late ? leading : following;
}

void ScaleSaturation(float factor, size_t size, float* __restrict reds, float* __restrict greens,
                     float* __restrict blues) {
  for (size_t i = 0; i < size; ++i) {
    const float red = reds[i], green = greens[i], blue = blues[i];
    const float high = Greatest(red, Greatest(green, blue));
    const float range = high - Least(red, Least(green, blue));
    const float share = range / high * factor;
    const float chroma = Clipped(high > 0 ? share : 0) * high, low = high - chroma;

    const bool reddish = red == high, greenish = green == high;
    const float lean = (reddish    ? green
                        : greenish ? blue
                                   : red) -  //
                       (reddish    ? blue
                        : greenish ? red
                                   : green);
    const float thirds = reddish ? 0.f : greenish ? 1.f : 2.f;
    // This one sum is in double, as in TensorFlow.
    const float turn = double(1 / (6 * range) * lean) + double(thirds) * (1.0 / 3);
    const float hue = range > 0 ? turn + (turn < 0 ? 1.f : 0.f) : 0;

    // A hue just short of red can round to a whole turn, which TensorFlow makes grey.
    const float place = hue * 6, shown = hue < 1 ? chroma : 0;
    const int sector = Whole(place, 5);
    const float between = shown * (1 - __builtin_fabsf(place - (sector & 6) - 1));
    PutInSector(sector, Clipped(low), Clipped(between + low), Clipped(shown + low), reds[i],
                greens[i], blues[i]);
  }
}

// `delta` is at most half a turn either way.
void ShiftHue(float delta, size_t size, float* __restrict reds, float* __restrict greens,
              float* __restrict blues) {
  const float shift = delta * 6;
  for (size_t i = 0; i < size; ++i) {
    const float red = reds[i], green = greens[i], blue = blues[i];
    const float lesser = Least(red, green), greater = Greatest(red, green);
    const float low = Least(lesser, blue), high = Greatest(greater, blue), range = high - low;
    const float share = (Greatest(lesser, Least(greater, blue)) - low) / range;
    const bool greener = red < green, least_blue = blue<lesser, most_blue = blue> greater;
    const int from = least_blue  ? (greener ? 1 : 0)
                     : most_blue ? (greener ? 3 : 4)
                                 : (greener ? 2 : 5);
    const float hue = from + (from & 1 ? 1 - share : share);

    float place = (range > 0 ? hue : 0) + shift;
    place += place < 0 ? 6.f : 0.f;
    place -= place >= 6 ? 6.f : 0.f;
    const int sector = Whole(place, 5);
    const float past = place - sector, between = low + (sector & 1 ? 1 - past : past) * range;
    PutInSector(sector, Clipped(low), Clipped(between), Clipped(high), reds[i], greens[i],
                blues[i]);
  }
}

// Sums in TensorFlow's order, which shows in the last bit of a mean: the second half is added to
// the first, again and again. It goes depth first, so that each value is read from memory once.
class FoldedSum {
 public:
  explicit FoldedSum(size_t size) : sizes_{size} {
    while (sizes_.back() > kStretch) sizes_.push_back((sizes_.back() + 1) / 2);
  }

  float Of(const float* values) const {
    float sums[kStretch];
    size_t size = sizes_.back();
    const int folds = sizes_.size() - 1;
    if (folds) {
      Fold(values, folds, 0, size, sums);
    } else {
      std::copy_n(values, size, sums);
    }
    for (; size > 1; size = (size + 1) / 2) {
      for (size_t i = 0; i < size / 2; ++i) sums[i] += sums[(size + 1) / 2 + i];
    }
    return sums[0];
  }

 private:
  static constexpr size_t kStretch = 256;

  // Writes `count` of the sums that are left after so many folds, from `start` on.
  void Fold(const float* values, int folds, size_t start, size_t count,
            float* __restrict out) const {
    const size_t partner = start + sizes_[folds];
    // The middle one of an odd number has no partner.
    const size_t pairs = std::min(count, sizes_[folds - 1] - partner);
    if (folds == 1) {
      for (size_t i = 0; i < pairs; ++i) out[i] = values[start + i] + values[partner + i];
      if (pairs < count) out[pairs] = values[start + pairs];
      return;
    }
    float others[kStretch];
    Fold(values, folds - 1, start, count, out);
    if (pairs) Fold(values, folds - 1, partner, pairs, others);
    for (size_t i = 0; i < pairs; ++i) out[i] += others[i];
  }

  std::vector<size_t> sizes_;  // How many are left after each fold.
};

}  // namespace

}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_COLOUR_LOOPS_H_
