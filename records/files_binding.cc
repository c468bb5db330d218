// The module feedline.records._files_native. Its stub file documents the functions.

#include "core/python.h"
#include "records/kernels/framing.h"

namespace feedline::records {
namespace {

using namespace python;

// Below this, the work takes less time than passing the GIL around.
constexpr size_t kBytesWorthReleasing = 64 << 10;

Ref NewFraming(PyObject*) {
  return Wrap(
      std::make_unique<storage::Framing>(storage::Framing{CheckRecord, kHeaderSize, kFooterSize}));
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
  long long size, start, pause;
  Unpack(arguments, "iLLL", &descriptor, &size, &start, &pause);
  Require(0 <= start && start <= size && start < pause, "the start is out of bounds");
  Scan scan;
  {
    GilRelease release;
    scan = ScanFile(descriptor, size, start, pause);
  }
  const Ref offsets = ArrayFrom(scan.offsets, NPY_INT64);
  const Ref checksums = ArrayFrom(scan.checksums, NPY_UINT32);
  return Build("OOi", offsets.get(), checksums.get(), int(scan.stop));
}

}  // namespace

PyMODINIT_FUNC PyInit__files_native() {
  return CreateModule("feedline.records._files_native",
                      {Function<FrameOne>("frame"), Function<NewFraming>("framing"),
                       Function<ScanDescriptor>("scan"), Function<SplitBlock>("split")});
}

}  // namespace feedline::records
