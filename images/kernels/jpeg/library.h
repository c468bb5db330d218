// Has libjpeg judge a JPEG file's header, and decode what reader.h does not, as TensorFlow calls
// it.

#ifndef FEEDLINE_IMAGES_KERNELS_JPEG_LIBRARY_H_
#define FEEDLINE_IMAGES_KERNELS_JPEG_LIBRARY_H_

#include "core/bytes.h"
#include "images/kernels/image.h"
#include "images/kernels/jpeg/libjpeg.h"

namespace feedline::images::jpeg {

inline bool IsJpeg(Bytes file) { return file.substr(0, 3) == "\xFF\xD8\xFF"; }

// What decoding a file will give.
struct Picture {
  Shape shape;
  int reduction;  // Each side is divided by 1, 2, 4 or 8, and rounded up.
  bool has_luma;  // Whether it is stored as grey or YCbCr.
  bool has_pillows_inks =
      false;  // Whether CMYK becomes RGB as in Pillow, and not as in TensorFlow.
};

class Library {
 public:
  // Throws a Fault unless the library takes one of the known versions of the interface.
  explicit Library(const libjpeg::Functions& library);

  // `channels` is 1, 3, or 0 for the file's own. Unless `shrink_to` is 0, the picture is reduced as
  // far as leaves both sides that long.
  Picture Inspect(Bytes file, int channels, int shrink_to) const;

  // Returns a box around `box` whose decoding gives, within `box`, the pixels of the whole image.
  Box WithMargin(Bytes file, Shape shape, Box box) const;

  // Decodes a box as DecodeAndCropJpeg does. The pixels are in `out` if that is given, which needs
  // the whole image, and otherwise in `buffer`.
  View Decode(Bytes file, Picture picture, Box box, bool precise, Buffer& buffer,
              const View* out) const;

 private:
  libjpeg::Functions library_;
  libjpeg::Version version_;
};

}  // namespace feedline::images::jpeg

#endif  // FEEDLINE_IMAGES_KERNELS_JPEG_LIBRARY_H_
