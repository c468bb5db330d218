// The layouts that need Python's or NumPy's headers. See columns.h.

#ifndef FEEDLINE_HASHING_PYTHON_COLUMNS_H_
#define FEEDLINE_HASHING_PYTHON_COLUMNS_H_

#include "core/python.h"
#include "hashing/kernels/columns.h"

namespace feedline::hashing {

// Pointers to `str` and `bytes` objects. The caller keeps the GIL, so that none can change or go
// away, and other threads may then read them as plain memory. Where there is no GIL, a list is
// copied first, and an object array must not be written to meanwhile, as for NumPy's own functions.
struct Objects {
  static constexpr size_t kLookAhead = 32;

  Strided items;
  size_t count;

  bool Fill(size_t first, Block& block, Buffer& scratch) const {
    const Objects self = *this;
    bool encoded = false;
    for (size_t i = 0, rows = block.count; i < rows; ++i) {
      if (const size_t later = first + i + kLookAhead; later < self.count) {
        const char* object = Load<const char*>(self.items[later]);
        __builtin_prefetch(object);
        __builtin_prefetch(object + sizeof(PyASCIIObject) + 8);
      }
      PyObject* const item = Load<PyObject*>(self.items[first + i]);
      if (FEEDLINE_UNLIKELY(!item)) return false;
      if (PyBytes_Check(item)) {
        block.starts[i] = PyBytes_AS_STRING(item);
        block.sizes[i] = PyBytes_GET_SIZE(item);
      } else if (FEEDLINE_UNLIKELY(!PyUnicode_Check(item))) {
        return false;
      } else if (FEEDLINE_LIKELY(PyUnicode_IS_ASCII(item))) {
        block.starts[i] = static_cast<const char*>(PyUnicode_DATA(item));
        block.sizes[i] = PyUnicode_GET_LENGTH(item);
      } else {
        const size_t before = scratch.size();
        if (!Encode(item, scratch)) return false;
        block.starts[i] = nullptr;
        block.sizes[i] = scratch.size() - before;
        encoded = true;
      }
    }
    if (encoded) PointIntoScratch(block, scratch);
    return true;
  }

 private:
  // Python's own encoder would attach a copy to each string, for as long as that lives.
  static bool Encode(PyObject* text, Buffer& scratch) {
    const char* units = static_cast<const char*>(PyUnicode_DATA(text));
    const size_t length = PyUnicode_GET_LENGTH(text), width = PyUnicode_KIND(text);
    if (width == 1) return AppendUtf8<uint8_t>(units, length, scratch);
    if (width == 2) return AppendUtf8<uint16_t>(units, length, scratch);
    return AppendUtf8<uint32_t>(units, length, scratch);
  }
};

// NumPy's StringDType. Its allocator stays locked for as long as this lives.
class PackedStrings {
 public:
  PackedStrings(Strided items, PyArray_Descr* dtype)
      : items_(items),
        dtype_(reinterpret_cast<PyArray_StringDTypeObject*>(dtype)),
        allocator_(NpyString_acquire_allocator(dtype_)) {}
  PackedStrings(const PackedStrings&) = delete;
  ~PackedStrings() { NpyString_release_allocator(allocator_); }

  bool Fill(size_t first, Block& block, Buffer&) const {
    for (size_t i = 0; i < block.count; ++i) {
      const auto* packed = reinterpret_cast<const npy_packed_static_string*>(items_[first + i]);
      npy_static_string string = {};
      const int null = NpyString_load(allocator_, packed, &string);
      if (null < 0 || (null && dtype_->na_object && !dtype_->has_string_na)) return false;
      if (null) string = dtype_->default_string;
      block.starts[i] = string.buf;
      block.sizes[i] = string.size;
    }
    return true;
  }

 private:
  const Strided items_;
  const PyArray_StringDTypeObject* const dtype_;
  npy_string_allocator* const allocator_;
};

}  // namespace feedline::hashing

#endif  // FEEDLINE_HASHING_PYTHON_COLUMNS_H_
