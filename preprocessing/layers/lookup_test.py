"""StringLookup and IntegerLookup against Keras's own."""

import json
import pickle

import keras
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from feedline import core
from feedline.core import frameworks
from feedline.preprocessing import IntegerLookup, StringLookup
from feedline.tools.testing import assert_same
from feedline.tools.testing.oracle import from_tensorflow, tf

INT64 = st.integers(-(2**63), 2**63 - 1)
# Few distinct values, so that counts tie. Keras's own vocabulary drops a NUL at a token's end.
TOKENS = {
    StringLookup: st.sampled_from(["", "a", "b", "B", "é", "世界", "[UNK]", "[M]", "8 bytes!"])
    | st.text(st.characters(codec="utf-8"), max_size=20).filter(lambda t: t[-1:] != "\0"),
    IntegerLookup: st.sampled_from([-1, 0, 1, 7, -7, 256, 2**63 - 1, -(2**63)]) | INT64,
}
MASKS = {StringLookup: [None, "", "[M]"], IntegerLookup: [None, 0, -(2**63)]}
KINDS = pytest.mark.parametrize("kind", TOKENS)
MODES = ["int", "one_hot", "multi_hot", "count", "tf_idf"]


def theirs_of(kind):
    return getattr(keras.layers, kind.__name__)


def draw_options(data, kind):
    options = {
        "max_tokens": data.draw(st.none() | st.integers(6, 9)),
        "num_oov_indices": data.draw(st.integers(1, 4)),
        "mask_token": data.draw(st.sampled_from(MASKS[kind])),
        "output_mode": data.draw(st.sampled_from(MODES)),
    }
    options["pad_to_max_tokens"] = bool(options["max_tokens"]) and data.draw(st.booleans())
    if kind is IntegerLookup:
        options["oov_method"] = data.draw(st.sampled_from(["floormod", "farmhash"]))
    if options.get("oov_method") != "floormod":
        options["salt"] = data.draw(st.none() | INT64 | st.lists(INT64, min_size=2, max_size=2))
    return options


def draw_values(data, kind, shapes, also=()):
    shape = data.draw(st.sampled_from(shapes))
    tokens = TOKENS[kind] | st.sampled_from(also) if also else TOKENS[kind]
    size = int(np.prod(shape))
    flat = data.draw(st.lists(tokens, min_size=size, max_size=size))
    return np.array(flat, object if kind is StringLookup else np.int64).reshape(shape)


def assert_same_results(ours, theirs, values):
    found, expected = ours(values), theirs(tf.constant(values)).numpy()
    if ours.output_mode == "tf_idf":  # The OOV weight is a mean, which TensorFlow sums in float32.
        np.testing.assert_allclose(found, expected, rtol=3e-7, strict=True)
    else:
        assert_same(found, expected)


SHAPES = [(), (1,), (6,), (4, 1), (3, 4), (2, 1, 1), (2, 3, 2)]


@KINDS
@settings(max_examples=250)
@given(st.data())
def test_adapt_and_look_up(kind, data):
    options, corpus = draw_options(data, kind), draw_values(data, kind, [(12,), (6, 3), (1, 9)])
    ours, theirs = kind(**options), theirs_of(kind)(**options)
    ours.adapt(corpus)
    assume(ours.get_vocabulary(False))
    theirs.adapt(tf.constant(corpus))
    assert ours.get_vocabulary() == theirs.get_vocabulary()
    assert ours.get_vocabulary(False) == theirs.get_vocabulary(False)
    assert ours.vocabulary_size() == theirs.vocabulary_size()
    if ours.output_mode == "tf_idf":
        own = slice(ours.num_oov_indices, ours.vocabulary_size())
        assert_same(ours.idf_weights[own], theirs.idf_weights.numpy()[own])
    assert_same_results(ours, theirs, draw_values(data, kind, SHAPES, corpus.ravel().tolist()))


@KINDS
@settings(max_examples=200)
@given(st.data())
def test_given_vocabularies_and_configs(kind, data):
    options = draw_options(data, kind) | {"max_tokens": 20}
    tokens = TOKENS[kind].filter(lambda token: token != options["mask_token"])
    options["vocabulary"] = data.draw(st.lists(tokens, min_size=2, max_size=8, unique=True))
    if options["output_mode"] == "tf_idf":
        options["idf_weights"] = np.arange(1, len(options["vocabulary"]) + 1) / 3
    ours, theirs = kind(**options), theirs_of(kind)(**options)
    values = draw_values(data, kind, SHAPES, options["vocabulary"])
    assert ours.get_vocabulary() == theirs.get_vocabulary()
    saved = json.loads(json.dumps(keras.saving.serialize_keras_object(theirs)))
    for copy in (ours, kind.from_config(saved), pickle.loads(pickle.dumps(ours))):
        assert_same(copy(values), theirs(tf.constant(values)).numpy())
    config = json.loads(json.dumps(ours.get_config()))
    assert_same_results(ours, theirs_of(kind).from_config(config), values)


@KINDS
@settings(max_examples=60)
@given(st.data(), st.sampled_from(MODES[:-1]), st.booleans())
def test_ragged_and_sparse(kind, data, mode, sparse):
    sparse = sparse and mode in ("multi_hot", "count")
    options = {"output_mode": mode, "sparse": sparse, "mask_token": MASKS[kind][1]}
    rows = core.Ragged(draw_values(data, kind, [(7,)]), [0, 3, 3, 4, 7])
    ours, theirs = kind(**options), theirs_of(kind)(**options)
    ours.adapt(rows)
    assume(ours.get_vocabulary(False))
    theirs.adapt(frameworks.to_tensorflow(rows))
    expected = from_tensorflow(theirs(frameworks.to_tensorflow(rows)))
    assert_same(ours.as_leaf(rows), expected)
    if mode != "one_hot":
        entries = frameworks.to_tensorflow(rows).to_sparse()
        found = ours.as_leaf(entries)
        assert_same(
            found.to_dense() if mode == "int" else found,
            expected.to_dense() if mode == "int" else expected,
        )
    if sparse:
        assert_same(ours(rows).toarray(), expected.to_dense())


@KINDS
@settings(max_examples=40)
@given(st.data(), st.integers(0, 3))
def test_invert(kind, data, slots):
    mask = data.draw(st.sampled_from(MASKS[kind]))
    vocabulary = ["x", "é"] if kind is StringLookup else [5, 2**63 - 1]
    options = {"vocabulary": vocabulary, "mask_token": mask, "num_oov_indices": slots}
    indices = np.array([-(2**63), -1, *range(8), 2**63 - 1])
    expected = theirs_of(kind)(**options, invert=True)(tf.constant(indices)).numpy()
    assert_same(kind(**options, invert=True)(indices), expected)


def test_other_numbers_are_cast_as_keras_casts_them():
    ours, theirs = (
        kind(vocabulary=[1, -2, 7]) for kind in (IntegerLookup, theirs_of(IntegerLookup))
    )
    for values in ([1.9, -2.5], np.uint64([7, 2**64 - 2]), np.int8([-2, 3]), [True, False]):
        assert_same(ours(values), theirs(tf.constant(values)).numpy())
    assert IntegerLookup(vocabulary=[2**24 + 1])([2.0**24 + 1]).tolist() == [1]
    with pytest.raises(ValueError, match=r"values\[1\]: it is NaN"):
        ours(np.array([1, np.nan]))


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (b"[UNK]\n\xc3\xa9\n b\n", None),
        (b"\xef\xbb\xbf[UNK]\r\n\xc3\xa9\r\n b", None),
        ("[UNK]\né\n b\n\n".encode("utf-16"), "utf-16"),
        (b"[UNK]\n\xe9\n b\n", "cp1252"),
    ],
)
def test_a_vocabulary_file(tmp_path, text, encoding):
    (tmp_path / "clean").write_bytes(b"[UNK]\n\xc3\xa9\n b\n")
    (tmp_path / "saved").write_bytes(text)
    theirs = keras.layers.StringLookup(vocabulary=str(tmp_path / "clean"))
    if encoding:
        with pytest.raises(core.DataError, match=r"saved, line \d is not UTF-8.*encoding="):
            StringLookup(vocabulary=tmp_path / "saved")
    ours = StringLookup(vocabulary=tmp_path / "saved", encoding=encoding)
    assert ours(["é"]).tolist() == [2]
    assert ours.get_vocabulary() == theirs.get_vocabulary() == ["[UNK]", "[UNK]", "é", " b"]
    assert StringLookup.from_config(ours.get_config()).get_vocabulary() == ours.get_vocabulary()


@KINDS
@pytest.mark.parametrize("mode", ["int", "tf_idf"])
@pytest.mark.parametrize(("least", "most", "kept"), [(2, None, 3), (3, None, 1), (2, 3, 2)])
def test_a_least_count_keeps_the_start_of_kerass_vocabulary(kind, mode, least, most, kept):
    rows = np.array([[1, 1], [1, 2], [2, 3], [3, 4]]).astype(str if kind is StringLookup else int)
    ours = kind(most, output_mode=mode, min_count=least)
    theirs = theirs_of(kind)(kept + 1, output_mode=mode)
    for layer in (ours, theirs):
        layer.adapt(rows)
    assert ours.get_vocabulary() == theirs.get_vocabulary()
    np.testing.assert_allclose(ours(rows), theirs(rows), rtol=1e-6)
    assert kind.from_config(ours.get_config()).min_count == least


def test_a_large_vocabulary_on_threads():
    rng = np.random.default_rng(0)
    words = [*{rng.bytes(size) for size in rng.integers(0, 40, 200_000)}]
    known = {word: index for index, word in enumerate(words[:120_000], 1)}
    layer = StringLookup(vocabulary=words[:120_000])
    assert layer(words).tolist() == [known.get(word, 0) for word in words]
    copy = StringLookup.from_config(json.loads(json.dumps(layer.get_config())))
    assert_same(copy(core.Strings.of(words)), layer(words))


def test_tokens_that_differ_only_in_size_or_in_one_byte_are_apart():
    words = [bytes(size) for size in range(50)]
    words += [bytes(before) + b"a" + bytes(after) for before in range(40) for after in range(40)]
    found = StringLookup(vocabulary=words)([*words, bytes(50)])
    assert found.tolist() == [*range(1, len(words) + 1), 0]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: StringLookup()(["a"]), "has not been adapted"),
        (lambda: StringLookup(max_token=3), "Did you mean 'max_tokens'"),
        (lambda: StringLookup(vocabulary=["a"]).adapt(["b"]), "was given the values"),
        (lambda: StringLookup(vocabulary=["a", "b", "a"]), r"more than once: \[b'a'\]"),
        (
            lambda: StringLookup(vocabulary=["a", ""], mask_token=""),
            "special token '' is at position 1",
        ),
        (lambda: StringLookup(vocabulary=[]), "is empty"),
        (lambda: StringLookup(vocabulary={"a"}), "needs an order"),
        (lambda: StringLookup(2, vocabulary=["a", "b"]), "3 tokens.* max_tokens is 2"),
        (lambda: StringLookup(vocabulary=["a"], output_mode="tf_idf"), "idf_weights"),
        (lambda: StringLookup(vocabulary=["a"])([3]), r"values\[0\]: it is 3, and not a string"),
        (lambda: StringLookup(vocabulary=["a"])(["a", None]), r"values\[1\]: it is None"),
        (lambda: IntegerLookup(vocabulary=[1])(["1"]), "it is a string, and not a number"),
        (lambda: IntegerLookup(salt=1), "needs oov_method='farmhash'"),
        (lambda: StringLookup(None, 0, vocabulary=["a"])([["a", "é"], []]), r"is 0: \['é'\]"),
        (lambda: IntegerLookup(None, 0, vocabulary=[1])(5), r"is 0: \[5\]"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(core.FeedlineError, match=message):
        misuse()
