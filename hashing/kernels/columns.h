// The memory layouts of string columns. Each fills a Block with `count` of them from `first`, and
// returns false if one is not a valid string. Any number of threads may fill blocks at once.
// `scratch` holds any text that had to be encoded or formatted, until the next call.

#ifndef FEEDLINE_HASHING_KERNELS_COLUMNS_H_
#define FEEDLINE_HASHING_KERNELS_COLUMNS_H_

#include "core/buffer.h"
#include "hashing/kernels/block.h"

namespace feedline::hashing {

// Appends code points as UTF-8, and returns false for a surrogate or a value beyond Unicode.
template <typename Unit>
bool AppendUtf8(const char* units, size_t count, Buffer& scratch) {
  char* out = scratch.Extend<char>(4 * count);
  for (size_t i = 0; i < count; ++i) {
    const uint32_t point = Load<Unit>(units + i * sizeof(Unit));
    if (FEEDLINE_LIKELY(point < 0x80)) {
      *out++ = char(point);
      continue;
    }
    if (point - 0xD800 < 0x800 || point > 0x10FFFF) return false;
    int following = 1 + (point >= 0x800) + (point >= 0x10000);
    *out++ = char(0xFF80 >> following | point >> 6 * following);
    while (following--) *out++ = char(0x80 | (point >> 6 * following & 0x3F));
  }
  scratch.Truncate(out - scratch.data());
  return true;
}

// Points the strings whose start is null at their text, which is concatenated in `scratch`.
inline void PointIntoScratch(Block& block, const Buffer& scratch) {
  const char* next = scratch.data();
  for (size_t i = 0; i < block.count; ++i) {
    if (block.starts[i]) continue;
    block.starts[i] = next;
    next += block.sizes[i];
  }
}

// Returns the size of NumPy's fixed-width string, without the zeros that pad it.
FEEDLINE_INLINE size_t Unpadded(const char* item, size_t width) {
  for (; width >= 8; width -= 8) {
    if (const auto word = Load<uint64_t>(item + width - 8))
      return width - __builtin_clzll(word) / 8;
  }
  while (width && !item[width - 1]) --width;
  return width;
}

// Items at a fixed distance from each other.
struct Strided {
  const char* base;
  ptrdiff_t stride;

  const char* operator[](size_t i) const { return base + ptrdiff_t(i) * stride; }
};

// NumPy's `S`.
struct PaddedBytes {
  Strided items;
  size_t width;

  bool Fill(size_t first, Block& block, Buffer&) const {
    const PaddedBytes self = *this;
    for (size_t i = 0, count = block.count; i < count; ++i) {
      block.starts[i] = self.items[first + i];
      block.sizes[i] = Unpadded(self.items[first + i], self.width);
    }
    return true;
  }
};

// NumPy's `U`, in this machine's byte order.
struct PaddedUnicode {
  Strided items;
  size_t width;  // In bytes.

  bool Fill(size_t first, Block& block, Buffer& scratch) const {
    for (size_t i = 0; i < block.count; ++i) {
      const char* item = items[first + i];
      const size_t before = scratch.size();
      if (!AppendUtf8<uint32_t>(item, (Unpadded(item, width) + 3) / 4, scratch)) return false;
      block.starts[i] = nullptr;
      block.sizes[i] = scratch.size() - before;
    }
    PointIntoScratch(block, scratch);
    return true;
  }
};

// The three decimal digits of each number below 1,000, one in each byte, in reading order.
inline constexpr auto kThreeDigits = [] {
  std::array<uint32_t, 1000> table{};
  for (uint32_t i = 0; i < table.size(); ++i) table[i] = i / 100 | i / 10 % 10 << 8 | i % 10 << 16;
  return table;
}();

// The same for a number below 10**8.
FEEDLINE_INLINE uint64_t EightDigits(uint32_t number) {
  const uint32_t millions = number / 1'000'000, thousands = number / 1000;
  return kThreeDigits[millions] >> 8 | uint64_t{kThreeDigits[thousands - 1000 * millions]} << 16 |
         uint64_t{kThreeDigits[number - 1000 * thousands]} << 40;
}

// Integers, which hash as their decimal text. GCC's std::to_chars is much slower than this.
template <typename Integer>
struct Decimals {
  static constexpr size_t kRoom = 24;  // Three words hold twenty digits and a sign.

  Strided items;

  bool Fill(size_t first, Block& block, Buffer& scratch) const {
    constexpr uint64_t kBase = 100'000'000, kZeros = 0x3030303030303030;
    const Strided values = items;
    char* end = scratch.Extend<char>(kRoom * block.count);
    for (size_t i = 0, count = block.count; i < count; ++i) {
      const auto value = Load<Integer>(values[first + i]);
      const bool negative = std::is_signed_v<Integer> && int64_t(value) < 0;
      uint64_t rest = negative ? -uint64_t(value) : value;
      // The text is written backwards from the end of its room, eight digits at a time.
      end += kRoom;
      char* start = end - 8;
      for (; rest >= kBase; rest /= kBase, start -= 8) {
        Store(start, EightDigits(rest % kBase) | kZeros);
      }
      const uint64_t leading = rest < 1000 ? uint64_t{kThreeDigits[rest]} << 40 : EightDigits(rest);
      Store(start, leading | kZeros);
      start += __builtin_ctzll(leading | uint64_t{1} << 56) / 8;  // Skips zeros, but not the last.
      if (negative) *--start = '-';
      block.starts[i] = start;
      block.sizes[i] = end - start;
    }
    return true;
  }
};

// Arrow's string and binary arrays, and their large forms.
template <typename Offset>
struct ArrowOffsets {
  const Offset* offsets;
  Bytes data;

  bool Fill(size_t first, Block& block, Buffer&) const {
    if constexpr (sizeof(Offset) == 4) {
      return ChosenKernels().from_offsets(offsets + first, data, block);
    } else {
      return ChosenKernels().from_large_offsets(offsets + first, data, block);
    }
  }
};

// Arrow's string views, as Polars has them: a short string is stored inside its view.
struct ArrowViews {
  static constexpr size_t kViewSize = 16, kLongestInline = 12;

  const char* views;
  const Bytes* buffers;
  size_t buffer_count;

  bool Fill(size_t first, Block& block, Buffer&) const {
    for (size_t i = 0; i < block.count; ++i) {
      const char* view = views + kViewSize * (first + i);
      const size_t size = block.sizes[i] = Load<uint32_t>(view);
      block.starts[i] = view + 4;
      if (size <= kLongestInline) continue;
      const size_t buffer = Load<uint32_t>(view + 8), offset = Load<uint32_t>(view + 12);
      if (buffer >= buffer_count || offset + size > buffers[buffer].size()) return false;
      block.starts[i] = buffers[buffer].data() + offset;
    }
    return true;
  }
};

// Arrow's fixed-size binary, in which trailing zeros are part of the string.
struct ArrowFixed {
  Strided items;

  bool Fill(size_t first, Block& block, Buffer&) const {
    for (size_t i = 0; i < block.count; ++i) {
      block.starts[i] = items[first + i];
      block.sizes[i] = items.stride;
    }
    return true;
  }
};

}  // namespace feedline::hashing

#endif  // FEEDLINE_HASHING_KERNELS_COLUMNS_H_
