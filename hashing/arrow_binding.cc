// The module feedline.hashing._arrow_native: Arrow's C data interface, which every library that
// holds Arrow data offers. Its stub file documents the functions.

#include <string>

#include "core/python.h"

namespace feedline::hashing {
namespace {

using namespace python;

// The layouts of these three are fixed by Arrow's specification.
struct Schema {
  const char *format, *name, *metadata;
  int64_t flags, child_count;
  Schema **children, *dictionary;
  void (*release)(Schema*);
  void* producer;
};

struct Chunk {
  int64_t length, null_count, offset, buffer_count, child_count;
  const void** buffers;
  Chunk **children, *dictionary;
  void (*release)(Chunk*);
  void* producer;
};

struct Stream {
  int (*get_schema)(Stream*, Schema*);
  int (*get_next)(Stream*, Chunk*);
  const char* (*get_last_error)(Stream*);
  void (*release)(Stream*);
  void* producer;
};

template <typename T>
struct Owned {
  static constexpr char kName[] = "feedline.hashing.ArrowData";

  ~Owned() {
    if (value.release) value.release(&value);
  }

  T value = {};
};

template <typename T>
T& Within(PyObject* capsule, const char* name) {
  auto* pointer = static_cast<T*>(PyCapsule_GetPointer(capsule, name));
  if (!pointer) throw ErrorSet();
  Require(pointer->release, "The Arrow data has been released already.");
  return *pointer;
}

Ref Describe(const Schema& schema, const Chunk& chunk, PyObject* owner) {
  Require(schema.child_count == chunk.child_count && !schema.dictionary == !chunk.dictionary,
          "The Arrow array does not match its schema.");
  Ref addresses(PyList_New(0)), children(PyList_New(0));
  for (int64_t i = 0; i < chunk.buffer_count; ++i) {
    Append(addresses, Ref(PyLong_FromVoidPtr(const_cast<void*>(chunk.buffers[i]))));
  }
  for (int64_t i = 0; i < chunk.child_count; ++i) {
    Append(children, Describe(*schema.children[i], *chunk.children[i], owner));
  }
  const Ref dictionary =
      chunk.dictionary ? Describe(*schema.dictionary, *chunk.dictionary, owner) : None();
  return Build("snnnOOOO", schema.format, Py_ssize_t(chunk.length), Py_ssize_t(chunk.offset),
               Py_ssize_t(chunk.null_count), addresses.get(), children.get(), dictionary.get(),
               owner);
}

Ref ReadArray(PyObject* arguments) {
  PyObject *schema, *array;
  Unpack(arguments, "OO", &schema, &array);
  return Describe(Within<Schema>(schema, "arrow_schema"), Within<Chunk>(array, "arrow_array"),
                  array);
}

Ref ReadStream(PyObject* arguments) {
  PyObject* capsule;
  Unpack(arguments, "O", &capsule);
  Stream& stream = Within<Stream>(capsule, "arrow_array_stream");
  const auto check = [&](int status) {
    if (!status) return;
    const char* reason = stream.get_last_error(&stream);
    throw std::invalid_argument(std::string("The Arrow stream failed: ") + (reason ? reason : "?"));
  };
  Owned<Schema> schema;
  check(stream.get_schema(&stream, &schema.value));
  Ref chunks(PyList_New(0));
  while (true) {
    auto owned = std::make_unique<Owned<Chunk>>();
    Chunk& chunk = owned->value;
    check(stream.get_next(&stream, &chunk));
    if (!chunk.release) return chunks;
    const Ref owner = Wrap(std::move(owned));
    Append(chunks, Describe(schema.value, chunk, owner.get()));
  }
}

Ref View(PyObject* arguments) {
  PyObject* owner;
  unsigned long long address;
  Py_ssize_t size;
  Unpack(arguments, "OKn", &owner, &address, &size);
  Require(size >= 0 && (address || !size), "An Arrow buffer is missing.");
  static char nothing;
  char* const data = address ? reinterpret_cast<char*>(address) : &nothing;
  return ArrayOver(data, size, NPY_UINT8, Ref::Share(owner), /*writable=*/false);
}

}  // namespace

PyMODINIT_FUNC PyInit__arrow_native() {
  return CreateModule("feedline.hashing._arrow_native", {
                                                            Function<ReadArray>("read_array"),
                                                            Function<ReadStream>("read_stream"),
                                                            Function<View>("view"),
                                                        });
}

}  // namespace feedline::hashing
