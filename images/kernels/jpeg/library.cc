#include "images/kernels/jpeg/library.h"

#include <algorithm>
#include <csetjmp>
#include <vector>

#include "images/kernels/jpeg/header.h"

namespace feedline::images::jpeg {
namespace {

using namespace libjpeg;

// Chroma is smoothed across neighbouring columns, so the columns at the edge of a box differ from
// those of the whole image.
constexpr int kMargin = 8;

// One file's decompressor. The library reports an error by a jump, which `Try` turns into a Fault.
class Session {
 public:
  Session(const Functions& library, Bytes file) : library_(library) {
    state.errors = library.default_errors(&errors_);
    state.owner = this;
    errors_.fail = [](Decompressor* state) {
      state->errors->format(state, Of(state).message_);
      std::longjmp(Of(state).landing_, 1);
    };
    // TensorFlow passes over all warnings. But a file that ends early is an error.
    errors_.warn = [](Decompressor*, int) {};
    input_ = {file.data(), file.size(),    [](Decompressor*) {}, EndedEarly,
              Skip,        library.resync, [](Decompressor*) {}};
  }
  Session(const Session&) = delete;
  ~Session() { library_.destroy(&state); }

  // `calls` is abandoned where it stands on an error, so it must own nothing.
  template <typename Calls>
  void Try(Calls calls) {
    if (setjmp(landing_)) {
      throw Fault{Fault::kDamaged, std::string("The JPEG cannot be decoded: ") + message_ + "."};
    }
    calls();
  }

  void Create(Version version) {
    Try([&] { library_.create(&state, version.number, version.size); });
    state.input = &input_;
  }

  void ReadHeader(Version version) {
    Create(version);
    Try([&] { library_.read_header(&state, /*require_image=*/1); });
  }

  bool has_inks() const { return state.stored_space == kCmyk || state.stored_space == kYcck; }

  Decompressor state = {};

 private:
  static Session& Of(Decompressor* state) { return *static_cast<Session*>(state->owner); }

  static int EndedEarly(Decompressor* state) {
    std::strcpy(Of(state).message_, "Premature end of JPEG file");
    std::longjmp(Of(state).landing_, 1);
  }

  static void Skip(Decompressor* state, long bytes) {
    if (bytes <= 0) return;
    if (size_t(bytes) > state->input->left) EndedEarly(state);
    state->input->next += bytes;
    state->input->left -= bytes;
  }

  const Functions& library_;
  ErrorHandler errors_;
  Input input_;
  std::jmp_buf landing_;
  char message_[kLongestMessage];
};

// Turns four inks into RGB, in place. Adobe's programs store the inks inverted, and Pillow
// takes all files for theirs.
View FromInks(const View& inks, Bytes file, bool as_pillow) {
  const int flip = as_pillow || HasAdobeSegment(file) ? 0 : 255, half = as_pillow ? 127 : 0;
  for (int y = 0; y < inks.shape.height; ++y) {
    uint8_t* const row = inks.row(y);
    for (int x = 0; x < inks.shape.width; ++x) {
      const int light = row[4 * x + 3] ^ flip;
      for (int c = 0; c < 3; ++c) row[3 * x + c] = ((row[4 * x + c] ^ flip) * light + half) / 255;
    }
  }
  return {inks.data, inks.stride, {inks.shape.height, inks.shape.width, 3, false}};
}

// Whether the scan whose data begins at `start` has all coefficients, and runs to the file's end.
// Otherwise the file is progressive, where blocks may be smoothed with far neighbours, or it may
// have damage that only decoding all of it shows.
bool IsOneWholeScan(Bytes file, size_t start) {
  if (file.substr(start - 3, 3) != Bytes("\x00\x3F\x00", 3)) return false;
  for (size_t at = start; (at = file.find('\xFF', at)) < file.size() - 1; ++at) {
    const uint8_t code = file[at + 1];
    const bool restarts = code >= 0xD0 && code <= 0xD7;
    if (code != 0 && code != 0xFF && !restarts) return code == 0xD9;
  }
  return false;
}

}  // namespace

Library::Library(const Functions& library) : library_(library) {
  Fault refusal;
  for (const Version version : kVersions) {
    try {
      Session(library_, {}).Create(version_ = version);
      return;
    } catch (const Fault& fault) {
      refusal = fault;
    }
  }
  throw refusal;
}

Picture Library::Inspect(Bytes file, int channels, int shrink_to) const {
  if (channels != 0 && channels != 1 && channels != 3) {
    throw Fault{Fault::kUnfit,
                "A JPEG has 1 or 3 channels, and " + std::to_string(channels) + " were asked for."};
  }
  Session session(library_, file);
  session.ReadHeader(version_);
  const Decompressor& state = session.state;
  if (!channels) channels = state.components == 1 ? 1 : 3;
  if (session.has_inks() && channels != 3) {
    throw Fault{Fault::kDamaged, "A CMYK JPEG decodes to 3 channels only, in TensorFlow too."};
  }
  CheckSize(state.height, state.width, channels, Fault::kDamaged);
  const int height = state.height, width = state.width;
  int by = shrink_to ? 8 : 1;
  while (by > 1 && (std::min(height, width) - 1) / by + 1 < shrink_to) by /= 2;
  return {{(height - 1) / by + 1, (width - 1) / by + 1, channels, false},
          by,
          state.stored_space == kGrey || state.stored_space == kYcc};
}

Box Library::WithMargin(Bytes file, Shape shape, Box box) const {
  if (box.height == shape.height && box.width == shape.width) return box;
  Session session(library_, file);
  session.ReadHeader(version_);
  if (!IsOneWholeScan(file, file.size() - session.state.input->left)) return shape.whole();
  const int x = std::max(0, box.x - kMargin);
  return {box.y, x, box.height, std::min(shape.width, box.x + box.width + kMargin) - x};
}

View Library::Decode(Bytes file, Picture picture, Box box, bool precise, Buffer& buffer,
                     const View* out) const {
  Session session(library_, file);
  session.ReadHeader(version_);
  Decompressor* const state = &session.state;
  const Shape shape = picture.shape;
  const bool inks = session.has_inks();
  state->scale_denominator = picture.reduction;
  state->wanted_space = inks ? kCmyk : shape.channels == 3 ? kRgb : kGrey;
  state->transform = precise ? kAccurate : kFast;
  uint32_t x = box.x, width = box.width;
  session.Try([&] {
    library_.start(state);
    // It moves the left edge down to the start of a block.
    if (box.width < shape.width) library_.crop_columns(state, &x, &width);
    if (box.y) library_.skip_rows(state, box.y);
  });
  const Shape stored = {box.height, int(width), inks ? 4 : shape.channels, false};
  const View pixels = out && !inks ? *out : View::In(buffer, stored);
  std::vector<uint8_t*> rows(box.height);
  for (int y = 0; y < box.height; ++y) rows[y] = pixels.row(y);
  session.Try([&] {
    for (int y = 0; y < box.height;) y += library_.read_rows(state, &rows[y], box.height - y);
    if (box.y + box.height == shape.height) library_.finish(state);
  });
  const View wanted = pixels.Part({0, box.x - int(x), box.height, box.width});
  return inks ? FromInks(wanted, file, picture.has_pillows_inks) : wanted;
}

}  // namespace feedline::images::jpeg
