// The loops over pixels, which are compiled once for each instruction set.
//
// Each product and sum is rounded on its own (-ffp-contract=off), so all sets give the same bits.

#ifndef FEEDLINE_IMAGES_KERNELS_LOOPS_H_
#define FEEDLINE_IMAGES_KERNELS_LOOPS_H_

#include <algorithm>
#include <cmath>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "core/bytes.h"
#include "images/kernels/image.h"
#include "images/kernels/jpeg/reader.h"
#include "images/kernels/retouching.h"
#include "images/kernels/taps.h"

namespace feedline::images {

struct Resampling {
  Scheme scheme;
  Taps down, across;
  float factor;  // Multiplies each result.
  bool rounded;  // Whether uint8 is rounded half to even, and not truncated.
};

// (x / unit - offset) / divisor * gain + bias, kept within [low, high] if `clip` is set.
struct Scaling {
  std::vector<float> offsets, divisors;  // One for each value of a row.
  float unit, gain, bias, low, high;
  bool clip;
};

// The pixel (x, y) comes from (xx * x + xy * y + x0, yx * x + yy * y + y0).
struct Affine {
  float xx, xy, x0, yx, yy, y0;
};

// The grey of what RandAugment moves in or cuts out.
constexpr uint8_t kFill = 128;

// These take uint8, and give Pillow's values. All but the first two take only RGB.
struct PillowLoops {
  void (*resample)(const Resampling&, const View& in, const View& out);
  void (*blur)(float sigma, const View& in, const View& out);
  uint64_t (*sum_of_greys)(const View& in);
  void (*saturate)(float factor, const View& in, const View& out);
  void (*sharpen)(float factor, const View& in, const View& out);
  void (*turn_hue)(int steps, const View& in, const View& out);
  void (*warp)(const Map&, bool is_cubic, const uint8_t* fill, const View& in, const View& out);
};

// `in` and `out` never overlap.
struct Loops {
  std::unique_ptr<jpeg::Reader> (*new_jpeg_reader)();
  void (*resample)(const Resampling&, const View& in, const View& out);
  void (*scale)(const Scaling&, const View& in, const View& out);
  void (*retouch)(const Retouching&, const View& in, const View& out);
  void (*to_planes)(const View& in, char* out);

  // For uint8 RGB. A blend is base + factor * (pixel - base), clamped and truncated.
  void (*blend_with_grey)(float factor, const View& in, const View& out);
  void (*blend_with_blur)(float factor, const View& in, const View& out);
  void (*warp)(const Affine&, const View& in, const View& out);

  PillowLoops pillow;
};

// Those of the widest instruction set, or of the one that $FEEDLINE_ISA names.
const Loops& ChosenLoops();

Loops Avx2Loops();
Loops Avx512Loops();

// Clamps and truncates, as TensorFlow's cast does. `value` must fit an int.
FEEDLINE_INLINE uint8_t ToByte(float value) {
  const int whole = int(value);
  return whole < 0 ? 0 : whole > 255 ? 255 : whole;
}

FEEDLINE_INLINE uint8_t Blend(float base, float value, float factor) {
  return ToByte(base + factor * (value - base));
}

}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_LOOPS_H_
