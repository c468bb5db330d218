// Views of bytes, and unaligned little-endian access to them.

#ifndef FEEDLINE_CORE_BYTES_H_
#define FEEDLINE_CORE_BYTES_H_

#include <cstdint>
#include <cstring>
#include <string_view>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "feedline is little-endian only");

#define FEEDLINE_INLINE inline __attribute__((always_inline))
#define FEEDLINE_LAMBDA __attribute__((always_inline))
#define FEEDLINE_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define FEEDLINE_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

// FEEDLINE_BEGIN_TARGET compiles the functions up to FEEDLINE_END_TARGET with more instructions.
// FEEDLINE_SCALAR_LOOP stops Clang from vectorizing the next loop, for loops where that is slower.
#define FEEDLINE_PRAGMA(text) _Pragma(#text)
#if defined(__clang__)
#define FEEDLINE_BEGIN_TARGET(features) \
  FEEDLINE_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define FEEDLINE_END_TARGET FEEDLINE_PRAGMA(clang attribute pop)
#define FEEDLINE_SCALAR_LOOP FEEDLINE_PRAGMA(clang loop vectorize(disable))
// Clang would unroll a short loop before it could vectorize it.
#define FEEDLINE_VECTOR_LOOP FEEDLINE_PRAGMA(clang loop unroll(disable))
#else
#define FEEDLINE_BEGIN_TARGET(features) \
  FEEDLINE_PRAGMA(GCC push_options) FEEDLINE_PRAGMA(GCC target(features))
#define FEEDLINE_END_TARGET FEEDLINE_PRAGMA(GCC pop_options)
#define FEEDLINE_SCALAR_LOOP
#define FEEDLINE_VECTOR_LOOP
#endif

// In these versions of Clang, the width of the registers is a feature of its own.
#if __clang_major__ >= 18 && __clang_major__ <= 21
#define FEEDLINE_BEGIN_AVX512_WITH(more) \
  FEEDLINE_BEGIN_TARGET("avx2,bmi2,popcnt,avx512f,avx512dq,avx512bw,avx512vl,evex512" more)
#else
#define FEEDLINE_BEGIN_AVX512_WITH(more) \
  FEEDLINE_BEGIN_TARGET("avx2,bmi2,popcnt,avx512f,avx512dq,avx512bw,avx512vl" more)
#endif
#define FEEDLINE_BEGIN_AVX512 FEEDLINE_BEGIN_AVX512_WITH("")

namespace feedline {

using Bytes = std::string_view;

template <typename T>
FEEDLINE_INLINE T Load(const char* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
FEEDLINE_INLINE void Store(char* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

// Compares two strings. Up to 16 bytes it avoids memcmp, whose call costs more than the comparison.
FEEDLINE_INLINE bool SameShort(Bytes a, Bytes b) {
  const size_t size = a.size();
  if (size != b.size()) return false;
  const auto same_ends = [&](auto word) {
    using Word = decltype(word);
    const size_t last = size - sizeof word;
    return Load<Word>(a.data()) == Load<Word>(b.data()) &&
           Load<Word>(a.data() + last) == Load<Word>(b.data() + last);
  };
  if (size > 16 || size == 0) return a == b;
  if (size >= 8) return same_ends(uint64_t{});
  if (size >= 4) return same_ends(uint32_t{});
  return size >= 2 ? same_ends(uint16_t{}) : a[0] == b[0];
}

// A memcpy that makes no call for up to 16 bytes.
FEEDLINE_INLINE void CopyShort(Bytes from, char* to) {
  const size_t size = from.size();
  const auto copy_ends = [&](auto word) {
    using Word = decltype(word);
    Store(to, Load<Word>(from.data()));
    Store(to + size - sizeof word, Load<Word>(from.data() + size - sizeof word));
  };
  if (size > 16) return void(std::memcpy(to, from.data(), size));
  if (size >= 8) return copy_ends(uint64_t{});
  if (size >= 4) return copy_ends(uint32_t{});
  for (size_t i = 0; i < size; ++i) to[i] = from[i];
}

// Returns the bytes past the last whole word of eight, padded with zeros. It reads only `bytes`.
FEEDLINE_INLINE uint64_t LoadTail(Bytes bytes) {
  const char* const p = bytes.data();
  const size_t size = bytes.size();
  if (size >= 8) return Load<uint64_t>(p + size - 8) >> 1 >> (63 - 8 * (size % 8));
  if (size >= 4)
    return Load<uint32_t>(p) | uint64_t{Load<uint32_t>(p + size - 4)} << 8 * (size - 4);
  if (size == 0) return 0;
  const auto byte = [p](size_t i) { return uint64_t{uint8_t(p[i])} << 8 * i; };
  return byte(0) | byte(size / 2) | byte(size - 1);
}

}  // namespace feedline

#endif  // FEEDLINE_CORE_BYTES_H_
