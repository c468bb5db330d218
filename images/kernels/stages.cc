#include "images/kernels/stages.h"

#include <stdexcept>

#include "images/kernels/boxes.h"
#include "images/kernels/loops.h"
#include "images/kernels/randaugment.h"
#include "images/kernels/retouch.h"

namespace feedline::images {
namespace {

Shape Sized(Shape shape, int height, int width) {
  return {height, width, shape.channels, shape.is_float};
}

// Fills `width` pixels of `size` bytes at `to` with those that `pixel(x, size)` points to.
template <typename Pixel>
void PickPixels(uint8_t* to, int width, size_t size, Pixel pixel) {
  const auto copy = [&](size_t size) FEEDLINE_LAMBDA {
    for (int x = 0; x < width; ++x) std::memcpy(to + x * size, pixel(x, size), size);
  };
  // With a constant size, each copy is a move or two.
  switch (size) {
    case 1:
      return copy(1);
    case 3:
      return copy(3);
    case 4:
      return copy(4);
    case 12:
      return copy(12);
    default:
      return copy(size);
  }
}

class Crop : public Stage {
 public:
  Crop(Shape in, Box box) : Stage(Sized(in, box.height, box.width)), box_(box) {}

  Box Needs(Box wanted) override {
    return {box_.y + wanted.y, box_.x + wanted.x, wanted.height, wanted.width};
  }
  View Run(const View& in, const View&) override { return in; }
  bool TakesStream() const override { return true; }

 private:
  const Box box_;
};

// Reverses the rows or the columns of its input, and may then exchange its axes.
class Turn : public Stage {
 public:
  Turn(Shape in, bool rows, bool columns, bool transposes)
      : Stage(transposes ? Sized(in, in.width, in.height) : in),
        in_(in),
        rows_(rows),
        columns_(columns),
        transposes_(transposes) {}

  bool TakesStream() const override { return true; }

  Box Needs(Box box) override {
    if (transposes_) box = {box.x, box.y, box.width, box.height};
    if (rows_) box.y = in_.height - box.y - box.height;
    if (columns_) box.x = in_.width - box.x - box.width;
    return box;
  }

  View Run(const View& in, const View& out) override {
    const int height = in.shape.height, width = in.shape.width, band = transposes_ ? kBand : 1;
    const size_t pixel = shape.pixel_bytes();
    const int first = columns_ ? width - 1 : 0, step = columns_ ? -1 : 1;
    if (in.stream) in.stream->Keep(band);
    for (int top = 0; top < height; top += band) {
      const int count = std::min(band, height - top), place = rows_ ? height - top - count : top;
      const uint8_t* from[kBand];
      for (int i = 0; i < count; ++i) from[rows_ ? count - 1 - i : i] = in.read(top + i);
      if (!transposes_) {
        PickPixels(out.row(place), width, pixel, [=, row = from[0]](int x, size_t size) {
          return row + (first + step * x) * size;
        });
        continue;
      }
      for (int y = 0; y < width; ++y) {
        PickPixels(out.row(y) + place * pixel, count, pixel,
                   [&from, column = first + step * y](int x, size_t size) {
                     return from[x] + column * size;
                   });
      }
    }
    return out;
  }

 private:
  static constexpr int kBand = 64;  // The rows that become columns together, while in the cache.

  const Shape in_;
  const bool rows_, columns_, transposes_;
};

class Resize : public Stage {
 public:
  Resize(Shape in, Shape out, const Operation& operation, bool rounded)
      : Stage(out),
        in_(in),
        operation_(operation),
        method_(Method(operation.numbers.at(3))),
        antialias_(operation.numbers.at(4)) {
    plan_.rounded = rounded;
  }

  bool TakesStream() const override { return true; }

  bool Mirror() override {
    mirrored_ = !mirrored_;
    return true;
  }

  Box Needs(Box wanted) override {
    plan_.scheme = SchemeOf(method_, antialias_);
    plan_.down = operation_.down.Of(method_, antialias_, in_.height, shape.height, wanted.y,
                                    wanted.height, false);
    plan_.across = operation_.across.Of(method_, antialias_, in_.width, shape.width, wanted.x,
                                        wanted.width, mirrored_);
    const float cell = (float(in_.height) / shape.height) * (float(in_.width) / shape.width);
    plan_.factor = method_ == Method::kArea ? 1.0 / cell : 1;
    return {plan_.down.first, plan_.across.first, plan_.down.size, plan_.across.size};
  }

  View Run(const View& in, const View& out) override {
    if (plan_.scheme != Scheme::kNearest) {
      ChosenLoops().resample(plan_, in, out);
      return out;
    }
    const int* const columns = plan_.across.samples.data();
    for (int y = 0; y < out.shape.height; ++y) {
      const uint8_t* const row = in.read(plan_.down.samples[y]);
      PickPixels(out.row(y), out.shape.width, shape.pixel_bytes(),
                 [=](int x, size_t size) { return row + columns[x] * size; });
    }
    return out;
  }

 private:
  const Shape in_;
  const Operation& operation_;
  const Method method_;
  const bool antialias_;
  bool mirrored_ = false;
  Resampling plan_;
};

class Pad : public Stage {
 public:
  // `before` is the share of the padding that comes first: 0, 0.5 or 1.
  Pad(Shape in, Shape out, double before, float value)
      : Stage(out),
        in_(in),
        value_(value),
        y_((out.height - in.height) * before),
        x_((out.width - in.width) * before),
        channel_((out.channels - in.channels) * before) {}

  Box Needs(Box wanted) override {
    const int top = std::max(wanted.y, y_), left = std::max(wanted.x, x_);
    const int height = std::min(wanted.y + wanted.height, y_ + in_.height) - top;
    const int width = std::min(wanted.x + wanted.width, x_ + in_.width) - left;
    place_ = {top - wanted.y, left - wanted.x, height, width};
    return only_padding() ? Box{0, 0, 1, 1} : Box{top - y_, left - x_, height, width};
  }

  View Run(const View& in, const View& out) override {
    for (int y = 0; y < out.shape.height; ++y) {
      if (shape.is_float) {
        std::fill_n(out.row<float>(y), out.row_values(), value_);
      } else {
        std::memset(out.row(y), ToByte(value_), out.row_values());
      }
    }
    if (only_padding()) return out;
    const View place = out.Part(place_);
    if (in_.channels == shape.channels) {
      in.CopyTo(place);
      return out;
    }
    const size_t from = in_.pixel_bytes(), to = shape.pixel_bytes();
    const size_t skipped = channel_ * (to / shape.channels);
    for (int y = 0; y < place_.height; ++y) {
      for (int x = 0; x < place_.width; ++x) {
        std::memcpy(place.row(y) + x * to + skipped, in.row(y) + x * from, from);
      }
    }
    return out;
  }

 private:
  bool only_padding() const { return place_.height <= 0 || place_.width <= 0; }

  const Shape in_;
  const float value_;
  const int y_, x_, channel_;
  Box place_;
};

class Scale : public Stage {
 public:
  Scale(Shape in, const std::vector<double>& numbers)
      : Stage({in.height, in.width, in.channels, true}),
        numbers_(numbers),
        pairs_((numbers.size() - kFixed) / 2) {
    if (pairs_ != 1 && pairs_ != in.channels) {
      throw Fault{Fault::kUnfit, "The image has " + std::to_string(in.channels) +
                                     " channels, and the range of values is given for " +
                                     std::to_string(pairs_) + "."};
    }
  }

  View Run(const View& in, const View& out) override {
    const std::vector<double>& n = numbers_;
    const std::vector<float> row(in.row_values());
    Scaling scaling = {row,         row,         float(n[0]), float(n[1]),
                       float(n[2]), float(n[3]), float(n[4]), n[5] != 0};
    for (int c = 0; c < pairs_; ++c) {
      const float offset = n[kFixed + 2 * c], divisor = n[kFixed + 2 * c + 1];
      for (size_t i = c; i < row.size(); i += pairs_) {
        scaling.offsets[i] = offset, scaling.divisors[i] = divisor;
      }
    }
    ChosenLoops().scale(scaling, in, out);
    return out;
  }

  static constexpr size_t kFixed = 6;  // The numbers before each channel's offset and divisor.

 private:
  const std::vector<double>& numbers_;
  const int pairs_;
};

class Augment : public Stage {
 public:
  Augment(Shape in, double magnitude, Random random)
      : Stage(in), magnitude_(magnitude), random_(random) {
    if (in.is_float || in.channels != 3) {
      throw Fault{Fault::kUnfit, "randaug takes uint8 with 3 channels, and the image is " +
                                     std::string(in.is_float ? "float32" : "uint8") + " with " +
                                     std::to_string(in.channels) + ". Put it before value_range."};
    }
  }

  Box Needs(Box wanted) override {
    wanted_ = wanted;
    return shape.whole();
  }

  View Run(const View& in, const View& out) override {
    Buffer memory;
    const View whole = out.shape == shape ? out : View::In(memory, shape);
    RandAugmentLayer(magnitude_, random_, in, whole);
    if (whole.data != out.data) whole.Part(wanted_).CopyTo(out);
    return out;
  }

 private:
  const double magnitude_;
  Random random_;
  Box wanted_;
};

// It is always the last stage. Its output has the planes one after the other, in the same bytes.
class ChannelsFirst : public Stage {
 public:
  using Stage::Stage;

  View Run(const View& in, const View& out) override {
    ChosenLoops().to_planes(in, out.data);
    return out;
  }
};

// The numbers are the height and the width; or, with a `side` of 1 or 2, the shorter or the longer
// side.
void PlanResize(Shape in, const Operation& operation, Stages& stages) {
  const std::vector<double>& n = operation.numbers;
  const int side = n.at(0);
  double height = n.at(1), width = n.at(2);
  if (side) {
    const int own = side == 1 ? std::min(in.height, in.width) : std::max(in.height, in.width);
    const float factor = float(height) / own;
    height = std::rint(in.height * factor), width = std::rint(in.width * factor);
  }
  if (std::min(height, width) < 1 ||
      std::max({height, width, double(in.height), double(in.width)}) > kLongestAxis) {
    throw Fault{Fault::kUnfit, "An image of " + SizeText(in.height, in.width) +
                                   " cannot be resized to " + SizeText(height, width) +
                                   ": a side must be from 1 to 4,194,304."};
  }
  CheckSize(height, width, in.channels, Fault::kUnfit);
  const auto method = Method(n.at(3));
  const bool to_float = n.at(5) && method != Method::kNearest;
  const Shape out = {int(height), int(width), in.channels, in.is_float || to_float};
  const bool rounded = n.at(6) && !out.is_float;
  // At the same size, Lanczos gives a pixel's neighbours weights near 1e-8, which rounding undoes.
  if (rounded && out == in) return;
  stages.push_back(std::make_unique<Resize>(in, out, operation, rounded));
}

std::unique_ptr<Stage> PlanPad(Shape in, const std::vector<double>& n) {
  const auto size = [&](int axis, int own) { return n.at(axis) ? int(n[axis]) : own; };
  const Shape out = {size(0, in.height), size(1, in.width), size(2, in.channels), in.is_float};
  if (out.height < in.height || out.width < in.width || out.channels < in.channels) {
    throw Fault{Fault::kUnfit, "The image is " + SizeText(in.height, in.width) + " with " +
                                   std::to_string(in.channels) + " channels, more than the " +
                                   SizeText(out.height, out.width) + " with " +
                                   std::to_string(out.channels) + " that it is to be padded to."};
  }
  const double value = n.at(4);
  if (!in.is_float && !(value >= 0 && value <= 255 && value == std::floor(value))) {
    throw Fault{Fault::kUnfit, "pad_value does not fit the image's uint8. Pad after value_range."};
  }
  CheckSize(out.height, out.width, out.channels, Fault::kUnfit);
  return std::make_unique<Pad>(in, out, n[3], value);
}

}  // namespace

void PlanTurn(Shape shape, int orientation, Stages& stages) {
  const bool rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool columns = orientation == 2 || orientation == 3 || orientation >= 7;
  stages.push_back(std::make_unique<Turn>(shape, rows, columns, orientation >= 5));
}

void Plan(const Operation& operation, Shape shape, uint64_t seed, const int64_t* box,
          Stages& stages) {
  const std::vector<double>& n = operation.numbers;
  Random random(DeriveKey(seed, operation.stream));
  const auto crop = [&](Box chosen) { stages.push_back(std::make_unique<Crop>(shape, chosen)); };
  switch (operation.kind) {
    case Operation::kDecode:
      return;
    case Operation::kGivenCrop:
      if (!box) throw std::invalid_argument("there are no boxes");
      return crop(CheckedBox(shape, box));
    case Operation::kCentralCrop:
      return crop(CentralBox(shape, n.at(0), n.at(1)));
    case Operation::kRandomCrop:
      return crop(RandomBox(shape, n.at(0), n.at(1), random));
    case Operation::kInceptionCrop:
      return crop(InceptionBox(shape, {n.at(0), n.at(1)}, {n.at(2), n.at(3)}, random));
    case Operation::kTorchvisionCrop:
      return crop(TorchvisionBox(shape, {n.at(0), n.at(1)}, {n.at(2), n.at(3)}, random));
    case Operation::kResize:
      return PlanResize(shape, operation, stages);
    case Operation::kFlip:
      if (!random.Below(2) || (!stages.empty() && stages.back()->Mirror())) return;
      return stages.push_back(std::make_unique<Turn>(shape, false, true, false));
    case Operation::kPad:
      return stages.push_back(PlanPad(shape, n));
    case Operation::kScale:
      if (n.size() < Scale::kFixed + 2) throw std::invalid_argument("a scale lacks numbers");
      return stages.push_back(std::make_unique<Scale>(shape, n));
    case Operation::kRandAugment:
      for (int layer = 0; layer < n.at(0); ++layer) {
        const Random own(DeriveKey(DeriveKey(seed, operation.stream), layer));
        stages.push_back(std::make_unique<Augment>(shape, n.at(1), own));
      }
      return;
    case Operation::kConvert:
      return PlanConversion(shape, n.at(0), stages);
    case Operation::kCentralZoom:
      return PlanZoom(shape, CentralWindow(n.at(0)), stages);
    case Operation::kRandomZoom:
      return PlanZoom(shape, RandomWindow({n.at(0), n.at(1)}, {n.at(2), n.at(3)}, random), stages);
    case Operation::kColour:
      return PlanAdjustment(
          shape, {Adjustment::Kind(n.at(0)), float(random.Between(n.at(1), n.at(2)))}, stages);
    case Operation::kChannelsFirst:
      return stages.push_back(std::make_unique<ChannelsFirst>(shape));
  }
}

}  // namespace feedline::images
