// FarmHash's Fingerprint64 (Pike, 2014), which TensorFlow calls the fast hash.

#ifndef FEEDLINE_HASHING_KERNELS_FINGERPRINT_H_
#define FEEDLINE_HASHING_KERNELS_FINGERPRINT_H_

#include "hashing/kernels/lanes.h"

namespace feedline::hashing {
namespace {

class Fingerprint {
 public:
  enum : size_t { kUpTo16 = kEightOrMore, kUpTo32, kUpTo64, kLong, kGroups };
  static constexpr size_t kLongSize = 65;
  // A long string keeps the scalar units busy by itself, so lanes would gain nothing.
  static constexpr bool kLongInLanes = false;

  static constexpr size_t Group(size_t size) {
    return ShortGroup(size) + (size > 16) + (size > 32) + (size > 64);
  }

  // Calls `run(hash)` with the function of lanes that serves this group.
  template <typename Run>
  FEEDLINE_INLINE void ForGroup(size_t group, Run run) const {
    switch (group) {
      case kEmpty:
        return run([](const auto& s) FEEDLINE_LAMBDA { return s.size() + kPrime2; });
      case kOneToThree:
        return run([](const auto& s) FEEDLINE_LAMBDA { return UpTo3(s); });
      case kFourToSeven:
        return run([](const auto& s) FEEDLINE_LAMBDA { return UpTo7(s); });
      case kUpTo16:
        return run([](const auto& s) FEEDLINE_LAMBDA { return UpTo16(s); });
      case kUpTo32:
        return run([](const auto& s) FEEDLINE_LAMBDA { return UpTo32(s); });
      default:
        return run([](const auto& s) FEEDLINE_LAMBDA { return UpTo64(s); });
    }
  }

  FEEDLINE_INLINE void Long(const Lanes<1>& s, uint64_t* out) const { *out = Long(s.lane(0)); }

 private:
  static constexpr uint64_t kPrime0 = 0xC3A5C85C97CB3127;
  static constexpr uint64_t kPrime1 = 0xB492B66FBE98F273;
  static constexpr uint64_t kPrime2 = 0x9AE16A3B2F90404F;

  template <typename Word>
  static FEEDLINE_INLINE Word Right(const Word& word, int bits) {
    return word >> bits | word << (64 - bits);
  }

  template <typename Word>
  static FEEDLINE_INLINE Word Join(const Word& first, const Word& second, const Word& factor) {
    return ShiftMix((second ^ ShiftMix((first ^ second) * factor)) * factor) * factor;
  }

  // Joins four words. `salt` offsets the second one in one of its two uses.
  template <typename Word>
  static FEEDLINE_INLINE Word JoinFour(const Word (&w)[4], const Word& salt, const Word& factor,
                                       Word& halfway) {
    halfway = Right(w[0] + w[1], 43) + Right(w[2], 30) + w[3];
    return Join(halfway, w[0] + Right(w[1] + salt, 18) + w[2], factor);
  }

  template <typename Strings>
  static FEEDLINE_INLINE typename Strings::Word Factor(const Strings& s) {
    return (s.size() << 1) + kPrime2;
  }

  template <typename Strings>
  static FEEDLINE_INLINE typename Strings::Word UpTo3(const Strings& s) {
    const auto front = s.template Front<uint8_t>(0) + (s.MiddleByte() << 8);
    const auto back = s.size() + (s.template Back<uint8_t>(1) << 2);
    return ShiftMix(front * kPrime2 ^ back * kPrime0) * kPrime2;
  }

  template <typename Strings>
  static FEEDLINE_INLINE typename Strings::Word UpTo7(const Strings& s) {
    const auto front = s.size() + (s.template Front<uint32_t>(0) << 3);
    return Join(front, s.template Back<uint32_t>(4), Factor(s));
  }

  template <typename Strings>
  static FEEDLINE_INLINE typename Strings::Word UpTo16(const Strings& s) {
    const auto front = s.Front(0) + kPrime2, back = s.Back(8), factor = Factor(s);
    return Join(Right(back, 37) * factor + front, (Right(front, 25) + back) * factor, factor);
  }

  template <typename Strings, typename Word = typename Strings::Word>
  static FEEDLINE_INLINE Word UpTo32(const Strings& s) {
    const Word factor = Factor(s);
    const auto front = s.FrontTwo(0), back = s.BackTwo(16);
    const Word ends[] = {front.first * kPrime1, front.second, back.second * factor,
                         back.first * kPrime2};
    Word halfway;
    return JoinFour(ends, Word{} + kPrime2, factor, halfway);
  }

  template <typename Strings, typename Word = typename Strings::Word>
  static FEEDLINE_INLINE Word UpTo64(const Strings& s) {
    const Word factor = Factor(s);
    const auto front = s.FrontTwo(0), back = s.BackTwo(16);
    const Word ends[] = {front.first * kPrime2, front.second, back.second * factor,
                         back.first * kPrime2};
    Word halfway;
    const Word outer = JoinFour(ends, Word{} + kPrime2, factor, halfway);
    const auto early = s.FrontTwo(16), late = s.BackTwo(32);
    const Word middle[] = {early.first * factor, early.second, (halfway + late.first) * factor,
                           (outer + late.second) * factor};
    return JoinFour(middle, ends[0], factor, halfway);
  }

  // The state for a long string: three words, and two more for each half of a 64-byte chunk.
  struct Chunks {
    struct Half {
      uint64_t low = 0, high = 0;

      FEEDLINE_INLINE void Take(const char* half, uint64_t seed, uint64_t other_seed) {
        const uint64_t start = seed + Load<uint64_t>(half), last = Load<uint64_t>(half + 24);
        const uint64_t sum = start + Load<uint64_t>(half + 8) + Load<uint64_t>(half + 16);
        low = sum + last;
        high = Right(other_seed + start + last, 21) + Right(sum, 44) + start;
      }
    };

    FEEDLINE_INLINE void Take(const char* chunk, uint64_t factor, uint64_t weight) {
      const auto word = [chunk](size_t i) { return Load<uint64_t>(chunk + 8 * i); };
      const uint64_t turned = Right(x + y + front.low + word(1), 37) * factor ^ back.high * weight;
      y = Right(y + front.high + word(6), 42) * factor + front.low * weight + word(5);
      x = Right(z + back.low, 33) * factor;
      z = turned;
      front.Take(chunk, front.high * factor, z + back.low);
      back.Take(chunk + 32, x + back.high, y + word(2));
    }

    uint64_t x, y, z;
    Half front = {}, back = {};
  };

  static uint64_t Long(Bytes string) {
    constexpr uint64_t kSeed = 81, kStart = kSeed * kPrime1 + 113;
    const char* const data = string.data();
    Chunks s{kSeed * kPrime2 + Load<uint64_t>(data), kStart,
             ShiftMix(kStart * kPrime2 + 113) * kPrime2};
    for (size_t done = 0; done + 64 < string.size(); done += 64) s.Take(data + done, kPrime1, 1);
    // The last chunk overlaps the one before it.
    const uint64_t factor = kPrime1 + 2 * (s.z & 0xFF);
    s.back.low += (string.size() - 1) % 64;
    s.front.low += s.back.low;
    s.back.low += s.front.low;
    s.Take(data + string.size() - 64, factor, 9);
    return Join(Join(s.front.low, s.back.low, factor) + ShiftMix(s.y) * kPrime0 + s.z,
                Join(s.front.high, s.back.high, factor) + s.x, factor);
  }
};

}  // namespace
}  // namespace feedline::hashing

#endif  // FEEDLINE_HASHING_KERNELS_FINGERPRINT_H_
