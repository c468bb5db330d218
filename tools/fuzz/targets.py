"""The fuzz targets. Every input must give either a consistent result or one of feedline's errors."""

import abc
import contextlib
import gzip
import io
import itertools
import json
import os
import re
import string
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from feedline import core, edgetpu_bench, images, pipeline, preprocessing, records, storage
from feedline.core import batches
from feedline.edgetpu_bench.gate import _old_gate, _reference
from feedline.edgetpu_bench.model import _inputs, _model
from feedline.edgetpu_bench.reports import _stored
from feedline.images import _formats
from feedline.pipeline.columns import _flat
from feedline.pipeline.scans import _parts
from feedline.records import _files_native
from feedline.tfds_source import features as f
from feedline.tfds_source.decoding import _decoder
from feedline.tfds_source.metadata import _feature_reader, _feature_writer, _splits
from feedline.tools.testing import assert_same, coral, pictures
from feedline.tools.testing.documents import Documents
from feedline.wavenet_input import ReadOptions, Recipe, _readers
from feedline.wavenet_input.lightcurves import _plan, _stages

_EXAMPLES = [
    records.encode_example({"flux": [0.5, 2.0], "mask": [1, 0], "id": 7, "text": b"abc"}),
    records.encode_example(
        {"flux": np.arange(40.0), "mask": np.arange(-20, 20) * 2**40, "id": 0, "text": [b"", b"x"]}
    ),
    records.encode_sequence_example({"id": 1}, {"steps": [[1, 2], [3]], "names": [b"a", b"b"]}),
]


def _allow_errors() -> contextlib.AbstractContextManager[None]:
    """Ignores feedline's own errors, which are a correct response to bad input."""
    return contextlib.suppress(core.FeedlineError)


class Target(abc.ABC):
    """One parser to fuzz. `folder` is for any files that it needs."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @abc.abstractmethod
    def seeds(self) -> Iterator[bytes]:
        """Yields valid inputs."""

    @abc.abstractmethod
    def check(self, data: bytes) -> None:
        """Parses `data`, and raises if that reveals a bug."""


class Framing(Target):
    """TFRecord files. Streaming and random access must give the same records."""

    def seeds(self) -> Iterator[bytes]:
        """Yields files, each after a mode byte: 1 repairs checksums, 2 compresses, 4 turns off `verify`."""
        plain = b"".join(map(_files_native.frame, [*_EXAMPLES, b"", bytes(3000)]))
        yield from (bytes([mode]) + plain for mode in range(8))
        yield from (
            b"\0" + packed for packed in (gzip.compress(plain, mtime=0), zlib.compress(plain))
        )

    def check(self, data: bytes) -> None:
        """Repairs the lengths' checksums in some inputs, or every mutation would be rejected there."""
        mode, content, at = sum(data[:1]), bytearray(data[1:]), 0
        while mode & 1 and at + 12 <= len(content):
            crc = _files_native.crc32c(content[at : at + 8])
            content[at + 8 : at + 12] = (
                ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
            ).to_bytes(4, "little")
            at += 16 + int.from_bytes(content[at : at + 8], "little")
        path, verify = self.folder / "records", not mode & 4
        path.unlink(missing_ok=True)
        path.write_bytes(gzip.compress(content, 1) if mode & 2 else content)
        streamed = indexed = None
        with _allow_errors():
            streamed = list(records.iterate(path, verify=verify))
        with _allow_errors():
            source = records.RecordSource(path, verify=verify)
            indexed = source.read(range(len(source))).tolist()
        assert streamed == indexed or (not verify and None in (streamed, indexed))
        with _allow_errors():
            list(records.iterate(path, skip_damaged=True))


class IndexFile(Target):
    """feedline.index. Whatever the index holds, a read must give the right record or an error."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._shard, self._index = (
            folder / "indexed" / "shard",
            folder / "indexed" / "feedline.index",
        )
        with records.Writer(self._shard) as writer:
            for payload in _EXAMPLES[:2] * 2:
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
            content[12:16] = _files_native.crc32c(contents).to_bytes(4, "little")
        self._index.write_bytes(content)
        self._shard.touch()  # This invalidates any cached index of the shard.
        with _allow_errors():
            source = records.ExampleSource(self._shard)
            for row in range(len(source)):
                assert source.payloads([row]).to_bytes()[0] == _EXAMPLES[row % 2]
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
        yield from [*_EXAMPLES, _EXAMPLES[0] + _EXAMPLES[1], _EXAMPLES[2] * 2]

    def check(self, data: bytes) -> None:
        """Puts the input last in its buffer, so that the sanitizer detects a read past its end."""
        payloads = records.Payloads.of([data, data])
        payloads = payloads._replace(block=np.frombuffer(payloads.block, np.uint8).copy())
        with _allow_errors():
            assert_same(*(rows := batches.unstack(self._parser.parse(payloads), 2)))
            joined = records.ExampleParser(self._parser.schema, string_objects=False).parse(
                payloads
            )
            assert all(
                joined[key][1].tolist() == rows[1][key].tolist() for key in ("text", "names")
            )
        with _allow_errors():
            found = self._layout.scan(payloads)
            found.padded(np.zeros(2, np.int64), found.lengths, int(found.lengths[0]) + 1)
        with _allow_errors():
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
        yield from [*_EXAMPLES, _EXAMPLES[0] + _EXAMPLES[1]]

    def check(self, data: bytes) -> None:
        """Puts the input alone in its buffer, so that the sanitizer detects a read past its end."""
        payloads = records.Payloads.of([data])._replace(block=np.frombuffer(data, np.uint8).copy())
        for name, spec in self._large:
            with _allow_errors():
                outline = records.outlines(payloads, {name: spec})
                numbers = records.ExampleParser({name: records.Variable("int64")}).parse(outline)
                values: list[object] = []
                for start, size, crc in numbers[name].values.reshape(-1, 3):
                    piece = data[start : start + size]
                    assert _files_native.crc32c(piece) == crc
                    values.extend(records.numbers_in(piece, spec) if spec.shape else [piece])
                whole = records.ExampleParser({name: records.Variable(spec.dtype)}).parse(payloads)
                assert_same(values, [*whole[name].values])


class Tensor(Target):
    """Serialized TensorProtos. Every spec that accepts a tensor must give the same values."""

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
                with _allow_errors():
                    parser = records.ExampleParser({"x": records.SerializedTensor(dtype, shape)})
                    (tensor,) = parser.parse(payloads)["x"]
                    if tensor.size > 1000:
                        return
                    found.append(tensor)
            for tensor in found[1:]:
                assert_same(tensor, found[0])


class Csv(Target):
    """The layout and the rows of a CSV file."""

    def seeds(self) -> Iterator[bytes]:
        """Yields files as people save them."""
        yield b'Title\r\n\r\nid;note;price\r\n1;"a;\r\nb";1,5\r\n;;\r\n# end\r\n'
        yield b'sep=|\na| b\n1| "x"\n'
        yield "a\tb\n\N{MINUS SIGN}1\t2\n".encode("utf-16")

    def check(self, data: bytes) -> None:
        """Requires whole rows, in order."""
        with _allow_errors(), contextlib.suppress(UnicodeError):
            file = storage.CsvFile(
                "f", storage.as_text("f", io.BytesIO(data)), storage.CsvOptions()
            )
            rows = list(file)
            assert all(len(row.cells) == len(file.names) for row in rows)
            assert [row.line for row in rows] == sorted({row.line for row in rows})


class Split(Target):
    """The grammar of splits."""

    def seeds(self) -> Iterator[bytes]:
        """Yields each form."""
        yield from (
            b"train all train[:7]+test[-10%:] train[1shard:2shard] test[12.5%:1_0%] train[-1shard]"
        ).split()

    def check(self, data: bytes) -> None:
        """Requires each range to lie within its split."""
        shards = {"train": [5, 0, 9], "test": [1000]}
        with _allow_errors():
            for name, start, stop in _splits.resolve(
                _splits.EvenSplit(data.decode(errors="replace"), 1, 3), shards
            ):
                assert 0 <= start <= stop <= sum(shards[name])


class Features(Target):
    """features.json, and the parser that is made from it."""

    def seeds(self) -> Iterator[bytes]:
        """Yields each kind of feature, and an older form."""
        kinds = [
            f.Tensor(shape=(None, 2), dtype=np.float32, encoding="zlib"),
            f.Image(shape=(None, 4, 3)),
            f.Sequence(
                {"a": f.Sequence(f.ClassLabel(names=["x", "y"]), length=2), "b": f.BBoxFeature()}
            ),
            f.Dataset({"t": f.Text(), "n": np.int8}),
            f.Video(shape=(None, 4, 4, 3)),
            f.Audio(),
            f.Translation(languages=["en", "de"]),
        ]
        for kind in kinds:
            yield json.dumps(_feature_writer.describe(f.as_feature({"flux": kind}))).encode()
        tensor = {
            "type": "tensorflow_datasets.core.features.feature.Tensor",
            "content": {"shape": [2], "dtype": "float32"},
        }
        yield json.dumps(
            {
                "type": "tensorflow_datasets.core.features.features_dict.FeaturesDict",
                "content": {"flux": tensor},
            }
        ).encode()

    def check(self, data: bytes) -> None:
        """Skips invalid JSON, which the standard library rejects before feedline sees it."""
        try:
            document = json.loads(data)
        except (ValueError, RecursionError):
            return
        with _allow_errors():
            features = _feature_reader.read_features(document, lambda _: None, "features.json")
            repr(features)
            _decoder.Decoder(features, None, (), dict).decode(records.Payloads.of(_EXAMPLES[:1]))


class Model(Target):
    """.tflite files."""

    def seeds(self) -> Iterator[bytes]:
        """Yields a compiled model and plain ones."""
        path = self.folder / "model"
        yield coral.compiled_model(path, cpu_op=True).read_bytes()
        yield coral.cast_model(path, "int8", (1, -1), 0.5).read_bytes()
        yield coral.cast_model(path, "string", ()).read_bytes()

    def check(self, data: bytes) -> None:
        """Makes the inputs too, unless they are large."""
        with _allow_errors():
            model = _model.parse("model", data)
            json.loads(edgetpu_bench.as_json(model))
            if all(
                max(each.shape, default=0) < 30 and len(each.shape) < 4 for each in model.inputs
            ):
                _inputs.arrays_for(model, edgetpu_bench.Settings(), [])


class LightCurve(Target):
    """Light curves as CSV, IPAC and ECSV, from the file to the record."""

    def seeds(self) -> Iterator[bytes]:
        """Yields some of the forms that people save."""
        yield b"1.5,2\n2.5,nan\n3.5,1e3\n5.5,7\n6.5,1\n"
        yield (
            b"\xef\xbb\xbfA title\r\n# note\r\nTime "
            b'(BJD);"Flux";Quality;KepID;Quarter\r\n1.234,5;2,5;0;7;1\r\n1.235,5;3;8;7;1\r\n'
        )
        yield "# Columns: JD V (mag)\n2458000.5 10 # first\n2458000.6\t11\n".encode("utf-16")
        yield (
            b"JD,Magnitude,Band,Observer Code,Star Name\n5.5,<9,V,A,SS CYG\n6.5,8:,V,A,SS CYG\n"
            b'6.5,99.99,V,B,SS CYG\n7.5,8.5,V,"B\nC",SS CYG\n8.5,7,B,A,SS CYG\n'
        )
        yield b"time,flux,cadenceno,quarter\ns,ppm,,\n0,5,7,1\n,6,8,1\n120,-7,9,2\n240,-999,11,2\n"
        yield b"\\A = 1\n|  t |  mag |\n|real|double|\n|  h |      |\n  1.5   12.5\n  2.5   13.25\n"
        yield (
            b"# %ECSV 1.0\n# ---\n# datatype:\n# - {name: time, unit: s, datatype: float64}\n"
            b'# - {name: flux, datatype: float32}\ntime flux\n1 2\n2 ""\n3 4\n'
        )

    def check(self, data: bytes) -> None:
        """Requires finite numbers in order of time, and a reason for each masked step."""
        (path := self.folder / "a.csv").write_bytes(data)
        recipes = [
            Recipe(),
            Recipe.named("astrowavenet", clip_lowest=1, by_cadence_no=len(data) % 2 == 0),
            Recipe(cadence=30, invert=True),
            Recipe(scramble="SCR3"),
        ]
        for recipe in recipes:
            (self.folder / str(os.getpid())).unlink(missing_ok=True)
            stages = _stages.Stages(str(self.folder), ReadOptions(), recipe, 50, skip_bad=False)
            with _allow_errors(), np.errstate(all="ignore"):
                plan = _plan.Plan()
                plan.add(stages.read(str(path))[0])
                for series in plan.splits((), drawn=len(data))[""]:
                    _, steps, curve, tally = stages.record(series)
                    if curve:
                        assert len(curve.time) == len(curve.flux) == len(curve.mask) == steps
                        assert np.isfinite([curve.time, curve.flux]).all()
                        assert (np.diff(curve.time) >= 0).all()
                        assert tally.masked.total() == steps - curve.mask.sum()


class Fits(LightCurve):
    """Light curves as FITS tables."""

    def seeds(self) -> Iterator[bytes]:
        """Yields a binary table and one of text. `check` pads their headers."""
        start = "SIMPLE=T BITPIX=8 NAXIS=0 KEPLERID=7 QUARTER=3 END BITPIX=8 NAXIS=2 NAXIS2=3 "
        names = "TFIELDS=3 TTYPE1='TIME' TUNIT1='s' TTYPE2='FLUX' TTYPE3='QUALITY' TNULL3=9 "
        binary = "NAXIS1=14 TFORM1='D' TFORM2='1E' TFORM3='I' TSCAL2=2. TZERO3=32768"
        text = "NAXIS1=6 TFORM1='F3.1' TFORM2='I2' TFORM3='A1' TBCOL1=1 TBCOL2=4 TBCOL3=6"
        rows = np.array([(n, n + 5, -32768) for n in range(3)], ">f8,>f4,>i2").tobytes()
        for kind, forms, data in (
            ("BINTABLE", binary, rows),
            ("TABLE", text, b"1.5 602.5 703.5 80"),
        ):
            header = start.replace("END", f"END XTENSION='{kind}'") + names + forms
            yield f"{header} END\n".encode() + data

    def check(self, data: bytes) -> None:
        """Expands each word of the first line into a header card, since mutations would break real cards."""
        words, _, rest = data.partition(b"\n")
        content = bytearray()
        for word in words.split()[:200]:
            key, equals, value = word.partition(b"=")
            content += (key.ljust(8) + equals + b" " + value).ljust(80)
            content += b" " * (-len(content) % 2880 if word == b"END" else 0)
        super().check(bytes(content) + rest)


class Reference(Target):
    """The old benchmark's CSV files, and result files."""

    def seeds(self) -> Iterator[bytes]:
        """Yields some forms of each."""
        yield b"MODEL IMAGE INFERENCE_TIME\r\n|a b.tflite| cat.bmp 2.5\r\n"
        yield b'\xef\xbb\xbfTimes;\nMODELS;Inference time (ms)\n"a.tflite,\'=b.tflite";1.211,5\n'
        trial = edgetpu_bench.Trial(1, 2, (1, 2), (3,), 2, ((1, 2),), 3, 4)
        machine = edgetpu_bench.Machine("x", None, "p", 2, False, None, None, None, ())
        run = edgetpu_bench.Run(
            "2026-01-02T03:04:05",
            machine,
            (edgetpu_bench.ModelResult("m", ("m",), trials=(trial,) * 2),),
        )
        yield json.dumps(json.loads(edgetpu_bench.as_json(run))).encode()

    def check(self, data: bytes) -> None:
        """Requires that comparing a file with itself finds no regression."""
        with _allow_errors():
            if data.startswith(b"{"):
                run = _stored.parse_run("r.json", data)
                judged = edgetpu_bench.compare(run, run)
                assert not judged.failed or not all(model.trials for model in run.models)
                edgetpu_bench.as_text(run)
            else:
                reference = _reference.parse_reference("r.csv", data)
                assert _old_gate.judge_files(reference, reference).verdict == "unchanged"


class Image(Target):
    """PNG and JPEG files. The native PNG decoder must agree with libpng."""

    _steps = preprocessing.preprocess(
        "decode|inception_crop(5, method='area')|flip_lr|randaug|value_range"
    )

    def seeds(self) -> Iterator[bytes]:
        """Yields small files of each kind."""
        yield from (
            pictures.saved(mode, "PNG", (5, 7), compress_level=0)
            for mode in ("L", "LA", "RGB", "RGBA")
        )
        yield from (pictures.jpeg(kind, (19, 21)) for kind in pictures.JPEGS)

    def check(self, data: bytes) -> None:
        """Repairs a PNG's checksums, or every mutation would be rejected there. Skips large images."""
        if data.startswith(_formats.PNG):
            content, at = bytearray(data), 8
            while at + 12 <= len(content) and (
                end := at + 8 + int.from_bytes(content[at : at + 4])
            ) + 4 <= len(content):
                content[end : end + 4] = zlib.crc32(content[at + 4 : end]).to_bytes(4)
                at = end + 4
            data, sizes = bytes(content), [content[16:20], content[20:24]]
        elif data.startswith(_formats.JPEG):
            frames = re.finditer(rb"(?=\xff[\xc0-\xcf]...(..)(..))", data, re.DOTALL)
            sizes = [
                bytearray(size)
                for frame in frames
                if data[frame.start() + 1] != 0xC4
                for size in frame.groups()
            ]
        else:
            return
        if all(int.from_bytes(size) < 1000 for size in sizes):
            with _allow_errors():
                self._steps({"image": [data]}, seed=len(data))
            with _allow_errors():
                pixels = images.decode(data)
                if data.startswith(_formats.PNG):
                    assert_same(pixels, _formats.decode(data, 3))


class Steps(Target):
    """Strings of preprocessing steps."""

    def seeds(self) -> Iterator[bytes]:
        """Yields most of the steps."""
        yield b"resize((3, 9), 'bicubic', True)|random_crop(2)|pad_to_shape([5, None, 4], 1, 'both')"
        yield b"resize_small(7)|inception_crop(4, 5, 90)|randaug|value_range(-1, 1, [0, 1, 2], 9.5, True)"
        yield b"to_float|random_zoom((0.1, 1), (0.5, 2))|random_contrast(0, 2)|random_hue(0.5)|to_uint8"
        yield b"resize((9, 20), 'lanczos3', True, True)|central_zoom(0.5)|random_saturation(0, 2)"
        yield b"standardize({'mean': [0, 1], 'std': [1, 2]}, key='x')|widen(3, key='x', mask_key='m')"
        yield b"random_resized_crop(5, (0.1, 1), (0.5, 2))|normalize(0.5, 0.2)|channels_first|keep('image')"
        yield b"onehot(5, 'x', 'y')|choice([1, 2], 'x')|strfmt('{x}')|lower|setdefault('z', 1)|concat(['y'])"

    def check(self, data: bytes) -> None:
        """Skips the steps that open files, and runs a string only if its numbers are small."""
        text = data.decode(errors="replace")
        if not text.isascii() or "lookup" in text or "tokenize" in text:
            return
        with _allow_errors():
            steps = preprocessing.preprocess(text)
            if not re.search(r"\d[\w.]{2}", text):
                steps({"image": pictures.picture(6, 9, 3)[None], "x": np.array([[1, 2]])}, seed=0)


class ColumnFolder(Target):
    """The manifest of a folder that `materialize` wrote. Its checksum is repaired after each mutation."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)

        def more(batch: core.Batch) -> core.Batch:
            sparse = core.Sparse([[0, 1]], [2.5], (len(batch["id"]), 3))
            return batch, sparse, core.object_array([np.ones((n, 2)) for n in batch["id"]])

        made = pipeline.materialize(Documents([2, 0, 3]), more, path=folder / "made", version=1)
        assert isinstance(made, pipeline.Materialized)
        self._manifest = Path(made.path, "feedline.json")
        self._seed = json.dumps(json.loads(self._manifest.read_bytes())).encode()

    def seeds(self) -> Iterator[bytes]:
        """Yields the manifest of a folder with every kind of leaf."""
        yield self._seed

    def check(self, data: bytes) -> None:
        """Requires a folder that opens to give complete rows."""
        with contextlib.suppress(
            ValueError, TypeError, LookupError, AttributeError, RecursionError
        ):
            stored = json.loads(data)
            del stored["checksum"]
            data = json.dumps({**stored, "checksum": core.digest(stored)}).encode()
        self._manifest.write_bytes(data)
        with _allow_errors():
            source = pipeline.Materialized(self._manifest.parent)
            rows = range(min(len(source), 9))
            assert len(batches.unstack(source.read(rows), len(rows))) == len(rows)


class ScanPart(Target):
    """A part file left by a killed scan. It must give the rows that were written, or be seen as damaged."""

    _BATCH = Documents([2, 0, 3]).read(range(3))

    def seeds(self) -> Iterator[bytes]:
        """Yields a part with one batch."""
        yield b"".join(_parts._encoded([self._BATCH, _parts.Skipped(1)], lambda *_: None))

    def check(self, data: bytes) -> None:
        """Reads it as the join does: the headers first, and then the values."""
        with contextlib.suppress(ValueError):
            list(_parts._decoded(io.BytesIO(data), values=False))
            for each in _parts._decoded(io.BytesIO(data), values=True):
                if not isinstance(each, _parts.Skipped):
                    columns = _flat.columns_of(each.form, iter(each.arrays))
                    assert_same(_flat.take(columns, np.arange(each.rows)), self._BATCH)


class Text(Target):
    """Texts, one on each line, which are split and looked up. Python's string methods are the oracle."""

    def seeds(self) -> Iterator[bytes]:
        """Yields words, and characters of each size."""
        yield "The cat, the CAT!\n\n é\t世界 😀 and a word of many bytes".encode()

    def check(self, data: bytes) -> None:
        """Every token must come back from the vocabulary."""
        texts = [b"a", *data.split(b"\n")]
        plain = [text.lower().translate(None, string.punctuation.encode()) for text in texts]
        for split, rows in {
            "whitespace": [text.split() for text in plain],
            "character": [[*map(str.encode, text.decode(errors="replace"))] for text in plain],
        }.items():
            layer = preprocessing.TextVectorization(split=split, ngrams=2, ragged=True)
            layer.adapt(texts)
            tokens = [token.encode(errors="surrogateescape") for token in layer.get_vocabulary()]
            found = [[tokens[index] for index in row] for row in layer(texts)]
            assert found == [[*row, *map(b" ".join, itertools.pairwise(row))] for row in rows]


class KerasConfig(Target):
    """The `config.json` of a `.keras` file."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        space = preprocessing.FeatureSpace(
            {"a": "string_categorical", "b": "float_discretized", "c": "float_normalized"},
            crosses=[("a", "b")],
            num_discretization_bins=2,
        )
        space.adapt({"a": ["x", "y"], "b": [1, 2], "c": [3, 4]})
        self._seed = json.dumps({"class_name": "FeatureSpace", "config": space.get_config()})
        (folder / "metadata.json").write_text("{}")

    def seeds(self) -> Iterator[bytes]:
        """Yields the config of a small FeatureSpace."""
        yield self._seed.encode()

    def check(self, data: bytes) -> None:
        """Requires a FeatureSpace that loads to survive a round trip through its config."""
        (self.folder / "config.json").write_bytes(data)
        with _allow_errors():
            preprocessing.load_layer(self.folder, "a_preprocessor")
        with _allow_errors():
            config = preprocessing.FeatureSpace.load(self.folder).get_config()
            assert repr(preprocessing.FeatureSpace.from_config(config).get_config()) == repr(config)


TARGETS: dict[str, type[Target]] = {
    "framing": Framing,
    "index": IndexFile,
    "columns": ColumnFolder,
    "part": ScanPart,
    "example": Example,
    "outline": Outline,
    "tensor": Tensor,
    "csv": Csv,
    "split": Split,
    "features": Features,
    "model": Model,
    "light_curve": LightCurve,
    "fits": Fits,
    "reference": Reference,
    "image": Image,
    "steps": Steps,
    "text": Text,
    "keras_config": KerasConfig,
}
