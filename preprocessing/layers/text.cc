#include "preprocessing/layers/text.h"

#include <array>

namespace feedline::preprocessing {
namespace {

class Standardizer {
 public:
  Standardizer(bool lower, bool strip_punctuation) {
    for (int byte = 0; byte < 256; ++byte) {
      const bool letter = unsigned((byte | 32) - 'a') < 26, digit = unsigned(byte - '0') < 10;
      mapped_[byte] = char(lower && letter ? byte | 32 : byte);
      kept_[byte] = !strip_punctuation || byte <= ' ' || byte > '~' || letter || digit;
    }
  }

  void Append(Bytes text, Buffer& to) const {
    char* out = to.Extend<char>(text.size());
    for (const uint8_t byte : text) {
      *out = mapped_[byte];
      out += kept_[byte];
    }
    to.Truncate(out - to.data());
  }

 private:
  std::array<char, 256> mapped_;
  std::array<bool, 256> kept_;
};

// It has no branch on the bytes, since the ends of words cannot be predicted.
void AppendWords(Bytes text, Tokens& out) {
  int64_t size = out.data.size();
  out.data.Extend<char>(text.size());
  int64_t* end = out.offsets.Extend<int64_t>(text.size() / 2 + 1);
  char* const data = out.data.data();
  bool in_word = false;
  for (const uint8_t byte : text) {
    const bool space = (byte == ' ') | (uint8_t(byte - '\t') <= '\r' - '\t');
    data[size] = char(byte);
    size += !space;
    *end = size;
    end += space & in_word;
    in_word = !space;
  }
  out.data.Truncate(size);
  out.offsets.Truncate(reinterpret_cast<char*>(end + in_word) - out.offsets.data());
}

// Returns the size of the first character, or minus that of the longest start that could begin one.
int CharacterSize(Bytes text) {
  const uint8_t lead = text[0];
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return -1;
  const int size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // These bounds of the second byte rule out overlong forms, surrogates and numbers past Unicode's.
  uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (int i = 1; i < size; ++i, low = 0x80, high = 0xBF) {
    if (size_t(i) == text.size() || uint8_t(text[i]) < low || uint8_t(text[i]) > high) return -i;
  }
  return size;
}

void AppendCharacters(Bytes text, Tokens& out) {
  while (!text.empty()) {
    const int size = CharacterSize(text);
    const Bytes character = size > 0 ? text.substr(0, size) : "\xEF\xBF\xBD";
    CopyShort(character, out.data.Extend<char>(character.size()));
    out.EndToken();
    text.remove_prefix(std::abs(size));
  }
}

}  // namespace

Tokens Tokenize(StringsView texts, bool lower, bool strip_punctuation, Split split) {
  const Standardizer standardizer(lower, strip_punctuation);
  Tokens out;
  out.data.Reserve(texts.offsets[texts.count] - texts.offsets[0]);
  Buffer standard;
  for (size_t i = 0; i < texts.count; ++i) {
    if (split == Split::kNone) {
      standardizer.Append(texts[i], out.data);
      out.EndToken();
    } else {
      standard.Truncate(0);
      standardizer.Append(texts[i], standard);
      const Bytes text(standard.data(), standard.size());
      split == Split::kWhitespace ? AppendWords(text, out) : AppendCharacters(text, out);
    }
    out.EndRow();
  }
  return out;
}

Tokens Ngrams(StringsView tokens, const int64_t* splits, size_t rows,
              const std::vector<int64_t>& widths) {
  Tokens out;
  for (size_t row = 0; row < rows; ++row) {
    for (const int64_t width : widths) {
      for (int64_t first = splits[row]; width <= splits[row + 1] - first; ++first) {
        for (int64_t i = first; i < first + width; ++i) {
          if (i > first) out.data.Push(' ');
          CopyShort(tokens[i], out.data.Extend<char>(tokens[i].size()));
        }
        out.EndToken();
      }
    }
    out.EndRow();
  }
  return out;
}

}  // namespace feedline::preprocessing
