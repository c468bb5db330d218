#include "records/kernels/tensor.h"

#include <algorithm>
#include <cstring>

namespace feedline::records {
namespace {

constexpr int kBool = 10;

// NumPy allows 64 axes, of which a batch needs some. It also limits the sizes beside a zero.
constexpr int64_t kMostAxes = 60;
constexpr uint64_t kMostValues = uint64_t{1} << 40;

// Without a limit, a message of a few bytes could ask for any amount of memory.
constexpr uint64_t kMostBytesFilled = 64 << 20;

struct Header {
  int dtype = 0;
  int64_t rank = 0;
  uint64_t count = 1;
  Bytes content;
};

uint64_t LastVarint(Bytes message, uint32_t field) {
  uint64_t value = 0;
  for (WireReader reader(message); !reader.done();) {
    const uint64_t tag = reader.Varint();
    if (tag == Tag(field, kVarint)) {
      value = reader.Varint();
    } else {
      reader.Skip(tag);
    }
  }
  return value;
}

Header ReadHeader(Bytes message, Buffer& sizes) {
  Header header;
  header.dtype = int(LastVarint(message, 1));
  if (header.dtype <= 0) throw Malformed();
  uint64_t extent = 1;  // The product of the sizes other than zero.
  ForEachField(message, 2, [&](Bytes shape) {
    if (LastVarint(shape, 3)) throw Malformed();
    ForEachField(shape, 2, [&](Bytes dim) {
      const uint64_t size = LastVarint(dim, 1);
      if (++header.rank > kMostAxes || size > kMostValues / extent) throw Malformed();
      extent *= std::max<uint64_t>(size, 1);
      header.count *= size;
      sizes.Push<int64_t>(size);
    });
  });
  ForEachField(message, 4, [&](Bytes content) { header.content = content; });
  return header;
}

void AppendContent(const Header& header, const TensorType& type, Buffer& out) {
  const Bytes content = header.content;
  if (type.wire != kDelimited) {
    if (content.size() != header.count * type.width) throw Malformed();
    const auto not_bool = [](char byte) { return uint8_t(byte) > 1; };
    if (type.dtype == kBool && std::any_of(content.begin(), content.end(), not_bool)) {
      throw Malformed();
    }
    return out.Append(content);
  }
  // The length of every string comes first, and then their bytes.
  WireReader lengths(content), strings(content);
  for (uint64_t i = 0; i < header.count; ++i) strings.Varint();
  for (uint64_t i = 0; i < header.count; ++i) out.Push(strings.Take(lengths.Varint()));
  if (!strings.done()) throw Malformed();
}

void AppendItem(WireReader& reader, const TensorType& type, Buffer& out) {
  if (type.wire == kDelimited) return out.Push(reader.Delimited());
  if (type.wire != kVarint) return out.Append(reader.Take(type.wire == kFixed32 ? 4 : 8));
  uint64_t value = reader.Varint();
  if (type.dtype == kBool) value = value != 0;
  out.Append({reinterpret_cast<const char*>(&value), type.width});
}

void AppendItems(Bytes message, const TensorType& type, Buffer& out) {
  for (WireReader reader(message); !reader.done();) {
    const uint64_t tag = reader.Varint();
    if (tag == Tag(type.field, type.wire)) {
      AppendItem(reader, type, out);
    } else if (tag == Tag(type.field, kDelimited)) {
      for (WireReader packed(reader.Delimited()); !packed.done();) AppendItem(packed, type, out);
    } else {
      reader.Skip(tag);
    }
  }
}

// Makes the values from `start` on `count` in number. Returns false if that would add too much.
bool Fill(size_t start, uint64_t count, const TensorType& type, Buffer& out) {
  const size_t width = type.width, found = (out.size() - start) / width;
  if ((out.size() - start) % width) throw Malformed();
  if (found >= count) {
    out.Truncate(start + count * width);
    return true;
  }
  // Python copies each string.
  const bool strings = found && type.wire == kDelimited;
  const size_t cost = width + (strings ? out.as<Bytes>()[out.size() / width - 1].size() : 0);
  const size_t missing = count - found;
  if (missing > kMostBytesFilled / cost) return false;
  char* const added = out.Extend<char>(missing * width);
  if (!found) {
    std::memset(added, 0, missing * width);
    return true;
  }
  for (size_t i = 0; i < missing; ++i) std::memcpy(added + i * width, added - width, width);
  return true;
}

}  // namespace

Tensors ParseTensors(const std::vector<Bytes>& messages, const TensorType& type) {
  Tensors tensors;
  size_t total = 0;
  for (const Bytes message : messages) total += message.size();
  tensors.values.Reserve(total);
  for (size_t row = 0; row < messages.size(); ++row) {
    try {
      const Header header = ReadHeader(messages[row], tensors.sizes);
      if (header.dtype != type.dtype) throw ParseError{ParseError::kKind, row, {}, header.dtype};
      tensors.ranks.Push(header.rank);
      if (!header.content.empty()) {
        AppendContent(header, type, tensors.values);
        continue;
      }
      const size_t start = tensors.values.size();
      AppendItems(messages[row], type, tensors.values);
      if (!Fill(start, header.count, type, tensors.values)) {
        throw ParseError{ParseError::kCount, row, {}, int64_t(header.count)};
      }
    } catch (const Malformed&) {
      throw ParseError{ParseError::kMalformed, row};
    }
  }
  return tensors;
}

}  // namespace feedline::records
