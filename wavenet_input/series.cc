#include "wavenet_input/series.h"

#include <algorithm>
#include <optional>

#include "core/cpu.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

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

// A batch with this many floats in an array will have left the core's cache before it is used.
constexpr size_t kWorthStreaming = 1 << 15;

#if defined(__x86_64__)
FEEDLINE_BEGIN_TARGET("avx2")

FEEDLINE_INLINE __m256 LoadEight(const char* from, float) {
  return _mm256_loadu_ps(reinterpret_cast<const float*>(from));
}
FEEDLINE_INLINE __m256 LoadEight(const char* from, uint8_t) {
  return _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(Load<int64_t>(from))));
}

// An ordinary store would first fetch each line of `out` from memory, only to overwrite it.
template <typename T>
void Stream(const char* from, size_t count, size_t width, float* out) {
  size_t i = 0;
  for (; i + 8 <= count; i += 8) _mm256_stream_ps(out + i, LoadEight(from + i * sizeof(T), T{}));
  if (i < count) {
    char last[8 * sizeof(T)] = {};
    std::memcpy(last, from + i * sizeof(T), (count - i) * sizeof(T));
    _mm256_stream_ps(out + i, LoadEight(last, T{}));
    i += 8;
  }
  for (; i < width; i += 8) _mm256_stream_ps(out + i, _mm256_setzero_ps());
}

FEEDLINE_END_TARGET
#endif

// Makes what was streamed visible to other threads.
void FinishStreaming() {
#if defined(__x86_64__)
  _mm_sfence();
#endif
}

}  // namespace

Kind Series::Read(records::Value feature) {
  decoded_.Truncate(0);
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

bool Series::StreamTo([[maybe_unused]] size_t first, [[maybe_unused]] size_t count,
                      [[maybe_unused]] size_t width, [[maybe_unused]] float* out) const {
#if defined(__x86_64__)
  const bool whole_lines = width % 16 == 0 && reinterpret_cast<uintptr_t>(out) % 64 == 0;
  if (whole_lines && layout_ != kIntegers && ThisCpu().isa != Isa::kPortable) {
    layout_ == kFloats ? Stream<float>(data_ + 4 * first, count, width, out)
                       : Stream<uint8_t>(data_ + first, count, width, out);
    return true;
  }
#endif
  return false;
}

Table::Table(std::vector<std::string> names)
    : names_(std::move(names)), columns_(names_.size()), found_(columns_) {}

void Table::Read(const Bytes* records, size_t count) {
  rows_ = count;
  series_.resize(rows_ * columns_);
  kinds_.resize(series_.size());
  for (size_t row = 0; row < rows_; ++row) {
    try {
      std::fill(found_.begin(), found_.end(), std::nullopt);
      records::ForEachEntry(records[row], [&](bool feature_list, Bytes name, records::Value value) {
        const auto column = std::find(names_.begin(), names_.end(), name);
        if (!feature_list && column != names_.end()) found_[column - names_.begin()] = value;
      });
      for (size_t column = 0; column < columns_; ++column) {
        if (!found_[column]) throw ParseError{ParseError::kMissing, row, names_[column]};
        const size_t cell = row * columns_ + column;
        kinds_[cell] = series_[cell].Read(*found_[column]);
        if (kinds_[cell] == Kind::kBytes) throw ParseError{ParseError::kKind, row, names_[column]};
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

bool Padder::Visit(size_t row, Bytes payload, Bytes ahead) noexcept try {
  if (row >= job_.starts.size()) return false;
  table_.Read(&payload, 1);
  const size_t series = table_.columns() - (job_.ids != nullptr);
  const int64_t length = job_.lengths[row] = table_.at(0, 0).size();
  for (size_t column = 1; column < series; ++column) {
    if (int64_t(table_.at(0, column).size()) != length) return false;
  }
  if (job_.ids) {
    const Series& id = table_.at(0, series);
    if (id.size() != 1 || table_.kind(0, series) != Kind::kInt64) return false;
    if ((job_.ids[row] = int32_t(id.Integer(0))) != id.Integer(0)) return false;
  }
  int64_t start = job_.starts[row];
  if (job_.random) start %= std::max<int64_t>(length - job_.width, 0) + 1;
  if (start < 0 || start > length) return false;
  const int64_t count = std::min(length - start, job_.width);
  const size_t rows = job_.starts.size();
  const size_t share = std::min<size_t>(ahead.size() / job_.outputs.size(), 2 * job_.width);
  for (const auto& [channels, values] : job_.outputs) {
    for (size_t at = 0; at < share; at += 64) __builtin_prefetch(ahead.data() + at, 0, 2);
    ahead.remove_prefix(share);
    float* const out = values + row * job_.width * channels.size();
    const bool plain = channels.size() == 1 && channels[0] >= 0;
    const bool streamed = plain && rows * job_.width >= kWorthStreaming &&
                          table_.at(0, channels[0]).StreamTo(start, count, job_.width, out);
    if (!streamed) table_.Pad(channels, &start, &count, job_.width, out);
  }
  if (row + 1 == rows) FinishStreaming();
  return true;
} catch (...) {
  return false;
}

}  // namespace feedline::wavenet_input
