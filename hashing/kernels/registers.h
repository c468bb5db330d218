// The vector registers of the instruction set that a block_*.cc is compiled for, and the operations
// for which GCC or Clang would not find the best instructions by itself.

#ifndef FEEDLINE_HASHING_KERNELS_REGISTERS_H_
#define FEEDLINE_HASHING_KERNELS_REGISTERS_H_

#include "core/bytes.h"

// Vectors pass by value only between functions that are inlined, so no calling convention applies.
#pragma GCC diagnostic ignored "-Wpsabi"

namespace feedline::hashing {
namespace {

#if defined(FEEDLINE_HAS_AVX512)
constexpr size_t kRegisterLanes = 8;
#elif defined(FEEDLINE_HAS_AVX2)
constexpr size_t kRegisterLanes = 4;
#else
constexpr size_t kRegisterLanes = 2;
#endif

using Register = uint64_t __attribute__((vector_size(8 * kRegisterLanes)));
// The same bits as a Register, as the low and the high half of each lane.
using Halves = uint32_t __attribute__((vector_size(8 * kRegisterLanes)));

// Two values that are computed side by side. A hash is a long chain of dependent instructions, so
// one register at a time would leave the processor waiting. A vector type that is wider than a
// register would do the same, but GCC keeps those in memory.
template <typename T>
struct Pair {
  T first, second;
};

#define FEEDLINE_PAIR_OPERATOR(op)                                          \
  template <typename T>                                                     \
  FEEDLINE_INLINE Pair<T> operator op(const Pair<T>& a, const Pair<T>& b) { \
    return {a.first op b.first, a.second op b.second};                      \
  }                                                                         \
  template <typename T>                                                     \
  FEEDLINE_INLINE Pair<T> operator op(const Pair<T>& a, uint64_t b) {       \
    return {a.first op b, a.second op b};                                   \
  }                                                                         \
  template <typename T, typename Other>                                     \
  FEEDLINE_INLINE void operator op## = (Pair<T> & a, const Other& b) {      \
    a = a op b;                                                             \
  }
FEEDLINE_PAIR_OPERATOR(+)
FEEDLINE_PAIR_OPERATOR(-)
FEEDLINE_PAIR_OPERATOR(*)
FEEDLINE_PAIR_OPERATOR(&)
FEEDLINE_PAIR_OPERATOR(|)
FEEDLINE_PAIR_OPERATOR(^)
FEEDLINE_PAIR_OPERATOR(<<)
FEEDLINE_PAIR_OPERATOR(>>)
#undef FEEDLINE_PAIR_OPERATOR

// Chooses for each lane: `a` where `condition` is not zero, and `b` elsewhere.
template <typename T>
FEEDLINE_INLINE T Where(const T& condition, const T& a, const T& b) {
  return condition != 0 ? a : b;
}
template <typename T>
FEEDLINE_INLINE Pair<T> Where(const Pair<T>& condition, const Pair<T>& a, const Pair<T>& b) {
  return {Where(condition.first, a.first, b.first), Where(condition.second, a.second, b.second)};
}

template <typename T>
FEEDLINE_INLINE T Least(const T& a, const T& b) {
  return a < b ? a : b;
}
template <typename T>
FEEDLINE_INLINE T Greatest(const T& a, const T& b) {
  return a > b ? a : b;
}

#if defined(FEEDLINE_HAS_AVX2)

// The 64-bit products of the low halves of the lanes.
FEEDLINE_INLINE Register LowProduct(const Register& a, const Register& b) {
#if defined(FEEDLINE_HAS_AVX512)
  return Register(_mm512_mul_epu32(__m512i(a), __m512i(b)));
#else
  return Register(_mm256_mul_epu32(__m256i(a), __m256i(b)));
#endif
}

// Joins the 128 bits that `part(i)` returns for lanes `i` and `i + 1`.
template <typename Part>
FEEDLINE_INLINE auto Joined(Part part) {
  const auto two = [&](size_t lane) FEEDLINE_LAMBDA {
    return _mm256_inserti128_si256(_mm256_castsi128_si256(part(lane)), part(lane + 2), 1);
  };
#if defined(FEEDLINE_HAS_AVX512)
  return _mm512_inserti64x4(_mm512_castsi256_si512(two(0)), two(4), 1);
#else
  return two(0);
#endif
}

// Reads the byte at `address(lane)` for each lane.
template <typename Address>
FEEDLINE_INLINE Register LoadBytes(Address address) {
  return Register(Joined([&](size_t lane) FEEDLINE_LAMBDA {
    return _mm_insert_epi8(_mm_insert_epi8(__m128i{}, *address(lane), 0), *address(lane + 1), 8);
  }));
}

// Reads 16 bytes at `address(lane)` for each lane, and returns their first and second words. This
// takes half the instructions of reading the words one at a time.
template <typename Address>
FEEDLINE_INLINE Pair<Register> LoadAdjacent(Address address) {
  const auto even = Joined([&](size_t lane) { return Load<__m128i>(address(lane)); });
  const auto odd = Joined([&](size_t lane) { return Load<__m128i>(address(lane + 1)); });
#if defined(FEEDLINE_HAS_AVX512)
  return {Register(_mm512_unpacklo_epi64(even, odd)), Register(_mm512_unpackhi_epi64(even, odd))};
#else
  return {Register(_mm256_unpacklo_epi64(even, odd)), Register(_mm256_unpackhi_epi64(even, odd))};
#endif
}

#endif

}  // namespace
}  // namespace feedline::hashing

#endif  // FEEDLINE_HASHING_KERNELS_REGISTERS_H_
