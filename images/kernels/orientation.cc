#include "images/kernels/orientation.h"

#include <algorithm>
#include <optional>

#include "images/kernels/jpeg/header.h"
#include "images/kernels/png.h"

namespace feedline::images {
namespace {

// EXIF data has the layout of a TIFF file, whose first directory holds the tag.
std::optional<int> FromExif(Bytes exif) {
  constexpr uint32_t kTag = 274, kShort = 3, kLong = 4, kEntrySize = 12;
  if (exif.substr(0, 4) == "Exif") exif.remove_prefix(std::min<size_t>(6, exif.size()));
  const bool big_endian = exif.substr(0, 2) == "MM";
  const auto number = [&](size_t at, size_t size) {
    uint32_t value = 0;
    for (size_t i = 0; at + size <= exif.size() && i < size; ++i)
      value = value << 8 | uint8_t(exif[big_endian ? at + i : at + size - 1 - i]);
    return value;
  };
  size_t at = size_t{number(4, 4)} + 2;
  for (int left = number(at - 2, 2); left-- && at < exif.size(); at += kEntrySize) {
    const uint32_t type = number(at + 2, 2);
    if (number(at, 2) == kTag && (type == kShort || type == kLong))
      return number(at + 8, type == kShort ? 2 : 4);
  }
  return std::nullopt;
}

int FromXmp(Bytes xmp) {
  for (const Bytes start : {"tiff:Orientation=\"", "tiff:Orientation>"}) {
    const size_t at = xmp.find(start);
    if (at != Bytes::npos && at + start.size() < xmp.size()) return xmp[at + start.size()] - '0';
  }
  return 1;
}

}  // namespace

int Orientation(Bytes file) {
  constexpr int kApp1 = 0xE1;
  const bool png = IsPng(file);
  std::optional<int> found =
      FromExif(png ? FindChunk(file, "eXIf", "") : jpeg::FindSegment(file, kApp1, "Exif"));
  if (!found) {
    found = FromXmp(png ? FindChunk(file, "iTXt", "XML:com.adobe.xmp")
                        : jpeg::FindSegment(file, kApp1, "http://ns.adobe.com/xap/"));
  }
  return *found >= 1 && *found <= 8 ? *found : 1;
}

}  // namespace feedline::images
