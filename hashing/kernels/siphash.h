// SipHash-2-4 (Aumasson and Bernstein, 2012), which TensorFlow calls the strong hash.

#ifndef FEEDLINE_HASHING_KERNELS_SIPHASH_H_
#define FEEDLINE_HASHING_KERNELS_SIPHASH_H_

#include <cstdint>

#include "core/bytes.h"

namespace feedline::hashing {

struct SipKey {
  uint64_t low, high;
};

// `Word` is uint64_t, or a vector of them that hashes one message in each lane.
template <typename Word>
struct SipState {
  Word v0, v1, v2, v3;

  FEEDLINE_INLINE explicit SipState(SipKey key)
      : v0(Word{} + (key.low ^ 0x736F6D6570736575)),
        v1(Word{} + (key.high ^ 0x646F72616E646F6D)),
        v2(Word{} + (key.low ^ 0x6C7967656E657261)),
        v3(Word{} + (key.high ^ 0x7465646279746573)) {}

  // Absorbs eight bytes. The last word of a message holds its tail, and its length in the top
  // byte.
  FEEDLINE_INLINE void Absorb(const Word& word) {
    v3 ^= word;
    Round();
    Round();
    v0 ^= word;
  }

  // Leaves the hash in v0.
  FEEDLINE_INLINE void Finish() {
    v2 ^= 0xFF;
    for (int i = 0; i < 4; ++i) Round();
    v0 ^= v1 ^ v2 ^ v3;
  }

 private:
  static FEEDLINE_INLINE void Rotate(Word& word, int bits) {
    word = word << bits | word >> (64 - bits);
  }

  static FEEDLINE_INLINE void AddRotateXor(Word& sum, Word& other, int bits) {
    sum += other;
    Rotate(other, bits);
    other ^= sum;
  }

  FEEDLINE_INLINE void Round() {
    AddRotateXor(v0, v1, 13);
    AddRotateXor(v2, v3, 16);
    Rotate(v0, 32);
    AddRotateXor(v2, v1, 17);
    AddRotateXor(v0, v3, 21);
    Rotate(v2, 32);
  }
};

// Returns the hash of `message`, given a state that has absorbed its first `done` bytes, which
// are a multiple of eight. Messages that share a prefix can share the work on it.
FEEDLINE_INLINE uint64_t SipHashFrom(SipState<uint64_t> state, Bytes message, size_t done) {
  const size_t size = message.size();
  for (; done + 8 <= size; done += 8) state.Absorb(Load<uint64_t>(message.data() + done));
  state.Absorb(LoadTail(message) | uint64_t{size} << 56);
  state.Finish();
  return state.v0;
}

FEEDLINE_INLINE uint64_t SipHash(SipKey key, Bytes message) {
  return SipHashFrom(SipState<uint64_t>(key), message, 0);
}

}  // namespace feedline::hashing

#endif  // FEEDLINE_HASHING_KERNELS_SIPHASH_H_
