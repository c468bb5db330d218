"""TensorFlow reads what feedline writes, and feedline reads and parses as TensorFlow does."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline import records
from feedline.tools.testing import assert_same
from feedline.tools.testing.oracle import feature, from_tensorflow, tf

VALUES = {
    "bytes": st.binary(max_size=200),
    "float": st.floats(width=32),
    "int64": st.integers(-(2**63), 2**63 - 1),
}
DTYPES = {"bytes": tf.string, "float": tf.float32, "int64": tf.int64}
DEFAULTS = {"bytes": [b"a", b""], "float": [0.5, -1.0], "int64": [7, -7]}


def rows_of(values):
    return st.lists(st.fixed_dictionaries({}, optional=values), min_size=1, max_size=8)


def stored(row):
    return {name: feature(name.split("/")[0], values) for name, values in row.items()}


@pytest.mark.parametrize("compression", [None, "gzip", "zlib"])
def test_files_go_both_ways(tmp_path, compression):
    rng = np.random.default_rng(0)
    payloads = [rng.bytes(size) for size in [*range(40), 767, 768, 769, 300_000]]
    theirs, ours, kind = (
        str(tmp_path / "theirs"),
        str(tmp_path / "ours"),
        (compression or "").upper(),
    )
    with tf.io.TFRecordWriter(theirs, kind) as first, records.Writer(ours, compression) as second:
        for payload in payloads:
            first.write(payload)
            second.write(payload)
    assert list(records.iterate(theirs)) == payloads
    assert list(tf.data.TFRecordDataset(ours, kind).as_numpy_iterator()) == payloads


@given(
    rows_of(
        {f"{kind}/any": st.lists(values, max_size=5) for kind, values in VALUES.items()}
        | {
            f"{kind}/two": st.lists(values, min_size=2, max_size=2)
            for kind, values in VALUES.items()
        }
    )
)
def test_examples_parse_and_encode_as_in_tensorflow(rows):
    ours, theirs = {}, {}
    for kind, dtype in DTYPES.items():
        ours[f"{kind}/any"] = records.Variable(dtype)
        ours[f"{kind}/two"] = records.Fixed(dtype, (2,), DEFAULTS[kind])
        theirs[f"{kind}/any"] = tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)
        theirs[f"{kind}/two"] = tf.io.FixedLenFeature((2,), dtype, DEFAULTS[kind])
    payloads = [
        tf.train.Example(features={"feature": stored(row)}).SerializeToString() for row in rows
    ]
    expected = from_tensorflow(tf.io.parse_example(payloads, theirs))
    assert_same(records.ExampleParser(ours).parse(payloads), expected)
    encoded = [records.encode_example(row) for row in rows]
    assert_same(from_tensorflow(tf.io.parse_example(encoded, theirs)), expected)


@given(
    rows_of(
        {
            kind: st.lists(st.lists(values, max_size=3), max_size=4)
            for kind, values in VALUES.items()
        }
    )
)
def test_sequence_examples_parse_and_encode_as_in_tensorflow(rows):
    ours = {kind: records.FeatureList(records.Variable(dtype)) for kind, dtype in DTYPES.items()}
    theirs = {
        kind: tf.io.RaggedFeature(dtype, row_splits_dtype=tf.int64)
        for kind, dtype in DTYPES.items()
    }
    lists = [
        {k: {"feature": [feature(k, step) for step in steps]} for k, steps in row.items()}
        for row in rows
    ]
    payloads = [
        tf.train.SequenceExample(feature_lists={"feature_list": each}).SerializeToString()
        for each in lists
    ]
    expected = from_tensorflow(tf.io.parse_sequence_example(payloads, None, theirs)[1])
    assert_same(records.ExampleParser(ours).parse(payloads), expected)
    encoded = [records.encode_sequence_example({}, row) for row in rows]
    assert_same(from_tensorflow(tf.io.parse_sequence_example(encoded, None, theirs)[1]), expected)
