// Python's `Payloads`, for the bindings that parse them.

#ifndef FEEDLINE_RECORDS_PYTHON_PAYLOADS_H_
#define FEEDLINE_RECORDS_PYTHON_PAYLOADS_H_

#include <vector>

#include "core/python.h"
#include "records/kernels/example.h"

namespace feedline::records {

// Below this, parsing takes less time than passing the GIL around.
constexpr size_t kBytesWorthReleasing = 16 << 10;

// A `Payloads` tuple, as views that are valid while this lives.
class Records {
 public:
  explicit Records(PyObject* payloads) : block_(Item(payloads, 0)) {
    const python::Array<int64_t> starts(Item(payloads, 1)), sizes(Item(payloads, 2));
    python::Require(starts.size() == sizes.size(), "starts and sizes differ in length");
    const Bytes block = block_.get();
    views.resize(starts.size());
    for (size_t i = 0; i < views.size(); ++i) {
      const size_t start = starts[i], size = sizes[i];
      python::Require(start <= block.size() && size <= block.size() - start,
                      "a payload is out of bounds");
      views[i] = {block.data() + start, size};
    }
  }

  // Returns `work(views)`, which may throw ParseError, and must not touch Python.
  template <typename Work>
  auto Run(Work work, bool release_gil = true) const {
    try {
      python::GilRelease release(release_gil && block_.get().size() >= kBytesWorthReleasing);
      return work(views);
    } catch (const ParseError& error) {
      python::Raise(
          "feedline.records.examples._faults", "ParseFault",
          python::Build("inOL", int(error.problem), Py_ssize_t(error.row),
                        python::NewBytes(error.name).get(), static_cast<long long>(error.found)));
    }
  }

  std::vector<Bytes> views;

 private:
  static PyObject* Item(PyObject* tuple, int index) {
    PyObject* item = PyTuple_GetItem(tuple, index);
    if (!item) throw python::ErrorSet();
    return item;
  }

  const python::BytesView block_;
};

}  // namespace feedline::records

#endif  // FEEDLINE_RECORDS_PYTHON_PAYLOADS_H_
