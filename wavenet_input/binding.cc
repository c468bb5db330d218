// The module feedline.wavenet_input._native. Its stub file documents the functions.

#include <string>
#include <vector>

#include "core/python.h"
#include "records/python_payloads.h"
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

}  // namespace

PyMODINIT_FUNC PyInit__native() {
  return CreateModule("feedline.wavenet_input._native",
                      {Function<Fill>("fill"), Function<NewPadder>("padder")});
}

}  // namespace feedline::wavenet_input
