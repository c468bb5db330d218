// A set of distinct strings, numbered in the order in which they came.

#ifndef FEEDLINE_HASHING_KERNELS_TABLE_H_
#define FEEDLINE_HASHING_KERNELS_TABLE_H_

#include <vector>

#include "core/buffer.h"
#include "hashing/kernels/block.h"

namespace feedline::hashing {

// While it grows, one thread may use it at a time. Once it is frozen, any number may. A string costs
// its own bytes, 8 for its offset, and 16 to 32 in slots.
class Table {
 public:
  static constexpr char kName[] = "feedline.hashing.Table";
  static constexpr uint32_t kAbsent = UINT32_MAX;

  Table();

  // Writes the number of each string, given its fingerprint. A string that is not there is added, or
  // gives kAbsent if the table is frozen.
  void Find(const Block& block, const uint64_t* fingerprints, uint32_t* numbers);

  void Freeze() { growing_ = false; }
  bool growing() const { return growing_; }

  // The strings end to end, and as int64 where each starts and the last one ends.
  const Buffer& data() const { return data_; }
  const Buffer& offsets() const { return offsets_; }

 private:
  // The tag is half of the fingerprint. Its top bits choose the slot at which a search starts.
  struct Slot {
    uint32_t tag = 0, number = kAbsent;
  };

  size_t size() const { return offsets_.size() / sizeof(int64_t) - 1; }
  size_t Home(uint32_t tag) const { return uint64_t{tag} * slots_.size() >> 32; }
  size_t Next(size_t slot) const { return (slot + 1) & (slots_.size() - 1); }
  Bytes String(uint32_t number) const;
  size_t Candidate(uint32_t tag, size_t slot) const;
  void MakeRoom(size_t count);

  std::vector<Slot> slots_;  // A power of two of them, at most half in use.
  Buffer data_, offsets_;
  bool growing_ = true;
};

}  // namespace feedline::hashing

#endif  // FEEDLINE_HASHING_KERNELS_TABLE_H_
