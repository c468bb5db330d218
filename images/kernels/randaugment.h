// RandAugment as big_vision has it, quirks included. docs/guides/preprocessing.md names them.

#ifndef FEEDLINE_IMAGES_KERNELS_RANDAUGMENT_H_
#define FEEDLINE_IMAGES_KERNELS_RANDAUGMENT_H_

#include "core/random.h"
#include "images/kernels/image.h"

namespace feedline::images {

// Applies one of the sixteen operations, drawn from `random`, to a uint8 RGB image.
void RandAugmentLayer(double magnitude, Random& random, const View& in, const View& out);

}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_RANDAUGMENT_H_
