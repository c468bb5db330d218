// The other loops over pixels. Each loops_*.cc compiles them for its instruction set.

#ifndef FEEDLINE_IMAGES_KERNELS_PIXEL_LOOPS_H_
#define FEEDLINE_IMAGES_KERNELS_PIXEL_LOOPS_H_

#include "images/kernels/jpeg/decoder.h"
#include "images/kernels/loops.h"
#include "images/kernels/pillow_loops.h"
#include "images/kernels/resample_loops.h"
#include "images/kernels/retouch_loops.h"

namespace feedline::images {

namespace {

// Scales `size` values. A division must stay one: multiplying by the reciprocal gives other bits.
template <typename T, bool kDividesFirst>
FEEDLINE_INLINE void ScaleValues(const T* __restrict from, const float* __restrict offsets,
                                 const float* __restrict divisors, float unit, float gain,
                                 float bias, size_t size, float* __restrict to) {
  for (size_t i = 0; i < size; ++i) {
    const float value = kDividesFirst ? from[i] / unit : from[i];
    to[i] = (value - offsets[i]) / divisors[i] * gain + bias;
  }
}

template <typename T, bool kDividesFirst>
void ScaleRows(const Scaling& scaling, const View& in, const View& out) {
  const float *const offsets = scaling.offsets.data(), *const divisors = scaling.divisors.data();
  const float unit = scaling.unit, gain = scaling.gain, bias = scaling.bias;
  const float low = scaling.low, high = scaling.high;
  const size_t size = in.row_values();
  for (int y = 0; y < in.shape.height; ++y) {
    const T* const from = in.row<T>(y);
    float* const to = out.row<float>(y);
    size_t i = 0;
#if defined(FEEDLINE_HAS_AVX2)
    // A batch is far larger than the caches. Streaming into it saves reading each line first.
    if (out.is_batch && !scaling.clip && reinterpret_cast<uintptr_t>(to) % 64 == 0) {
      for (; i + 16 <= size; i += 16) {
        float line[16];
        ScaleValues<T, kDividesFirst>(from + i, offsets + i, divisors + i, unit, gain, bias, 16,
                                      line);
        _mm256_stream_ps(to + i, _mm256_loadu_ps(line));
        _mm256_stream_ps(to + i + 8, _mm256_loadu_ps(line + 8));
      }
    }
#endif
    ScaleValues<T, kDividesFirst>(from + i, offsets + i, divisors + i, unit, gain, bias, size - i,
                                  to + i);
    for (i = 0; scaling.clip && i < size; ++i) {
      const float capped = to[i] > high ? high : to[i];
      to[i] = capped < low ? low : capped;
    }
  }
#if defined(FEEDLINE_HAS_AVX2)
  _mm_sfence();
#endif
}

void Scale(const Scaling& scaling, const View& in, const View& out) {
  if (in.shape.is_float) return ScaleRows<float, false>(scaling, in, out);
  (scaling.unit == 1 ? ScaleRows<uint8_t, false> : ScaleRows<uint8_t, true>)(scaling, in, out);
}

template <typename T>
void RowsToPlanes(const View& in, T* out) {
  const size_t width = in.shape.width, plane = width * in.shape.height,
               channels = in.shape.channels;
  for (int y = 0; y < in.shape.height; ++y, out += width) {
    const T* __restrict const from = in.row<T>(y);
    if (channels == 3) {
      T* __restrict red = out, * __restrict green = out + plane, * __restrict blue = out + 2 * plane;
      for (size_t x = 0; x < width; ++x) {
        red[x] = from[3 * x], green[x] = from[3 * x + 1], blue[x] = from[3 * x + 2];
      }
      continue;
    }
    for (size_t c = 0; c < channels; ++c) {
      for (size_t x = 0; x < width; ++x) out[c * plane + x] = from[x * channels + c];
    }
  }
}

void ToPlanes(const View& in, char* out) {
  if (in.shape.is_float) return RowsToPlanes(in, reinterpret_cast<float*>(out));
  RowsToPlanes(in, reinterpret_cast<uint8_t*>(out));
}

// Each loop runs over all the values of a row alike, since that vectorizes and steps of three do
// not.
void BlendWithGrey(float factor, const View& in, const View& out) {
  constexpr float kUnit = 1.0 / 255, kShares[] = {0.2989f, 0.587f, 0.114f};
  const size_t size = in.row_values(), stride = size + 2;
  std::vector<float> memory(4 * stride);
  float* __restrict const shares = memory.data(), * __restrict const is_red = shares + stride;
  float* __restrict const lights = is_red + stride, * __restrict const greys = lights + stride;
  for (size_t i = 0; i < size; ++i) shares[i] = kShares[i % 3], is_red[i] = i % 3 == 0;
  for (int y = 0; y < in.shape.height; ++y) {
    const uint8_t* __restrict const from = in.row(y);
    uint8_t* __restrict const to = out.row(y);
    for (size_t i = 0; i < size; ++i) lights[i] = from[i] * kUnit * shares[i];
    // A pixel's grey lies two places after its red, with zeros between.
    for (size_t i = 0; i < size; ++i) {
      greys[i + 2] = int((lights[i] + lights[i + 1] + lights[i + 2]) * 255.5f) * is_red[i];
    }
    for (size_t i = 0; i < size; ++i) {
      to[i] = Blend(greys[i] + greys[i + 1] + greys[i + 2], from[i], factor);
    }
  }
}

// The blur is 3x3, with 5/13 in the middle and 1/13 around it.
void BlendWithBlur(float factor, const View& in, const View& out) {
  BlendInterior(factor, in, out, [](auto above, auto own, auto below) FEEDLINE_LAMBDA {
    constexpr float kAround = 1.f / 13, kMiddle = 5.f / 13;
    return ToByte(above[-3] * kAround + above[0] * kAround + above[3] * kAround +
                  own[-3] * kAround + own[0] * kMiddle + own[3] * kAround + below[-3] * kAround +
                  below[0] * kAround + below[3] * kAround);
  });
}

// Rounds halves away from zero. What lies far outside any image stays outside.
FEEDLINE_INLINE int Nearest(float value) {
  constexpr float kFar = 1 << 30, kJustUnderHalf = 0.49999997f;
  const float capped = value > kFar ? kFar : value, near = capped < -kFar ? -kFar : capped;
  return int(near + __builtin_copysignf(kJustUnderHalf, near));
}

void Warp(const Affine& affine, const View& in, const View& out) {
  const Affine a = affine;
  const int width = in.shape.width;
  const uint32_t height = in.shape.height, stride = in.stride;
  constexpr uint32_t kOutside = ~0u;
  std::vector<uint32_t> places(width);
  const uint8_t fill[] = {kFill, kFill, kFill};
  for (uint32_t y = 0; y < height; ++y) {
    uint32_t* __restrict const place = places.data();
    const float x_of_row = a.xy * y, y_of_row = a.yy * y;
    for (int x = 0; x < width; ++x) {
      const uint32_t from_x = Nearest(a.xx * x + x_of_row + a.x0);
      const uint32_t from_y = Nearest(a.yx * x + y_of_row + a.y0);
      place[x] =
          from_x < uint32_t(width) && from_y < height ? from_y * stride + 3 * from_x : kOutside;
    }
    const uint8_t* const pixels = in.row(0);
    uint8_t* __restrict const to = out.row(y);
    for (int x = 0; x < width; ++x) {
      __builtin_memcpy(to + 3 * x, place[x] == kOutside ? fill : pixels + place[x], 3);
    }
  }
}

constexpr Loops kLoops = {jpeg::NewReader, Resample,      Scale, Retouch,     ToPlanes,
                          BlendWithGrey,   BlendWithBlur, Warp,  kPillowLoops};

}  // namespace

}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_PIXEL_LOOPS_H_
