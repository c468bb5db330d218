// The `Reader` of reader.h. Each loops_*.cc compiles it for its instruction set.

#ifndef FEEDLINE_IMAGES_KERNELS_JPEG_DECODER_H_
#define FEEDLINE_IMAGES_KERNELS_JPEG_DECODER_H_

#include "images/kernels/jpeg/colours.h"
#include "images/kernels/jpeg/lanes.h"
#include "images/kernels/jpeg/reader.h"
#include "images/kernels/jpeg/scanner.h"
#include "images/kernels/jpeg/transforms.h"

namespace feedline::images::jpeg {
namespace {

// What a thread keeps from one batch to the next. Its pages are touched only as they are needed.
struct Workspace {
  Workspace() : scanner(lanes.tables) {}

  static Workspace& OfThisThread() {
    thread_local const std::unique_ptr<Workspace> workspace(new Workspace);
    return *workspace;
  }

  Lanes lanes;
  Scanner scanner;
};

class Decoder : public Reader {
 public:
  // With vectors of 128 bits it gains only on the Huffman codes, so the picture must have detail.
  bool BeatsLibjpeg(const Header& header) const override {
    const size_t blocks = size_t(header.rows) * header.columns * header.blocks();
    return kParts > 1 || header.scan.size() >= 10 * blocks;
  }

  bool Open(const Header& header, const Request& request) override {
    header_ = header, request_ = request;
    planes_ = std::min(request.channels, header.components);
    const size_t intervals = (header.rows * header.columns - 1) / header.interval + 1;
    if (!ChooseUnits() || !Unstuff(header.scan, intervals, bits_, bounds_)) return false;
    // A block has at least two bits. This bounds the runs by the size of the file.
    if (bounds_.back() / 2 < size_t(bottom_) * header.columns * header.blocks()) return false;
    if (!work_.lanes.tables.Build(header)) return false;
    ListRuns();
    if (!LocateRuns()) return false;
    work_.lanes.Open(header, bits_.data(), runs_[0]);
    next_run_ = 0, ready_ = top_;
    std::fill_n(missing_, kRingRows, right_ - left_);
    MakeRoom();
    Keep(1);
    return true;
  }

  void Keep(int rows) override {
    size_t power = 1;
    while (power < size_t(rows)) power *= 2;
    kept_.assign(power, -1);
    pixels_.Truncate(0);
    pixels_.Extend<char>(power * pixel_stride());
  }

  // The samples above the last row are gone, so only a kept row can be asked for again.
  const char* Row(int y) override {
    const size_t slot = y & (kept_.size() - 1);
    char* const row = pixels_.data() + slot * pixel_stride();
    if (std::exchange(kept_[slot], y) != y) {
      MakeRow(request_.box.y + y, reinterpret_cast<uint8_t*>(row));
    }
    return row + (request_.box.x - 8 * header_.across * left_) * request_.channels;
  }

 private:
  static constexpr int kRingRows = 8;  // Of units.

  bool smooths_across() const { return planes_ == 3 && header_.across == 2; }
  bool smooths_down() const { return planes_ == 3 && header_.down == 2; }
  size_t pixel_stride() const { return (width_ + 63) / 64 * 64 * request_.channels + 64; }

  // The rows of units that the pixels of row `y` lie in, and that their further chroma lies in.
  int UnitRow(int y) const { return y >> (2 + header_.down); }
  int FarRow(int y) const {
    if (!smooths_down()) return y >> (header_.down - 1);
    return std::clamp(y / 2 + (y % 2 ? 1 : -1), 0, (header_.height - 1) / 2);
  }

  bool ChooseUnits() {
    const Box box = request_.box;
    const int unit = 8 * header_.across, margin = smooths_across(), last = box.y + box.height - 1;
    const int end = std::min(box.x + box.width + margin, request_.right);
    left_ = std::max(box.x - margin, request_.left) / unit, right_ = (end - 1) / unit + 1;
    top_ = std::min(UnitRow(box.y), FarRow(box.y) / 8);
    bottom_ = std::max(UnitRow(last), FarRow(last) / 8) + 1;
    width_ = end - unit * left_;
    // libjpeg may not smooth two samples of chroma at all.
    return !smooths_across() || request_.right - request_.left / unit * unit > 4;
  }

  // Divides the units of the box into runs. Those that no restart cuts are whole vectors of blocks.
  void ListRuns() {
    const int most = Lanes::kMostBlocks / header_.blocks() / 4 * 4, interval = header_.interval;
    runs_.clear();
    for (int row = top_; row < bottom_; ++row) {
      int restart = left_ + interval - (row * header_.columns + left_) % interval;
      for (int column = left_, cut = left_ + most; column < right_;) {
        const int end = std::min({cut, restart, right_});
        runs_.push_back({row, column, end - column, 0, {}});
        if (end == cut) cut += most;
        if (end == restart) restart += interval;
        column = end;
      }
    }
  }

  // Finds the place and the DCs of each run. Returns false if an interval's bits run out.
  bool LocateRuns() {
    const int interval = header_.interval, all = header_.rows * header_.columns;
    const auto first_unit = [this](const UnitRun& run) {
      return run.row * header_.columns + run.column;
    };
    work_.scanner.Open(header_, bits_.data());
    for (auto run = runs_.begin(), last = run; run != runs_.end(); last = run) {
      const int number = first_unit(*run) / interval, end = std::min(all, (number + 1) * interval);
      while (last + 1 != runs_.end() && first_unit(last[1]) < end) ++last;
      uint32_t place = bounds_[number];
      uint16_t dc[3] = {};
      for (int unit = number * interval, wanted = first_unit(*last) + last->count; unit < wanted;) {
        const int stop = std::min(wanted, unit + Scanner::kMostUnits);
        const uint32_t* starts =
            work_.scanner.Find(place, bounds_[number + 1], stop - unit, end - unit);
        if (!starts) return false;
        for (; run <= last && first_unit(*run) < stop; unit = first_unit(*run++)) {
          starts = AddDcs(starts, first_unit(*run) - unit, dc);
          run->place = *starts, std::copy_n(dc, 3, run->dc);
        }
        if (stop < wanted) place = *AddDcs(starts, stop - unit, dc);
        unit = stop;
      }
    }
    return true;
  }

  // Adds the differences of so many units to `dc`, and returns the start of the next.
  __attribute__((noinline)) const uint32_t* AddDcs(const uint32_t* starts, int units,
                                                   uint16_t* dc) const {
    const Tables& tables = work_.lanes.tables;
    const char* const bits = bits_.data();
    const int luma = header_.luma_blocks(), blocks = header_.blocks();
    const auto sum = [&](int block) FEEDLINE_LAMBDA {
      int total = 0;
      FEEDLINE_SCALAR_LOOP
      for (const uint32_t *at = starts, *end = at + units * blocks; at < end; at += blocks) {
        total += tables.Dc(block >= luma, Peek(bits, at[block]));
      }
      return total;
    };
    for (int block = 0; block < luma; ++block) dc[0] += sum(block);
    for (int c = 1; c < planes_; ++c) dc[c] += sum(luma + c - 1);
    return starts + units * blocks;
  }

  // Each row of samples has a vector to spare on either side. Its stride is an odd number of cache
  // lines, so that the rows of a block do not compete for one set of the cache.
  void MakeRoom() {
    size_t size = 64;
    for (int c = 0; c < planes_; ++c) {
      transforms_[c].Open(header_.quantisers[c], request_.precise);
      strides_[c] = (8 * (c ? 1 : header_.across) * (right_ - left_) + 127) / 64 * 64 | 64;
      offsets_[c] = size;
      size += strides_[c] * 8 * (c ? 1 : header_.down) * kRingRows;
    }
    samples_.Truncate(0);
    samples_.Extend<char>(size);
  }

  // Returns a row of a component's samples, which is counted from the top of the picture.
  uint8_t* SampleRow(int c, int y) const {
    const int ring = 8 * (c ? 1 : header_.down) * kRingRows;
    return samples_.as<uint8_t>() + offsets_[c] + (y & (ring - 1)) * strides_[c];
  }

  void MakeRow(int y, uint8_t* out) {
    const int far = FarRow(y);
    if (std::max(UnitRow(y), far / 8) >= ready_) {
      // No later row of pixels needs a row of units above this.
      Decode(UnitRow(std::max(y - 1, 0)), std::max(UnitRow(y), far / 8));
    }
    Samples in = {SampleRow(0, y), {}, {}};
    if (request_.channels == 1) return void(std::memcpy(out, in.luma, width_));
    if (planes_ == 1) return ColourRow<0, 1>(in, width_, out);
    for (int c = 1; c < 3; ++c) {
      in.near[c - 1] = SampleRow(c, y >> (header_.down - 1)), in.far[c - 1] = SampleRow(c, far);
    }
    (smooths_down()     ? ColourRow<2, 2>
     : smooths_across() ? ColourRow<2, 1>
                        : ColourRow<1, 1>)(in, width_, out);
  }

  // Completes the rows of units from `first` to `needed`, and a few more. The lanes work on further
  // ahead, as far as the ring has room. Rows above `first` that are not complete yet never will be.
  void Decode(int first, int needed) {
    for (; ready_ < first; ++ready_) missing_[ready_ % kRingRows] = right_ - left_;
    while (next_run_ < runs_.size() && runs_[next_run_].row < first) ++next_run_;
    const auto finish = [&](const UnitRun& run, uint16_t* coefficients) {
      if (run.row < first) return;
      request_.precise ? Reconstruct<true>(run, coefficients)
                       : Reconstruct<false>(run, coefficients);
      missing_[run.row % kRingRows] -= run.count;
    };
    const auto take = [&] {
      const bool has_room = next_run_ < runs_.size() && runs_[next_run_].row < first + kRingRows;
      return has_room ? &runs_[next_run_++] : nullptr;
    };
    for (const int end = std::min(needed + 3, bottom_);; work_.lanes.Race()) {
      work_.lanes.Exchange(finish, take);
      for (; !missing_[ready_ % kRingRows]; ++ready_) {
        missing_[ready_ % kRingRows] = right_ - left_;
        if (smooths_across()) RepeatEdges(ready_);
      }
      if (ready_ >= end) return;
    }
  }

  // libjpeg takes the box's first unit and its last column for the picture's edges.
  void RepeatEdges(int unit_row) {
    const int last = (width_ - 1) / 2;
    for (int i = 0; i < 16; ++i) {
      uint8_t* const row = SampleRow(1 + i / 8, 8 * unit_row + i % 8);
      row[-1] = row[0], row[last + 1] = row[last];
    }
  }

  // Turns a run's coefficients into samples.
  template <bool kPrecise>
  __attribute__((noinline)) void Reconstruct(const UnitRun& run, uint16_t* coefficients) {
    const int luma = header_.luma_blocks(), unit = 64 * header_.blocks();
    uint16_t y = run.dc[0], cb = run.dc[1], cr = run.dc[2];
    for (uint16_t *at = coefficients, *end = at + run.count * unit; at < end; at += unit) {
      for (int i = 0; i < luma; ++i) at[64 * i] = y += at[64 * i];
      if (planes_ == 1) continue;
      at[64 * luma] = cb += at[64 * luma], at[64 * luma + 64] = cr += at[64 * luma + 64];
    }
    // The unit's rows of luma blocks, and then Cb and Cr.
    for (int line = 0; line < header_.down + planes_ - 1; ++line) {
      const int c = std::max(0, line - header_.down + 1), across = c ? 1 : header_.across;
      const uint16_t* const in = coefficients + 64 * (c ? luma + c - 1 : line * across);
      uint8_t* const out = SampleRow(c, 8 * (c ? run.row : run.row * header_.down + line)) +
                           8 * across * (run.column - left_);
      const size_t stride = strides_[c];
      for (int i = 0, count = run.count * across; i < count; i += kParts) {
        const uint16_t* blocks[kParts];
        for (int j = 0; j < kParts; ++j) {
          blocks[j] = in + ((i + j) >> (across - 1)) * unit + ((i + j) & (across - 1)) * 64;
        }
        // What lies past the end of the run may belong to one that has finished.
        const bool whole = i + kParts <= count || run.column + run.count == right_;
        uint8_t aside[8][8 * kParts];
        transforms_[c].Apply<kPrecise>(blocks, whole ? out + 8 * i : aside[0],
                                       whole ? stride : sizeof aside[0]);
        for (int row = 0; !whole && row < 8; ++row) {
          std::memcpy(out + row * stride + 8 * i, aside[row], 8 * (count - i));
        }
      }
    }
  }

  Workspace& work_ = Workspace::OfThisThread();
  Header header_;
  Request request_;
  int planes_;                       // The components that the pixels are made from.
  int left_, right_, top_, bottom_;  // The units that the box needs.
  int width_;                        // The pixels from the first of those to the box's end.
  Buffer bits_;
  std::vector<uint32_t> bounds_;
  std::vector<UnitRun> runs_;
  size_t next_run_;

  Transform transforms_[3];
  Buffer samples_;  // A ring of rows for each component.
  size_t offsets_[3], strides_[3];
  int ready_;               // The first row of units that is not complete.
  int missing_[kRingRows];  // The units that each row from there on lacks.

  Buffer pixels_;          // A ring of rows,
  std::vector<int> kept_;  // and which row each holds.
};

std::unique_ptr<Reader> NewReader() { return std::make_unique<Decoder>(); }

}  // namespace
}  // namespace feedline::images::jpeg

#endif  // FEEDLINE_IMAGES_KERNELS_JPEG_DECODER_H_
