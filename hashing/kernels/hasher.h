// Hashes whole columns, on several threads if they are large, and crosses columns of hashes.

#ifndef FEEDLINE_HASHING_KERNELS_HASHER_H_
#define FEEDLINE_HASHING_KERNELS_HASHER_H_

#include <functional>
#include <optional>

#include "core/buffer.h"
#include "hashing/kernels/block.h"
#include "hashing/kernels/table.h"

namespace feedline::hashing {

// Starting a thread takes as long as hashing about half this many strings.
constexpr size_t kStringsPerThread = 64 << 10;

struct Recipe {
  Hash hash;
  uint64_t buckets;           // 0 for the hash itself.
  std::optional<Bytes> mask;  // If set, this string gives 0, and the buckets start at 1.
  size_t threads;             // The most to use.

  // If set, a string in the table gives its number there plus the number of buckets. Other strings
  // are hashed, or give -1 if there are no buckets.
  Table* table = nullptr;
};

// The Fill of one of the layouts in columns.h.
using Fill = std::function<bool(size_t first, Block& block, Buffer& scratch)>;

// Writes `count` results, and returns false if `fill` does.
bool HashColumn(const Recipe& recipe, const Fill& fill, size_t count, uint64_t* out);

// Replaces each hash by its remainder.
void Reduce(uint64_t buckets, uint64_t* hashes, size_t count);

// Rows of hashes: row `i` is from `splits[i]` up to `splits[i + 1]`.
struct Rows {
  const uint64_t* values;
  const int64_t* splits;
};

// Writes TensorFlow's FingerprintCat64 of every pair within each row, the right one varying
// fastest.
void Cross(Rows left, Rows right, size_t rows, uint64_t* out);

// The same for columns that have one value in each row.
void Concatenate(const uint64_t* left, const uint64_t* right, size_t rows, uint64_t* out);

}  // namespace feedline::hashing

#endif  // FEEDLINE_HASHING_KERNELS_HASHER_H_
