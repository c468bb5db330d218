// The ids of examples: TFDS's `tfds_id`, and the `_id` that big_vision derives from it.

#ifndef FEEDLINE_TFDS_SOURCE_IDS_H_
#define FEEDLINE_TFDS_SOURCE_IDS_H_

#include <charconv>
#include <cstdint>
#include <string>

#include "core/bytes.h"
#include "hashing/kernels/siphash.h"

namespace feedline::tfds_source {

// The ids within one shard. The hash of the shard's name is worked out once.
class ShardIds {
 public:
  explicit ShardIds(Bytes base_name) : prefix_(std::string(base_name) + "__"), state_(kKey) {
    for (; absorbed_ + 8 <= prefix_.size(); absorbed_ += 8) {
      state_.Absorb(Load<uint64_t>(prefix_.data() + absorbed_));
    }
  }

  size_t longest() const { return prefix_.size() + kMostDigits; }

  // Writes the tfds_id of a record to `out`, which has room for `longest()` bytes.
  Bytes Write(int64_t record, char* out) const {
    std::memcpy(out, prefix_.data(), prefix_.size());
    const char* end = std::to_chars(out + prefix_.size(), out + longest(), record).ptr;
    return {out, size_t(end - out)};
  }

  // Returns the _id of a tfds_id of this shard.
  int32_t Hash(Bytes id) const { return hashing::SipHashFrom(state_, id, absorbed_) % UINT32_MAX; }

 private:
  static constexpr hashing::SipKey kKey = {3714561454027272724, 8800639020734831960};
  static constexpr size_t kMostDigits = 20;

  std::string prefix_;
  hashing::SipState<uint64_t> state_;
  size_t absorbed_ = 0;
};

}  // namespace feedline::tfds_source

#endif  // FEEDLINE_TFDS_SOURCE_IDS_H_
