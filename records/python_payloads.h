// Python's `Payloads`, for the bindings that parse them.

#ifndef FEEDLINE_RECORDS_PYTHON_PAYLOADS_H_
#define FEEDLINE_RECORDS_PYTHON_PAYLOADS_H_

#include "core/python.h"
#include "records/kernels/example.h"
#include "storage/python_payloads.h"

namespace feedline::records {

// Below this, parsing takes less time than passing the GIL around.
constexpr size_t kBytesWorthReleasing = 16 << 10;

struct Records : storage::Payloads {
  using Payloads::Payloads;

  // Returns `work(views)`, which may throw ParseError, and must not touch Python.
  template <typename Work>
  auto Run(Work work, bool release_gil = true) const {
    try {
      python::GilRelease release(release_gil && block.get().size() >= kBytesWorthReleasing);
      return work(views);
    } catch (const ParseError& error) {
      python::Raise(
          "feedline.records.examples._faults", "ParseFault",
          python::Build("inOL", int(error.problem), Py_ssize_t(error.row),
                        python::NewBytes(error.name).get(), static_cast<long long>(error.found)));
    }
  }
};

}  // namespace feedline::records

#endif  // FEEDLINE_RECORDS_PYTHON_PAYLOADS_H_
