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

  int64_t size() const { return size_; }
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

// An array of `[rows, width, channels.size()]` floats. A channel is a name's number, or -1 for
// ones.
struct Output {
  std::vector<int64_t> channels;
  float* values;
};

// Cuts a window out of each record's series, and pads it with zeros. With no outputs, it only
// checks and measures the records.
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

  explicit Padder(Job job)
      : job_(std::move(job)), found_(job_.names.size()), series_(job_.names.size()) {}

  // Fills a row. `ahead` is prefetched. Throws records::ParseError for a faulty record.
  void Fill(size_t row, Bytes payload, Bytes ahead);

  // Does the same, but declines a faulty record.
  bool Visit(size_t row, Bytes payload, Bytes ahead) noexcept override;

 private:
  void Read(size_t row, Bytes payload);
  void Pad(const std::vector<int64_t>& channels, size_t start, size_t count, float* out) const;

  const Job job_;
  std::vector<std::optional<records::Value>> found_;
  std::vector<Series> series_;
};

}  // namespace feedline::wavenet_input

#endif  // FEEDLINE_WAVENET_INPUT_SERIES_H_
