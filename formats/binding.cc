// The module feedline.formats._native. Its stub file documents the functions.

#include "core/python.h"
#include "formats/tar/samples.h"
#include "storage/kernels/posix.h"
#include "storage/python_payloads.h"

namespace feedline::formats {
namespace {

using namespace python;

Ref NewSeenKeys(PyObject*) { return Wrap(std::make_unique<SeenKeys>()); }

Ref ScanTar(PyObject* arguments) {
  PyObject *handle, *content;
  int descriptor = -1;
  long long checked, size = 0, start = 0, limit = INT64_MAX;
  Unpack(arguments, "LOO|iLLL", &checked, &handle, &content, &descriptor, &size, &start, &limit);
  Require(start >= 0 && start <= size && checked >= 0, "the start is outside the file");
  const BytesView view(content);
  Archive archive = descriptor < 0 ? Archive(view.get()) : Archive(descriptor, size);
  SeenKeys& seen = Unwrap<SeenKeys>(handle);
  Samples found;
  {
    GilRelease release;
    found = Scan(archive, start, limit, checked, seen);
  }
  const auto sizes = Array<int64_t>::Empty(found.sizes.size());
  const auto checksums = Array<uint32_t>::Empty(found.sizes.size());
  std::copy(found.sizes.begin(), found.sizes.end(), sizes.data());
  std::copy(found.checksums.begin(), found.checksums.end(), checksums.data());
  const Ref layouts(PyList_New(0));
  for (const auto& layout : found.layouts) {
    const std::vector<Bytes> views(layout.begin(), layout.end());
    Append(layouts, BytesArray(views.data(), views.size()));
  }
  return Build("OOOiN", sizes.get(), checksums.get(), layouts.get(), int(found.stop),
               NewBytes(found.last_name).release());
}

Ref SplitSamples(PyObject* arguments) {
  PyObject *samples_object, *names_object;
  Unpack(arguments, "OO", &samples_object, &names_object);
  const storage::Payloads samples(samples_object), names(names_object);
  const size_t rows = samples.views.size(), width = 1 + names.views.size();
  std::vector<std::string> keys(rows);
  std::vector<Bytes> cells(rows * width);
  size_t row = 0;
  {
    GilRelease release(rows > 16);
    for (; row < rows; ++row) {
      Bytes* const own = &cells[row * width];
      if (Split(samples.views[row], names.views, keys[row], own + 1) != Stop::kNone) break;
      own[0] = keys[row];
    }
  }
  return BytesArray(cells.data(), row * width);
}

// Reads a whole file, and returns whether its size, mtime and ctime are then still `listed`.
bool ReadIfUnchanged(const char* path, const int64_t* listed, char* out) {
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return false;
  struct stat now;
  const bool whole = read(descriptor, out, listed[0]) == listed[0] && !fstat(descriptor, &now);
  close(descriptor);
  const auto nanoseconds = [](timespec time) {
    return time.tv_sec * 1'000'000'000ULL + time.tv_nsec;
  };
  return whole && now.st_size == listed[0] && int64_t(nanoseconds(now.st_mtim)) == listed[1] &&
         int64_t(nanoseconds(now.st_ctim)) == listed[2];
}

Ref ReadFiles(PyObject* arguments) {
  PyObject *paths, *listed_object;
  Unpack(arguments, "O!O", &PyTuple_Type, &paths, &listed_object);
  const Array<int64_t> listed(listed_object);
  const size_t count = PyTuple_GET_SIZE(paths);
  Require(listed.size() == 4 * count, "the paths and the statuses differ in number");
  auto contents = Array<PyObject*>::Empty(count);
  std::vector<Ref> encoded;
  std::vector<bool> found;
  for (size_t i = 0; i < count; ++i) {
    encoded.emplace_back(PyUnicode_EncodeFSDefault(PyTuple_GET_ITEM(paths, i)));
    found.push_back(listed[4 * i] >= 0 && listed[4 * i] < 1 << 28);
    contents[i] = Ref(PyBytes_FromStringAndSize(nullptr, found[i] ? listed[4 * i] : 0)).release();
  }
  {
    GilRelease release;
    for (size_t i = 0; i < count; ++i) {
      const char* const path = PyBytes_AS_STRING(encoded[i].get());
      found[i] = found[i] && ReadIfUnchanged(path, &listed[4 * i], PyBytes_AS_STRING(contents[i]));
    }
  }
  for (size_t i = 0; i < count; ++i) {
    if (!found[i]) Py_SETREF(contents[i], Py_NewRef(Py_None));
  }
  return contents.Take();
}

}  // namespace

PyMODINIT_FUNC PyInit__native() {
  return CreateModule("feedline.formats._native",
                      {Function<NewSeenKeys>("new_seen_keys"), Function<ScanTar>("scan_tar"),
                       Function<SplitSamples>("split_samples"), Function<ReadFiles>("read_files")});
}

}  // namespace feedline::formats
