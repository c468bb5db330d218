"""The steps on labels, shapes and text, against TensorFlow's ops and SentencePiece."""

import io

import numpy as np
import pytest
import sentencepiece

from feedline import core
from feedline.core import batches
from feedline.preprocessing import preprocess
from feedline.tools.testing import assert_same
from feedline.tools.testing.oracle import tf

LISTS = core.Ragged(np.int64([4, 1, 1, 0, 3]), [0, 3, 3, 5])
TEXTS = core.object_array(["Äb CD".encode(), b"", b"the Cat sat on the mat\0"])
GRIDS = np.arange(18, dtype=np.float32).reshape(3, 2, 3, 1) / 7
WORDS = core.Ragged(core.object_array([b"A cat", b"THE mat", b"sat"]), [0, 2, 2, 3])


def multi_hot(labels, on, off):
    counts = tf.scatter_nd(labels[:, None], tf.ones(len(labels)), [5])
    return tf.minimum(counts, 1) * (on - off) + off


def template(*pieces):
    return tf.strings.join(
        [
            x if x.dtype == tf.string else tf.strings.format("{}", x, summarize=-1)
            for x in map(tf.constant, pieces)
        ]
    )


@pytest.mark.parametrize(
    ("step", "leaf", "expected"),
    [
        (
            "onehot(5, 'x', on=0.9, off=0.01)",
            np.int32([0, 4, -1, 5]),
            lambda x: tf.one_hot(x, 5, 0.9, 0.01),
        ),
        ("onehot(5, 'x', on=0.9, off=0.01)", LISTS, lambda x: multi_hot(x, 0.9, 0.01)),
        ("onehot(5, 'x')", np.int64([[1, 1], [0, 2]]), lambda x: multi_hot(x, 1, 0)),
        ("onehot(5, 'x', multi=False)", LISTS, lambda x: tf.one_hot(x, 5)),
        ("value_range(0, 2, 1, 9, key='x')", LISTS, lambda x: (tf.cast(x, tf.float32) - 1) / 8 * 2),
        ("value_range(0, 2, 1, 9, key='x')", GRIDS[:, 0, 0, 0], lambda x: (x - 1) / 8 * 2),
        ("concat(['x', 'x'])", LISTS, lambda x: tf.concat([x, x], -1)),
        ("concat(['x', 'x'], axis=1)", GRIDS, lambda x: tf.concat([x, x], 1)),
        ("reshape((3, -1), key='x')", GRIDS, lambda x: tf.reshape(x, (3, -1))),
        ("reshape((-1, 1), key='x')", LISTS, lambda x: x[:, None]),
        ("reshape([1], key='x')", TEXTS, lambda x: x[None]),
        ("squeeze_last_dim(key='x')", GRIDS, lambda x: tf.squeeze(x, -1)),
        ("squeeze_last_dim(key='x')", TEXTS[:, None], lambda x: tf.squeeze(x, -1)),
        (
            "pad_to_shape([4], -1, 'before', key='x')",
            LISTS,
            lambda x: tf.pad(x, [(4 - len(x), 0)], constant_values=-1),
        ),
        (
            "pad_to_shape([2], '', key='x')",
            WORDS,
            lambda x: tf.pad(x, [(0, 2 - len(x))], constant_values=""),
        ),
        ("pad_to_shape([2], key='x')", WORDS, lambda x: tf.pad(x, [(0, 2 - len(x))])),
        (
            "pad_to_shape((4, 3, 1), key='x')",
            core.Ragged(GRIDS[0], [0, 2, 2]),
            lambda x: tf.pad(x, [(0, 4 - len(x)), (0, 0), (0, 0)]),
        ),
        ("setdefault('x', 7)", LISTS, lambda x: x if len(x) else tf.constant([7], tf.int64)),
        ("setdefault('x', 'none')", WORDS, lambda x: x if len(x) else tf.constant(["none"])),
        ("drop('x')|setdefault('x', [1.5])", TEXTS, lambda x: tf.constant([1.5])),
        ("drop('x')|setdefault('x', 3)", TEXTS, lambda x: tf.constant(3)),
        ("lower(key='x')", TEXTS, tf.strings.lower),
        ("lower(key='x')", WORDS, tf.strings.lower),
        *(
            ("strfmt('a {x} {{b}}', 'x')", leaf, lambda x: template("a ", x, " {b}"))
            for leaf in (
                TEXTS,
                WORDS,
                LISTS,
                GRIDS,
                np.float32([1e-7, 2, 1234567.8]),
                np.array([0.1, 1 / 3, -np.inf]),
                np.array([True, False]),
            )
        ),
    ],
)
def test_a_step_gives_what_tensorflow_does_on_each_example(step, leaf, expected):
    found = preprocess(step)({"x": leaf})["x"]
    rows = [tf.constant(row, tf.string if leaf.dtype == object else leaf.dtype) for row in leaf]
    assert_same(list(found), [expected(row).numpy() for row in rows])


def test_a_ragged_leaf_stays_ragged_where_its_lengths_happen_to_agree():
    for step in ("concat(['x', 'x'])", "setdefault('x', 1)", "choice(1, 'x', fewer_ok=True)"):
        assert isinstance(preprocess(step)({"x": LISTS[[0]]}, seed=0)["x"], core.Ragged)


@pytest.mark.parametrize(
    ("step", "leaf", "message"),
    [
        ("pad_to_shape((2, 1, 1), -1, key='x')", np.ones((1, 1, 1, 1), np.uint16), "does not fit"),
        ("pad_to_shape((2, 1, 1), 0.5, key='x')", np.ones((1, 1, 1, 1), np.int32), "does not fit"),
        ("pad_to_shape([2], -1, key='x')", np.ones((1, 1), np.uint8), "does not fit"),
        ("pad_to_shape([3], 1, key='x')", WORDS, "does not fit"),
        ("setdefault('x', 0.5)", LISTS, "does not fit"),
        ("setdefault('x', 'none')", LISTS, "does not fit"),
        ("strfmt('{x}')", {"y": np.ones(1)}, "'x' is a dict"),
        ("onehot(3, 'x')", {"y": np.ones(1)}, "'x' is a dict"),
    ],
)
def test_what_does_not_fit_is_refused(step, leaf, message):
    with pytest.raises(core.FeedlineError, match=message):
        preprocess(step)({"x": leaf})


def test_lists_and_arrays_of_rows_are_leaves():
    steps = preprocess("setdefault('x', 7)|concat(['x', 'x'])|choice_no_replacement('x')")
    for rows in (list(LISTS), core.object_array(list(LISTS))):
        found = steps({"x": rows, "_id": TEXTS}, seed=0)
        assert_same(found, steps({"x": LISTS, "_id": TEXTS}, seed=0))


def test_keys_are_moved():
    batch = {"a": {"b": LISTS, "c": {"d": TEXTS}}, "captions": {"text": WORDS}, "e": GRIDS}
    steps = "coco_captions|copy('a', 'f')|flatten(['a'])|drop('e', 'z')|keep('a/c/d', 'captions', 'f', 'e')"
    assert_same(preprocess(steps)(batch), {"a/c/d": TEXTS, "captions": WORDS, "f": batch["a"]})
    assert [*batch] == ["a", "captions", "e"]


def test_lookup(tmp_path):
    names = ["sat", "A cat"]
    (tmp_path / "lines").write_text("sat\r\nA cat\r\n\r\n\r\n", "utf-8-sig")
    (tmp_path / "pairs").write_text("sat;7\nA cat;-5\n\n")
    np.savez(tmp_path / "a.npz", fnames=names)
    for name, options, numbers in (
        ("lines", "", np.arange(2)),
        ("a.npz", "", np.arange(2)),
        ("pairs", "sep=';',", [7, -5]),
    ):
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(names, numbers), -1)
        found = preprocess(f"lookup('{tmp_path / name}', {options} key='x')")({"x": WORDS})["x"]
        assert_same(
            found, core.Ragged(table.lookup(tf.constant(WORDS.values)).numpy(), WORDS.row_splits)
        )
    with pytest.raises(core.DataError, match="lines, line 1"):
        preprocess(f"lookup('{tmp_path}/lines', sep=';')")


@pytest.fixture
def tokenizer(tmp_path, monkeypatch):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the cat sat on the mat", "a dog and a cat"] * 9),
        model_writer=model,
        vocab_size=30,
        hard_vocab_limit=False,
        pad_id=3,
        minloglevel=2,
    )
    (tmp_path / "c4_en.model").write_bytes(model.getvalue())
    monkeypatch.setenv("FEEDLINE_TOKENIZERS", str(tmp_path))
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())


def test_tokenize(tokenizer):
    short, long = (tokenizer.encode(text) for text in ("cat", "the cat sat on the mat"))
    batch = {"text": core.object_array([b"CAT", b"The cat sat on the mat"])}

    def tokens(options):
        found = preprocess(f"tokenize(5, inkey='text', {options})")(batch, seed=0)["labels"]
        assert found.dtype == np.int32
        return found.tolist()

    assert tokens("eos='none'") == [[*short, 3, 3, 3, 3][:5], long[:5]]
    assert tokens("eos='yes', pad_value=-1") == [[*short, 2, -1, -1, -1][:5], long[:5]]
    assert tokens("eos='sticky', add_bos=True")[1] == [1, *long[:3], 2]
    assert tokens("eos='none', lower=False")[0][:2] == tokenizer.encode("CAT")


def test_tokenize_takes_one_of_several_texts_or_all(tokenizer):
    every = preprocess("tokenize(9, 'yes', key='x', sample_if_multi=False)")({"x": WORDS})["x"]
    assert every.row_lengths().tolist() == [2, 0, 1]
    found = preprocess("tokenize(9, 'yes', key='x')")(
        {"x": batches.concatenate([WORDS] * 40)}, seed=0
    )["x"]
    assert {*map(bytes, found[::3])} == {*map(bytes, every[0])}
    assert found[1].tolist() == [2] + [3] * 8


def test_a_named_model_is_not_downloaded():
    with pytest.raises(FileNotFoundError, match="gs://t5-data.*FEEDLINE_TOKENIZERS"):
        preprocess("tokenize(9, 'yes', key='x')")
