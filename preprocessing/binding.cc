// The module feedline.preprocessing._native. Its stub file documents the functions.

#include "core/python.h"
#include "preprocessing/layers/text.h"

namespace feedline::preprocessing {
namespace {

using namespace python;

// Below this, the work takes less time than passing the GIL around.
constexpr int64_t kBytesWorthReleasing = 16 << 10;

bool RiseWithin(const Array<int64_t>& bounds, size_t size) {
  const int64_t *first = bounds.data(), *end = first + bounds.size();
  return first != end && *first >= 0 && std::is_sorted(first, end) && size_t(end[-1]) <= size;
}

// A `core.Strings`, which is valid while this lives.
class Strings {
 public:
  Strings(PyObject* data, PyObject* offsets) : data_(data), offsets_(offsets) {
    Require(RiseWithin(offsets_, data_.get().size()), "A string lies outside its buffer.");
  }

  StringsView view() const { return {data_.get().data(), offsets_.data(), offsets_.size() - 1}; }

  // Returns the arrays of what `work` makes of the strings.
  template <typename Work>
  Ref Run(Work work) const {
    Tokens tokens = [&] {
      GilRelease release(offsets_[view().count] - offsets_[0] >= kBytesWorthReleasing);
      return work(view());
    }();
    return Build("OOO", ArrayFrom(tokens.data, NPY_UINT8).get(),
                 ArrayFrom(tokens.offsets, NPY_INT64).get(),
                 ArrayFrom(tokens.splits, NPY_INT64).get());
  }

 private:
  const BytesView data_;
  const Array<int64_t> offsets_;
};

Ref TokenizeTexts(PyObject* arguments) {
  PyObject *data, *offsets;
  int lower, strip, split;
  Unpack(arguments, "OOppi", &data, &offsets, &lower, &strip, &split);
  Require(split >= 0 && split <= int(Split::kCharacter), "no such split");
  return Strings(data, offsets).Run([&](StringsView texts) {
    return Tokenize(texts, lower, strip, Split(split));
  });
}

Ref NgramsOfRows(PyObject* arguments) {
  PyObject *data, *offsets, *splits_object, *widths_object;
  Unpack(arguments, "OOOO", &data, &offsets, &splits_object, &widths_object);
  const Strings strings(data, offsets);
  const Array<int64_t> splits(splits_object), given(widths_object);
  const std::vector<int64_t> widths(given.data(), given.data() + given.size());
  Require(RiseWithin(splits, strings.view().count), "the row splits do not fit");
  for (const int64_t width : widths) Require(width > 0, "an n-gram has at least one token");
  return strings.Run(
      [&](StringsView tokens) { return Ngrams(tokens, splits.data(), splits.size() - 1, widths); });
}

}  // namespace

PyMODINIT_FUNC PyInit__native() {
  return CreateModule("feedline.preprocessing._native", {
                                                            Function<NgramsOfRows>("ngrams"),
                                                            Function<TokenizeTexts>("tokenize"),
                                                        });
}

}  // namespace feedline::preprocessing
