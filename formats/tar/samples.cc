#include "formats/tar/samples.h"

#include <algorithm>
#include <charconv>

#include "storage/kernels/crc32c.h"
#include "storage/kernels/posix.h"

namespace feedline::formats {
namespace {

constexpr int64_t kBlock = 512;
constexpr int64_t kWindow = 8 << 10;  // The small files between two images take one read.
constexpr int64_t kMostParsed = 1 << 20;
constexpr int64_t kMostZeros =
    514;  // The blocks that end an archive with a blocking factor of 512.

Bytes UpToNull(Bytes text) { return text.substr(0, text.find('\0')); }

// Returns the number at the start of `text`, or -1.
int64_t Number(Bytes text, int base) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  int64_t value = UpToNull(text).empty() ? 0 : -1;
  std::from_chars(text.data(), text.data() + text.size(), value, base);
  return value;
}

bool IsIntact(Bytes header) {
  uint32_t sum = 8 * ' ';  // The checksum's own field counts as spaces.
  for (const uint8_t byte : header) sum += byte;
  for (const uint8_t byte : header.substr(148, 8)) sum -= byte;
  return sum == Number(header.substr(148, 8), 8);
}

// Returns the value of a key in PAX records, each of which is "LENGTH KEY=VALUE\n".
Bytes PaxValue(Bytes records, Bytes key) {
  for (size_t length; (length = Number(records, 10)) - 1 < records.size();) {
    const Bytes record = records.substr(0, length - 1), pair = record.substr(record.find(' ') + 1);
    if (pair.substr(0, key.size()) == key) return pair.substr(key.size());
    records.remove_prefix(length);
  }
  return {};
}

// Walks over the regular files that are fields of samples.
struct Cursor {
  // Moves to the next one. kEnd is for each block of zeros, since archives may be concatenated.
  Stop Next() {
    name.clear();
    for (int64_t pax_size = -1;;) {
      const Bytes header = archive.At(end, kBlock);
      if (header.size() < kBlock) return Stop::kCut;
      start = end += kBlock;
      zeros = header.find_first_not_of('\0') == Bytes::npos ? zeros + 1 : 0;
      if (zeros) return zeros > kMostZeros ? Stop::kZeros : Stop::kEnd;
      const char type = header[156];
      const bool extends = type == 'x' || type == 'L' || type == 'K';
      // From 8 GiB on, GNU tar gives the size in binary.
      size = header[124] == '\x80' ? __builtin_bswap64(Load<uint64_t>(&header[128]))
                                   : Number(header.substr(124, 12), 8);
      if (!extends && pax_size >= 0) size = pax_size;
      if (type >= '1' && type <= '6') size = 0;  // Links, devices and folders have no content.
      if (size < 0 || !IsIntact(header) || (extends && size > kMostParsed)) return Stop::kBadHeader;
      if (size > (archive.size - start) / kBlock * kBlock) return Stop::kCut;
      end += (size + kBlock - 1) / kBlock * kBlock;
      if (type == 'L') name = UpToNull(archive.At(start, size));
      if (type == 'x') {
        const Bytes records = archive.At(start, size), digits = PaxValue(records, "size=");
        if (!PaxValue(records, "GNU.sparse.").empty()) return Stop::kSparse;
        if (!digits.empty()) pax_size = Number(digits, 10);
        name = UpToNull(PaxValue(records, "path="));
      }
      if (extends) continue;
      if (type == 'S') return Stop::kSparse;
      if (name.empty()) {
        const bool has_prefix = UpToNull(header.substr(257, 8)) == "ustar" && header[345];
        if (has_prefix) name.append(UpToNull(header.substr(345, 155))) += '/';
        name += UpToNull(header.substr(0, 100));
      }
      if ((type == '1' || type == '2') && SplitName()) return Stop::kLink;
      if ((type == '0' || type == '7' || !type) && SplitName()) return Stop::kNone;
      name.clear(), pax_size = -1;
    }
  }

  // Returns false for a hidden name, one without a dot, and metadata such as __meta__/a.json.
  bool SplitName() {
    const size_t base = name.rfind('/') + 1, dot = name.find('.', base);
    const Bytes top = Bytes(name).substr(0, name.find('/'));
    if (dot == base || dot == Bytes::npos) return false;
    if (top.size() >= 4 && top.substr(0, 2) == "__" && top.substr(top.size() - 2) == "__") {
      return false;
    }
    key = Bytes(name).substr(0, dot), field.assign(name, dot + 1);
    for (char& c : field) c += c >= 'A' && c <= 'Z' ? 'a' - 'A' : 0;
    return true;
  }

  Archive& archive;
  int64_t end, start = 0, size = 0;  // Of the content. `end` includes its padding.
  int64_t zeros = 0;                 // Blocks in a row.
  std::string name = {}, field = {};
  Bytes key = {};
};

// Returns JSON with the same objects, in which each other value is a string of the letters that
// _fields.py describes. Few samples differ in that, so Python can work out the types of all.
std::string JsonOutline(Bytes json) {
  std::string out, items;
  int depth = 0;  // Within a list.
  for (size_t at = 0, next; at < json.size(); at = next) {
    const auto after = [&](const char* run) { return json.find_first_not_of(run, next); };
    const char c = json[at];
    char letter = 0;
    next = at + 1;
    if (c == '"') {
      while (next < json.size() && json[next] != '"') next += 1 + (json[next] == '\\');
      ++next;
      const size_t colon = after(" \t\r\n");
      if (depth || colon == Bytes::npos || json[colon] != ':') letter = 's';
      if (!letter) out += json.substr(at, next - at);
    } else if (c >= '0' && c <= '9') {
      const size_t digits = std::min(after("0123456789"), json.size()) - at;
      next = std::min(after("0123456789.eE+-"), json.size());
      letter = next > at + digits ? 'f' : digits <= 15 ? 'i' : digits <= 18 ? 'l' : 'j';
    } else if (Bytes("tfnNI").find(c) != Bytes::npos) {  // Python writes NaN and Infinity.
      next = after("ruealsNnfity");
      letter = c == 'n' ? 'n' : c > 'Z' ? 'b' : 'f';
    } else if (c == '[' || (c == '{' && depth)) {
      if (depth++) letter = 'j';
    } else if (depth && (c == ']' || c == '}')) {
      if (!--depth) out += "\"[" + items + '"', items.clear();
    } else if (!depth && Bytes("{}:,").find(c) != Bytes::npos) {
      out += c;
    }
    if (letter && !depth) out += {'"', letter, '"'};
    if (letter && depth && items.find(letter -= 'a' - 'A') == Bytes::npos) items += letter;
  }
  return out;
}

// Returns what gives the type of a field, where its suffix does not.
std::string Outline(const Cursor& file) {
  const Bytes suffix = Bytes(file.field).substr(file.field.rfind('.') + 1);
  if (suffix == "npy") {
    const Bytes head = file.archive.At(file.start, std::min(file.size, kBlock));
    return std::string(head.substr(0, head.find('}', 12)));
  }
  if (suffix != "json" && suffix != "jsn") return "";
  return file.size > kMostParsed ? "\"j\"" : JsonOutline(file.archive.At(file.start, file.size));
}

bool Has(const std::vector<std::string>& layout, const std::string& field) {
  for (size_t i = 0; i < layout.size(); i += 2) {
    if (layout[i] == field) return true;
  }
  return false;
}

}  // namespace

Bytes Archive::At(int64_t offset, int64_t count) {
  if (descriptor_ >= 0 && (offset < start_ || offset + count > start_ + int64_t(window_.size()))) {
    buffer_.resize(std::max(count, kWindow));
    start_ = offset;
    window_ = {buffer_.data(),
               storage::ReadAt(descriptor_, offset, buffer_.size(), buffer_.data())};
  }
  return window_.substr(offset - start_, count);
}

Samples Scan(Archive& archive, int64_t start, int64_t limit, size_t checked, SeenKeys& seen) {
  Samples found;
  Cursor file{archive, start};
  std::string key, head;
  std::vector<std::string> layout;
  for (int64_t end = start; start <= limit || layout.empty();) {
    if (found.stop == Stop::kEnd && file.end + kBlock > archive.size) return found;
    const Stop stop = file.Next();
    if ((found.stop = stop) > Stop::kEnd) break;
    if (!layout.empty() && (stop == Stop::kEnd || file.key != key)) {
      found.sizes.push_back(end - start);
      found.checksums.push_back(storage::Crc32c(Bytes(head).substr(0, end - start)) ^
                                (end - start));
      found.layouts.insert(layout);
      seen.layout_of[key] = &*seen.layouts.insert(layout).first;
      layout.clear(), start = end;
    }
    if (stop == Stop::kEnd) continue;
    if (layout.empty()) {
      key = file.key, head = archive.At(start, checked);
      const auto same = seen.layout_of.find(key);
      if (same != seen.layout_of.end() && !Has(*same->second, file.field))
        found.stop = Stop::kScattered;
    }
    if (Has(layout, file.field)) found.stop = Stop::kRepeated;
    if (found.stop != Stop::kNone) break;
    layout.push_back(file.field), layout.push_back(Outline(file));
    end = file.end;
  }
  found.last_name = file.name;
  return found;
}

Stop Split(Bytes sample, const std::vector<Bytes>& names, std::string& key, Bytes* contents) {
  Archive archive(sample);
  for (Cursor file{archive, 0}; file.end < archive.size;) {
    const Stop stop = file.Next();
    if (stop > Stop::kEnd) return stop;
    if (stop == Stop::kEnd) continue;
    key = file.key;
    const size_t place = std::find(names.begin(), names.end(), file.field) - names.begin();
    if (place < names.size()) contents[place] = sample.substr(file.start, file.size);
  }
  return Stop::kNone;
}

}  // namespace feedline::formats
