#include "images/kernels/jpeg/header.h"

#include <algorithm>

namespace feedline::images::jpeg {
namespace {

enum Marker {
  kBaselineFrame = 0xC0,
  kExtendedFrame = 0xC1,
  kCodes = 0xC4,
  kScan = 0xDA,
  kQuantisers = 0xDB,
  kRestartInterval = 0xDD,
  kAdobe = 0xEE,
};

int Byte(Bytes bytes, size_t at) { return uint8_t(bytes[at]); }
int Word(Bytes bytes, size_t at) { return Byte(bytes, at) << 8 | Byte(bytes, at + 1); }

// Calls `visit(marker, body)` for each segment up to the first scan's, and returns what follows
// that. As libjpeg does, it passes over whatever lies between segments.
template <typename Visit>
Bytes WalkSegments(Bytes file, Visit visit) {
  for (size_t at = 0; (at = file.find('\xFF', at)) != Bytes::npos && at + 4 <= file.size();) {
    const int marker = Byte(file, ++at);
    const bool has_body = marker > 1 && marker != 0xFF && (marker < 0xD0 || marker > 0xD9);
    if (!has_body) continue;
    const size_t length = std::max(Word(file, ++at), 2);
    if (at + length > file.size()) break;
    visit(marker, file.substr(at + 2, length - 2));
    at += length;
    if (marker == kScan) return file.substr(at);
  }
  return {};
}

// The last of each segment and table. One that is absent is empty.
struct Segments {
  Bytes frame, scan, codes[2][4], quantisers[4];
  int interval = 0;

  // Returns false for a segment that is not understood.
  bool Add(int marker, Bytes body) {
    if (marker == kBaselineFrame || marker == kExtendedFrame) frame = body;
    if (marker == kScan) scan = body;
    if (marker == kRestartInterval) {
      if (body.size() != 2) return false;
      interval = Word(body, 0);
    }
    for (; marker == kQuantisers && !body.empty(); body.remove_prefix(65)) {
      if (body.size() < 65 || Byte(body, 0) > 3) return false;
      quantisers[Byte(body, 0)] = body.substr(1, 64);
    }
    while (marker == kCodes && !body.empty()) {
      if (body.size() < 17 || Byte(body, 0) & ~0x13) return false;
      size_t size = 16;
      for (int length = 1; length <= 16; ++length) size += Byte(body, length);
      if (size > 16 + 256 || size >= body.size()) return false;
      codes[Byte(body, 0) >> 4][Byte(body, 0) & 3] = body.substr(1, size);
      body.remove_prefix(1 + size);
    }
    return true;
  }
};

bool ReadComponent(const Segments& segments, int c, Header& header) {
  const Bytes in_frame = segments.frame.substr(6 + 3 * c),
              in_scan = segments.scan.substr(1 + 2 * c);
  const int sampling = Byte(in_frame, 1), quantiser = Byte(in_frame, 2), codes = Byte(in_scan, 1);
  if (in_frame[0] != in_scan[0] || quantiser > 3 || codes & ~0x33) return false;
  if (c && Byte(in_frame, 0) <= Byte(segments.frame, 3 + 3 * c)) return false;
  if (sampling != 0x11 && (c || (sampling != 0x21 && sampling != 0x22))) return false;
  // A grey picture is coded block by block, whatever its sampling.
  if (!c && header.components > 1) header.across = sampling >> 4, header.down = sampling & 15;
  const Bytes dc = segments.codes[0][codes >> 4], ac = segments.codes[1][codes & 3];
  if (c == 2 && (dc != header.dc[1] || ac != header.ac[1])) return false;
  header.dc[c > 0] = dc, header.ac[c > 0] = ac;
  header.quantisers[c] = segments.quantisers[quantiser];
  return !dc.empty() && !ac.empty() && !header.quantisers[c].empty();
}

}  // namespace

std::optional<Header> ReadHeader(Bytes file) {
  Segments segments;
  Header header = {};
  bool understood = file.size() < 1 << 28;  // A place in the scan is a number of 32 bits.
  header.scan = WalkSegments(
      file, [&](int marker, Bytes body) { understood = understood && segments.Add(marker, body); });
  const Bytes frame = segments.frame, scan = segments.scan;
  if (!understood || frame.size() < 6 || Byte(frame, 0) != 8) return {};
  const size_t n = header.components = Byte(frame, 5);
  if ((n != 1 && n != 3) || frame.size() != 6 + 3 * n || scan.size() != 4 + 2 * n) return {};
  if (size_t(Byte(scan, 0)) != n || scan.substr(1 + 2 * n) != Bytes("\x00\x3F\x00", 3)) return {};
  header.across = header.down = 1;
  for (size_t c = 0; c < n; ++c) {
    if (!ReadComponent(segments, c, header)) return {};
  }
  header.height = Word(frame, 1), header.width = Word(frame, 3);
  if (!header.height || !header.width) return {};
  header.rows = (header.height - 1) / (8 * header.down) + 1;
  header.columns = (header.width - 1) / (8 * header.across) + 1;
  header.interval = segments.interval ? segments.interval : header.rows * header.columns;
  return header;
}

Bytes FindSegment(Bytes file, int wanted, Bytes start) {
  Bytes found;
  WalkSegments(file, [&](int marker, Bytes body) {
    if (found.empty() && marker == wanted && body.substr(0, start.size()) == start) found = body;
  });
  return found;
}

bool HasAdobeSegment(Bytes file) {
  bool found = false;
  WalkSegments(file, [&](int marker, Bytes body) {
    found |= marker == kAdobe && body.size() >= 12 && body.substr(0, 5) == "Adobe";
  });
  return found;
}

}  // namespace feedline::images::jpeg
