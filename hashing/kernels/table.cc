#include "hashing/kernels/table.h"

namespace feedline::hashing {
namespace {

constexpr size_t kMostStrings = size_t{1} << 31;

// So many cache misses can be under way at once, and their lines stay in the nearest cache.
constexpr size_t kStringsPerRound = 64;

uint32_t TagOf(uint64_t fingerprint) { return fingerprint >> 32; }

}  // namespace

Table::Table() : slots_(2) {
  data_.Reserve(0);
  offsets_.Push<int64_t>(0);
}

FEEDLINE_INLINE Bytes Table::String(uint32_t number) const {
  const int64_t* const bounds = offsets_.as<int64_t>() + number;
  return {data_.data() + bounds[0], size_t(bounds[1] - bounds[0])};
}

// Returns the first slot from this one on that is free or has the tag.
FEEDLINE_INLINE size_t Table::Candidate(uint32_t tag, size_t slot) const {
  while (slots_[slot].tag != tag && slots_[slot].number != kAbsent) slot = Next(slot);
  return slot;
}

void Table::MakeRoom(size_t count) {
  if (count > kMostStrings) throw std::bad_alloc();
  size_t wanted = slots_.size();
  while (wanted < 2 * count) wanted *= 2;
  if (wanted == slots_.size()) return;
  for (const Slot old : std::exchange(slots_, std::vector<Slot>(wanted))) {
    if (old.number == kAbsent) continue;
    size_t slot = Home(old.tag);
    while (slots_[slot].number != kAbsent) slot = Next(slot);
    slots_[slot] = old;
  }
}

// In a large table, a string's slot, offset and text are each a cache miss. A round asks for those
// of all its strings before it waits for any.
void Table::Find(const Block& block, const uint64_t* fingerprints, uint32_t* numbers) {
  if (growing_) MakeRoom(size() + block.count);
  for (size_t first = 0; first < block.count; first += kStringsPerRound) {
    const size_t count = std::min(block.count - first, kStringsPerRound);
    const auto tag = [&](size_t i) { return TagOf(fingerprints[first + i]); };
    size_t places[kStringsPerRound];
    for (size_t i = 0; i < count; ++i) __builtin_prefetch(&slots_[places[i] = Home(tag(i))]);
    for (size_t i = 0; i < count; ++i) {
      const uint32_t number = slots_[places[i] = Candidate(tag(i), places[i])].number;
      __builtin_prefetch(offsets_.as<int64_t>() + (number == kAbsent ? 0 : number));
    }
    for (size_t i = 0; i < count; ++i) {
      const uint32_t number = slots_[places[i]].number;
      __builtin_prefetch(data_.data() + offsets_.as<int64_t>()[number == kAbsent ? 0 : number]);
    }
    for (size_t i = 0; i < count; ++i) {
      const Bytes string(block.starts[first + i], block.sizes[first + i]);
      size_t slot = places[i];
      while (slots_[slot].number != kAbsent && !SameShort(String(slots_[slot].number), string)) {
        slot = Candidate(tag(i), Next(slot));
      }
      if (growing_ && slots_[slot].number == kAbsent) {
        data_.Append(string);
        offsets_.Push<int64_t>(data_.size());
        slots_[slot] = {tag(i), uint32_t(size() - 1)};
      }
      numbers[first + i] = slots_[slot].number;
    }
  }
}

}  // namespace feedline::hashing
