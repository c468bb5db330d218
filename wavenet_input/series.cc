#include "wavenet_input/series.h"

#include <algorithm>
#include <optional>
#include <stdexcept>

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
  return layout_ == kBytes ? data_[i] : Load<int64_t>(data_ + 8 * i);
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

void Padder::Read(size_t row, Bytes payload) try {
  const auto& names = job_.names;
  std::fill(found_.begin(), found_.end(), std::nullopt);
  records::ForEachEntry(payload, [&](bool feature_list, Bytes name, records::Value value) {
    const auto column = std::find(names.begin(), names.end(), name);
    if (!feature_list && column != names.end()) found_[column - names.begin()] = value;
  });
  for (size_t column = 0; column < names.size(); ++column) {
    const auto fault = [&](ParseError::Problem problem, int64_t found = 0) {
      return ParseError{problem, row, names[column], found};
    };
    if (!found_[column]) throw fault(ParseError::kMissing);
    Series& series = series_[column];
    const Kind kind = series.Read(*found_[column]);
    if (kind == Kind::kBytes) throw fault(ParseError::kKind);
    if (!column) job_.lengths[row] = series.size();
    if (job_.ids && column + 1 == names.size()) {
      if (kind != Kind::kInt64 || series.size() != 1) throw fault(ParseError::kRange);
      const int64_t id = series.Integer(0);
      if ((job_.ids[row] = int32_t(id)) != id) throw fault(ParseError::kRange, id);
    } else if (series.size() != job_.lengths[row]) {
      throw fault(ParseError::kCount, series.size());
    }
  }
} catch (const records::Malformed&) {
  throw ParseError{ParseError::kMalformed, row};
}

void Padder::Pad(const std::vector<int64_t>& channels, size_t start, size_t count,
                 float* out) const {
  const size_t stride = channels.size(), width = job_.width;
  const bool large = job_.starts.size() * width >= kWorthStreaming;
  if (large && stride == 1 && channels[0] >= 0 &&
      series_[channels[0]].StreamTo(start, count, width, out)) {
    return;
  }
  if (std::count(channels.begin(), channels.end(), -1)) std::fill_n(out, count * stride, 1.0f);
  for (size_t i = 0; i < stride && count; ++i) {
    if (channels[i] >= 0) series_[channels[i]].CopyTo(start, count, out + i, stride);
  }
  std::fill(out + count * stride, out + width * stride, 0.0f);
}

void Padder::Fill(size_t row, Bytes payload, Bytes ahead) {
  if (row >= job_.starts.size()) throw std::invalid_argument("there are too many records");
  Read(row, payload);
  const int64_t length = job_.lengths[row], width = job_.width;
  int64_t start = job_.starts[row];
  if (job_.random) start %= std::max<int64_t>(length - width, 0) + 1;
  if (start < 0 || start > length) throw std::invalid_argument("a window is outside its series");
  const size_t share =
      std::min<size_t>(ahead.size() / std::max<size_t>(job_.outputs.size(), 1), 2 * width);
  for (const auto& [channels, values] : job_.outputs) {
    for (size_t at = 0; at < share; at += 64) __builtin_prefetch(ahead.data() + at, 0, 2);
    ahead.remove_prefix(share);
    Pad(channels, start, std::min(length - start, width), values + row * width * channels.size());
  }
  if (row + 1 == job_.starts.size()) FinishStreaming();
}

bool Padder::Visit(size_t row, Bytes payload, Bytes ahead) noexcept try {
  Fill(row, payload, ahead);
  return true;
} catch (...) {
  return false;
}

}  // namespace feedline::wavenet_input
