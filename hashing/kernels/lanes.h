// Several strings side by side, so that one definition of a hash serves scalars and vectors.
//
// Like the hashes that build on it, this is compiled once for each instruction set, inside an
// unnamed namespace: see block_kernel.h.

#ifndef FEEDLINE_HASHING_KERNELS_LANES_H_
#define FEEDLINE_HASHING_KERNELS_LANES_H_

#include "hashing/kernels/registers.h"

namespace feedline::hashing {
namespace {

// 64 bits for each of `kWidth` strings.
template <size_t kWidth>
struct WordOf {
  using Type = Pair<typename WordOf<kWidth / 2>::Type>;
};
template <>
struct WordOf<kRegisterLanes> {
  using Type = Register;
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
    if constexpr (kIsPair) {
      return {Half(0).size(), Half(1).size()};
    } else {
      Word word;
      std::memcpy(&word, sizes_, sizeof word);
      return word;
    }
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

  // The same as Front and Back, with the word that follows.
  FEEDLINE_INLINE Pair<Word> FrontTwo(size_t offset) const {
    return GatherTwo([&](size_t) { return offset; });
  }
  FEEDLINE_INLINE Pair<Word> BackTwo(size_t back) const {
    return GatherTwo([&](size_t size) { return size - back; });
  }

 private:
  template <size_t>
  friend class Lanes;

  static constexpr bool kIsPair = kWidth > kRegisterLanes;

  FEEDLINE_INLINE auto Half(size_t i) const {
    return Lanes<kWidth / 2>(starts_ + i * kWidth / 2, sizes_ + i * kWidth / 2);
  }

  // Plain loads, since the gather instructions are slower on AMD and on patched Intel processors.
  template <typename T, typename Offset>
  FEEDLINE_INLINE Word Gather(Offset offset) const {
    if constexpr (kIsPair) {
      return {Half(0).template Gather<T>(offset), Half(1).template Gather<T>(offset)};
#if defined(FEEDLINE_HAS_AVX2)
    } else if constexpr (kWidth > 1 && sizeof(T) == 1) {
      return LoadBytes([&](size_t i) { return starts_[i] + offset(sizes_[i]); });
#endif
    } else {
      return Gather<T>(offset, std::make_index_sequence<kWidth>());
    }
  }
  template <typename T, typename Offset, size_t... kLanes>
  FEEDLINE_INLINE Word Gather(Offset offset, std::index_sequence<kLanes...>) const {
    return Word{Load<T>(starts_[kLanes] + offset(sizes_[kLanes]))...};
  }

  template <typename Offset>
  FEEDLINE_INLINE Pair<Word> GatherTwo(Offset offset) const {
    if constexpr (kIsPair) {
      const auto a = Half(0).GatherTwo(offset), b = Half(1).GatherTwo(offset);
      return {{a.first, b.first}, {a.second, b.second}};
#if defined(FEEDLINE_HAS_AVX2)
    } else if constexpr (kWidth > 1) {
      return LoadAdjacent([&](size_t i) { return starts_[i] + offset(sizes_[i]); });
#endif
    } else {
      return {Gather<uint64_t>(offset),
              Gather<uint64_t>([&](size_t size) { return offset(size) + 8; })};
    }
  }

  const char* const* starts_;
  const uint64_t* sizes_;
};

template <typename Word>
FEEDLINE_INLINE void StoreLanes(const Word& word, uint64_t* out) {
  std::memcpy(out, &word, sizeof word);
}
template <typename T>
FEEDLINE_INLINE void StoreLanes(const Pair<T>& word, uint64_t* out) {
  StoreLanes(word.first, out);
  StoreLanes(word.second, out + sizeof(T) / 8);
}

template <typename Word>
FEEDLINE_INLINE uint64_t LaneOf(const Word& word, size_t i) {
  uint64_t lanes[sizeof word / 8];
  StoreLanes(word, lanes);
  return lanes[i];
}

template <typename Word>
FEEDLINE_INLINE Word ShiftMix(const Word& word) {
  return word ^ word >> 47;
}

// All lanes must take the same path through a hash, so strings are sorted into groups by size.
// Every hash starts with these three groups, and numbers its own from kEightOrMore.
enum : size_t { kEmpty, kOneToThree, kFourToSeven, kEightOrMore };

constexpr size_t ShortGroup(size_t size) { return (size >= 1) + (size >= 4) + (size >= 8); }

}  // namespace
}  // namespace feedline::hashing

#endif  // FEEDLINE_HASHING_KERNELS_LANES_H_
