#include "records/kernels/parser.h"

#include <algorithm>
#include <utility>

namespace feedline::records {
namespace {

// After this many rows, each column is sized for the whole batch from what it holds so far.
constexpr size_t kRowsSampled = 4;

constexpr size_t kBytesPrefetched = 1024;

template <typename T>
void NarrowTo(const int64_t* values, size_t count, Buffer& out) {
  std::copy(values, values + count, out.Extend<T>(count));
}

FEEDLINE_INLINE void PrefetchPastEnd(const Buffer& buffer) {
  const uintptr_t end = reinterpret_cast<uintptr_t>(buffer.data()) + buffer.size();
  __builtin_prefetch(reinterpret_cast<const char*>(end + 128), /*for writing*/ 1);
}

FEEDLINE_INLINE void AppendString(const ColumnSpec& spec, Bytes string, Column& column) {
  if (!spec.joined) return column.values.Push(string);
  CopyShort(string, column.values.Extend<char>(string.size()));
  column.offsets.Push<int64_t>(column.values.size());
}

// Appends a feature if it is one short string or a few floats, as the spec wants. Most are.
FEEDLINE_INLINE bool AppendUsual(const ColumnSpec& spec, Value feature, Column& column) {
  if (!IsOneShortField(feature, spec.kind)) return false;
  const Bytes field(feature.bytes.data() + 4, feature.bytes.size() - 4);
  if (spec.kind == Kind::kBytes && spec.count == 1) {
    AppendString(spec, field, column);
  } else if (spec.kind == Kind::kFloat && int64_t(field.size()) == 4 * spec.count) {
    CopyShort(field, column.values.Extend<char>(field.size()));
  } else {
    return false;
  }
  return true;
}

// Undoes AppendUsual.
__attribute__((noinline, cold)) void DropUsual(const ColumnSpec& spec, Column& column) {
  if (!spec.joined) {
    return column.values.Truncate(column.values.size() - spec.count * ValueSize(spec.kind));
  }
  const size_t strings = column.offsets.size() / sizeof(int64_t) - 1;
  column.values.Truncate(column.offsets.as<int64_t>()[strings - 1]);
  column.offsets.Truncate(strings * sizeof(int64_t));
}

}  // namespace

// The state of one batch.
class Parser::Run final : public ParsingVisitor {
 public:
  Run(const Parser& parser, size_t rows)
      : parser_(parser), rows_(rows), columns_(parser.specs_.size()), found_(columns_.size()) {
    for (size_t c = 0; c < columns_.size(); ++c) {
      if (spec(c).count < 0) columns_[c].value_splits.Push<int64_t>(0);
      if (spec(c).feature_list) columns_[c].step_splits.Push<int64_t>(0);
      if (spec(c).joined) columns_[c].offsets.Push<int64_t>(0);
    }
  }

  std::vector<Column> Parse(const std::vector<Bytes>& records) {
    try {
      for (row_ = 0; row_ < rows_; ++row_) {
        if (row_ == kRowsSampled) Reserve(GrowthByBytes(records));
        ParseRow(records[row_]);
      }
    } catch (const Malformed&) {
      throw ParseError{ParseError::kMalformed, row_};
    }
    return TakeColumns();
  }

  bool Visit(size_t row, Bytes payload, Bytes ahead) noexcept override {
    for (size_t at = 0; at < std::min(ahead.size(), kBytesPrefetched); at += 64) {
      __builtin_prefetch(ahead.data() + at);
    }
    try {
      if ((row_ = row) == kRowsSampled) Reserve(double(rows_) / row_);
      ParseRow(payload);
      return true;
    } catch (...) {  // Parse then fails on the same record, and reports why.
      return false;
    }
  }

  std::vector<Column> TakeColumns() override { return std::move(columns_); }

 private:
  static constexpr size_t kNever = SIZE_MAX;

  // What a name means: its column, and the column that expects it in the other section. Either is
  // negative if there is none.
  struct Meaning {
    std::string name;
    bool feature_list;
    int column, misplaced;
  };

  struct Found {
    Value value;
    size_t row = kNever;            // The row that `value` belongs to.
    size_t appended_row = kNever;   // The last row whose values were appended as they were found.
    size_t misplaced_row = kNever;  // The last row that had the name in the other section.
  };

  const ColumnSpec& spec(size_t column) const { return parser_.specs_[column]; }

  [[noreturn]] void Fail(ParseError::Problem problem, Bytes name, int64_t found = 0) const {
    throw ParseError{problem, row_, name, found};
  }

  void ParseRow(Bytes record) {
    // A wide record writes to more columns than the processor's own look-ahead can follow. Each
    // column gets its turn every few rows, which is about as often as it fills a cache line.
    for (size_t c = row_ % 4; c < columns_.size(); c += 4) {
      PrefetchPastEnd(columns_[c].values);
      PrefetchPastEnd(columns_[c].offsets);
    }
    FindEntries(record);
    for (size_t c = 0; c < columns_.size(); ++c) {
      if (found_[c].appended_row != row_) AppendRow(c);
    }
  }

  // Returns how many times as large all the records are as those so far.
  double GrowthByBytes(const std::vector<Bytes>& records) const {
    size_t sampled = 1, total = 1;
    for (size_t i = 0; i < records.size(); ++i) (i < row_ ? sampled : total) += records[i].size();
    return double(sampled + total) / sampled;
  }

  void Reserve(double expected_growth) {
    const double by_rows = double(rows_) / row_;
    // Variable values grow with the records' bytes. The margin avoids a late reallocation.
    const double by_bytes = 1.125 * std::min(expected_growth, 4 * by_rows);
    for (size_t c = 0; c < columns_.size(); ++c) {
      Column& column = columns_[c];
      const bool fixed = spec(c).count >= 0 && !spec(c).feature_list;
      const double growth = fixed ? by_rows : by_bytes;
      column.values.Reserve(column.values.size() * (spec(c).joined ? by_bytes : growth));
      if (spec(c).joined) column.offsets.Reserve(column.offsets.size() * growth);
    }
  }

  __attribute__((noinline)) void Learn(size_t position, bool feature_list, Bytes name,
                                       bool has_value) {
    const auto find = [&](bool section) {
      const auto it = parser_.columns_[section].find(name);
      return it == parser_.columns_[section].end() ? kUnknown : it->second;
    };
    const int column = find(feature_list);
    if (column == kUnknown) {
      // In a message that wraps examples, what parses as a name is a whole map entry.
      if (!has_value && !name.empty() && name[0] == Tag(1, kDelimited)) throw Malformed();
      if (parser_.exhaustive_) Fail(ParseError::kUnexpected, name);
    }
    const Meaning meaning{std::string(name), feature_list, column,
                          column == kUnknown ? find(!feature_list) : kUnknown};
    if (position == order_.size()) order_.emplace_back();
    order_[position] = meaning;
  }

  FEEDLINE_INLINE void FindEntries(Bytes record) {
    size_t position = 0;
    ForEachEntry(record, [&](bool feature_list, Bytes name, Value value) FEEDLINE_LAMBDA {
      // Records tend to list their features in one order, which saves hashing the name.
      if (FEEDLINE_UNLIKELY(position == order_.size() ||
                            order_[position].feature_list != feature_list ||
                            !SameShort(order_[position].name, name))) {
        Learn(position, feature_list, name, !value.bytes.empty());
      }
      const Meaning& meaning = order_[position++];
      if (meaning.column >= 0) {
        Found& found = found_[meaning.column];
        const ColumnSpec& spec = this->spec(meaning.column);
        Column& column = columns_[meaning.column];
        if (FEEDLINE_UNLIKELY(found.appended_row == row_)) {  // The later entry of a name counts.
          DropUsual(spec, column);
          found.appended_row = kNever;
        }
        if (!feature_list && AppendUsual(spec, value, column)) {
          found.appended_row = row_;
        } else {
          found.value = value;
          found.row = row_;
        }
      } else if (meaning.misplaced >= 0) {
        found_[meaning.misplaced].misplaced_row = row_;
      }
    });
    if (FEEDLINE_UNLIKELY(position == 0)) RequireEmptyExample(record);
  }

  FEEDLINE_INLINE void AppendRow(size_t c) {
    const ColumnSpec& spec = this->spec(c);
    Column& column = columns_[c];
    Found& found = found_[c];
    if (FEEDLINE_UNLIKELY(found.row != row_)) {
      if (found.misplaced_row == row_) Fail(ParseError::kSection, spec.name, !spec.feature_list);
      found.value = {};
    }
    if (FEEDLINE_UNLIKELY(spec.feature_list)) return AppendSteps(spec, found.value, column);
    AppendFeature(spec, found.value, column);
  }

  __attribute__((noinline)) void AppendSteps(const ColumnSpec& spec, Value list, Column& column) {
    int64_t steps = column.step_splits.as<int64_t>()[row_];
    ForEachStep(list, [&](Value feature) {
      AppendFeature(spec, feature, column);
      ++steps;
    });
    column.step_splits.Push(steps);
  }

  FEEDLINE_INLINE void AppendFeature(const ColumnSpec& spec, Value feature, Column& column) {
    switch (spec.kind) {
      case Kind::kBytes:
        return AppendAs<Kind::kBytes>(spec, feature, column);
      case Kind::kFloat:
        return AppendAs<Kind::kFloat>(spec, feature, column);
      default:
        return AppendAs<Kind::kInt64>(spec, feature, column);
    }
  }

  template <Kind kKind>
  FEEDLINE_INLINE void AppendAs(const ColumnSpec& spec, Value feature, Column& column) {
    const bool checked = kKind == Kind::kInt64 && spec.minimum != INT64_MIN;
    const bool joined = kKind == Kind::kBytes && spec.joined;
    Buffer& out = checked || joined ? staged_ : column.values;
    const size_t start = out.size();
    const Kind kind = ReadFeature<kKind>(feature, out);
    const int64_t count = (out.size() - start) / ValueSize(kKind);
    if (FEEDLINE_UNLIKELY(kind != kKind && kind != Kind::kNone)) {
      Fail(ParseError::kKind, spec.name, int(kind));
    }
    if (checked) Narrow(spec, count, column.values);
    if (joined) {
      for (int64_t i = 0; i < count; ++i) AppendString(spec, staged_.as<Bytes>()[i], column);
      staged_.Truncate(0);
    }
    if (spec.count < 0) {
      const size_t splits = column.value_splits.size() / sizeof(int64_t);
      column.value_splits.Push(column.value_splits.as<int64_t>()[splits - 1] + count);
    } else if (FEEDLINE_UNLIKELY(count != spec.count)) {
      if (kind != Kind::kNone) Fail(ParseError::kCount, spec.name, count);
      AppendDefault(spec, column);
    }
  }

  void Narrow(const ColumnSpec& spec, size_t count, Buffer& out) {
    const int64_t* values = staged_.as<int64_t>();
    for (size_t i = 0; i < count; ++i) {
      if (values[i] < spec.minimum || values[i] > spec.maximum) {
        Fail(ParseError::kRange, spec.name, values[i]);
      }
    }
    if (spec.width == 1) NarrowTo<uint8_t>(values, count, out);
    if (spec.width == 2) NarrowTo<uint16_t>(values, count, out);
    if (spec.width == 4) NarrowTo<uint32_t>(values, count, out);
    staged_.Truncate(0);
  }

  void AppendDefault(const ColumnSpec& spec, Column& column) const {
    if (!spec.has_default) Fail(ParseError::kMissing, spec.name);
    for (const Bytes value : spec.default_values) {
      spec.kind == Kind::kBytes ? AppendString(spec, value, column) : column.values.Append(value);
    }
  }

  const Parser& parser_;
  const size_t rows_;
  std::vector<Column> columns_;
  std::vector<Found> found_;
  std::vector<Meaning> order_;  // The names of the record before, by position.
  Buffer staged_;               // Integers on their way to be narrowed, or strings to be joined.
  size_t row_ = 0;
};

Parser::Parser(std::vector<ColumnSpec> specs, bool exhaustive, std::vector<FeatureName> left_out)
    : specs_(std::move(specs)), exhaustive_(exhaustive), left_out_(std::move(left_out)) {
  for (const FeatureName& each : left_out_) columns_[each.feature_list][each.name] = kLeftOut;
  for (size_t c = 0; c < specs_.size(); ++c) columns_[specs_[c].feature_list][specs_[c].name] = c;
}

std::vector<Column> Parser::Parse(const std::vector<Bytes>& records) const {
  return Run(*this, records.size()).Parse(records);
}

std::unique_ptr<ParsingVisitor> Parser::NewVisitor(size_t rows) const {
  return std::make_unique<Run>(*this, rows);
}

}  // namespace feedline::records
