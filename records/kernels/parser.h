// Parses a batch of tf.Example or tf.SequenceExample records into columns.

#ifndef FEEDLINE_RECORDS_KERNELS_PARSER_H_
#define FEEDLINE_RECORDS_KERNELS_PARSER_H_

#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/buffer.h"
#include "records/kernels/example.h"
#include "storage/kernels/visitor.h"

namespace feedline::records {

struct ColumnSpec {
  std::string name;
  Kind kind;
  bool feature_list;
  int64_t count;  // The number of values in a row, or in a step of one; -1 if it varies.

  // For integers: the bytes that each takes in the output, and the range that it must lie in.
  int width;
  int64_t minimum, maximum;

  // What stands in for a missing feature of a fixed count: one string for each value if the kind
  // is bytes, or else a single string that holds all the values as the output does.
  bool has_default;
  std::vector<std::string> default_values;

  bool joined;  // For strings: whether they are copied end to end.
};

struct FeatureName {
  std::string name;
  bool feature_list;
};

struct Column {
  Buffer values;        // Bytes that point into the records or the spec, floats, or integers.
  Buffer offsets;       // int64, for joined strings: where the text of each starts in `values`.
  Buffer value_splits;  // int64, if the count varies: where each row or step starts in `values`.
  Buffer step_splits;   // int64, for a feature list: where each row starts among the steps.
};

// Parses records one by one, so that none is copied into a batch first. It stops at a bad one.
struct ParsingVisitor : storage::Visitor {
  virtual std::vector<Column> TakeColumns() = 0;
};

class Parser {
 public:
  static constexpr char kName[] = "feedline.records.Parser";

  // If `exhaustive`, a feature that is in neither `specs` nor `left_out` is an error. Otherwise it
  // is ignored.
  Parser(std::vector<ColumnSpec> specs, bool exhaustive, std::vector<FeatureName> left_out);
  Parser(const Parser&) = delete;

  const std::vector<ColumnSpec>& specs() const { return specs_; }

  // Returns a column for each spec, or throws ParseError for the first bad record. Thread-safe.
  std::vector<Column> Parse(const std::vector<Bytes>& records) const;

  // Returns a visitor for that many rows, which the parser must outlive. All strings must be
  // joined.
  std::unique_ptr<ParsingVisitor> NewVisitor(size_t rows) const;

 private:
  class Run;

  // In place of a column's number.
  static constexpr int kUnknown = -1, kLeftOut = -2;

  const std::vector<ColumnSpec> specs_;
  const bool exhaustive_;
  const std::vector<FeatureName> left_out_;
  std::unordered_map<Bytes, int> columns_[2];  // By name: of features, and of feature lists.
};

}  // namespace feedline::records

#endif  // FEEDLINE_RECORDS_KERNELS_PARSER_H_
