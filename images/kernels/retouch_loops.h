// Takes an image through a `Retouching`. Each loops_*.cc compiles it for its instruction set.
//
// A row is split into planes and passes through all the steps while it is in the nearest cache.
// Only a change of contrast, which needs the image's mean, keeps the whole image in floats.

#ifndef FEEDLINE_IMAGES_KERNELS_RETOUCH_LOOPS_H_
#define FEEDLINE_IMAGES_KERNELS_RETOUCH_LOOPS_H_

#include "images/kernels/colour_loops.h"
#include "images/kernels/loops.h"

namespace feedline::images {

namespace {

// As tf.image.convert_image_dtype converts, with saturation.
FEEDLINE_INLINE float ToUnit(float value) { return value; }
FEEDLINE_INLINE float ToUnit(uint8_t value) { return value * float(1.0 / 255); }
FEEDLINE_INLINE void FromUnit(float value, float* out) { *out = value; }
FEEDLINE_INLINE void FromUnit(float value, uint8_t* out) {
  *out = int(Least(Greatest(value * 255.5f, 0.f), 255.f));
}

// One row of an image, whose channels lie `stride` floats apart.
struct Planes {
  float* data;
  size_t stride;

  float* operator[](size_t channel) const { return data + channel * stride; }
};

template <typename T>
void SplitRgb(const T* __restrict in, size_t width, float* __restrict red, float* __restrict green,
              float* __restrict blue) {
  for (size_t x = 0; x < width; ++x) {
    red[x] = ToUnit(in[3 * x]), green[x] = ToUnit(in[3 * x + 1]), blue[x] = ToUnit(in[3 * x + 2]);
  }
}

template <typename T>
void Split(const T* in, size_t width, size_t channels, Planes out) {
  if (channels == 3) return SplitRgb(in, width, out[0], out[1], out[2]);
  for (size_t c = 0; c < channels; ++c) {
    for (size_t x = 0; x < width; ++x) out[c][x] = ToUnit(in[x * channels + c]);
  }
}

template <typename T>
void Join(Planes in, size_t width, size_t channels, T* __restrict out) {
  if (channels == 3) {
    const float *const red = in[0], *const green = in[1], *const blue = in[2];
    for (size_t x = 0; x < width; ++x) {
      FromUnit(red[x], out + 3 * x);
      FromUnit(green[x], out + 3 * x + 1);
      FromUnit(blue[x], out + 3 * x + 2);
    }
    return;
  }
  for (size_t c = 0; c < channels; ++c) {
    for (size_t x = 0; x < width; ++x) FromUnit(in[c][x], out + x * channels + c);
  }
}

// Interpolates one plane of a row along x. It may read 8 floats past the end of `in`.
void ZoomAcross(const ZoomTaps& taps, const float* __restrict in, float* __restrict out) {
  const int *const before = taps.before.data(), *const after = taps.after.data();
  const float* const shares = taps.shares.data();
  const int width = taps.inside;
  int x = 0;
#if defined(FEEDLINE_HAS_AVX2)
  // A zoom only enlarges, so eight outputs nearly always draw on eight neighbouring samples.
  const auto pick = [&](const int* samples) FEEDLINE_LAMBDA {
    const __m256i places = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(samples));
    return _mm256_permutevar8x32_ps(_mm256_loadu_ps(in + samples[0]),
                                    _mm256_sub_epi32(places, _mm256_set1_epi32(samples[0])));
  };
  for (; taps.dense && x + 8 <= width; x += 8) {
    const __m256 a = pick(before + x), b = pick(after + x);
    _mm256_storeu_ps(out + x, a + (b - a) * _mm256_loadu_ps(shares + x));
  }
#endif
  for (; x < width; ++x) out[x] = in[before[x]] + (in[after[x]] - in[before[x]]) * shares[x];
  std::fill(out + width, out + taps.shares.size(), 0.f);
}

class Retoucher {
 public:
  Retoucher(const Retouching& plan, const View& in, const View& out)
      : plan_(plan), in_(in), out_(out), channels_(in.shape.channels), width_(plan.width) {
    for (const Adjustment& each : plan.adjustments) whole_ |= each.kind == Adjustment::kContrast;
    const size_t row = Padded(width_), source = Padded(in.shape.width);
    const size_t plane = whole_ ? Padded(width_ * plan.height) : row;
    image_ = {memory_.Extend<float>(channels_ * (plane + 2 * row + source)), plane};
    zoomed_[0] = {image_[channels_], row};
    zoomed_[1] = {zoomed_[0][channels_], row};
    source_ = {zoomed_[1][channels_], source};
    std::fill(source_[0], source_[channels_], 0.f);
  }

  // Each pass over the rows ends before a change of contrast, or else writes the result.
  void Run() {
    const std::vector<Adjustment>& all = plan_.adjustments;
    for (size_t first = 0, end = 0, pass = 0;; first = end++, ++pass) {
      while (end < all.size() && all[end].kind != Adjustment::kContrast) ++end;
      for (int y = 0; y < plan_.height; ++y) {
        const Planes row = {image_.data + (whole_ ? y * width_ : 0), image_.stride};
        if (!pass) plan_.zooms ? Zoom(y, row) : Read(y, row);
        for (size_t i = first; i < end; ++i) Adjust(all[i], row);
        if (end == all.size()) Write(row, y - plan_.kept.y);
      }
      if (end == all.size()) return;
      TakeMeans();
    }
  }

 private:
  // With slack at the end, and in whole cache lines.
  static size_t Padded(size_t size) { return (size + 31) / 16 * 16; }

  void Read(int y, Planes row) const {
    if (in_.shape.is_float) return Split(in_.row<float>(y), in_.shape.width, channels_, row);
    Split(in_.row(y), in_.shape.width, channels_, row);
  }

  void Write(Planes row, int y) const {
    if (y < 0 || y >= out_.shape.height) return;
    row.data += plan_.kept.x;
    if (out_.shape.is_float) return Join(row, out_.shape.width, channels_, out_.row<float>(y));
    Join(row, out_.shape.width, channels_, out_.row(y));
  }

  // Returns a row of the input, zoomed along x. The last even and the last odd one are kept.
  Planes Zoomed(int y) {
    if (kept_[y % 2] != y) {
      Read(y, source_);
      for (size_t c = 0; c < channels_; ++c)
        ZoomAcross(plan_.across, source_[c], zoomed_[y % 2][c]);
      kept_[y % 2] = y;
    }
    return zoomed_[y % 2];
  }

  void Zoom(int y, Planes row) {
    const Planes above = Zoomed(plan_.down.before[y]), below = Zoomed(plan_.down.after[y]);
    const float share = plan_.down.shares[y];
    const size_t width = width_;
    for (size_t c = 0; c < channels_; ++c) {
      const float *const a = above[c], *const b = below[c];
      float* __restrict const out = row[c];
      for (size_t x = 0; x < width; ++x) out[x] = Clipped(a[x] + (b[x] - a[x]) * share);
      if (y >= plan_.down.inside) std::fill_n(out, width, 0.f);
    }
  }

  void Adjust(Adjustment adjustment, Planes row) const {
    const float amount = adjustment.amount;
    switch (adjustment.kind) {
      case Adjustment::kBrightness:
        for (size_t c = 0; c < channels_; ++c) ShiftBrightness(amount, width_, row[c]);
        return;
      case Adjustment::kContrast:
        for (size_t c = 0; c < channels_; ++c) ScaleContrast(amount, means_[c], width_, row[c]);
        return;
      case Adjustment::kSaturation:
        return ChangeColours<Saturated>(amount, width_, row[0], row[1], row[2]);
      case Adjustment::kHue:
        return ChangeColours<Turned>(amount, width_, row[0], row[1], row[2]);
    }
  }

  void TakeMeans() {
    const size_t pixels = width_ * plan_.height;
    const FoldedSum sum(pixels);
    means_.resize(channels_);
    for (size_t c = 0; c < channels_; ++c) means_[c] = sum.Of(image_[c]) * (1.f / pixels);
  }

  const Retouching& plan_;
  const View in_, out_;
  const size_t channels_, width_;
  bool whole_ = false;  // Whether `image_` has all rows, or only the current one.
  Buffer memory_;
  Planes image_, zoomed_[2], source_;
  int kept_[2] = {-1, -1};
  std::vector<float> means_;
};

void Retouch(const Retouching& plan, const View& in, const View& out) {
  Retoucher(plan, in, out).Run();
}

}  // namespace

}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_RETOUCH_LOOPS_H_
