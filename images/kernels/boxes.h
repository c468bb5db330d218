// Chooses the box of a crop. Saved states rely on what these draw, and in which order.

#ifndef FEEDLINE_IMAGES_KERNELS_BOXES_H_
#define FEEDLINE_IMAGES_KERNELS_BOXES_H_

#include <vector>

#include "core/random.h"
#include "images/kernels/image.h"

namespace feedline::images {

struct Range {
  double low, high;
};

// These throw a Fault if the image is too small. A size of 0 is the largest square.
// Half of an odd margin is rounded down, or with `to_even` as torchvision does.
Box CentralBox(Shape image, int height, int width, bool to_even = false);
Box RandomBox(Shape image, int height, int width, Random& random);
Box CheckedBox(Shape image, const double* y_x_height_width);

// The distribution of TensorFlow's SampleDistortedBoundingBox. `area` is a share of the image's,
// and `ratio` is the width over the height. If there are `objects`, the box covers at least the
// share `cover` of one of them.
Box InceptionBox(Shape image, Range area, Range ratio, Random& random,
                 const std::vector<Box>& objects = {}, float cover = 0);

// The distribution of torchvision's RandomResizedCrop.
Box TorchvisionBox(Shape image, Range area, Range ratio, Random& random);

// A box whose edges are shares of the image's sides, and so may lie between pixels.
struct Window {
  float top, left, bottom, right;
};

// These take the area as a share of the image's. `ratio` is relative to the image's own, and is
// drawn uniformly in its logarithm. A side that comes out longer than the image's is cut to that.
Window CentralWindow(float area);
Window RandomWindow(Range area, Range ratio, Random& random);

}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_BOXES_H_
