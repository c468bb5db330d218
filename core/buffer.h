// Growable memory that a kernel fills and a NumPy array then takes over, with no copy.

#ifndef FEEDLINE_CORE_BUFFER_H_
#define FEEDLINE_CORE_BUFFER_H_

#include <algorithm>
#include <utility>

#include "core/blocks.h"
#include "core/bytes.h"

namespace feedline {

// Unlike std::vector, it leaves new memory uninitialized. Sizes are in bytes.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  ~Buffer() { Blocks::Give(block_); }

  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(block_, other.block_);
    size_ = std::exchange(other.size_, 0);
    return *this;
  }

  char* data() const { return block_.data; }
  size_t size() const { return size_; }

  template <typename T>
  T* as() const {
    return reinterpret_cast<T*>(data());
  }

  // Adds `count` uninitialized values, and returns the first.
  template <typename T>
  FEEDLINE_INLINE T* Extend(size_t count) {
    const size_t start = size_, end = start + count * sizeof(T);
    if (FEEDLINE_UNLIKELY(end > block_.capacity || !data()))
      Reserve(std::max(end, 2 * block_.capacity));
    size_ = end;
    return reinterpret_cast<T*>(data() + start);
  }

  template <typename T>
  FEEDLINE_INLINE void Push(T value) {
    *Extend<T>(1) = value;
  }

  FEEDLINE_INLINE void Append(Bytes bytes) {
    if (!bytes.empty()) std::memcpy(Extend<char>(bytes.size()), bytes.data(), bytes.size());
  }

  void Truncate(size_t size) { size_ = size; }

  // Lets even a large block be kept for the next batch, once this one is freed.
  void MarkAsBatch() { block_.held_batch = true; }

  __attribute__((noinline)) void Reserve(size_t capacity) {
    if (block_.data && capacity <= block_.capacity) return;
    const Block grown = Blocks::Take(capacity);
    if (size_) std::memcpy(grown.data, data(), size_);
    Blocks::Give(std::exchange(block_, grown));
  }

 private:
  Block block_;
  size_t size_ = 0;
};

}  // namespace feedline

#endif  // FEEDLINE_CORE_BUFFER_H_
