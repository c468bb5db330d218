// The steps of Keras's TextVectorization, as TensorFlow's string ops do them.

#ifndef FEEDLINE_PREPROCESSING_LAYERS_TEXT_H_
#define FEEDLINE_PREPROCESSING_LAYERS_TEXT_H_

#include <vector>

#include "core/buffer.h"

namespace feedline::preprocessing {

// String `i` is from `offsets[i]` up to `offsets[i + 1]` in `data`.
struct StringsView {
  const char* data;
  const int64_t* offsets;
  size_t count;

  Bytes operator[](size_t i) const {
    return {data + offsets[i], size_t(offsets[i + 1] - offsets[i])};
  }
};

// Rows of strings: their text, and as int64 the offsets of the strings and the splits of the rows.
struct Tokens {
  Tokens() {
    EndToken();
    EndRow();
  }

  void EndToken() { offsets.Push<int64_t>(data.size()); }
  void EndRow() { splits.Push<int64_t>(offsets.size() / sizeof(int64_t) - 1); }

  Buffer data, offsets, splits;
};

// `_SPLITS` in _text.py has the same order.
enum class Split { kNone, kWhitespace, kCharacter };

// Returns a row for each text. Only ASCII letters, punctuation and whitespace count as such.
// Between characters, each ill-formed piece of UTF-8 becomes U+FFFD.
Tokens Tokenize(StringsView texts, bool lower, bool strip_punctuation, Split split);

// Returns, for each row and then for each width, every run of that many tokens joined by spaces.
Tokens Ngrams(StringsView tokens, const int64_t* splits, size_t rows,
              const std::vector<int64_t>& widths);

}  // namespace feedline::preprocessing

#endif  // FEEDLINE_PREPROCESSING_LAYERS_TEXT_H_
