// Python's `Payloads`, for the bindings that read them.

#ifndef FEEDLINE_STORAGE_PYTHON_PAYLOADS_H_
#define FEEDLINE_STORAGE_PYTHON_PAYLOADS_H_

#include <vector>

#include "core/python.h"

namespace feedline::storage {

// A `Payloads` tuple, as views that are valid while this lives.
class Payloads {
 public:
  explicit Payloads(PyObject* payloads) : block(Item(payloads, 0)) {
    const python::Array<int64_t> starts(Item(payloads, 1)), sizes(Item(payloads, 2));
    python::Require(starts.size() == sizes.size(), "starts and sizes differ in length");
    const Bytes all = block.get();
    views.resize(starts.size());
    for (size_t i = 0; i < views.size(); ++i) {
      const size_t start = starts[i], size = sizes[i];
      python::Require(start <= all.size() && size <= all.size() - start,
                      "a payload is out of bounds");
      views[i] = {all.data() + start, size};
    }
  }

  const python::BytesView block;
  std::vector<Bytes> views;

 private:
  static PyObject* Item(PyObject* tuple, int index) {
    PyObject* item = PyTuple_GetItem(tuple, index);
    if (!item) throw python::ErrorSet();
    return item;
  }
};

}  // namespace feedline::storage

#endif  // FEEDLINE_STORAGE_PYTHON_PAYLOADS_H_
