#include "hashing/kernels/hasher.h"

#include <atomic>
#include <system_error>
#include <thread>
#include <vector>

namespace feedline::hashing {
namespace {

constexpr size_t kStringsPerTask = 16 * Block::kCapacity;
constexpr size_t kMostThreads = 16;  // With more, memory bandwidth is the limit.

void LookUp(const Recipe& recipe, const Buckets& buckets, Block& block, uint64_t* out) {
  const Kernels& kernels = ChosenKernels();
  alignas(64) uint64_t hashes[Block::kPadded];
  uint32_t numbers[Block::kCapacity];
  recipe.table->Find(block, numbers);
  if (recipe.buckets > 1) {
    kernels.hash(recipe.hash, block, hashes);
    kernels.reduce(buckets, hashes, block.count, out);
  } else {
    std::fill_n(out, block.count, recipe.buckets ? buckets.first : UINT64_MAX);
  }
  const uint64_t first = buckets.first + recipe.buckets;
  for (size_t i = 0; i < block.count; ++i) {
    out[i] = numbers[i] == Table::kAbsent ? out[i] : first + numbers[i];
  }
}

bool HashRange(const Recipe& recipe, const Fill& fill, size_t first, size_t end, uint64_t* out) {
  const Kernels& kernels = ChosenKernels();
  const Buckets buckets(std::max<uint64_t>(recipe.buckets, 1), recipe.mask.has_value());
  Block block;
  Buffer scratch;
  alignas(64) uint64_t hashes[Block::kPadded];
  for (; first < end; first += block.count) {
    block.count = std::min(end - first, Block::kCapacity);
    scratch.Truncate(0);
    if (!fill(first, block, scratch)) return false;
    if (recipe.table) {
      LookUp(recipe, buckets, block, out + first);
    } else if (recipe.buckets) {
      kernels.hash(recipe.hash, block, hashes);
      kernels.reduce(buckets, hashes, block.count, out + first);
    } else {
      kernels.hash(recipe.hash, block, hashes);
      std::copy_n(hashes, block.count, out + first);
    }
    if (!recipe.mask) continue;
    for (size_t i = 0; i < block.count; ++i) {
      if (Bytes(block.starts[i], block.sizes[i]) == *recipe.mask) out[first + i] = 0;
    }
  }
  return true;
}

FEEDLINE_INLINE uint64_t Concatenated(uint64_t left, uint64_t right) {
  constexpr uint64_t kFactor = 0xC6A4A7935BD1E995;
  const auto mixed = [](uint64_t word) { return word ^ word >> 47; };
  return mixed(mixed((left ^ kFactor ^ mixed(right * kFactor) * kFactor) * kFactor) * kFactor);
}

}  // namespace

bool HashColumn(const Recipe& recipe, const Fill& fill, size_t count, uint64_t* out) {
  const size_t threads = std::min({count / kStringsPerThread, kMostThreads, recipe.threads});
  if (threads <= 1 || (recipe.table && recipe.table->growing()))
    return HashRange(recipe, fill, 0, count, out);

  std::atomic<size_t> next{0};
  std::atomic<bool> valid{true}, out_of_memory{false};
  const auto work = [&] {
    try {
      for (size_t first; valid && (first = next.fetch_add(kStringsPerTask)) < count;) {
        const size_t end = std::min(first + kStringsPerTask, count);
        if (!HashRange(recipe, fill, first, end, out)) valid = false;
      }
    } catch (const std::bad_alloc&) {
      out_of_memory = true;
    }
  };
  std::vector<std::thread> helpers;
  helpers.reserve(threads);
  try {
    while (helpers.size() + 1 < threads) helpers.emplace_back(work);
  } catch (const std::system_error&) {
    // The threads that did start do all the work.
  }
  work();
  for (std::thread& helper : helpers) helper.join();
  if (out_of_memory) throw std::bad_alloc();
  return valid;
}

void Reduce(uint64_t buckets, uint64_t* hashes, size_t count) {
  ChosenKernels().reduce(Buckets(buckets, 0), hashes, count, hashes);
}

void Cross(Rows left, Rows right, size_t rows, uint64_t* out) {
  for (size_t row = 0; row < rows; ++row) {
    for (int64_t i = left.splits[row]; i < left.splits[row + 1]; ++i) {
      for (int64_t j = right.splits[row]; j < right.splits[row + 1]; ++j) {
        *out++ = Concatenated(left.values[i], right.values[j]);
      }
    }
  }
}

void Concatenate(const uint64_t* left, const uint64_t* right, size_t rows, uint64_t* out) {
  FEEDLINE_SCALAR_LOOP
  for (size_t row = 0; row < rows; ++row) out[row] = Concatenated(left[row], right[row]);
}

}  // namespace feedline::hashing
