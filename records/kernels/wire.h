// The protobuf wire format.

#ifndef FEEDLINE_RECORDS_KERNELS_WIRE_H_
#define FEEDLINE_RECORDS_KERNELS_WIRE_H_

#include <cstdint>

#include "core/bytes.h"

namespace feedline::records {

// Thrown for bytes that are not a protobuf message.
struct Malformed {};

enum WireType { kVarint, kFixed64, kDelimited, kStartGroup, kEndGroup, kFixed32 };

constexpr uint32_t Tag(uint32_t field, WireType type) { return field << 3 | type; }

constexpr size_t kLongestVarint = 10;

// Writes a varint, and returns its end.
inline char* PutVarint(uint64_t value, char* out) {
  for (; value >= 0x80; value >>= 7) *out++ = char(value | 0x80);
  *out++ = char(value);
  return out;
}

// Reads the fields of one message. It never reads outside the message.
class WireReader {
 public:
  explicit WireReader(Bytes message) : at_(message.data()), end_(at_ + message.size()) {}

  bool done() const { return at_ == end_; }

  FEEDLINE_INLINE uint64_t Varint() {
    if (FEEDLINE_LIKELY(at_ != end_ && !(*at_ & 0x80))) return uint8_t(*at_++);
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && at_ != end_; shift += 7) {
      const uint8_t byte = *at_++;
      value |= uint64_t(byte & 0x7F) << shift;
      if (byte < 0x80) return value;
    }
    throw Malformed();
  }

  FEEDLINE_INLINE Bytes Take(uint64_t size) {
    if (FEEDLINE_UNLIKELY(size > uint64_t(end_ - at_))) throw Malformed();
    at_ += size;
    return {at_ - size, size};
  }

  FEEDLINE_INLINE Bytes Delimited() { return Take(Varint()); }

  // Skips the value of a field whose tag was just read.
  FEEDLINE_INLINE void Skip(uint64_t tag) { at_ = Skipped(*this, tag, 0); }

 private:
  static constexpr int kDeepestGroup = 100;  // As in protobuf.

  // It takes a copy, so that the caller's reader can stay in registers.
  __attribute__((noinline)) static const char* Skipped(WireReader reader, uint64_t tag, int depth) {
    if (tag >> 3 == 0 || tag > UINT32_MAX) throw Malformed();
    switch (tag & 7) {
      case kVarint:
        reader.Varint();
        break;
      case kFixed64:
        reader.Take(8);
        break;
      case kDelimited:
        reader.Delimited();
        break;
      case kFixed32:
        reader.Take(4);
        break;
      case kStartGroup:
        if (depth == kDeepestGroup) throw Malformed();
        for (uint64_t inner; (inner = reader.Varint()) != Tag(tag >> 3, kEndGroup);) {
          reader.at_ = Skipped(reader, inner, depth + 1);
        }
        break;
      default:
        throw Malformed();
    }
    return reader.at_;
  }

  const char* at_;
  const char* end_;
};

// Calls `visit(bytes)` for each occurrence of a length-delimited field, and skips other fields.
template <typename Visit>
FEEDLINE_INLINE void ForEachField(Bytes message, uint32_t field, Visit visit) {
  for (WireReader reader(message); !reader.done();) {
    const uint64_t tag = reader.Varint();
    if (FEEDLINE_LIKELY(tag == Tag(field, kDelimited))) {
      visit(reader.Delimited());
    } else {
      reader.Skip(tag);
    }
  }
}

}  // namespace feedline::records

#endif  // FEEDLINE_RECORDS_KERNELS_WIRE_H_
