// A few strings side by side, so that one definition of a hash serves scalars and vectors.
//
// Like the hashes that build on it, this is compiled once for each instruction set, inside an
// unnamed namespace: see block_kernel.h.

#ifndef FEEDLINE_HASHING_KERNELS_LANES_H_
#define FEEDLINE_HASHING_KERNELS_LANES_H_

#include "core/bytes.h"

// Vectors pass by value only between functions that are inlined, so no calling convention applies.
#pragma GCC diagnostic ignored "-Wpsabi"

namespace feedline::hashing {
namespace {

template <size_t kWidth>
struct WordOf {
  typedef uint64_t Type __attribute__((vector_size(8 * kWidth)));
};
template <>
struct WordOf<1> {
  using Type = uint64_t;
};

template <size_t kWidth>
class Lanes {
 public:
  using Word = typename WordOf<kWidth>::Type;

  FEEDLINE_INLINE Lanes(const char* const* starts, const uint64_t* sizes)
      : starts_(starts), sizes_(sizes) {}

  FEEDLINE_INLINE Word size() const {
    Word word;
    std::memcpy(&word, sizes_, sizeof word);
    return word;
  }
  FEEDLINE_INLINE Bytes lane(size_t i) const { return {starts_[i], sizes_[i]}; }

  // The T at `offset` from each string's start, and the one that starts `back` before its end.
  template <typename T = uint64_t>
  FEEDLINE_INLINE Word Front(size_t offset) const {
    return Gather<T>([&](size_t) { return offset; });
  }
  template <typename T = uint64_t>
  FEEDLINE_INLINE Word Back(size_t back) const {
    return Gather<T>([&](size_t size) { return size - back; });
  }
  FEEDLINE_INLINE Word MiddleByte() const {
    return Gather<uint8_t>([](size_t size) { return size / 2; });
  }

 private:
  // Plain loads, since the gather instructions are slower on AMD and on patched Intel processors.
  template <typename T, typename Offset>
  FEEDLINE_INLINE Word Gather(Offset offset) const {
    if constexpr (kWidth == 1) {
      return Load<T>(starts_[0] + offset(sizes_[0]));
    } else {
      Word word = {};
#pragma GCC unroll 16
      for (size_t i = 0; i < kWidth; ++i) word[i] = Load<T>(starts_[i] + offset(sizes_[i]));
      return word;
    }
  }

  const char* const* starts_;
  const uint64_t* sizes_;
};

template <typename Word>
FEEDLINE_INLINE uint64_t LaneOf(const Word& word, size_t i) {
  return Load<uint64_t>(reinterpret_cast<const char*>(&word) + 8 * i);
}

template <typename Word>
FEEDLINE_INLINE Word ShiftMix(const Word& word) {
  return word ^ word >> 47;
}

// Lanes run in step only if their strings take the same path through a hash, so strings are sorted
// into groups by size. Every hash has these three, and then groups of its own.
enum : size_t { kEmpty, kOneToThree, kFourToSeven, kEightOrMore };

constexpr size_t ShortGroup(size_t size) { return (size >= 1) + (size >= 4) + (size >= 8); }

}  // namespace
}  // namespace feedline::hashing

#endif  // FEEDLINE_HASHING_KERNELS_LANES_H_
