"""Schemas, their inference, and what the encoder takes."""

import numpy as np
import pytest

from feedline import core, records
from feedline.core import specs
from feedline.records import FeatureList, Fixed, Variable
from feedline.tools.testing import assert_same
from feedline.tools.testing.record_files import write_examples, write_records


def parse(spec, *values):
    payloads = [records.encode_example({"x": value}) for value in values]
    return records.ExampleParser({"x": spec}).parse(payloads)["x"]


def test_inference_finds_the_narrowest_schema(tmp_path):
    with records.Writer(tmp_path / "f") as writer:
        for i in range(3):
            context = {"one": i, "three": [0.5] * 3, "some": ["a"] * (i + 1), "rare": i or None}
            writer.write_sequence_example(context, {"steps": [[1, 2]] * i, "one": [[1], [1, 2]]})
    expected = {
        "one": Fixed("int64"),
        "three": Fixed("float32", 3),
        "some": Variable(bytes),
        "rare": Variable("int64"),
        "steps": FeatureList(Fixed("int64", 2)),
        "feature_lists/one": FeatureList(Variable("int64"), "one"),
    }
    source = records.ExampleSource(tmp_path / "f")
    assert source.schema == records.infer_schema(tmp_path / "f") == expected
    assert source.read([2])["steps"].to_list() == [[[1, 2], [1, 2]]]


def test_a_record_outside_the_sample_is_an_error_and_not_a_misread(tmp_path, monkeypatch):
    monkeypatch.setattr("feedline.records._example_source._MOST_SURVEYED_RECORDS", 2)
    source = records.ExampleSource(
        write_examples(tmp_path / "f", [{"a": 1}] * 9 + [{"a": 1, "b": 2}])
    )
    with pytest.raises(core.DataError, match=r"record 9 .*'b' is not in the schema.*from 2 of 10"):
        source.read([9])


def test_kinds_that_differ_name_both_records(tmp_path):
    with pytest.raises(core.DataError, match=r"int64_list in .*record 0.*float_list in .*record 1"):
        records.infer_schema(write_examples(tmp_path / "f", [{"a": 1}, {"a": 1.5}]))


@pytest.mark.parametrize("in_list", [False, True])
def test_a_feature_whose_kind_varies_is_an_error_unless_it_is_dropped(tmp_path, in_list):
    path = tmp_path / "f"
    with records.Writer(path) as writer:
        for i, value in enumerate([1.5, b"n/a", 2]):
            mixed = {"x": [value], "y": [value]}
            context, lists = ({}, mixed) if in_list else (mixed, {})
            writer.write_sequence_example({"id": i} | context, lists)
    schema = {"id": Fixed("int64")}

    # The second source takes the schema from the cache.
    for call in [
        *[lambda: records.ExampleSource(path).read([0])] * 2,
        lambda: records.infer_schema(path),
    ]:
        with pytest.raises(
            core.DataError, match="'x' .* float_list .* bytes_list .*'y'.*drop_mixed"
        ):
            call()
    assert records.infer_schema(path, drop_mixed=True) == schema
    assert_same(records.ExampleSource(path, schema).read([2, 1]), {"id": np.array([2, 1])})
    for call, expected in [
        (lambda: records.summarize(path).schema == schema, True),
        (lambda: [[*each] for each in records.head(path, 2)] == [["id"]] * 2, True),
    ]:
        with pytest.warns(UserWarning, match="'x' .* float_list .* bytes_list .*'y'") as warnings:
            assert_same(call(), expected)
        assert len(warnings) == 1


@pytest.mark.parametrize(
    "payload",
    [
        b"plain text",
        b"\x0a\x07\x0a\x05\x0a\x03\x0a\x01a",  # A list of examples.
        b"\x09" + bytes(8) + b"\x1a\x05hello",  # A TensorBoard event.
        b"\x10\x07",  # Field 2, as a number.
        b"\x0a\x02hi",  # Field 1, as a string that happens to parse.
    ],
)
def test_other_messages_are_not_taken_for_examples(tmp_path, payload):
    path = write_records(tmp_path / "f", [payload])
    for schema in (None, {"x": Variable(bytes)}, {"x": Fixed("int64")}):
        with pytest.raises(core.DataError, match=r"not a tf\.Example.*RecordSource"):
            records.ExampleSource(path, schema).read([0])
    assert records.head(path, 5) == [payload]


@pytest.mark.parametrize(
    ("spec", "values", "expected"),
    [
        (Fixed("int8", 2, default=-1), [[1, -128], None], np.int8([[1, -128], [-1, -1]])),
        (Fixed(bool), [True, 0], np.array([True, False])),
        (Fixed("uint64"), [-1], np.uint64([2**64 - 1])),
        (Fixed("float64", (1, 2)), [[0.5, 2.0]], np.array([[[0.5, 2]]])),
        (Fixed(str, default="none"), ["é\0", None], core.object_array(["é\0".encode(), b"none"])),
        (Variable("int32"), [[1, 2], None, []], core.Ragged(np.int32([1, 2]), [0, 2, 2, 2])),
    ],
)
def test_dtypes_shapes_and_defaults(spec, values, expected):
    assert_same(parse(spec, *values), expected)


@pytest.mark.parametrize(
    ("spec", "value", "message"),
    [
        (Fixed("int64"), None, "is missing"),
        (Fixed("int64"), 1.5, "is stored as float_list"),
        (Fixed("int64", 3), [1, 2], "has 2 values"),
        (Fixed("uint8"), 256, "holds 256"),
        (Variable(bool), [0, 2], "holds 2"),
        (FeatureList(Fixed("int64")), 1, "is not a feature list"),
    ],
)
def test_a_record_that_does_not_fit_is_named(spec, value, message):
    with pytest.raises(core.DataError, match=f"record 0: feature 'x' {message}"):
        parse(spec, value)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Fixed("complex64"),
        lambda: Fixed("int64", (None,)),
        lambda: records.SerializedTensor("datetime64"),
        lambda: records.SerializedTensor(None),
        lambda: records.SerializedTensor("int64", (-1,)),
        lambda: Fixed("int8", default=300),
        lambda: Fixed("int64", default=0.5),
        lambda: Fixed("int64", 2, default=[1, 2, 3]),
        lambda: records.ExampleParser({"x": "int64"}),
    ],
)
def test_bad_schemas_are_refused(make):
    with pytest.raises((core.ArgumentError, core.ArgumentTypeError)):
        make()


@pytest.mark.parametrize(
    "value", [2**63, np.uint64(2**63), 1e39, [1, "a"], [[1], [1, 2]], 1j, "\ud800", [1, None]]
)
def test_the_encoder_changes_no_value_silently(value):
    with pytest.raises(core.FeedlineError, match="Feature 'x'"):
        records.encode_example({"x": value})


def test_the_spec_comes_from_the_schema_alone(tmp_path):
    steps = [Fixed("int8", 2), Variable(bytes)]
    steps += [records.SerializedTensor("float32", shape) for shape in ([2], [None, 2], [2, None])]
    schema = {f"a{i}": step for i, step in enumerate(steps)}
    schema |= {f"list{i}": records.FeatureList(step) for i, step in enumerate(steps)}
    # A float32 tensor of the shape [2], or [2, 2].
    axis, dtype = b"\x12\x02\x08\x02", b"\x08\x01"
    vector = dtype + b"\x12\x04" + axis + b"\x22\x08" + bytes(8)
    matrix = dtype + b"\x12\x08" + 2 * axis + b"\x22\x10" + bytes(16)
    values = [[1, 2], [b"x"], vector, matrix, matrix]
    with records.Writer(path := tmp_path / "f") as writer:
        writer.write_sequence_example(
            {f"a{i}": value for i, value in enumerate(values)},
            {f"list{i}": [value] for i, value in enumerate(values)},
        )
    source = records.ExampleSource(path, schema)
    expected = source.spec
    assert expected.pop("a4") == core.Spec("float32", (2, None), item_rank=2)
    assert expected.pop("list4") == core.Spec(
        "float32", (None, 2, None), ragged_rank=1, item_rank=2
    )
    assert expected.items() <= specs.of_batch(source.read([0])).items()
    path.write_bytes(b"damaged")
    assert records.ExampleSource(path, {"n": Fixed("int64", 2, -1)}).spec["n"].fill == -1
    assert records.RecordSource(path).spec == core.Spec(object)
