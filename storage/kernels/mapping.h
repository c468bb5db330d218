// Memory maps of files, and a way to read them that survives the file shrinking.

#ifndef FEEDLINE_STORAGE_KERNELS_MAPPING_H_
#define FEEDLINE_STORAGE_KERNELS_MAPPING_H_

#include <cstddef>
#include <memory>

#include "core/bytes.h"

namespace feedline::storage {

// A read-only map of a whole file. It holds no file descriptor. Touching a page reads only that
// page from the disk, and not the megabytes around it.
class Mapping {
 public:
  static constexpr char kName[] = "feedline.storage.Mapping";

  // Returns null if the file cannot be mapped, or if this process has too many maps already.
  static std::unique_ptr<Mapping> Create(int descriptor, size_t size);

  Mapping(const Mapping&) = delete;
  ~Mapping();

  char* data() const { return data_; }

 private:
  Mapping(char* data, size_t size);

  char* const data_;
  const size_t size_;
};

// Runs `body(context)`, and returns false if it touched a mapped page that its file no longer
// has, which would otherwise kill the process with SIGBUS. `body` is then abandoned where it
// stood, so it must own nothing and hold no lock. It costs one system call, and a
// process that has no Mapping gets no handler.
bool RunGuarded(void (*body)(void*), void* context);

template <typename Body>
bool RunGuarded(Body body) {
  return RunGuarded([](void* context) { (*static_cast<Body*>(context))(); }, &body);
}

}  // namespace feedline::storage

#endif  // FEEDLINE_STORAGE_KERNELS_MAPPING_H_
