// The module feedline.hashing._native. Its stub file documents the functions.

#include <vector>

#include "core/python.h"
#include "hashing/kernels/columns.h"
#include "hashing/kernels/hasher.h"
#include "hashing/python_columns.h"

namespace feedline::hashing {
namespace {

using namespace python;

// Below this, hashing takes less time than releasing the GIL and taking it back.
constexpr size_t kStringsWorthReleasing = 8192;

template <typename Column>
Fill FillOf(const Column& column) {
  return [&column](size_t first, Block& block, Buffer& scratch) {
    return column.Fill(first, block, scratch);
  };
}

// A `_recipe.Recipe`, for `count` strings. Making one may run Python code.
struct Request {
  Request(PyObject* tuple, size_t count) {
    Require(PyTuple_Check(tuple) && PyTuple_GET_SIZE(tuple) >= 8, "not a recipe");
    const auto number = [tuple](int field) {
      const uint64_t value = PyLong_AsUnsignedLongLongMask(PyTuple_GET_ITEM(tuple, field));
      if (value == UINT64_MAX && PyErr_Occurred()) throw ErrorSet();
      return value;
    };
    Require(number(0) <= size_t(Algorithm::kSip) && number(1) <= INT64_MAX, "not a recipe");
    recipe = {{Algorithm(number(0)), {number(2), number(3)}}, number(1), {}, number(4)};
    if (PyObject* mask = PyTuple_GET_ITEM(tuple, 5); PyBytes_Check(mask)) {
      recipe.mask.emplace(PyBytes_AS_STRING(mask), PyBytes_GET_SIZE(mask));
    }
    strings = PyTuple_GET_ITEM(tuple, 6) == Py_True;
    integers = PyTuple_GET_ITEM(tuple, 7) == Py_True;
    if (PyTuple_GET_SIZE(tuple) > 8 && PyTuple_GET_ITEM(tuple, 8) != Py_None) {
      recipe.table = &Unwrap<Table>(PyTuple_GET_ITEM(tuple, 8));
    }
    if (!recipe.threads && count >= 2 * kStringsPerThread) {
      const Ref core(PyImport_ImportModule("feedline.core"));
      const Ref cpus(PyObject_CallMethod(core.get(), "usable_cpus", nullptr));
      recipe.threads = PyLong_AsSize_t(cpus.get());
    }
  }

  // Returns an array of this shape, or None if an item is not valid.
  template <typename Column>
  Ref Run(const Column& column, int rank, const npy_intp* shape, bool needs_gil = false) const {
    const int type = recipe.buckets || recipe.table ? NPY_INT64 : NPY_UINT64;
    Ref result(PyArray_SimpleNew(rank, shape, type));
    const size_t count = PyArray_SIZE(AsArray(result.get()));
    auto* const out = static_cast<uint64_t*>(PyArray_DATA(AsArray(result.get())));
    bool valid;
    {
      GilRelease release(!needs_gil && count >= kStringsWorthReleasing);
      valid = HashColumn(recipe, FillOf(column), count, out);
    }
    return valid ? std::move(result) : None();
  }

  Recipe recipe;
  bool strings, integers;
};

Ref HashArray(const Request& request, PyArrayObject* array) {
  const int rank = PyArray_NDIM(array);
  if (!rank || PyArray_ISBYTESWAPPED(array) || (rank > 1 && !PyArray_IS_C_CONTIGUOUS(array))) {
    return None();
  }
  const size_t width = PyArray_ITEMSIZE(array);
  const Strided items{PyArray_BYTES(array), rank == 1 ? PyArray_STRIDE(array, 0) : npy_intp(width)};
  const auto run = [&](const auto& column, bool needs_gil = false) {
    return request.Run(column, rank, PyArray_DIMS(array), needs_gil);
  };
  if (request.integers && width == 8) {
    if (PyArray_ISSIGNED(array)) return run(Decimals<int64_t>{items});
    if (PyArray_ISUNSIGNED(array)) return run(Decimals<uint64_t>{items});
  }
  switch (request.strings ? PyArray_TYPE(array) : NPY_NOTYPE) {
    case NPY_STRING:
      return run(PaddedBytes{items, width});
    case NPY_UNICODE:
      return run(PaddedUnicode{items, width});
    case NPY_OBJECT:
      return run(Objects{items, size_t(PyArray_SIZE(array))}, /*needs_gil=*/true);
    case NPY_VSTRING:
      // Waiting for the GIL with its allocator locked could deadlock.
      return run(PackedStrings(items, PyArray_DESCR(array)), /*needs_gil=*/true);
    default:
      return None();
  }
}

Ref HashValues(PyObject* arguments) {
  Require(PyTuple_GET_SIZE(arguments) == 2, "hash takes values and a recipe");
  PyObject* const values = PyTuple_GET_ITEM(arguments, 0);
  const bool is_sequence = PyList_Check(values) || PyTuple_Check(values);
  const Request request(PyTuple_GET_ITEM(arguments, 1),
                        is_sequence ? PySequence_Fast_GET_SIZE(values) : PyArray_Size(values));
  if (PyArray_CheckExact(values)) return HashArray(request, AsArray(values));
  if (!request.strings || !is_sequence) return None();
  const Ref held = Unchanging(values);
  const npy_intp count = PySequence_Fast_GET_SIZE(held.get());
  PyObject** const first = PySequence_Fast_ITEMS(held.get());
  const Strided items{reinterpret_cast<char*>(first), sizeof(PyObject*)};
  return request.Run(Objects{items, size_t(count)}, 1, &count, /*needs_gil=*/true);
}

Ref HashArrow(PyObject* arguments) {
  int layout;
  Py_ssize_t length;
  PyObject *parts, *recipe;
  Unpack(arguments, "CnO!O", &layout, &length, &PyTuple_Type, &parts, &recipe);
  const Request request(recipe, length);
  // The tuple keeps the memory alive.
  std::vector<Bytes> buffers;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(parts); ++i) {
    buffers.push_back(BytesView(PyTuple_GET_ITEM(parts, i)).get());
  }
  const npy_intp count = length;
  Require(count > 0 && !buffers.empty(), "there is nothing to hash");
  const char* const first = buffers[0].data();
  if (layout == 'w') {
    return request.Run(ArrowFixed{{first, ptrdiff_t(buffers[0].size() / count)}}, 1, &count);
  }
  if (layout == 'v') {
    Require(buffers[0].size() / ArrowViews::kViewSize >= size_t(count), "too few views");
    return request.Run(ArrowViews{first, buffers.data() + 1, buffers.size() - 1}, 1, &count);
  }
  const size_t width = layout == 'Z' ? 8 : 4;
  Require(buffers.size() == 2 && buffers[0].size() / width > size_t(count), "too few offsets");
  if (width == 8) {
    return request.Run(ArrowOffsets<int64_t>{reinterpret_cast<const int64_t*>(first), buffers[1]},
                       1, &count);
  }
  return request.Run(ArrowOffsets<int32_t>{reinterpret_cast<const int32_t*>(first), buffers[1]}, 1,
                     &count);
}

Ref HashColumns(PyObject* arguments) {
  struct Job {
    Recipe recipe;
    ArrowOffsets<int64_t> strings;
    Ref result;
  };
  PyObject* tuple;  // It keeps the memory alive.
  Unpack(arguments, "O!", &PyTuple_Type, &tuple);
  std::vector<Job> jobs;
  size_t total = 0;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); ++i) {
    PyObject *offsets_object, *data, *recipe;
    Unpack(PyTuple_GET_ITEM(tuple, i), "OOO", &offsets_object, &data, &recipe);
    const Array<int64_t> offsets(offsets_object);
    Require(offsets.size() && offsets.get() == offsets_object, "the offsets are not int64");
    const npy_intp shape[] = {npy_intp(offsets.size() - 1), 1};
    jobs.push_back({Request(recipe, shape[0]).recipe,
                    {offsets.data(), BytesView(data).get()},
                    Ref(PyArray_SimpleNew(2, shape, NPY_INT64))});
    total += shape[0];
  }
  bool valid = true;
  {
    GilRelease release(total >= kStringsWorthReleasing);
    for (const Job& job : jobs) {
      PyArrayObject* const out = AsArray(job.result.get());
      valid &= HashColumn(job.recipe, FillOf(job.strings), PyArray_DIM(out, 0),
                          static_cast<uint64_t*>(PyArray_DATA(out)));
    }
  }
  Ref results(PyList_New(0));
  for (const Job& job : jobs) Append(results, job.result);
  return valid ? std::move(results) : None();
}

Ref NewTable(PyObject*) { return Wrap(std::make_unique<Table>()); }

Ref FreezeTable(PyObject* arguments) {
  PyObject* handle;
  Unpack(arguments, "O", &handle);
  Table& table = Unwrap<Table>(handle);
  table.Freeze();
  const auto view = [handle](const Buffer& buffer, int type) {
    return ArrayOver(buffer.data(), buffer.size(), type, Ref::Share(handle), /*writable=*/false);
  };
  return Build("OO", view(table.data(), NPY_UINT8).get(), view(table.offsets(), NPY_INT64).get());
}

Ref ConcatenateColumns(PyObject* arguments) {
  PyObject *left_object, *right_object;
  Unpack(arguments, "OO", &left_object, &right_object);
  const Array<uint64_t> left(left_object), right(right_object);
  Require(left.size() == right.size(), "the columns differ in length");
  auto out = Array<uint64_t>::Empty(left.size());
  {
    GilRelease release(out.size() >= kStringsWorthReleasing);
    Concatenate(left.data(), right.data(), out.size(), out.data());
  }
  return out.Take();
}

Ref CrossRows(PyObject* arguments) {
  PyObject* objects[4];
  Unpack(arguments, "OOOO", &objects[0], &objects[1], &objects[2], &objects[3]);
  const Array<uint64_t> left(objects[0]), right(objects[2]);
  const Array<int64_t> left_splits(objects[1]), right_splits(objects[3]);
  const auto fits = [](const Array<int64_t>& splits, size_t size) {
    const int64_t *first = splits.data(), *end = first + splits.size();
    return first != end && !*first && size_t(end[-1]) == size && std::is_sorted(first, end);
  };
  Require(fits(left_splits, left.size()) && fits(right_splits, right.size()) &&
              left_splits.size() == right_splits.size(),
          "the row splits do not fit");
  const size_t rows = left_splits.size() - 1;
  auto splits = Array<int64_t>::Empty(rows + 1);
  splits[0] = 0;
  for (size_t row = 0; row < rows; ++row) {
    int64_t pairs;
    const bool overflow = __builtin_mul_overflow(left_splits[row + 1] - left_splits[row],
                                                 right_splits[row + 1] - right_splits[row], &pairs);
    if (overflow || __builtin_add_overflow(splits[row], pairs, &splits[row + 1]))
      throw std::bad_alloc();
  }
  const auto out = Array<uint64_t>::Empty(splits[rows]);
  {
    GilRelease release(out.size() >= kStringsWorthReleasing);
    Cross({left.data(), left_splits.data()}, {right.data(), right_splits.data()}, rows, out.data());
  }
  return Build("OO", out.get(), splits.get());
}

Ref ReduceInPlace(PyObject* arguments) {
  PyObject* object;
  long long buckets;
  Unpack(arguments, "OL", &object, &buckets);
  const Array<uint64_t> hashes(object);
  Require(buckets > 0 && hashes.get() == object, "reduce takes a contiguous array and a count");
  {
    GilRelease release(hashes.size() >= kStringsWorthReleasing);
    Reduce(buckets, hashes.data(), hashes.size());
  }
  return None();
}

Ref InstructionSets(PyObject*) {
  Ref names(PyList_New(0));
  for (const Isa isa : ThisCpu().available) Append(names, Build("s", IsaName(isa)));
  return Build("sO", IsaName(ThisCpu().isa), names.get());
}

}  // namespace

PyMODINIT_FUNC PyInit__native() {
  return CreateModule("feedline.hashing._native", {
                                                      Function<ConcatenateColumns>("concatenate"),
                                                      Function<CrossRows>("cross"),
                                                      Function<FreezeTable>("freeze"),
                                                      Function<HashArrow>("hash_arrow"),
                                                      Function<HashColumns>("hash_columns"),
                                                      Function<HashValues>("hash"),
                                                      Function<InstructionSets>("instruction_sets"),
                                                      Function<NewTable>("new_table"),
                                                      Function<ReduceInPlace>("reduce"),
                                                  });
}

}  // namespace feedline::hashing
