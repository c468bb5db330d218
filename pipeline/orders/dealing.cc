#include "pipeline/orders/dealing.h"

#include <numeric>
#include <vector>

namespace feedline::pipeline {

void Deal(const int64_t* shares, size_t sources, const int64_t* positions, size_t count,
          int64_t* source_out, int64_t* own_out) {
  // Each source has taken `position * share / total`, rounded, of the positions before `position`.
  struct Counter {
    int64_t share, total, taken, remainder;
  };
  std::vector<Counter> counters(sources);
  int64_t total = std::accumulate(shares, shares + sources, int64_t{0});
  for (size_t k = 0; k < sources; total -= shares[k++]) counters[k] = {shares[k], total, 0, 0};

  for (size_t i = 0; i < count; ++i) {
    // From one position to the next, the counters move on with no division.
    if (!i || positions[i] - 1 != positions[i - 1]) {
      int64_t left = positions[i];
      for (Counter& each : counters) {
        const int64_t part = left % each.total * each.share + each.total / 2;
        each.taken = left / each.total * each.share + part / each.total;
        each.remainder = part % each.total;
        left -= each.taken;
      }
    }
    Counter* taker = counters.data();  // The last one takes all that is left.
    while ((taker->remainder += taker->share) < taker->total) ++taker;
    taker->remainder -= taker->total;
    source_out[i] = taker - counters.data();
    own_out[i] = taker->taken++;
  }
}

}  // namespace feedline::pipeline
