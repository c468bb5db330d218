// A set of distinct strings, numbered in the order in which they came.

#ifndef FEEDLINE_HASHING_KERNELS_TABLE_H_
#define FEEDLINE_HASHING_KERNELS_TABLE_H_

#include "core/buffer.h"
#include "hashing/kernels/block.h"

namespace feedline::hashing {

// While it grows, one thread may use it at a time. Once it is frozen, any number may. A string
// costs its own bytes, 8 for its offset, and 32 to 64 in slots.
class Table {
 public:
  static constexpr char kName[] = "feedline.hashing.Table";
  static constexpr uint32_t kAbsent = UINT32_MAX;

  Table();

  // Writes the number of each string, given its fingerprint. A string that is not there is added,
  // or gives kAbsent if the table is frozen.
  void Find(const Block& block, const uint64_t* fingerprints, uint32_t* numbers);

  void Freeze() { growing_ = false; }
  bool growing() const { return growing_; }

  // The strings end to end, and as int64 where each starts and the last one ends.
  const Buffer& data() const { return data_; }
  const Buffer& offsets() const { return offsets_; }

 private:
  // A string of up to 8 bytes is all in its slot, so that finding it costs one cache miss.
  struct Slot {
    uint32_t tag;  // Half of the fingerprint, with the size in its low bits.
    uint32_t number;
    uint64_t word;  // The string itself, or else where it starts in `data_`.
  };

  // A search starts at the beginning of a cache line, and so seldom needs a second one.
  static constexpr size_t kSlotsPerLine = 64 / sizeof(Slot);

  size_t size() const { return offsets_.size() / sizeof(int64_t) - 1; }
  Slot* slots() const { return slots_.as<Slot>(); }
  size_t Home(uint32_t tag) const { return uint64_t{tag} * capacity_ >> 32 & -kSlotsPerLine; }
  size_t Next(size_t slot) const { return (slot + 1) & (capacity_ - 1); }
  size_t Candidate(uint32_t tag, size_t slot) const;
  size_t CandidateInLine(uint32_t tag, size_t first) const;
  bool Holds(const Slot& slot, Bytes string) const;
  void MakeRoom(size_t count);

  Buffer slots_;
  size_t capacity_ = 0;  // A power of two, of which at most half is in use.
  Buffer data_, offsets_;
  bool growing_ = true;
};

}  // namespace feedline::hashing

#endif  // FEEDLINE_HASHING_KERNELS_TABLE_H_
