// Finds where each block begins, without decoding its values.
//
// A Huffman decoder that starts at a wrong place soon falls into step with the true one. So the
// bits are divided among lanes, and all but the first start at a guess. The true chain of blocks is
// then followed, one at a time, until it meets a lane's chain at the same bit and at the same block
// of a unit. From there on that lane was right. If they never meet, that costs only time.

#ifndef FEEDLINE_IMAGES_KERNELS_JPEG_SCANNER_H_
#define FEEDLINE_IMAGES_KERNELS_JPEG_SCANNER_H_

#include "images/kernels/jpeg/bits.h"
#include "images/kernels/jpeg/tables.h"

namespace feedline::images::jpeg {
namespace {

// The places of the set bits of each byte.
struct SetBits {
  uint8_t places[256][8] = {};
  constexpr SetBits() {
    for (int byte = 0; byte < 256; ++byte) {
      for (int bit = 0, n = 0; bit < 8; ++bit) {
        if (byte >> bit & 1) places[byte][n++] = bit;
      }
    }
  }
};

class Scanner {
 public:
  static constexpr int kMostUnits = 8192;  // For one call of `Find`.

  explicit Scanner(const Tables& tables) : tables_(tables) {}

  void Open(const Header& header, const char* bits) {
    bits_ = bits;
    if (blocks_ == header.blocks()) return;
    blocks_ = header.blocks(), luma_blocks_ = header.luma_blocks();
    for (int node = 0; node < 128 * blocks_; ++node) {
      const bool ended = node & 64;
      const int block = (node / 128 + ended) % blocks_, k = ended ? 0 : node % 128;
      fixes_[node] = 128 * block + k - node;
      skips_[node] = tables_.skips[TableAt(block >= luma_blocks_, k)];
    }
  }

  // Returns the first bit of each block of so many `units`, and then the bit after them. They are
  // the first of `all` the units between the bits `from` and `end`. Returns null if those run out.
  const uint32_t* Find(uint32_t from, uint32_t end, int units, int all) {
    const size_t wanted = units * blocks_;
    starts_[0] = from, last_ = block_ = 0;
    while (last_ < wanted && starts_[last_] <= end) {
      // As if the remaining blocks were all of one size.
      const uint64_t guess = uint64_t(end - starts_[last_]) * (wanted - last_);
      const uint64_t remaining = size_t(all) * blocks_ - last_;
      if (guess < remaining * kLanes * kLeastShare) {
        PassBlock();
        continue;
      }
      const int first_block = block_;
      Race(std::min<uint64_t>(guess / remaining / kLanes, kMostShare));
      for (int lane = 0; lane < kLanes; ++lane) Join(lane, first_block, wanted);
    }
    return starts_[last_] <= end ? starts_ : nullptr;
  }

 private:
  static constexpr int kLanes = 6;
  static constexpr int kLogged = 96;  // The steps between two looks at the lanes.
  static constexpr uint32_t kLeastShare = 2048, kMostShare = 1 << 17;  // A lane's bits.
  static_assert(kLogged % kSteps == 0 && kLogged % 16 == 0);
  // A lane overruns by `kLogged` steps, and `Join` by a block. A symbol has at most 32 bits.
  static_assert((kLogged + 64) * 4 + 8 <= kPadding);

  // Follows the true chain over one block.
  FEEDLINE_INLINE void PassBlock() {
    const bool chroma = block_ >= luma_blocks_;
    uint32_t place = starts_[last_], k = 0;
    uint64_t bits = Peek(bits_, place);
    const auto step = [&](int table) FEEDLINE_LAMBDA {
      // The look-up has enough of the old bits, and does not wait for this load.
      const uint64_t fresh = Peek(bits_, place);
      const uint32_t skip = tables_.skips[table][bits >> (64 - kSkipBits)];
      if (FEEDLINE_LIKELY(skip)) {
        k += skip % 128, place += skip >> kLengthAt, bits = fresh << (skip >> kLengthAt);
      } else {
        const Symbol symbol = tables_.Find(chroma, k, fresh);
        k += symbol.advance, bits = Peek(bits_, place += symbol.bits());
      }
    };
    step(TableAt(chroma, 0));
    while (k < kTail) step(TableAt(chroma, 1));
    while (k < 64) step(TableAt(chroma, kTail));
    starts_[++last_] = place;
    if (++block_ == blocks_) block_ = 0;
  }

  // Follows the true chain until it meets the lane's, and then takes the rest of that. The lane
  // took its first block for `block` of a unit.
  void Join(int lane, int block, size_t wanted) {
    for (const uint32_t *found = found_[lane], *end = ends_[lane]; found < end && last_ < wanted;) {
      if (*found < starts_[last_]) {
        ++found;
        if (++block == blocks_) block = 0;
      } else if (*found > starts_[last_] || block != block_) {
        PassBlock();
      } else {
        const size_t more = std::min<size_t>(end - found - 1, wanted - last_);
        std::copy_n(found + 1, more, starts_ + last_ + 1);
        last_ += more, block_ = last_ % blocks_;
        return;
      }
    }
  }

  // Has each lane list the blocks in its `share` of the bits that follow the true chain.
  void Race(uint32_t share) {
    const uint32_t from = starts_[last_], base = from / 8 * 8;
    const uint32_t first_state = (from - base) << kLengthAt | 128 * block_;
    uint32_t states[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      states[lane] = first_state + (lane * share << kLengthAt);
      found_[lane][0] = from + lane * share, ends_[lane] = found_[lane] + 1;
    }
    for (int done = 0; done != (1 << kLanes) - 1;) {
      Step(bits_ + base / 8, states);
      for (int lane = 0; lane < kLanes; ++lane) {
        if (!(done >> lane & 1)) ends_[lane] = Sift(log_[lane], base, ends_[lane]);
        // A lane that has finished idles by doing the first one's work again.
        if (base + (states[lane] >> kLengthAt) >= from + (lane + 1) * share) {
          done |= 1 << lane, states[lane] = first_state;
        }
      }
    }
  }

  // Takes `kLogged` steps in each lane, with no branch at the end of a block, and logs the states.
  //
  // A state is `bit << kLengthAt | node`, and a node is 128 * (block of the unit) + coefficient. So
  // adding a Skip moves it. A coefficient from 64 on means that the block has ended, and `fixes_`
  // then leads to the next. A Skip of 0 holds its lane until the last step after each load.
  __attribute__((noinline)) void Step(const char* from, uint32_t* states) {
    uint32_t state[kLanes];
    FEEDLINE_UNROLL
    for (int i = 0; i < kLanes; ++i) state[i] = states[i];
    for (uint32_t* log = log_[0]; log < log_[0] + kLogged; log += kSteps) {
      uint64_t bits[kLanes];
      FEEDLINE_UNROLL
      for (int i = 0; i < kLanes; ++i) bits[i] = Peek(from, state[i] >> kLengthAt);
      FEEDLINE_UNROLL
      for (int step = 0; step < kSteps; ++step) {
        FEEDLINE_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          const size_t node = state[i] % (1 << kLengthAt);
          log[kLogged * i + step] = state[i];
          const uint32_t skip = skips_[node][bits[i] >> (64 - kSkipBits)];
          state[i] += fixes_[node];
          state[i] += skip, bits[i] <<= skip >> kLengthAt;
          if (step == kSteps - 1 && FEEDLINE_UNLIKELY(!skip)) {
            const Symbol symbol = tables_.Find(int(state[i] / 128 % 8) >= luma_blocks_,
                                               state[i] % 128, Peek(from, state[i] >> kLengthAt));
            state[i] += symbol.bits() << kLengthAt | symbol.advance;
          }
          asm volatile("" : "+r"(state[i]));  // Keeps the lanes in scalar registers, and in turn.
        }
      }
    }
    FEEDLINE_UNROLL
    for (int i = 0; i < kLanes; ++i) states[i] = state[i];
  }

  // Appends the bit of each logged state at which a block had ended. It writes up to 16 more.
  static uint32_t* Sift(const uint32_t* log, uint32_t base, uint32_t* out) {
#if defined(FEEDLINE_HAS_AVX2)
    for (int i = 0; i < kLogged; i += kVectorLanes) {
      const Longs states = Longs(LoadWords(log + i));
      const Register places = Register((states >> kLengthAt) + base);
#if defined(FEEDLINE_HAS_AVX512)
      const int ended = _mm512_test_epi32_mask(Register(states), _mm512_set1_epi32(64));
      const Register kept = _mm512_maskz_compress_epi32(ended, places);
#else
      static constexpr SetBits kSetBits;
      const int ended = _mm256_movemask_ps(__m256(states << 25));
      const Register picks = _mm256_cvtepu8_epi32(_mm_loadu_si64(kSetBits.places[ended]));
      const Register kept = _mm256_permutevar8x32_epi32(places, picks);
#endif
      __builtin_memcpy(out, &kept, sizeof kept);
      out += __builtin_popcount(ended);
    }
#else
    for (int i = 0; i < kLogged; ++i) {
      const uint32_t state = log[i];
      *out = (state >> kLengthAt) + base, out += state >> 6 & 1;
    }
#endif
    return out;
  }

  const Skip* skips_[128 * 6];  // The table for each node,
  int32_t fixes_[128 * 6];      // and what takes it to the next block if its own has ended.
  alignas(64) uint32_t log_[kLanes][kLogged];
  const Tables& tables_;
  const char* bits_;
  int blocks_ = 0, luma_blocks_;  // Of a unit.

  // The true chain is known up to `starts_[last_]`, which is `block_` of its unit.
  size_t last_;
  int block_;
  uint32_t starts_[6 * kMostUnits + 1];

  // Each lane's chain. A block has at least two bits.
  uint32_t *ends_[kLanes], found_[kLanes][kMostShare / 2 + 2 * kLogged];
};

}  // namespace
}  // namespace feedline::images::jpeg

#endif  // FEEDLINE_IMAGES_KERNELS_JPEG_SCANNER_H_
