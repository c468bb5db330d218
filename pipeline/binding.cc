// The module feedline.pipeline._native. Its stub file documents the functions.

#include <algorithm>

#include "core/python.h"
#include "pipeline/orders/permutation.h"

namespace feedline::pipeline {
namespace {

using namespace python;

// Below this, the work takes less time than passing the GIL around.
constexpr size_t kPositionsWorthReleasing = 2048;

Ref DerivedKey(PyObject* arguments) {
  unsigned long long key, number;
  Unpack(arguments, "KK", &key, &number);
  return Build("K", static_cast<unsigned long long>(DeriveKey(key, number)));
}

Ref Shuffled(PyObject* arguments) {
  unsigned long long key;
  long long size;
  PyObject* object;
  Unpack(arguments, "KLO", &key, &size, &object);
  const Array<int64_t> positions(object);
  const int64_t* const first = positions.data();
  const bool valid = std::all_of(first, first + positions.size(), [](int64_t p) { return p >= 0; });
  Require(valid && (size > 0 || !positions.size()), "a position lies outside the stream");
  auto items = Array<int64_t>::Empty(positions.size());
  {
    GilRelease release(positions.size() >= kPositionsWorthReleasing);
    Shuffle(key, size, first, positions.size(), items.data());
  }
  return items.Take();
}

Ref SeedsAt(PyObject* arguments) {
  unsigned long long key;
  PyObject* object;
  Unpack(arguments, "KO", &key, &object);
  const Array<int64_t> positions(object);
  auto seeds = Array<int64_t>::Empty(positions.size());
  Seeds(key, positions.data(), positions.size(), seeds.data());
  return seeds.Take();
}

}  // namespace

PyMODINIT_FUNC PyInit__native() {
  return CreateModule("feedline.pipeline._native", {
                                                       Function<DerivedKey>("derive_key"),
                                                       Function<SeedsAt>("seeds"),
                                                       Function<Shuffled>("shuffle"),
                                                   });
}

}  // namespace feedline::pipeline
