"""TFRecord files and the messages in them."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from feedline import records
from feedline.core import batches
from feedline.records import _files_native
from feedline.storage import _native
from feedline.tools.fuzz.targets._target import EXAMPLES, Target, allow_errors
from feedline.tools.testing import assert_same
from feedline.wavenet_input import _readers


class Framing(Target):
    """TFRecord files. Streaming and random access must give the same records."""

    short_run = 1000

    def seeds(self) -> Iterator[bytes]:
        """Yields files, each after a mode byte: 1 repairs checksums, 2 compresses, 4 turns off `verify`."""
        plain = b"".join(map(_files_native.frame, [*EXAMPLES, b"", bytes(3000)]))
        yield from (bytes([mode]) + plain for mode in range(8))
        yield from (
            b"\0" + packed for packed in (gzip.compress(plain, mtime=0), zlib.compress(plain))
        )

    def check(self, data: bytes) -> None:
        """Repairs the lengths' checksums in some inputs, or every mutation would be rejected there."""
        mode, content, at = sum(data[:1]), bytearray(data[1:]), 0
        while mode & 1 and at + 12 <= len(content):
            crc = _native.crc32c(content[at : at + 8])
            content[at + 8 : at + 12] = (
                ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
            ).to_bytes(4, "little")
            at += 16 + int.from_bytes(content[at : at + 8], "little")
        path, verify = self.folder / "records", not mode & 4
        path.unlink(missing_ok=True)
        path.write_bytes(gzip.compress(content, 1) if mode & 2 else content)
        streamed = indexed = None
        with allow_errors():
            streamed = list(records.iterate(path, verify=verify))
        with allow_errors():
            source = records.RecordSource(path, verify=verify)
            indexed = source.read(range(len(source))).tolist()
        assert streamed == indexed or (not verify and None in (streamed, indexed))
        with allow_errors():
            list(records.iterate(path, skip_damaged=True))


class IndexFile(Target):
    """feedline.index. Whatever the index holds, a read must give the right record or an error."""

    short_run = 1000

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._shard, self._index = (
            folder / "indexed" / "shard",
            folder / "indexed" / "feedline.index",
        )
        with records.Writer(self._shard) as writer:
            for payload in EXAMPLES[:2] * 2:
                writer.write(payload)

    def seeds(self) -> Iterator[bytes]:
        """Yields the index, after a byte that says whether to repair its checksum."""
        records.write_index(self._shard)
        yield from (bytes([mode]) + self._index.read_bytes() for mode in range(2))

    def check(self, data: bytes) -> None:
        """Repairs the checksum in some inputs, or every mutation would be rejected there."""
        content = bytearray(data[1:])
        if sum(data[:1]) & 1 and len(content) >= 16:
            contents = content[16 : 16 + int.from_bytes(content[8:12], "little")]
            content[12:16] = _native.crc32c(contents).to_bytes(4, "little")
        self._index.write_bytes(content)
        self._shard.touch()  # This invalidates any cached index of the shard.
        with allow_errors():
            source = records.ExampleSource(self._shard)
            for row in range(len(source)):
                assert source.payloads([row]).to_bytes()[0] == EXAMPLES[row % 2]
            source.read([])


class Example(Target):
    """tf.Example and SequenceExample, through the survey, the parser and the sequence reader."""

    _layout = _readers.Layout(
        {"autoregressive_input": ["flux", "mask"], "conditioning_stack": "mask", "example_id": "id"}
    )
    _parser = records.ExampleParser(
        {
            "flux": records.Fixed("float32", 2, default=[0, 0]),
            "mask": records.Variable("int64"),
            "id": records.Fixed("int8", default=0),
            "text": records.Variable(bytes),
            "steps": records.FeatureList(records.Variable("int32")),
            "names": records.FeatureList(records.Fixed(bytes)),
        }
    )

    def seeds(self) -> Iterator[bytes]:
        """Yields messages, and joined ones, which protobuf merges."""
        yield from [*EXAMPLES, EXAMPLES[0] + EXAMPLES[1], EXAMPLES[2] * 2]

    def check(self, data: bytes) -> None:
        """Puts the input last in its buffer, so that the sanitizer detects a read past its end."""
        payloads = records.Payloads.of([data, data])
        payloads = payloads._replace(block=np.frombuffer(payloads.block, np.uint8).copy())
        with allow_errors():
            assert_same(*(rows := batches.unstack(self._parser.parse(payloads), 2)))
            joined = records.ExampleParser(self._parser.schema, string_objects=False).parse(
                payloads
            )
            assert all(
                joined[key][1].tolist() == rows[1][key].tolist() for key in ("text", "names")
            )
        with allow_errors():
            found = self._layout.scan(payloads)
            found.padded(np.zeros(2, np.int64), int(found.lengths[0]) + 1)
        with allow_errors():
            survey = records.SchemaSurvey()
            survey.add(payloads)
            batches.check_rows(records.ExampleParser(survey.schema()).parse(payloads), 2, "parse")


class Outline(Target):
    """The outline of a tf.Example. Its pieces must hold what the parser finds in the record."""

    _large = (
        ("flux", records.Fixed("float32", 2)),
        ("mask", records.Fixed("int64", 2)),
        ("text", records.Fixed(bytes)),
    )

    def seeds(self) -> Iterator[bytes]:
        """Yields messages, and joined ones, which protobuf merges."""
        yield from [*EXAMPLES, EXAMPLES[0] + EXAMPLES[1]]

    def check(self, data: bytes) -> None:
        """Puts the input alone in its buffer, so that the sanitizer detects a read past its end."""
        payloads = records.Payloads.of([data])._replace(block=np.frombuffer(data, np.uint8).copy())
        for name, spec in self._large:
            with allow_errors():
                outline = records.outlines(payloads, {name: spec})
                numbers = records.ExampleParser({name: records.Variable("int64")}).parse(outline)
                values: list[object] = []
                for start, size, crc in numbers[name].values.reshape(-1, 3):
                    piece = data[start : start + size]
                    assert _native.crc32c(piece) == crc
                    values.extend(records.numbers_in(piece, spec.dtype) if spec.shape else [piece])
                whole = records.ExampleParser({name: records.Variable(spec.dtype)}).parse(payloads)
                assert_same(values, [*whole[name].values])


class Tensor(Target):
    """Serialized TensorProtos. Every spec that accepts a tensor must give the same values."""

    short_run = 500

    _dtypes = ("float32", "float16", "int8", "uint64", "bool", "complex128", bytes)

    def seeds(self) -> Iterator[bytes]:
        """Yields both encodings, and tensors that store fewer values than their shape holds."""
        shape = b"\x12\x08\x12\x02\x08\x01\x12\x02\x08\x02"
        for dtype, values in [
            (1, b"\x22\x08" + bytes(range(8))),
            (1, b"\x2d\x00\x00\x80\x3f"),
            (19, b"\x6a\x03\x80\x78\x01"),
            (6, b"\x38\x05"),
            (23, b"\x8a\x01\x02\x01\x02"),
            (10, b"\x22\x02\x01\x00"),
            (18, b"\x62\x10" + bytes(range(16))),
            (7, b"\x42\x02ab\x42\x00"),
            (7, b"\x22\x05\x02\x01abc"),
        ]:
            yield bytes([8, dtype]) + shape + values

    def check(self, data: bytes) -> None:
        """Compares the values of small tensors only, since a few bytes can make a large one."""
        payloads = [records.encode_example({"x": data})]
        for dtype in self._dtypes:
            found = []
            for shape in (None, (None, 2), (1, 2)):
                with allow_errors():
                    parser = records.ExampleParser({"x": records.SerializedTensor(dtype, shape)})
                    (tensor,) = parser.parse(payloads)["x"]
                    if tensor.size > 1000:
                        return
                    found.append(tensor)
            for tensor in found[1:]:
                assert_same(tensor, found[0])
