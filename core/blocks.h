// Memory for batches. Each is made on one thread and freed on another a moment later, and malloc
// hands such memory back to the system. The system clears each fresh page before its first use,
// which takes longer than filling it, so freed blocks are kept for the next batches.
// Each extension module keeps its own.

#ifndef FEEDLINE_CORE_BLOCKS_H_
#define FEEDLINE_CORE_BLOCKS_H_

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <mutex>
#include <new>

namespace feedline {

struct Block {
  char* data = nullptr;
  size_t capacity = 0;
  bool held_batch = false;  // Whether it has ever been part of a batch.
};

// The blocks that were freed last, within some limits. Thread-safe, and safe after a fork.
// The last two are kept whatever their size.
template <size_t kMostBytes>
class FreeBlocks {
 public:
  // Returns a block that `size` bytes fill more than half of, or an empty one.
  static Block Take(size_t size) {
    // Nobody waits for the lock: in a forked child its holder would never let go.
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
      for (size_t i = count_; i--;) {  // The latest is the likeliest to be in a cache.
        if (kept_[i].capacity >= size && kept_[i].capacity / 2 < size) return Remove(i);
      }
    }
    return {};
  }

  static void Give(Block block) {
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
      while (count_ == kMostBlocks || (count_ >= 2 && bytes_ + block.capacity > kMostBytes))
        std::free(Remove(0).data);
      kept_[count_++] = block;
      bytes_ += block.capacity;
    } else {
      std::free(block.data);
    }
  }

 private:
  static constexpr size_t kMostBlocks = 256;

  static Block Remove(size_t i) {
    const Block block = kept_[i];
    std::copy(kept_ + i + 1, kept_ + count_--, kept_ + i);
    bytes_ -= block.capacity;
    return block;
  }

  static inline std::mutex mutex_;
  static inline Block kept_[kMostBlocks];
  static inline size_t count_ = 0, bytes_ = 0;
};

class Blocks {
 public:
  // JAX takes a host array without a copy only when it is aligned like this.
  static constexpr size_t kAlignment = 64;

  // Returns at least `size` uninitialized bytes.
  static Block Take(size_t size) {
    if (size >= kMedium && size <= kTooLarge) {
      if (const Block kept = size > kLarge ? Large::Take(size) : Medium::Take(size); kept.data)
        return kept;
      // Up to an eighth more, so that the block fits the next batch if that is a little larger.
      const size_t step = size_t{1} << (60 - __builtin_clzll(size));
      size = (size + step - 1) / step * step;
    }
    void* data = nullptr;
    if (posix_memalign(&data, kAlignment, std::max(size, kAlignment))) throw std::bad_alloc();
    const Block block = {static_cast<char*>(data), size};
    if (size >= kLarge) AskForHugePages(block);
    return block;
  }

  // A large block is kept only if it has held a batch, since other large blocks seldom recur.
  static void Give(Block block) {
    if (block.capacity < kMedium || block.capacity > (block.held_batch ? kTooLarge : kLarge)) {
      std::free(block.data);
    } else if (block.capacity > kLarge) {
      Large::Give(block);
    } else {
      Medium::Give(block);
    }
  }

 private:
  // The bounds between the classes of blocks. malloc does well with smaller ones.
  static constexpr size_t kMedium = 64 << 10, kLarge = 4 << 20, kTooLarge = 1 << 30;

  using Medium = FreeBlocks<16 * kLarge>;
  // A Loader's threads finish in waves, so about one batch for each is freed at a time.
  using Large = FreeBlocks<128 * kLarge>;

  // They take fewer faults to fill, and less time to translate addresses in random reads.
  static void AskForHugePages([[maybe_unused]] Block block) {
#ifdef MADV_HUGEPAGE
    const size_t skipped = -reinterpret_cast<uintptr_t>(block.data) % (64 << 10);  // Any page size.
    madvise(block.data + skipped, block.capacity - skipped, MADV_HUGEPAGE);
#endif
  }
};

}  // namespace feedline

#endif  // FEEDLINE_CORE_BLOCKS_H_
