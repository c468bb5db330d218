// The module feedline.records._files_native. Its stub file documents the functions.

#include <vector>

#include "core/python.h"
#include "records/kernels/framing.h"
#include "records/kernels/gather.h"
#include "records/kernels/mapping.h"

namespace feedline::records {
namespace {

using namespace python;

// Below this, the work takes less time than passing the GIL around.
constexpr size_t kBytesWorthReleasing = 64 << 10;

// A Shard with the Python objects whose memory it points into.
struct OpenShard {
  static constexpr char kName[] = "feedline.records.Shard";

  Shard shard;
  Ref offsets, checksums, mapping;
};

Ref Crc32cOf(PyObject* arguments) {
  PyObject* object;
  Unpack(arguments, "O", &object);
  const BytesView data(object);
  uint32_t crc = 0;
  bool whole;
  {
    GilRelease release(data.get().size() >= kBytesWorthReleasing);
    whole = RunGuarded([&] { crc = Crc32c(data.get()); });
  }
  return whole ? Build("I", crc) : None();
}

Ref FrameOne(PyObject* arguments) {
  PyObject* object;
  Unpack(arguments, "O", &object);
  const BytesView payload(object);
  Ref framed(PyBytes_FromStringAndSize(nullptr, payload.get().size() + kFramingSize));
  Frame(payload.get(), PyBytes_AS_STRING(framed.get()));
  return framed;
}

Ref SplitBlock(PyObject* arguments) {
  PyObject* object;
  int verify;
  Unpack(arguments, "Op", &object, &verify);
  const BytesView data(object);
  Split split;
  {
    GilRelease release(data.get().size() >= kBytesWorthReleasing);
    split = SplitRecords(data.get(), verify);
  }
  const Ref starts = ArrayFrom(split.payloads.starts, NPY_INT64);
  const Ref sizes = ArrayFrom(split.payloads.sizes, NPY_INT64);
  return Build("OOni", starts.get(), sizes.get(), Py_ssize_t(split.end), int(split.stop));
}

Ref ScanDescriptor(PyObject* arguments) {
  int descriptor;
  long long size;
  Unpack(arguments, "iL", &descriptor, &size);
  Require(size >= 0, "negative size");
  Scan scan;
  {
    GilRelease release;
    scan = ScanFile(descriptor, size);
  }
  const Ref offsets = ArrayFrom(scan.offsets, NPY_INT64);
  const Ref checksums = ArrayFrom(scan.checksums, NPY_UINT32);
  return Build("OOKi", offsets.get(), checksums.get(), static_cast<unsigned long long>(scan.digest),
               int(scan.stop));
}

Ref MapFile(PyObject* arguments) {
  int descriptor;
  Py_ssize_t size;
  Unpack(arguments, "in", &descriptor, &size);
  auto mapping = Mapping::Create(descriptor, size);
  if (!mapping) return None();
  char* data = mapping->data();
  return ArrayOver(data, size, NPY_UINT8, Wrap(std::move(mapping)), /*writable=*/false);
}

Ref NewShard(PyObject* arguments) {
  const char* path;
  long long size, modified_ns;
  PyObject *offsets_object, *checksums_object, *mapping;
  Unpack(arguments, "yLLOOO", &path, &size, &modified_ns, &offsets_object, &checksums_object,
         &mapping);
  Array<int64_t> offsets(offsets_object);
  Array<uint32_t> checksums(checksums_object);
  Require(offsets.size() == checksums.size() + 1, "an index has one more offset than checksums");
  const char* mapped = nullptr;
  if (mapping != Py_None) {
    const Bytes bytes = BytesView(mapping).get();
    Require(PyArray_Check(mapping) && bytes.size() == size_t(size), "the map is of another file");
    mapped = bytes.data();
  }
  const Shard shard{offsets.data(), checksums.data(), int64_t(offsets.size() - 1), size, mapped,
                    path,           modified_ns};
  return Wrap(std::make_unique<OpenShard>(
      OpenShard{shard, offsets.Take(), checksums.Take(), Ref::Share(mapping)}));
}

Ref Locate(PyObject* arguments) {
  PyObject* objects[4];
  Unpack(arguments, "OOOO", &objects[0], &objects[1], &objects[2], &objects[3]);
  const Array<int64_t> starts(objects[0]), files(objects[1]), firsts(objects[2]);
  const Array<int64_t> indices(objects[3]);
  const size_t segments = starts.size(), rows = indices.size();
  Require(files.size() == segments && firsts.size() == segments, "the segments' arrays differ");
  Require(segments || !rows, "there is no segment");
  const auto file = Array<int64_t>::Empty(rows), record = Array<int64_t>::Empty(rows);
  FindSegments(starts.data(), segments, indices.data(), rows, file.data());
  for (size_t i = 0; i < rows; ++i) {
    const int64_t segment = file[i];
    record[i] = indices[i] - starts[segment] + firsts[segment];
    file[i] = files[segment];
  }
  return Build("OO", file.get(), record.get());
}

Ref GatherRecords(PyObject* arguments) {
  PyObject *table, *files_object, *records_object;
  int verify;
  Unpack(arguments, "O!OOp", &PyList_Type, &table, &files_object, &records_object, &verify);
  const Array<int64_t> files(files_object), records(records_object);
  const size_t rows = files.size();
  Require(records.size() == rows, "files and records differ in length");

  // Another thread may change the table once the GIL is released, so these are kept alive here.
  std::vector<Ref> in_use;
  std::vector<const Shard*> by_file(PyList_GET_SIZE(table)), by_row(rows);
  for (size_t i = 0; i < rows; ++i) {
    Require(size_t(files[i]) < by_file.size(), "no such file");
    const Shard*& shard = by_file[files[i]];
    if (!shard) {
      PyObject* handle = PyList_GET_ITEM(table, files[i]);
      if (handle == Py_None) return None();
      shard = &Unwrap<OpenShard>(handle).shard;
      in_use.push_back(Ref::Share(handle));
    }
    Require(records[i] >= 0 && records[i] < shard->count, "no such record");
    by_row[i] = shard;
  }

  Gathered gathered;
  {
    GilRelease release;
    gathered = Gather(by_row.data(), records.data(), rows, verify);
  }
  if (gathered.stop != Stop::kNone) {
    Raise("feedline.records.files._framing", "ReadFault",
          Build("ini", int(gathered.stop), Py_ssize_t(gathered.row), gathered.error));
  }
  const Ref data = ArrayFrom(gathered.data, NPY_UINT8);
  const Ref starts = ArrayFrom(gathered.payloads.starts, NPY_INT64);
  const Ref sizes = ArrayFrom(gathered.payloads.sizes, NPY_INT64);
  return Build("OOO", data.get(), starts.get(), sizes.get());
}

}  // namespace

PyMODINIT_FUNC PyInit__files_native() {
  return CreateModule("feedline.records._files_native", {
                                                            Function<Crc32cOf>("crc32c"),
                                                            Function<FrameOne>("frame"),
                                                            Function<GatherRecords>("gather"),
                                                            Function<Locate>("locate"),
                                                            Function<MapFile>("map_file"),
                                                            Function<NewShard>("new_shard"),
                                                            Function<ScanDescriptor>("scan"),
                                                            Function<SplitBlock>("split"),
                                                        });
}

}  // namespace feedline::records
