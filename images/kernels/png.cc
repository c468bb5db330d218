#include "images/kernels/png.h"

#include <cstdlib>
#include <new>

namespace feedline::images {
namespace {

constexpr size_t kSignatureSize = 8, kChunkFraming = 12, kHeaderSize = 13;

// Deflate cannot shrink data by more than this.
constexpr size_t kGreatestRatio = 1032;

void Require(bool condition) {
  if (!condition) throw Fault{Fault::kForeign, ""};
}

uint32_t BigEndian(const char* bytes) { return __builtin_bswap32(Load<uint32_t>(bytes)); }

struct Chunk {
  Bytes type, data;
  uint32_t checksum;
};

// Takes the next chunk off the front of `rest`.
Chunk Next(Bytes& rest) {
  Require(rest.size() >= kChunkFraming);
  const size_t size = BigEndian(rest.data());
  Require(size <= rest.size() - kChunkFraming);
  const Chunk chunk = {rest.substr(4, 4), rest.substr(8, size), BigEndian(rest.data() + 8 + size)};
  rest.remove_prefix(size + kChunkFraming);
  return chunk;
}

// Whether a chunk says nothing about the pixels that libpng would give.
bool IsRemark(Bytes type) {
  for (const char letter : type) Require((letter | 0x20) >= 'a' && (letter | 0x20) <= 'z');
  return type[0] >= 'a' && type != "tRNS";
}

// Checks the order of the chunks, and returns the shape that is stored.
Shape StoredShape(Bytes file) {
  Bytes rest = file.substr(kSignatureSize);
  const Chunk header = Next(rest);
  Require(header.type == "IHDR" && header.data.size() == kHeaderSize);
  const uint32_t width = BigEndian(header.data.data()), height = BigEndian(header.data.data() + 4);
  const uint8_t bits = header.data[8], colours = header.data[9];
  constexpr int kChannels[] = {1, 0, 3, 0, 2, 0, 4};
  Require(bits == 8 && colours <= 6 && kChannels[colours]);
  Require(header.data.substr(10) == Bytes("\0\0\0", 3));
  // libpng refuses a side of more than a million.
  Require(width && height && width <= 1000000 && height <= 1000000);
  const double values = double(width) * height * kChannels[colours];
  Require(3 * values < kMostValues && values <= kGreatestRatio * file.size());
  Chunk chunk = Next(rest);
  while (IsRemark(chunk.type)) chunk = Next(rest);
  Require(chunk.type == "IDAT");
  while (chunk.type == "IDAT") chunk = Next(rest);
  while (IsRemark(chunk.type)) chunk = Next(rest);
  Require(chunk.type == "IEND");
  return {int(height), int(width), kChannels[colours], false};
}

FEEDLINE_INLINE int Paeth(int left, int above, int corner) {
  const int from_left = std::abs(above - corner), from_above = std::abs(left - corner);
  const int from_corner = std::abs(left + above - 2 * corner);
  const int other = from_above <= from_corner ? above : corner;
  return from_left <= std::min(from_above, from_corner) ? left : other;
}

// Undoes a row's filter in place. `predict` takes the values to the left, above, and above that.
template <int kChannels, typename Predict>
FEEDLINE_INLINE void Undo(uint8_t* __restrict row, const uint8_t* __restrict above, size_t size,
                          Predict predict) {
  int left[kChannels] = {}, corner[kChannels] = {};
  for (size_t i = 0; i < size; i += kChannels) {
    for (int c = 0; c < kChannels; ++c) {
      left[c] = row[i + c] = uint8_t(row[i + c] + predict(left[c], above[i + c], corner[c]));
      corner[c] = above[i + c];
    }
  }
}

// Each row has its filter's number in the byte before it. A row of zeros lies above the first.
template <int kChannels>
void Unfilter(const View& image) {
  const size_t size = image.row_values();
  for (int y = 0; y < image.shape.height; ++y) {
    uint8_t* const row = image.row(y);
    const uint8_t* const above = row - image.stride;
    switch (row[-1]) {
      case 0:
        break;
      case 1:
        Undo<kChannels>(row, above, size, [](int left, int, int) { return left; });
        break;
      case 2:
        for (size_t i = 0; i < size; ++i) row[i] += above[i];
        break;
      case 3:
        Undo<kChannels>(row, above, size, [](int left, int up, int) { return (left + up) / 2; });
        break;
      case 4:
        Undo<kChannels>(row, above, size, [](int a, int b, int c) { return Paeth(a, b, c); });
        break;
      default:
        Require(false);
    }
  }
}

}  // namespace

Bytes FindChunk(Bytes file, Bytes type, Bytes start) {
  try {
    for (Bytes rest = file.substr(kSignatureSize); !rest.empty();) {
      const Chunk chunk = Next(rest);
      if (chunk.type == type && chunk.data.substr(0, start.size()) == start) return chunk.data;
    }
  } catch (const Fault&) {  // The decoder reports a file that is cut short.
  }
  return {};
}

PngDecoder::PngDecoder(const DeflateFunctions& library)
    : library_(library), state_(library.create()) {
  if (!state_) throw std::bad_alloc();
}

Shape PngDecoder::ReadShape(Bytes file, int channels) {
  Shape shape = StoredShape(file);
  Require(!channels || channels == shape.channels || channels == 3);
  if (channels) shape.channels = channels;
  return shape;
}

View PngDecoder::Decode(Bytes file, Shape shape, Buffer& buffer) {
  const Shape stored = StoredShape(file);
  compressed_.Truncate(0);
  Bytes rest = file.substr(kSignatureSize);
  for (Chunk chunk = Next(rest); chunk.type != "IEND"; chunk = Next(rest)) {
    Require(library_.crc32(0, chunk.type.data(), 4 + chunk.data.size()) == chunk.checksum);
    if (chunk.type == "IDAT") compressed_.Append(chunk.data);
  }
  Buffer& memory = stored == shape ? buffer : filtered_;
  const size_t stride = stored.pixel_bytes() * stored.width + 1, size = stride * stored.height;
  memory.Truncate(0);
  char* const rows = memory.Extend<char>(stride + size) + stride;
  std::memset(rows - stride, 0, stride);
  Require(!library_.inflate(state_, compressed_.data(), compressed_.size(), rows, size, nullptr));
  const View image = {rows + 1, stride, stored};
  constexpr void (*kUnfilter[])(const View&) = {Unfilter<1>, Unfilter<2>, Unfilter<3>, Unfilter<4>};
  kUnfilter[stored.channels - 1](image);
  if (stored == shape) return image;

  // To RGB: grey is repeated, and alpha is dropped.
  const View rgb = View::In(buffer, shape);
  const int step = stored.channels >= 3;
  for (int y = 0; y < shape.height; ++y) {
    const uint8_t* from = image.row(y);
    uint8_t* to = rgb.row(y);
    for (int x = 0; x < shape.width; ++x, from += stored.channels, to += 3) {
      to[0] = from[0], to[1] = from[step], to[2] = from[2 * step];
    }
  }
  return rgb;
}

}  // namespace feedline::images
