// The module feedline.wavenet_input._native. Its stub file documents the functions.

#include <cmath>
#include <string>
#include <vector>

#include "core/python.h"
#include "records/python_payloads.h"
#include "wavenet_input/lightcurves/formats/cells.h"
#include "wavenet_input/series.h"

namespace feedline::wavenet_input {
namespace {

using namespace python;

std::vector<std::string> Names(PyObject* list) {
  std::vector<std::string> names;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list); ++i) {
    names.emplace_back(BytesView(PyList_GET_ITEM(list, i)).get());
  }
  return names;
}

// Appends an uninitialized array to `arrays` for each of the lists of channels in `list`.
std::vector<Output> NewOutputs(PyObject* list, size_t columns, size_t rows, Py_ssize_t width,
                               const Ref& arrays) {
  Require(width >= 0 && width <= INT32_MAX, "the width is out of range");
  std::vector<Output> outputs;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list); ++i) {
    const Array<int64_t> channels(PyList_GET_ITEM(list, i));
    for (size_t c = 0; c < channels.size(); ++c) {
      Require(channels[c] >= -1 && channels[c] < int64_t(columns), "no such column");
    }
    npy_intp sizes[] = {npy_intp(rows), width, npy_intp(channels.size())};
    PyArray_Dims shape = {sizes, 3};
    Buffer values;
    values.Extend<float>(sizes[0] * sizes[1] * sizes[2]);
    const Ref array(
        PyArray_Newshape(AsArray(ArrayFrom(values, NPY_FLOAT32).get()), &shape, NPY_CORDER));
    Append(arrays, array);
    outputs.push_back({std::vector(channels.data(), channels.data() + channels.size()),
                       static_cast<float*>(PyArray_DATA(AsArray(array.get())))});
  }
  return outputs;
}

// A Padder with the arrays that it writes to.
struct OpenPadder : Padder {
  OpenPadder(Job job, Ref arrays) : Padder(std::move(job)), arrays(std::move(arrays)) {}

  const Ref arrays;
};

Ref NewPadder(PyObject* arguments) {
  PyObject *names, *list, *starts_object;
  int has_id, random;
  Py_ssize_t width;
  Unpack(arguments, "O!pO!Opn", &PyList_Type, &names, &has_id, &PyList_Type, &list, &starts_object,
         &random, &width);
  Require(PyList_GET_SIZE(names) > has_id, "there is no series");
  const Array<int64_t> starts(starts_object);
  const auto lengths = Array<int64_t>::Empty(starts.size());
  const auto ids = Array<int32_t>::Empty(starts.size());
  Ref arrays(PyList_New(0));
  Padder::Job job{Names(names),
                  NewOutputs(list, PyList_GET_SIZE(names) - has_id, starts.size(), width, arrays),
                  width,
                  {starts.data(), starts.data() + starts.size()},
                  bool(random),
                  lengths.data(),
                  has_id ? ids.data() : nullptr};
  if (has_id) Append(arrays, Ref::Share(ids.get()));
  Append(arrays, Ref::Share(lengths.get()));
  const Ref kept(PyList_AsTuple(arrays.get()));
  std::unique_ptr<storage::Visitor> padder =
      std::make_unique<OpenPadder>(std::move(job), Ref::Share(kept.get()));
  return Build("OO", Wrap(std::move(padder)).get(), kept.get());
}

Ref Fill(PyObject* arguments) {
  PyObject *handle, *payloads;
  int release_gil;
  Unpack(arguments, "OOp", &handle, &payloads, &release_gil);
  auto* padder = dynamic_cast<Padder*>(&Unwrap<storage::Visitor>(handle));
  Require(padder, "the visitor is no padder");
  const auto fill = [&](auto& views) {
    for (size_t row = 0; row < views.size(); ++row) padder->Fill(row, views[row], {});
  };
  records::Records(payloads).Run(fill, release_gil);
  return Ref::Share(Py_None);
}

Ref CutText(PyObject* arguments) {
  PyObject* object;
  char separator;
  long long width;
  Unpack(arguments, "OcL", &object, &separator, &width);
  Require(separator != '\n' && separator != '#', "the separator is reserved");
  Buffer rows, cells;
  Cut(BytesView(object).get(), separator, width, rows, cells);
  return Build("OO", ArrayFrom(rows, NPY_INT64).get(), ArrayFrom(cells, NPY_INT64).get());
}

// Python's `Cells`.
class Column {
 public:
  Column(PyObject* text, PyObject* spans) : text_(text), spans_(spans) {
    for (size_t i = 0; i < size(); ++i) {
      const auto [start, end] = cells()[i];
      Require(0 <= start && start <= end && size_t(end) <= text_.get().size(),
              "a cell is out of bounds");
    }
  }

  size_t size() const { return spans_.size() / 2; }
  Bytes text() const { return text_.get(); }
  const Cell* cells() const { return reinterpret_cast<const Cell*>(spans_.data()); }
  Bytes operator[](size_t i) const {
    return text().substr(cells()[i].start, cells()[i].end - cells()[i].start);
  }

 private:
  const BytesView text_;
  const Array<int64_t> spans_;
};

Ref Holding(PyObject* arguments) {
  PyObject *text, *spans;
  char character;
  Unpack(arguments, "OOc", &text, &spans, &character);
  const Column column(text, spans);
  Buffer found;
  for (size_t i = 0; i < column.size(); ++i) found.Push(column[i].find(character) != Bytes::npos);
  return ArrayFrom(found, NPY_BOOL);
}

Ref PlainNumbers(PyObject* arguments) {
  PyObject *text, *spans;
  char mark;
  Unpack(arguments, "OOc", &text, &spans, &mark);
  const Column column(text, spans);
  const auto values = Array<double>::Empty(column.size());
  Buffer others;
  for (size_t i = 0; i < column.size(); ++i) {
    const std::optional<double> value = PlainNumber(column[i], mark);
    values[i] = value.value_or(NAN);
    if (!value) others.Push<int64_t>(i);
  }
  return Build("OO", values.get(), ArrayFrom(others, NPY_INT64).get());
}

Ref EncodeCells(PyObject* arguments) {
  PyObject *text, *spans;
  Unpack(arguments, "OO", &text, &spans);
  const Column column(text, spans);
  const auto codes = Array<int64_t>::Empty(column.size());
  Buffer firsts;
  Encode(column.text(), column.cells(), column.size(), codes.data(), firsts);
  return Build("OO", codes.get(), ArrayFrom(firsts, NPY_INT64).get());
}

}  // namespace

PyMODINIT_FUNC PyInit__native() {
  return CreateModule("feedline.wavenet_input._native",
                      {Function<CutText>("cut"), Function<EncodeCells>("encode"),
                       Function<Holding>("holding"), Function<Fill>("fill"),
                       Function<NewPadder>("padder"), Function<PlainNumbers>("plain_numbers")});
}

}  // namespace feedline::wavenet_input
