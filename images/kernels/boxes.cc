#include "images/kernels/boxes.h"

#include <algorithm>
#include <cmath>

namespace feedline::images {
namespace {

void RequireRoom(Shape image, int height, int width) {
  if (height > image.height || width > image.width) {
    throw Fault{Fault::kUnfit, "The image is " + SizeText(image.height, image.width) +
                                   ", too small for a crop of " + SizeText(height, width) +
                                   ". Resize or pad it first."};
  }
}

bool Covers(Box box, Box object, float share) {
  const int top = std::max(box.y, object.y), left = std::max(box.x, object.x);
  const int height = std::min(box.y + box.height, object.y + object.height) - top;
  const int width = std::min(box.x + box.width, object.x + object.width) - left;
  const float own = float(object.height) * object.width;
  return own >= 1 && float(std::max(height, 0)) * std::max(width, 0) / own >= share;
}

}  // namespace

Box CentralBox(Shape image, int height, int width, bool to_even) {
  if (!height) height = width = std::min(image.height, image.width);
  RequireRoom(image, height, width);
  const auto half = [=](int margin) { return margin / 2 + (to_even && margin % 4 == 3); };
  return {half(image.height - height), half(image.width - width), height, width};
}

Box RandomBox(Shape image, int height, int width, Random& random) {
  RequireRoom(image, height, width);
  return {random.Below(image.height - height + 1), random.Below(image.width - width + 1), height,
          width};
}

Box CheckedBox(Shape image, const double* box) {
  const auto whole = [=](int i) { return int64_t(std::fmax(-0x1p62, std::fmin(box[i], 0x1p62))); };
  const int64_t y = whole(0), x = whole(1), height = whole(2), width = whole(3);
  if (y < 0 || x < 0 || height < 1 || width < 1 || height > image.height - y ||
      width > image.width - x) {
    throw Fault{Fault::kUnfit, "A box of " + SizeText(height, width) +
                                   " at y=" + std::to_string(y) + ", x=" + std::to_string(x) +
                                   " does not lie within the image, which is " +
                                   SizeText(image.height, image.width) + "."};
  }
  return {int(y), int(x), int(height), int(width)};
}

Box InceptionBox(Shape image, Range area, Range ratio, Random& random,
                 const std::vector<Box>& objects, float cover) {
  const float least = float(area.low) * image.width * image.height;
  const float most = float(area.high) * image.width * image.height;
  for (int attempt = 0; attempt < 100; ++attempt) {
    const float aspect = random.Between(ratio.low, ratio.high);
    const auto width_of = [aspect](long height) { return std::lrint(height * aspect); };
    long tallest = std::lrint(std::sqrt(most / aspect));
    if (width_of(tallest) > image.width) {
      tallest = (image.width + 0.5) / aspect;
      tallest -= width_of(tallest) > image.width;
    }
    tallest = std::min<long>(tallest, image.height);
    long height = std::min(tallest, std::lrint(std::sqrt(least / aspect)));
    height += random.Below(tallest - height + 1);
    height += float(height * width_of(height)) < least;
    height -= float(height * width_of(height)) > most;
    const long width = width_of(height);
    const float covered = height * width;
    if (covered < least || covered > most || height < 1 || width < 1) continue;
    if (height > image.height || width > image.width) continue;
    // TensorFlow never draws the last position.
    const Box box = {random.Below(std::max<int>(1, image.height - height)),
                     random.Below(std::max<int>(1, image.width - width)), int(height), int(width)};
    const auto is_covered = [=](Box object) { return Covers(box, object, cover); };
    if (objects.empty() || std::any_of(objects.begin(), objects.end(), is_covered)) return box;
  }
  return image.whole();
}

Box TorchvisionBox(Shape image, Range area, Range ratio, Random& random) {
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double covered = random.Between(area.low, area.high) * image.height * image.width;
    const double aspect = std::exp(random.Between(std::log(ratio.low), std::log(ratio.high)));
    const long width = std::lrint(std::sqrt(covered * aspect));
    const long height = std::lrint(std::sqrt(covered / aspect));
    if (width > 0 && width <= image.width && height > 0 && height <= image.height) {
      return RandomBox(image, height, width, random);
    }
  }
  // The largest central box whose ratio is allowed.
  const double own = double(image.width) / image.height;
  const long height = own < ratio.low ? std::lrint(image.width / ratio.low) : image.height;
  const long width = own > ratio.high ? std::lrint(image.height * ratio.high) : image.width;
  return CentralBox(image, std::max(1L, height), std::max(1L, width));
}

Window CentralWindow(float area) {
  const float side = std::min(std::sqrt(area), 1.f), margin = (1 - side) / 2;
  return {margin, margin, margin + side, margin + side};
}

Window RandomWindow(Range area, Range ratio, Random& random) {
  const double share = random.Between(area.low, area.high);
  const double stretch = std::exp(random.Between(std::log(ratio.low), std::log(ratio.high)));
  const double height = std::min(std::sqrt(share / stretch), 1.0);
  const double width = std::min(std::sqrt(share * stretch), 1.0);
  const double top = random.Between(0, 1 - height), left = random.Between(0, 1 - width);
  return {float(top), float(left), float(top + height), float(left + width)};
}

}  // namespace feedline::images
