// Plans the operations on floats from 0 to 1: conversions, zooms and changes of colour.
//
// Neighbouring ones share a stage, so that no image of floats is written between them. Saved states
// rely on what they draw, and in which order.

#ifndef FEEDLINE_IMAGES_KERNELS_RETOUCH_H_
#define FEEDLINE_IMAGES_KERNELS_RETOUCH_H_

#include "images/kernels/boxes.h"
#include "images/kernels/retouching.h"
#include "images/kernels/stages.h"

namespace feedline::images {

// Each appends a stage for an image of `shape`, or extends the last one.
void PlanConversion(Shape shape, bool to_float, Stages& stages);
void PlanZoom(Shape shape, Window window, Stages& stages);
void PlanAdjustment(Shape shape, Adjustment adjustment, Stages& stages);

}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_RETOUCH_H_
