// What the image kernels work on.

#ifndef FEEDLINE_IMAGES_KERNELS_IMAGE_H_
#define FEEDLINE_IMAGES_KERNELS_IMAGE_H_

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

#include "core/buffer.h"

namespace feedline::images {

// Height times width times channels. TensorFlow refuses a JPEG of this size too.
constexpr double kMostValues = 1 << 29;

struct Box {
  int y, x, height, width;
};

struct Shape {
  int height, width, channels;
  bool is_float;  // float32, or else uint8.

  size_t pixel_bytes() const { return size_t(channels) * (is_float ? 4 : 1); }
  size_t bytes() const { return pixel_bytes() * height * width; }
  Box whole() const { return {0, 0, height, width}; }
  bool operator==(const Shape& other) const {
    return height == other.height && width == other.width && channels == other.channels &&
           is_float == other.is_float;
  }
};

// Where a point of a result lies in the input: at (xx * x + xy * y + x0, yx * x + yy * y + y0).
// The middle of the first pixel is (0.5, 0.5).
struct Map {
  double xx, xy, x0, yx, yy, y0;
};

// Rows that are made when they are first asked for, so that a large image is never whole in memory.
class RowStream {
 public:
  virtual ~RowStream() = default;

  // Sets how many of the last rows stay valid, before any is read. It is 1 at first.
  virtual void Keep(int rows) = 0;

  // Returns one of those rows, or any row further down.
  virtual const char* Row(int y) = 0;
};

// Pixels in memory that something else owns. Rows lie `stride` bytes apart.
struct View {
  char* data;
  size_t stride;
  Shape shape;
  bool is_batch = false;        // Whether it is the final result, which no kernel reads again.
  RowStream* stream = nullptr;  // If there is no `data`. Such a view has only `read` and `CopyTo`.

  static View Over(char* data, Shape shape) {
    return {data, shape.pixel_bytes() * shape.width, shape};
  }

  // Takes the memory from `buffer`, whose content is lost.
  static View In(Buffer& buffer, Shape shape) {
    buffer.Truncate(0);
    return Over(buffer.Extend<char>(shape.bytes()), shape);
  }

  template <typename T = uint8_t>
  T* row(int y) const {
    return reinterpret_cast<T*>(data + y * stride);
  }
  template <typename T = uint8_t>
  const T* read(int y) const {
    return stream ? reinterpret_cast<const T*>(stream->Row(y)) : row<T>(y);
  }
  size_t row_values() const { return size_t(shape.width) * shape.channels; }

  View Part(Box box) const {
    return {data + box.y * stride + box.x * shape.pixel_bytes(),
            stride,
            {box.height, box.width, shape.channels, shape.is_float}};
  }

  void CopyTo(const View& out) const {
    for (int y = 0; y < shape.height; ++y) {
      std::memcpy(out.row(y), read(y), shape.pixel_bytes() * shape.width);
    }
  }
};

// Thrown for an image that cannot be processed. `Problem` in _errors.py has the same numbers.
struct Fault {
  enum Kind {
    kDamaged,  // The file is at fault.
    kUnfit,    // The image does not suit the operation.
    kForeign,  // The native decoders leave this file to the general one.
    kTurned,   // The file is not upright, and the operation does not say whether to turn it.
  };
  Kind kind;
  std::string text;
};

inline std::string SizeText(int64_t height, int64_t width) {
  return std::to_string(height) + " by " + std::to_string(width);
}

// Refuses an image that is too large, before any memory is taken for it.
inline void CheckSize(int64_t height, int64_t width, int64_t channels, Fault::Kind kind) {
  if (double(height) * width * channels >= kMostValues) {
    throw Fault{kind, "The image is " + SizeText(height, width) + " with " +
                          std::to_string(channels) +
                          " channels, past the limit of 536,870,912 values."};
  }
}

}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_IMAGE_H_
