// The module feedline.pipeline._native. Its stub file documents the functions.

#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <optional>
#include <vector>

#include "core/python.h"
#include "pipeline/columns/runs.h"
#include "pipeline/orders/dealing.h"
#include "pipeline/orders/permutation.h"
#include "pipeline/sources/packing.h"

namespace feedline::pipeline {
namespace {

using namespace python;

// Below this, the work takes less time than passing the GIL around.
constexpr size_t kPositionsWorthReleasing = 2048;
constexpr size_t kBytesWorthReleasing = 256 << 10;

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

Ref Dealt(PyObject* arguments) {
  PyObject *shares_object, *positions_object;
  Unpack(arguments, "OO", &shares_object, &positions_object);
  const Array<int64_t> shares(shares_object), positions(positions_object);
  int64_t room = (int64_t{1} << 31) - 1;
  for (size_t k = 0; k < shares.size(); room -= shares[k++]) {
    Require(shares[k] > 0 && shares[k] <= room, "a share is out of bounds");
  }
  const size_t count = positions.size();
  const int64_t* const first = positions.data();
  const bool valid = std::all_of(first, first + count, [](int64_t p) { return p >= 0; });
  Require(valid && shares.size(), "a position lies outside the stream");
  const auto sources = Array<int64_t>::Empty(count), own = Array<int64_t>::Empty(count);
  {
    GilRelease release(count >= kPositionsWorthReleasing);
    Deal(shares.data(), shares.size(), first, count, sources.data(), own.data());
  }
  return Build("OO", sources.get(), own.get());
}

// A contiguous array of numbers, seen as items along its first axis.
struct Items {
  explicit Items(PyObject* object) {
    Require(PyArray_Check(object), "an array is needed");
    PyArrayObject* array = AsArray(object);
    Require(PyArray_NDIM(array) && PyArray_IS_C_CONTIGUOUS(array) &&
                !PyDataType_REFCHK(PyArray_DESCR(array)),
            "a contiguous array of numbers is needed");
    data = PyArray_BYTES(array);
    count = PyArray_DIM(array, 0);
    size = PyArray_ITEMSIZE(array);
    for (int axis = 1; axis < PyArray_NDIM(array); ++axis) size *= PyArray_DIM(array, axis);
  }

  char* data;
  size_t count, size;
};

[[noreturn]] void RaiseDamagedSplits() {
  Raise("feedline.core", "DataError", Build("(s)", "A stored column's row_splits are damaged."));
}

// Returns `items` items in the dtype and the inner shape of `model`.
Ref ArrayLike(PyObject* model, Buffer& values, npy_intp items) {
  PyArrayObject* like = AsArray(model);
  std::vector<npy_intp> shape(PyArray_DIMS(like), PyArray_DIMS(like) + PyArray_NDIM(like));
  shape[0] = items;
  Ref memory = ArrayFrom(values, NPY_UINT8);
  Py_INCREF(PyArray_DESCR(like));
  Ref array(PyArray_NewFromDescr(&PyArray_Type, PyArray_DESCR(like), shape.size(), shape.data(),
                                 nullptr, PyArray_DATA(AsArray(memory.get())), NPY_ARRAY_CARRAY,
                                 nullptr));
  if (PyArray_SetBaseObject(AsArray(array.get()), memory.release())) throw ErrorSet();
  return array;
}

Ref TakenColumns(PyObject* arguments) {
  PyObject *tuple, *rows_object;
  Unpack(arguments, "O!O", &PyTuple_Type, &tuple, &rows_object);
  const Array<int64_t> rows(rows_object);
  const size_t count = rows.size(), width = PyTuple_GET_SIZE(tuple);
  size_t needed = 0;
  for (size_t i = 0; i < count; ++i) {
    Require(rows[i] >= 0, "no such row");
    needed = std::max<size_t>(needed, rows[i] + size_t{1});
  }
  std::vector<Column> columns(width);
  std::vector<PyObject*> models(width);
  std::vector<int> strings(width);
  size_t bytes = 0;
  for (size_t c = 0; c < width; ++c) {
    PyObject* splits_object;
    Unpack(PyTuple_GET_ITEM(tuple, c), "OOp", &models[c], &splits_object, &strings[c]);
    const Items values(models[c]);
    columns[c] = {values.data, values.count, values.size, nullptr};
    if (splits_object == Py_None) {
      Require(needed <= values.count && !strings[c], "no such row");
    } else {
      const Items splits(splits_object);
      Require(splits.size == sizeof(int64_t) && needed < splits.count, "no such row");
      Require(!strings[c] || values.size == 1, "strings are made of bytes");
      columns[c].splits = reinterpret_cast<const int64_t*>(splits.data);
    }
    // A cache miss costs about as much as copying this many bytes.
    bytes += count * (values.size + 64);
  }
  std::vector<TakenRows> taken(width);
  bool whole = true;
  {
    GilRelease release(bytes >= kBytesWorthReleasing);
    for (size_t c = 0; c < width; ++c) whole &= TakeRows(columns[c], rows.data(), count, taken[c]);
  }
  if (!whole) RaiseDamagedSplits();
  Ref result(PyList_New(0));
  for (size_t c = 0; c < width; ++c) {
    auto& [values, splits] = taken[c];
    const int64_t* const ends = splits.as<int64_t>();
    if (!columns[c].splits) {
      Append(result, ArrayLike(models[c], values, count));
    } else if (strings[c]) {
      std::vector<Bytes> texts(count);
      for (size_t i = 0; i < count; ++i)
        texts[i] = {values.data() + ends[i], size_t(ends[i + 1] - ends[i])};
      Append(result, BytesArray(texts.data(), count));
    } else {
      const Ref items = ArrayLike(models[c], values, ends[count]);
      Append(result, Build("OO", items.get(), ArrayFrom(splits, NPY_INT64).get()));
    }
  }
  return result;
}

Ref CopiedRuns(PyObject* arguments) {
  PyObject *from, *starts_object, *counts_object, *to, *targets_object;
  int cold;
  Unpack(arguments, "OOOOOp", &from, &starts_object, &counts_object, &to, &targets_object, &cold);
  const Items values(from), out(to);
  const Array<int64_t> starts(starts_object), counts(counts_object), targets(targets_object);
  Require(starts.size() == counts.size() && starts.size() == targets.size() &&
              values.size == out.size && PyArray_ISWRITEABLE(AsArray(to)),
          "the arrays do not match");
  const Runs runs{starts.data(), counts.data(), starts.size()};
  if (!runs.Within(values.count) ||
      !Runs{targets.data(), runs.counts, runs.size}.Within(out.count)) {
    RaiseDamagedSplits();
  }
  {
    const Bytes bytes(values.data, values.count * values.size);
    GilRelease release(cold || out.count * out.size >= kBytesWorthReleasing);
    if (cold) RequestRuns(bytes, values.size, runs);
    CopyRuns(bytes, values.size, runs, targets.data(), out.data);
  }
  return None();
}

// The documents of one leaf that lie in the same array, for the pieces at `places`, or for all.
struct Documents {
  Items values;
  Array<int64_t> starts;
  std::optional<Array<int64_t>> places;
  bool cold;

  // Copies their pieces, each from `skipped` tokens later. Returns false if one is out of bounds.
  bool Copy(const std::vector<Piece>& pieces, int64_t skipped, char* out) const {
    const size_t count = starts.size();
    std::vector<int64_t> origins(count), counts(count), targets(count);
    for (size_t i = 0; i < count; ++i) {
      const Piece& piece = pieces.at(places ? (*places)[i] : i);
      origins[i] = uint64_t(starts[i]) + piece.start + skipped;
      counts[i] = piece.count;
      targets[i] = piece.target;
    }
    const Runs runs{origins.data(), counts.data(), count};
    if (!runs.Within(values.count)) return false;
    const Bytes bytes(values.data, values.count * values.size);
    if (cold) RequestRuns(bytes, values.size, runs);
    CopyRuns(bytes, values.size, runs, targets.data(), out);
    return true;
  }
};

Ref PackedRows(PyObject* arguments) {
  PyObject *objects[4], *tuple;
  long long length;
  int fit;
  Unpack(arguments, "OOOOLpO!", &objects[0], &objects[1], &objects[2], &objects[3], &length, &fit,
         &PyTuple_Type, &tuple);
  const Array<int64_t> splits(objects[0]), offsets(objects[1]), filled(objects[2]);
  const Array<int64_t> sizes(objects[3]);
  const size_t rows = filled.size(), tokens = rows * length;
  Require(length > 0 && offsets.size() == rows && splits.size() == rows + 1 && !splits[0] &&
              std::is_sorted(&splits[0], &splits[rows] + 1) && size_t(splits[rows]) == sizes.size(),
          "the arrays do not match");
  struct Leaf {
    PyObject* fill;
    Items item;
    int64_t skipped;
    std::vector<Documents> shares;
    Buffer out;
  };
  std::vector<Leaf> leaves;
  bool any_cold = false;
  for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(tuple); ++k) {
    PyObject *fill, *shares, *values, *starts, *places;
    long long skipped;
    Unpack(PyTuple_GET_ITEM(tuple, k), "OLO!", &fill, &skipped, &PyTuple_Type, &shares);
    Leaf& leaf = leaves.emplace_back(Leaf{fill, Items(fill), skipped, {}, {}});
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(shares); ++i) {
      int cold;
      Unpack(PyTuple_GET_ITEM(shares, i), "OOOp", &values, &starts, &places, &cold);
      Documents own{Items(values), Array<int64_t>(starts), {}, bool(cold)};
      if (!PySlice_Check(places)) own.places.emplace(places);
      Require(leaf.item.count && own.values.size == leaf.item.size &&
                  own.starts.size() == (own.places ? own.places->size() : sizes.size()),
              "the arrays do not match");
      leaf.shares.push_back(std::move(own));
      any_cold |= cold;
    }
    leaf.out.Extend<char>(tokens * leaf.item.size);
  }
  Buffer segments, positions;
  bool whole = true, fits;
  {
    GilRelease release(any_cold || tokens * 2 * sizeof(int32_t) >= kBytesWorthReleasing);
    std::vector<Piece> pieces(sizes.size());
    fits = LayOut({splits.data(), offsets.data(), filled.data(), rows, length, bool(fit)},
                  sizes.data(), pieces.data(), segments.Extend<int32_t>(tokens),
                  positions.Extend<int32_t>(tokens));
    for (size_t k = 0; fits && k < leaves.size(); ++k) {
      const auto& [fill, item, skipped, shares, out] = leaves[k];
      for (size_t row = 0; row < rows; ++row) {
        for (size_t at = row * length + filled[row]; at < (row + 1) * length; ++at) {
          std::memcpy(out.data() + at * item.size, item.data, item.size);
        }
      }
      for (const Documents& each : shares) whole &= each.Copy(pieces, skipped, out.data());
    }
  }
  if (!whole) RaiseDamagedSplits();
  if (!fits) return None();
  Ref result =
      Build("[OO]", ArrayFrom(segments, NPY_INT32).get(), ArrayFrom(positions, NPY_INT32).get());
  for (Leaf& leaf : leaves) Append(result, ArrayLike(leaf.fill, leaf.out, tokens));
  return result;
}

Ref BestFitted(PyObject* arguments) {
  PyObject* object;
  long long length, most;
  Unpack(arguments, "OLL", &object, &length, &most);
  const Array<int64_t> sizes(object);
  const auto fits = [&](int64_t size) { return size > 0 && size <= length; };
  Require(std::all_of(sizes.data(), sizes.data() + sizes.size(), fits), "a piece does not fit");
  auto rows = Array<int64_t>::Empty(sizes.size());
  {
    GilRelease release;
    BestFit(sizes.data(), sizes.size(), length, most, rows.data());
  }
  return rows.Take();
}

Ref Selected(PyObject* arguments) {
  PyObject *words_object, *blocks_object, *ranks_object;
  Unpack(arguments, "OOO", &words_object, &blocks_object, &ranks_object);
  const Array<uint64_t> words(words_object);
  const Array<int64_t> blocks(blocks_object), ranks(ranks_object);
  Require(blocks.size() == ranks.size(), "the arrays do not match");
  auto places = Array<int64_t>::Empty(ranks.size());
  for (size_t i = 0; i < ranks.size(); ++i) {
    Require(size_t(blocks[i]) < words.size() / kWordsPerBlock, "a block lies outside the bitmap");
    const int64_t place = SelectInBlock(&words[blocks[i] * kWordsPerBlock], ranks[i]);
    Require(place >= 0, "a block has too few bits");
    places[i] = 64 * kWordsPerBlock * blocks[i] + place;
  }
  return places.Take();
}

// Returns `array[start:stop]`.
Ref ViewOf(PyArrayObject* array, int64_t start, int64_t stop) {
  const int rank = PyArray_NDIM(array);
  Require(rank && 0 <= start && start <= stop && stop <= PyArray_DIM(array, 0), "no such rows");
  npy_intp shape[NPY_MAXDIMS];
  std::copy_n(PyArray_DIMS(array), rank, shape);
  shape[0] = stop - start;
  Py_INCREF(PyArray_DESCR(array));
  Ref view(PyArray_NewFromDescr(&PyArray_Type, PyArray_DESCR(array), rank, shape,
                                PyArray_STRIDES(array), PyArray_GETPTR1(array, start),
                                PyArray_FLAGS(array) & NPY_ARRAY_WRITEABLE, nullptr));
  if (PyArray_SetBaseObject(AsArray(view.get()), Py_NewRef(array))) throw ErrorSet();
  return view;
}

// Slices each leaf of a batch. `take` does that for all but the usual ones.
struct Slicer {
  // Each class is followed by the names of its attributes.
  PyObject *take, *ragged, *row_splits, *values, *strings, *data, *offsets, *shape;

  Ref operator()(PyObject* whole, Py_ssize_t start, Py_ssize_t stop) const {
    if (PyArray_CheckExact(whole)) return ViewOf(AsArray(whole), start, stop);
    const auto get = [whole](PyObject* name) { return Ref(PyObject_GetAttr(whole, name)); };
    Ref part;
    const auto set = [&](PyObject* name, const Ref& value) {
      if (!part.get()) part = Ref(PyType_GenericAlloc(Py_TYPE(whole), 0));
      if (PyObject_SetAttr(part.get(), name, value.get())) throw ErrorSet();
    };
    const auto* const type = reinterpret_cast<PyObject*>(Py_TYPE(whole));
    if (PyDict_CheckExact(whole)) {
      part = Ref(PyDict_Copy(whole));
      PyObject *key, *leaf;
      for (Py_ssize_t at = 0; PyDict_Next(part.get(), &at, &key, &leaf);) {
        if (PyDict_SetItem(part.get(), key, (*this)(leaf, start, stop).get())) throw ErrorSet();
      }
    } else if (type == ragged) {
      const Array<int64_t> splits(get(row_splits).get());
      Require(0 <= start && start <= stop && size_t(stop) < splits.size(), "no such rows");
      auto own = Array<int64_t>::Empty(stop - start + 1);
      std::transform(&splits[start], &splits[stop] + 1, own.data(),
                     [first = splits[start]](int64_t split) { return split - first; });
      set(row_splits, own.Take());
      set(values, (*this)(get(values).get(), splits[start], splits[stop]));
    } else if (type == strings && PyObject_Length(get(shape).get()) == 1) {
      set(data, get(data));
      set(offsets, (*this)(get(offsets).get(), start, stop + 1));
      set(shape, Build("(n)", stop - start));
    } else {
      const Ref rows(PySlice_New(Build("n", start).get(), Build("n", stop).get(), nullptr));
      part = Ref(PyObject_CallFunctionObjArgs(take, whole, rows.get(), nullptr));
    }
    return part;
  }
};

Ref SliceRows(PyObject* arguments) {
  Slicer s;
  PyObject* batch;
  Py_ssize_t start, stop;
  Unpack(arguments, "OOOOOOOOOnn", &s.take, &s.ragged, &s.row_splits, &s.values, &s.strings,
         &s.data, &s.offsets, &s.shape, &batch, &start, &stop);
  return s(batch, start, stop);
}

// It runs for every batch, and in Python it would cost as much as reading small records does.
size_t BytesIn(PyObject* value, int depth) {
  if (!value || depth > 64) return 0;
  if (PyBytes_Check(value)) return PyBytes_GET_SIZE(value);
  if (PyUnicode_Check(value)) return PyUnicode_GET_LENGTH(value);
  size_t total = 0;
  if (PyArray_Check(value)) {
    PyArrayObject* array = AsArray(value);
    if (PyArray_TYPE(array) != NPY_OBJECT) return PyArray_NBYTES(array);
    const Array<PyObject*> items(value);
    for (size_t i = 0; i < items.size(); ++i) total += BytesIn(items[i], depth + 1);
  } else if (PyDict_Check(value)) {
    total = BytesIn(Ref(PyDict_Values(value)).get(), depth);
  } else if (PyTuple_Check(value) || PyList_Check(value)) {
    const Ref items = Unchanging(value);
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(items.get()); ++i) {
      total += BytesIn(PySequence_Fast_GET_ITEM(items.get(), i), depth + 1);
    }
  } else if (PyObject* size = PyObject_GetAttrString(value, "nbytes")) {
    total = std::max<Py_ssize_t>(0, PyNumber_AsSsize_t(Ref(size).get(), nullptr));
    PyErr_Clear();
  } else {
    PyErr_Clear();
    // A Ragged or a Sparse. A leaf of any other kind counts as nothing.
    for (const char* name : {"values", "row_splits", "indices"}) {
      if (PyObject* part = PyObject_GetAttrString(value, name)) {
        total += BytesIn(Ref(part).get(), depth + 8);
      }
      PyErr_Clear();
    }
  }
  return total;
}

Ref SizeOf(PyObject* arguments) {
  PyObject* batch;
  Unpack(arguments, "O", &batch);
  return Build("n", Py_ssize_t(BytesIn(batch, 0)));
}

// Pythons that are built for old C libraries, as conda's are, lack os.memfd_create.
Ref SharedFile(PyObject*) {
#ifdef SYS_memfd_create
  const int descriptor = syscall(SYS_memfd_create, "feedline", /*MFD_CLOEXEC*/ 1);
#else
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
  const int descriptor = file ? dup(fileno(file.get())) : -1;
#endif
  if (descriptor < 0) throw std::system_error(errno, std::generic_category());
  return Build("i", descriptor);
}

Ref GilSamples(PyObject*) {
  static std::atomic<long long> counts[2];
  struct sigaction action = {};
  action.sa_handler = [](int) { ++counts[PyGILState_Check() != 0]; };
  action.sa_flags = SA_RESTART;
  sigaction(SIGPROF, &action, nullptr);
  return Build("LL", counts[0].exchange(0), counts[1].exchange(0));
}

}  // namespace

PyMODINIT_FUNC PyInit__native() {
  return CreateModule("feedline.pipeline._native", {
                                                       Function<BestFitted>("best_fit"),
                                                       Function<CopiedRuns>("copy_runs"),
                                                       Function<Dealt>("deal"),
                                                       Function<GilSamples>("gil_samples"),
                                                       Function<PackedRows>("pack_rows"),
                                                       Function<Selected>("select"),
                                                       Function<DerivedKey>("derive_key"),
                                                       Function<SeedsAt>("seeds"),
                                                       Function<SharedFile>("shared_file"),
                                                       Function<Shuffled>("shuffle"),
                                                       Function<SizeOf>("size_of"),
                                                       Function<SliceRows>("slice_rows"),
                                                       Function<TakenColumns>("take_columns"),
                                                   });
}

}  // namespace feedline::pipeline
