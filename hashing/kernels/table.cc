#include "hashing/kernels/table.h"

#include <sys/mman.h>

namespace feedline::hashing {
namespace {

constexpr size_t kMostStrings = size_t{1} << 30;

// So many cache misses can be under way at once, and their lines stay in the nearest cache.
constexpr size_t kStringsPerRound = 128;

// A tag's low bits hold a size up to this, which stands for all greater ones too.
constexpr uint32_t kLongSize = 15;

FEEDLINE_INLINE uint32_t TagOf(uint64_t fingerprint, size_t size) {
  return uint32_t(fingerprint >> 32 & ~kLongSize) | std::min<size_t>(size, kLongSize);
}

FEEDLINE_INLINE uint64_t WordOf(Bytes string) {
  return string.size() == 8 ? Load<uint64_t>(string.data()) : LoadTail(string);
}

// Random reads of small pages spend much of their time on translating addresses.
void AskForLargePages([[maybe_unused]] const Buffer& buffer) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kSize = 2 << 20;
  const auto start = reinterpret_cast<uintptr_t>(buffer.data());
  const uintptr_t first = (start + kSize - 1) & -kSize, end = (start + buffer.size()) & -kSize;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

}  // namespace

Table::Table() {
  data_.Reserve(0);
  offsets_.Push<int64_t>(0);
  MakeRoom(1);
}

// Returns the first slot from this one on that is free or has the tag.
FEEDLINE_INLINE size_t Table::Candidate(uint32_t tag, size_t slot) const {
  while (slots()[slot].tag != tag && slots()[slot].number != kAbsent) slot = Next(slot);
  return slot;
}

// The same within one line, or else its last slot. It has no branch that could be mispredicted.
FEEDLINE_INLINE size_t Table::CandidateInLine(uint32_t tag, size_t first) const {
  uint32_t found = 1 << (kSlotsPerLine - 1);
  for (size_t i = 0; i + 1 < kSlotsPerLine; ++i) {
    const Slot& slot = slots()[first + i];
    found |= ((slot.tag == tag) | (slot.number == kAbsent)) << i;
  }
  return first + __builtin_ctz(found);
}

// The slot has the string's tag.
FEEDLINE_INLINE bool Table::Holds(const Slot& slot, Bytes string) const {
  if (string.size() <= 8) return slot.word == WordOf(string);
  const size_t size = string.size() < kLongSize
                          ? string.size()
                          : offsets_.as<int64_t>()[slot.number + 1] - slot.word;
  return SameShort({data_.data() + slot.word, size}, string);
}

void Table::MakeRoom(size_t count) {
  if (2 * count <= capacity_) return;
  if (count > kMostStrings) throw std::bad_alloc();
  size_t wanted = kSlotsPerLine;
  while (wanted < 2 * count) wanted *= 2;
  Buffer others;
  others.Extend<Slot>(wanted);
  AskForLargePages(others);
  std::fill_n(others.as<Slot>(), wanted, Slot{0, kAbsent, 0});
  std::swap(slots_, others);
  const size_t before = std::exchange(capacity_, wanted);
  for (const Slot* old = others.as<Slot>(); old != others.as<Slot>() + before; ++old) {
    if (old->number == kAbsent) continue;
    size_t slot = Home(old->tag);
    while (slots()[slot].number != kAbsent) slot = Next(slot);
    slots()[slot] = *old;
  }
}

// In a large table, a string's slot and its text are each a cache miss. A round asks for those of
// all its strings before it waits for any.
void Table::Find(const Block& block, const uint64_t* fingerprints, uint32_t* numbers) {
  if (growing_) MakeRoom(size() + block.count);
  for (size_t first = 0; first < block.count; first += kStringsPerRound) {
    const size_t count = std::min(block.count - first, kStringsPerRound);
    const uint64_t* const sizes = block.sizes + first;
    uint32_t tags[kStringsPerRound];
    size_t places[kStringsPerRound];
    for (size_t i = 0; i < count; ++i) {
      tags[i] = TagOf(fingerprints[first + i], sizes[i]);
      __builtin_prefetch(slots() + (places[i] = Home(tags[i])));
    }
    for (size_t i = 0; i < count; ++i) {
      const Slot& slot = slots()[places[i] = CandidateInLine(tags[i], places[i])];
      __builtin_prefetch(data_.data() +
                         (slot.word & -uint64_t{sizes[i] > 8 && slot.tag == tags[i]}));
    }
    for (size_t i = 0; i < count; ++i) {
      const Bytes string(block.starts[first + i], sizes[i]);
      size_t at = Candidate(tags[i], places[i]);
      while (slots()[at].number != kAbsent && !Holds(slots()[at], string)) {
        at = Candidate(tags[i], Next(at));
      }
      if (growing_ && slots()[at].number == kAbsent) {
        const uint64_t word = string.size() <= 8 ? WordOf(string) : data_.size();
        data_.Append(string);
        offsets_.Push<int64_t>(data_.size());
        slots()[at] = {tags[i], uint32_t(size() - 1), word};
      }
      numbers[first + i] = slots()[at].number;
    }
  }
}

}  // namespace feedline::hashing
