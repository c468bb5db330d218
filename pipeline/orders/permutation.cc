#include "pipeline/orders/permutation.h"

#include <algorithm>

namespace feedline::pipeline {
namespace {

// A Feistel network over the next power of two. A value that lands outside [0, size) goes through
// again until it lands inside, which keeps it a permutation ("cycle walking").
class Permutation {
 public:
  static constexpr size_t kBlock = 256;

  Permutation(uint64_t key, uint64_t size) : size_(size) {
    // With halves of under four bits, some orders would be much likelier than others.
    int bits = 8;
    while (bits < 63 && uint64_t{1} << bits < size) ++bits;
    low_bits_ = bits / 2;
    high_bits_ = bits - low_bits_;
    for (int round = 0; round < kRounds; ++round) keys_[round] = DeriveKey(key, round) >> 32;
  }

  // Replaces up to kBlock values by their images.
  void Apply(int64_t* values, size_t count) const {
    // Each round is one loop over all the values that are still walking, so it vectorizes, and
    // there is no branch to mispredict.
    uint32_t low[kBlock], high[kBlock], slot[kBlock];
    for (size_t i = 0; i < count; ++i) {
      low[i] = values[i] & ((uint64_t{1} << low_bits_) - 1);
      high[i] = values[i] >> low_bits_;
      slot[i] = i;
    }
    while (count) {
      for (int round = 0; round < kRounds; round += 2) {
        Round(keys_[round], low, high, high_bits_, count);
        Round(keys_[round + 1], high, low, low_bits_, count);
      }
      size_t walking = 0;
      for (size_t i = 0; i < count; ++i) {
        const uint64_t value = uint64_t{high[i]} << low_bits_ | low[i];
        values[slot[i]] = value;
        low[walking] = low[i];
        high[walking] = high[i];
        slot[walking] = slot[i];
        walking += value >= size_;
      }
      count = walking;
    }
  }

 private:
  static constexpr int kRounds = 8;

  static void Round(uint32_t key, const uint32_t* __restrict from, uint32_t* __restrict to,
                    int bits, size_t count) {
    for (size_t i = 0; i < count; ++i) {
      uint32_t x = (from[i] ^ key) * 0x9E3779B1u;
      x = (x ^ (x >> 15)) * 0x85EBCA6Bu;
      to[i] ^= x >> (32 - bits);
    }
  }

  uint64_t size_;
  int low_bits_, high_bits_;
  uint32_t keys_[kRounds];
};

}  // namespace

void Shuffle(uint64_t key, int64_t size, const int64_t* positions, size_t count, int64_t* out) {
  for (size_t start = 0, end; start < count; start = end) {
    const int64_t epoch = positions[start] / size, first = epoch * size;
    const size_t limit = std::min(count, start + Permutation::kBlock);
    for (end = start; end < limit && uint64_t(positions[end] - first) < uint64_t(size); ++end) {
      out[end] = positions[end] - first;
    }
    Permutation(DeriveKey(key, epoch), size).Apply(out + start, end - start);
  }
}

void Seeds(uint64_t key, const int64_t* positions, size_t count, int64_t* out) {
  for (size_t i = 0; i < count; ++i) out[i] = DeriveKey(key, positions[i]) >> 1;
}

}  // namespace feedline::pipeline
