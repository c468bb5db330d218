"""Every container gives what a flat list of the same values does, which ops_test checks."""

import sys

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

from feedline import core
from feedline.hashing import fingerprint64
from feedline.tools.testing import assert_same, python
from feedline.tools.testing.oracle import tf

WORDS = ["", "a", "in\0side", "é", "世界", "😀 and well over twelve bytes", "x" * 300, "ÿ"] * 3
ENCODED = [word.encode() for word in WORDS]
TEXT = np.dtypes.StringDType()

STRINGS = {
    "tuple": lambda: tuple(WORDS),
    "Strings": lambda: core.Strings.of(["cut", *WORDS])[1:],
    "NumPy scalars": lambda: list(np.array(WORDS)),
    "S": lambda: np.array(ENCODED),
    "U": lambda: np.array(WORDS),
    "big-endian U": lambda: np.array(WORDS, ">U300"),
    "object": lambda: np.array(WORDS, object),
    "StringDType": lambda: np.array(WORDS, TEXT),
    "unaligned": lambda: np.array([(1, word) for word in WORDS], "i1,U300")["f1"],
    **{
        f"Arrow {kind}": lambda kind=kind: pa.array(["cut", *WORDS, None], kind)[1:-1]
        for kind in (
            pa.string(),
            pa.large_string(),
            pa.binary(),
            pa.large_binary(),
            pa.string_view(),
        )
    },
    "Arrow chunks": lambda: pa.chunked_array([WORDS[:5], [], WORDS[5:]]),
    "Arrow dictionary": lambda: pa.array([None, *WORDS]).dictionary_encode("encode")[1:],
    **{
        f"pandas {kind}": lambda kind=kind: pd.Series(WORDS, dtype=kind)
        for kind in (object, "string[python]", "string[pyarrow]", "category")
    },
    "pandas index": lambda: pd.Index(WORDS),
    "Polars": lambda: pl.concat([pl.Series(WORDS[:7]), pl.Series(WORDS[7:])], rechunk=False),
    "Polars categories": lambda: pl.Series(WORDS, dtype=pl.Categorical),
    "Polars objects": lambda: pl.Series(WORDS, dtype=pl.Object),
    "TensorFlow": lambda: tf.constant(WORDS),
}


@pytest.mark.parametrize("name", STRINGS)
def test_strings(name):
    assert_same(fingerprint64(STRINGS[name]()), fingerprint64(ENCODED))


@pytest.mark.parametrize("dtype", ["S", "U", object, TEXT, np.int64, np.int16, np.float32])
def test_any_shape_and_strides(dtype):
    array = np.arange(24).astype(str if dtype is object else dtype).astype(dtype).reshape(2, 3, 4)
    expected = fingerprint64([str(n) for n in range(24)]).reshape(2, 3, 4)
    views = [
        lambda a: a,
        np.transpose,
        lambda a: a[:, ::-2, 1:],
        lambda a: a[1, 1, ::-1],
        lambda a: a[:0],
        lambda a: a[1, 2, 3],
        lambda a: np.broadcast_to(a[0, 0, :1], 5),
        np.ndarray.tolist,
    ]
    for view in views:
        assert_same(fingerprint64(view(array)), np.asarray(view(expected), np.uint64))


def test_only_fixed_width_numpy_strings_lose_trailing_nuls():
    kept, dropped = fingerprint64([b"a\0", b"a"])
    for values in (
        "a\0",
        bytearray(b"a\0"),
        pa.scalar("a\0"),
        ["a\0"],
        np.array(["a\0"], TEXT),
        pa.array([b"a\0"], pa.binary(2)),
        tf.constant("a\0"),
    ):
        assert fingerprint64(values) == kept
    assert fingerprint64(np.array(["a\0"])) == fingerprint64(np.array([b"a\0"])) == dropped


@pytest.mark.parametrize(
    "make",
    [
        np.array,
        np.ndarray.tolist,
        lambda a: a.astype(object),
        pa.array,
        pd.Series,
        pd.array,
        pl.Series,
        tf.constant,
        torch.tensor,
    ],
)
@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "u4", "i8", "u8", "?", "f4", "f8"])
def test_numbers_hash_as_their_text(make, dtype):
    if dtype == "?":
        values, text = [True, False], ["true", "false"]
    elif dtype[0] == "f":
        values, text = [-0.5, 2.75, -3.5, 2.0**40], ["0", "2", "-3", str(2**40)]
    else:
        values = [np.iinfo(dtype).min, 7, np.iinfo(dtype).max]
        text = [str(value) for value in values]
    assert_same(fingerprint64(make(np.array(values, dtype))), fingerprint64(text))


def test_a_float64_scalar_is_not_rounded_as_a_python_float_is():
    assert fingerprint64(np.float64(2**24 + 1)) == fingerprint64(2**24 + 1)
    assert fingerprint64(2.0**24 + 1) == fingerprint64(2**24)


def test_arrows_rarer_layouts():
    cases = [
        (pa.array([b"xx", b"ab", b"cd", b"yy"], pa.binary(2))[1:3], ["ab", "cd"]),
        (pa.array(["", ""]), ["", ""]),
        (pa.array([b"0123456789abcdef"], pa.uuid()), ["0123456789abcdef"]),
        (pa.record_batch({"a": ["x", "y"], "b": [1, 2]})[1:], [["y", "2"]]),
        (pa.array([], pa.string()), []),
        (pa.chunked_array([], pa.string()), []),
    ]
    for values, expected in cases:
        assert_same(fingerprint64(values), fingerprint64(expected))


def test_other_tensors_and_tables():
    expected = fingerprint64([["1", "2"]])
    tensors = [
        jnp.array([[1, 2]]),
        jnp.array([[1, 2]], jnp.bfloat16),
        torch.tensor([[1, 2]], dtype=torch.bfloat16, requires_grad=True),
    ]
    tables = [make({"a": [1], "b": ["2"]}) for make in (pd.DataFrame, pl.DataFrame, pa.table)]
    for values in [*tensors, *tables, pa.array([[0, 0], [1, 2]], pa.list_(pa.int8(), 2))[1:]]:
        assert_same(fingerprint64(values), expected)


ROWS = [["a", "b"], [], ["c"]]


@pytest.mark.parametrize(
    "make",
    [
        list,
        tf.ragged.constant,
        pl.Series,
        pd.Series,
        lambda rows: pa.array([["x"], *rows])[1:],
        lambda rows: pa.chunked_array([rows[:1], rows[1:]]),
        lambda _: core.Ragged(["a", "b", "c"], [0, 2, 2, 3]),
    ],
)
def test_ragged_rows(make):
    assert_same(
        fingerprint64(make(ROWS)), core.Ragged(fingerprint64(["a", "b", "c"]), [0, 2, 2, 3])
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ["a", None], r"\[1\]: it is None"),
        (lambda: [["a", "b"], ["c", 1]], r"\[1, 1\]: it is the number 1 among strings"),
        (lambda: [1, 2, "3"], r"\[2\]: it is the string '3' among numbers"),
        (lambda: [1, True], r"\[1\]: it is the bool"),
        (lambda: [["a"], "b"], r"\[1\]: it is 'b' among lists"),
        (lambda: ["a", {}], r"\[1\]: it is a dict"),
        (lambda: ["a", float("nan")], r"\[1\]: it is NaN"),
        (lambda: np.array([[1, 2], [np.nan, 3]]).T, r"\[0, 1\]: it is NaN"),
        (lambda: [1.0, np.inf], r"\[1\]: it is inf"),
        (lambda: [1, 2**64], r"\[1\]: it is 18446744073709551616"),
        (lambda: ["a", "\ud800"], r"\[1\]: it holds a lone surrogate"),
        (lambda: np.array(["a", "\udfff"]), r"\[1\]: it holds a lone surrogate"),
        (
            lambda: np.array(["a", None], np.dtypes.StringDType(na_object=None)),
            r"\[1\]: it is None",
        ),
        (lambda: np.ma.array([1, 2], mask=[0, 1]), r"\[1\]: it is masked"),
        (lambda: core.Ragged(["a", "b", None], [0, 1, 3]), r"\[1, 1\]: it is None"),
        (lambda: pa.array([None] * 9 + ["a", None])[9:], r"\[1\]: it is null"),
        (lambda: pa.chunked_array([["a", "b"], ["c", None]]), r"\[3\]: it is null"),
        (lambda: pa.array(["a", "a", None]).dictionary_encode("encode"), r"\[2\]: it is null"),
        (lambda: pa.array([["a"], ["b", None]]), r"\[1, 1\]: it is null"),
        (lambda: pl.Series([1, None]), r"\[1\]: it is null"),
        (lambda: pd.Series(["a", None]), r"\[1\]: it is (null|None|NaN)"),
        (lambda: pd.Series([1, None], dtype="Int64"), r"\[1\]: it is null"),
        (lambda: pd.Series(["a", None], dtype="category"), r"\[1\]: it is null"),
        (lambda: pd.DataFrame({"a": [1, 2], "b": [np.nan, 1]}), r"\[0, 1\]: it is NaN"),
    ],
)
def test_a_bad_value_is_named_with_its_position(make, message):
    with pytest.raises(core.ArgumentError, match=f"Cannot hash values{message}"):
        fingerprint64(make())


@pytest.mark.parametrize(
    "values", [np.array([1j]), np.array([1], "M8[s]"), pa.array([1], pa.date32()), {"a"}]
)
def test_other_types_are_refused(values):
    with pytest.raises(TypeError, match="be hashed|Cannot hash"):
        fingerprint64(values)


def test_nothing_is_copied_or_kept():
    before = pa.total_allocated_bytes()
    chunks = pa.chunked_array([WORDS * 100] * 2)
    fingerprint64(chunks), fingerprint64(chunks.chunk(0))
    del chunks
    assert pa.total_allocated_bytes() == before
    word = "é" * 999 + str(before)
    size = sys.getsizeof(word)
    fingerprint64([word])
    assert sys.getsizeof(word) == size


def test_polars_and_pandas_need_no_pyarrow():
    code = """
        import sys
        sys.modules["pyarrow"] = None
        import pandas, polars
        from feedline.hashing import fingerprint64
        print(*{int(fingerprint64(make(["a"]))[0]) for make in (list, pandas.Series, polars.Series)})
        assert fingerprint64(polars.Series([["a"], ["b"]])).shape == (2, None)
        assert fingerprint64(polars.Series([2.0**24 + 1])) == fingerprint64(2**24 + 1)
        lists = [[[1], []], [], [[2]]]
        assert fingerprint64(polars.Series(lists)).to_list() == fingerprint64(lists).to_list()
        assert fingerprint64(polars.Series(lists)[:0]).shape == (0, None, None)
        struct = polars.Series([{"a": 2**60 + 1, "b": 1.0}])
        assert (fingerprint64(struct) == fingerprint64([[2**60 + 1, 1]])).all()
        from feedline.hashing import tables
        try:
            tables.as_numbers(polars.Series([1, None]))
        except ValueError as error:
            print("values[1]: it is null" in str(error))
    """
    assert python(code).split() == [str(fingerprint64("a")), "True"]


@pytest.mark.parametrize("values", [pl.LazyFrame({"a": [1]}), pl.Series([1], dtype=pl.Int128)])
def test_what_polars_has_and_arrow_lacks_is_refused(values):
    with pytest.raises(core.ArgumentTypeError):
        fingerprint64(values)
