#include "storage/kernels/crc32c.h"

#include <array>

#include "core/cpu.h"

namespace feedline::storage {
namespace {

using Table = std::array<uint32_t, 256>;

// A CRC register is a polynomial over GF(2), with x^0 in the highest bit.
constexpr uint32_t TimesX(uint32_t a) { return (a >> 1) ^ (a & 1 ? 0x82F63B78 : 0); }

// Entry b is the value of the register `b << shift` after that many zero bytes are processed.
constexpr Table AfterZeros(int shift, int zero_bytes) {
  Table table{};
  for (int bit = 0; bit < 8; ++bit) {
    uint32_t image = 1u << (shift + bit);
    for (int i = 0; i < 8 * zero_bytes; ++i) image = TimesX(image);
    // The map is linear, so the other entries are sums of these eight.
    for (int low = 0; low < 1 << bit; ++low) table[1 << bit | low] = image ^ table[low];
  }
  return table;
}

// Slicing by eight: table i accounts for a byte that has i more behind it.
constexpr Table kSlices[8] = {AfterZeros(0, 1), AfterZeros(0, 2), AfterZeros(0, 3),
                              AfterZeros(0, 4), AfterZeros(0, 5), AfterZeros(0, 6),
                              AfterZeros(0, 7), AfterZeros(0, 8)};

uint32_t ExtendWithTables(uint32_t crc, const char* p, size_t size) {
  for (; size >= 8; p += 8, size -= 8) {
    const uint64_t word = Load<uint64_t>(p) ^ crc;
    crc = 0;
    for (int i = 0; i < 8; ++i) crc ^= kSlices[7 - i][uint8_t(word >> 8 * i)];
  }
  for (; size; ++p, --size) crc = (crc >> 8) ^ kSlices[0][uint8_t(crc ^ *p)];
  return crc;
}

// Assembly, because the intrinsics need target attributes that differ between compilers.
#if defined(__x86_64__)
#define FEEDLINE_CRC_INSTRUCTION
FEEDLINE_INLINE uint64_t Step(uint64_t crc, uint64_t word) {
  __asm__("crc32q %1, %0" : "+r"(crc) : "r"(word));
  return crc;
}
FEEDLINE_INLINE uint32_t StepByte(uint32_t crc, uint8_t byte) {
  __asm__("crc32b %1, %0" : "+r"(crc) : "r"(byte));
  return crc;
}
#elif defined(__aarch64__)
#define FEEDLINE_CRC_INSTRUCTION
FEEDLINE_INLINE uint64_t Step(uint64_t crc, uint64_t word) {
  __asm__(".arch_extension crc\ncrc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(word));
  return crc;
}
FEEDLINE_INLINE uint32_t StepByte(uint32_t crc, uint8_t byte) {
  __asm__(".arch_extension crc\ncrc32cb %w0, %w0, %w1" : "+r"(crc) : "r"(uint32_t{byte}));
  return crc;
}
#endif

#ifdef FEEDLINE_CRC_INSTRUCTION
constexpr int kStripe = 256;
constexpr Table kPastStripe[4] = {AfterZeros(0, kStripe), AfterZeros(8, kStripe),
                                  AfterZeros(16, kStripe), AfterZeros(24, kStripe)};

FEEDLINE_INLINE uint32_t PastStripe(uint32_t crc) {
  return kPastStripe[0][uint8_t(crc)] ^ kPastStripe[1][uint8_t(crc >> 8)] ^
         kPastStripe[2][uint8_t(crc >> 16)] ^ kPastStripe[3][crc >> 24];
}

uint32_t ExtendWithInstruction(uint64_t crc, const char* p, size_t size, Bytes next) {
  // The instruction takes three cycles and can start one each cycle, so three stripes run at once.
  for (; size >= 3 * kStripe; p += 3 * kStripe, size -= 3 * kStripe) {
    uint64_t second = 0, third = 0;
    for (int line = 0; line < kStripe; line += 64) {
      if (next.size() >= 3 * 64) {  // As many lines as the stripes take.
        for (int ahead = 0; ahead < 3; ++ahead) __builtin_prefetch(next.data() + 64 * ahead, 0, 2);
        next.remove_prefix(3 * 64);
      }
      FEEDLINE_PRAGMA(GCC unroll 8)
      for (int i = 0; i < 64; i += 8) {
        crc = Step(crc, Load<uint64_t>(p + line + i));
        second = Step(second, Load<uint64_t>(p + kStripe + line + i));
        third = Step(third, Load<uint64_t>(p + 2 * kStripe + line + i));
      }
    }
    crc = PastStripe(PastStripe(crc) ^ second) ^ third;
  }
  for (; size >= 8; p += 8, size -= 8) crc = Step(crc, Load<uint64_t>(p));
  for (; size; ++p, --size) crc = StepByte(crc, *p);
  return crc;
}
#endif

}  // namespace

uint32_t Crc32c(Bytes data, [[maybe_unused]] Bytes next) {
#ifdef FEEDLINE_CRC_INSTRUCTION
  static const bool hardware = ThisCpu().crc32c;
  if (hardware) return ~ExtendWithInstruction(~uint32_t{0}, data.data(), data.size(), next);
#endif
  return ~ExtendWithTables(~uint32_t{0}, data.data(), data.size());
}

}  // namespace feedline::storage
