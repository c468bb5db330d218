// The part of libjpeg-turbo's binary interface that feedline uses.
//
// The library is Pillow's copy, which is found at run time and has no headers. Only the leading
// fields of its structures are declared. They lie at the same places in the interface versions 62
// and 80, which libjpeg_layout_check.cc checks against the real headers.

#ifndef FEEDLINE_IMAGES_KERNELS_JPEG_LIBJPEG_H_
#define FEEDLINE_IMAGES_KERNELS_JPEG_LIBJPEG_H_

#include <cstddef>
#include <cstdint>

namespace feedline::images::libjpeg {

struct Decompressor;

struct ErrorHandler {
  void (*fail)(Decompressor*);
  void (*warn)(Decompressor*, int level);
  void (*print)(Decompressor*);
  void (*format)(Decompressor*, char* text);
  char rest[256];
};

struct Input {
  const char* next;
  size_t left;
  void (*start)(Decompressor*);
  int (*refill)(Decompressor*);
  void (*skip)(Decompressor*, long bytes);
  int (*resync)(Decompressor*, int marker);
  void (*end)(Decompressor*);
};

enum ColorSpace : int { kGrey = 1, kRgb = 2, kYcc = 3, kCmyk = 4, kYcck = 5 };
enum Transform : int { kAccurate = 0, kFast = 1 };

constexpr size_t kLongestMessage = 200;

struct Decompressor {
  ErrorHandler* errors;
  void* unused_pointers[2];
  void* owner;
  int unused_state[2];
  Input* input;
  uint32_t width, height;
  int components;
  ColorSpace stored_space, wanted_space;
  uint32_t scale_numerator, scale_denominator;
  double unused_gamma;
  int unused_modes[2];
  Transform transform;
  char rest[1024];
};

// The interface's version, with the size of its Decompressor. The library refuses a wrong pair.
struct Version {
  int number;
  size_t size;
};
constexpr Version kVersions[] = {{62, 632}, {80, 656}};

// `JPEG_FUNCTIONS` in _libraries.py names these, in this order.
struct Functions {
  ErrorHandler* (*default_errors)(ErrorHandler*);
  void (*create)(Decompressor*, int version, size_t size);
  int (*resync)(Decompressor*, int marker);
  int (*read_header)(Decompressor*, int require_image);
  int (*start)(Decompressor*);
  void (*crop_columns)(Decompressor*, uint32_t* x, uint32_t* width);
  uint32_t (*skip_rows)(Decompressor*, uint32_t count);
  uint32_t (*read_rows)(Decompressor*, uint8_t** rows, uint32_t most);
  int (*finish)(Decompressor*);
  void (*destroy)(Decompressor*);
};

}  // namespace feedline::images::libjpeg

#endif  // FEEDLINE_IMAGES_KERNELS_JPEG_LIBJPEG_H_
