// Decodes the coefficients of several runs of units side by side.

#ifndef FEEDLINE_IMAGES_KERNELS_JPEG_LANES_H_
#define FEEDLINE_IMAGES_KERNELS_JPEG_LANES_H_

#include "images/kernels/jpeg/bits.h"
#include "images/kernels/jpeg/tables.h"

namespace feedline::images::jpeg {
namespace {

// Neighbouring units of one row, within one restart interval.
struct UnitRun {
  int row, column, count;
  uint32_t place;  // Its first bit.
  uint16_t dc[3];  // Of the last block of each component before it.
};

class Lanes {
 public:
  static constexpr int kCount = 4, kMostBlocks = 48;  // Of a run.

  Tables tables;  // It lies here so that `Race` needs no register for its address.

  // `filler` is a run that lanes without work decode, since a lane cannot rest.
  void Open(const Header& header, const char* bits, const UnitRun& filler) {
    bits_ = bits, filler_ = &filler;
    for (int lane = 0; lane < kCount; ++lane) runs_[lane] = nullptr, stop_[lane] = -1;
    if (blocks_ == header.blocks()) return;
    blocks_ = header.blocks();
    for (int i = 0; i < 64 * kRoom; ++i) {
      table_at_[i] = TableAt(i / 64 % blocks_ >= header.luma_blocks(), i % 64) << kEntryBits;
    }
  }

  // Calls `finish(run, coefficients)` for each run that has ended, and gives its lane the run that
  // `take()` returns, which may be null. The coefficients are in zigzag order, block after block,
  // with each DC as a difference. Three units past the last may be read, and mean nothing.
  template <typename Finish, typename Take>
  FEEDLINE_INLINE void Exchange(Finish finish, Take take) {
    for (int lane = 0; lane < kCount; ++lane) {
      if (runs_[lane] && last_[lane] < stop_[lane]) continue;
      if (runs_[lane]) finish(*runs_[lane], coefficients_[lane]);
      std::memset(coefficients_[lane], 0, (last_[lane] + 64) / 64 * 128);
      const UnitRun& run = (runs_[lane] = take()) ? *runs_[lane] : *filler_;
      places_[lane] = run.place, last_[lane] = -1, stop_[lane] = 64 * blocks_ * run.count - 1;
    }
  }

  // Decodes until a lane is at the end of its run, or up to `kSteps` blocks past it.
  //
  // A lane has two registers, and no branch at the end of a block. One holds the coefficient that
  // it passed last. The other holds its bits, followed by a 1 that tells how many it has used.
  __attribute__((noinline)) void Race() {
    uint64_t bits[kCount];
    int64_t last[kCount];
    FEEDLINE_UNROLL
    for (int i = 0; i < kCount; ++i) {
      loaded_[i] = bits_ + places_[i] / 8, bits[i] = 1 << places_[i] % 8, last[i] = last_[i];
    }
    const auto refill = [&](int i, int more) FEEDLINE_LAMBDA {
      const size_t used = __builtin_ctzll(bits[i]) + more;
      const char* const from = loaded_[i] + used / 8;
      loaded_[i] = from, bits[i] = (LoadBits(from) | 1) << used % 8;
    };
    for (bool stopped = false; !stopped;) {
      FEEDLINE_UNROLL
      for (int i = 0; i < kCount; ++i) refill(i, 0);
      FEEDLINE_UNROLL
      for (int step = 0; step < kSteps; ++step) {
        FEEDLINE_UNROLL
        for (int i = 0; i < kCount; ++i) {
          const size_t table = table_at_[last[i] + 1];
          const Entry& entry = *(&tables.entries[0][0] + table + (bits[i] >> (64 - kEntryBits)));
          // As in libjpeg, a damaged symbol that runs past the block lands on its last coefficient.
          const int64_t end = (last[i] + 1) | 63;
          if (const unsigned length = entry.length; FEEDLINE_LIKELY(length)) {
            coefficients_[i][last[i] + entry.first_advance] = entry.first_value;
            last[i] = std::min(last[i] + entry.advance, end);
            coefficients_[i][last[i]] = entry.LastValue(bits[i]);
            bits[i] <<= length;
          } else {
            refill(i, 0);
            const Symbol symbol =
                tables.Find(table >= kTableKinds << kEntryBits, last[i] + 1 != end - 63, bits[i]);
            last[i] = std::min(last[i] + symbol.advance, end);
            coefficients_[i][last[i]] = symbol.Value(bits[i]);
            refill(i, symbol.bits());
          }
        }
      }
      FEEDLINE_UNROLL
      for (int i = 0; i < kCount; ++i) stopped = stopped || FEEDLINE_UNLIKELY(last[i] >= stop_[i]);
    }
    FEEDLINE_UNROLL
    for (int i = 0; i < kCount; ++i) {
      places_[i] = 8 * (loaded_[i] - bits_) + __builtin_ctzll(bits[i]), last_[i] = last[i];
    }
  }

 private:
  static constexpr int kRoom = kMostBlocks + 3 * 6;

  alignas(64) uint16_t coefficients_[kCount][64 * kRoom] = {};  // Zero past each lane's `last_`.
  uint16_t table_at_[64 * kRoom];        // The first entry, for each coefficient.
  const char* volatile loaded_[kCount];  // Where the bits came from. Registers are too few for it.
  int64_t last_[kCount] = {}, stop_[kCount];
  uint32_t places_[kCount];
  const UnitRun *runs_[kCount], *filler_;
  const char* bits_;
  int blocks_ = 0;
};

}  // namespace
}  // namespace feedline::images::jpeg

#endif  // FEEDLINE_IMAGES_KERNELS_JPEG_LANES_H_
