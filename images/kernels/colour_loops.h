// The loops that change colours. Each loops_*.cc compiles them for its instruction set.
//
// They edit planes of floats, one for each channel. They round where TensorFlow's ops do.

#ifndef FEEDLINE_IMAGES_KERNELS_COLOUR_LOOPS_H_
#define FEEDLINE_IMAGES_KERNELS_COLOUR_LOOPS_H_

#include "images/kernels/loops.h"
#include "images/kernels/vectors.h"

namespace feedline::images {

namespace {

FEEDLINE_INLINE float Clipped(float value) { return Greatest(0.f, Least(1.f, value)); }
FEEDLINE_INLINE Vector Clipped(Vector value) { return Greatest(Each(0), Least(Each(1), value)); }

void ShiftBrightness(float delta, size_t size, float* values) {
  for (size_t i = 0; i < size; ++i) values[i] = Clipped(values[i] + delta);
}

void ScaleContrast(float factor, float mean, size_t size, float* values) {
  for (size_t i = 0; i < size; ++i) values[i] = Clipped(mean + factor * (values[i] - mean));
}

struct Colours {
  Vector red, green, blue;
};

// The hue circle has six sectors, from red. Whatever the place, this gives one of them.
FEEDLINE_INLINE Integers SectorOf(Vector place) {
  return __builtin_convertvector(Least(Greatest(place, Each(0)), Each(5)), Integers);
}

// In each sector, one channel is `high`, one is `low`, and the third lies between.
FEEDLINE_INLINE Colours InSector(Integers sector, Vector low, Vector between, Vector high) {
  low = Clipped(low), between = Clipped(between), high = Clipped(high);
  const Vector leading = (sector & 1) != 0 ? between : high;
  const Vector following = (sector & 1) != 0 ? high : between;
  return {sector < 2   ? leading
          : sector > 3 ? following
                       : low,
          sector < 2   ? following
          : sector > 3 ? low
                       : leading,
          sector < 2   ? low
          : sector > 3 ? leading
                       : following};
}

// This one sum is in double, as in TensorFlow.
FEEDLINE_INLINE Vector PlusThirds(Vector value, Vector thirds) {
  using Doubles = double __attribute__((vector_size(2 * sizeof(Vector))));
  return __builtin_convertvector(__builtin_convertvector(value, Doubles) +
                                     __builtin_convertvector(thirds, Doubles) * (1.0 / 3),
                                 Vector);
}

FEEDLINE_INLINE Colours Saturated(const Colours& colours, float factor) {
  const Vector red = colours.red, green = colours.green, blue = colours.blue, zero = {};
  const Vector high = Greatest(red, Greatest(green, blue));
  const Vector range = high - Least(red, Least(green, blue));
  const Vector chroma = Clipped(high > 0 ? range / high * factor : zero) * high;
  const Vector low = high - chroma;

  const Vector lean = red == high ? green - blue : green == high ? blue - red : red - green;
  const Vector thirds = red == high ? zero : green == high ? Each(1) : Each(2);
  const Vector turn = PlusThirds(1 / (6 * range) * lean, thirds);
  const Vector hue = range > 0 ? (turn < 0 ? turn + 1 : turn) : zero;

  // A hue just short of red can round to a whole turn, which TensorFlow makes grey.
  const Vector shown = hue < 1 ? chroma : zero, place = hue * 6;
  const Integers sector = SectorOf(place);
  const Vector offset = place - ToFloats(sector & 6) - 1;
  return InSector(sector, low, shown * (1 - Greatest(offset, -offset)) + low, shown + low);
}

// `delta` is at most half a turn either way.
FEEDLINE_INLINE Colours Turned(const Colours& colours, float delta) {
  const Vector red = colours.red, green = colours.green, blue = colours.blue;
  const Vector lesser = Least(red, green), greater = Greatest(red, green);
  const Vector low = Least(lesser, blue), high = Greatest(greater, blue), range = high - low;
  const Vector share = (Greatest(lesser, Least(greater, blue)) - low) / range;
  const Integers zero = {};
  const Integers from = red < green ? (blue < lesser    ? zero + 1
                                       : blue > greater ? zero + 3
                                                        : zero + 2)
                                    : (blue < lesser    ? zero
                                       : blue > greater ? zero + 4
                                                        : zero + 5);
  const Vector hue = ToFloats(from) + ((from & 1) != 0 ? 1 - share : share);

  Vector place = (range > 0 ? hue : Each(0)) + delta * 6;
  place = place < 0 ? place + 6 : place;
  place = place >= 6 ? place - 6 : place;
  const Integers sector = SectorOf(place);
  const Vector past = place - ToFloats(sector);
  return InSector(sector, low, low + ((sector & 1) != 0 ? 1 - past : past) * range, high);
}

template <Colours kChange(const Colours&, float)>
FEEDLINE_INLINE void ChangeSome(float amount, size_t count, float* red, float* green, float* blue) {
  Colours colours = {};
  const size_t bytes = count * sizeof(float);
  __builtin_memcpy(&colours.red, red, bytes);
  __builtin_memcpy(&colours.green, green, bytes);
  __builtin_memcpy(&colours.blue, blue, bytes);
  const Colours changed = kChange(colours, amount);
  __builtin_memcpy(red, &changed.red, bytes);
  __builtin_memcpy(green, &changed.green, bytes);
  __builtin_memcpy(blue, &changed.blue, bytes);
}

template <Colours kChange(const Colours&, float)>
void ChangeColours(float amount, size_t size, float* red, float* green, float* blue) {
  size_t i = 0;
  for (; i + kVectorLanes <= size; i += kVectorLanes) {
    ChangeSome<kChange>(amount, kVectorLanes, red + i, green + i, blue + i);
  }
  if (i < size) ChangeSome<kChange>(amount, size - i, red + i, green + i, blue + i);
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
