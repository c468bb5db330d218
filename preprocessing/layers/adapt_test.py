"""Every kind of data adapts as an array does, which the other tests hold against Keras."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

from feedline import core, preprocessing
from feedline.core import batches
from feedline.pipeline import Loader, Map, Mixture, Process, materialize
from feedline.preprocessing import (
    Discretization,
    FeatureSpace,
    IntegerLookup,
    Normalization,
    StringLookup,
    TextVectorization,
)
from feedline.preprocessing.layers import _discretization
from feedline.tools.testing import Numbers, assert_same, tables

DATA = tables.wide(3000)


def as_source(columns):
    return materialize(Numbers(len(DATA["city"])), lambda batch: batches.take(columns, batch["id"]))


def new_space(data=None, **options):
    space = tables.every_feature(FeatureSpace, preprocessing)
    if data is not None:
        space.adapt(data, **options)
    return space


FORMS = {
    "Source": as_source,
    "Loader": lambda d: Loader(as_source(d), 7, shuffle=True, epochs=3, remainder="drop"),
    "one process's Loader": lambda d: Loader(as_source(d), 10, process=Process(1, 3)),
    "padded batches": lambda d: iter(Loader(as_source(d), 64, remainder="pad")),
    "pairs": lambda d: ((batch, None) for batch in batches.split(d, [1000, 0, 2000])),
    "list of batches": lambda d: batches.split(d, [1000, 2000]),
    "one pair": lambda d: (d, 1),
    "list of pairs of tables": lambda d: [(pd.DataFrame(d), 1)],
    "pandas": pd.DataFrame,
    "Polars": lambda d: pl.DataFrame({name: column.tolist() for name, column in d.items()}),
    "Arrow": pa.table,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_feature_space_learns_the_same_from_any_form(form):
    assert new_space(FORMS[form](DATA)).get_config() == new_space(DATA).get_config()


CONTAINERS = {
    "list": np.ndarray.tolist,
    "pandas": pd.Series,
    "categories": lambda v: pd.Series(pd.Categorical(v, [*{*v.tolist()}, v[1] * 99 + v[2] * 7])),
    "Polars": lambda v: pl.Series(v.tolist()),
    "Arrow chunks": lambda v: pa.chunked_array([v[:9], v[9:]]),
    "Arrow dictionary": lambda v: pa.array(v).dictionary_encode(),
}
LAYERS = {
    "city": lambda: StringLookup(num_oov_indices=2),
    "code": lambda: IntegerLookup(num_oov_indices=2),
    "note": lambda: TextVectorization(ngrams=2, output_mode="tf_idf"),
    "amount": lambda: Discretization(num_bins=7),
    "size": lambda: Normalization(axis=None),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("key", LAYERS)
def test_each_layer_takes_any_container(container, key):
    values, ours, plain = CONTAINERS[container](DATA[key]), LAYERS[key](), LAYERS[key]()
    ours.adapt(values)
    plain.adapt(as_source(DATA), key=key)
    assert ours.get_config() == plain.get_config()
    assert_same(ours(values), plain(DATA[key]))


def test_strings_in_one_buffer():
    strings = {k: core.Strings.of(v) if v.dtype == object else v for k, v in DATA.items()}
    assert_same(new_space(strings)(strings), new_space(DATA)(DATA))


class Counting(core.IndexableSource):
    fingerprint, recipe = "counting", ()

    def __init__(self):
        self.rows = 0

    def __len__(self):
        return len(DATA["city"])

    def read(self, indices):
        self.rows += len(indices)
        return batches.take(DATA, np.asarray(indices, int))


def test_one_pass_serves_all_features_and_later_runs(cache_dir):
    first, second = Counting(), Counting()
    assert new_space(first).get_config() == new_space(second).get_config()
    assert (first.rows - second.rows, second.rows <= 256) == (len(first), True)


def test_the_cached_counts_serve_any_max_tokens_but_no_other_tokens(cache_dir):
    source = Counting()
    for options, passes in [({}, 1), ({"max_tokens": 4}, 1), ({"standardize": None}, 2)]:
        TextVectorization(**options).adapt(source, key="note")
        assert source.rows // len(source) == passes


def test_a_function_is_run_again_unless_it_has_a_version(cache_dir):
    def doubled(batch, _):
        return batch["code"] * 2

    source, layer = Counting(), IntegerLookup()
    for version, passes in [(None, 1), (None, 2), (1, 3), (1, 3)]:
        layer.adapt(Loader(source, 8, transform=doubled), version=version)
        assert source.rows // len(source) == passes
    assert 34 in layer.get_vocabulary()


def test_workers():
    assert new_space(as_source(DATA), workers=2).get_config() == new_space(DATA).get_config()


def test_steps_take_the_first_batches_and_leave_the_loader():
    loader, layer = Loader(Numbers(100), 2, epochs=None), IntegerLookup()
    layer.adapt(loader, steps=2)
    assert (layer.get_vocabulary(False), loader.step) == ([3, 2, 1, 0], 0)


@pytest.mark.parametrize("streamed", [False, True])
def test_bins_of_more_values_than_are_kept(monkeypatch, streamed):
    monkeypatch.setattr(_discretization, "_VALUES_KEPT", 1000)
    source = Map(Numbers(200_000), lambda batch: np.sqrt(batch["id"] * 7919 % 200_000))
    layer = Discretization(num_bins=10)
    layer.adapt(iter(Loader(source, 500)) if streamed else source)
    np.testing.assert_allclose(
        np.square(layer.bin_boundaries) / 200_000, np.arange(1, 10) / 10, atol=0.01
    )


@pytest.mark.parametrize("workers", [0, 1])
def test_as_a_transform_it_keeps_the_other_columns(workers):
    space = FeatureSpace({"city": "string_categorical", "size": "float_normalized"})
    source = as_source({name: DATA[name] for name in ("city", "size", "code")})
    loader = Loader(source, 1000, transform=space, workers=workers)
    space.adapt(loader)
    assert_same(batches.concatenate([*loader]), {"features": space(DATA), "code": DATA["code"]})
    pairs = Loader(Map(source, lambda batch: (batch, 1 * batch.pop("code"))), 5, transform=space)
    assert_same(pairs.batch_at(0), (space(DATA)[:5], DATA["code"][:5]))


def test_one_row_gives_a_row_of_the_batch():
    space = new_space(DATA)
    row = {name: column.tolist()[3] for name, column in DATA.items()}
    assert_same(space(row), batches.take(space(DATA), 3))


def test_saving_keeps_any_token_and_can_be_adapted_again(tmp_path):
    tokens = [b"", b"line\nbreak", b"\xff\xfe", b"nul\0", "é".encode()]
    space = FeatureSpace({"a": "string_categorical"})
    space.adapt({"a": tokens})
    space.save(tmp_path / "space.keras")
    for copy in (FeatureSpace.load(tmp_path / "space.keras"), pickle.loads(pickle.dumps(space))):
        assert_same(copy({"a": tokens}), space({"a": tokens}))
        assert not copy({"a": tokens})[:, 0].any()
        copy.adapt({"a": ["new"]})
        assert copy.preprocessors["a"].get_vocabulary() == ["[UNK]", "new"]


def test_numpy_scalars_and_the_name_are_saved(tmp_path):
    four, text = (
        np.int64(4),
        TextVectorization(ngrams=np.int64(2), vocabulary=["a"], output_mode="count"),
    )
    features = {np.str_("a"): "string_hashed", "b": FeatureSpace.feature("string", text, "float")}
    space = FeatureSpace(
        features, "dict", [FeatureSpace.cross(("a", "a"), four)], four, four, four, "mine"
    )
    space.save(tmp_path / "space.keras")
    assert FeatureSpace.load(tmp_path / "space.keras", "mine").get_config() == space.get_config()


def test_a_failed_adapt_changes_nothing():
    space = new_space(DATA)
    before, other = space.get_config(), tables.wide(10, seed=9)
    space.features["other_size"] = space.features.pop("other_size")  # So that it is fitted last.
    with pytest.raises(core.DataError, match="NaN"):
        space.adapt(other | {"other_size": np.full(10, np.nan)})
    assert space.get_config() == before


GAPS = {"id": [2.0**24 + 1, np.nan, 7.0, 7.0], "x": [1.0, 3.0, np.nan, 8.0]}


def with_gaps(**options):
    features = {
        "id": FeatureSpace.integer_categorical(output_mode="int"),
        "hash": FeatureSpace.integer_hashed(2**40, "int"),
        "text": FeatureSpace.string_hashed(2**40, "int"),
        "x": "float_normalized",
        "bin": FeatureSpace.float_discretized(2),
        "log": "float_log1p",
    }
    return FeatureSpace(features, "dict", [("id", "hash")], **options)


def columns_of(ids, numbers):
    return (
        dict.fromkeys(["id", "hash"], ids)
        | {"text": np.asarray(ids)}
        | dict.fromkeys(["x", "bin", "log"], numbers)
    )


@pytest.mark.parametrize("make", [list, np.array, pd.Series, pl.Series, pa.array])
def test_a_fill_gives_what_a_table_without_gaps_does(make, tmp_path):
    whole, gaps = (
        columns_of([2**24 + 1, 0, 7, 7], [1, 3, 0, 8]),
        columns_of(*map(make, GAPS.values())),
    )
    if make is list:  # Python's floats would be hashed as float32.
        gaps["hash"] = [2**24 + 1, np.nan, 7, 7]
    ours, plain = with_gaps(fill=0), with_gaps()
    ours.adapt(gaps)
    plain.adapt(whole)
    ours.save(tmp_path / "filled.keras")
    plain.save(tmp_path / "plain.keras")
    loaded = (
        FeatureSpace.load(tmp_path / "filled.keras"),
        FeatureSpace.load(tmp_path / "plain.keras", fill=0),
    )
    for space in (ours, *loaded):
        assert_same(space(gaps), plain(whole))
    arrays = columns_of(*map(np.array, GAPS.values()))
    for row in range(4):
        assert_same(ours(batches.take(arrays, row)), batches.take(plain(whole), row))


def test_ids_are_read_as_their_layer_reads_them():
    space = FeatureSpace({"a": FeatureSpace.integer_hashed(2**40, "int")}, "dict")
    table = pd.DataFrame({"id": [2**60 + 1], "x": [1.0]})
    assert_same(space({"a": table}), space({"a": [[2**60 + 1, 1]]}))
    space = FeatureSpace({"a": FeatureSpace.string_hashed(2**40, "int")}, "dict", fill=2)
    assert_same(space({"a": pd.Series([1, np.nan])}), space({"a": [1, 2]}))
    assert_same(
        space({"a": sparse.csr_array([[1, np.nan]])}), space({"a": sparse.csr_array([[1, 2]])})
    )


def test_each_fill_has_its_own_scan(cache_dir):
    source = materialize(Numbers(4), lambda batch: {"x": np.array(GAPS["x"])[batch["id"]]})
    for fill, mean in [(0, 3), (4, 4)]:
        space = FeatureSpace({"x": "float_normalized"}, fill={"x": fill})
        space.adapt(source, version=1)
        assert space.preprocessors["x"].mean == mean


@pytest.mark.filterwarnings("ignore:.*in log1p")
@pytest.mark.parametrize(
    "kind",
    [
        "float",
        "float_rescaled",
        "float_normalized",
        "float_discretized",
        "float_log1p",
        "integer_categorical",
        "integer_hashed",
    ],
)
def test_nan_without_a_fill_is_an_error(kind):
    space, values = FeatureSpace({"a": kind}), np.arange(1000.0)
    space.adapt({"a": values})
    values[5] = np.nan
    with pytest.raises(core.DataError, match="(?s)NaN.*fill=.*'a'"):
        space({"a": values})
    if hasattr(space.preprocessors["a"], "adapt"):
        with pytest.raises(core.DataError, match="(?s)NaN.*fill=.*'a'"):
            space.adapt({"a": values})


@pytest.mark.filterwarnings("ignore:.*in log1p")
def test_what_a_fill_cannot_mend():
    own = FeatureSpace({"a": FeatureSpace.feature("float32", np.nan_to_num, "float")})
    assert own({"a": [np.nan]}).tolist() == [[0]]
    with pytest.raises(core.DataError, match="log1p gave NaN or an infinity"):
        FeatureSpace({"a": "float_log1p"}, fill=0)({"a": [-1]})
    with pytest.raises(core.DataError, match="too large for floats"):
        FeatureSpace({"a": "integer_hashed"}, fill=0)({"a": [2**53 + 1, np.nan]})
    with pytest.raises(core.ArgumentTypeError, match="Did you mean 'age'"):
        FeatureSpace({"age": "float"}, fill={"Age": 0})
    with pytest.raises(core.ArgumentTypeError, match="must be a number"):
        FeatureSpace({"age": "float"}, fill="0")


def test_a_function_cannot_be_saved(tmp_path):
    space = FeatureSpace({"a": FeatureSpace.feature("float32", np.log2, "float")})
    with pytest.raises(core.ArgumentError, match="'a' cannot be saved.*log2"):
        space.save(tmp_path / "space.keras")
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: StringLookup().adapt(as_source(DATA)), "Choose one with key="),
        (lambda: StringLookup().adapt(as_source(DATA), key="citty"), "Did you mean 'city'"),
        (lambda: StringLookup().adapt(as_source(DATA), key="code"), "(?s)not a string.*'code'"),
        (lambda: StringLookup().adapt(Numbers(0)), "no rows"),
        (lambda: StringLookup().adapt([]), "no rows"),
        (lambda: StringLookup().adapt(Numbers(3), steps=1), "steps counts batches"),
        (
            lambda: IntegerLookup().adapt(Loader(Numbers(8), 2, process=Process(1, 2)), steps=1),
            "each of the 2 processes would learn other values",
        ),
        (lambda: IntegerLookup().adapt(Numbers(3), thread=1), "Did you mean 'threads'"),
    ],
)
def test_misuse_is_named(misuse, message):
    with pytest.raises(core.FeedlineError, match=message):
        misuse()


def test_a_mixture_is_adapted_to_by_its_weights_or_not_at_all():
    parts = {
        name: Map(Numbers(10), lambda b, x=x: 0 * b["id"] + x) for name, x in (("a", 0), ("b", 1))
    }
    loader, layer = (
        Loader(Mixture(parts, {"a": 9, "b": 1}), 10, epochs=None),
        preprocessing.Normalization(None),
    )
    for data in (loader, loader.source):
        with pytest.raises(core.ArgumentError, match="would ignore the weights"):
            layer.adapt(data)
    layer.adapt(loader, steps=10)
    assert layer.mean == pytest.approx(0.1)
