// The two inverse cosine transforms of libjpeg-turbo, rounded and overflowing as in its x86 code.
//
// Each part of a vector holds a row of one block, so `kParts` blocks are transformed at once.

#ifndef FEEDLINE_IMAGES_KERNELS_JPEG_TRANSFORMS_H_
#define FEEDLINE_IMAGES_KERNELS_JPEG_TRANSFORMS_H_

#include "images/kernels/jpeg/simd.h"

namespace feedline::images::jpeg {
namespace {

using Rows = Words[8];

struct Zigzag {
  uint16_t order[64] = {};  // The zigzag place of each coefficient, row by row.
  // For each row, and each eight coefficients in zigzag order: whether and where it takes any.
  bool takes[8][8] = {};
  uint8_t picks[8][8][kVectorBytes] = {};

  constexpr Zigzag() {
    for (int diagonal = 0, k = 0; diagonal < 15; ++diagonal) {
      for (int i = 0; i <= diagonal; ++i) {
        const int row = diagonal % 2 ? i : diagonal - i, column = diagonal - row;
        if (row < 8 && column < 8) takes[row][k / 8] = true, order[8 * row + column] = k++;
      }
    }
    for (int i = 0; i < 64; ++i) {
      for (int byte = 0; byte < kVectorBytes; ++byte) {
        const int k = order[i / 8 * 8 + byte % 16 / 2];
        picks[i / 8][i % 8][byte] = k / 8 == i % 8 ? k % 8 * 2 + byte % 2 : 128;
      }
    }
  }
};
constexpr Zigzag kZigzag;

FEEDLINE_INLINE void Unzigzag(const uint16_t* const* in, Rows& x) {
#if defined(FEEDLINE_HAS_AVX512)
  FEEDLINE_UNROLL
  for (int row = 0; row < 8; row += 4) {
    Register fours[4];  // Four rows of each block.
    FEEDLINE_UNROLL
    for (int i = 0; i < 4; ++i) {
      fours[i] = _mm512_permutex2var_epi16(Register(LoadWords(in[i])),
                                           Register(LoadWords(kZigzag.order + 8 * row)),
                                           Register(LoadWords(in[i] + 32)));
    }
    const Register a = _mm512_shuffle_i32x4(fours[0], fours[1], 0x44);
    const Register b = _mm512_shuffle_i32x4(fours[0], fours[1], 0xEE);
    const Register c = _mm512_shuffle_i32x4(fours[2], fours[3], 0x44);
    const Register d = _mm512_shuffle_i32x4(fours[2], fours[3], 0xEE);
    x[row] = Words(_mm512_shuffle_i32x4(a, c, 0x88));
    x[row + 1] = Words(_mm512_shuffle_i32x4(a, c, 0xDD));
    x[row + 2] = Words(_mm512_shuffle_i32x4(b, d, 0x88));
    x[row + 3] = Words(_mm512_shuffle_i32x4(b, d, 0xDD));
  }
#elif defined(FEEDLINE_HAS_SHUFFLE_BYTES)
  FEEDLINE_UNROLL
  for (Words& row : x) row = Words{};
  FEEDLINE_UNROLL
  for (int eighth = 0; eighth < 8; ++eighth) {
#if defined(FEEDLINE_HAS_AVX2)
    const Words some = Words(_mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(in[1]) + eighth,
                                                 reinterpret_cast<const __m128i*>(in[0]) + eighth));
#else
    const Words some = LoadWords(in[0] + 8 * eighth);
#endif
    FEEDLINE_UNROLL
    for (int row = 0; row < 8; ++row) {
      if (kZigzag.takes[row][eighth]) x[row] |= ShuffleBytes(some, kZigzag.picks[row][eighth]);
    }
  }
#else
  FEEDLINE_UNROLL
  for (int row = 0; row < 8; ++row) {
    FEEDLINE_UNROLL
    for (int i = 0; i < 8; ++i) x[row][i] = in[0][kZigzag.order[8 * row + i]];
  }
#endif
}

FEEDLINE_INLINE void Transpose(Rows& x) {
  Rows twos, fours;
  FEEDLINE_UNROLL
  for (int i = 0; i < 8; i += 2) {
    twos[i] = Zip<Words, false>(x[i], x[i + 1]), twos[i + 1] = Zip<Words, true>(x[i], x[i + 1]);
  }
  FEEDLINE_UNROLL
  for (int i = 0; i < 4; ++i) {
    const Words a = twos[i / 2 * 4 + i % 2], b = twos[i / 2 * 4 + i % 2 + 2];
    fours[2 * i] = Zip<Longs, false>(a, b), fours[2 * i + 1] = Zip<Longs, true>(a, b);
  }
  FEEDLINE_UNROLL
  for (int i = 0; i < 4; ++i) {
    x[2 * i] = Zip<Quads, false>(fours[i], fours[i + 4]);
    x[2 * i + 1] = Zip<Quads, true>(fours[i], fours[i + 4]);
  }
}

FEEDLINE_INLINE Words Times256ths(Words a, int by) { return MultiplyHigh(a << 2, by * 64); }

// One pass of Arai, Agui and Nakajima's transform, in 16 bits that wrap.
FEEDLINE_INLINE void FastPass(Rows& x) {
  const Words sum04 = x[0] + x[4], difference04 = x[0] - x[4], sum26 = x[2] + x[6];
  const Words turned = Times256ths(x[2] - x[6], 362) - sum26;
  const Words even[] = {sum04 + sum26, difference04 + turned, difference04 - turned, sum04 - sum26};
  const Words sum53 = x[5] + x[3], a = x[5] - x[3], sum17 = x[1] + x[7], b = x[1] - x[7];
  const Words shared = Times256ths(a + b, 473), odd0 = sum17 + sum53;
  const Words odd1 = Times256ths(a, -413) - a + shared - odd0,
              odd2 = Times256ths(sum17 - sum53, 362) - odd1;
  const Words odd[] = {odd0, odd1, odd2, shared - Times256ths(b, 277) - odd2};
  FEEDLINE_UNROLL
  for (int i = 0; i < 4; ++i) x[i] = even[i] + odd[i], x[7 - i] = even[i] - odd[i];
}

// One pass of Loeffler, Ligtenberg and Moschytz's transform, less so many `bits`. Factors are in
// 8192nds. Sums before a product wrap at 16 bits, and results are clamped to them.
FEEDLINE_INLINE void AccuratePass(Rows& x, int bits) {
  const auto whole = [bits](Words a) FEEDLINE_LAMBDA {
    return Wide{Longs(Integers(Zip<Words, false>(Words{}, a)) >> 3),
                Longs(Integers(Zip<Words, true>(Words{}, a)) >> 3)} +
           (1 << (bits - 1));
  };
  const Wide sum = whole(x[0] + x[4]), difference = whole(x[0] - x[4]);
  const Wide outer = Dot(x[2], 10703, x[6], 4433), inner = Dot(x[2], 4433, x[6], -10704);
  const Wide even[] = {sum + outer, difference + inner, difference - inner, sum - outer};
  const Words sum73 = x[7] + x[3], sum51 = x[5] + x[1];
  const Wide a = Dot(sum73, -6436, sum51, 9633), b = Dot(sum73, 9633, sum51, 6437);
  const Wide odd[] = {Dot(x[7], -7373, x[1], 4926) + b, Dot(x[5], -20995, x[3], 4177) + a,
                      Dot(x[5], -4176, x[3], -20995) + b, Dot(x[7], -4927, x[1], -7373) + a};
  FEEDLINE_UNROLL
  for (int i = 0; i < 4; ++i) {
    x[i] = Narrow(even[i] + odd[i], bits), x[7 - i] = Narrow(even[i] - odd[i], bits);
  }
}

// libjpeg-turbo skips the first accurate pass for a block that has only its first row. That row
// then wraps at 14 bits, where the pass would clamp it. This makes the pass do the same.
FEEDLINE_INLINE Words WrappedIfAlone(Words first, Words others) {
  const Words halves = Zip<Quads, false>(others, others) | Zip<Quads, true>(others, others);
  const Words alone = Words(Quads(halves) == 0);
  return (ShiftSigned(first << 2, 2) & alone) | (first & ~alone);
}

// Stores two rows of the blocks, side by side.
FEEDLINE_INLINE void StoreRows(Words first, Words second, uint8_t* out, size_t stride) {
  Words both = PackBytes(first + 128, second + 128);
#if defined(FEEDLINE_HAS_AVX512)
  both = Words(_mm512_permutexvar_epi64(Register{0, 2, 4, 6, 1, 3, 5, 7}, Register(both)));
#elif defined(FEEDLINE_HAS_AVX2)
  both = Words(_mm256_permute4x64_epi64(Register(both), 0xD8));
#endif
  __builtin_memcpy(out, &both, 8 * kParts);
  __builtin_memcpy(out + stride, reinterpret_cast<char*>(&both) + 8 * kParts, 8 * kParts);
}

// The transform of one component.
class Transform {
 public:
  void Open(Bytes quantisers, bool precise) {
    // The fast transform leaves out a factor for each row and column: sqrt(2) cos(k pi / 16).
    constexpr double kFactors[] = {1, 1.387039845, 1.306562965, 1.175875602,
                                   1, 0.785694958, 0.541196100, 0.275899379};
    for (int i = 0; i < 64; ++i) {
      const int quantiser = uint8_t(quantisers[kZigzag.order[i]]);
      const int factor = 16384 * kFactors[i / 8] * kFactors[i % 8] + 0.5;
      for (int part = 0; part < kParts; ++part) {
        multipliers_[i / 8][8 * part + i % 8] =
            precise ? quantiser : (quantiser * factor + 2048) >> 12;
      }
    }
  }

  // Turns `kParts` blocks of coefficients into samples, side by side.
  template <bool kPrecise>
  FEEDLINE_INLINE void Apply(const uint16_t* const* in, uint8_t* out, size_t stride) const {
    Rows x;
    if (AreFlat(in)) {
      Words dc = Firsts(in, std::make_index_sequence<8 * kParts>()) * multipliers_[0][0];
      dc = kPrecise ? ShiftSigned(ShiftSigned(dc << 2, 2) + 4, 3) : ShiftSigned(dc, 5);
      FEEDLINE_UNROLL
      for (int row = 0; row < 8; row += 2) StoreRows(dc, dc, out + row * stride, stride);
      return;
    }
    Unzigzag(in, x);
    const Words others = x[1] | x[2] | x[3] | x[4] | x[5] | x[6] | x[7];
    FEEDLINE_UNROLL
    for (int row = 0; row < 8; ++row) x[row] *= LoadWords(multipliers_[row]);
    if (kPrecise) {
      x[0] = WrappedIfAlone(x[0], others);
      AccuratePass(x, 11), Transpose(x), AccuratePass(x, 18), Transpose(x);
    } else {
      FastPass(x), Transpose(x), FastPass(x), Transpose(x);
      FEEDLINE_UNROLL
      for (Words& row : x) row = ShiftSigned(row, 5);
    }
    FEEDLINE_UNROLL
    for (int row = 0; row < 8; row += 2) StoreRows(x[row], x[row + 1], out + row * stride, stride);
  }

 private:
  template <size_t... kAt>
  static FEEDLINE_INLINE Words Firsts(const uint16_t* const* in, std::index_sequence<kAt...>) {
    return Words{in[kAt / 8][0]...};
  }

  // Whether the blocks have nothing but their DC.
  static FEEDLINE_INLINE bool AreFlat(const uint16_t* const* in) {
    Words any = {};
    FEEDLINE_UNROLL
    for (int i = 0; i < 8; ++i) {
      const int k = i / kParts * 8 * kParts;
      any |= LoadWords(in[i % kParts] + k) & (k ? ~Words{} : ~Words{0xFFFF});
    }
    return IsZero(any);
  }

  uint16_t multipliers_[8][8 * kParts];
};

}  // namespace
}  // namespace feedline::images::jpeg

#endif  // FEEDLINE_IMAGES_KERNELS_JPEG_TRANSFORMS_H_
