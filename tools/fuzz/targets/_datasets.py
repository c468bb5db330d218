"""TFDS's metadata, and the files that scans store."""

import contextlib
import io
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from feedline import core, pipeline, records
from feedline.core import batches
from feedline.pipeline.columns import _flat
from feedline.pipeline.scans import _parts
from feedline.tfds_source import features as f
from feedline.tfds_source.decoding import _decoder
from feedline.tfds_source.metadata import _feature_reader, _feature_writer, _splits
from feedline.tools.fuzz.targets._target import EXAMPLES, Target, allow_errors
from feedline.tools.testing import assert_same
from feedline.tools.testing.documents import Documents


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
        with allow_errors():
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
        with allow_errors():
            features = _feature_reader.read_features(document, lambda _: None, "features.json")
            repr(features)
            _decoder.Decoder(features, None, (), dict).decode(records.Payloads.of(EXAMPLES[:1]))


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
        with allow_errors():
            source = pipeline.Materialized(self._manifest.parent)
            rows = range(min(len(source), 9))
            assert len(batches.unstack(source.read(rows), len(rows))) == len(rows)


class ScanPart(Target):
    """A part file left by a killed scan. It must give the rows that were written, or be seen as damaged."""

    _BATCH = Documents([2, 0, 3]).read(range(3))

    def seeds(self) -> Iterator[bytes]:
        """Yields a part with one batch."""
        yield b"".join(_parts._encoded([self._BATCH, _parts.Skipped([1])], lambda *_: None))

    def check(self, data: bytes) -> None:
        """Reads it as the join does: the headers first, and then the values."""
        with contextlib.suppress(ValueError):
            list(_parts._decoded(io.BytesIO(data), values=False))
            for each in _parts._decoded(io.BytesIO(data), values=True):
                if not isinstance(each, _parts.Skipped):
                    columns = _flat.columns_of(each.spec, iter(each.arrays))
                    assert_same(_flat.take(columns, np.arange(each.rows)), self._BATCH)
