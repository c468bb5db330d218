// A scan as plain bits, which can be read from any place.

#ifndef FEEDLINE_IMAGES_KERNELS_JPEG_BITS_H_
#define FEEDLINE_IMAGES_KERNELS_JPEG_BITS_H_

#include "images/kernels/jpeg/simd.h"

namespace feedline::images::jpeg {
namespace {

// Zeros follow the last bit. Every loop checks its place before it has read this many bytes.
constexpr int kPadding = 1024;

FEEDLINE_INLINE uint64_t LoadBits(const char* from) {
  return __builtin_bswap64(Load<uint64_t>(from));
}

// Returns at least 57 bits.
FEEDLINE_INLINE uint64_t Peek(const char* bits, uint32_t place) {
  return LoadBits(bits + place / 8) << place % 8;
}

// Copies whole vectors without the zero that follows each 0xFF, until one has a marker.
FEEDLINE_INLINE void UnstuffVectors([[maybe_unused]] Bytes& scan, [[maybe_unused]] char*& out) {
#if defined(FEEDLINE_HAS_AVX512)
  uint64_t carry = 0;
  for (; scan.size() > 64; scan.remove_prefix(64)) {
    const __m512i bytes = _mm512_loadu_si512(scan.data());
    const __m512i next = _mm512_loadu_si512(scan.data() + 1);
    const uint64_t marks = _mm512_cmpeq_epi8_mask(bytes, _mm512_set1_epi8(-1));
    if (marks & _mm512_test_epi8_mask(next, next)) break;
    const uint64_t kept = ~(marks << 1 | carry);
    _mm512_storeu_si512(out, _mm512_maskz_compress_epi8(kept, bytes));
    out += __builtin_popcountll(kept), carry = marks >> 63;
  }
  scan.remove_prefix(carry);
#endif
}

// Writes the bits of a scan into `memory`. `bounds` gets the place where each restart interval
// begins, and then the end. Returns false unless there are so many `intervals`, their markers count
// up as they must, and the marker that ends the picture follows.
inline bool Unstuff(Bytes scan, size_t intervals, Buffer& memory, std::vector<uint32_t>& bounds) {
  memory.Truncate(0);
  char* out = memory.Extend<char>(scan.size() + kPadding);
  bounds.assign(1, 0);
  while (true) {
    UnstuffVectors(scan, out);
    const size_t mark = scan.find('\xFF');
    if (mark == Bytes::npos || mark + 1 == scan.size()) return false;
    std::memcpy(out, scan.data(), mark + 1);
    const size_t marker = uint8_t(scan[mark + 1]);
    out += mark + !marker, scan.remove_prefix(mark + 2);
    if (!marker) continue;
    bounds.push_back(8 * (out - memory.data()));
    if (bounds.size() > intervals) return std::memset(out, 0, kPadding), marker == 0xD9;
    if (marker != 0xD0 + (bounds.size() - 2) % 8) return false;
  }
}

}  // namespace
}  // namespace feedline::images::jpeg

#endif  // FEEDLINE_IMAGES_KERNELS_JPEG_BITS_H_
