// Finds WebDataset's samples in a tar file: the runs of adjacent files whose names share a key.

#ifndef FEEDLINE_FORMATS_TAR_SAMPLES_H_
#define FEEDLINE_FORMATS_TAR_SAMPLES_H_

#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/bytes.h"

namespace feedline::formats {

// Why a scan stopped. `_Stop` in _container.py has the same numbers.
enum class Stop { kNone, kEnd, kCut, kBadHeader, kZeros, kSparse, kLink, kRepeated, kScattered };

// A tar file or a part of one, in memory or behind a descriptor.
class Archive {
 public:
  explicit Archive(Bytes content) : size(content.size()), window_(content) {}
  Archive(int descriptor, int64_t size) : size(size), descriptor_(descriptor) {}

  // Returns up to `count` bytes, which are valid until the next call.
  Bytes At(int64_t offset, int64_t count);

  const int64_t size;

 private:
  int descriptor_ = -1;
  int64_t start_ = 0;
  Bytes window_;
  std::string buffer_;
};

// Whole samples. Whatever belongs to no sample counts as the start of the next.
struct Samples {
  std::vector<int64_t> sizes;
  std::vector<uint32_t> checksums;             // As for `Framing.plain(checked)`.
  std::set<std::vector<std::string>> layouts;  // Each has a field's name, its outline, and so on.
  Stop stop = Stop::kNone;
  std::string last_name;
};

// The layout of each key that the scans of one archive have met so far.
struct SeenKeys {
  static constexpr char kName[] = "feedline.formats.SeenKeys";

  std::set<std::vector<std::string>> layouts;
  std::unordered_map<std::string, const std::vector<std::string>*> layout_of;
};

// Scans from `start` until a sample ends beyond `limit`. It reads only headers, JSON, and the first
// `checked` bytes of each sample.
Samples Scan(Archive& archive, int64_t start, int64_t limit, size_t checked, SeenKeys& seen);

// Finds the key of one sample, and its content for each of `names` that it has.
Stop Split(Bytes sample, const std::vector<Bytes>& names, std::string& key, Bytes* contents);

}  // namespace feedline::formats

#endif  // FEEDLINE_FORMATS_TAR_SAMPLES_H_
