"""Reading and writing records, whole and damaged."""

import gzip
import os
import struct
import subprocess
import sys
import threading
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from feedline import core, records
from feedline.pipeline import Loader
from feedline.storage import _native
from feedline.tools.testing import ids_of, python
from feedline.tools.testing.record_files import flip_byte, write_examples, write_records

PAYLOADS = [b"first", b"", b"third" * 20, b"last"]
OFFSETS = [0, 21, 37, 153, 173]


def header(length):
    crc = _native.crc32c(struct.pack("<Q", length))
    return struct.pack("<QI", length, ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def random_access(path, count=4):
    numbers = core.as_indices(range(count), count)
    return records.RecordSource(path).read(numbers).tolist()


READERS = pytest.mark.parametrize("read", [lambda path: list(records.iterate(path)), random_access])


@pytest.mark.parametrize("isa", ["portable", ""])
def test_crc32c(isa):
    code = """
        import random
        from feedline.storage._native import crc32c
        # RFC 3720, appendix B.4.
        assert crc32c(bytes(32)) == 0x8A9136AA and crc32c(b"\\xff" * 32) == 0x62A8AB43
        assert crc32c(bytes(range(32))) == 0x46DD794E and crc32c(b"123456789") == 0xE3069283
        data, crc = random.Random(0).randbytes(2500), 0xFFFFFFFF
        for size, byte in enumerate(data):
            assert crc32c(data[:size]) == crc ^ 0xFFFFFFFF, size
            crc ^= byte
            for _ in range(8):
                crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
        print("agreed")
    """
    assert python(code, FEEDLINE_ISA=isa) == "agreed"


@given(
    payloads=st.lists(st.binary(max_size=50) | st.integers(0, 600_000).map(bytes), max_size=6),
    compression=st.sampled_from([None, "gzip", "zlib"]),
)
def test_what_is_written_is_read_whatever_the_files_name(tmp_path_factory, payloads, compression):
    path = tmp_path_factory.mktemp("case") / "misleading.gz"
    with records.Writer(path, compression) as writer:
        for payload in payloads:
            writer.write(payload)
    assert list(records.iterate(path)) == random_access(path, len(payloads)) == payloads


@pytest.mark.parametrize("length", [0x8B1F, 0x088B1F, 0x9C78, 0x0178])
def test_a_length_that_looks_like_a_compressors_mark_is_plain(tmp_path, length):
    assert list(records.iterate(write_records(tmp_path / "f", [bytes(length)]))) == [bytes(length)]


@READERS
def test_joined_gzip_files(tmp_path, read):
    plain = write_records(tmp_path / "plain", PAYLOADS).read_bytes()
    (tmp_path / "joined").write_bytes(gzip.compress(plain[:30]) + gzip.compress(plain[30:]))
    assert read(tmp_path / "joined") == PAYLOADS


@READERS
def test_every_flipped_byte_is_found_and_placed(tmp_path, read):
    for offset in range(OFFSETS[-1]):
        path = write_records(tmp_path / f"f{offset}", PAYLOADS)
        flip_byte(path, offset)
        record = sum(start <= offset for start in OFFSETS) - 1
        with pytest.raises(
            core.DamagedRecordError,
            match=f"f{offset}: record {record} at offset {OFFSETS[record]}:",
        ):
            read(path)


@READERS
def test_every_cut_is_found_and_placed(tmp_path, read):
    whole = write_records(tmp_path / "whole", PAYLOADS).read_bytes()
    for size in set(range(len(whole))) - set(OFFSETS):
        (path := tmp_path / f"f{size}").write_bytes(whole[:size])
        with pytest.raises(core.DamagedRecordError, match="ends inside") as caught:
            read(path)
        assert caught.value.offset == max(start for start in OFFSETS if start < size)


@READERS
@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_a_cut_compressed_file_is_an_error(tmp_path, read, compress):
    packed = compress(write_records(tmp_path / "whole", PAYLOADS).read_bytes())
    for size in range(2, len(packed)):
        (path := tmp_path / f"f{size}").write_bytes(packed[:size])
        with pytest.raises(core.DamagedRecordError, match="cut short"):
            read(path)


@READERS
@pytest.mark.parametrize("length", [2**31, 2**40, 2**63, 2**64 - 1])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_huge_length_allocates_nothing(tmp_path, read, length, compress):
    (tmp_path / "f").write_bytes(compress(header(length) + b"a little"))
    with pytest.raises(core.DamagedRecordError, match="record 0 at offset 0"):
        read(tmp_path / "f")


@READERS
@pytest.mark.parametrize(
    ("content", "what"), [(b"PAR1" + bytes(20), "Parquet"), (b"id,name\n1,a\n2,b\n", "text")]
)
def test_other_kinds_of_file_are_named(tmp_path, read, content, what):
    (tmp_path / "f").write_bytes(content)
    with pytest.raises(core.DataError, match=f"not a TFRecord file: .*{what}"):
        read(tmp_path / "f")


def test_damaged_payloads_are_skipped_and_counted_on_request(tmp_path):
    path = write_records(tmp_path / "f", PAYLOADS)
    flip_byte(path, OFFSETS[2] + 20)
    reader = records.iterate(path, skip_damaged=True)
    assert (list(reader), reader.skipped) == ([b"first", b"", b"last"], 1)
    assert len(list(records.iterate(path, verify=False))) == 4
    report = records.verify(path)
    assert (report.records, [problem.record for problem in report.problems]) == (3, [2])
    flip_byte(path, OFFSETS[3])
    with pytest.raises(core.DamagedRecordError, match="no later record"):
        list(records.iterate(path, skip_damaged=True))


def test_a_loader_masks_a_damaged_record_on_request(tmp_path):
    path = write_examples(tmp_path / "f", ({"id": i + 1} for i in range(10)))
    flip_byte(path, path.stat().st_size // 10 * 6 + 14)
    source = records.ExampleSource(path)
    loader = Loader(source, 4, skip_damaged=True)
    found = list(loader)
    assert (found[1]["id"].tolist(), found[1]["_mask"].tolist()) == (
        [5, 6, 0, 8],
        [True, True, False, True],
    )
    assert (len(ids_of(found)), loader.skipped) == (9, 1)
    with pytest.raises(core.DamagedPayloadError, match="record 6"):
        list(Loader(source, 4))


def test_a_pipe_streams(tmp_path):
    content = write_records(tmp_path / "f.gz", PAYLOADS).read_bytes()
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=(content,)).start()
    assert list(records.iterate(tmp_path / "pipe")) == PAYLOADS


def test_a_writer_leaves_a_whole_file_or_none(tmp_path):
    def write():
        with records.Writer(tmp_path / "f") as writer:
            writer.write(b"one")
            assert not (tmp_path / "f").exists()
            writer.write("text")

    with pytest.raises(TypeError, match="A payload must be bytes"):
        write()
    assert not list(tmp_path.iterdir())
    with pytest.raises(core.ArgumentError, match="local folder"):
        records.Writer("s3://bucket/f")


@pytest.mark.parametrize("name", ["f", "f.gz"])
@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("", [b"new"]),
        ("del writer; os._exit(0)", [b"new"]),
        ("os.fork() and os.wait()", [b"new"]),
        ("1 / 0", [b"old"]),
    ],
)
def test_a_writer_that_is_left_open_keeps_its_records_unless_the_program_fails(
    tmp_path, name, ending, expected
):
    path = write_records(tmp_path / name, [b"old"])
    start = "import os, sys; from feedline import records; writer = records.Writer(sys.argv[1])"
    program = f"{start}; writer.write(b'new'); {ending}"
    subprocess.run([sys.executable, "-P", "-c", program, path], capture_output=True, check=False)
    assert ([*records.iterate(path)], [*tmp_path.iterdir()]) == (expected, [path])
