// The body of Kernels, for any number of lanes.
//
// Each block_<instruction set>.cc includes block.h, switches its instructions on, and then includes
// this. So all that is compiled with them is in an unnamed namespace, and the linker cannot pick it
// for a processor that lacks them.

#ifndef FEEDLINE_HASHING_BLOCK_KERNEL_H_
#define FEEDLINE_HASHING_BLOCK_KERNEL_H_

#include "hashing/block.h"
#include "hashing/fingerprint.h"
#include "hashing/lanes.h"
#include "hashing/word_hashes.h"

namespace feedline::hashing {
namespace {

// Hashes strings that are all of one group.
template <size_t kWidth, typename Function>
void HashGroup(const Function& function, size_t group, Block& block, uint64_t* out) {
  const size_t count = block.count;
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
  function.ForGroup(group, [&](auto hash) FEEDLINE_LAMBDA {
    for (size_t i = 0; i < count; i += kWidth) {
      const auto hashes = hash(Lanes<kWidth>(block.starts + i, block.sizes + i));
      std::memcpy(out + i, &hashes, sizeof hashes);
    }
  });
}

template <typename Function>
size_t GroupOf(uint64_t size) {
  static constexpr auto kTable = [] {
    std::array<uint8_t, Function::kLongSize + 1> table{};
    for (size_t i = 0; i < table.size(); ++i) table[i] = Function::Group(i);
    return table;
  }();
  return kTable[size < Function::kLongSize ? size : Function::kLongSize];
}

// Sorting by group costs less than the mispredicted branches that it saves, even with one lane.
template <size_t kWidth, typename Function>
void HashAll(const Function& function, Block& block, uint64_t* out) {
  const size_t count = block.count;
  if (!count) return;
  uint64_t shortest = UINT64_MAX, longest = 0;
  for (size_t i = 0; i < count; ++i) {
    shortest = block.sizes[i] < shortest ? block.sizes[i] : shortest;
    longest = block.sizes[i] > longest ? block.sizes[i] : longest;
  }
  const size_t first = GroupOf<Function>(shortest), last = GroupOf<Function>(longest);
  if (first == last) return HashGroup<kWidth>(function, first, block, out);

  uint16_t members[Function::kGroups][Block::kCapacity];
  size_t counts[Function::kGroups] = {};
  for (size_t i = 0; i < count; ++i) {
    const size_t group = GroupOf<Function>(block.sizes[i]);
    members[group][counts[group]++] = i;
  }
  Block sorted;
  alignas(64) uint64_t hashes[Block::kPadded];
  for (size_t group = first; group <= last; ++group) {
    const size_t size = sorted.count = counts[group];
    const uint16_t* const rows = members[group];
    FEEDLINE_SCALAR_LOOP
    for (size_t i = 0; i < size; ++i) {
      sorted.starts[i] = block.starts[rows[i]];
      sorted.sizes[i] = block.sizes[rows[i]];
    }
    HashGroup<kWidth>(function, group, sorted, hashes);
    FEEDLINE_SCALAR_LOOP
    for (size_t i = 0; i < size; ++i) out[rows[i]] = hashes[i];
  }
}

// Hashes that multiply need 64-bit products in their lanes, and SipHash only sums and rotations.
template <size_t kMultiplyingLanes, size_t kSipLanes>
void HashBlock(const Hash& hash, Block& block, uint64_t* out) {
  switch (hash.algorithm) {
    case Algorithm::kFingerprint:
      return HashAll<kMultiplyingLanes>(Fingerprint(), block, out);
    case Algorithm::kMurmur:
      return HashAll<kMultiplyingLanes>(WordHash(MurmurSteps()), block, out);
    case Algorithm::kSip:
      return HashAll<kSipLanes>(WordHash(SipSteps{hash.key}), block, out);
  }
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

template <size_t kMultiplyingLanes, size_t kSipLanes>
constexpr Kernels kKernels = {HashBlock<kMultiplyingLanes, kSipLanes>, Reduce<kMultiplyingLanes>};

}  // namespace
}  // namespace feedline::hashing

#endif  // FEEDLINE_HASHING_BLOCK_KERNEL_H_
