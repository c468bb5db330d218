#include "images/kernels/stages.h"

#include <stdexcept>

#include "images/kernels/basic_stages.h"
#include "images/kernels/boxes.h"
#include "images/kernels/edits.h"
#include "images/kernels/randaugment.h"
#include "images/kernels/retouch.h"

namespace feedline::images {
namespace {

// `_SIDES` in operations.py has the same, in this order.
enum class Side { kBoth, kShorter, kLonger, kFitting };

void PlanResize(const Operation& operation, Random& random, Plan& plan) {
  const std::vector<double>& n = operation.numbers;
  const Shape in = plan.shape();
  const auto side = Side(n.at(0));
  const bool is_pillow = Filters(n.at(4)) == Filters::kPillow;
  double height = n.at(1), width = n.at(2);
  if (side == Side::kFitting) {
    const double scale = random.Between(n.at(7), n.at(8));
    const double shrinking =
        std::max(in.height / std::rint(scale * height), in.width / std::rint(scale * width));
    height = std::max(1.0, std::rint(in.height / shrinking));
    width = std::max(1.0, std::rint(in.width / shrinking));
  } else if (side != Side::kBoth) {
    const auto [shorter, longer] = std::minmax(in.height, in.width);
    const int own = side == Side::kShorter ? shorter : longer;
    const auto scaled = [&](int size) -> double {
      return is_pillow ? std::floor(n[1] * size / own) : std::rint(size * (float(n[1]) / own));
    };
    height = scaled(in.height), width = scaled(in.width);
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
  if ((rounded || is_pillow) && out == in) return;
  plan.AddMove({in.width / width, 0, 0, 0, in.height / height, 0},
               std::make_unique<Resize>(in, out, operation, rounded));
}

void PlanPad(const std::vector<double>& n, Plan& plan) {
  const Shape in = plan.shape();
  const auto size = [&](int axis, int own) {
    return !n.at(axis) || (n.at(4) && own > n[axis]) ? own : int(n[axis]);
  };
  const Shape out = {size(0, in.height), size(1, in.width), size(2, in.channels), in.is_float};
  if (out.height < in.height || out.width < in.width || out.channels < in.channels) {
    throw Fault{Fault::kUnfit, "The image is " + SizeText(in.height, in.width) + " with " +
                                   std::to_string(in.channels) + " channels, more than the " +
                                   SizeText(out.height, out.width) + " with " +
                                   std::to_string(out.channels) + " that it is to be padded to."};
  }
  const double value = n.at(5);
  if (!in.is_float && !(value >= 0 && value <= 255 && value == std::floor(value))) {
    throw Fault{Fault::kUnfit, "pad_value does not fit the image's uint8. Pad after value_range."};
  }
  CheckSize(out.height, out.width, out.channels, Fault::kUnfit);
  if (out == in) return;
  auto stage = std::make_unique<Pad>(in, out, n[3], value);
  const Map map = stage->map();
  plan.AddMove(map, std::move(stage));
}

void PlanCrop(Box box, Plan& plan) {
  plan.AddMove({1, 0, double(box.x), 0, 1, double(box.y)},
               std::make_unique<Crop>(plan.shape(), box));
}

void PlanGivenCrop(bool in_fractions, Given given, Plan& plan) {
  if (given.size != 4) throw std::invalid_argument("a box is four numbers");
  const Shape in = plan.shape();
  double box[4];
  for (int i = 0; i < 4; ++i) {
    const float side = i % 2 ? in.width : in.height;
    box[i] = in_fractions ? float(given.numbers[i]) * side : given.numbers[i];
  }
  PlanCrop(CheckedBox(in, box), plan);
}

// `given` has the objects' boxes, as fractions of the image, and may end in NaNs.
void PlanSsdCrop(Given given, Random& random, Plan& plan) {
  constexpr float kCovers[] = {0, 0.1, 0.3, 0.5, 0.7, 0.9, 1};
  const float cover = kCovers[random.Below(std::size(kCovers))];
  if (random.Between(0, 1) < 0.15) return;
  const Shape in = plan.shape();
  std::vector<Box> objects;
  for (size_t at = 0; at + 4 <= given.size && !std::isnan(given.numbers[at]); at += 4) {
    const auto edge = [&](int i) {
      return int(std::fmin(std::fmax(float(given.numbers[at + i]), 0.f), 1.f) *
                 (i % 2 ? in.width : in.height));
    };
    objects.push_back({edge(0), edge(1), edge(2) - edge(0), edge(3) - edge(1)});
  }
  if (objects.empty()) objects.push_back(in.whole());
  PlanCrop(InceptionBox(in, {0.1, 1}, {0.5, 2}, random, objects, cover), plan);
  plan.moves.back().least_seen = cover;
}

void PlanFlip(bool rows, Plan& plan) {
  const Shape in = plan.shape();
  const Map map =
      rows ? Map{1, 0, 0, 0, -1, double(in.height)} : Map{-1, 0, double(in.width), 0, 1, 0};
  const bool is_free = !rows && !plan.stages.empty() && plan.stages.back()->Mirror();
  plan.AddMove(map, is_free ? nullptr : std::make_unique<Turn>(in, rows, !rows, false));
}

void PlanZoom(Window window, Plan& plan) {
  const Shape in = plan.shape();
  PlanZoom(in, window, plan.stages);
  const double across = window.right - window.left, down = window.bottom - window.top;
  plan.AddMove({across, 0, window.left * (in.width - 1.0) + (1 - across) / 2, 0, down,
                window.top * (in.height - 1.0) + (1 - down) / 2});
}

// Repeats the moves of another image, which may have had more or fewer pixels.
void PlanFollowing(const std::vector<double>& value, Given given, Plan& plan) {
  std::vector<uint8_t> fill(plan.shape().pixel_bytes());
  for (size_t i = 0; i < fill.size(); ++i)
    fill[i] = value.at(i % std::max<size_t>(value.size(), 1));
  constexpr size_t kNumbers = sizeof(Move) / sizeof(double);
  for (size_t at = 0; at + kNumbers <= given.size; at += kNumbers) {
    const auto move = Load<Move>(reinterpret_cast<const char*>(given.numbers + at));
    if (!(move.height >= 1 && move.width >= 1)) continue;
    const Shape in = plan.shape();
    const double down = in.height / move.from_height, across = in.width / move.from_width;
    if (in.height * in.width > 1 &&
        std::abs(down - across) >
            2 * std::max(1.0, down) / std::min(move.from_height, move.from_width)) {
      throw Fault{Fault::kUnfit,
                  "The mask is " + SizeText(in.height, in.width) + ", and its image is " +
                      SizeText(move.from_height, move.from_width) + ", which is another shape."};
    }
    CheckSize(move.height, move.width, in.channels, Fault::kUnfit);
    const Map& m = move.map;
    plan.AddNearest(
        {m.xx * across, m.xy * across, m.x0 * across, m.yx * down, m.yy * down, m.y0 * down},
        move.height, move.width, fill);
  }
}

}  // namespace

void Plan::AddMove(const Map& map, std::unique_ptr<Stage> stage) {
  const Shape from = shape();
  if (stage) stages.push_back(std::move(stage));
  moves.push_back({map, double(from.height), double(from.width), double(shape().height),
                   double(shape().width), 0, 0});
}

void Plan::AddWhole(Whole::Function run) {
  stages.push_back(std::make_unique<Whole>(shape(), std::move(run)));
}

void Plan::AddNearest(const Map& map, int height, int width, std::vector<uint8_t> fill) {
  AddMove(map,
          std::make_unique<Nearest>(shape(), Sized(shape(), height, width), map, std::move(fill)));
}

void Plan::AddTurn(int orientation) {
  const bool rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool columns = orientation == 2 || orientation == 3 || orientation >= 7;
  stages.push_back(std::make_unique<Turn>(shape(), rows, columns, orientation >= 5));
}

void Plan::Add(const Operation& operation, uint64_t seed, Given given) {
  if (Random(DeriveKey(seed, operation.coin)).Between(0, 1) >= operation.chance) return;
  const std::vector<double>& n = operation.numbers;
  const Shape in = shape();
  Random random(DeriveKey(seed, operation.stream));
  switch (operation.kind) {
    case Operation::kDecode:
      return;
    case Operation::kGivenCrop:
      return PlanGivenCrop(n.at(0), given, *this);
    case Operation::kCentralCrop:
      return PlanCrop(CentralBox(in, n.at(0), n.at(1), n.at(2)), *this);
    case Operation::kRandomCrop:
      return PlanCrop(RandomBox(in, n.at(0), n.at(1), random), *this);
    case Operation::kInceptionCrop:
      return PlanCrop(InceptionBox(in, {n.at(0), n.at(1)}, {n.at(2), n.at(3)}, random), *this);
    case Operation::kTorchvisionCrop:
      return PlanCrop(TorchvisionBox(in, {n.at(0), n.at(1)}, {n.at(2), n.at(3)}, random), *this);
    case Operation::kSsdCrop:
      return PlanSsdCrop(given, random, *this);
    case Operation::kResize:
      return PlanResize(operation, random, *this);
    case Operation::kFlip:
      if (n.at(1) ? given.size && given.numbers[0] > 0.5 : random.Below(2))
        PlanFlip(n.at(0), *this);
      return;
    case Operation::kPad:
      return PlanPad(n, *this);
    case Operation::kScale:
      if (n.size() < Scale::kFixed + 2) throw std::invalid_argument("a scale lacks numbers");
      return stages.push_back(std::make_unique<Scale>(in, n));
    case Operation::kRandAugment:
      for (int layer = 0; layer < n.at(0); ++layer) {
        Random own(DeriveKey(DeriveKey(seed, operation.stream), layer));
        PlanRandAugmentLayer(n.at(1), own, *this);
      }
      return;
    case Operation::kEdits:
      return PlanEdits(n, random, *this);
    case Operation::kErase:
      return PlanErasing(n, random, *this);
    case Operation::kFollow:
      return PlanFollowing(n, given, *this);
    case Operation::kConvert:
      return PlanConversion(in, n.at(0), stages);
    case Operation::kCentralZoom:
      return PlanZoom(CentralWindow(n.at(0)), *this);
    case Operation::kRandomZoom:
      return PlanZoom(RandomWindow({n.at(0), n.at(1)}, {n.at(2), n.at(3)}, random), *this);
    case Operation::kColour:
      return PlanAdjustment(
          in, {Adjustment::Kind(n.at(0)), float(random.Between(n.at(1), n.at(2)))}, stages);
    case Operation::kChannelsFirst:
      return stages.push_back(std::make_unique<ChannelsFirst>(in));
  }
}

}  // namespace feedline::images
