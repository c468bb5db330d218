// Seeds and random numbers.
//
// Users' saved loader states rely on every bit of this, so it must never change.

#ifndef FEEDLINE_CORE_RANDOM_H_
#define FEEDLINE_CORE_RANDOM_H_

#include <cstdint>

namespace feedline {

// An unrelated 64-bit key for each pair of a key and a number. It is SplitMix64, applied twice.
inline uint64_t DeriveKey(uint64_t key, uint64_t number) {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  const auto mix = [](uint64_t x) {
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
    return x ^ (x >> 31);
  };
  return mix(mix(key + kGoldenRatio) + (number + 1) * kGoldenRatio);
}

// The numbers that follow from a key.
class Random {
 public:
  explicit Random(uint64_t key) : key_(key) {}

  // Uniform in [0, count), which must not be empty.
  int Below(int count) { return (__uint128_t{Next()} * count) >> 64; }

  // Uniform in [low, high).
  double Between(double low, double high) { return low + (Next() >> 11) * 0x1p-53 * (high - low); }

  // 64 uniform bits.
  uint64_t Next() { return DeriveKey(key_, drawn_++); }

 private:
  uint64_t key_, drawn_ = 0;
};

}  // namespace feedline

#endif  // FEEDLINE_CORE_RANDOM_H_
