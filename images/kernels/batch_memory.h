// Memory for whole batches of images.
//
// The system clears each fresh page before its first use, which takes longer than resizing an image
// into it. So the last two large batches that were freed are kept for the next ones.

#ifndef FEEDLINE_IMAGES_KERNELS_BATCH_MEMORY_H_
#define FEEDLINE_IMAGES_KERNELS_BATCH_MEMORY_H_

#include <sys/mman.h>

#include <mutex>
#include <utility>

#include "core/blocks.h"

namespace feedline::images {

class BatchMemory {
 public:
  static constexpr char kName[] = "feedline.images.BatchMemory";

  explicit BatchMemory(size_t size) {
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock && IsKept(size)) {
      for (Block& kept : kept_) {
        if (!block_.data && kept.capacity >= size && kept.capacity / 2 < size)
          std::swap(block_, kept);
      }
    }
    if (block_.data) return;
    block_ = Blocks::Take(size);
#ifdef MADV_HUGEPAGE
    if (IsKept(size)) {
      const size_t skipped = -reinterpret_cast<uintptr_t>(block_.data) % kPage;
      madvise(block_.data + skipped, size - skipped, MADV_HUGEPAGE);
    }
#endif
  }
  BatchMemory(const BatchMemory&) = delete;

  ~BatchMemory() {
    // Nobody waits for the lock: in a forked child its holder would never let go.
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock && IsKept(block_.capacity)) {
      std::swap(block_, kept_[0]);
      if (block_.data) std::swap(block_, kept_[1]);
    }
    Blocks::Give(block_);
  }

  char* data() const { return block_.data; }

 private:
  static constexpr size_t kPage = 4096;

  // Smaller blocks are kept by `Blocks`.
  static bool IsKept(size_t size) { return size > (4 << 20) && size <= (1 << 30); }

  Block block_;
  static inline std::mutex mutex_;
  static inline Block kept_[2];
};

}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_BATCH_MEMORY_H_
