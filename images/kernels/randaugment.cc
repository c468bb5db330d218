#include "images/kernels/randaugment.h"

#include "images/kernels/edits.h"
#include "images/kernels/loops.h"

namespace feedline::images {
namespace {

// Saved states rely on this order.
enum Layer {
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
  kLayers,
};

// Unlike Pillow, it computes in float32.
Table Stretched(const Histogram& counts) {
  const auto [lowest, highest] = RangeOf(counts);
  const int range = highest - lowest;
  const float gain = range ? 255.f / range : 1, bias = range ? -lowest * gain : 0;
  return TableOf([=](int value) { return ToByte(value * gain + bias); });
}

// About the middle of the image.
Affine Rotation(float degrees, Shape image) {
  const double angle = degrees * float(M_PI / 180);
  const float cos = std::cos(angle), sin = std::sin(angle);
  const float right = image.width - 1, bottom = image.height - 1;
  return {cos, -sin, (right - (cos * right - sin * bottom)) / 2,
          sin, cos,  (bottom - (sin * right + cos * bottom)) / 2};
}

void PlanWarp(Affine a, Plan& plan) {
  plan.AddWhole([=](const View& in, const View& out) { ChosenLoops().warp(a, in, out); });
  // An Affine has the middle of the first pixel at (0, 0).
  plan.AddMove(
      {a.xx, a.xy, a.x0 + (1.0 - a.xx - a.xy) / 2, a.yx, a.yy, a.y0 + (1.0 - a.yx - a.yy) / 2});
}

void PlanCutout(int reach, Random& random, Plan& plan) {
  const int y = random.Below(plan.shape().height), x = random.Below(plan.shape().width);
  plan.AddWhole([=](const View& in, const View& out) {
    in.CopyTo(out);
    const int left = std::max(0, x - reach), right = std::min(in.shape.width, x + reach);
    for (int row = std::max(0, y - reach); row < std::min(in.shape.height, y + reach); ++row) {
      std::memset(out.row(row) + 3 * left, kFill, 3 * (right - left));
    }
  });
}

}  // namespace

void PlanRandAugmentLayer(double magnitude, Random& random, Plan& plan) {
  const Shape shape = plan.shape();
  RequireRgb(shape);
  const int layer = random.Below(kLayers);
  const double level = magnitude / 10, either_way = random.Below(2) ? level : -level;
  const float factor = level * 1.8 + 0.1, shear = either_way * 0.3, shift = either_way * 100;
  switch (layer) {
    case kAutoContrast:
      return PlanByHistogram(Stretched, plan);
    case kEqualize:
      return PlanEdit(Edit::kEqualize, 0, plan);
    case kInvert:
      return PlanEdit(Edit::kSolarize, 0, plan);
    case kPosterize:
      // The recipe shifts by a uint8, which wraps around, and TensorFlow limits a shift to 7.
      return PlanEdit(Edit::kPosterize, 8 - std::min<int>(7, uint8_t(8 - int(level * 4))), plan);
    case kSolarize:
      return PlanEdit(Edit::kSolarize, uint8_t(int(level * 256)), plan);  // It wraps around, too.
    case kSolarizeAdd:
      return PlanEdit(Edit::kSolarizeAdd, int(level * 110), plan);
    case kContrast: {
      // The recipe averages the histogram's counts, and not the pixels.
      const float base = std::min(255, shape.height * shape.width / 256);
      return PlanTable(TableOf([=](int value) { return Blend(base, value, factor); }), plan);
    }
    case kBrightness:
      return PlanEdit(Edit::kBrightness, factor, plan);
    case kColor:
      return plan.AddWhole(
          [=](auto& in, auto& out) { ChosenLoops().blend_with_grey(factor, in, out); });
    case kSharpness:
      return plan.AddWhole(
          [=](auto& in, auto& out) { ChosenLoops().blend_with_blur(factor, in, out); });
    case kRotate:
      return PlanWarp(Rotation(either_way * 30, shape), plan);
    case kShearX:
      return PlanWarp({1, shear, 0, 0, 1, 0}, plan);
    case kShearY:
      return PlanWarp({1, 0, 0, shear, 1, 0}, plan);
    case kTranslateX:
      return PlanWarp({1, 0, shift, 0, 1, 0}, plan);
    case kTranslateY:
      return PlanWarp({1, 0, 0, 0, 1, shift}, plan);
    case kCutout:
      return PlanCutout(level * 40, random, plan);
  }
}

}  // namespace feedline::images
