// Runs a chain of operations on images, one image at a time, so that each stays in the cache.

#ifndef FEEDLINE_IMAGES_KERNELS_PROGRAM_H_
#define FEEDLINE_IMAGES_KERNELS_PROGRAM_H_

#include <optional>
#include <vector>

#include "images/kernels/jpeg/library.h"
#include "images/kernels/jpeg/reader.h"
#include "images/kernels/png.h"
#include "images/kernels/stages.h"

namespace feedline::images {

// The decoders' libraries. Files that need one which is absent are foreign.
struct Codecs {
  static constexpr char kName[] = "feedline.images.Codecs";

  std::optional<jpeg::Library> jpeg;
  std::optional<DeflateFunctions> deflate;
};

// One image on its way through a program.
struct Job {
  Bytes file;  // What to decode, unless `input` has data.
  View input = {};
  jpeg::Picture picture = {};  // If the file is a JPEG.
  int orientation = 1;         // EXIF's, if the file is to be turned upright.
  Plan plan = {};
};

// One thread uses it at a time. Both steps throw a Fault.
class Program {
 public:
  Program(const Codecs& codecs, std::vector<Operation> operations);

  // Reads the header and makes the random choices. The plan's shape is known after that.
  void Prepare(Job& job, uint64_t seed, Given given) const;

  // Writes the result.
  void Run(Job& job, const View& out);

 private:
  // Which decodes a JPEG. `_DECODERS` in operations.py has the same, in this order.
  enum class Decoder { kFastest, kOwn, kLibjpeg };
  // Whether to turn files upright. `_ORIENTS` in operations.py has the same, in this order.
  enum class Orient { kNo, kYes, kUnknown };

  bool OpenReader(const Job& job, Box needed, Box edges);
  View Decoded(const Job& job, Box needed, Box cropped, const View* out);

  const Codecs& codecs_;
  const std::vector<Operation> operations_;
  int channels_ = 0, shrink_to_ = 0;
  bool precise_ = false, as_pillow_ = false;
  bool crops_as_it_decodes_ = false;  // As DecodeAndCropJpeg, whose edges differ from a slice's.
  Decoder decoder_ = Decoder::kFastest;
  Orient orient_ = Orient::kNo;
  std::unique_ptr<jpeg::Reader> reader_;
  std::optional<PngDecoder> png_;
  Buffer buffers_[2];
};

}  // namespace feedline::images

#endif  // FEEDLINE_IMAGES_KERNELS_PROGRAM_H_
