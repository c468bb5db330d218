"""TensorFlow reads what feedline writes, and feedline reads and parses as TensorFlow does."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline import core, records
from feedline.tools.testing import assert_same
from feedline.tools.testing.oracle import feature, from_tensorflow, tf
from feedline.tools.testing.record_files import write_records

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


def test_empty_examples_and_unknown_fields_read_as_in_tensorflow(tmp_path):
    whole, unknown = records.encode_example({"x": [1, 2]}), b"\x28\x96\x01\x1a\x02hi"
    empty = [tf.train.Example(), tf.train.Example(features={})]
    payloads = [each.SerializeToString() for each in empty]
    payloads += [whole + unknown, unknown + whole, b"\x0a\x00" + unknown]
    theirs = {"x": tf.io.RaggedFeature(tf.int64, row_splits_dtype=tf.int64)}
    source = records.ExampleSource(write_records(tmp_path / "f", payloads))
    assert_same(source.read(range(5)), from_tensorflow(tf.io.parse_example(payloads, theirs)))


def test_tensorboard_events_are_not_examples(tmp_path):
    events = [
        tf.compat.v1.Event(wall_time=1.5, file_version="brain.Event:2"),
        tf.compat.v1.Event(wall_time=2.5, step=3, summary={"value": [{"tag": "loss"}]}),
    ]
    path = write_records(tmp_path / "f", [event.SerializeToString() for event in events])
    with pytest.raises(core.DataError, match=r"record 0.*not a tf\.Example.*RecordSource"):
        records.ExampleSource(path).read([1])


TENSOR_DTYPES = [
    *(tf.float16, tf.bfloat16, tf.float32, tf.float64, tf.complex64, tf.complex128),
    *(tf.int8, tf.int16, tf.int32, tf.int64, tf.uint8, tf.uint16, tf.uint32, tf.uint64),
    *(tf.bool, tf.string),
]


def random_tensor(rng, dtype, shape):
    count = int(np.prod(shape))
    if dtype == tf.string:
        values = core.object_array([rng.bytes(size) for size in rng.integers(0, 200, count)])
    elif dtype == tf.bool:
        values = rng.random(count) < 0.5
    elif dtype.is_integer:
        values = np.frombuffer(rng.bytes(count * dtype.size), dtype.as_numpy_dtype)
    else:
        values = rng.normal(size=count) * (1 + 2j if dtype.is_complex else 1)
    return values.astype(dtype.as_numpy_dtype).reshape(shape)


def encodings(array, dtype):
    """Yields `array` in each encoding, and then with too few and too many values listed."""
    yield tf.io.serialize_tensor(tf.constant(array, dtype)).numpy()
    bare = tf.make_tensor_proto(array, dtype)
    for field, _ in bare.ListFields():
        if field.name not in ("dtype", "tensor_shape"):
            bare.ClearField(field.name)
    if dtype == tf.string:
        lengths = [bytes([n] if n < 128 else [n, 1]) for n in map(len, array.flat)]
        content = type(bare)(tensor_content=b"".join([*lengths, *array.flat]))
        yield bare.SerializeToString() + content.SerializeToString()
    # A scalar's value is always listed, and joined messages join their lists.
    scalars = [tf.make_tensor_proto(array.ravel()[i : i + 1], dtype, ()) for i in range(array.size)]
    listed = [scalar.SerializeToString() for scalar in scalars]
    for values in (listed, listed[:2], [], listed * 2):
        yield bare.SerializeToString() + b"".join(values)


def parse_tensors(spec, strings):
    parser = pickle.loads(pickle.dumps(records.ExampleParser({"x": spec})))
    return parser.parse([records.encode_example({"x": string}) for string in strings])["x"]


def assert_same_tensors(found, strings, dtype):
    for ours, string in zip(found, strings, strict=True):
        theirs = np.asarray(tf.io.parse_tensor(string, dtype).numpy(), dtype.as_numpy_dtype)
        assert (ours.dtype, ours.shape, ours.tolist()) == (
            theirs.dtype,
            theirs.shape,
            theirs.tolist(),
        )


@pytest.mark.parametrize("dtype", TENSOR_DTYPES, ids=lambda dtype: dtype.name)
@pytest.mark.parametrize(
    ("declared", "shapes", "leaf"),
    [
        (None, [(), (1,), (0,), (2, 0, 3), (3, 1, 2)], "objects"),
        ((2, None), [(2, 3), (2, 0)], "objects"),
        ((None, 2), [(3, 2), (0, 2), (1, 2)], "ragged"),
        ((2, 3), [(2, 3)], "dense"),
        ((), [()], "dense"),
    ],
)
def test_serialized_tensors_parse_as_in_tensorflow(dtype, declared, shapes, leaf):
    rng, spec = np.random.default_rng(0), records.SerializedTensor(dtype, declared)
    strings = [s for shape in shapes for s in encodings(random_tensor(rng, dtype, shape), dtype)]
    for batch in (strings, []):
        found = parse_tensors(spec, batch)
        assert isinstance(found, core.Ragged) == (leaf == "ragged")
        if leaf == "dense":
            assert found.shape == (len(batch), *declared)
            found = [found[row, ...] for row in range(len(batch))]
        assert_same_tensors(found, batch, dtype)


@pytest.mark.parametrize("shape", [None, (None,), (3,)])
def test_serialized_tensors_as_steps(shape):
    steps = [tf.io.serialize_tensor(tf.range(n, n + 3)).numpy() for n in range(3)]
    rows = [steps[:2], [], steps[2:], [steps[0], b"\xff"]]
    payloads = [records.encode_sequence_example({}, {"x": row}) for row in rows]
    spec = records.FeatureList(records.SerializedTensor("int32", shape))
    parser = records.ExampleParser({"x": spec})
    for found, row in zip(parser.parse(payloads[:3])["x"], rows[:3], strict=True):
        assert_same_tensors(found, row, tf.int32)
    with pytest.raises(core.DamagedPayloadError, match="record 3: feature 'x' is not a valid"):
        parser.parse(payloads)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tf.io.serialize_tensor([[1, 2]]).numpy(), "is a tensor of int32"),
        (lambda: tf.io.serialize_tensor([1.0, 2.0]).numpy(), r"has the shape \(2,\)"),
        (lambda: tf.io.serialize_tensor([[1.0]]).numpy(), r"has the shape \(1, 1\)"),
        (lambda: tf.io.serialize_tensor([[1.0, 2.0]]).numpy()[:-1], "is not a valid"),
        (lambda: tf.make_tensor_proto([(1,)], tf.qint8).SerializeToString(), "is a .* DataType 11"),
        (lambda: tf.make_tensor_proto(1.0, shape=[2**30, 2]).SerializeToString(), "stores few"),
        (lambda: b"", "is not a valid"),
        (lambda: b"\x89PNG", "is not a valid"),
        (lambda: None, "is missing. A SerializedTensor needs"),
    ],
)
def test_a_serialized_tensor_that_does_not_fit_is_named(make, message):
    good = tf.io.serialize_tensor([[1.0, 2.0]]).numpy()
    with pytest.raises(core.DataError, match=f"record 1: feature 'x' {message}"):
        parse_tensors(records.SerializedTensor("float32", (None, 2)), [good, make()])
