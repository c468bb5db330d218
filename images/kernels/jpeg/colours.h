// libjpeg-turbo's "fancy" upsampling of chroma, and its conversion from YCbCr to RGB.

#ifndef FEEDLINE_IMAGES_KERNELS_JPEG_COLOURS_H_
#define FEEDLINE_IMAGES_KERNELS_JPEG_COLOURS_H_

#include "images/kernels/jpeg/simd.h"

namespace feedline::images::jpeg {
namespace {

// In each part, a channel comes as eight even pixels and then the eight odd ones between them.
constexpr int PlaceOfPixel(int x) { return x / 16 * 16 + x % 2 * 8 + x % 16 / 2; }

struct Weave {
  uint8_t picks[3][3][kVectorBytes] = {};  // For each third of the output, and each channel.

  constexpr Weave() {
    for (int i = 0; i < 9; ++i) {
      for (int byte = 0; byte < kVectorBytes; ++byte) {
        // Only AVX-512 picks from all parts, and from red and green at once.
        const int at = kParts == 4 ? i / 3 * 64 + byte : i / 3 * 16 + byte % 16;
        const int other = kParts == 4 ? 64 * (at % 3 == 1) : 128 * (at % 3 != i % 3);
        picks[i / 3][i % 3][byte] = PlaceOfPixel(at / 3) + other;
      }
    }
  }
};

// It may write one byte more.
FEEDLINE_INLINE void StoreRgb(Words red, Words green, Words blue, uint8_t* out) {
#if defined(FEEDLINE_HAS_SHUFFLE_BYTES)
  static constexpr Weave kWeave;
  FEEDLINE_UNROLL
  for (int third = 0; third < 3; ++third) {
    const auto& picks = kWeave.picks[third];
#if defined(FEEDLINE_HAS_AVX512)
    const Register from = Register(LoadWords(picks[0]));
    const Register two = _mm512_permutex2var_epi8(Register(red), from, Register(green));
    const uint64_t is_blue = 0x9249249249249249 << (2 - third);
    _mm512_storeu_si512(out + 64 * third,
                        _mm512_mask_permutexvar_epi8(two, is_blue, from, Register(blue)));
#else
    const Words mixed =
        ShuffleBytes(red, picks[0]) | ShuffleBytes(green, picks[1]) | ShuffleBytes(blue, picks[2]);
    for (int part = 0; part < kParts; ++part) {
      __builtin_memcpy(out + 48 * part + 16 * third,
                       reinterpret_cast<const char*>(&mixed) + 16 * part, 16);
    }
#endif
  }
#else
  const Words twos[] = {Zip<Octets, false>(red, green), Zip<Octets, true>(red, green)};
  const Words ones[] = {Zip<Octets, false>(blue, blue), Zip<Octets, true>(blue, blue)};
  const Words fours[] = {Zip<Words, false>(twos[0], ones[0]), Zip<Words, true>(twos[0], ones[0]),
                         Zip<Words, false>(twos[1], ones[1]), Zip<Words, true>(twos[1], ones[1])};
  FEEDLINE_UNROLL
  for (int x = 0; x < 16; ++x) {
    __builtin_memcpy(out + 3 * x, reinterpret_cast<const char*>(fours) + 4 * PlaceOfPixel(x), 4);
  }
#endif
}

// The rows of samples that make one row of pixels. For chroma that is subsampled, the sample before
// the first and the one after the last repeat their neighbours.
struct Samples {
  const uint8_t* luma;
  const uint8_t *near[2], *far[2];  // Of Cb and Cr: the pixels' own row, and the next nearest.
};

// Gives the chroma, less 128, of the even and of the odd pixels from `x` on.
template <int kAcross, int kDown>
FEEDLINE_INLINE void Upsample(const uint8_t* near, const uint8_t* far, int x, Words (&out)[2]) {
  if (kAcross == 1) {
    const Words both = LoadWords(near + x);
    out[0] = (both & 255) - 128, out[1] = (both >> 8) - 128;
    return;
  }
  // Along each axis that is halved, the nearer sample weighs 3 and the further one 1.
  const auto column = [&](int at) FEEDLINE_LAMBDA {
    return kDown == 1 ? WidenBytes(near + at) : WidenBytes(near + at) * 3 + WidenBytes(far + at);
  };
  const Words own = column(x / 2) * 3 - uint16_t(128 << 2 * kDown);
  out[0] = ShiftSigned(own + column(x / 2 - 1) + uint16_t(kDown == 1 ? 1 : 8), 2 * kDown);
  out[1] = ShiftSigned(own + column(x / 2 + 1) + uint16_t(kDown == 1 ? 2 : 7), 2 * kDown);
}

// Makes a row of RGB, in whole vectors. `kAcross` is 0 for a grey picture.
template <int kAcross, int kDown>
void ColourRow(const Samples& samples, int width, uint8_t* out) {
  const Samples in = samples;  // A copy, which no store can change.
  for (int x = 0; x < width; x += kVectorBytes, out += 3 * kVectorBytes) {
    const Words both = LoadWords(in.luma + x), luma[] = {both & 255, both >> 8};
    Words red[] = {luma[0], luma[1]}, green[] = {luma[0], luma[1]}, blue[] = {luma[0], luma[1]};
    if (kAcross) {
      Words cb[2], cr[2];
      Upsample<kAcross, kDown>(in.near[0], in.far[0], x, cb);
      Upsample<kAcross, kDown>(in.near[1], in.far[1], x, cr);
      FEEDLINE_UNROLL
      for (int odd = 0; odd < 2; ++odd) {
        // 1.402 Cr; -0.34414 Cb - 0.71414 Cr; and 1.772 Cb.
        red[odd] += cr[odd] + MultiplyRounded(cr[odd], 13173);
        green[odd] += Narrow(Dot(cb[odd], -22554, cr[odd], 18734) + 32768, 16) - cr[odd];
        blue[odd] += cb[odd] + MultiplyRounded(cb[odd], 25297);
      }
    }
    StoreRgb(PackBytes(red[0], red[1]), PackBytes(green[0], green[1]), PackBytes(blue[0], blue[1]),
             out);
  }
}

}  // namespace
}  // namespace feedline::images::jpeg

#endif  // FEEDLINE_IMAGES_KERNELS_JPEG_COLOURS_H_
