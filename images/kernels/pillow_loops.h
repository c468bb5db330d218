// The loops that give Pillow's values. Each loops_*.cc compiles them for its instruction set.

#ifndef FEEDLINE_IMAGES_KERNELS_PILLOW_LOOPS_H_
#define FEEDLINE_IMAGES_KERNELS_PILLOW_LOOPS_H_

#include "images/kernels/band_loops.h"
#include "images/kernels/loops.h"

namespace feedline::images {

namespace {

using Sums = uint32_t __attribute__((vector_size(sizeof(Vector))));
using ByteLanes = uint8_t __attribute__((vector_size(kVectorLanes)));

// A sum of weighted bytes starts 128 too low, so that it fits an int with weights of 24 bits.
template <int kBits>
constexpr uint32_t kFirstSum = (1u << (kBits - 1)) - (128u << kBits);

template <int kBits>
FEEDLINE_INLINE Sums Clamped(Sums sums) {
  const Integers zero = {};
  return Sums(Least(Greatest((Integers(sums) >> kBits) + 128, zero), zero + 255));
}

// Writes the weighted sum of `count` lines of bytes.
template <int kBits>
void Weigh(const uint8_t* const* lines, const uint32_t* weights, int count, size_t size,
           uint8_t* out) {
  constexpr size_t kTogether = 4, kStep = kTogether * kVectorLanes;
  for (size_t next = 0; next < size && size >= kStep; next += kStep) {
    const size_t x = std::min(next, size - kStep);
    Sums sums[kTogether] = {};
    for (int tap = 0; tap < count; ++tap) {
      for (size_t i = 0; i < kTogether; ++i) {
        ByteLanes bytes;
        __builtin_memcpy(&bytes, lines[tap] + x + i * kVectorLanes, sizeof bytes);
        sums[i] += __builtin_convertvector(bytes, Sums) * weights[tap];
      }
    }
    for (size_t i = 0; i < kTogether; ++i) {
      const ByteLanes bytes =
          __builtin_convertvector(Clamped<kBits>(sums[i] + kFirstSum<kBits>), ByteLanes);
      __builtin_memcpy(out + x + i * kVectorLanes, &bytes, sizeof bytes);
    }
  }
  for (size_t x = 0; x < size && size < kStep; ++x) {
    uint32_t sum = kFirstSum<kBits>;
    for (int tap = 0; tap < count; ++tap) sum += lines[tap][x] * weights[tap];
    out[x] = Clamped<kBits>(Sums{} + sum)[0];
  }
}

std::vector<uint32_t> WholeWeights(const Taps& taps) {
  std::vector<uint32_t> weights(taps.samples.size());
  for (size_t i = 0; i < weights.size(); ++i) weights[i] = int(taps.weights[i]);
  return weights;
}

void PillowDown(const Taps& taps, const View& in, const View& out) {
  const std::vector<uint32_t> weights = WholeWeights(taps);
  std::vector<const uint8_t*> lines(taps.most);
  if (in.stream) in.stream->Keep(taps.most);
  for (size_t y = 0, at = 0; y < taps.counts.size(); ++y, at += taps.most) {
    for (int i = 0; i < taps.counts[y]; ++i) lines[i] = in.read(taps.samples[at + i]);
    Weigh<kPillowBits>(lines.data(), &weights[at], taps.counts[y], out.row_values(), out.row(y));
  }
}

// Sums so many channels at a time, from vectors that each hold one value of a band of rows.
template <int kChannels>
void WeighColumns(const Taps& taps, const uint32_t* weights, size_t channels, const Sums* columns,
                  Sums* out) {
  for (size_t x = 0, at = 0; x < taps.counts.size(); ++x, at += taps.most) {
    for (size_t c = 0; c < channels; c += kChannels, out += kChannels) {
      const Sums* samples = columns + taps.samples[at] * channels + c;
      Sums sums[kChannels] = {};
      for (int tap = 0, count = taps.counts[x]; tap < count; ++tap, samples += channels) {
        for (int i = 0; i < kChannels; ++i) sums[i] += samples[i] * weights[at + tap];
      }
      for (int i = 0; i < kChannels; ++i)
        out[i] = Clamped<kPillowBits>(sums[i] + kFirstSum<kPillowBits>);
    }
  }
}

// A band of rows is transposed with four bytes in each lane, so that the sums are of whole vectors.
void PillowAcross(const Taps& taps, const View& in, const View& out) {
  constexpr size_t kStep = sizeof(Vector);
  const std::vector<uint32_t> weights = WholeWeights(taps);
  const size_t in_size = in.row_values(), size = out.row_values(), channels = in.shape.channels;
  Buffer memory;
  Sums* const columns =
      reinterpret_cast<Sums*>(memory.Extend<char>((in_size + size + 2 * kStep) * kStep));
  Sums* const sums = columns + in_size + kStep;
  std::memset(sums + size, 0, kStep * kStep);
  if (in.stream) in.stream->Keep(kBand);
  for (int top = 0; top < in.shape.height; top += kBand) {
    const int rows = std::min(kBand, in.shape.height - top);
    const uint8_t* from[kBand];
    for (int i = 0; i < kBand; ++i) from[i] = in.read(top + std::min(i, rows - 1));
    for (size_t next = 0; next < in_size; next += kStep) {
      const size_t x = in_size < kStep ? 0 : std::min(next, in_size - kStep);
      Vector square[kBand];
      for (int i = 0; i < kBand; ++i) {
        uint8_t padded[kStep];
        if (in_size < kStep) std::fill(std::copy_n(from[i], in_size, padded), padded + kStep, 0);
        __builtin_memcpy(&square[i], in_size < kStep ? padded : from[i] + x, kStep);
      }
      Transpose(square);
      for (int i = 0; i < kBand; ++i) {
        for (int byte = 0; byte < 4; ++byte)
          columns[x + 4 * i + byte] = Sums(square[i]) >> 8 * byte & 255;
      }
    }
    (channels == 3 ? WeighColumns<3> : WeighColumns<1>)(taps, weights.data(), channels, columns,
                                                        sums);
    for (size_t next = 0; next < size; next += kStep) {
      const size_t x = size < kStep ? 0 : std::min(next, size - kStep);
      Vector square[kBand];
      for (int i = 0; i < kBand; ++i) {
        const Sums* const four = sums + x + 4 * i;
        square[i] = Vector(four[0] | four[1] << 8 | four[2] << 16 | four[3] << 24);
      }
      Transpose(square);
      for (int i = 0; i < rows; ++i) {
        uint8_t* const to = out.row(top + i) + x;
        size < kStep ? std::memcpy(to, &square[i], size) : __builtin_memcpy(to, &square[i], kStep);
      }
    }
  }
}

void PillowResample(const Resampling& plan, const View& in, const View& out) {
  const bool down_first = plan.scheme == Scheme::kDownFirst;
  Buffer memory;
  const View between =
      View::In(memory, {(down_first ? out : in).shape.height, (down_first ? in : out).shape.width,
                        in.shape.channels, false});
  down_first ? PillowDown(plan.down, in, between) : PillowAcross(plan.across, in, between);
  down_first ? PillowAcross(plan.across, between, out) : PillowDown(plan.down, between, out);
}

// Three box blurs along each axis. A box has a fractional radius, at which its variance is a third
// of the Gaussian's (Gwosdek et al., "Theoretical foundations of Gaussian convolution by extended
// box filtering").
void Blur(float sigma, const View& in, const View& out) {
  const float variance = sigma * sigma / 3;
  const float inner = std::floor((float(std::sqrt(12.0 * variance + 1)) - 1.0) / 2);
  const float radius = inner + (2 * inner + 1) * (inner * (inner + 1) - 3 * variance) /
                                   (6 * (variance - (inner + 1) * (inner + 1)));
  const int reach = int(radius) + 1, count = 2 * reach + 1, last = in.shape.height - 1;
  std::vector<uint32_t> weights(count, uint32_t((1 << 24) / (2 * radius + 1)));
  weights[0] = weights[count - 1] = ((1 << 24) - (count - 2) * weights[1]) / 2;

  const size_t size = in.row_values(), pixel = in.shape.channels, margin = reach * pixel;
  std::vector<const uint8_t*> lines(count);
  std::vector<uint8_t> padded(size + 2 * margin);
  Buffer memory;
  const View spare = View::In(memory, in.shape);
  for (int i = 0; i < count; ++i) lines[i] = &padded[i * pixel];
  for (int y = 0; y <= last; ++y) {
    for (int pass = 0; pass < 3; ++pass) {
      std::memcpy(&padded[margin], (pass ? spare : in).row(y), size);
      for (size_t i = 0; i < margin; ++i) {
        padded[margin - 1 - i] = padded[margin - 1 - i + pixel];
        padded[margin + size + i] = padded[margin + size + i - pixel];
      }
      Weigh<24>(lines.data(), weights.data(), count, size, spare.row(y));
    }
  }
  for (int pass = 0; pass < 3; ++pass) {
    const View &from = pass == 1 ? out : spare, &to = pass == 1 ? spare : out;
    for (int y = 0; y <= last; ++y) {
      for (int i = 0; i < count; ++i) lines[i] = from.row(std::clamp(y + i - reach, 0, last));
      Weigh<24>(lines.data(), weights.data(), count, size, to.row(y));
    }
  }
}

FEEDLINE_INLINE int GreyOf(const uint8_t* pixel) {
  return (19595 * pixel[0] + 38470 * pixel[1] + 7471 * pixel[2] + 32768) >> 16;
}

uint64_t SumOfGreys(const View& in) {
  uint64_t sum = 0;
  for (int y = 0; y < in.shape.height; ++y) {
    const uint8_t* const row = in.row(y);
    for (size_t x = 0; x < size_t(in.shape.width); ++x) sum += GreyOf(row + 3 * x);
  }
  return sum;
}

void Saturate(float factor, const View& in, const View& out) {
  const size_t width = in.shape.width;
  for (int y = 0; y < in.shape.height; ++y) {
    const uint8_t* __restrict const from = in.row(y);
    uint8_t* __restrict const to = out.row(y);
    for (size_t x = 0; x < width; ++x) {
      const float grey = GreyOf(from + 3 * x);
      for (int c = 0; c < 3; ++c) to[3 * x + c] = Blend(grey, from[3 * x + c], factor);
    }
  }
}

// Blends each value with `blur(above, own, below)`, which gets pointers to the value and to those
// in the next rows. The border stays as it is.
template <typename Blur>
FEEDLINE_INLINE void BlendInterior(float factor, const View& in, const View& out, Blur blur) {
  in.CopyTo(out);
  const size_t size = in.row_values();
  for (int y = 1; y + 1 < in.shape.height; ++y) {
    const uint8_t* __restrict above = in.row(y - 1), * __restrict own = in.row(y);
    const uint8_t* __restrict const below = in.row(y + 1);
    uint8_t* __restrict const to = out.row(y);
    for (size_t i = 3; i + 3 < size; ++i) {
      to[i] = Blend(blur(above + i, own + i, below + i), own[i], factor);
    }
  }
}

// The blur is 3x3, has 5/13 in the middle, and is rounded.
void Sharpen(float factor, const View& in, const View& out) {
  BlendInterior(factor, in, out, [](auto above, auto own, auto below) FEEDLINE_LAMBDA {
    const uint16_t sum = above[-3] + above[0] + above[3] + own[-3] + 5 * own[0] + own[3] +
                         below[-3] + below[0] + below[3] + 6;
    return sum / 13;
  });
}

// Goes through Pillow's HSV, which has a byte for each, and so changes colours even by no steps.
void TurnHue(int steps, const View& in, const View& out) {
  const size_t width = in.shape.width;
  for (int y = 0; y < in.shape.height; ++y) {
    const uint8_t* __restrict const from = in.row(y);
    uint8_t* __restrict const to = out.row(y);
    for (size_t x = 0; x < width; ++x) {
      const int red = from[3 * x], green = from[3 * x + 1], blue = from[3 * x + 2];
      const int high = Greatest(red, Greatest(green, blue));
      const float range = high - Least(red, Least(green, blue)), divisor = Greatest(range, 1.f);
      const float behind = (high - (red == high ? blue : green == high ? red : green)) / divisor;
      const float ahead = (high - (red == high ? green : green == high ? blue : red)) / divisor;
      const float sixths = (red == high ? 0.0 : green == high ? 2.0 : 4.0) + behind - ahead;
      const double turns = sixths / 6.0 + 1;
      const int hue = (int(float(turns - int(turns)) * 255.0) + steps) & 255;
      const int saturation = int(range / Greatest(high, 1) * 255.0);

      // In each sector, one channel is `high`, one is `low`, and the third lies between.
      const int sector = hue * 6 / 255, past = hue * 6 - sector * 255;
      const int low = (high * (255 - saturation) + 127) / 255;
      const int between =
          (high * (255 * 255 - saturation * (sector & 1 ? past : 255 - past)) + 255 * 255 / 2) /
          (255 * 255);
      const int leading = sector & 1 ? between : high, following = sector & 1 ? high : between;
      const int third = sector == 6 ? 0 : sector / 2;
      to[3 * x] = third == 0 ? leading : third == 1 ? low : following;
      to[3 * x + 1] = third == 0 ? following : third == 1 ? leading : low;
      to[3 * x + 2] = third == 0 ? low : third == 1 ? following : leading;
    }
  }
}

// Interpolates between `at(1)` and `at(2)`: by Keys's cubic with a = -1 if there are four samples,
// along a line if two, and not at all if one.
template <int kSamples, typename At>
FEEDLINE_INLINE auto Between(At at, double share) {
  if constexpr (kSamples == 1) {
    return at(1);
  } else if constexpr (kSamples == 2) {
    return at(1) + (at(2) - at(1)) * share;
  } else {
    const auto a = at(0), b = at(1), c = at(2), d = at(3);
    return b + share * (c - a + share * (2 * (a - b) + c - d + share * (b - a - c + d)));
  }
}

// It gathers the pixels around a stretch of outputs first, so that the arithmetic vectorizes.
template <int kRows, int kColumns>
void WarpWith(const Map& map, const uint8_t* fill, const View& in, const View& out) {
  constexpr int kStretch = 32, kTop = kRows < 4, kLeft = kColumns < 4;
  const int height = in.shape.height, width = in.shape.width;
  // Each pixel gets four bytes, and the edges are repeated twice.
  const size_t stride = width + 4;
  Buffer memory;
  uint32_t* const pixels = memory.Extend<uint32_t>((height + 4) * stride);
  for (int y = 0; y < height + 4; ++y) {
    const uint8_t* __restrict const from = in.row(std::clamp(y - 2, 0, height - 1));
    uint32_t* __restrict const to = pixels + y * stride + 2;
    for (size_t x = 0; x < size_t(width); ++x)
      to[x] = from[3 * x] | from[3 * x + 1] << 8 | from[3 * x + 2] << 16;
    to[-2] = to[-1] = to[0], to[width + 1] = to[width] = to[width - 1];
  }
  for (int y = 0; y < height; ++y) {
    for (int left = 0; left < width; left += kStretch) {
      double across[kStretch], down[kStretch];
      int places[kStretch];
      FEEDLINE_VECTOR_LOOP
      for (int i = 0; i < kStretch; ++i) {
        const double from_x = map.xx * (left + i + 0.5) + map.xy * (y + 0.5) + map.x0;
        const double from_y = map.yx * (left + i + 0.5) + map.yy * (y + 0.5) + map.y0;
        const bool inside = (from_x >= 0) & (from_x < width) & (from_y >= 0) & (from_y < height);
        const double column = inside ? from_x - 0.5 : 0, row = inside ? from_y - 0.5 : 0;
        const int before = int(column) - (column < 0), above = int(row) - (row < 0);
        across[i] = column - before, down[i] = row - above;
        places[i] = inside ? (above + 1) * int(stride) + before + 1 : -1;
      }
      uint32_t gathered[kStretch][kColumns], around[kRows][kColumns][kStretch];
      for (int row = 0; row < kRows; ++row) {
        const uint32_t* const first = pixels + (kTop + row) * stride + kLeft;
        for (int i = 0; i < kStretch; ++i) {
          __builtin_memcpy(gathered[i], first + Greatest(places[i], 0), sizeof gathered[i]);
        }
        FEEDLINE_VECTOR_LOOP
        for (int i = 0; i < kStretch; ++i) {
          for (int x = 0; x < kColumns; ++x) around[row][x][i] = gathered[i][x];
        }
      }
      uint8_t values[3][kStretch];
      for (int c = 0; c < 3; ++c) {
        const int outside = fill[c];
        FEEDLINE_VECTOR_LOOP
        for (int i = 0; i < kStretch; ++i) {
          const auto line = [&](int row) FEEDLINE_LAMBDA {
            const auto at = [&](int x) FEEDLINE_LAMBDA {
              return int(around[row - kTop][x - kLeft][i] >> 8 * c & 255);
            };
            return Between<kColumns>(at, across[i]);
          };
          const int value = Between<kRows>(line, down[i]);
          values[c][i] = places[i] < 0 ? outside : Least(Greatest(value, 0), 255);
        }
      }
      uint8_t* __restrict const to = out.row(y) + 3 * left;
      for (int i = 0, count = std::min(kStretch, width - left); i < count; ++i) {
        for (int c = 0; c < 3; ++c) to[3 * i + c] = values[c][i];
      }
    }
  }
}

void PillowWarp(const Map& map, bool is_cubic, const uint8_t* fill, const View& in,
                const View& out) {
  // A shear or a shift keeps each pixel in its row or in its column.
  const bool keeps_rows = !map.yx && map.yy == 1 && !map.y0,
             keeps_columns = map.xx == 1 && !map.xy && !map.x0;
  (!is_cubic       ? WarpWith<2, 2>
   : keeps_rows    ? WarpWith<1, 4>
   : keeps_columns ? WarpWith<4, 1>
                   : WarpWith<4, 4>)(map, fill, in, out);
}

constexpr PillowLoops kPillowLoops = {PillowResample, Blur,    SumOfGreys, Saturate,
                                      Sharpen,        TurnHue, PillowWarp};

}  // namespace

}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_PILLOW_LOOPS_H_
