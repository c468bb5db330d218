#include "records/kernels/encoder.h"

namespace feedline::records {
namespace {

// Appends a length-delimited field, whose content `fill` appends. Most lengths take one byte, so it
// leaves room for one, and moves the content if that proves too little.
template <typename Fill>
FEEDLINE_INLINE void Field(uint32_t number, Buffer& out, Fill fill) {
  *out.Extend<char>(2) = char(Tag(number, kDelimited));
  const size_t start = out.size();
  fill();
  const size_t size = out.size() - start;
  size_t more = 0;
  for (size_t rest = size >> 7; rest; rest >>= 7) ++more;
  if (more) {
    out.Extend<char>(more);
    std::memmove(out.data() + start + more, out.data() + start, size);
  }
  PutVarint(size, out.data() + start - 1);
}

void List(const FeatureColumn& column, int64_t first, int64_t end, Buffer& out) {
  if (column.kind == Kind::kBytes) {
    for (const int64_t* at = column.offsets + first; at < column.offsets + end; ++at) {
      Field(1, out, [&] { out.Append({column.values + at[0], size_t(at[1] - at[0])}); });
    }
  } else if (first < end && column.kind == Kind::kFloat) {
    Field(1, out, [&] { out.Append({column.values + 4 * first, size_t(4 * (end - first))}); });
  } else if (first < end) {
    Field(1, out, [&] {
      char* to = out.Extend<char>((end - first) * kLongestVarint);
      for (int64_t i = first; i < end; ++i)
        to = PutVarint(Load<int64_t>(column.values + 8 * i), to);
      out.Truncate(to - out.data());
    });
  }
}

}  // namespace

void EncodeExample(const std::vector<FeatureColumn>& columns, size_t row, Buffer& out) {
  Field(1, out, [&] {
    for (const FeatureColumn& column : columns) {
      const auto list = [&] { List(column, column.splits[row], column.splits[row + 1], out); };
      Field(1, out, [&] {
        Field(1, out, [&] { out.Append(column.name); });
        Field(2, out, [&] { Field(uint32_t(column.kind), out, list); });
      });
    }
  });
}

}  // namespace feedline::records
