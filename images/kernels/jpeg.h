// Decodes a JPEG file, or a part of it, with TensorFlow's settings.

#ifndef FEEDLINE_IMAGES_KERNELS_JPEG_H_
#define FEEDLINE_IMAGES_KERNELS_JPEG_H_

#include "core/bytes.h"
#include "images/kernels/image.h"
#include "images/kernels/libjpeg.h"

namespace feedline::images {

inline bool IsJpeg(Bytes file) { return file.substr(0, 3) == "\xFF\xD8\xFF"; }

class JpegDecoder {
 public:
  // Throws a Fault unless the library takes one of the known versions of the interface.
  explicit JpegDecoder(const libjpeg::Functions& library);

  // Returns the shape of the pixels. `channels` is 1, 3, or 0 for the file's own.
  Shape ReadShape(Bytes file, int channels) const;

  // Returns a box around `box` whose decoding gives, within `box`, the pixels of the whole image.
  Box WithMargin(Bytes file, Shape shape, Box box) const;

  // Decodes a box as DecodeAndCropJpeg does. The pixels are in `out` if that is given, which needs
  // the whole image, and otherwise in `buffer`.
  View Decode(Bytes file, Shape shape, Box box, bool precise, Buffer& buffer,
              const View* out) const;

 private:
  libjpeg::Functions library_;
  libjpeg::Version version_;
};

}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_JPEG_H_
