// Vectors of 16-bit values, and the operations on them that C++ has no operator for.
//
// A vector is made of parts of 128 bits. Unless it says otherwise, an operation works on each part
// alone.

#ifndef FEEDLINE_IMAGES_KERNELS_JPEG_SIMD_H_
#define FEEDLINE_IMAGES_KERNELS_JPEG_SIMD_H_

#include "images/kernels/vectors.h"

#define FEEDLINE_UNROLL FEEDLINE_PRAGMA(GCC unroll 16)

namespace feedline::images::jpeg {
namespace {

constexpr int kVectorBytes = sizeof(Vector), kParts = kVectorBytes / 16;

// The unsigned ones are for arithmetic that wraps.
using Octets = uint8_t __attribute__((vector_size(kVectorBytes)));
using Words = uint16_t __attribute__((vector_size(kVectorBytes)));
using SignedWords = int16_t __attribute__((vector_size(kVectorBytes)));
using Longs = uint32_t __attribute__((vector_size(kVectorBytes)));
using Quads = uint64_t __attribute__((vector_size(kVectorBytes)));

// 32 bits for each value of a `Words`: for the first four of each part, and for the last four.
struct Wide {
  Longs low, high;
};
FEEDLINE_INLINE Wide operator+(Wide a, Wide b) { return {a.low + b.low, a.high + b.high}; }
FEEDLINE_INLINE Wide operator-(Wide a, Wide b) { return {a.low - b.low, a.high - b.high}; }
FEEDLINE_INLINE Wide operator+(Wide a, uint32_t b) { return {a.low + b, a.high + b}; }

FEEDLINE_INLINE Words LoadWords(const void* from) {
  Words words;
  __builtin_memcpy(&words, from, sizeof words);
  return words;
}
FEEDLINE_INLINE Words ShiftSigned(Words a, int bits) { return Words(SignedWords(a) >> bits); }

template <bool kHigh, typename T, size_t... kAt>
FEEDLINE_INLINE T Zip(T a, T b, std::index_sequence<kAt...>) {
  constexpr size_t kPart = 16 / sizeof a[0];
  return T{(kAt % 2 ? b : a)[kAt / kPart * kPart + kHigh * kPart / 2 + kAt % kPart / 2]...};
}

// Interleaves the low or the high halves of `a` and `b`, taken as vectors of type `T`.
template <typename T, bool kHigh>
FEEDLINE_INLINE Words Zip(Words a, Words b) {
  return Words(Zip<kHigh>(T(a), T(b), std::make_index_sequence<sizeof(T) / sizeof T{}[0]>()));
}

// Each instruction set defines these, which all take their values as signed:
//
//   MultiplyHigh(a, by)      a * by >> 16, for an even `by`.
//   MultiplyRounded(a, by)   (a * by + 2^14) >> 15, for an `a` from -128 to 127.
//   Dot(a, by_a, b, by_b)    a * by_a + b * by_b, in 32 bits.
//   Narrow(wide, bits)       wide >> bits, clamped to 16 bits.
//   PackBytes(a, b)          The values of `a` and then of `b`, clamped to bytes from 0 to 255.
//   WidenBytes(from)         Loads half a vector of unsigned bytes, across the parts.
//   IsZero(a)                Whether the whole vector is.
//   ShuffleBytes(a, picks)   The bytes that `picks` names, or 0 for 128. Not in the portable set.
#if defined(FEEDLINE_HAS_AVX2)
#define FEEDLINE_HAS_SHUFFLE_BYTES
#if defined(FEEDLINE_HAS_AVX512)
#define FEEDLINE_X86(name) _mm512_##name
using Register = __m512i;
using HalfRegister = __m256i;
FEEDLINE_INLINE bool IsZero(Words a) { return !_mm512_test_epi64_mask(Register(a), Register(a)); }
#else
#define FEEDLINE_X86(name) _mm256_##name
using Register = __m256i;
using HalfRegister = __m128i;
FEEDLINE_INLINE bool IsZero(Words a) { return _mm256_testz_si256(Register(a), Register(a)); }
#endif

FEEDLINE_INLINE Words MultiplyHigh(Words a, int16_t by) {
  return Words(FEEDLINE_X86(mulhi_epi16)(Register(a), FEEDLINE_X86(set1_epi16)(by)));
}
FEEDLINE_INLINE Words MultiplyRounded(Words a, int16_t by) {
  return Words(FEEDLINE_X86(mulhrs_epi16)(Register(a), FEEDLINE_X86(set1_epi16)(by)));
}
FEEDLINE_INLINE Wide Dot(Words a, int16_t by_a, Words b, int16_t by_b) {
  const Register by = FEEDLINE_X86(set1_epi32)(by_b * 65536 + uint16_t(by_a));
  const Register low = FEEDLINE_X86(unpacklo_epi16)(Register(a), Register(b));
  const Register high = FEEDLINE_X86(unpackhi_epi16)(Register(a), Register(b));
  return {Longs(FEEDLINE_X86(madd_epi16)(low, by)), Longs(FEEDLINE_X86(madd_epi16)(high, by))};
}
FEEDLINE_INLINE Words Narrow(Wide wide, int bits) {
  return Words(FEEDLINE_X86(packs_epi32)(Register(Integers(wide.low) >> bits),
                                         Register(Integers(wide.high) >> bits)));
}
FEEDLINE_INLINE Words PackBytes(Words a, Words b) {
  return Words(FEEDLINE_X86(packus_epi16)(Register(a), Register(b)));
}
FEEDLINE_INLINE Words WidenBytes(const uint8_t* from) {
  HalfRegister bytes;
  __builtin_memcpy(&bytes, from, sizeof bytes);
  return Words(FEEDLINE_X86(cvtepu8_epi16)(bytes));
}
FEEDLINE_INLINE Words ShuffleBytes(Words a, const uint8_t* picks) {
  return Words(FEEDLINE_X86(shuffle_epi8)(Register(a), Register(LoadWords(picks))));
}
#elif defined(__aarch64__)
#define FEEDLINE_HAS_SHUFFLE_BYTES
FEEDLINE_INLINE Words MultiplyHigh(Words a, int16_t by) {
  return Words(vqdmulhq_n_s16(int16x8_t(a), by / 2));
}
FEEDLINE_INLINE Words MultiplyRounded(Words a, int16_t by) {
  return Words(vqrdmulhq_n_s16(int16x8_t(a), by));
}
FEEDLINE_INLINE Wide Dot(Words a, int16_t by_a, Words b, int16_t by_b) {
  const int16x8_t x = int16x8_t(a), y = int16x8_t(b);
  return {Longs(vmlal_n_s16(vmull_n_s16(vget_low_s16(x), by_a), vget_low_s16(y), by_b)),
          Longs(vmlal_high_n_s16(vmull_high_n_s16(x, by_a), y, by_b))};
}
FEEDLINE_INLINE Words Narrow(Wide wide, int bits) {
  return Words(vqmovn_high_s32(vqmovn_s32(int32x4_t(Integers(wide.low) >> bits)),
                               int32x4_t(Integers(wide.high) >> bits)));
}
FEEDLINE_INLINE Words PackBytes(Words a, Words b) {
  return Words(vqmovun_high_s16(vqmovun_s16(int16x8_t(a)), int16x8_t(b)));
}
FEEDLINE_INLINE Words WidenBytes(const uint8_t* from) { return Words(vmovl_u8(vld1_u8(from))); }
FEEDLINE_INLINE bool IsZero(Words a) { return !vmaxvq_u32(uint32x4_t(a)); }
FEEDLINE_INLINE Words ShuffleBytes(Words a, const uint8_t* picks) {
  return Words(vqtbl1q_u8(uint8x16_t(a), vld1q_u8(picks)));
}
#else
// Compilers know these loops as single instructions, where the processor has them.
FEEDLINE_INLINE Words MultiplyHigh(Words a, int16_t by) {
  using Products = int32_t __attribute__((vector_size(32)));
  return __builtin_convertvector(__builtin_convertvector(SignedWords(a), Products) * by >> 16,
                                 Words);
}
FEEDLINE_INLINE Words MultiplyRounded(Words a, int16_t by) {
  return ShiftSigned(MultiplyHigh(a << 2, by) + 1, 1);
}
FEEDLINE_INLINE Wide Multiply(Words a, int16_t by) {
  const Words low = a * uint16_t(by), high = MultiplyHigh(a, by);
  return {Longs(Zip<Words, false>(low, high)), Longs(Zip<Words, true>(low, high))};
}
FEEDLINE_INLINE Wide Dot(Words a, int16_t by_a, Words b, int16_t by_b) {
  return Multiply(a, by_a) + Multiply(b, by_b);
}

// Returns the values of `a` and then of `b` as a `To`, whose values have half the bits.
template <typename To, typename From, size_t... kAt>
FEEDLINE_INLINE Words Pack(From a, From b, From least, From greatest, std::index_sequence<kAt...>) {
  const To x = To(Greatest(Least(a, greatest), least)), y = To(Greatest(Least(b, greatest), least));
  return Words(To{x[2 * kAt]..., y[2 * kAt]...});
}
FEEDLINE_INLINE Words Narrow(Wide wide, int bits) {
  return Pack<Words>(Integers(wide.low) >> bits, Integers(wide.high) >> bits, Integers{} - 32768,
                     Integers{} + 32767, std::make_index_sequence<4>());
}
FEEDLINE_INLINE Words PackBytes(Words a, Words b) {
  return Pack<Octets>(SignedWords(a), SignedWords(b), SignedWords{}, SignedWords{} + 255,
                      std::make_index_sequence<8>());
}
FEEDLINE_INLINE Words WidenBytes(const uint8_t* from) {
  return Zip<Octets, false>(Words(Quads{Load<uint64_t>(reinterpret_cast<const char*>(from))}),
                            Words{});
}
FEEDLINE_INLINE bool IsZero(Words a) { return !(Quads(a)[0] | Quads(a)[1]); }
#endif

}  // namespace
}  // namespace feedline::images::jpeg

#endif  // FEEDLINE_IMAGES_KERNELS_JPEG_SIMD_H_
