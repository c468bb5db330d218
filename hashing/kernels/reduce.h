// Turns hashes into buckets, by Barrett's reduction: a product with the divisor's reciprocal
// estimates the quotient, and the remainder is then corrected.

#ifndef FEEDLINE_HASHING_KERNELS_REDUCE_H_
#define FEEDLINE_HASHING_KERNELS_REDUCE_H_

#include "hashing/kernels/block.h"
#include "hashing/kernels/registers.h"

namespace feedline::hashing {
namespace {

// Subtracts the divisor where that is possible. Elsewhere the difference wraps, and is the greater.
template <typename Word, typename Divisor>
FEEDLINE_INLINE Word Corrected(const Word& remainder, Divisor divisor) {
  return Least(remainder, remainder - divisor);
}

FEEDLINE_INLINE uint64_t HighProduct(uint64_t a, uint64_t b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}

#if defined(FEEDLINE_HAS_AVX512)
FEEDLINE_INLINE Register HighProduct(const Register& a, uint64_t b) {
  const Register b_low = Register{} + b, b_high = b_low >> 32;
  const Register middle = LowProduct(a >> 32, b_low) + (LowProduct(a, b_low) >> 32);
  return LowProduct(a >> 32, b_high) + (middle >> 32) +
         ((LowProduct(a, b_high) + (middle & UINT32_MAX)) >> 32);
}
#endif

// The estimate is right or one too small.
template <typename Word>
FEEDLINE_INLINE Word Remainder(const Word& hash, const Buckets& buckets) {
  return Corrected(hash - HighProduct(hash, buckets.reciprocal) * buckets.divisor, buckets.divisor);
}

#if defined(FEEDLINE_HAS_AVX2)
constexpr uint64_t kLargestSmallDivisor = UINT32_MAX / 3;

// This estimate leaves out the product of the low halves, so it may be two too small. The remainder
// is then below three times the divisor, which fits in 32 bits, so no higher bits are computed.
FEEDLINE_INLINE Register SmallRemainder(const Register& hash, const Buckets& buckets) {
  const Register low = Register{} + buckets.reciprocal, high = low >> 32;
  const Register middle = LowProduct(hash >> 32, low) + LowProduct(hash, high);
  const Register quotient = LowProduct(hash >> 32, high) + (middle >> 32);
  const Register rest = (hash - LowProduct(quotient, Register{} + buckets.divisor)) & UINT32_MAX;
  const uint32_t divisor = buckets.divisor;
  return Register(Corrected(Corrected(Halves(rest), divisor), divisor));
}
#endif

void Reduce(const Buckets& given, const uint64_t* hashes, size_t count, uint64_t* out) {
  const Buckets buckets = given;  // A copy, which the stores to `out` cannot change.
  size_t i = 0;
  // Continues from `i` until fewer hashes are left than `word` has lanes.
  const auto reduce = [&](auto word, auto remainder) FEEDLINE_LAMBDA {
    constexpr size_t kWidth = sizeof word / 8;
    FEEDLINE_SCALAR_LOOP
#pragma GCC unroll 2
    for (; i + kWidth <= count; i += kWidth) {
      std::memcpy(&word, hashes + i, sizeof word);
      word = remainder(word, buckets) + buckets.first;
      std::memcpy(out + i, &word, sizeof word);
    }
  };
#if defined(FEEDLINE_HAS_AVX2)
  if (buckets.divisor <= kLargestSmallDivisor) reduce(Register{}, SmallRemainder);
#endif
#if defined(FEEDLINE_HAS_AVX512)
  reduce(Register{}, Remainder<Register>);
#endif
  reduce(uint64_t{}, Remainder<uint64_t>);
}

}  // namespace
}  // namespace feedline::hashing

#endif  // FEEDLINE_HASHING_KERNELS_REDUCE_H_
