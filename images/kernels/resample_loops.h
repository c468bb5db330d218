// The loops of resizing. Each loops_*.cc compiles them for its instruction set.

#ifndef FEEDLINE_IMAGES_KERNELS_RESAMPLE_LOOPS_H_
#define FEEDLINE_IMAGES_KERNELS_RESAMPLE_LOOPS_H_

#include "images/kernels/band_loops.h"
#include "images/kernels/byte_across.h"
#include "images/kernels/loops.h"

namespace feedline::images {

namespace {

// A pixel of up to four channels, or four channels of a wider one. Loads and stores run past the
// end of a pixel, so rows of floats have some slack, and pixels are written from left to right.
using Lanes = float __attribute__((vector_size(16)));
constexpr int kLanes = 4;

FEEDLINE_INLINE Lanes LoadLanes(const float* from) {
  Lanes lanes;
  __builtin_memcpy(&lanes, from, sizeof lanes);
  return lanes;
}
FEEDLINE_INLINE void StoreLanes(float* to, Lanes lanes) {
  __builtin_memcpy(to, &lanes, sizeof lanes);
}

template <typename T>
void Widen(const T* __restrict in, size_t size, float* __restrict out) {
  for (size_t i = 0; i < size; ++i) out[i] = in[i];
}

template <typename T>
void AddWeighted(const T* __restrict in, float weight, size_t size, bool first,
                 float* __restrict sum) {
  if (first) {
    for (size_t i = 0; i < size; ++i) sum[i] = 0 + in[i] * weight;
  } else {
    for (size_t i = 0; i < size; ++i) sum[i] += in[i] * weight;
  }
}

// A byte that is rounded half to even, and not truncated.
enum class RoundedByte : uint8_t {};

FEEDLINE_INLINE void Put(float value, float* out) { *out = value; }
FEEDLINE_INLINE void Put(float value, uint8_t* out) { *out = ToByte(value); }
FEEDLINE_INLINE void Put(float value, RoundedByte* out) {
  // A float this large has no fraction, so the sum rounds. SSE2 has no instruction for it.
  constexpr float kWhole = 3 << 22;
  *reinterpret_cast<uint8_t*>(out) = ToByte(value + kWhole - kWhole);
}

template <typename T>
void PutScaled(const float* __restrict in, float factor, size_t size, T* __restrict out) {
  for (size_t i = 0; i < size; ++i) Put(in[i] * factor, out + i);
}

template <typename T>
void PutBetween(const float* a, const float* b, float share, size_t size, T* __restrict out) {
  for (size_t i = 0; i < size; ++i) Put(a[i] + (b[i] - a[i]) * share, out + i);
}

// Resamples one row of floats along x.
class Across {
 public:
  // A spare tap adds 0 times a sample. With `finite` samples that changes nothing, so every pixel
  // can take the same number of taps, in a loop that is unrolled.
  Across(const Resampling& plan, int channels, bool finite)
      : taps_(plan.across), offsets_(taps_.samples), channels_(channels) {
    for (int& offset : offsets_) offset *= channels;
    unrolled_ = finite && channels <= kLanes ? taps_.most : 0;
    interpolated_ = plan.scheme == Scheme::kInterpolated;
  }

  void Apply(const float* in, float* out) const {
    if (interpolated_)
      return channels_ <= kLanes ? Interpolate<true>(in, out) : Interpolate<false>(in, out);
    switch (unrolled_) {
      case 2:
        return Sum<2>(in, out);
      case 3:
        return Sum<3>(in, out);
      case 4:
        return Sum<4>(in, out);
      case 5:
        return Sum<5>(in, out);
      case 6:
        return Sum<6>(in, out);
      default:
        return Sum<0>(in, out);
    }
  }

 private:
  template <bool kNarrow>
  void Interpolate(const float* __restrict in, float* __restrict out) const {
    const int* const offsets = offsets_.data();
    const float* const weights = taps_.weights.data();
    const size_t end = offsets_.size();
    const int channels = channels_;
    for (size_t i = 0; i < end; i += 2, out += channels) {
      for (int c = 0; c < (kNarrow ? 1 : channels); c += kLanes) {
        const Lanes a = LoadLanes(in + offsets[i] + c), b = LoadLanes(in + offsets[i + 1] + c);
        StoreLanes(out + c, a + (b - a) * weights[i]);
      }
    }
  }

  template <int kTaps>
  void Sum(const float* __restrict in, float* __restrict out) const {
    const int* offsets = offsets_.data();
    const float* weights = taps_.weights.data();
    const int* const counts = taps_.counts.data();
    const int most = kTaps ? kTaps : taps_.most, channels = channels_, width = taps_.counts.size();
    for (int x = 0; x < width; ++x, offsets += most, weights += most, out += channels) {
      for (int c = 0; c < (kTaps ? 1 : channels); c += kLanes) {
        Lanes sum = {};
        for (int i = 0; i < (kTaps ? kTaps : counts[x]); ++i) {
          sum += LoadLanes(in + offsets[i] + c) * weights[i];
        }
        StoreLanes(out + c, sum);
      }
    }
  }

  const Taps& taps_;
  std::vector<int> offsets_;
  int channels_, unrolled_;
  bool interpolated_;
};

template <typename In, typename Out>
class Resampler {
 public:
  Resampler(const Resampling& plan, const View& in, const View& out)
      : plan_(plan),
        in_(in),
        out_(out),
        across_(plan, in.shape.channels, !in.shape.is_float),
        byte_across_(plan, in.shape.channels),
        in_size_(in.row_values()),
        size_(out.row_values()) {
    if (in.stream && plan.scheme == Scheme::kDownFirst) in.stream->Keep(plan.down.most);
    const size_t stride = Padded(size_);
    sum_ = memory_.Extend<float>(3 * stride + Padded(in_size_));
    std::memset(sum_, 0, memory_.size());
    rows_[0] = sum_ + stride, rows_[1] = sum_ + 2 * stride, wide_ = sum_ + 3 * stride;
  }

  void Run() {
    const Taps& down = plan_.down;
    for (int y = 0; y < out_.shape.height; ++y) {
      const int* const samples = &down.samples[size_t(y) * down.most];
      const float* const weights = &down.weights[size_t(y) * down.most];
      if (plan_.scheme == Scheme::kInterpolated) {
        const float* const above = Resampled(samples[0]);
        PutBetween(above, Resampled(samples[1]), weights[0], size_, out_.row<Out>(y));
        continue;
      }
      for (int i = 0; i < down.counts[y]; ++i) {
        if (plan_.scheme == Scheme::kAcrossFirst) {
          AddWeighted(Resampled(samples[i]), weights[i], size_, i == 0, sum_);
        } else {
          AddWeighted(in_.read<In>(samples[i]), weights[i], in_size_, i == 0, wide_);
        }
      }
      if (plan_.scheme == Scheme::kDownFirst) across_.Apply(wide_, sum_);
      PutScaled(sum_, plan_.factor, size_, out_.row<Out>(y));
    }
  }

 private:
  // With slack at the end, and in whole cache lines.
  static size_t Padded(size_t size) { return (size + 79) / 16 * 16; }

  // Returns a row of the input, resampled along x. The last even and the last odd one are kept.
  const float* Resampled(int y) {
    if (kept_[y % 2] != y) {
      if (in_.shape.is_float || !byte_across_.Apply(in_.read(y), rows_[y % 2])) {
        Widen(in_.read<In>(y), in_size_, wide_);
        across_.Apply(wide_, rows_[y % 2]);
      }
      kept_[y % 2] = y;
    }
    return rows_[y % 2];
  }

  const Resampling& plan_;
  const View in_, out_;
  const Across across_;
  const ByteAcross byte_across_;
  const size_t in_size_, size_;
  Buffer memory_;
  float *sum_, *rows_[2], *wide_;
  int kept_[2] = {-1, -1};
};

template <typename Out>
void ResampleBytes(const Resampling& plan, const View& in, const View& out) {
  if (!BandResampler::Suits(plan, in, out)) return Resampler<uint8_t, Out>(plan, in, out).Run();
  BandResampler bands(plan, in, out);
  for (int y = 0; y < out.shape.height; ++y) {
    PutScaled(bands.Row(y), plan.factor, out.row_values(), out.row<Out>(y));
  }
}

void Resample(const Resampling& plan, const View& in, const View& out) {
  if (in.shape.is_float) return Resampler<float, float>(plan, in, out).Run();
  if (out.shape.is_float) return ResampleBytes<float>(plan, in, out);
  (plan.rounded ? ResampleBytes<RoundedByte> : ResampleBytes<uint8_t>)(plan, in, out);
}

}  // namespace

}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_RESAMPLE_LOOPS_H_
