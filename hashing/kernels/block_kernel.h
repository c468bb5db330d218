// The body of Kernels, for any number of lanes.
//
// Each block_<instruction set>.cc includes block.h, enables its instructions, and then includes
// this file. Everything here is in an unnamed namespace, so that the linker cannot substitute one
// instruction set's copy of a function for another's.

#ifndef FEEDLINE_HASHING_KERNELS_BLOCK_KERNEL_H_
#define FEEDLINE_HASHING_KERNELS_BLOCK_KERNEL_H_

#include "hashing/kernels/block.h"
#include "hashing/kernels/fingerprint.h"
#include "hashing/kernels/lanes.h"
#include "hashing/kernels/reduce.h"
#include "hashing/kernels/sorter.h"
#include "hashing/kernels/word_hashes.h"

namespace feedline::hashing {
namespace {

// Prefetches the strings that will be hashed next, assuming that they are adjacent in memory.
// The processor's own prefetcher stops at the end of each page, and cannot follow a sorted order.
class Prefetcher {
 public:
  // If the block is hashed in sorted order, all of it is needed at once, so this fetches the next.
  Prefetcher(const Block& block, size_t lanes, bool sorted) {
    const auto start = uintptr_t(block.starts[0]);
    const size_t span = uintptr_t(block.starts[block.count - 1]) - start;
    const bool worthwhile = block.count == Block::kCapacity && span <= kLargestSpan;
    next_ = start + (sorted ? span : kBytesAhead);
    step_ = worthwhile ? span * lanes / (Block::kCapacity - 1) : 0;
  }

  // Prefetches the bytes of `lanes` more strings.
  FEEDLINE_INLINE void Advance() {
#pragma GCC unroll 1
    for (size_t done = 0; done < step_; done += 64) {
      __builtin_prefetch(reinterpret_cast<const char*>(next_ + done));
    }
    next_ += step_;
  }

 private:
  static constexpr size_t kBytesAhead = 4096, kLargestSpan = 256 * Block::kCapacity;

  uintptr_t next_;
  size_t step_;
};

// Hashes strings that are all of one group.
template <size_t kWidth, typename Function>
void HashGroup(const Function& function, size_t group, Block& block, Prefetcher& prefetcher,
               uint64_t* out) {
  const size_t count = block.count;
  if (!count) return;
  // Too few strings to fill the lanes are hashed faster one at a time.
  const bool in_lanes =
      group == Function::kLong ? Function::kLongInLanes && count >= kWidth : count >= 3;
  if (kWidth > 1 && !in_lanes) return HashGroup<1>(function, group, block, prefetcher, out);
  for (size_t i = count; i % kWidth; ++i) {
    block.starts[i] = block.starts[count - 1];
    block.sizes[i] = block.sizes[count - 1];
  }
  if (group == Function::kLong) {
    constexpr size_t kLanes = Function::kLongInLanes ? kWidth : 1;
    for (size_t i = 0; i < count; i += kLanes) {
      function.Long(Lanes<kLanes>(block.starts + i, block.sizes + i), out + i);
    }
    return;
  }
  Prefetcher local = prefetcher;  // A copy, which can stay in registers.
  function.ForGroup(group, [&](auto hash) FEEDLINE_LAMBDA {
    for (size_t i = 0; i < count; i += kWidth) {
      if (kWidth > 1) local.Advance();
      StoreLanes(hash(Lanes<kWidth>(block.starts + i, block.sizes + i)), out + i);
    }
  });
  prefetcher = local;
}

// Sorting by group costs less than the mispredicted branches that it saves, even with one lane.
template <size_t kWidth, typename Function>
void HashAll(const Function& function, Block& block, uint64_t* out) {
  const auto [shortest, longest] = SizeBounds(block);
  const size_t first = GroupOf<Function>(shortest), last = GroupOf<Function>(longest);
  Prefetcher prefetcher(block, kWidth, /*sorted=*/first != last);
  if (first == last) return HashGroup<kWidth>(function, first, block, prefetcher, out);

  Sorter<Function> sorter(block);
  Block sorted;
  alignas(64) uint64_t hashes[Block::kPadded];
  for (size_t group = first; group <= last; ++group) {
    const auto [rows, count] = sorter.Rows(group);
    sorted.count = count;
    FEEDLINE_SCALAR_LOOP
#pragma GCC unroll 4
    for (size_t i = 0; i < count; ++i) {
      const size_t row = rows[i];
      sorted.starts[i] = block.starts[row];
      sorted.sizes[i] = block.sizes[row];
    }
    HashGroup<kWidth>(function, group, sorted, prefetcher, hashes);
    FEEDLINE_SCALAR_LOOP
#pragma GCC unroll 4
    for (size_t i = 0; i < count; ++i) out[rows[i]] = hashes[i];
  }
}

// SipHash has its own width, since it needs no 64-bit products, which NEON lacks.
template <size_t kMultiplyingLanes, size_t kSipLanes>
void HashBlock(const Hash& hash, Block& block, uint64_t* out) {
  switch (hash.algorithm) {
    case Algorithm::kFingerprint:
      return HashAll<kMultiplyingLanes>(Fingerprint(), block, out);
    case Algorithm::kMurmur:
      return HashAll<kMultiplyingLanes>(WordHash(MurmurSteps()), block, out);
    case Algorithm::kSip:
      return HashAll<kSipLanes>(WordHash(SipSteps{{hash.key[0], hash.key[1]}}), block, out);
  }
}

template <typename Offset>
bool FromOffsets(const Offset* __restrict bounds, Bytes data, Block& block) {
  using Unsigned = std::make_unsigned_t<Offset>;
  const size_t count = block.count;
  for (size_t i = 0; i < count; i += 64 / sizeof(Offset)) __builtin_prefetch(bounds + count + i);
  Offset negative = bounds[0];
  for (size_t i = 0; i < count; ++i) {
    const Unsigned size = Unsigned(bounds[i + 1]) - Unsigned(bounds[i]);
    negative |= Offset(size) | bounds[i + 1];
    block.starts[i] = data.data() + Unsigned(bounds[i]);
    block.sizes[i] = size;
  }
  return negative >= 0 && size_t(bounds[count]) <= data.size();
}

template <size_t kMultiplyingLanes, size_t kSipLanes>
constexpr Kernels kKernels = {HashBlock<kMultiplyingLanes, kSipLanes>, Reduce, FromOffsets<int32_t>,
                              FromOffsets<int64_t>};

}  // namespace
}  // namespace feedline::hashing

#endif  // FEEDLINE_HASHING_KERNELS_BLOCK_KERNEL_H_
