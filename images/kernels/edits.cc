#include "images/kernels/edits.h"

#include <numeric>
#include <stdexcept>

#include "images/kernels/loops.h"

namespace feedline::images {
namespace {

// The first numbers of the operation. A `Choice` for each edit follows.
struct Policy {
  double count;   // How many edits to draw, with replacement. If negative: all, in a random order.
  double chance;  // That each of those is applied.
  double mean, deviation, levels;  // An edit's level is normal, or else one of so many even steps,
  double highest;                  // or else uniform. It is from 0 to this.
  double method;                   // Of the edits that move pixels, and what they move in.
  double fill[3];
};

// The amount is base + slope * level, and the last term may get a random sign and be rounded.
struct Choice {
  double edit, base, slope, either_way, rounding, least, greatest;
};

enum Rounding { kExact, kTruncated, kRounded };

// A standard normal number, by Box and Muller's method.
float Normal(Random& random) {
  const float radius = std::sqrt(-2 * std::log(float(1 - random.Between(0, 1))));
  return radius * std::cos(float(random.Between(0, 2 * M_PI)));
}

// Fills with standard normal noise. For speed, one draw picks five of its 4,096 quantiles.
void FillWithNoise(Random& random, float* values, size_t count) {
  static const auto quantiles = [] {
    std::array<float, 4096> table;
    double x = -3.7;
    for (size_t i = 0; i < table.size(); ++i) {
      for (int round = 0; round < 8; ++round) {  // Newton's method, from the quantile before.
        const double excess = std::erfc(-x / M_SQRT2) / 2 - (i + 0.5) / table.size();
        x -= excess * std::sqrt(2 * M_PI) * std::exp(x * x / 2);
      }
      table[i] = x;
    }
    return table;
  }();
  for (size_t i = 0; i < count; i += 5) {
    const uint64_t bits = random.Next();
    for (size_t j = 0; j < 5; ++j) values[i + j] = quantiles[bits >> 12 * j & 4095];
  }
}

double AmountOf(const Policy& policy, const Choice& choice, Random& random) {
  const double level = std::isfinite(policy.deviation)
                           ? policy.mean + policy.deviation * Normal(random)
                       : policy.levels > 1 ? random.Below(policy.levels) / (policy.levels - 1)
                                           : random.Between(0, policy.mean);
  double term = std::clamp(level, 0.0, policy.highest) * choice.slope;
  if (choice.rounding != kExact)
    term = choice.rounding == kRounded ? std::rint(term) : std::trunc(term);
  if (choice.either_way && random.Below(2)) term = -term;
  return std::clamp(choice.base + term, choice.least, choice.greatest);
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

Table Stretched(const Histogram& counts) {
  const auto [lowest, highest] = RangeOf(counts);
  const int range = highest - lowest;
  const double gain = range ? 255.0 / range : 1, bias = range ? -lowest * gain : 0;
  return TableOf([=](int value) { return std::clamp<int>(value * gain + bias, 0, 255); });
}

Table Equalized(const Histogram& counts) {
  const int step =
      std::accumulate(counts.begin(), counts.end(), -counts[RangeOf(counts).second]) / 255;
  int below = 0;
  return TableOf([&](int value) {
    const int level = step ? std::min(255, (below + step / 2) / step) : value;
    below += counts[value];
    return level;
  });
}

Table Blended(float base, float factor) {
  return TableOf([=](int value) { return Blend(base, value, factor); });
}

Map MapOf(Edit edit, double amount, Shape image) {
  if (edit == Edit::kShearX) return {1, amount, 0, 0, 1, 0};
  if (edit == Edit::kShearY) return {1, 0, 0, amount, 1, 0};
  if (edit == Edit::kTranslateX) return {1, 0, amount * image.width, 0, 1, 0};
  if (edit == Edit::kTranslateY) return {1, 0, 0, 0, 1, amount * image.height};
  if (edit == Edit::kShiftX) return {1, 0, amount, 0, 1, 0};
  if (edit == Edit::kShiftY) return {1, 0, 0, 0, 1, amount};
  // Pillow rounds to 15 decimals, so that a right angle is exact.
  const double angle = -(amount < 0 ? amount + 360 : amount) * (M_PI / 180);
  const double cos = std::rint(std::cos(angle) * 1e15) / 1e15,
               sin = std::rint(std::sin(angle) * 1e15) / 1e15;
  const double x = image.width / 2.0, y = image.height / 2.0;
  return {cos, sin, cos * -x + sin * -y + x, -sin, cos, sin * x + cos * -y + y};
}

void PlanWarp(Map map, const Policy& policy, Plan& plan) {
  const std::vector<uint8_t> fill(policy.fill, policy.fill + 3);
  const auto method = Method(policy.method);
  if (method != Method::kNearest) {
    plan.AddWhole([=](const View& in, const View& out) {
      ChosenLoops().pillow.warp(map, method == Method::kBicubic, fill.data(), in, out);
    });
    return plan.AddMove(map);
  }
  // Pillow steps from the middle of the first pixel, in units of 1/65536.
  const auto fixed = [](double value) { return std::floor(value * 65536 + 0.5) / 65536; };
  const auto fix = [&](double& by_x, double& by_y, double& start) {
    start = fixed(start + by_x / 2 + by_y / 2);
    by_x = fixed(by_x), by_y = fixed(by_y);
    start -= (by_x + by_y) / 2;
  };
  if (map.xy || map.yx) fix(map.xx, map.xy, map.x0), fix(map.yx, map.yy, map.y0);
  plan.AddNearest(map, plan.shape().height, plan.shape().width, fill);
}

}  // namespace

std::pair<int, int> RangeOf(const Histogram& counts) {
  int lowest = 0, highest = 255;
  while (!counts[lowest]) ++lowest;
  while (!counts[highest]) --highest;
  return {lowest, highest};
}

void RequireRgb(Shape shape) {
  if (shape.is_float || shape.channels != 3) {
    throw Fault{Fault::kUnfit, "This step takes uint8 with 3 channels, and the image is " +
                                   std::string(shape.is_float ? "float32" : "uint8") + " with " +
                                   std::to_string(shape.channels) +
                                   ". Put it before value_range or normalize."};
  }
}

void PlanTable(const Table& table, Plan& plan) {
  plan.AddWhole([=](const View& in, const View& out) { LookUp({table, table, table}, in, out); });
}

void PlanByHistogram(Table (*table_of)(const Histogram&), Plan& plan) {
  plan.AddWhole([=](const View& in, const View& out) {
    Histogram counts[3] = {};
    const size_t size = in.row_values();
    for (int y = 0; y < in.shape.height; ++y) {
      const uint8_t* const row = in.row(y);
      for (size_t i = 0; i < size; i += 3) {
        for (int c = 0; c < 3; ++c) ++counts[c][row[i + c]];
      }
    }
    LookUp({table_of(counts[0]), table_of(counts[1]), table_of(counts[2])}, in, out);
  });
}

void PlanEdit(Edit edit, double amount, Plan& plan) {
  const PillowLoops& loops = ChosenLoops().pillow;
  const auto run = [&](auto loop, auto argument) {
    plan.AddWhole([=](const View& in, const View& out) { loop(argument, in, out); });
  };
  const int whole = amount;
  switch (edit) {
    case Edit::kAutoContrast:
      return PlanByHistogram(Stretched, plan);
    case Edit::kEqualize:
      return PlanByHistogram(Equalized, plan);
    case Edit::kPosterize:
      return PlanTable(TableOf([=](int v) { return v & (0xff00 >> std::clamp(whole, 0, 8)); }),
                       plan);
    case Edit::kSolarize:
      return PlanTable(TableOf([=](int v) { return v < amount ? v : 255 - v; }), plan);
    case Edit::kSolarizeAdd:
      return PlanTable(TableOf([=](int v) { return v < 128 ? std::min(255, v + whole) : v; }),
                       plan);
    case Edit::kBrightness:
      return PlanTable(Blended(0, amount), plan);
    case Edit::kContrast:
      return plan.AddWhole([=](const View& in, const View& out) {
        const double mean = loops.sum_of_greys(in) / (double(in.shape.height) * in.shape.width);
        const Table table = Blended(int(mean + 0.5), amount);
        LookUp({table, table, table}, in, out);
      });
    case Edit::kColor:
      return run(loops.saturate, float(amount));
    case Edit::kSharpness:
      return run(loops.sharpen, float(amount));
    case Edit::kHue:
      return run(loops.turn_hue, int(amount * 255));
    case Edit::kBlur:
      return run(loops.blur, float(amount));
    default:
      return;
  }
}

void PlanEdits(const std::vector<double>& numbers, Random& random, Plan& plan) {
  const Bytes bytes(reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(double));
  if (bytes.size() < sizeof(Policy) + sizeof(Choice))
    throw std::invalid_argument("there is no edit");
  const auto policy = Load<Policy>(bytes.data());
  std::vector<Choice> choices((bytes.size() - sizeof policy) / sizeof(Choice));
  std::memcpy(choices.data(), bytes.data() + sizeof policy, choices.size() * sizeof(Choice));
  RequireRgb(plan.shape());
  for (int i = 0; i < policy.count || (policy.count < 0 && !choices.empty()); ++i) {
    const auto drawn = choices.begin() + random.Below(choices.size());
    const Choice choice = *drawn;
    if (policy.count < 0) choices.erase(drawn);
    if (random.Between(0, 1) >= policy.chance) continue;
    const auto edit = Edit(choice.edit);
    const double amount = AmountOf(policy, choice, random);
    if (edit < Edit::kRotate) {
      PlanEdit(edit, amount, plan);
    } else if (amount) {
      PlanWarp(MapOf(edit, amount, plan.shape()), policy, plan);
    }
  }
}

void PlanErasing(const std::vector<double>& n, Random& random, Plan& plan) {
  enum Filling { kZeros, kOneColour, kNoise };
  const Shape shape = plan.shape();
  const int filling = n.at(4), count = 1 + random.Below(n.at(5));
  if (filling != kZeros && !shape.is_float) {
    throw Fault{Fault::kUnfit, "Erasing with random values takes float32. Put it after normalize."};
  }
  plan.AddWhole([=](const View& in, const View& out) mutable {
    in.CopyTo(out);
    for (int erased = 0; erased < count; ++erased) {
      for (int attempt = 0; attempt < 10; ++attempt) {
        const double area = random.Between(n[0], n[1]) * shape.height * shape.width / count;
        const double ratio = std::exp(random.Between(std::log(n[2]), std::log(n[3])));
        const int height = std::lrint(std::sqrt(area * ratio)),
                  width = std::lrint(std::sqrt(area / ratio));
        if (height >= shape.height || width >= shape.width) continue;
        const View box = out.Part({random.Below(shape.height - height + 1),
                                   random.Below(shape.width - width + 1), height, width});
        std::vector<float> row(box.row_values() + 4);  // The noise comes in fives.
        for (int y = 0; y < height; ++y) {
          const size_t fresh = filling == kNoise        ? box.row_values()
                               : filling && !y && width ? shape.channels
                                                        : 0;
          FillWithNoise(random, row.data(), fresh);
          for (size_t i = fresh; fresh && i < box.row_values(); ++i) row[i] = row[i - fresh];
          std::memcpy(box.row(y), row.data(), width * shape.pixel_bytes());
        }
        break;
      }
    }
  });
}

}  // namespace feedline::images
