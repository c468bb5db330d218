#include "images/kernels/randaugment.h"

#include <array>

#include "images/kernels/loops.h"

namespace feedline::images {
namespace {

// Saved states rely on this order.
enum Operation {
  kAutoContrast,
  kEqualize,
  kInvert,
  kRotate,
  kPosterize,
  kSolarize,
  kColor,
  kContrast,
  kBrightness,
  kSharpness,
  kShearX,
  kShearY,
  kTranslateX,
  kTranslateY,
  kCutout,
  kSolarizeAdd,
  kOperations,
};

using Table = std::array<uint8_t, 256>;
using Histogram = std::array<int, 256>;

template <typename Function>
Table TableOf(Function function) {
  Table table;
  for (int value = 0; value < 256; ++value) table[value] = function(value);
  return table;
}

void LookUp(const std::array<Table, 3> tables, const View& in, const View& out) {
  const size_t size = in.row_values();
  for (int y = 0; y < in.shape.height; ++y) {
    const uint8_t* __restrict const from = in.row(y);
    uint8_t* __restrict const to = out.row(y);
    for (size_t i = 0; i < size; i += 3) {
      for (int c = 0; c < 3; ++c) to[i + c] = tables[c][from[i + c]];
    }
  }
}

template <typename Function>
void MapValues(Function function, const View& in, const View& out) {
  const Table table = TableOf(function);
  LookUp({table, table, table}, in, out);
}

void MapByHistogram(Table (*table_of)(const Histogram&), const View& in, const View& out) {
  Histogram counts[3] = {};
  const size_t size = in.row_values();
  for (int y = 0; y < in.shape.height; ++y) {
    const uint8_t* const row = in.row(y);
    for (size_t i = 0; i < size; i += 3) {
      for (int c = 0; c < 3; ++c) ++counts[c][row[i + c]];
    }
  }
  LookUp({table_of(counts[0]), table_of(counts[1]), table_of(counts[2])}, in, out);
}

int Highest(const Histogram& counts) {
  int value = 255;
  while (!counts[value]) --value;
  return value;
}

Table Stretched(const Histogram& counts) {
  int lowest = 0;
  while (!counts[lowest]) ++lowest;
  const int range = Highest(counts) - lowest;
  const float gain = range ? 255.f / range : 1, bias = range ? -lowest * gain : 0;
  return TableOf([=](int value) { return ToByte(value * gain + bias); });
}

Table Equalized(const Histogram& counts) {
  int others = -counts[Highest(counts)], below = 0;
  for (const int count : counts) others += count;
  const int step = others / 255;
  return TableOf([&](int value) {
    const int level = step ? std::min(255, (below + step / 2) / step) : value;
    below += counts[value];
    return level;
  });
}

// About the middle of the image.
Affine Rotation(float degrees, Shape image) {
  const double angle = degrees * float(M_PI / 180);
  const float cos = std::cos(angle), sin = std::sin(angle);
  const float right = image.width - 1, bottom = image.height - 1;
  return {cos, -sin, (right - (cos * right - sin * bottom)) / 2,
          sin, cos,  (bottom - (sin * right + cos * bottom)) / 2};
}

void CutOut(int reach, Random& random, const View& in, const View& out) {
  in.CopyTo(out);
  const int y = random.Below(in.shape.height), x = random.Below(in.shape.width);
  const int left = std::max(0, x - reach), right = std::min(in.shape.width, x + reach);
  for (int row = std::max(0, y - reach); row < std::min(in.shape.height, y + reach); ++row) {
    std::memset(out.row(row) + 3 * left, kFill, 3 * (right - left));
  }
}

}  // namespace

void RandAugmentLayer(double magnitude, Random& random, const View& in, const View& out) {
  const Loops& loops = ChosenLoops();
  const int operation = random.Below(kOperations);
  const double level = magnitude / 10, either_way = random.Below(2) ? level : -level;
  const float factor = level * 1.8 + 0.1, shear = either_way * 0.3, shift = either_way * 100;
  switch (operation) {
    case kAutoContrast:
      return MapByHistogram(Stretched, in, out);
    case kEqualize:
      return MapByHistogram(Equalized, in, out);
    case kInvert:
      return MapValues([](int value) { return 255 - value; }, in, out);
    case kPosterize: {
      // The recipe shifts by a uint8, which wraps around, and TensorFlow limits a shift to 7.
      const int dropped = std::min<int>(7, uint8_t(8 - int(level * 4)));
      return MapValues([=](int value) { return value >> dropped << dropped; }, in, out);
    }
    case kSolarize: {
      const uint8_t threshold = int(level * 256);  // It wraps around, too.
      return MapValues([=](int value) { return value < threshold ? value : 255 - value; }, in, out);
    }
    case kSolarizeAdd: {
      const int added = level * 110;
      return MapValues([=](int v) { return v < 128 ? std::min(255, v + added) : v; }, in, out);
    }
    case kContrast: {
      // The recipe averages the histogram's counts, and not the pixels.
      const float base = std::min(255, in.shape.height * in.shape.width / 256);
      return MapValues([=](int value) { return Blend(base, value, factor); }, in, out);
    }
    case kBrightness:
      return MapValues([=](int value) { return Blend(0, value, factor); }, in, out);
    case kColor:
      return loops.blend_with_grey(factor, in, out);
    case kSharpness:
      return loops.blend_with_blur(factor, in, out);
    case kRotate:
      return loops.warp(Rotation(either_way * 30, in.shape), in, out);
    case kShearX:
      return loops.warp({1, shear, 0, 0, 1, 0}, in, out);
    case kShearY:
      return loops.warp({1, 0, 0, shear, 1, 0}, in, out);
    case kTranslateX:
      return loops.warp({1, 0, shift, 0, 1, 0}, in, out);
    case kTranslateY:
      return loops.warp({1, 0, 0, 0, 1, shift}, in, out);
    case kCutout:
      return CutOut(level * 40, random, in, out);
  }
}

}  // namespace feedline::images
