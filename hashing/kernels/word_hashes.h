// The hashes that take a string eight bytes at a time and then its tail: MurmurHash64A
// (Appleby, 2008), which is TensorFlow's oldest, and SipHash.

#ifndef FEEDLINE_HASHING_KERNELS_WORD_HASHES_H_
#define FEEDLINE_HASHING_KERNELS_WORD_HASHES_H_

#include "hashing/kernels/lanes.h"
#include "hashing/kernels/siphash.h"

namespace feedline::hashing {
namespace {

struct MurmurSteps {
  static constexpr uint64_t kFactor = 0xC6A4A7935BD1E995, kSeed = 0xDECAFCAFFE;
  // Without AVX-512's 64-bit products, lanes gain nothing on long strings.
  static constexpr bool kLongInLanes = kRegisterLanes == 8;

  template <typename Word>
  FEEDLINE_INLINE Word Start(const Word& size) const {
    return size * kFactor ^ kSeed;
  }
  template <typename Word>
  static FEEDLINE_INLINE void Absorb(Word& state, const Word& word) {
    state = (state ^ ShiftMix(word * kFactor) * kFactor) * kFactor;
  }
  template <typename Word>
  static FEEDLINE_INLINE Word Finish(const Word& state, const Word& tail, const Word& size) {
    const Word absorbed = Where(size & 7, (state ^ tail) * kFactor, state);
    return ShiftMix(ShiftMix(absorbed) * kFactor);
  }
  template <typename Word>
  static FEEDLINE_INLINE uint64_t OneLane(const Word& state, size_t i) {
    return LaneOf(state, i);
  }
};

struct SipSteps {
  static constexpr bool kLongInLanes = true;

  SipKey key;

  template <typename Word>
  FEEDLINE_INLINE SipState<Word> Start(const Word&) const {
    return SipState<Word>(key);
  }
  template <typename Word>
  static FEEDLINE_INLINE void Absorb(SipState<Word>& state, const Word& word) {
    state.Absorb(word);
  }
  template <typename Word>
  static FEEDLINE_INLINE Word Finish(SipState<Word>& state, const Word& tail, const Word& size) {
    state.Absorb(tail | size << 56);
    state.Finish();
    return state.v0;
  }
  template <typename Word>
  static FEEDLINE_INLINE SipState<uint64_t> OneLane(const SipState<Word>& state, size_t i) {
    SipState<uint64_t> one(SipKey{});
    one.v0 = LaneOf(state.v0, i), one.v1 = LaneOf(state.v1, i);
    one.v2 = LaneOf(state.v2, i), one.v3 = LaneOf(state.v3, i);
    return one;
  }
};

// A group for each number of whole words, up to the long strings.
template <typename Steps>
class WordHash {
 public:
  static constexpr size_t kLongSize = 96;
  static constexpr bool kLongInLanes = Steps::kLongInLanes;
  enum : size_t { kLong = kFourToSeven + kLongSize / 8, kGroups };

  explicit WordHash(Steps steps) : steps_(steps) {}

  static constexpr size_t Group(size_t size) {
    return size < 8 ? ShortGroup(size) : kFourToSeven + size / 8;
  }

  // Calls `run(hash)` with the function of lanes that serves this group.
  template <typename Run>
  FEEDLINE_INLINE void ForGroup(size_t group, Run run) const {
    run([&](const auto& s) FEEDLINE_LAMBDA {
      auto state = steps_.Start(s.size());
      for (size_t i = kEightOrMore; i <= group; ++i)
        Steps::Absorb(state, s.Front(8 * (i - kEightOrMore)));
      return Steps::Finish(state, Tail(s, group), s.size());
    });
  }

  // The lanes run together up to the end of the shortest string, and each then finishes alone.
  template <size_t kWidth>
  FEEDLINE_INLINE void Long(const Lanes<kWidth>& s, uint64_t* out) const {
    size_t common = SIZE_MAX;
    for (size_t i = 0; i < kWidth; ++i) common = std::min(common, s.lane(i).size() / 8 * 8);
    auto together = steps_.Start(s.size());
    for (size_t done = 0; done < common; done += 8) Steps::Absorb(together, s.Front(done));
    for (size_t i = 0; i < kWidth; ++i) {
      const Bytes string = s.lane(i);
      auto state = Steps::OneLane(together, i);
      for (size_t done = common; done + 8 <= string.size(); done += 8) {
        Steps::Absorb(state, Load<uint64_t>(string.data() + done));
      }
      out[i] = Steps::Finish(state, LoadTail(string), uint64_t{string.size()});
    }
  }

 private:
  // LoadTail, for lanes.
  template <typename Strings, typename Word = typename Strings::Word>
  static FEEDLINE_INLINE Word Tail(const Strings& s, size_t group) {
    const Word size = s.size();
    switch (group) {
      case kEmpty:
        return size;
      case kOneToThree:
        return s.template Front<uint8_t>(0) | s.MiddleByte() << (size >> 1 << 3) |
               s.template Back<uint8_t>(1) << ((size - 1) << 3);
      case kFourToSeven:
        return s.template Front<uint32_t>(0) | s.template Back<uint32_t>(4) << ((size - 4) << 3);
      default:
        return s.Back(8) >> 1 >> ((size & 7) << 3 ^ 63);
    }
  }

  const Steps steps_;
};

}  // namespace
}  // namespace feedline::hashing

#endif  // FEEDLINE_HASHING_KERNELS_WORD_HASHES_H_
