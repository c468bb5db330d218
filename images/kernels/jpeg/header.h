// Reads the segments that come before a JPEG file's first scan.

#ifndef FEEDLINE_IMAGES_KERNELS_JPEG_HEADER_H_
#define FEEDLINE_IMAGES_KERNELS_JPEG_HEADER_H_

#include <optional>

#include "core/bytes.h"

namespace feedline::images::jpeg {

// A picture is coded as units (the standard's MCUs), row by row. A unit has `across` by `down`
// blocks of luma and, if the picture has colours, a block of Cb and one of Cr.
struct Header {
  int height, width, components;
  int across, down;
  int rows, columns;    // Of units.
  int interval;         // The units from one restart marker to the next, or all of them.
  Bytes dc[2], ac[2];   // The Huffman codes of luma and of chroma: 16 counts, and then the symbols.
  Bytes quantisers[3];  // 64 for each component, in zigzag order.
  Bytes scan;           // From its first byte to the end of the file.

  int luma_blocks() const { return across * down; }
  // 1, 3, 4 or 6, each of which stands for one layout of a unit.
  int blocks() const { return luma_blocks() + components - 1; }
};

// Returns nothing unless the file is Huffman-coded in one sequential scan of 8-bit samples, and is
// grey, 4:4:4, 4:2:2 or 4:2:0. Whether the header is sound, and its colours YCbCr, libjpeg decides.
std::optional<Header> ReadHeader(Bytes file);

// Returns the first segment with this marker that begins with `start`. It is empty if there is
// none.
Bytes FindSegment(Bytes file, int marker, Bytes start);

// Whether the picture itself has the segment that Adobe's programs write. A thumbnail's is not its.
bool HasAdobeSegment(Bytes file);

}  // namespace feedline::images::jpeg

#endif  // FEEDLINE_IMAGES_KERNELS_JPEG_HEADER_H_
