// The body of Kernels, for any number of lanes.
//
// Each block_<instruction set>.cc includes block.h, switches its instructions on, and then includes
// this. So all that is compiled with them is in an unnamed namespace, and the linker cannot pick it
// for a processor that lacks them.

#ifndef FEEDLINE_HASHING_KERNELS_BLOCK_KERNEL_H_
#define FEEDLINE_HASHING_KERNELS_BLOCK_KERNEL_H_

#include "hashing/kernels/block.h"
#include "hashing/kernels/fingerprint.h"
#include "hashing/kernels/lanes.h"
#include "hashing/kernels/word_hashes.h"

namespace feedline::hashing {
namespace {

constexpr size_t kBytesAhead = 4096;

// Hashes strings that are all of one group.
template <size_t kWidth, typename Function>
void HashGroup(const Function& function, size_t group, Block& block, uint64_t* out) {
  const size_t count = block.count;
  if (!count) return;
  if (group == Function::kLong && count < kWidth) {
    if constexpr (kWidth > 1) HashGroup<1>(function, group, block, out);
    return;
  }
  for (size_t i = count; i % kWidth; ++i) {
    block.starts[i] = block.starts[count - 1];
    block.sizes[i] = block.sizes[count - 1];
  }
  if (group == Function::kLong) {
    for (size_t i = 0; i < count; i += kWidth) {
      function.Long(Lanes<kWidth>(block.starts + i, block.sizes + i), out + i);
    }
    return;
  }
  // Strings mostly lie one after the other, and the processor's own look-ahead ends with each page.
  const size_t lines = (kWidth * block.sizes[0] + 63) / 64;
  function.ForGroup(group, [&](auto hash) FEEDLINE_LAMBDA {
    for (size_t i = 0; i < count; i += kWidth) {
      if (kWidth > 1 && lines) {
        for (size_t line = 0; line < lines; ++line)
          __builtin_prefetch(block.starts[i] + kBytesAhead + 64 * line);
      }
      const auto hashes = hash(Lanes<kWidth>(block.starts + i, block.sizes + i));
      std::memcpy(out + i, &hashes, sizeof hashes);
    }
  });
}

template <typename Function>
constexpr auto kGroupBySize = [] {
  std::array<uint8_t, Function::kLongSize + 1> table{};
  for (size_t i = 0; i < table.size(); ++i) table[i] = Function::Group(i);
  return table;
}();

// Lists the rows of a block that belong to each group. An instruction set may bring a faster way.
template <typename Function>
class ScalarSorter {
 public:
  explicit ScalarSorter(const Block& block) {
    for (size_t i = 0; i < block.count; ++i) {
      __builtin_prefetch(block.starts[i]);  // The processor cannot foresee the sorted order.
      const size_t group =
          kGroupBySize<Function>[std::min<uint64_t>(block.sizes[i], Function::kLongSize)];
      rows_[group][counts_[group]++] = i;
    }
  }

  // Returns the rows, which stay valid until the next call, and their number.
  std::pair<const uint32_t*, size_t> Rows(size_t group) { return {rows_[group], counts_[group]}; }

 private:
  uint32_t rows_[Function::kGroups][Block::kCapacity];
  size_t counts_[Function::kGroups] = {};
};

// Sorting by group costs less than the mispredicted branches that it saves, even with one lane.
template <size_t kWidth, template <typename> class Sorter, typename Function>
void HashAll(const Function& function, Block& block, uint64_t* out) {
  uint64_t shortest = Function::kLongSize, longest = 0;
  for (size_t i = 0, count = block.count; i < count; ++i) {
    shortest = block.sizes[i] < shortest ? block.sizes[i] : shortest;
    longest = block.sizes[i] > longest ? block.sizes[i] : longest;
  }
  const size_t first = kGroupBySize<Function>[shortest];
  const size_t last = kGroupBySize<Function>[std::min<uint64_t>(longest, Function::kLongSize)];
  if (first == last) return HashGroup<kWidth>(function, first, block, out);

  Sorter<Function> sorter(block);
  Block sorted;
  alignas(64) uint64_t hashes[Block::kPadded];
  for (size_t group = first; group <= last; ++group) {
    const auto [rows, count] = sorter.Rows(group);
    sorted.count = count;
    FEEDLINE_SCALAR_LOOP
    for (size_t i = 0; i < count; ++i) {
      const size_t row = rows[i];
      sorted.starts[i] = block.starts[row];
      sorted.sizes[i] = block.sizes[row];
    }
    HashGroup<kWidth>(function, group, sorted, hashes);
    FEEDLINE_SCALAR_LOOP
    for (size_t i = 0; i < count; ++i) out[rows[i]] = hashes[i];
  }
}

// Hashes that multiply need 64-bit products in their lanes, and SipHash only sums and rotations.
template <size_t kMultiplyingLanes, size_t kSipLanes, template <typename> class Sorter>
void HashBlock(const Hash& hash, Block& block, uint64_t* out) {
  switch (hash.algorithm) {
    case Algorithm::kFingerprint:
      return HashAll<kMultiplyingLanes, Sorter>(Fingerprint(), block, out);
    case Algorithm::kMurmur:
      return HashAll<kMultiplyingLanes, Sorter>(WordHash(MurmurSteps()), block, out);
    case Algorithm::kSip:
      return HashAll<kSipLanes, Sorter>(WordHash(SipSteps{hash.key}), block, out);
  }
}

template <typename Offset>
bool FromOffsets(const Offset* __restrict bounds, Bytes data, Block& block) {
  using Unsigned = std::make_unsigned_t<Offset>;
  const size_t count = block.count;
  Offset negative = bounds[0];
  for (size_t i = 0; i < count; ++i) {
    const Unsigned size = Unsigned(bounds[i + 1]) - Unsigned(bounds[i]);
    negative |= Offset(size) | bounds[i + 1];
    block.starts[i] = data.data() + Unsigned(bounds[i]);
    block.sizes[i] = size;
  }
  return negative >= 0 && size_t(bounds[count]) <= data.size();
}

template <typename Word>
FEEDLINE_INLINE Word HighProduct(const Word& a, uint64_t b) {
  if constexpr (sizeof a == 8) {
    return static_cast<unsigned __int128>(a) * b >> 64;
  } else {
    constexpr uint64_t kLow = UINT32_MAX;
    const Word b_low = (Word{} + b) & kLow, b_high = (Word{} + b) >> 32;
    const Word middle = (a >> 32) * b_low + ((a & kLow) * b_low >> 32);
    return (a >> 32) * b_high + (middle >> 32) + (((a & kLow) * b_high + (middle & kLow)) >> 32);
  }
}

template <size_t kWidth>
void Reduce(const Buckets& given, const uint64_t* hashes, size_t count, uint64_t* out) {
  using Word = typename WordOf<kWidth>::Type;
  const Buckets buckets = given;
  size_t i = 0;
  FEEDLINE_SCALAR_LOOP
  for (; i + kWidth <= count; i += kWidth) {
    Word word;
    std::memcpy(&word, hashes + i, sizeof word);
    // The quotient is right or one too small. In the first case, `less` wraps around.
    word -= HighProduct(word, buckets.reciprocal) * buckets.divisor;
    const Word less = word - buckets.divisor;
    word = (less < word ? less : word) + buckets.first;
    std::memcpy(out + i, &word, sizeof word);
  }
  if constexpr (kWidth > 1) Reduce<1>(buckets, hashes + i, count - i, out + i);
}

template <size_t kMultiplyingLanes, size_t kSipLanes,
          template <typename> class Sorter = ScalarSorter>
constexpr Kernels kKernels = {HashBlock<kMultiplyingLanes, kSipLanes, Sorter>,
                              Reduce<kMultiplyingLanes>, FromOffsets<int32_t>,
                              FromOffsets<int64_t>};

}  // namespace
}  // namespace feedline::hashing

#endif  // FEEDLINE_HASHING_KERNELS_BLOCK_KERNEL_H_
