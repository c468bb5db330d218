// Growable memory that a kernel fills and a NumPy array then takes over, with no copy.

#ifndef FEEDLINE_CORE_BUFFER_H_
#define FEEDLINE_CORE_BUFFER_H_

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <new>
#include <utility>

#include "core/bytes.h"

namespace feedline {

// Unlike std::vector, it leaves new memory uninitialized. Sizes are in bytes.
class Buffer {
 public:
  // JAX takes a host array without a copy only when it is aligned like this.
  static constexpr size_t kAlignment = 64;

  char* data() const { return data_.get(); }
  size_t size() const { return size_; }

  template <typename T>
  T* as() const {
    return reinterpret_cast<T*>(data());
  }

  // Adds `count` uninitialized values, and returns the first.
  template <typename T>
  FEEDLINE_INLINE T* Extend(size_t count) {
    const size_t start = size_, end = start + count * sizeof(T);
    if (FEEDLINE_UNLIKELY(end > capacity_ || !data_)) Reserve(std::max(end, 2 * capacity_));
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

  __attribute__((noinline)) void Reserve(size_t capacity) {
    if (data_ && capacity <= capacity_) return;
    void* grown = nullptr;
    if (posix_memalign(&grown, kAlignment, std::max(capacity, kAlignment))) throw std::bad_alloc();
    if (size_) std::memcpy(grown, data(), size_);
    data_.reset(static_cast<char*>(grown));
    capacity_ = capacity;
  }

  // Gives up the memory, which is never null, for the caller to free().
  char* Release() {
    Reserve(0);
    size_ = capacity_ = 0;
    return data_.release();
  }

 private:
  struct Free {
    void operator()(char* memory) const { std::free(memory); }
  };

  std::unique_ptr<char, Free> data_;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

}  // namespace feedline

#endif  // FEEDLINE_CORE_BUFFER_H_
