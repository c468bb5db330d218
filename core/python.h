// What the bindings share: references, arguments, arrays, errors and the GIL.
//
// It uses the C APIs of Python and NumPy directly, since binding libraries do not reach object
// and string arrays. An extension includes it in exactly one source file.
//
// Every module declares that it needs no GIL. So a binding keeps no state of its own between calls,
// and reads a list that other threads can reach only through `ListItem` or `Unchanging`.

#ifndef FEEDLINE_CORE_PYTHON_H_
#define FEEDLINE_CORE_PYTHON_H_

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#include <numpy/arrayobject.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <system_error>
#include <type_traits>
#include <utility>

#include "core/buffer.h"
#include "core/bytes.h"
#include "core/cpu.h"

#ifdef __GLIBC__
// Part of glibc's ABI, which its headers no longer declare.
extern "C" void _pthread_cleanup_push(_pthread_cleanup_buffer*, void (*)(void*), void*) noexcept;
extern "C" void _pthread_cleanup_pop(_pthread_cleanup_buffer*, int) noexcept;
#endif

namespace feedline::python {

// Thrown when a Python exception is already set.
struct ErrorSet {};

// An owned reference.
class Ref {
 public:
  Ref() = default;
  // Takes over the new reference that an API call returned, and throws if the call failed.
  explicit Ref(PyObject* object) : object_(object) {
    if (!object) throw ErrorSet();
  }
  static Ref Share(PyObject* borrowed) { return Ref(Py_XNewRef(borrowed)); }

  Ref(Ref&& other) noexcept : object_(other.release()) {}
  Ref& operator=(Ref&& other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() { Py_XDECREF(object_); }

  PyObject* get() const { return object_; }
  PyObject* release() { return std::exchange(object_, nullptr); }

 private:
  PyObject* object_ = nullptr;
};

inline Ref None() { return Ref::Share(Py_None); }
inline Ref NewBytes(Bytes bytes) {
  return Ref(PyBytes_FromStringAndSize(bytes.data(), bytes.size()));
}

// Py_BuildValue and PyArg_ParseTuple, throwing on failure.
template <typename... Values>
Ref Build(const char* format, Values... values) {
  return Ref(Py_BuildValue(format, values...));
}
template <typename... Targets>
void Unpack(PyObject* tuple, const char* format, Targets*... targets) {
  if (!PyArg_ParseTuple(tuple, format, targets...)) throw ErrorSet();
}

inline void Append(const Ref& list, const Ref& item) {
  if (PyList_Append(list.get(), item.get())) throw ErrorSet();
}

// An item of a list that another thread may be changing.
inline Ref ListItem(PyObject* list, Py_ssize_t index) {
#ifdef Py_GIL_DISABLED
  return Ref(PyList_GetItemRef(list, index));
#else
  return Ref::Share(PyList_GetItem(list, index));
#endif
}

// Returns a list or tuple with the same items, which no other thread can change until this one
// releases the GIL or runs Python code. Where there is no GIL, that takes a copy of a list.
inline Ref Unchanging(PyObject* sequence) {
#ifdef Py_GIL_DISABLED
  if (PyList_Check(sequence)) return Ref(PyList_AsTuple(sequence));
#endif
  return Ref::Share(sequence);
}

// Bindings are private, and check their arguments only so that a mistake cannot corrupt memory.
inline void Require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

// Raises the exception class `name` of `module`, with these arguments.
[[noreturn]] inline void Raise(const char* module, const char* name, const Ref& arguments) {
  const Ref type(PyObject_GetAttrString(Ref(PyImport_ImportModule(module)).get(), name));
  PyErr_SetObject(type.get(), arguments.get());
  throw ErrorSet();
}

// Lets other Python threads run. Taking the GIL back can mean a wait, so brief work keeps it.
class GilRelease {
 public:
  explicit GilRelease(bool worthwhile = true)
      : state_(worthwhile ? PyEval_SaveThread() : nullptr) {}
  GilRelease(const GilRelease&) = delete;
  ~GilRelease() {
    if (!state_) return;
#ifdef __GLIBC__
    // Shutdown can begin while this waits. See `parked_at_shutdown` in _threads.py.
    const auto handler = std::make_unique<_pthread_cleanup_buffer>();
    _pthread_cleanup_push(handler.get(), Park, nullptr);
    PyEval_RestoreThread(state_);
    _pthread_cleanup_pop(handler.get(), 0);
#else
    PyEval_RestoreThread(state_);
#endif
  }

 private:
  static void Park(void*) {
    for (;;) pause();
  }

  PyThreadState* state_;
};

// The memory of any contiguous object: bytes, a memoryview, an array.
class BytesView {
 public:
  explicit BytesView(PyObject* object) {
    if (PyObject_GetBuffer(object, &view_, PyBUF_SIMPLE)) throw ErrorSet();
  }
  BytesView(const BytesView&) = delete;
  ~BytesView() { PyBuffer_Release(&view_); }

  Bytes get() const { return {static_cast<const char*>(view_.buf), size_t(view_.len)}; }

 private:
  Py_buffer view_;
};

template <typename T>
constexpr int TypeNumber() {
  if constexpr (std::is_same_v<T, int64_t>) return NPY_INT64;
  if constexpr (std::is_same_v<T, uint64_t>) return NPY_UINT64;
  if constexpr (std::is_same_v<T, int32_t>) return NPY_INT32;
  if constexpr (std::is_same_v<T, uint32_t>) return NPY_UINT32;
  if constexpr (std::is_same_v<T, double>) return NPY_FLOAT64;
  if constexpr (std::is_same_v<T, PyObject*>) return NPY_OBJECT;
}

inline PyArrayObject* AsArray(PyObject* object) { return reinterpret_cast<PyArrayObject*>(object); }

// A contiguous NumPy array of T, seen as flat.
template <typename T>
class Array {
 public:
  // Converts `object` only if it is not such an array yet.
  explicit Array(PyObject* object)
      : Array(Ref(PyArray_FROM_OTF(object, TypeNumber<T>(), NPY_ARRAY_IN_ARRAY))) {}

  // A new array: uninitialized, or of null pointers if T is PyObject*.
  static Array Empty(npy_intp size) {
    return Array(Ref(PyArray_SimpleNew(1, &size, TypeNumber<T>())));
  }

  T* data() const { return data_; }
  size_t size() const { return size_; }
  T& operator[](size_t i) const { return data_[i]; }
  PyObject* get() const { return array_.get(); }
  Ref Take() { return std::move(array_); }

 private:
  explicit Array(Ref array)
      : array_(std::move(array)),
        data_(static_cast<T*>(PyArray_DATA(AsArray(array_.get())))),
        size_(PyArray_SIZE(AsArray(array_.get()))) {}

  Ref array_;
  T* data_;
  size_t size_;
};

// A flat array over memory that lives as long as `owner`.
inline Ref ArrayOver(char* data, size_t bytes, int type_number, Ref owner, bool writable) {
  PyArray_Descr* dtype = PyArray_DescrFromType(type_number);
  npy_intp size = bytes / PyDataType_ELSIZE(dtype);
  const int flags = writable ? NPY_ARRAY_CARRAY : NPY_ARRAY_CARRAY_RO;
  Ref array(PyArray_NewFromDescr(&PyArray_Type, dtype, 1, &size, nullptr, data, flags, nullptr));
  if (PyArray_SetBaseObject(AsArray(array.get()), owner.release())) throw ErrorSet();
  return array;
}

// A flat array that takes over the memory of `buffer`.
inline Ref ArrayFrom(Buffer& buffer, int type_number) {
  buffer.Reserve(0);
  buffer.MarkAsBatch();
  auto moved = std::make_unique<Buffer>(std::move(buffer));
  Ref owner(PyCapsule_New(moved.get(), nullptr, [](PyObject* capsule) {
    delete static_cast<Buffer*>(PyCapsule_GetPointer(capsule, nullptr));
  }));
  const Buffer& owned = *moved.release();
  return ArrayOver(owned.data(), owned.size(), type_number, std::move(owner), /*writable=*/true);
}

// An object array of `bytes` objects.
inline Ref BytesArray(const Bytes* strings, size_t count) {
  auto array = Array<PyObject*>::Empty(count);
  size_t total = 0;
  for (size_t i = 0; i < count; ++i) total += strings[i].size();
  // Long strings take longer to copy than to allocate, and copying needs no GIL.
  const bool copy_later = total >= (256 << 10) && total >= 256 * count;
  for (size_t i = 0; i < count; ++i) {
    const char* content = copy_later ? nullptr : strings[i].data();
    array[i] = Ref(PyBytes_FromStringAndSize(content, strings[i].size())).release();
  }
  if (copy_later) {
    GilRelease release;
    for (size_t i = 0; i < count; ++i) {
      std::copy(strings[i].begin(), strings[i].end(), PyBytes_AS_STRING(array[i]));
    }
  }
  return array.Take();
}

// Passes a C++ object through Python as an opaque handle. T::kName tells the types apart.
template <typename T>
T& Unwrap(PyObject* handle) {
  void* object = PyCapsule_GetPointer(handle, T::kName);
  if (!object) throw ErrorSet();
  return *static_cast<T*>(object);
}
template <typename T>
Ref Wrap(std::unique_ptr<T> object) {
  Ref handle(PyCapsule_New(object.get(), T::kName, [](PyObject* h) { delete &Unwrap<T>(h); }));
  object.release();
  return handle;
}

// Runs `body`, and turns its result or its exception into what Python expects of a C function.
template <typename Body>
PyObject* Translate(Body body) {
  try {
    try {
      return body().release();
    } catch (const std::invalid_argument& error) {
      Raise("feedline.core", "ArgumentError", Build("(s)", error.what()));
    } catch (const std::bad_alloc&) {
    } catch (const ErrorSet&) {
      if (!PyErr_ExceptionMatches(PyExc_MemoryError)) throw;
      PyErr_Clear();
    }
    Raise("feedline.core", "OutOfMemoryError",
          Build("(s)", "These rows do not fit in memory. Take fewer at a time."));
  } catch (const ErrorSet&) {
  } catch (const std::system_error& error) {
    errno = error.code().value();
    PyErr_SetFromErrno(PyExc_OSError);
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

// A module's function. Its documentation is in the module's stub file.
template <Ref (*kFunction)(PyObject* arguments)>
PyMethodDef Function(const char* name) {
  const PyCFunction call = [](PyObject*, PyObject* arguments) {
    return Translate([&] { return kFunction(arguments); });
  };
  return {name, call, METH_VARARGS, nullptr};
}

inline PyObject* CreateModule(const char* name, std::initializer_list<PyMethodDef> functions) {
  return Translate([&] {
    if (PyArray_ImportNumPyAPI()) throw ErrorSet();
    ThisCpu();  // A wrong $FEEDLINE_ISA fails the import, and not some later call.
    // Python needs both of these for as long as it runs.
    auto* methods = new PyMethodDef[functions.size() + 1]();
    std::copy(functions.begin(), functions.end(), methods);
    auto* definition = new PyModuleDef{
        PyModuleDef_HEAD_INIT, name, nullptr, -1, methods, nullptr, nullptr, nullptr, nullptr};
    Ref created(PyModule_Create(definition));
#ifdef Py_GIL_DISABLED
    if (PyUnstable_Module_SetGIL(created.get(), Py_MOD_GIL_NOT_USED)) throw ErrorSet();
#endif
    return created;
  });
}

}  // namespace feedline::python

#endif  // FEEDLINE_CORE_PYTHON_H_
