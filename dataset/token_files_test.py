"""Token files through `load`, against the arrays that they were written from."""

import pickle
import struct
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline import core
from feedline.adapters import TokenSource
from feedline.formats import _tokens
from feedline.tools.testing import assert_same
from feedline.tools.testing.documents import megatron_index
from feedline.tools.testing.record_files import write_records

TOKENS = np.arange(100, 112, dtype="u2")
INDEX = megatron_index([5, 4, 3], [0, 1, 3])


def everything(data):
    return data.read(range(len(data)))


def llmc(tokens, magic=20240520, version=1):
    return struct.pack("<3i", magic, version, len(tokens)).ljust(1024, b"\0") + tokens.tobytes()


@settings(max_examples=40)
@given(
    st.lists(st.lists(st.lists(st.integers(0, 9), max_size=3), max_size=6), min_size=1, max_size=3),
    st.sampled_from([(8, "u2"), (4, "i4"), (1, "u1"), (5, "i8")]),
    st.sampled_from(["fit", "split"]),
)
def test_megatron_files_give_their_documents_and_pack_in_place(tmp_path_factory, files, kind, mode):
    folder, (code, dtype), tokens = tmp_path_factory.mktemp("files"), kind, []
    for number, documents in enumerate(files):
        sizes = [size for document in documents for size in document]
        tokens.append(np.random.default_rng(number).integers(0, 200, sum(sizes), dtype))
        tokens[-1].tofile(folder / f"{number}.bin")
        bounds = core.splits_of([*map(len, documents)])
        index = megatron_index(sizes, bounds, code, np.dtype(dtype).itemsize)
        (folder / f"{number}.idx").write_bytes(index)
    lengths = [sum(document) for documents in files for document in documents]
    expected = {"tokens": core.Ragged.from_row_lengths(np.concatenate(tokens), lengths)}
    data = pickle.loads(pickle.dumps(fl.load(folder)))
    assert_same(everything(data), expected)
    assert data.lengths(np.arange(len(data))).tolist() == lengths
    with mock.patch.object(core.Ragged, "from_row_lengths", side_effect=AssertionError):
        rows = everything(data.pack(5, mode=mode))
    assert_same(rows, everything(fl.load(expected).pack(5, mode=mode)))


@pytest.mark.parametrize("name", ["a", "a.bin", "a.idx", "a.*"])
def test_a_megatron_file_by_any_of_its_names(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    TOKENS.tofile(tmp_path / "a.bin")
    (tmp_path / "a.idx").write_bytes(INDEX)
    for path in (name, tmp_path / name):
        assert everything(fl.load(path))["tokens"].row_lengths().tolist() == [5, 7]


@pytest.mark.parametrize(
    ("dtype", "write", "options"),
    [
        ("u2", np.ndarray.tobytes, {}),
        ("u4", np.ndarray.tobytes, {"dtype": "uint32"}),
        ("u2", llmc, {}),
        ("u4", lambda tokens: llmc(tokens, 20240801, 7), {}),
    ],
)
def test_raw_files_are_rows_of_one_length_or_documents(tmp_path, dtype, write, options):
    tokens = np.array([99, 41, 42, 99, 99, *range(50, 80), 99, 43], dtype)
    for split in ("train", "val"):
        (tmp_path / f"{split}.bin").write_bytes(write(tokens))
    with mock.patch.object(_tokens, "_TOKENS_PER_ROW", 4):
        for more, lengths in [
            ({}, [4] * 9 + [1]),
            ({"eos": 99}, [1, 3, 1, 31, 1]),
            ({"bos": 99}, [3, 1, 31, 2]),
        ]:
            data = pickle.loads(pickle.dumps(fl.load(tmp_path, "train", **options, **more)))
            assert_same(everything(data)["tokens"], core.Ragged.from_row_lengths(tokens, lengths))


def test_a_raw_file_may_have_more_tokens_than_an_int32_counts(tmp_path):
    with open(tmp_path / "train.bin", "wb") as file:  # It is sparse, so it takes no room.
        file.seek(2 * 2**32)
        file.write(TOKENS.tobytes())
    rows = fl.load(tmp_path / "train.bin").pack(1 << 16, mode="split")
    assert len(rows) == 2**16 + 1
    assert_same(rows[-1]["tokens"][:12], TOKENS)


@pytest.mark.parametrize(
    ("data", "index", "options", "message"),
    [
        (TOKENS[:-1], INDEX, {}, "has 22 bytes of uint16, and should have 24"),
        (TOKENS, INDEX[:-1], {}, "wrong size"),
        (TOKENS, b"TNTIDX" + INDEX[6:], {}, "not Megatron's"),
        (TOKENS, megatron_index([12], [0, 1], 7), {}, "is no integer"),
        (TOKENS, megatron_index([5, 7], [0, 1]), {}, "do not cover"),
        (TOKENS, megatron_index([5, 7], [0, 3, 2]), {}, "out of range"),
        (TOKENS, INDEX[:34] + b"\6" + INDEX[35:], {}, "end to end"),
        (TOKENS, INDEX, {"dtype": "int32"}, "says that it holds uint16"),
        (TOKENS, INDEX, {"eos": 1}, "only for a file with no .idx"),
        (llmc(TOKENS)[:-2], None, {}, "should have 24"),
        (b"12345", None, {}, "has 5 bytes of uint16"),
        (llmc(TOKENS, 20240326, 3), None, {}, "of another kind"),
        (TOKENS.astype("u4") * 1000, None, {}, "wider than uint16"),
        (TOKENS, None, {"dtype": "float32"}, "must be an integer"),
        (TOKENS, None, {"eos": 2**16}, "bos or eos must be"),
        (b"PK\3\4 model weights", None, {}, "No format takes"),
    ],
)
def test_mistakes_are_named(tmp_path, data, index, options, message):
    (tmp_path / "a.bin").write_bytes(bytes(data))
    if index:
        (tmp_path / "a.idx").write_bytes(index)
    with pytest.raises(core.FeedlineError, match=message):
        everything(fl.load(tmp_path / "a.bin", **options))


def test_records_named_bin_are_still_records(tmp_path):
    write_records(tmp_path / "a.bin", [fl.records.encode_example({"x": 3})])
    assert [*fl.load(tmp_path / "a.bin").spec] == ["x"]


def test_a_state_follows_the_content_and_a_change_is_noticed(tmp_path):
    for name, tokens in {"a": TOKENS, "copy": TOKENS, "other": TOKENS + 1}.items():
        tokens.tofile(tmp_path / f"{name}.bin")
    a, copy, other = (TokenSource(tmp_path / f"{x}.bin") for x in ("a", "copy", "other"))
    assert a.fingerprint == copy.fingerprint != other.fingerprint
    sent = pickle.dumps(a)
    TOKENS[:6].tofile(a.path)
    for use in (lambda: a.read([0]), lambda: pickle.loads(sent)):
        with pytest.raises(core.FileChangedError):
            use()
