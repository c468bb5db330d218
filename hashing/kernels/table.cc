#include "hashing/kernels/table.h"

#include <stdexcept>

namespace feedline::hashing {
namespace {

// This many slots are prefetched at once. Their cache lines all fit in the L1 cache.
constexpr size_t kStringsPerRound = 128;

// A search starts at the beginning of a cache line, and so seldom needs a second one.
constexpr size_t kSlotsPerLine = 4;

constexpr size_t kLongestInline = 12;

FEEDLINE_INLINE uint64_t Mixed(uint64_t a, uint64_t b) {
  const auto product =
      static_cast<unsigned __int128>(a ^ 0x9E3779B97F4A7C15) * (b ^ 0xD6E8FEB86659FD93);
  return uint64_t(product) ^ uint64_t(product >> 64);
}

}  // namespace

// A short string is stored inside its slot, so that finding it costs one cache miss.
struct Table::Slot {
  static constexpr int kNumberShift = 36;

  // Returns a string's slot, without its number, and without the offset of a long string.
  static FEEDLINE_INLINE Slot Of(Bytes string) {
    const char* const p = string.data();
    const uint64_t size = string.size();
    // Three words, which may overlap, cover a string of 4 to 12 bytes.
    if (FEEDLINE_LIKELY(size - 4 <= kLongestInline - 4)) {
      return {Load<uint32_t>(p) | uint64_t{Load<uint32_t>(p + size / 2 - 2)} << 32,
              Load<uint32_t>(p + size - 4) | size << 32};
    }
    if (size < 4) return {LoadTail(string), size << 32};
    uint64_t hash = size;
    for (size_t at = 0; at + 16 < size; at += 16) {
      hash = Mixed(Load<uint64_t>(p + at) + hash, Load<uint64_t>(p + at + 8));
    }
    hash = Mixed(Load<uint64_t>(p + size - std::min<size_t>(size, 16)) + hash,
                 Load<uint64_t>(p + size - 8));
    return {0, hash >> 32 | (kLongestInline + 1) << 32};
  }

  uint32_t number() const { return tail >> kNumberShift; }
  uint64_t tag() const { return tail << (64 - kNumberShift); }
  bool is_long() const { return (tail >> 32 & 15) > kLongestInline; }

  // Whether a search ends here, unless the text of a long string turns out to differ.
  bool Ends(const Slot& key) const {
    const int free = number() == kAbsent, same_tag = tag() == key.tag(),
              same_head = head == key.head;
    return free | (same_tag & (same_head | int{key.is_long()}));
  }

  uint64_t head;  // Eight bytes of a short string, or where a long one starts in `data_`.
  uint64_t tail;  // From the lowest bit: four more bytes or a hash, the size up to 13, the number.
};

Table::Table() {
  data_.Reserve(0);
  offsets_.Push<int64_t>(0);
  MakeRoom(1);
}

FEEDLINE_INLINE size_t Table::Home(const Slot& key) const {
  const uint64_t hash = Mixed(Mixed(key.is_long() ? 0 : key.head, key.tag()), 0);
  return hash & (capacity_ - kSlotsPerLine);
}

FEEDLINE_INLINE bool Table::Holds(const Slot& slot, const Slot& key, Bytes string) const {
  if (!slot.Ends(key)) return false;
  if (!key.is_long()) return true;
  const size_t end = offsets_.as<int64_t>()[slot.number() + 1];
  return SameShort({data_.data() + slot.head, end - slot.head}, string);
}

void Table::MakeRoom(size_t count) {
  if (2 * count <= capacity_) return;
  size_t wanted = kSlotsPerLine;
  while (wanted < 2 * count) wanted *= 2;
  Buffer others;
  others.Extend<Slot>(wanted);
  std::fill_n(others.as<Slot>(), wanted, Slot{0, UINT64_MAX});
  std::swap(slots_, others);
  const size_t before = std::exchange(capacity_, wanted);
  for (const Slot* old = others.as<Slot>(); old != others.as<Slot>() + before; ++old) {
    if (old->number() == kAbsent) continue;
    size_t place = Home(*old);
    while (slots()[place].number() != kAbsent) place = Next(place);
    slots()[place] = *old;
  }
}

// In a large table each slot is a cache miss, and so is a long string's text. A round prefetches
// them for all its strings before it reads any.
void Table::Find(const Block& block, uint32_t* numbers) {
  if (growing_) MakeRoom(size() + block.count);
  for (size_t first = 0; first < block.count; first += kStringsPerRound) {
    const size_t count = std::min(block.count - first, kStringsPerRound);
    const auto string = [&](size_t i) {
      return Bytes(block.starts[first + i], block.sizes[first + i]);
    };
    Slot keys[kStringsPerRound];
    size_t places[kStringsPerRound];
    for (size_t i = 0; i < count; ++i) {
      keys[i] = Slot::Of(string(i));
      __builtin_prefetch(slots() + (places[i] = Home(keys[i])));
    }
    for (size_t i = 0; i < count; ++i) {
      // The slot within the line is found with no branch, since that could not be predicted.
      const Slot* const line = slots() + places[i];
      const int skipped = __builtin_ctz(line[0].Ends(keys[i]) | line[1].Ends(keys[i]) << 1 |
                                        line[2].Ends(keys[i]) << 2 | 8);
      places[i] += skipped;
      if (const Slot& slot = line[skipped]; keys[i].is_long() && slot.tag() == keys[i].tag()) {
        __builtin_prefetch(data_.data() + slot.head);
        __builtin_prefetch(offsets_.as<int64_t>() + slot.number() + 1);
      }
    }
    for (size_t i = 0; i < count; ++i) {
      Slot* slot = slots() + places[i];
      while (slot->number() != kAbsent && !Holds(*slot, keys[i], string(i))) {
        slot = slots() + Next(slot - slots());
      }
      if (growing_ && slot->number() == kAbsent) {
        if (size() == kAbsent) throw std::invalid_argument("There are more than 2**28 - 1 tokens.");
        const Slot added{keys[i].is_long() ? data_.size() : keys[i].head,
                         keys[i].tail | size() << Slot::kNumberShift};
        data_.Append(string(i));
        offsets_.Push<int64_t>(data_.size());
        *slot = added;
      }
      numbers[first + i] = slot->number();
    }
  }
}

}  // namespace feedline::hashing
