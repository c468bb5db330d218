#include "images/kernels/program.h"

#include <utility>

#include "images/kernels/loops.h"
#include "images/kernels/orientation.h"

namespace feedline::images {

Program::Program(const Codecs& codecs, std::vector<Operation> operations)
    : codecs_(codecs), operations_(std::move(operations)) {
  if (!operations_.empty() && operations_[0].kind == Operation::kDecode) {
    const std::vector<double>& numbers = operations_[0].numbers;
    channels_ = numbers.at(0), precise_ = numbers.at(1), crops_as_it_decodes_ = numbers.at(2);
    shrink_to_ = numbers.at(3), decoder_ = Decoder(numbers.at(4));
    orient_ = Orient(numbers.at(5)), as_pillow_ = numbers[1] == 2;
  }
}

void Program::Prepare(Job& job, uint64_t seed, Given given) const {
  if (job.input.data) {
    const Shape shape = job.input.shape;
    if (!shape.bytes()) throw Fault{Fault::kUnfit, "The image has no pixels."};
  } else if (codecs_.jpeg && jpeg::IsJpeg(job.file)) {
    job.picture = codecs_.jpeg->Inspect(job.file, channels_, shrink_to_);
    job.picture.has_pillows_inks = as_pillow_;
    job.input.shape = job.picture.shape;
  } else if (codecs_.deflate && IsPng(job.file)) {
    job.input.shape = PngDecoder::ReadShape(job.file, channels_);
  } else {
    throw Fault{Fault::kForeign, ""};
  }
  if (!job.input.data && orient_ != Orient::kNo) job.orientation = Orientation(job.file);
  Plan& plan = job.plan;
  plan.input = job.input.shape;
  if (job.orientation != 1) {
    if (orient_ == Orient::kUnknown) throw Fault{Fault::kTurned, ""};
    plan.AddTurn(job.orientation);
  }
  for (size_t i = 0; i < operations_.size(); ++i) {
    size_t move = plan.moves.size();
    plan.Add(operations_[i], seed, given);
    for (; move < plan.moves.size(); ++move) plan.moves[move].operation = i;
  }
}

void Program::Run(Job& job, const View& out) {
  const Stages& stages = job.plan.stages;
  const bool cropped = crops_as_it_decodes_ && !stages.empty() && job.orientation == 1;
  const Box crop = cropped ? stages[0]->Needs(stages[0]->shape.whole()) : Box{};
  // `boxes[i]` is what stage `i` reads, and so what the one before it makes.
  std::vector<Box> boxes(stages.size() + 1, out.shape.whole());
  for (size_t i = stages.size(); i--;) boxes[i] = stages[i]->Needs(boxes[i + 1]);

  View image = job.input.data ? job.input.Part(boxes[0])
                              : Decoded(job, boxes[0], crop, stages.empty() ? &out : nullptr);
  int spare = 1;  // The buffer that `image` is not in.
  for (size_t i = 0; i < stages.size(); ++i) {
    if (image.stream && !stages[i]->TakesStream()) {
      const View whole = View::In(buffers_[0], image.shape);
      image.CopyTo(whole), image = whole;
    }
    Shape part = stages[i]->shape;
    part.height = boxes[i + 1].height, part.width = boxes[i + 1].width;
    const View target = i + 1 == stages.size() ? out : View::In(buffers_[spare], part);
    image = stages[i]->Run(image, target);
    spare ^= image.data == target.data;
  }
  if (image.data != out.data) image.CopyTo(out);
  job.plan.stages.clear();
}

bool Program::OpenReader(const Job& job, Box needed, Box edges) {
  if (decoder_ == Decoder::kLibjpeg || !job.picture.has_luma || job.picture.reduction > 1)
    return false;
  const std::optional<jpeg::Header> header = jpeg::ReadHeader(job.file);
  if (!header) return false;
  if (!reader_) reader_ = ChosenLoops().new_jpeg_reader();
  if (decoder_ == Decoder::kFastest && !reader_->BeatsLibjpeg(*header)) return false;
  return reader_->Open(
      *header, {needed, job.input.shape.channels, precise_, edges.x, edges.x + edges.width});
}

View Program::Decoded(const Job& job, Box needed, Box cropped, const View* out) {
  const Shape shape = job.input.shape;
  if (IsPng(job.file)) {
    if (!png_) png_.emplace(*codecs_.deflate);
    return png_->Decode(job.file, shape, buffers_[0]).Part(needed);
  }
  if (OpenReader(job, needed, cropped.height ? cropped : shape.whole())) {
    return {nullptr, 0, {needed.height, needed.width, shape.channels, false}, false, reader_.get()};
  }
  if (decoder_ == Decoder::kOwn) throw Fault{Fault::kUnfit, "The file needs libjpeg."};
  const Box box = cropped.height ? cropped : codecs_.jpeg->WithMargin(job.file, shape, needed);
  return codecs_.jpeg->Decode(job.file, job.picture, box, precise_, buffers_[0], out)
      .Part({needed.y - box.y, needed.x - box.x, needed.height, needed.width});
}

}  // namespace feedline::images
