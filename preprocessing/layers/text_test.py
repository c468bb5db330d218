"""TextVectorization against Keras's own."""

import json
import pickle

import keras
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from feedline import core
from feedline.preprocessing import TextVectorization
from feedline.preprocessing.layers._columns import flat_values
from feedline.tools.testing import assert_same
from feedline.tools.testing.oracle import from_tensorflow, tf

PIECES = [
    "a",
    "A",
    "b",
    "É",
    "世",
    "😀",
    " ",
    " ",
    "\t\n",
    "\v\f\r",
    "\x1c",
    "\xa0",
    "[UNK]",
    "it's",
]
TEXTS = st.lists(st.sampled_from(PIECES) | st.characters(min_codepoint=1, max_codepoint=127)).map(
    "".join
)
STANDARDS = st.sampled_from([None, "lower", "strip_punctuation", "lower_and_strip_punctuation"])
NGRAMS = st.sampled_from([None, None, 1, 3, (2,), (3, 1)])


def draw_texts(data, shapes):
    shape = data.draw(st.sampled_from(shapes))
    size = int(np.prod(shape))
    return np.array(data.draw(st.lists(TEXTS, min_size=size, max_size=size)), object).reshape(shape)


@settings(max_examples=300)
@given(st.data(), STANDARDS, st.sampled_from(["whitespace", "character", None]), NGRAMS)
def test_adapt_and_vectorize(data, standardize, split, ngrams):
    mode = data.draw(st.sampled_from(["int", "int", "one_hot", "multi_hot", "count", "tf_idf"]))
    options = {"standardize": standardize, "split": split, "ngrams": ngrams, "output_mode": mode}
    options["max_tokens"] = data.draw(st.none() | st.integers(3, 12))
    options["pad_to_max_tokens"] = bool(options["max_tokens"]) and data.draw(st.booleans())
    if mode == "int":
        options["output_sequence_length"] = data.draw(st.none() | st.integers(1, 6))
        options["ragged"] = data.draw(st.booleans())
    corpus = draw_texts(data, [(5,), (4, 1)] if split else [(3, 4)])
    ours, theirs = TextVectorization(**options), keras.layers.TextVectorization(**options)
    ours.adapt(corpus)
    assume(ours.get_vocabulary(False))
    theirs.adapt(tf.constant(corpus))
    assert ours.get_vocabulary() == theirs.get_vocabulary()
    copy = TextVectorization.from_config(json.loads(json.dumps(ours.get_config())))
    for texts in (corpus, draw_texts(data, [(), (3,), (2, 1)] if split else [(4,), (2, 3)])):
        if options.get("output_sequence_length") and not np.any(flat_values(ours(texts))):
            continue  # Keras cannot pad a dense input that has no tokens.
        expected = from_tensorflow(theirs(tf.constant(texts)))
        for found in (ours(texts), copy(texts.tolist()), pickle.loads(pickle.dumps(ours))(texts)):
            if mode == "tf_idf":
                np.testing.assert_allclose(found, expected, rtol=3e-7, strict=True)
            else:
                assert_same(found, expected)


BYTES = st.lists(st.sampled_from(b"aA! \0\x80\x90\xa0\xbd\xbf\xc0\xc3\xe0\xed\xef\xf0\xf4\xf5\xff"))


@settings(max_examples=200)
@given(
    st.lists(BYTES.map(bytes), min_size=1), STANDARDS, st.sampled_from(["whitespace", "character"])
)
def test_bytes_that_are_not_utf8(texts, standardize, split):
    # Latin-1 shows each token's bytes. The end of each is marked, or Keras would drop a NUL there.
    options = {"standardize": standardize, "split": split, "encoding": "latin-1", "ragged": True}
    ours, theirs = TextVectorization(**options), keras.layers.TextVectorization(**options)
    ours.adapt([*texts, b"a"])
    theirs.adapt(tf.constant([*texts, b"a"]))
    assert [token.rstrip("\0") for token in ours.get_vocabulary()] == theirs.get_vocabulary()
    assert_same(ours(texts), from_tensorflow(theirs(tf.constant(texts))))


def test_texts_of_three_axes():
    texts, options = [[["a b"], ["b"]], [[""], ["c a b"]]], {"vocabulary": ["a", "b"]}
    expected = keras.layers.TextVectorization(**options)(texts).numpy()
    assert_same(TextVectorization(**options)(texts), expected)


def test_tokens_in_ragged_rows():
    options = {"vocabulary": ["a", "a b"], "split": None, "ngrams": 2}
    rows = [["A", "b!", "c"], [], ["a"]]
    expected = keras.layers.TextVectorization(**options)(tf.ragged.constant(rows)).numpy()
    assert_same(TextVectorization(**options)(rows), expected)


def test_functions_of_ones_own():
    layer = TextVectorization(
        standardize=np.char.upper, split=lambda texts: [text.split(",") for text in texts]
    )
    layer.adapt(["é,b c", "b c"])
    assert layer.get_vocabulary() == ["", "[UNK]", "B C", "É"]
    assert layer(["é", "x,B c"]).tolist() == [[3, 0], [1, 2]]


def test_a_batch_of_no_rows():
    layer = TextVectorization(vocabulary=["a"], output_sequence_length=3)
    assert layer(np.zeros(0, object)).shape == layer(core.Strings.of([])).shape == (0, 3)


def test_texts_side_by_side_are_refused():
    with pytest.raises(core.ArgumentError, match=r"\[rows, 1\], not \(1, 2\)"):
        TextVectorization(vocabulary=["a"])([["a", "b"]])
