// A zoom and changes of colour, which work on floats from 0 to 1 and clip after each.

#ifndef FEEDLINE_IMAGES_KERNELS_RETOUCHING_H_
#define FEEDLINE_IMAGES_KERNELS_RETOUCHING_H_

#include <vector>

#include "images/kernels/image.h"
#include "images/kernels/taps.h"

namespace feedline::images {

struct Adjustment {
  // `_COLOURS` in operations.py has the same, in this order.
  enum Kind { kBrightness, kContrast, kSaturation, kHue };
  Kind kind;
  float amount;  // What is added to the brightness or the hue, or what multiplies the others.
};

// What is done to one image. uint8 is converted on the way in and on the way out.
struct Retouching {
  bool zooms = false;
  ZoomTaps down, across;
  std::vector<Adjustment> adjustments;  // They follow the zoom.
  int height = 0, width = 0;            // Of what is computed.
  Box kept = {};                        // The part of that which is written.
};

}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_RETOUCHING_H_
