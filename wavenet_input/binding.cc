// The module feedline.wavenet_input._native. Its stub file documents the functions.

#include <string>
#include <vector>

#include "core/python.h"
#include "records/python_payloads.h"
#include "wavenet_input/series.h"

namespace feedline::wavenet_input {
namespace {

using namespace python;

// A Table with the records that it points into.
struct OpenTable {
  static constexpr char kName[] = "feedline.wavenet_input.Table";

  explicit OpenTable(PyObject* payloads) : records(payloads) {}

  records::Records records;
  std::unique_ptr<Table> table;
};

Ref Scan(PyObject* arguments) {
  PyObject *payloads, *list;
  Unpack(arguments, "OO!", &payloads, &PyList_Type, &list);
  std::vector<std::string> names;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list); ++i) {
    names.emplace_back(BytesView(PyList_GET_ITEM(list, i)).get());
  }
  auto open = std::make_unique<OpenTable>(payloads);
  // It only walks the records' headers, which is too brief to give up the GIL for.
  const auto scan = [&](auto& views) { return std::make_unique<Table>(views, names); };
  open->table = open->records.Run(scan, /*release_gil=*/false);
  const Table& table = *open->table;
  const auto sizes = Array<int64_t>::Empty(table.rows() * table.columns());
  const auto ids = Array<int64_t>::Empty(table.rows());
  for (size_t row = 0; row < table.rows(); ++row) {
    ids[row] = INT64_MIN;
    for (size_t column = 0; column < table.columns(); ++column) {
      const Series& series = table.at(row, column);
      sizes[row * table.columns() + column] = series.size();
      const bool is_id = series.size() == 1 && table.kind(row, column) == records::Kind::kInt64;
      if (column + 1 == table.columns() && is_id) ids[row] = series.Integer(0);
    }
  }
  return Build("OOO", Wrap(std::move(open)).get(), sizes.get(), ids.get());
}

Ref Pad(PyObject* arguments) {
  PyObject *handle, *list, *starts_object, *counts_object;
  Py_ssize_t width;
  Unpack(arguments, "OO!OOn", &handle, &PyList_Type, &list, &starts_object, &counts_object, &width);
  const Table& table = *Unwrap<OpenTable>(handle).table;
  const Array<int64_t> starts(starts_object), counts(counts_object);
  Require(starts.size() == table.rows() && counts.size() == table.rows(), "the rows differ");
  Require(width >= 0 && width <= INT32_MAX, "the width is out of range");
  std::vector<std::pair<std::vector<int64_t>, float*>> outputs;
  Ref arrays(PyList_New(0));
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list); ++i) {
    const Array<int64_t> channels(PyList_GET_ITEM(list, i));
    for (size_t c = 0; c < channels.size(); ++c) {
      Require(channels[c] >= -1 && channels[c] < int64_t(table.columns()), "no such column");
      for (size_t row = 0; row < table.rows(); ++row) {
        const int64_t size = channels[c] < 0 ? INT64_MAX : table.at(row, channels[c]).size();
        Require(starts[row] >= 0 && counts[row] >= 0 && counts[row] <= width &&
                    counts[row] <= size - starts[row],
                "a window lies outside its series");
      }
    }
    npy_intp sizes[] = {npy_intp(table.rows()), width, npy_intp(channels.size())};
    PyArray_Dims shape = {sizes, 3};
    Buffer values;
    values.Extend<float>(sizes[0] * sizes[1] * sizes[2]);
    const Ref array(
        PyArray_Newshape(AsArray(ArrayFrom(values, NPY_FLOAT32).get()), &shape, NPY_CORDER));
    Append(arrays, array);
    outputs.emplace_back(std::vector(channels.data(), channels.data() + channels.size()),
                         static_cast<float*>(PyArray_DATA(AsArray(array.get()))));
  }
  {
    GilRelease release;
    for (const auto& [channels, out] : outputs)
      table.Pad(channels, starts.data(), counts.data(), width, out);
  }
  return arrays;
}

}  // namespace

PyMODINIT_FUNC PyInit__native() {
  return CreateModule("feedline.wavenet_input._native",
                      {Function<Pad>("pad"), Function<Scan>("scan")});
}

}  // namespace feedline::wavenet_input
