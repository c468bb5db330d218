// Resamples a row of uint8 along x, where the processor can shuffle bytes by a table.
//
// Four neighbouring outputs mostly draw on samples within 16 bytes. One load then serves all their
// taps, and a shuffle for each tap widens its four samples. AVX-512 does so for 16 outputs and 64
// bytes.

#ifndef FEEDLINE_IMAGES_KERNELS_BYTE_ACROSS_H_
#define FEEDLINE_IMAGES_KERNELS_BYTE_ACROSS_H_

#include "images/kernels/loops.h"

namespace feedline::images {

namespace {

#if defined(FEEDLINE_HAS_AVX512)
constexpr int kWindowBytes = 64;
#else
constexpr int kWindowBytes = 16;
#endif
constexpr int kOutputsPerWindow = kWindowBytes / 4;

#if defined(FEEDLINE_HAS_AVX512)
#define FEEDLINE_HAS_BYTE_ACROSS
using Floats = __m512;
FEEDLINE_INLINE __m512i LoadWindows(const uint8_t* row, const int* starts) {
  return _mm512_loadu_si512(row + starts[0]);
}
FEEDLINE_INLINE Floats Pick(__m512i window, const uint32_t* picks) {
  const __m512i table = _mm512_loadu_si512(picks);
  return _mm512_cvtepi32_ps(_mm512_maskz_permutexvar_epi8(0x1111111111111111, table, window));
}
#elif defined(FEEDLINE_HAS_AVX2)
#define FEEDLINE_HAS_BYTE_ACROSS
using Floats = __m256;
FEEDLINE_INLINE __m256i LoadWindows(const uint8_t* row, const int* starts) {
  return _mm256_set_m128i(_mm_loadu_si128(reinterpret_cast<const __m128i*>(row + starts[1])),
                          _mm_loadu_si128(reinterpret_cast<const __m128i*>(row + starts[0])));
}
FEEDLINE_INLINE Floats Pick(__m256i windows, const uint32_t* picks) {
  const __m256i table = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(picks));
  return _mm256_cvtepi32_ps(_mm256_shuffle_epi8(windows, table));
}
#elif defined(__aarch64__)
#define FEEDLINE_HAS_BYTE_ACROSS
using Floats = float32x4_t;
FEEDLINE_INLINE uint8x16_t LoadWindows(const uint8_t* row, const int* starts) {
  return vld1q_u8(row + starts[0]);
}
FEEDLINE_INLINE Floats Pick(uint8x16_t window, const uint32_t* picks) {
  const uint8x16_t table = vreinterpretq_u8_u32(vld1q_u32(picks));
  return vcvtq_f32_u32(vreinterpretq_u32_u8(vqtbl1q_u8(window, table)));
}
#endif

#if defined(FEEDLINE_HAS_BYTE_ACROSS)
class ByteAcross {
 public:
  ByteAcross(const Resampling& plan, int channels)
      : taps_(plan.across.most), interpolated_(plan.scheme == Scheme::kInterpolated) {
    const Taps& taps = plan.across;
    const int row_bytes = taps.size * channels, outputs = taps.counts.size() * channels;
    if (plan.scheme == Scheme::kDownFirst || row_bytes < kWindowBytes || taps_ < 2 || taps_ > 4)
      return;
    vectors_ = (outputs + kWidth * kTogether - 1) / (kWidth * kTogether) * kTogether;
    starts_.resize(vectors_ * kWindows, row_bytes - kWindowBytes);
    const size_t entries = size_t(vectors_) * kWidth * taps_;
    // A pick's three high bytes select zeros. Outputs past the end of the row mean nothing.
    uint32_t* const picks = picks_.Extend<uint32_t>(entries);
    float* const weights = weights_.Extend<float>(entries);
    std::fill_n(picks, entries, 0x80808080);
    std::fill_n(weights, entries, 0);
    for (int output = 0, x = 0, c = 0; output < outputs; ++output) {
      int& start = starts_[output / kOutputsPerWindow];
      start = std::min(start, taps.samples[x * taps_] * channels + c);
      if (++c == channels) c = 0, ++x;
    }
    for (int output = 0, x = 0, c = 0; output < outputs; ++output) {
      for (int tap = 0; tap < taps_; ++tap) {
        const int pick =
            taps.samples[x * taps_ + tap] * channels + c - starts_[output / kOutputsPerWindow];
        if (pick >= kWindowBytes) return;
        const size_t at = (size_t(output / kWidth) * taps_ + tap) * kWidth + output % kWidth;
        picks[at] = 0x80808000 | pick;
        weights[at] = taps.weights[x * taps_ + tap];
      }
      if (++c == channels) c = 0, ++x;
    }
    fits_ = true;
  }

  // Returns false, and does nothing, if the samples lie too far apart. It writes up to 63 more
  // values.
  bool Apply(const uint8_t* in, float* out) const {
    if (!fits_) return false;
    if (interpolated_) {
      Run<2, true>(in, out);
    } else {
      taps_ == 2   ? Run<2, false>(in, out)
      : taps_ == 3 ? Run<3, false>(in, out)
                   : Run<4, false>(in, out);
    }
    return true;
  }

 private:
  static constexpr int kWidth = sizeof(Floats) / sizeof(float),
                       kWindows = kWidth / kOutputsPerWindow;

  // Several vectors are loaded before any is stored, since some processors hold a load back until
  // the stores before it are under way.
  static constexpr int kTogether = 4;

  template <int kTaps, bool kInterpolated>
  void Run(const uint8_t* __restrict in, float* __restrict out) const {
    const int* starts = starts_.data();
    const uint32_t* picks = picks_.as<uint32_t>();
    const float* weights = weights_.as<float>();
    for (int left = vectors_; left; left -= kTogether, out += kTogether * kWidth) {
      Floats results[kTogether];
#pragma GCC unroll 4
      for (Floats& result : results) {
        const auto windows = LoadWindows(in, starts);
#pragma GCC unroll 4
        for (int tap = 0; tap < kTaps; ++tap) {
          Floats weight;
          __builtin_memcpy(&weight, weights + (kInterpolated ? 0 : tap * kWidth), sizeof weight);
          const Floats samples = Pick(windows, picks + tap * kWidth);
          if (kInterpolated) {
            result = tap ? result + (samples - result) * weight : samples;
          } else {
            result = tap ? result + samples * weight : samples * weight;
          }
        }
        starts += kWindows, picks += kTaps * kWidth, weights += kTaps * kWidth;
      }
      __builtin_memcpy(out, results, sizeof results);
    }
  }

  const int taps_;
  const bool interpolated_;
  bool fits_ = false;
  int vectors_ = 0;
  std::vector<int> starts_;
  Buffer picks_, weights_;  // Aligned, unlike a vector.
};
#else
struct ByteAcross {
  ByteAcross(const Resampling&, int) {}
  bool Apply(const uint8_t*, float*) const { return false; }
};
#endif

}  // namespace

}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_BYTE_ACROSS_H_
