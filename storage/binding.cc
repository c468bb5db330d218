// The module feedline.storage._native. Its stub file documents the functions.

#include <optional>
#include <vector>

#include "core/python.h"
#include "storage/kernels/crc32c.h"
#include "storage/kernels/gather.h"
#include "storage/kernels/mapping.h"
#include "storage/kernels/page_cache.h"
#include "storage/python_payloads.h"

namespace feedline::storage {
namespace {

using namespace python;

// A Shard with the Python objects whose memory it points into.
struct OpenShard {
  static constexpr char kName[] = "feedline.storage.Shard";

  Shard shard;
  Ref table, mapping;
};

Ref Crc32cOf(PyObject* arguments) {
  PyObject* object;
  Unpack(arguments, "O", &object);
  const BytesView data(object);
  return Build("I", Crc32c(data.get()));
}

Ref DigestOf(PyObject* arguments) {
  PyObject* object;
  Unpack(arguments, "O", &object);
  const Array<uint32_t> checksums(object);
  return Build("K", static_cast<unsigned long long>(Digest(checksums.data(), checksums.size())));
}

Ref PlainFraming(PyObject* arguments) {
  Py_ssize_t checked;
  Unpack(arguments, "n", &checked);
  return Wrap(std::make_unique<Framing>(Framing{CheckPlain, 0, 0, size_t(checked)}));
}

Ref ToBytes(PyObject* arguments) {
  PyObject* object;
  Unpack(arguments, "O", &object);
  const Payloads payloads(object);
  return BytesArray(payloads.views.data(), payloads.views.size());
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
  PyObject *table, *mapping;
  Unpack(arguments, "yLLO!O", &path, &size, &modified_ns, &PyArray_Type, &table, &mapping);
  const Bytes entries = BytesView(table).get();
  Require(entries.size() && entries.size() % kEntrySize == 0, "the table is not whole");
  const char* mapped = nullptr;
  if (mapping != Py_None) {
    const Bytes bytes = BytesView(mapping).get();
    Require(PyArray_Check(mapping) && bytes.size() == size_t(size), "the map is of another file");
    mapped = bytes.data();
  }
  const int64_t count = entries.size() / kEntrySize - 1;
  const Shard shard{entries.data(), count, size, mapped, path, modified_ns};
  return Wrap(
      std::make_unique<OpenShard>(OpenShard{shard, Ref::Share(table), Ref::Share(mapping)}));
}

Ref CopyEntries(PyObject* arguments) {
  PyObject *table_object, *numbers_object;
  Unpack(arguments, "OO", &table_object, &numbers_object);
  const BytesView table(table_object);
  const Array<int64_t> numbers(numbers_object);
  for (size_t i = 0; i < numbers.size(); ++i) {
    Require(size_t(numbers[i]) < table.get().size() / kEntrySize, "no such entry");
  }
  Buffer copy;
  char* const out = copy.Extend<char>(numbers.size() * kEntrySize);
  const bool whole = RunGuarded([&] {
    for (size_t i = 0; i < numbers.size(); ++i) {
      std::memcpy(out + i * kEntrySize, table.get().data() + numbers[i] * kEntrySize, kEntrySize);
    }
  });
  if (!whole) std::memset(out, 0, copy.size());
  return ArrayFrom(copy, NPY_UINT8);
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

// The shard of each row, or null. They are kept alive here, since another thread may change the
// list of them at any time. The cost does not depend on the length of that list.
struct Rows {
  Rows(PyObject* framing, PyObject* handles, PyObject* files_object, PyObject* records_object,
       PyObject* pieces_object)
      : framing(Unwrap<Framing>(framing)), records(records_object), shards(records.size()) {
    const Array<int64_t> files(files_object);
    if (pieces_object != Py_None) {
      const Array<int64_t>& numbers = piece_numbers.emplace(pieces_object);
      Require(numbers.size() == 3 * records.size(), "pieces and records differ in length");
      pieces = reinterpret_cast<const Piece*>(numbers.data());
    }
    Require(records.size() == files.size(), "files and records differ in length");
    struct {
      int64_t file;
      const Shard* shard;
    } recent[256] = {};
    for (size_t i = 0; i < shards.size(); ++i) {
      auto& known = recent[size_t(files[i]) % std::size(recent)];
      if (!known.shard || known.file != files[i]) {
        Require(files[i] >= 0 && files[i] < PyList_GET_SIZE(handles), "no such file");
        Ref handle = ListItem(handles, files[i]);
        if (handle.get() == Py_None) {
          all_open = false;
          continue;
        }
        known = {files[i], &Unwrap<OpenShard>(handle.get()).shard};
        in_use.push_back(std::move(handle));
      }
      Require(records[i] >= 0 && records[i] < known.shard->count, "no such record");
      shards[i] = known.shard;
    }
  }

  const Framing framing;
  const Array<int64_t> records;
  std::vector<const Shard*> shards;
  std::optional<Array<int64_t>> piece_numbers;
  const Piece* pieces = nullptr;
  std::vector<Ref> in_use;
  bool all_open = true;
};

Ref AdviseRecords(PyObject* arguments) {
  PyObject *framing, *handles, *files, *records, *pieces;
  Unpack(arguments, "OO!OOO", &framing, &PyList_Type, &handles, &files, &records, &pieces);
  const Rows rows(framing, handles, files, records, pieces);
  long long missed;
  {
    GilRelease release;
    missed = Advise(rows.framing, rows.shards.data(), rows.records.data(), rows.pieces,
                    rows.shards.size());
  }
  return Build("L", missed);
}

Ref GatherRecords(PyObject* arguments) {
  PyObject *framing, *handles, *files, *records, *pieces, *handle = Py_None;
  int verify;
  Unpack(arguments, "OO!OOOp|O", &framing, &PyList_Type, &handles, &files, &records, &pieces,
         &verify, &handle);
  Visitor* const visitor = handle == Py_None ? nullptr : &Unwrap<Visitor>(handle);
  const Rows rows(framing, handles, files, records, pieces);
  if (!rows.all_open) return None();
  Gathered gathered;
  {
    GilRelease release;
    gathered = Gather(rows.framing, rows.shards.data(), rows.records.data(), rows.pieces,
                      rows.shards.size(), verify, visitor);
  }
  if (gathered.stop != Stop::kNone) {
    Raise("feedline.storage.indexed._payloads", "ReadFault",
          Build("ini", int(gathered.stop), Py_ssize_t(gathered.row), gathered.error));
  }
  const Ref data = ArrayFrom(gathered.data, NPY_UINT8);
  const Ref starts = ArrayFrom(gathered.payloads.starts, NPY_INT64);
  const Ref sizes = ArrayFrom(gathered.payloads.sizes, NPY_INT64);
  return Build("OOOL", data.get(), starts.get(), sizes.get(),
               static_cast<long long>(gathered.missed));
}

}  // namespace

PyMODINIT_FUNC PyInit__native() {
  return CreateModule("feedline.storage._native", {
                                                      Function<AdviseRecords>("advise"),
                                                      Function<CopyEntries>("copy_entries"),
                                                      Function<Crc32cOf>("crc32c"),
                                                      Function<DigestOf>("digest"),
                                                      Function<GatherRecords>("gather"),
                                                      Function<Locate>("locate"),
                                                      Function<MapFile>("map_file"),
                                                      Function<NewShard>("new_shard"),
                                                      Function<PlainFraming>("plain_framing"),
                                                      Function<ToBytes>("to_bytes"),
                                                  });
}

}  // namespace feedline::storage
