// Copies the series within tf.Examples straight into padded float arrays.

#ifndef FEEDLINE_WAVENET_INPUT_SERIES_H_
#define FEEDLINE_WAVENET_INPUT_SERIES_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/buffer.h"
#include "records/kernels/example.h"
#include "storage/kernels/visitor.h"

namespace feedline::wavenet_input {

// The values of one feature of one record. They point into the record where they can.
class Series {
 public:
  // Returns the kind that the feature has. Only floats and integers give values.
  records::Kind Read(records::Value feature);

  size_t size() const { return size_; }
  int64_t Integer(size_t i) const;

  // Writes `count` values from `first` on, `stride` floats apart.
  void CopyTo(size_t first, size_t count, float* out, size_t stride) const;

  // Writes those values and then zeros, `width` floats in all, past the caches. Returns false,
  // having written nothing, where this processor or these values do not allow it.
  bool StreamTo(size_t first, size_t count, size_t width, float* out) const;

 private:
  enum Layout { kFloats, kBytes, kIntegers };

  Layout layout_ = kFloats;
  const char* data_ = nullptr;
  size_t size_ = 0;
  Buffer decoded_;
};

// Some records, each with one series for each of some names.
class Table {
 public:
  explicit Table(std::vector<std::string> names);

  // Takes these records in place of any earlier ones. They must outlive their use. Throws
  // records::ParseError for one that is malformed, lacks a name, or has strings under it.
  void Read(const Bytes* records, size_t count);

  size_t rows() const { return rows_; }
  size_t columns() const { return columns_; }
  const Series& at(size_t row, size_t column) const { return series_[row * columns_ + column]; }
  records::Kind kind(size_t row, size_t column) const { return kinds_[row * columns_ + column]; }

  // Writes `[rows, width, channels.size()]` floats: `counts[row]` steps from `starts[row]` on, and
  // then zeros. A channel is a column, or -1 for ones. The steps must exist, and fit in `width`.
  void Pad(const std::vector<int64_t>& channels, const int64_t* starts, const int64_t* counts,
           size_t width, float* out) const;

 private:
  const std::vector<std::string> names_;
  const size_t columns_;
  size_t rows_ = 0;
  std::vector<std::optional<records::Value>> found_;
  std::vector<Series> series_;
  std::vector<records::Kind> kinds_;
};

// An array of `[rows, width, channels.size()]` floats, with channels as for Table::Pad.
struct Output {
  std::vector<int64_t> channels;
  float* values;
};

// Cuts a window out of each record as it is read, and pads it to a width that is known beforehand.
// It declines a record that has any fault.
class Padder : public storage::Visitor {
 public:
  struct Job {
    std::vector<std::string> names;
    std::vector<Output> outputs;
    int64_t width = 0;
    // Each row's first step, or else a number of 0 or more from which it is drawn.
    std::vector<int64_t> starts;
    bool random = false;
    int64_t* lengths = nullptr;  // Gets the steps of each record.
    int32_t* ids = nullptr;      // Unless it is null, it gets the one integer under the last name.
  };

  explicit Padder(Job job) : job_(std::move(job)), table_(job_.names) {}

  bool Visit(size_t row, Bytes payload, Bytes ahead) noexcept override;

 private:
  const Job job_;
  Table table_;
};

}  // namespace feedline::wavenet_input

#endif  // FEEDLINE_WAVENET_INPUT_SERIES_H_
