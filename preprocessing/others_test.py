"""The steps on labels, numbers, shapes and text, against TensorFlow's ops and SentencePiece."""

import io
import json
import pickle

import numpy as np
import pytest
import sentencepiece

from feedline import core, preprocessing
from feedline.core import batches
from feedline.pipeline import Loader, Map, statistics
from feedline.preprocessing import preprocess
from feedline.tools.testing import Numbers, assert_same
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
        ("pad_to_shape([], key='x')", LISTS, "does not fit"),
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


def test_a_worker_never_uses_a_file_that_changed_after_the_step_was_made(tmp_path):
    (tmp_path / "names").write_text("a\nb\nrare")
    source = Map(Numbers(9), lambda batch: {"x": np.where(batch["id"] < 8, b"a", b"rare")})
    steps = preprocess(preprocessing.lookup(str(tmp_path / "names"), key="x"))
    (tmp_path / "names").write_text("a\nrare\nb")
    assert [*Loader(source, 1, transform=steps)][-1]["x"].tolist() == [2]
    with pytest.raises(core.FeedlineError, match="has changed since the step was made"):
        list(Loader(source, 1, transform=steps, workers=1))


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


@pytest.mark.parametrize("sample", [False, True])
def test_tokenize_takes_ragged_strings(tokenizer, sample):
    step = preprocess(f"tokenize(9, 'yes', key='x', sample_if_multi={sample})")
    strings = core.Ragged(core.Strings.of(WORDS.values), WORDS.row_splits)
    assert_same(step({"x": strings}, seed=0), step({"x": WORDS}, seed=0))


def test_reshape_keeps_the_trailing_nuls_of_strings():
    found = preprocess("reshape([1], key='x')")({"x": core.Strings.of(TEXTS)})
    assert_same(found["x"], TEXTS[:, None])


def test_a_named_model_is_not_downloaded():
    with pytest.raises(FileNotFoundError, match="gs://t5-data.*FEEDLINE_TOKENIZERS"):
        preprocess("tokenize(9, 'yes', key='x')")


ACTIONS = np.float32(np.random.default_rng(0).normal([0, 3, 5, 0], [0.01, 40, 0, 1], (300, 2, 4)))
MASK = [True, True, True, False]


def figures(low="p01", high="p99"):
    """Returns the statistics of ACTIONS as Octo writes them."""
    flat = ACTIONS.reshape(-1, 4).astype(np.float64)
    found = {name: getattr(flat, name)(axis=0) for name in ("mean", "std", "min", "max")}
    return found | dict(zip((low, high), np.quantile(flat, [0.01, 0.99], axis=0), strict=True))


def bounded(x, low, high):
    return tf.clip_by_value(2 * (x - low) / (high - low + 1e-8) - 1, -1, 1)


@pytest.mark.parametrize(
    ("name", "options", "formula"),
    [
        ("standardize", {}, lambda x, s: (x - s["mean"]) / (s["std"] + 1e-8)),
        ("standardize", {"inverse": True}, lambda x, s: x * s["std"] + s["mean"]),
        ("scale_to_bounds", {}, lambda x, s: bounded(x, s["p01"], s["p99"])),
        ("scale_to_bounds", {"quantiles": None}, lambda x, s: bounded(x, s["min"], s["max"])),
        (
            "scale_to_bounds",
            {"zero_constant": True},
            lambda x, s: tf.where(s["min"] == s["max"], 0.0, bounded(x, s["p01"], s["p99"])),
        ),
        (
            "scale_to_bounds",
            {"inverse": True},
            lambda x, s: (x + 1) * (s["p99"] - s["p01"]) / 2 + s["p01"],
        ),
    ],
)
def test_normalizations(name, options, formula):
    def result(given, leaf=ACTIONS, **more):
        steps = preprocess(getattr(preprocessing, name)(given, key="a/x", **options, **more))
        return pickle.loads(pickle.dumps(steps))({"a": {"x": leaf}})["a"]["x"]

    expected = formula(tf.constant(ACTIONS), figures()).numpy()
    masked = np.where(MASK, expected, ACTIONS)
    assert_same(result(figures()), expected)
    assert_same(result(figures("q01", "q99") | {"mask": MASK}, np.float64(ACTIONS)), masked)
    assert_same(result(figures() | {"mask": [False] * 4}, mask=MASK), masked)
    ragged = result(figures(), core.Ragged(ACTIONS, [0, 0, 300]))
    assert_same(ragged, core.Ragged(expected, [0, 0, 300]))


def test_normalizing_a_source_by_its_own_statistics_and_back():
    source = Map(
        Numbers(300), lambda b: {"x": ACTIONS[b["id"]], "one": ACTIONS[b["id"], 0, 1]}, version=1
    )
    found = statistics(source, ["x", "one"])
    for make in (preprocessing.standardize, preprocessing.scale_to_bounds):
        expected = preprocess(make(figures(), key="x"))({"x": ACTIONS})["x"]
        for given in (found["x"], json.loads(json.dumps(found["x"]))):
            steps = preprocess(make(given, key="x"))
            assert len(repr(steps)) < 80
            np.testing.assert_allclose(
                Map(source, steps).read(np.arange(300))["x"], expected, atol=2e-6
            )
    for make, options in (
        (preprocessing.standardize, {}),
        (preprocessing.scale_to_bounds, {"quantiles": None}),
    ):
        both = [
            make(found[key], key=key, inverse=back, **options)
            for key in found
            for back in (False, True)
        ]
        batch = source.read(np.arange(300))
        for key, leaf in preprocess(*both)(batch).items():
            np.testing.assert_allclose(leaf, batch[key], atol=1e-4)


def test_widening_and_presence():
    steps = preprocess("widen(3, key='x', mask_key='real')|is_present(inkey='text', outkey='has')")
    wide = tf.pad(GRIDS, [(0, 0)] * 3 + [(0, 2)]).numpy()
    real = np.broadcast_to([True, False, False], wide.shape)
    found = steps({"x": GRIDS, "text": TEXTS})
    assert_same(
        [found["x"], found["real"], found["has"]], [wide, real, np.array([True, False, True])]
    )
    splits = [0, 0, 3]
    found = steps({"x": core.Ragged(GRIDS, splits), "text": core.Ragged(TEXTS, splits)})
    assert_same(
        [found["x"], found["real"]], [core.Ragged(wide, splits), core.Ragged(real.copy(), splits)]
    )
    assert found["has"].values.tolist() == [True, False, True]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (
            "standardize({'mean': [0], 'std': [1]}, key='x')",
            "for 1 dimensions, and 'x' has a last axis of 4",
        ),
        ("standardize({'mean': [0, 0], 'std': [1, 1]}, key='one')", "'one' has single numbers"),
        ("standardize({'mean': [0, None], 'std': [1, 1]}, key='x')", "mean of dimension 1 is nan"),
        ("standardize({'mean': [0, 0], 'std': [1]}, key='x')", "one value for each dimension"),
        (
            "standardize({'mean': [0], 'std': [1]}, key='x', mask=[1, 0])",
            r"mask has the shape \(2,\)",
        ),
        ("standardize({'mean': [0], 'std': [1]}, key='x', mask=[3])", "mask must be a bool"),
        ("standardize({'mean': 0, 'std': -1}, key='x')", "cannot be negative"),
        ("standardize({'mean': 0, 'std': 1}, key='text')", "takes numbers"),
        ("standardize({'mean': 0, 'std': 1})", "key must be given"),
        ("standardize({'action': {'mean': 0}}, key='x')", "no 'mean'.*those of one leaf"),
        ("standardize([0, 1], key='x')", "Statistics or a dict"),
        (
            "scale_to_bounds({'p01': 0, 'p99': 1}, key='x', quantiles=(0.05, 0.99))",
            "no 'p05' or 'q05'",
        ),
        ("scale_to_bounds({'p01': 0, 'p99': 1}, key='x', quantiles=(1, 99))", "levels from 0 to 1"),
        ("scale_to_bounds({'p01': 2, 'p99': 1}, key='x')", "must not exceed"),
        ("widen(3, key='x')", "last axis of 4, and cannot be widened to 3"),
        ("widen(3, key='one')", "single numbers"),
        ("widen(5, key='x', mask_key='x')", "mask_key of its own"),
        ("is_present(key='x')", "takes strings"),
    ],
)
def test_mistakes_in_normalizing_and_widening_are_named(steps, message):
    with pytest.raises(core.FeedlineError, match=message):
        preprocess(steps)({"x": ACTIONS[:2], "one": np.zeros(2), "text": TEXTS[:2]})


def test_a_masked_dimension_needs_no_statistics():
    steps = preprocess(
        "standardize({'mean': [1, None], 'std': [2, None], 'mask': [1, 0]}, key='x')"
    )
    assert_same(steps({"x": np.array([[5, 5]])})["x"], np.float32([[2, 5]]))
