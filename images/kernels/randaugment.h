// RandAugment as big_vision has it, quirks included. docs/guides/preprocessing.md names them.

#ifndef FEEDLINE_IMAGES_KERNELS_RANDAUGMENT_H_
#define FEEDLINE_IMAGES_KERNELS_RANDAUGMENT_H_

#include "core/random.h"
#include "images/kernels/stages.h"

namespace feedline::images {

// Appends one of the sixteen operations, drawn from `random`.
void PlanRandAugmentLayer(double magnitude, Random& random, Plan& plan);

}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_RANDAUGMENT_H_
