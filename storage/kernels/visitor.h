// How one extension hands records to another, one at a time, while each is still in the cache.

#ifndef FEEDLINE_STORAGE_KERNELS_VISITOR_H_
#define FEEDLINE_STORAGE_KERNELS_VISITOR_H_

#include "core/bytes.h"

namespace feedline::storage {

class Visitor {
 public:
  static constexpr char kName[] = "feedline.storage.Visitor";

  virtual ~Visitor() = default;

  // Takes a payload, which is valid only during the call. Returns false to end the visit. It runs
  // without the GIL. `ahead` will be read next, and may only be prefetched.
  virtual bool Visit(size_t row, Bytes payload, Bytes ahead) noexcept = 0;
};

}  // namespace feedline::storage

#endif  // FEEDLINE_STORAGE_KERNELS_VISITOR_H_
