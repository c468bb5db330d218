// Walks a serialized tf.Example or tf.SequenceExample:
//
//   Example, SequenceExample   1: Features   2: FeatureLists (SequenceExample only)
//   Features, FeatureLists     1: repeated map entry {1: name, 2: Feature or FeatureList}
//   FeatureList                1: repeated Feature
//   Feature                    one of 1: BytesList, 2: FloatList, 3: Int64List
//   each list                  1: repeated value, numbers packed or not
//
// Protobuf's rules for a field that occurs twice hold throughout: messages merge, lists join, a
// later name replaces an earlier one, and another kind of list discards what came before.

#ifndef FEEDLINE_RECORDS_KERNELS_EXAMPLE_H_
#define FEEDLINE_RECORDS_KERNELS_EXAMPLE_H_

#include <algorithm>
#include <cstdint>

#include "core/buffer.h"
#include "core/bytes.h"
#include "records/kernels/wire.h"

namespace feedline::records {

// The field numbers within Feature.
enum class Kind { kNone, kBytes, kFloat, kInt64 };

// A Feature or FeatureList. If `scattered`, `bytes` is a map entry that holds it in pieces.
struct Value {
  Bytes bytes;
  bool scattered = false;

  template <typename Visit>
  FEEDLINE_INLINE void ForEachPiece(Visit visit) const {
    if (FEEDLINE_LIKELY(!scattered)) return visit(bytes);
    ForEachField(bytes, 2, visit);
  }
};

struct Entry {
  Bytes name;
  Value value;
};

FEEDLINE_INLINE Entry AnyEntry(Bytes entry) {
  Bytes name, value;
  int pieces = 0;
  for (WireReader reader(entry); !reader.done();) {
    const uint64_t tag = reader.Varint();
    if (tag == Tag(1, kDelimited)) {
      name = reader.Delimited();
    } else if (tag == Tag(2, kDelimited)) {
      value = reader.Delimited();
      ++pieces;
    } else {
      reader.Skip(tag);
    }
  }
  if (FEEDLINE_UNLIKELY(pieces > 1)) return {name, {entry, true}};
  return {name, {value}};
}

// The two bytes that begin a length-delimited field of fewer than 128 bytes.
constexpr uint32_t ShortHeader(uint32_t field, size_t size) {
  return Tag(field, kDelimited) | size << 8;
}

// Whether a Feature is a short list of this kind, with one string or one packed run after 4 bytes.
FEEDLINE_INLINE bool IsOneShortField(Value feature, Kind kind) {
  const size_t size = feature.bytes.size();
  return size - 4 < 124 && !feature.scattered &&
         Load<uint32_t>(feature.bytes.data()) ==
             (ShortHeader(uint32_t(kind), size - 2) | ShortHeader(1, size - 4) << 16);
}

// Calls `visit(is_feature_list, name, value)` for each map entry of a record, in stored order.
template <typename Visit>
FEEDLINE_INLINE void ForEachEntry(Bytes record, Visit visit) {
  for (WireReader top(record); !top.done();) {
    const uint64_t section = top.Varint();
    if (section != Tag(1, kDelimited) && section != Tag(2, kDelimited)) {
      top.Skip(section);
      continue;
    }
    ForEachField(top.Delimited(), 1, [&](Bytes entry) FEEDLINE_LAMBDA {
      // The usual entry is a short name and then a short value.
      const size_t size = entry.size(), named = size >= 4 ? uint8_t(entry[1]) + size_t{2} : size;
      const bool usual = size < 128 && named + 2 <= size && entry[0] == Tag(1, kDelimited) &&
                         Load<uint16_t>(&entry[named]) == ShortHeader(2, size - named - 2);
      Entry parts;
      if (FEEDLINE_LIKELY(usual)) {
        parts = {{&entry[2], named - 2}, {{entry.data() + named + 2, size - named - 2}}};
      } else {
        parts = AnyEntry(entry);
      }
      visit(section == Tag(2, kDelimited), parts.name, parts.value);
    });
  }
}

// Protobuf skips unknown fields, so a message of another type often parses as one with no entries.
// Given such a record, this throws unless it is an empty example: it has no bytes at all, or it has
// Features or FeatureLists, and those are empty.
__attribute__((noinline, cold)) inline void RequireEmptyExample(Bytes record) {
  bool example = record.empty();
  for (const uint32_t section : {1, 2}) {
    ForEachField(record, section, [&](Bytes content) {
      if (!content.empty()) throw Malformed();
      example = true;
    });
  }
  if (!example) throw Malformed();
}

// Calls `visit(feature)` for each step of a FeatureList.
template <typename Visit>
void ForEachStep(Value list, Visit visit) {
  list.ForEachPiece(
      [&](Bytes piece) { ForEachField(piece, 1, [&](Bytes feature) { visit(Value{feature}); }); });
}

inline void AppendPackedInt64(Bytes packed, Buffer& out) {
  const char* at = packed.data();
  const char* const end = at + packed.size();
  if (at != end && end[-1] & 0x80) throw Malformed();
  const size_t count = std::count_if(at, end, [](char byte) { return !(byte & 0x80); });
  int64_t* values = out.Extend<int64_t>(count);
  if (count == packed.size()) {  // Labels and masks: one byte each, and the loop vectorizes.
    for (size_t i = 0; i < count; ++i) values[i] = uint8_t(at[i]);
  } else {
    WireReader reader(packed);
    for (size_t i = 0; i < count; ++i) values[i] = reader.Varint();
  }
}

// Appends the values of a list to `out`: Bytes that point into it, floats, or int64.
template <Kind kKind>
FEEDLINE_INLINE void AppendList(Bytes list, Buffer& out) {
  for (WireReader reader(list); !reader.done();) {
    const uint64_t tag = reader.Varint();
    if (FEEDLINE_LIKELY(tag == Tag(1, kDelimited))) {
      const Bytes bytes = reader.Delimited();
      if constexpr (kKind == Kind::kBytes) {
        out.Push(bytes);
      } else if constexpr (kKind == Kind::kFloat) {
        if (bytes.size() % sizeof(float)) throw Malformed();
        out.Append(bytes);
      } else if (bytes.size() == 1 && !(bytes[0] & 0x80)) {
        out.Push<int64_t>(bytes[0]);
      } else {
        AppendPackedInt64(bytes, out);
      }
    } else if (kKind == Kind::kFloat && tag == Tag(1, kFixed32)) {
      out.Append(reader.Take(sizeof(float)));
    } else if (kKind == Kind::kInt64 && tag == Tag(1, kVarint)) {
      out.Push<int64_t>(reader.Varint());
    } else {
      reader.Skip(tag);
    }
  }
}

// Returns the kind of a Feature, and appends its values to `out` if that is kWanted.
template <Kind kWanted>
FEEDLINE_INLINE Kind ReadFeature(Value feature, Buffer& out) {
  const size_t start = out.size();
  Kind kind = Kind::kNone;
  feature.ForEachPiece([&](Bytes piece) FEEDLINE_LAMBDA {
    for (WireReader reader(piece); !reader.done();) {
      const uint64_t tag = reader.Varint();
      if (FEEDLINE_LIKELY(tag == Tag(uint32_t(kWanted), kDelimited))) {
        kind = kWanted;
        AppendList<kWanted>(reader.Delimited(), out);
        continue;
      }
      reader.Skip(tag);
      if ((tag & 7) == kDelimited && tag >> 3 <= uint32_t(Kind::kInt64)) {
        kind = Kind(tag >> 3);
        out.Truncate(start);
      }
    }
  });
  return kind;
}

// The size of one value in the output of ReadFeature.
constexpr size_t ValueSize(Kind kind) {
  return kind == Kind::kBytes ? sizeof(Bytes) : kind == Kind::kFloat ? 4 : 8;
}

// A record that cannot be read as asked. `Problem` in _faults.py has the same numbers.
struct ParseError {
  enum Problem { kMalformed, kMissing, kKind, kCount, kRange, kUnexpected, kSection };

  Problem problem;
  size_t row;
  Bytes name = {};    // The feature's.
  int64_t found = 0;  // The kind, count or value, or whether the entry is a feature list.
};

}  // namespace feedline::records

#endif  // FEEDLINE_RECORDS_KERNELS_EXAMPLE_H_
