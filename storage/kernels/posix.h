// The system's calls for files. macOS lacks those that only affect speed.

#ifndef FEEDLINE_STORAGE_KERNELS_POSIX_H_
#define FEEDLINE_STORAGE_KERNELS_POSIX_H_

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

#ifdef __APPLE__
#define posix_fadvise(...)
#define st_ctim st_ctimespec
#define st_mtim st_mtimespec
#define RUSAGE_THREAD RUSAGE_SELF
#endif

namespace feedline::storage {

// Reads until `size` bytes are there or the file ends, and returns how many there are.
inline size_t ReadAt(int descriptor, uint64_t offset, size_t size, char* out) {
  size_t done = 0;
  while (done < size) {
    const ssize_t count = pread(descriptor, out + done, size - done, offset + done);
    if (count == 0) break;
    if (count > 0) {
      done += count;
    } else if (errno != EINTR) {
      throw std::system_error(errno, std::generic_category());
    }
  }
  return done;
}

}  // namespace feedline::storage

#endif  // FEEDLINE_STORAGE_KERNELS_POSIX_H_
