// Pillow's edits of an image, and the random choice among them that PyTorch's recipes make.
//
// Saved states rely on what these draw, and in which order.

#ifndef FEEDLINE_IMAGES_KERNELS_EDITS_H_
#define FEEDLINE_IMAGES_KERNELS_EDITS_H_

#include <array>

#include "images/kernels/stages.h"

namespace feedline::images {

// `Edit` in edits.py has the same, in this order, and says what the amount of each is.
enum class Edit {
  kNothing,
  kAutoContrast,
  kEqualize,
  kPosterize,
  kSolarize,
  kSolarizeAdd,
  kBrightness,
  kColor,
  kContrast,
  kSharpness,
  kHue,
  kBlur,
  kRotate,
  kShearX,
  kShearY,
  kTranslateX,
  kTranslateY,
  kShiftX,
  kShiftY,
};

using Table = std::array<uint8_t, 256>;
using Histogram = std::array<int, 256>;

template <typename Function>
Table TableOf(Function function) {
  Table table;
  for (int value = 0; value < 256; ++value) table[value] = function(value);
  return table;
}

// The lowest and the highest value that occur.
std::pair<int, int> RangeOf(const Histogram& counts);

// Throws a Fault unless the image is uint8 with 3 channels, as the next three need.
void RequireRgb(Shape shape);

void PlanTable(const Table& table, Plan& plan);
void PlanByHistogram(Table (*table_of)(const Histogram&), Plan& plan);  // For each channel.
void PlanEdit(Edit edit, double amount, Plan& plan);                    // One that moves no pixel.

// edits.py says what the numbers of these two are.
void PlanEdits(const std::vector<double>& numbers, Random& random, Plan& plan);
void PlanErasing(const std::vector<double>& numbers, Random& random, Plan& plan);

}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_EDITS_H_
