"""The parser against protobuf itself, on messages in every form that the wire format allows."""

import itertools
import struct

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline import core, records
from feedline.tools.testing.oracle import tf

NAMES = {"b": bytes, "f": "float32", "i": "int64"}
KINDS = {"b": "bytes_list", "f": "float_list", "i": "int64_list"}


def varint(value):
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


UNKNOWN = st.sampled_from(
    [
        b"\x28\x96\x01",
        b"\x31" + bytes(8),
        field(77, b"\x0a\x01x"),
        b"\x3d" + bytes(4),
        b"\x43\x08\x01\x44",  # A group.
    ]
)


def message(*fields, unknown=True):
    options = st.one_of(*fields, *fields, *[UNKNOWN] * unknown)
    return st.lists(options, max_size=4).map(b"".join)


def within(number, content):
    return content.map(lambda inner: field(number, inner))


FLOATS = st.floats(width=32, allow_nan=False).map(lambda value: struct.pack("<f", value))
INTEGERS = st.integers(-(2**63), 2**63 - 1).map(varint) | st.integers(0, 3).map(varint)
LISTS = {
    "b": within(1, message(within(1, st.binary(max_size=5)))),
    "f": within(2, message(within(1, st.lists(FLOATS).map(b"".join)), FLOATS.map(b"\x0d".__add__))),
    "i": within(
        3, message(within(1, st.lists(INTEGERS).map(b"".join)), INTEGERS.map(b"\x08".__add__))
    ),
}


def feature(name):
    # Lists of any kind, of which the last is of the right one.
    earlier = message(*LISTS.values())
    return st.tuples(earlier, LISTS[name]).map(b"".join) | message(LISTS[name])


def entries(value_of):
    def entry(name):
        values = st.lists(within(2, value_of(name)), max_size=2)
        parts = values.flatmap(lambda found: st.permutations([field(1, name.encode()), *found]))
        return within(1, parts.map(b"".join))

    return message(*map(entry, NAMES), within(1, st.just(field(1, b"other"))))


def record(section, value_of):
    # With unknown fields and no entry at all, it would count as a message of another type.
    named = st.just(field(section, field(1, field(1, b"other"))))
    fields = message(within(section, entries(value_of)))
    return st.tuples(fields, named).flatmap(st.permutations).map(b"".join)


EXAMPLES = record(1, feature) | st.just(b"")
SEQUENCES = record(2, lambda name: message(within(1, feature(name)))) | st.just(b"")
FLAT = records.ExampleParser({name: records.Variable(dtype) for name, dtype in NAMES.items()})
STEPS = records.ExampleParser(
    {name: records.FeatureList(spec) for name, spec in FLAT.schema.items()}
)


@settings(max_examples=300)
@given(st.lists(EXAMPLES, max_size=6))
def test_examples(payloads):
    messages = [tf.train.Example.FromString(payload).features.feature for payload in payloads]
    for name, found in FLAT.parse(payloads).items():
        assert found.to_list() == [
            list(getattr(each[name], KINDS[name]).value) for each in messages
        ]


@settings(max_examples=200)
@given(st.lists(EXAMPLES, max_size=6))
def test_strings_in_one_buffer(payloads):
    found = records.ExampleParser(FLAT.schema, string_objects=False).parse(payloads)["b"]
    assert found.to_list() == FLAT.parse(payloads)["b"].to_list()


@pytest.mark.parametrize("string_objects", [False, True])
def test_values_and_names_on_both_sides_of_the_short_forms(string_objects):
    for name, size in itertools.product(["", "n" * 3, "n" * 117, "n" * 130], range(140)):
        text, floats = bytes(range(size)), np.arange(size, dtype=np.float32)
        schema = {name: records.Fixed(bytes, default=b"none"), "f": records.Fixed("f4", size)}
        payloads = [records.encode_example(row | {"f": floats}) for row in ({name: text}, {})]
        found = records.ExampleParser(schema, string_objects=string_objects).parse(payloads)
        assert (found[name].tolist(), found["f"].tolist()) == ([text, b"none"], [[*floats]] * 2)


@pytest.mark.parametrize("string_objects", [False, True])
def test_the_last_entry_of_a_name_counts(string_objects):
    schema = {"b": records.Fixed(bytes), "f": records.Fixed("float32")}
    forms = [{"b": text, "f": float(len(text))} for text in (b"", b"short", bytes(200))]
    rows = [*itertools.product(forms, repeat=3)]
    payloads = [b"".join(map(records.encode_example, row)) for row in rows]
    found = records.ExampleParser(schema, string_objects=string_objects).parse(payloads)
    assert {k: v.tolist() for k, v in found.items()} == {
        k: [row[-1][k] for row in rows] for k in "bf"
    }


@settings(max_examples=200)
@given(st.lists(SEQUENCES, max_size=6))
def test_sequence_examples(payloads):
    messages = [tf.train.SequenceExample.FromString(p).feature_lists.feature_list for p in payloads]
    for name, found in STEPS.parse(payloads).items():
        steps = [
            [list(getattr(s, KINDS[name]).value) for s in each[name].feature] for each in messages
        ]
        assert found.to_list() == steps


def test_a_mutated_message_gives_protobufs_values_or_an_error():
    whole = records.encode_example({"b": [b"xy", b""], "f": [1.0, 2.0], "i": [1, 300, -1]})
    rng, agreed = np.random.default_rng(0), 0
    for _ in range(20_000):
        mutated = bytearray(
            whole[: rng.choice([len(whole), rng.integers(1, len(whole))], p=[0.9, 0.1])]
        )
        mutated[rng.integers(len(mutated))] = rng.choice([rng.integers(256), rng.integers(32)])
        try:
            found = FLAT.parse([bytes(mutated)])
            expected = tf.train.Example.FromString(bytes(mutated)).features
        except (core.DataError, DecodeError):
            continue
        # This protobuf drops a map entry that has an unknown field. TensorFlow's own keeps it.
        for name in NAMES.keys() & set(expected.feature):
            np.testing.assert_array_equal(
                found[name][0],
                np.array(getattr(expected.feature[name], KINDS[name]).value, found[name].dtype),
            )
        agreed += 1
    assert agreed > 2000
