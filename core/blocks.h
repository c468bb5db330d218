// Memory for batches. Each is made on one thread and freed on another a moment later, and malloc
// hands such memory back to the system, so that every batch would fault in its pages anew.

#ifndef FEEDLINE_CORE_BLOCKS_H_
#define FEEDLINE_CORE_BLOCKS_H_

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <new>

namespace feedline {

struct Block {
  char* data = nullptr;
  size_t capacity = 0;
};

// Keeps a few freed blocks of middling size for the next batch. Thread-safe, and safe after a fork.
class Blocks {
 public:
  // JAX takes a host array without a copy only when it is aligned like this.
  static constexpr size_t kAlignment = 64;

  // Returns at least `size` uninitialized bytes.
  static Block Take(size_t size) {
    if (IsKept(size)) {
      const size_t step = size_t{1} << (60 - __builtin_clzll(size));  // At most an eighth of it.
      size = (size + step - 1) / step * step;
      // Nobody waits for the lock: in a forked child its holder would never let go.
      if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
        for (size_t i = count_; i--;) {  // The latest is the likeliest to be in a cache.
          if (kept_[i].capacity == size) return Remove(i);
        }
      }
    }
    void* data = nullptr;
    if (posix_memalign(&data, kAlignment, std::max(size, kAlignment))) throw std::bad_alloc();
    return {static_cast<char*>(data), size};
  }

  static void Give(Block block) {
    if (IsKept(block.capacity)) {
      if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
        while (count_ == kMostBlocks || bytes_ + block.capacity > kMostBytes)
          std::free(Remove(0).data);
        kept_[count_++] = block;
        bytes_ += block.capacity;
        return;
      }
    }
    std::free(block.data);
  }

 private:
  static constexpr size_t kMostBlocks = 64;
  static constexpr size_t kMostBytes = 16 << 20;

  static bool IsKept(size_t size) { return size >= (64 << 10) && size <= (4 << 20); }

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

}  // namespace feedline

#endif  // FEEDLINE_CORE_BLOCKS_H_
