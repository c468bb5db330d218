// A set of distinct strings, numbered in the order in which they were added.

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
  static constexpr uint32_t kAbsent = (1 << 28) - 1;  // Also the limit on the number of strings.

  Table();

  // Writes the number of each string. One that is not there is added, or gives kAbsent if the table
  // is frozen.
  void Find(const Block& block, uint32_t* numbers);

  void Freeze() { growing_ = false; }
  bool growing() const { return growing_; }

  // The concatenated strings, and their int64 offsets, with one more for the end.
  const Buffer& data() const { return data_; }
  const Buffer& offsets() const { return offsets_; }

 private:
  struct Slot;

  size_t size() const { return offsets_.size() / sizeof(int64_t) - 1; }
  Slot* slots() const { return slots_.as<Slot>(); }
  size_t Home(const Slot& key) const;
  size_t Next(size_t place) const { return (place + 1) & (capacity_ - 1); }
  bool Holds(const Slot& slot, const Slot& key, Bytes string) const;
  void MakeRoom(size_t count);

  Buffer slots_;
  size_t capacity_ = 0;  // A power of two, of which at most half is in use.
  Buffer data_, offsets_;
  bool growing_ = true;
};

}  // namespace feedline::hashing

#endif  // FEEDLINE_HASHING_KERNELS_TABLE_H_
