#include "images/kernels/taps.h"

#include <algorithm>
#include <cmath>

namespace feedline::images {
namespace {

Taps Room(int outputs, int most) {
  const size_t size = size_t(outputs) * most;
  return {most, std::vector<int>(size), std::vector<float>(size), std::vector<int>(outputs)};
}

// Collects the taps of one output after another.
class Collector {
 public:
  Collector(Taps& taps, int from) : taps_(taps), last_(from - 1) {}

  void Begin(int output) {
    output_ = output;
    base_ = size_t(output) * taps_.most;
  }

  void Add(int sample, float weight) {
    const size_t at = base_ + taps_.counts[output_]++;
    taps_.samples[at] = std::clamp(sample, 0, last_);
    taps_.weights[at] = weight;
  }

  void Normalize() {
    float* const weights = &taps_.weights[base_];
    float total = 0;
    for (int i = 0; i < taps_.counts[output_]; ++i) total += weights[i];
    const float inverse = total ? 1 / total : 0;
    for (int i = 0; i < taps_.counts[output_]; ++i) weights[i] *= inverse;
  }

  int last() const { return last_; }

 private:
  Taps& taps_;
  const int last_;
  int output_ = 0;
  size_t base_ = 0;
};

void AddLinear(Collector& taps, float place) {
  const float below = std::floor(place);
  taps.Add(below, place - below);
  taps.Add(std::ceil(place), 0);
}

void AddArea(Collector& taps, int output, float scale) {
  const float start = output * scale, end = (output + 1) * scale;
  for (int cell = std::floor(start); cell < std::ceil(end); ++cell) {
    const bool cut_before = cell < start;
    const bool cut_after = cell + 1 > end;
    taps.Add(cell,
             cut_before ? (cut_after ? scale : cell + 1 - start) : (cut_after ? end - cell : 1));
  }
}

// ResizeBicubic rounds the position to 1/1024 of a sample, and evaluates Keys's cubic in double.
void AddCubic(Collector& taps, float place) {
  const int below = std::floor(place);
  const double fraction = std::lrint((place - below) * 1024) / 1024.0;
  for (int offset = -1; offset <= 2; ++offset) {
    const double x = std::abs(offset - fraction);
    const bool inner = offset == 0 || offset == 1;
    const double weight = inner ? (1.5 * x - 2.5) * x * x + 1 : ((2.5 - 0.5 * x) * x - 4) * x + 2;
    const int sample = below + offset;
    taps.Add(sample, sample >= 0 && sample <= taps.last() ? weight : 0);
  }
  taps.Normalize();
}

float RadiusOf(Method method) {
  return method == Method::kBilinear ? 1 : method == Method::kBicubic ? 2 : 3;
}

// The weight of a sample at the distance `x`.
float Kernel(Method method, float x) {
  if (method == Method::kBilinear) return std::max(0.f, 1 - x);
  if (method == Method::kBicubic) {
    if (x < 1) return (1.5f * x - 2.5f) * x * x + 1;
    return x < 2 ? ((2.5f - 0.5f * x) * x - 4) * x + 2 : 0;
  }
  constexpr float kPi = M_PI;
  if (x <= 1e-3) return 1;
  return x > 3 ? 0 : 3 * std::sin(kPi * x) * std::sin(kPi * x / 3) / (kPi * kPi * x * x);
}

// As ScaleAndTranslate does. `spread` widens the kernel, against aliasing.
void AddKernel(Collector& taps, Method method, float centre, float spread) {
  const float reach = RadiusOf(method) * spread, narrowing = 1 / spread;
  const int first = std::clamp<int>(std::ceil(centre - reach - 0.5f), 0, taps.last());
  const int last = std::clamp<int>(std::floor(centre + reach - 0.5f), first, taps.last());
  for (int sample = first; sample <= last; ++sample) {
    taps.Add(sample, Kernel(method, std::abs((sample + 0.5f - centre) * narrowing)));
  }
  taps.Normalize();
}

// The weight that Pillow gives a sample which lies `offset` after the centre.
double PillowKernel(Method method, double offset) {
  const double x = std::abs(offset);
  const auto sinc = [](double turns) {
    return turns ? std::sin(turns * M_PI) / (turns * M_PI) : 1;
  };
  if (method == Method::kArea) return offset > -0.5 && offset <= 0.5;
  if (x >= RadiusOf(method)) return 0;
  if (method == Method::kBilinear) return 1 - x;
  if (method == Method::kLanczos3) return sinc(x) * sinc(x / 3);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5;
}

Taps PillowTaps(Method method, int from, int to, int start, int count, bool reversed) {
  const double scale = double(from) / to, spread = std::max(scale, 1.0), narrowing = 1 / spread;
  const double reach = (method == Method::kArea ? 0.5 : RadiusOf(method)) * spread;
  Taps taps = Room(count, method == Method::kNearest ? 1 : 2 * std::ceil(reach) + 1);
  Collector collector(taps, from);
  std::vector<double> weights(taps.most);
  double nearest = 0.5 * scale;  // It is summed up from the first output, rounding errors and all.
  for (int output = 0; output < (reversed ? to - start : start + count);
       ++output, nearest += scale) {
    const int place = (reversed ? to - 1 - output : output) - start;
    if (place < 0 || place >= count) continue;
    collector.Begin(place);
    if (method == Method::kNearest) {
      collector.Add(nearest, 1);
      continue;
    }
    const double centre = (output + 0.5) * scale;
    const int first = std::max<int>(centre - reach + 0.5, 0);
    const int used = std::min<int>(centre + reach + 0.5, from) - first;
    double total = 0;
    for (int i = 0; i < used; ++i) {
      total += weights[i] = PillowKernel(method, (first + i - centre + 0.5) * narrowing);
    }
    for (int i = 0; i < used; ++i) {
      const double weight = (total ? weights[i] / total : 0) * (1 << kPillowBits);
      collector.Add(first + i, int(weight + std::copysign(0.5, weight)));
    }
  }
  return taps;
}

// Drops the entries that no output uses, and makes each spare one repeat a real sample.
Taps Tightened(Taps taps) {
  const int room = taps.most;
  taps.most = *std::max_element(taps.counts.begin(), taps.counts.end());
  size_t to = 0;
  for (size_t output = 0; output < taps.counts.size(); ++output) {
    for (int i = 0; i < taps.most; ++i, ++to) {
      const bool spare = i >= taps.counts[output];
      taps.samples[to] = spare ? taps.samples[to - 1] : taps.samples[output * room + i];
      taps.weights[to] = spare ? 0 : taps.weights[output * room + i];
    }
  }
  taps.samples.resize(to);
  const auto [least, greatest] = std::minmax_element(taps.samples.begin(), taps.samples.end());
  taps.first = *least;
  taps.size = *greatest - *least + 1;
  for (int& sample : taps.samples) sample -= taps.first;
  return taps;
}

}  // namespace

Scheme SchemeOf(Method method, bool antialias) {
  if (method == Method::kNearest) return Scheme::kNearest;
  if (method == Method::kArea) return Scheme::kAcrossFirst;
  return method == Method::kBilinear && !antialias ? Scheme::kInterpolated : Scheme::kDownFirst;
}

Taps TapsOf(Method method, Filters filters, int from, int to, int start, int count, bool reversed) {
  if (filters == Filters::kPillow) {
    return Tightened(PillowTaps(method, from, to, start, count, reversed));
  }
  const bool antialias = filters == Filters::kAntialiased;
  const float scale = float(from) / to;
  const float inverse = 1.0 / (float(to) / from);  // Not always the same as `scale`.
  const float spread = antialias ? std::max(inverse, 1.f) : 1;
  const Scheme scheme = SchemeOf(method, antialias);
  // Some room is spare, since positions far along an axis are coarse in float32.
  Taps taps = Room(count, scheme == Scheme::kAcrossFirst ? scale + 4
                          : scheme == Scheme::kDownFirst ? 2 * RadiusOf(method) * spread + 4
                                                         : 2);
  Collector collector(taps, from);
  for (int i = 0; i < count; ++i) {
    collector.Begin(i);
    const int output = reversed ? to - 1 - start - i : start + i;
    const float centre = (output + 0.5f) * scale;
    if (scheme == Scheme::kNearest) {
      collector.Add(std::floor(centre), 1);
    } else if (scheme == Scheme::kInterpolated) {
      AddLinear(collector, centre - 0.5f);
    } else if (scheme == Scheme::kAcrossFirst) {
      AddArea(collector, output, scale);
    } else if (method == Method::kBicubic && !antialias) {
      AddCubic(collector, centre - 0.5f);
    } else {
      AddKernel(collector, method, (output + 0.5f) * inverse, spread);
    }
  }
  return Tightened(std::move(taps));
}

ZoomTaps ZoomTapsOf(float low, float high, int size, int start, int count) {
  const float last = size - 1, step = size > 1 ? (high - low) * last / last : 0;
  ZoomTaps taps;
  taps.before.resize(count), taps.after.resize(count), taps.shares.resize(count);
  for (int i = 0; i < count; ++i) {
    const float exact = low * last + (start + i) * step, place = std::min(exact, last);
    const int before = place;
    if (!i) taps.first = before;
    taps.inside += exact <= last;
    taps.shares[i] = place - before;
    taps.before[i] = before - taps.first;
    taps.after[i] = taps.before[i] + (place > before);
    if (i >= 7) {
      taps.dense &=
          taps.before[i] - taps.before[i - 7] < 8 && taps.after[i] - taps.after[i - 7] < 8;
    }
  }
  taps.size = taps.after.back() + 1;
  return taps;
}

}  // namespace feedline::images
