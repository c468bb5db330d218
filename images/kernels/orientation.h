// Reads which way up a picture is stored.

#ifndef FEEDLINE_IMAGES_KERNELS_ORIENTATION_H_
#define FEEDLINE_IMAGES_KERNELS_ORIENTATION_H_

#include "core/bytes.h"

namespace feedline::images {

// Returns the EXIF orientation of a JPEG or a PNG file, from 1 to 8. As in Pillow, XMP's counts if
// there is none. It is 1, which means upright, if the file has neither, or if that is damaged.
int Orientation(Bytes file);

}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_ORIENTATION_H_
