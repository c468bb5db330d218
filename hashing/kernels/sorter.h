// Sorts the strings of a block into a hash's groups. See lanes.h.

#ifndef FEEDLINE_HASHING_KERNELS_SORTER_H_
#define FEEDLINE_HASHING_KERNELS_SORTER_H_

#include "hashing/kernels/block.h"
#include "hashing/kernels/registers.h"

namespace feedline::hashing {
namespace {

template <typename Function>
constexpr auto kGroupBySize = [] {
  std::array<uint8_t, Function::kLongSize + 1> table{};
  for (size_t i = 0; i < table.size(); ++i) table[i] = Function::Group(i);
  return table;
}();

template <typename Function>
FEEDLINE_INLINE size_t GroupOf(uint64_t size) {
  return kGroupBySize<Function>[Least<uint64_t>(size, Function::kLongSize)];
}

// Returns a lower and an upper bound of the sizes in a block.
FEEDLINE_INLINE Pair<uint64_t> SizeBounds(const Block& block) {
  uint64_t shortest = UINT64_MAX, longest = 0;
  size_t i = 0;
#if defined(FEEDLINE_HAS_AVX2)
  // AVX2 has a minimum and a maximum only for 32 bits, so each half of the sizes is bounded apart.
  Halves least = ~Halves{}, greatest = {};
#pragma GCC unroll 4
  for (; i + kRegisterLanes <= block.count; i += kRegisterLanes) {
    Halves sizes;
    std::memcpy(&sizes, block.sizes + i, sizeof sizes);
    least = Least(least, sizes);
    greatest = Greatest(greatest, sizes);
  }
  for (size_t lane = 0; lane < kRegisterLanes; ++lane) {
    shortest = Least<uint64_t>(shortest, Register(least)[lane]);
    longest = Greatest<uint64_t>(longest, Register(greatest)[lane]);
  }
  FEEDLINE_SCALAR_LOOP
#endif
  for (; i < block.count; ++i) {
    shortest = Least(shortest, block.sizes[i]);
    longest = Greatest(longest, block.sizes[i]);
  }
  return {shortest, longest};
}

#if defined(FEEDLINE_HAS_AVX512)
using Row = uint32_t;  // The narrowest type that can be compressed.
#else
using Row = uint16_t;
#endif

// The rows of a block that are in one group.
struct GroupRows {
  const Row* rows;
  size_t count;
};

#if defined(FEEDLINE_HAS_AVX2)

// The smallest size in each group, and then a size that is beyond the last group.
template <typename Function>
constexpr auto kGroupStarts = [] {
  std::array<uint8_t, Function::kGroups + 1> starts{};
  for (size_t size = 0; size <= Function::kLongSize; ++size) {
    starts[Function::Group(size) + 1] = size + 1;
  }
  return starts;
}();

// For each value of a byte, the positions of its set bits.
[[maybe_unused]] alignas(16) constexpr auto kSetBits = [] {
  std::array<std::array<uint16_t, 8>, 256> table{};
  for (size_t bits = 0; bits < table.size(); ++bits) {
    for (size_t bit = 0, found = 0; bit < 8; ++bit) {
      if (bits >> bit & 1) table[bits][found++] = bit;
    }
  }
  return table;
}();

// Finds the rows of a group by comparing sixteen sizes at a time.
template <typename Function>
class Sorter {
 public:
  explicit Sorter(const Block& block) : count_(block.count) {
    for (size_t i = 0, count = count_; i < count; ++i) {
      sizes_[i] = Least<int64_t>(block.sizes[i], Function::kLongSize);
    }
    std::memset(sizes_ + count_, kGroupStarts<Function>.back(), 16);
  }

  // The result is valid until the next call.
  GroupRows Rows(size_t group) {
    // Sizes are shifted so that the group starts at INT8_MIN, and one signed comparison finds it.
    const int start = kGroupStarts<Function>[group], end = kGroupStarts<Function>[group + 1];
    const __m128i shift = _mm_set1_epi8(INT8_MIN - start);
    const __m128i limit = _mm_set1_epi8(INT8_MIN + end - start);
    size_t found = 0;
    const auto append = [&](const auto& rows, unsigned chosen) FEEDLINE_LAMBDA {
      std::memcpy(rows_ + found, &rows, sizeof rows);
      found += __builtin_popcount(chosen);
    };
#if defined(FEEDLINE_HAS_AVX512)
    Halves rows = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
#else
    __m128i first = {};
#endif
    for (size_t i = 0, count = count_; i < count; i += 16) {
      const __m128i shifted = _mm_add_epi8(Load<__m128i>(sizes_ + i), shift);
#if defined(FEEDLINE_HAS_AVX512)
      const __mmask16 chosen = _mm_cmpgt_epi8_mask(limit, shifted);
      // Compressing straight into memory is very slow on AMD.
      append(_mm512_mask_compress_epi32(__m512i(rows), chosen, __m512i(rows)), chosen);
      rows += 16;
#else
      const unsigned chosen = _mm_movemask_epi8(_mm_cmpgt_epi8(limit, shifted));
      for (const unsigned bits : {chosen & 0xFF, chosen >> 8}) {
        const auto* const positions = reinterpret_cast<const __m128i*>(&kSetBits[bits]);
        append(_mm_add_epi16(first, *positions), bits);
        first = _mm_add_epi16(first, _mm_set1_epi16(8));
      }
#endif
    }
    return {rows_, found};
  }

 private:
  const size_t count_;
  char sizes_[Block::kPadded];  // Limited to kLongSize.
  Row rows_[Block::kPadded];
};

#else

// Appends each row to the list of its group.
template <typename Function>
class Sorter {
 public:
  explicit Sorter(const Block& block) {
    for (size_t i = 0; i < block.count; ++i) {
      __builtin_prefetch(block.starts[i]);  // The processor cannot predict the sorted order.
      const size_t group = GroupOf<Function>(block.sizes[i]);
      rows_[group][counts_[group]++] = i;
    }
  }

  GroupRows Rows(size_t group) { return {rows_[group], counts_[group]}; }

 private:
  Row rows_[Function::kGroups][Block::kCapacity];
  size_t counts_[Function::kGroups] = {};
};

#endif

}  // namespace
}  // namespace feedline::hashing

#endif  // FEEDLINE_HASHING_KERNELS_SORTER_H_
