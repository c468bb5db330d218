// Look-up tables for one file's Huffman codes.
//
// A block has 64 coefficients in zigzag order. Each symbol passes some of them and gives the last
// one a value, whose bits follow the symbol's code. The first symbol has the DC code, and the
// others the AC code. Bits are always held from the top of a 64-bit word down.

#ifndef FEEDLINE_IMAGES_KERNELS_JPEG_TABLES_H_
#define FEEDLINE_IMAGES_KERNELS_JPEG_TABLES_H_

#include "images/kernels/jpeg/header.h"
#include "images/kernels/jpeg/simd.h"

namespace feedline::images::jpeg {
namespace {

// One load gives 56 bits, which serve `kSteps` look-ups. So no entry is longer than `kLongest`.
constexpr int kSteps = 3, kLongest = 56 / kSteps;

// An entry of several symbols passes at most `kReach` coefficients before its last symbol, and is
// used only before coefficient `kTail`. So it cannot run over the end of a block.
constexpr int kReach = 12, kTail = 64 - kReach;

// The tables of luma, which those of chroma follow.
enum TableKind { kDcThenAc, kSeveralAc, kOneAc, kOneDc, kTableKinds };

// Returns the table for what comes at coefficient `k`.
constexpr int TableAt(bool chroma, int k) {
  return kTableKinds * chroma + (k == 0 ? kDcThenAc : k < kTail ? kSeveralAc : kOneAc);
}

struct Symbol {
  int length;   // The bits of its code,
  int size;     // and of its value.
  int advance;  // The coefficients that it passes. It is 64 for the end of a block.

  FEEDLINE_INLINE int bits() const { return length + size; }

  // Given the bits from its code on. A value that begins with a 0 is negative.
  FEEDLINE_INLINE int Value(uint64_t from) const {
    const int raw = from << length >> 1 >> (63 - size);
    return raw + (int64_t(~from << length) >> 63 & (1 - (1 << size)));
  }
};

// One Huffman code. Its symbols are in the order of their codes, and so from short to long.
class Code {
 public:
  // Returns false for a code that libjpeg refuses.
  bool Read(Bytes table, bool is_dc) {
    is_dc_ = is_dc, count_ = 0;
    for (int length = 1, code = 0; length <= 16; ++length, code *= 2) {
      const int n = uint8_t(table[length - 1]);
      offsets_[length] = count_ - code;
      std::memset(lengths_ + count_, length, n);
      count_ += n, code += n;
      if (code >= 1 << length) return false;
      limits_[length - 1] = code << (16 - length);
    }
    std::memcpy(symbols_, table.data() + 16, count_);
    return !is_dc || std::all_of(symbols_, symbols_ + count_, [](int s) { return s < 16; });
  }

  bool Has(int i, int most_bits) const { return i < count_ && lengths_[i] <= most_bits; }
  Symbol operator[](int i) const { return Meaning(lengths_[i], symbols_[i]); }

  // The slow way. As in libjpeg, a pattern that is no code is 17 bits long, and means 0.
  FEEDLINE_INLINE Symbol Find(uint64_t bits) const {
    const uint16_t top = bits >> 48;
    uint16_t length = 1;
    for (const uint16_t limit : limits_) length += top >= limit;
    return Meaning(length, length > 16 ? 0 : symbols_[(top >> (16 - length)) + offsets_[length]]);
  }

 private:
  FEEDLINE_INLINE Symbol Meaning(int length, int symbol) const {
    const int zeros = symbol >> 4, size = symbol & 15;
    return {length, size, is_dc_ ? 1 : size || zeros == 15 ? zeros + 1 : 64};
  }

  uint16_t limits_[16];  // The first pattern of 16 bits past the codes of each length.
  int offsets_[17];      // From a code of each length to its symbol's place.
  int count_;
  bool is_dc_;
  uint8_t symbols_[256], lengths_[256];
};

// One or two symbols, with their values. The first of two lies wholly within the table's index. Of
// the last only the code and the sign do, so that large values need no branch.
struct alignas(8) Entry {
  uint8_t length;  // Of all its bits. It is 0 if `Code::Find` must be asked.
  uint8_t shift;   // 64 - length.
  uint8_t advance, first_advance;
  int16_t first_value;
  uint16_t bias;  // Takes away the bits before the last value, and gives that its sign.

  FEEDLINE_INLINE int16_t LastValue(uint64_t bits) const { return (bits >> shift) + bias; }
};

// Any number of symbols, without their values: `length << kLengthAt | advance`, or 0 if
// `Code::Find` must be asked. Of the last symbol only the code lies within the table's index.
using Skip = uint16_t;
constexpr int kLengthAt = 10;

constexpr int kEntryBits = 10, kSkipBits = 12;  // Of the indexes.

class Tables {
 public:
  Entry entries[2 * kTableKinds][1 << kEntryBits];
  Skip skips[2 * kTableKinds][1 << kSkipBits];  // Without kOneDc.

  // Whether it has the tables of these codes already. Many files share the standard's.
  bool Holds(const Header& header, int chroma) const {
    return built_[chroma][0] == header.dc[chroma] && built_[chroma][1] == header.ac[chroma];
  }

  // Returns false for codes that libjpeg refuses.
  bool Build(const Header& header) {
    for (int chroma = 0; chroma < std::min(header.components, 2); ++chroma) {
      if (Holds(header, chroma)) continue;
      Code &dc = codes_[chroma][0], &ac = codes_[chroma][1];
      built_[chroma][0].clear();
      if (!dc.Read(header.dc[chroma], true) || !ac.Read(header.ac[chroma], false)) return false;
      auto* const e = entries + kTableKinds * chroma;
      Singles(dc, e[kOneDc]), Pairs(dc, e[kOneDc], Singles(ac, e[kOneAc]), e[kDcThenAc]);
      Pairs(ac, e[kOneAc], e[kOneAc], e[kSeveralAc]);
      // Each table of skips is made from narrower ones. The one for b bits lies at 1 << b.
      alignas(64) Skip narrower[1 << kSkipBits];
      for (int b = 1; b < kSkipBits; ++b) Skips(ac, b, narrower, narrower + (1 << b));
      auto* const s = skips + kTableKinds * chroma;
      Skips(dc, kSkipBits, narrower, s[kDcThenAc]);
      Skips(ac, kSkipBits, narrower, s[kSeveralAc]);
      Skips(ac, kSkipBits, nullptr, s[kOneAc]);
      built_[chroma][1] = header.ac[chroma], built_[chroma][0] = header.dc[chroma];
    }
    return true;
  }

  FEEDLINE_INLINE Symbol Find(bool chroma, bool is_ac, uint64_t bits) const {
    return codes_[chroma][is_ac].Find(bits);
  }

  // Returns the difference from the last block's DC, given the bits of a block.
  FEEDLINE_INLINE int16_t Dc(bool chroma, uint64_t bits) const {
    const Entry& entry = entries[kTableKinds * chroma + kOneDc][bits >> (64 - kEntryBits)];
    return FEEDLINE_LIKELY(entry.length) ? entry.LastValue(bits)
                                         : Find(chroma, false, bits).Value(bits);
  }

 private:
  // The tables are built anew for most photographs, so entries are put together as numbers.
  using Packed = uint64_t __attribute__((may_alias));
  static constexpr uint64_t Pack(uint64_t length, uint64_t shift, uint64_t advance,
                                 uint64_t first_advance, uint16_t first_value, uint64_t bias) {
    return length + (shift << 8) + (advance << 16) + (first_advance << 24) +
           (uint64_t(first_value) << 32) + (bias << 48);
  }
  static void Fill(Packed* from, Packed* end, uint64_t entry) {
    while (from < end) *from++ = entry;
  }

  // A single symbol's "first value" is a 0 for the next coefficient, which changes nothing.
  static const Entry* Singles(const Code& code, Entry* table) {
    Packed* const out = reinterpret_cast<Packed*>(table);
    int at = 0;
    for (int i = 0; code.Has(i, kEntryBits); ++i) {
      const Symbol s = code[i];
      const int span = 1 << (kEntryBits - s.length), half = at + span / 2;
      const int before = at >> (kEntryBits - s.length) << s.size;
      const bool fits = s.bits() <= kLongest && (!s.size || span > 1);
      const uint64_t positive = Pack(s.bits(), 64 - s.bits(), s.advance, 1, 0, -before);
      Fill(out + at, out + half, fits ? positive + Pack(0, 0, 0, 0, 0, 1 - (1 << s.size)) : 0);
      Fill(out + half, out + (at += span), fits ? positive : 0);
    }
    Fill(out + at, out + (1 << kEntryBits), 0);
    return table;
  }

  static void Pairs(const Code& code, const Entry* firsts, const Entry* seconds, Entry* table) {
    std::memcpy(table, firsts, sizeof(Entry) << kEntryBits);
    const Packed* const following = reinterpret_cast<const Packed*>(seconds);
    Packed* const out = reinterpret_cast<Packed*>(table);
    for (int i = 0, at = 0; code.Has(i, kEntryBits); at += 1 << (kEntryBits - code[i++].length)) {
      const Symbol s = code[i];
      const int used = s.bits(), left = kEntryBits - used;
      for (int rest = 0; left > 0 && s.advance <= kReach && rest < 1 << left; ++rest) {
        // The second symbol is known if the bits past the index cannot change its entry.
        const uint64_t second = following[rest << used];
        const int length = uint8_t(second);
        if (!length || used + length > kLongest || second != following[((rest + 1) << used) - 1])
          continue;
        const uint64_t both = second + Pack(used, -used, s.advance, s.advance - 1, 0, 0);
        for (int raw = 0; raw < 1 << s.size; ++raw) {
          const uint64_t first = (at >> left) + raw;
          const int value = raw * 2 >> s.size ? raw : raw + 1 - (1 << s.size);
          out[(first << left) + rest] = both + Pack(0, 0, 0, 0, value, -(first << length));
        }
      }
    }
  }

  // Without `narrower`, each entry has one symbol.
  static void Skips(const Code& code, int bits, const Skip* narrower, Skip* out) {
    Skip* const end = out + (1 << bits);
    for (int i = 0; code.Has(i, bits); ++i) {
      const Symbol s = code[i];
      const int span = 1 << (bits - s.length);
      const Skip first = s.bits() > kLongest ? 0 : s.bits() << kLengthAt | s.advance;
      if (!narrower || s.bits() >= bits || s.advance > kReach) {
        std::fill_n(out, span, first);
      } else {
        const int rests = 1 << (bits - s.bits());
        for (int rest = 0; rest < rests; ++rest) {
          // The end of a block adds 64, and does not count against the reach.
          const Skip both = first + narrower[rests + rest];
          out[rest] = both < (kLongest + 1) << kLengthAt && both % 64 <= kReach ? both : first;
        }
        // The same follows each of the first symbol's values.
        for (int done = rests; done < span; done *= 2) std::copy_n(out, done, out + done);
      }
      out += span;
    }
    std::fill(out, end, 0);
  }

  Code codes_[2][2];  // By whether it is chroma's, and by whether it is AC.
  std::string built_[2][2];
};

}  // namespace
}  // namespace feedline::images::jpeg

#endif  // FEEDLINE_IMAGES_KERNELS_JPEG_TABLES_H_
