#include "records/kernels/outline.h"

#include "storage/kernels/crc32c.h"

namespace feedline::records {
namespace {

void AppendVarint(uint64_t value, std::string& out) {
  char bytes[kLongestVarint];
  out.append(bytes, PutVarint(value, bytes));
}

std::string Field(uint32_t number, Bytes content) {
  std::string field;
  AppendVarint(Tag(number, kDelimited), field);
  AppendVarint(content.size(), field);
  return field.append(content);
}

// Appends the pieces of a FloatList or an Int64List, as Bytes. Returns false if it is not whole.
bool AppendPieces(Bytes list, LargeFeature feature, Buffer& out) {
  for (WireReader reader(list); !reader.done();) {
    if (reader.Varint() != Tag(1, kDelimited)) return false;
    for (Bytes rest = reader.Delimited(); !rest.empty();) {
      size_t size = 0;
      int64_t lacking = feature.count;
      if (feature.kind == Kind::kFloat) {
        size = feature.count * sizeof(float);
        lacking = size > rest.size();
      } else {
        while (lacking && size < rest.size()) lacking -= !(rest[size++] & 0x80);
      }
      if (lacking) return false;
      out.Push(rest.substr(0, size));
      rest.remove_prefix(size);
    }
  }
  return true;
}

// Calls `visit(kind, list)` for each list in a Feature. It has several only if it was merged.
template <typename Visit>
void ForEachList(Value feature, Visit visit) {
  feature.ForEachPiece([&](Bytes part) {
    for (WireReader reader(part); !reader.done();) {
      const uint64_t tag = reader.Varint();
      if ((tag & 7) == kDelimited && tag >> 3 <= uint32_t(Kind::kInt64)) {
        visit(Kind(tag >> 3), reader.Delimited());
      } else {
        reader.Skip(tag);
      }
    }
  });
}

// Returns the Feature that stands for a large one.
std::string Places(Bytes record, size_t row, Bytes name, Value value, LargeFeature feature) {
  Buffer pieces;
  const Kind kind = ReadFeature<Kind::kBytes>(value, pieces);
  if (kind == Kind::kNone) return "";
  if (kind != feature.kind) throw ParseError{ParseError::kKind, row, name, int(kind)};
  if (kind != Kind::kBytes) {
    ForEachList(value, [&](Kind own, Bytes list) {
      if (own != kind) return pieces.Truncate(0);  // It discards what came before.
      if (!AppendPieces(list, feature, pieces)) throw ParseError{ParseError::kCount, row, name};
    });
  }
  std::string numbers;
  for (size_t i = 0; i < pieces.size() / sizeof(Bytes); ++i) {
    const Bytes piece = pieces.as<Bytes>()[i];
    AppendVarint(piece.data() - record.data(), numbers);
    AppendVarint(piece.size(), numbers);
    AppendVarint(storage::Crc32c(piece), numbers);
  }
  return Field(uint32_t(Kind::kInt64), Field(1, numbers));
}

}  // namespace

std::vector<std::string> Outlines(const std::vector<Bytes>& records,
                                  const std::unordered_map<std::string, LargeFeature>& large) {
  std::vector<std::string> outlines(records.size());
  for (size_t row = 0; row < records.size(); ++row) {
    try {
      ForEachEntry(records[row], [&](bool feature_list, Bytes name, Value value) {
        std::string content;
        const auto found = feature_list ? large.end() : large.find(std::string(name));
        if (found == large.end()) {
          value.ForEachPiece([&](Bytes part) { content.append(part); });
        } else {
          content = Places(records[row], row, name, value, found->second);
        }
        // Each entry gets a section of its own, which every parser merges with the others.
        outlines[row] += Field(1 + feature_list, Field(1, Field(1, name) + Field(2, content)));
      });
    } catch (const Malformed&) {
      throw ParseError{ParseError::kMalformed, row};
    }
  }
  return outlines;
}

}  // namespace feedline::records
