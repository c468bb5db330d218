// The stages that move pixels, scale values or change the layout. Only stages.cc includes them.

#ifndef FEEDLINE_IMAGES_KERNELS_BASIC_STAGES_H_
#define FEEDLINE_IMAGES_KERNELS_BASIC_STAGES_H_

#include "images/kernels/loops.h"
#include "images/kernels/stages.h"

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
        filters_(Filters(operation.numbers.at(4))) {
    if (filters_ == Filters::kPillow && out.is_float && method_ != Method::kNearest) {
      filters_ = Filters::kAntialiased;
    }
    plan_.rounded = rounded;
  }

  bool TakesStream() const override { return true; }

  bool Mirror() override {
    mirrored_ = !mirrored_;
    return true;
  }

  Box Needs(Box wanted) override {
    plan_.scheme = SchemeOf(method_, filters_ != Filters::kPlain);
    plan_.down = operation_.down.Of(method_, filters_, in_.height, shape.height, wanted.y,
                                    wanted.height, false);
    plan_.across = operation_.across.Of(method_, filters_, in_.width, shape.width, wanted.x,
                                        wanted.width, mirrored_);
    const float cell = (float(in_.height) / shape.height) * (float(in_.width) / shape.width);
    plan_.factor = method_ == Method::kArea ? 1.0 / cell : 1;
    return {plan_.down.first, plan_.across.first, plan_.down.size, plan_.across.size};
  }

  View Run(const View& in, const View& out) override {
    if (plan_.scheme != Scheme::kNearest && filters_ == Filters::kPillow) {
      // Pillow 13 starts with the pass that saves more work. The image between them is rounded.
      const int lost = in_.height - shape.height;
      plan_.scheme = lost > std::max(0, 2 * (in_.width - shape.width)) ? Scheme::kDownFirst
                                                                       : Scheme::kAcrossFirst;
      ChosenLoops().pillow.resample(plan_, in, out);
      return out;
    }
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
  Filters filters_;
  bool mirrored_ = false;
  Resampling plan_;
};

class Nearest : public Stage {
 public:
  Nearest(Shape in, Shape out, const Map& map, std::vector<uint8_t> fill)
      : Stage(out), in_(in), map_(map), fill_(std::move(fill)) {}

  Box Needs(Box wanted) override {
    wanted_ = wanted;
    return in_.whole();
  }

  View Run(const View& in, const View& out) override {
    const auto place = [](double at, int size) { return at >= 0 && at < size ? int(at) : -1; };
    const bool is_upright = !map_.xy && !map_.yx;
    std::vector<int> columns(wanted_.width), rows(wanted_.width);
    for (int row = 0; row < wanted_.height; ++row) {
      const double y = wanted_.y + row + 0.5;
      for (int i = 0; i < wanted_.width && !(row && is_upright); ++i) {
        const double x = wanted_.x + i + 0.5;
        columns[i] = place(map_.xx * x + map_.xy * y + map_.x0, in_.width);
        rows[i] = place(map_.yx * x + map_.yy * y + map_.y0, in_.height);
      }
      if (is_upright) rows.assign(rows.size(), place(map_.yy * y + map_.y0, in_.height));
      PickPixels(
          out.row(row), wanted_.width, fill_.size(),
          [in, xs = columns.data(), ys = rows.data(), fill = fill_.data()](int i, size_t size) {
            return (xs[i] | ys[i]) < 0 ? fill : in.row(ys[i]) + xs[i] * size;
          });
    }
    return out;
  }

 private:
  const Shape in_;
  const Map map_;
  const std::vector<uint8_t> fill_;
  Box wanted_;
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

  Map map() const { return {1, 0, double(-x_), 0, 1, double(-y_)}; }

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

class Whole : public Stage {
 public:
  using Function = std::function<void(const View&, const View&)>;

  Whole(Shape shape, Function run) : Stage(shape), run_(std::move(run)) {}

  Box Needs(Box wanted) override {
    wanted_ = wanted;
    return shape.whole();
  }

  View Run(const View& in, const View& out) override {
    Buffer memory;
    const View whole = out.shape == shape ? out : View::In(memory, shape);
    run_(in, whole);
    if (whole.data != out.data) whole.Part(wanted_).CopyTo(out);
    return out;
  }

 private:
  const Function run_;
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

}  // namespace

}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_BASIC_STAGES_H_
