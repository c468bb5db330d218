#include "wavenet_input/series.h"

#include <algorithm>
#include <optional>

namespace feedline::wavenet_input {
namespace {

using records::Kind;
using records::ParseError;

// Returns the content of `message` if all it holds is this one length-delimited field.
std::optional<Bytes> OnlyField(Bytes message, uint32_t field) {
  records::WireReader reader(message);
  if (reader.done() || reader.Varint() != records::Tag(field, records::kDelimited)) return {};
  const Bytes content = reader.Delimited();
  return reader.done() ? std::optional(content) : std::nullopt;
}

// Returns the packed values of a feature of this kind, if it is written as every library writes it.
std::optional<Bytes> Packed(records::Value feature, Kind kind) {
  const auto list = feature.scattered ? std::nullopt : OnlyField(feature.bytes, uint32_t(kind));
  return list ? OnlyField(*list, 1) : std::nullopt;
}

bool AllBelow128(Bytes varints) {
  uint64_t bits = 0;
  size_t i = 0;
  for (; i + 8 <= varints.size(); i += 8) bits |= Load<uint64_t>(varints.data() + i);
  for (; i < varints.size(); ++i) bits |= uint8_t(varints[i]);
  return !(bits & 0x8080808080808080);
}

template <typename T>
void Convert(const char* __restrict from, size_t count, float* __restrict out, size_t stride) {
  if (stride == 1) {  // Apart, so that it vectorizes.
    for (size_t i = 0; i < count; ++i) out[i] = float(Load<T>(from + i * sizeof(T)));
  } else {
    for (size_t i = 0; i < count; ++i) out[i * stride] = float(Load<T>(from + i * sizeof(T)));
  }
}

}  // namespace

Kind Series::Read(records::Value feature) {
  const auto point = [this](Layout layout, Bytes bytes, size_t width) {
    layout_ = layout, data_ = bytes.data(), size_ = bytes.size() / width;
  };
  if (const auto floats = Packed(feature, Kind::kFloat); floats && floats->size() % 4 == 0) {
    point(kFloats, *floats, 4);
    return Kind::kFloat;
  }
  if (const auto varints = Packed(feature, Kind::kInt64); varints && AllBelow128(*varints)) {
    point(kBytes, *varints, 1);
    return Kind::kInt64;
  }
  const Kind kind = records::ReadFeature<Kind::kFloat>(feature, decoded_);
  if (kind == Kind::kInt64) records::ReadFeature<Kind::kInt64>(feature, decoded_);
  point(kind == Kind::kInt64 ? kIntegers : kFloats, {decoded_.data(), decoded_.size()},
        records::ValueSize(kind));
  return kind;
}

int64_t Series::Integer(size_t i) const {
  return layout_ == kBytes ? data_[i] : layout_ == kIntegers ? Load<int64_t>(data_ + 8 * i) : 0;
}

void Series::CopyTo(size_t first, size_t count, float* out, size_t stride) const {
  if (layout_ == kFloats) return Convert<float>(data_ + 4 * first, count, out, stride);
  if (layout_ == kBytes) return Convert<uint8_t>(data_ + first, count, out, stride);
  Convert<int64_t>(data_ + 8 * first, count, out, stride);
}

Table::Table(const std::vector<Bytes>& records, const std::vector<std::string>& names)
    : rows_(records.size()),
      columns_(names.size()),
      series_(rows_ * columns_),
      kinds_(series_.size()) {
  std::vector<std::optional<records::Value>> found(columns_);
  for (size_t row = 0; row < rows_; ++row) {
    try {
      std::fill(found.begin(), found.end(), std::nullopt);
      records::ForEachEntry(records[row], [&](bool feature_list, Bytes name, records::Value value) {
        const auto column = std::find(names.begin(), names.end(), name);
        if (!feature_list && column != names.end()) found[column - names.begin()] = value;
      });
      for (size_t column = 0; column < columns_; ++column) {
        if (!found[column]) throw ParseError{ParseError::kMissing, row, names[column]};
        const size_t cell = row * columns_ + column;
        kinds_[cell] = series_[cell].Read(*found[column]);
        if (kinds_[cell] == Kind::kBytes) throw ParseError{ParseError::kKind, row, names[column]};
      }
    } catch (const records::Malformed&) {
      throw ParseError{ParseError::kMalformed, row};
    }
  }
}

void Table::Pad(const std::vector<int64_t>& channels, const int64_t* starts, const int64_t* counts,
                size_t width, float* out) const {
  const size_t stride = channels.size();
  for (size_t row = 0; row < rows_; ++row, out += width * stride) {
    const size_t count = counts[row];
    if (std::count(channels.begin(), channels.end(), -1)) std::fill_n(out, count * stride, 1.0f);
    for (size_t channel = 0; channel < stride && count; ++channel) {
      if (channels[channel] >= 0)
        at(row, channels[channel]).CopyTo(starts[row], count, out + channel, stride);
    }
    std::fill(out + count * stride, out + width * stride, 0.0f);
  }
}

bool Padder::Visit(size_t row, const char* payload, size_t size) noexcept try {
  if (row >= job_.starts.size()) return false;
  const Table table({Bytes(payload, size)}, job_.names);
  const size_t series = table.columns() - (job_.ids != nullptr);
  const int64_t length = job_.lengths[row] = table.at(0, 0).size();
  for (size_t column = 1; column < series; ++column) {
    if (int64_t(table.at(0, column).size()) != length) return false;
  }
  if (job_.ids) {
    const Series& id = table.at(0, series);
    if (id.size() != 1 || table.kind(0, series) != Kind::kInt64) return false;
    if ((job_.ids[row] = int32_t(id.Integer(0))) != id.Integer(0)) return false;
  }
  int64_t start = job_.starts[row];
  if (job_.random) start %= std::max<int64_t>(length - job_.width, 0) + 1;
  if (start < 0 || start > length) return false;
  const int64_t count = std::min(length - start, job_.width);
  for (const auto& [channels, values] : job_.outputs) {
    table.Pad(channels, &start, &count, job_.width, values + row * job_.width * channels.size());
  }
  return true;
} catch (...) {
  return false;
}

}  // namespace feedline::wavenet_input
