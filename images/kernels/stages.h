// The operations that follow decoding, as planned for one image.
//
// A stage can make any box of its output, and says which box of its input that takes. So a crop at
// the end of a chain saves work in every stage before it, and in the decoder.

#ifndef FEEDLINE_IMAGES_KERNELS_STAGES_H_
#define FEEDLINE_IMAGES_KERNELS_STAGES_H_

#include <memory>
#include <vector>

#include "core/random.h"
#include "images/kernels/image.h"
#include "images/kernels/taps.h"

namespace feedline::images {

// What Python asks for. operations.py has the same kinds, and says what the numbers of each are.
struct Operation {
  enum Kind {
    kDecode,
    kGivenCrop,
    kCentralCrop,
    kRandomCrop,
    kInceptionCrop,
    kTorchvisionCrop,
    kResize,
    kFlip,
    kPad,
    kScale,
    kRandAugment,
    kConvert,
    kCentralZoom,
    kRandomZoom,
    kColour,
    kChannelsFirst,
  };
  Kind kind;
  std::vector<double> numbers;
  uint64_t stream;  // Tells its random numbers apart from those of the others.
  mutable LastTaps down = {}, across = {};  // What a resize keeps from one image to the next.
};

class Stage {
 public:
  explicit Stage(Shape shape) : shape(shape) {}
  virtual ~Stage() = default;

  // Prepares to make this box of the output, and returns the box of the input that it needs.
  virtual Box Needs(Box wanted) { return wanted; }

  // Returns that box of the output, given that box of the input. It is `out`, or a part of `in`.
  virtual View Run(const View& in, const View& out) = 0;

  // Whether `in` may be a stream.
  virtual bool TakesStream() const { return false; }

  // Mirrors its output from now on, if that costs it nothing.
  virtual bool Mirror() { return false; }

  const Shape shape;  // Of its whole output.
};

using Stages = std::vector<std::unique_ptr<Stage>>;

// Makes an operation's random choices for an image of `shape`, and appends its stages.
// `box` is the image's own, for kGivenCrop. Throws a Fault if the image does not suit it.
void Plan(const Operation& operation, Shape shape, uint64_t seed, const int64_t* box,
          Stages& stages);

// Appends the stage that turns an image with this EXIF orientation upright.
void PlanTurn(Shape shape, int orientation, Stages& stages);

}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_STAGES_H_
