// feedline's own JPEG decoder. It gives the bits of libjpeg-turbo's x86 code on every processor.
//
// Huffman decoding is a chain of look-ups, each of which waits for the last. This decoder works on
// several places of one picture side by side ("lanes"), and so keeps the processor busy:
//
//   header.h      reads the segments, and refuses what is unusual;
//   tables.h      builds look-up tables whose entries cover several symbols;
//   bits.h        removes the stuffing and the restart markers;
//   scanner.h     finds where each block begins, without its values, up to the end of the box;
//   lanes.h       decodes runs of units within the box;
//   transforms.h  turns their coefficients into samples, in a ring of rows of units;
//   colours.h     upsamples and converts a row, when it is asked for.
//
// decoder.h joins them. All but header.h are compiled for each instruction set, over simd.h.
// Whatever is in doubt is found before the first pixel is made, and is left to libjpeg.

#ifndef FEEDLINE_IMAGES_KERNELS_JPEG_READER_H_
#define FEEDLINE_IMAGES_KERNELS_JPEG_READER_H_

#include "images/kernels/image.h"
#include "images/kernels/jpeg/header.h"

namespace feedline::images::jpeg {

// What to decode.
struct Request {
  Box box;       // Within the picture.
  int channels;  // 1 or 3.
  bool precise;  // Whether to use the accurate transform, and not the fast one.
  // The columns that count as the picture's when chroma is smoothed. They include the box's, and
  // are those of the crop in TensorFlow's DecodeAndCropJpeg.
  int left, right;
};

// It stays on the thread that made it, and a thread has one picture open at a time. Each thread
// keeps 2 MB for good, of which it mostly uses a quarter. Beyond that a reader takes, while it
// lives, memory in proportion to the largest file and to the widest box.
class Reader : public RowStream {
 public:
  // Whether it is the faster of the two for such a file.
  virtual bool BeatsLibjpeg(const Header& header) const = 0;

  // Returns false if the file must go to libjpeg. Otherwise every row of the box can be read.
  virtual bool Open(const Header& header, const Request& request) = 0;
};

}  // namespace feedline::images::jpeg

#endif  // FEEDLINE_IMAGES_KERNELS_JPEG_READER_H_
