// The system's calls for files. macOS lacks those that only affect speed.

#ifndef FEEDLINE_RECORDS_KERNELS_POSIX_H_
#define FEEDLINE_RECORDS_KERNELS_POSIX_H_

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#define posix_fadvise(...)
#define st_mtim st_mtimespec
#define RUSAGE_THREAD RUSAGE_SELF
#endif

#endif  // FEEDLINE_RECORDS_KERNELS_POSIX_H_
