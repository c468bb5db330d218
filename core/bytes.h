// Views of bytes, and unaligned little-endian access to them.

#ifndef FEEDLINE_CORE_BYTES_H_
#define FEEDLINE_CORE_BYTES_H_

#include <cstdint>
#include <cstring>
#include <string_view>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "feedline is little-endian only");

#define FEEDLINE_INLINE inline __attribute__((always_inline))
#define FEEDLINE_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define FEEDLINE_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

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
