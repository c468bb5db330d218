#include "hashing/kernels/block.h"

#if defined(__x86_64__)
#include <immintrin.h>

FEEDLINE_BEGIN_AVX512
#include "hashing/kernels/block_kernel.h"

namespace feedline::hashing {
namespace {

// Picks a group's rows out of sixteen at a time, with the instruction that packs chosen lanes.
template <typename Function>
class CompressingSorter {
 public:
  explicit CompressingSorter(const Block& block) : count_(block.count) {
    FEEDLINE_SCALAR_LOOP
    for (size_t i = 0; i < count_; ++i) {
      __builtin_prefetch(block.starts[i]);
      groups_[i] = kGroupBySize<Function>[std::min<uint64_t>(block.sizes[i], Function::kLongSize)];
    }
    std::memset(groups_ + count_, Function::kGroups, 16);
  }

  std::pair<const uint32_t*, size_t> Rows(size_t group) {
    const __m128i wanted = _mm_set1_epi8(group);
    __m512i rows = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    size_t found = 0;
    for (size_t i = 0, count = count_; i < count; i += 16) {
      const __m128i groups = _mm_loadu_si128(reinterpret_cast<const __m128i*>(groups_ + i));
      const __mmask16 chosen = _mm_cmpeq_epi8_mask(groups, wanted);
      // Packing straight into memory is very slow on AMD.
      _mm512_storeu_si512(rows_ + found, _mm512_mask_compress_epi32(rows, chosen, rows));
      found += __builtin_popcount(chosen);
      rows = _mm512_add_epi32(rows, _mm512_set1_epi32(16));
    }
    return {rows_, found};
  }

 private:
  const size_t count_;
  uint8_t groups_[Block::kPadded];
  uint32_t rows_[Block::kPadded];
};

}  // namespace

Kernels Avx512Kernels() { return kKernels<8, 16, CompressingSorter>; }

}  // namespace feedline::hashing
FEEDLINE_END_TARGET
#endif
