// The randomness of a Loader: keyed permutations and per-row seeds.
//
// Users' saved loader states rely on the exact results. They must never change; a better shuffle
// would be a new function behind a new version of the state.

#ifndef FEEDLINE_PIPELINE_ORDERS_PERMUTATION_H_
#define FEEDLINE_PIPELINE_ORDERS_PERMUTATION_H_

#include <cstddef>
#include <cstdint>

#include "core/random.h"

namespace feedline::pipeline {

// Treats the positions as those of an endless stream of epochs, each a fresh permutation of
// [0, size), and writes the item at each. Positions are not negative, and `size` is positive.
// It takes constant memory and a few nanoseconds a position, whatever the size.
void Shuffle(uint64_t key, int64_t size, const int64_t* positions, size_t count, int64_t* out);

// Writes a non-negative seed for each position.
void Seeds(uint64_t key, const int64_t* positions, size_t count, int64_t* out);

}  // namespace feedline::pipeline

#endif  // FEEDLINE_PIPELINE_ORDERS_PERMUTATION_H_
