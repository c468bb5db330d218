// Decodes the commonest kind of PNG file: 8 bits a channel, with no palette and no interlacing.
//
// For small images this takes half of libpng's time. Any other file, and any that is damaged, is a
// Fault::kForeign, so that libpng decides what becomes of it.

#ifndef FEEDLINE_IMAGES_KERNELS_PNG_H_
#define FEEDLINE_IMAGES_KERNELS_PNG_H_

#include "core/bytes.h"
#include "images/kernels/image.h"

namespace feedline::images {

inline bool IsPng(Bytes file) { return file.substr(0, 8) == "\x89PNG\r\n\x1A\n"; }

// Returns the first chunk of this type that begins with `start`. It is empty if there is none.
Bytes FindChunk(Bytes file, Bytes type, Bytes start);

// libdeflate's functions. `DEFLATE_FUNCTIONS` in _libraries.py names them, in this order.
struct DeflateFunctions {
  void* (*create)();
  int (*inflate)(void* state, const void* in, size_t in_size, void* out, size_t out_size,
                 size_t* written);
  void (*destroy)(void* state);
  uint32_t (*crc32)(uint32_t start, const void* data, size_t size);
};

// One thread uses it at a time.
class PngDecoder {
 public:
  explicit PngDecoder(const DeflateFunctions& library);
  PngDecoder(const PngDecoder&) = delete;
  ~PngDecoder() { library_.destroy(state_); }

  // Returns the shape of the pixels. `channels` may be 0, for the file's own.
  static Shape ReadShape(Bytes file, int channels);

  // Returns the pixels, which lie in `buffer`.
  View Decode(Bytes file, Shape shape, Buffer& buffer);

 private:
  const DeflateFunctions& library_;
  void* const state_;
  Buffer compressed_, filtered_;
};

}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_PNG_H_
