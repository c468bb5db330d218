// Resamples uint8 along y and then along x, for a band of as many rows as a vector has lanes.
//
// Between the two passes the band is transposed, so that a vector holds one value of each row. Both
// passes are then sums of whole vectors, however many taps there are and however far apart.

#ifndef FEEDLINE_IMAGES_KERNELS_BAND_LOOPS_H_
#define FEEDLINE_IMAGES_KERNELS_BAND_LOOPS_H_

#include "images/kernels/loops.h"
#include "images/kernels/vectors.h"

namespace feedline::images {

namespace {

constexpr int kBand = kVectorLanes;

FEEDLINE_INLINE Vector Widened(const uint8_t* bytes) {
#if defined(FEEDLINE_HAS_AVX512)
  return ToFloats(Integers(
      _mm512_maskz_cvtepu8_epi32(-1, _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes)))));
#elif defined(FEEDLINE_HAS_AVX2)
  return ToFloats(
      Integers(_mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(bytes)))));
#else
  return ToFloats(Integers{bytes[0], bytes[1], bytes[2], bytes[3]});
#endif
}

template <int kFirst, size_t... kLane>
FEEDLINE_INLINE Vector Interleaved(Vector a, Vector b, std::index_sequence<kLane...>) {
  return Vector{(kLane % 2 ? b : a)[kFirst + kLane / 2]...};
}

// Interleaving the two halves once for each bit of an index swaps rows and columns.
FEEDLINE_INLINE void Transpose(Vector* square) {
  constexpr auto kEach = std::make_index_sequence<kBand>();
#pragma GCC unroll 4
  for (int bit = 1; bit < kBand; bit *= 2) {
    Vector mixed[kBand];
#pragma GCC unroll 8
    for (int i = 0; i < kBand / 2; ++i) {
      mixed[2 * i] = Interleaved<0>(square[i], square[i + kBand / 2], kEach);
      mixed[2 * i + 1] = Interleaved<kBand / 2>(square[i], square[i + kBand / 2], kEach);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kBand; ++i) square[i] = mixed[i];
  }
}

// Taps as runs of neighbouring samples, all of one length, for a multiple of `kBand` outputs.
// Samples are finite, so the taps that this adds, whose weight is 0, change nothing.
struct Runs {
  explicit Runs(const Taps& taps) : length(taps.most) {
    const size_t outputs = taps.counts.size(), padded = (outputs + kBand - 1) / kBand * kBand;
    starts.resize(padded, taps.samples[(outputs - 1) * length]);
    weights.resize(padded * length);
    for (size_t output = 0, at = 0; output < outputs; ++output, at += length) {
      starts[output] = taps.samples[at];
      for (int i = 0; i < taps.counts[output]; ++i) {
        weights[at + taps.samples[at + i] - starts[output]] += taps.weights[at + i];
      }
    }
  }

  const int length;
  std::vector<int> starts;
  std::vector<float> weights;
};

class BandResampler {
 public:
  // A band of very long rows would not stay in any cache, and one of few rows is mostly waste.
  // With four lanes, or with few taps, it is no faster than resampling a pixel at a time.
  static bool Suits(const Resampling& plan, const View& in, const View& out) {
    return kBand > 4 && plan.across.most > 6 && plan.scheme == Scheme::kDownFirst &&
           !in.shape.is_float && in.row_values() >= kBand && 2 * out.shape.height >= kBand &&
           std::max({in.row_values(), out.row_values(), size_t(in.shape.height)}) <= 1 << 16;
  }

  BandResampler(const Resampling& plan, const View& in, const View& out)
      : down_(plan.down),
        across_(plan.across),
        in_(in),
        width_(out.shape.width),
        stride_(across_.starts.size() * in.shape.channels) {
    size_t strip = 0;
    for (size_t y = 0; y < down_.starts.size(); y += kBand) {
      strip = std::max<size_t>(strip, down_.starts[y + kBand - 1] - down_.starts[y] + down_.length);
    }
    if (in.stream) in.stream->Keep(strip);
    pixels_.resize(strip);
    const size_t slack = size_t(across_.length) * in.shape.channels;
    strip_ = reinterpret_cast<Vector*>(
        memory_.Extend<char>((strip + in.row_values() + slack + 2 * stride_) * sizeof(Vector)));
    columns_ = strip_ + strip;
    sums_ = columns_ + in.row_values() + slack;
    rows_ = sums_ + stride_;
    std::memset(columns_ + in.row_values(), 0, (slack + stride_) * sizeof(Vector));
  }

  // Returns a row of the result. Rows must be asked for in order.
  const float* Row(int y) {
    if (y % kBand == 0) {
      Down(y);
      in_.shape.channels == 3 ? Across<3>() : Across<1>();
      ToRows();
    }
    return reinterpret_cast<const float*>(rows_) + y % kBand * stride_;
  }

 private:
  static constexpr int kTogether = 4;  // Sums that do not wait for each other.

  void Down(int y) {
    const int length = down_.length, size = in_.row_values(), last = in_.shape.height - 1;
    const int* const starts = &down_.starts[y];
    const float* const weights = &down_.weights[size_t(y) * length];
    const int top = starts[0], end = starts[kBand - 1] + length;
    const uint8_t** const pixels = pixels_.data();
    for (int row = top; row < end; ++row) pixels[row - top] = in_.read(std::min(row, last));
    Vector *const strip = strip_, *const columns = columns_;
    for (int next = 0; next < size; next += kBand) {
      const int x = std::min(next, size - kBand);
      for (int row = 0; row < end - top; ++row) strip[row] = Widened(pixels[row] + x);
      Vector square[kBand];
      for (int first = 0; first < kBand; first += kTogether) {
        Vector sums[kTogether] = {};
        for (int tap = 0; tap < length; ++tap) {
#pragma GCC unroll 4
          for (int i = 0; i < kTogether; ++i) {
            sums[i] += strip[ptrdiff_t(starts[first + i] - top) + tap] *
                       weights[ptrdiff_t(first + i) * length + tap];
          }
        }
        for (int i = 0; i < kTogether; ++i) square[first + i] = sums[i];
      }
      Transpose(square);
      for (int i = 0; i < kBand; ++i) columns[x + i] = square[i];
    }
  }

  // Sums so many channels at a time.
  template <int kChannels>
  void Across() {
    const size_t length = across_.length, channels = kChannels > 1 ? kChannels : in_.shape.channels;
    for (size_t x = 0; x < width_; ++x) {
      const float* const weights = &across_.weights[x * length];
      for (size_t c = 0; c < channels; c += kChannels) {
        const Vector* samples = columns_ + across_.starts[x] * channels + c;
        Vector sums[kChannels] = {};
        for (size_t tap = 0; tap < length; ++tap, samples += channels) {
          for (int i = 0; i < kChannels; ++i) sums[i] += samples[i] * weights[tap];
        }
        for (int i = 0; i < kChannels; ++i) sums_[x * channels + c + i] = sums[i];
      }
    }
  }

  void ToRows() {
    const size_t squares = stride_ / kBand;
    Vector *const sums = sums_, *const rows = rows_;
    for (size_t at = 0; at < squares; ++at) {
      Vector square[kBand];
      for (int i = 0; i < kBand; ++i) square[i] = sums[at * kBand + i];
      Transpose(square);
      for (int i = 0; i < kBand; ++i) rows[i * squares + at] = square[i];
    }
  }

  const Runs down_, across_;
  const View in_;
  const size_t width_, stride_;
  Buffer memory_;
  std::vector<const uint8_t*> pixels_;  // The rows that the band draws on.
  Vector* strip_;                       // Their samples in `kBand` columns.
  Vector* columns_;                     // The band after the first pass,
  Vector* sums_;                        // after the second,
  Vector* rows_;                        // and transposed back.
};

}  // namespace

}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_BAND_LOOPS_H_
