#include "records/kernels/survey.h"

#include <algorithm>
#include <unordered_map>

namespace feedline::records {
namespace {

class Surveyor {
 public:
  void Add(size_t row, Bytes record) {
    present_.clear();
    ForEachEntry(record, [&](bool feature_list, Bytes name, Value value) {
      Name& entry = names_[feature_list].try_emplace(name, Name{name, feature_list}).first->second;
      if (entry.row != row) present_.push_back(&entry);
      entry.row = row;
      entry.value = value;
    });
    if (present_.empty()) RequireEmptyExample(record);
    for (Name* name : present_) {
      if (name->feature_list) {
        SightingOf(*name, Kind::kNone);
        ForEachStep(name->value, [&](Value feature) { Count(*name, feature); });
      } else {
        Count(*name, name->value);
      }
    }
  }

  std::vector<Sighting> sightings;

 private:
  struct Name {
    Bytes text;
    bool feature_list;
    Value value = {};  // The last one in `row`.
    size_t row = SIZE_MAX;
    int sighting[4] = {-1, -1, -1, -1};  // By kind.
  };

  Sighting& SightingOf(Name& name, Kind kind) {
    int& index = name.sighting[int(kind)];
    if (index < 0) {
      index = sightings.size();
      sightings.push_back({name.text, name.feature_list, kind, name.row});
    }
    return sightings[index];
  }

  void Count(Name& name, Value feature) {
    values_.Truncate(0);
    const Kind kind = ReadFeature<Kind::kBytes>(feature, values_);
    if (kind == Kind::kFloat) ReadFeature<Kind::kFloat>(feature, values_);
    if (kind == Kind::kInt64) ReadFeature<Kind::kInt64>(feature, values_);
    const int64_t count = values_.size() / ValueSize(kind);
    Sighting& sighting = SightingOf(name, kind);
    ++sighting.occurrences;
    sighting.fewest = std::min(sighting.fewest, count);
    sighting.most = std::max(sighting.most, count);
  }

  std::unordered_map<Bytes, Name> names_[2];  // Of features, and of feature lists.
  std::vector<Name*> present_;
  Buffer values_;
};

}  // namespace

std::vector<Sighting> Survey(const std::vector<Bytes>& records) {
  Surveyor surveyor;
  for (size_t row = 0; row < records.size(); ++row) {
    try {
      surveyor.Add(row, records[row]);
    } catch (const Malformed&) {
      throw ParseError{ParseError::kMalformed, row};
    }
  }
  return std::move(surveyor.sightings);
}

}  // namespace feedline::records
