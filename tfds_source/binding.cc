// The module feedline.tfds_source._native. Its stub file documents the functions.

#include <algorithm>
#include <vector>

#include "core/python.h"
#include "tfds_source/ids.h"

namespace feedline::tfds_source {
namespace {

using namespace python;

// Below this, the work takes less time than passing the GIL around.
constexpr size_t kRowsWorthReleasing = 1024;

struct Namer {
  static constexpr char kName[] = "feedline.tfds_source.Namer";

  std::vector<ShardIds> shards;
  size_t longest = 0;
};

Ref NewNamer(PyObject* arguments) {
  PyObject* names;
  Unpack(arguments, "O!", &PyList_Type, &names);
  auto namer = std::make_unique<Namer>();
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(names); ++i) {
    const ShardIds& shard = namer->shards.emplace_back(BytesView(PyList_GET_ITEM(names, i)).get());
    namer->longest = std::max(namer->longest, shard.longest());
  }
  return Wrap(std::move(namer));
}

Ref Ids(PyObject* arguments) {
  PyObject *handle, *files_object, *records_object;
  Unpack(arguments, "OOO", &handle, &files_object, &records_object);
  const Namer& namer = Unwrap<Namer>(handle);
  const Array<int64_t> files(files_object), records(records_object);
  const size_t rows = files.size();
  Require(records.size() == rows, "files and records differ in length");

  const auto hashes = Array<int32_t>::Empty(rows);
  Buffer text, views;
  char* const out = text.Extend<char>(rows * namer.longest);
  Bytes* const ids = views.Extend<Bytes>(rows);
  {
    GilRelease release(rows >= kRowsWorthReleasing);
    for (size_t i = 0; i < rows; ++i) {
      Require(size_t(files[i]) < namer.shards.size(), "no such file");
      ids[i] = namer.shards[files[i]].Write(records[i], out + i * namer.longest);
    }
    // Apart from the loop above, since loading bytes that were only just stored stalls.
    for (size_t i = 0; i < rows; ++i) hashes[i] = namer.shards[files[i]].Hash(ids[i]);
  }
  return Build("OO", BytesArray(ids, rows).get(), hashes.get());
}

}  // namespace

PyMODINIT_FUNC PyInit__native() {
  return CreateModule("feedline.tfds_source._native",
                      {Function<Ids>("ids"), Function<NewNamer>("new_namer")});
}

}  // namespace feedline::tfds_source
