#include "images/kernels/program.h"

#include <utility>

namespace feedline::images {

Program::Program(const Codecs& codecs, std::vector<Operation> operations)
    : codecs_(codecs), operations_(std::move(operations)) {
  if (!operations_.empty() && operations_[0].kind == Operation::kDecode) {
    const std::vector<double>& numbers = operations_[0].numbers;
    channels_ = numbers.at(0), precise_ = numbers.at(1), crops_as_it_decodes_ = numbers.at(2);
  }
}

void Program::Prepare(Job& job, uint64_t seed, const int64_t* box) const {
  if (job.input.data) {
    const Shape shape = job.input.shape;
    if (!shape.bytes()) throw Fault{Fault::kUnfit, "The image has no pixels."};
  } else if (codecs_.jpeg && IsJpeg(job.file)) {
    job.input.shape = codecs_.jpeg->ReadShape(job.file, channels_);
  } else if (codecs_.deflate && IsPng(job.file)) {
    job.input.shape = PngDecoder::ReadShape(job.file, channels_);
  } else {
    throw Fault{Fault::kForeign, ""};
  }
  for (const Operation& operation : operations_)
    Plan(operation, job.shape(), seed, box, job.stages);
}

void Program::Run(Job& job, const View& out) {
  const Stages& stages = job.stages;
  const bool cropped = crops_as_it_decodes_ && !stages.empty();
  const Box crop = cropped ? stages[0]->Needs(stages[0]->shape.whole()) : Box{};
  // `boxes[i]` is what stage `i` reads, and so what the one before it makes.
  std::vector<Box> boxes(stages.size() + 1, out.shape.whole());
  for (size_t i = stages.size(); i--;) boxes[i] = stages[i]->Needs(boxes[i + 1]);

  View image = job.input.data ? job.input.Part(boxes[0])
                              : Decoded(job, boxes[0], crop, stages.empty() ? &out : nullptr);
  int spare = 1;  // The buffer that `image` is not in.
  for (size_t i = 0; i < stages.size(); ++i) {
    Shape part = stages[i]->shape;
    part.height = boxes[i + 1].height, part.width = boxes[i + 1].width;
    const View target = i + 1 == stages.size() ? out : View::In(buffers_[spare], part);
    image = stages[i]->Run(image, target);
    spare ^= image.data == target.data;
  }
  if (image.data != out.data) image.CopyTo(out);
  job.stages.clear();
}

View Program::Decoded(const Job& job, Box needed, Box cropped, const View* out) {
  const Shape shape = job.input.shape;
  if (IsPng(job.file)) {
    if (!png_) png_.emplace(*codecs_.deflate);
    return png_->Decode(job.file, shape, buffers_[0]).Part(needed);
  }
  const Box box = cropped.height ? cropped : codecs_.jpeg->WithMargin(job.file, shape, needed);
  return codecs_.jpeg->Decode(job.file, shape, box, precise_, buffers_[0], out)
      .Part({needed.y - box.y, needed.x - box.x, needed.height, needed.width});
}

}  // namespace feedline::images
