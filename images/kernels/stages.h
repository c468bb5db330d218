// The operations that follow decoding, as planned for one image.
//
// A stage can make any box of its output, and says which box of its input that takes. So a crop at
// the end of a chain saves work in every stage before it, and in the decoder.

#ifndef FEEDLINE_IMAGES_KERNELS_STAGES_H_
#define FEEDLINE_IMAGES_KERNELS_STAGES_H_

#include <functional>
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
    kSsdCrop,
    kEdits,
    kErase,
    kFollow,
    kChannelsFirst,
  };
  Kind kind;
  std::vector<double> numbers;
  uint64_t stream;  // Tells its random numbers apart from those of the others.
  double chance;    // That it applies to an image,
  uint64_t coin;    // which is drawn from this stream.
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

// What an operation did to the geometry of an image. `MOVE` in operations.py has the same layout.
struct Move {
  Map map;
  double from_height, from_width, height, width;
  double least_seen;  // An object is dropped if a smaller share of its box is left.
  double operation;   // Its place in the chain.
};

// The numbers that an image comes with, for an operation that takes some.
struct Given {
  const double* numbers;
  size_t size;
};

// What happens to one image.
struct Plan {
  Shape input;
  Stages stages;
  std::vector<Move> moves;

  Shape shape() const { return stages.empty() ? input : stages.back()->shape; }

  // Appends a stage that moves pixels as `map` says. Without one, the last stage does that too.
  void AddMove(const Map& map, std::unique_ptr<Stage> stage = nullptr);

  // Appends a stage that makes a whole image from a whole image of the same shape.
  void AddWhole(std::function<void(const View& in, const View& out)> run);

  // Appends a move that gives each pixel the nearest one, or the bytes of `fill` if there is none.
  void AddNearest(const Map& map, int height, int width, std::vector<uint8_t> fill);

  // Makes an operation's random choices, and appends its stages. Throws a Fault if the image does
  // not suit it.
  void Add(const Operation& operation, uint64_t seed, Given given);

  // Appends the stage that turns an image with this EXIF orientation upright.
  void AddTurn(int orientation);
};
}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_STAGES_H_
