"""TFRecord files of tf.Example or tf.SequenceExample, as a Source."""

from typing import Any

import numpy as np

from feedline import core
from feedline.records._files import RecordFiles
from feedline.records._framing import Payloads
from feedline.records._infer import SchemaSurvey
from feedline.records._parser import ExampleParser
from feedline.records._patterns import Patterns, expand
from feedline.records._schema import Schema
from feedline.records._segments import Segment, Segments

# Inference reads this much at most. A change to either would change the schemas of large datasets.
_MOST_SURVEYED_BYTES = 64 << 20
_MOST_SURVEYED_RECORDS = 100_000

_BYTES_PER_READ = 1 << 20


class ExampleSource(core.IndexableSource):
    """Random access to parsed records. A batch is a dict with the schema's keys.

    Nothing is read until it is needed.

    Args:
        patterns: The files, plain or compressed, in any form that `expand` takes.
        schema: Maps each feature to read to `Fixed`, `Variable` or `FeatureList`. If None, it is
            inferred: from all records, or from a sample spread over a large dataset. A later
            record that disagrees with the sample is then an error.
        verify: Whether to verify each payload's checksum.
    """

    rowwise = True

    def __init__(
        self, patterns: Patterns, schema: Schema | None = None, *, verify: bool = True
    ) -> None:
        self._files = RecordFiles(expand(patterns), verify=verify)
        self._parser = None if schema is None else ExampleParser(schema)
        self._segments: Segments | None = None
        self._lock = core.ForkSafeLock()

    @property
    def paths(self) -> list[str]:
        """The files, in order."""
        return list(self._files.paths)

    @property
    def schema(self) -> Schema:
        """The schema that was given or inferred."""
        return dict(self._get_parser().schema)

    @property
    def shard_sizes(self) -> tuple[int, ...]:
        """The number of records in each file."""
        return self._get_segments().sizes

    @property
    def fingerprint(self) -> str:
        """Identifies the records and their order, whatever the files' names and compression."""
        return core.digest("records", self._files.contents())

    def __len__(self) -> int:
        return len(self._get_segments())

    def read(self, indices: core.Indices) -> dict[str, Any]:
        """Returns these records as a batch."""
        return self._get_parser().parse(self._payloads(indices))

    def prefetch(self, indices: core.Indices) -> None:
        """Starts to fetch the files that hold these records."""
        self._files.prefetch(self._get_segments().locate(indices)[0])

    def __repr__(self) -> str:
        first, *others = self._files.paths
        return f"ExampleSource({first!r}{f' and {len(others)} more' if others else ''})"

    def _payloads(self, indices: core.Indices) -> Payloads:
        return self._files.read(*self._get_segments().locate(indices))

    def _get_segments(self) -> Segments:
        if self._segments is None:
            contents = enumerate(self._files.contents())
            self._segments = Segments(Segment(file, 0, count) for file, (count, _) in contents)
        return self._segments

    def _get_parser(self) -> ExampleParser:
        if self._parser is None:
            with self._lock:
                self._parser = self._parser or self._infer()
        return self._parser

    def _infer(self) -> ExampleParser:
        survey = SchemaSurvey()
        order = _spread(len(self), _MOST_SURVEYED_RECORDS)
        done = surveyed_bytes = 0

        def read(indices: core.Array) -> Payloads:
            nonlocal surveyed_bytes
            payloads = self._payloads(indices)
            surveyed_bytes += int(payloads.sizes.sum())
            return payloads

        while done < len(order) and surveyed_bytes < _MOST_SURVEYED_BYTES:
            step = max(1, min(done, done * _BYTES_PER_READ // (surveyed_bytes + 1)))
            survey.add_readable(read, order[done : done + step])
            done += step
            if not survey.rows and done >= min(len(order), 64):
                survey.add(read(order[:1]))  # Nothing parses, so this raises.
        advice = (
            f"The schema was inferred from {survey.rows:,} of {len(self):,} records. "
            "Pass a schema, such as records.infer_schema(patterns), which reads them all."
        )
        return ExampleParser(survey.schema(), exhaustive=True, advice=advice)


def _spread(size: int, most: int) -> core.Array:
    """Returns up to `most` distinct indices below `size`, of which every prefix is spread out."""
    count = min(size, most)
    evenly = np.arange(count) * size // max(count, 1)
    golden_ratio = np.uint64(0x9E3779B97F4A7C15)
    return evenly[np.argsort(np.arange(count, dtype=np.uint64) * golden_ratio)]
