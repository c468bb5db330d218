"""TFRecord files of tf.Example or tf.SequenceExample, as a Source."""

from typing import Any

import numpy as np

from feedline import core
from feedline.records._record_source import RecordSource
from feedline.records.examples._infer import SchemaSurvey
from feedline.records.examples._parser import ExampleParser
from feedline.records.examples._schema import Schema
from feedline.records.files._framing import Payloads
from feedline.records.files._patterns import Patterns

# Inference reads this much at most. A change to either would change the schemas of large datasets.
_MOST_SURVEYED_BYTES = 64 << 20
_MOST_SURVEYED_RECORDS = 100_000

_BYTES_PER_READ = 1 << 20


class ExampleSource(RecordSource):
    """Random access to parsed records. A batch is a dict with the schema's keys.

    Nothing is read until it is needed.

    Args:
        patterns: The files, plain or compressed, in any form that `expand` takes.
        schema: Maps each feature to read to `Fixed`, `Variable` or `FeatureList`. If None, it is
            inferred: from all records, or from a sample spread over a large dataset. A later
            record that disagrees with the sample is then an error.
        verify: Whether to verify each payload's checksum.
    """

    def __init__(
        self, patterns: Patterns, schema: Schema | None = None, *, verify: bool = True
    ) -> None:
        super().__init__(patterns, verify=verify)
        self._parser = None if schema is None else ExampleParser(schema)
        self._lock = core.ForkSafeLock()

    @property
    def schema(self) -> Schema:
        """The schema that was given or inferred."""
        return dict(self._get_parser().schema)

    def read(self, indices: core.Indices) -> dict[str, Any]:
        """Returns these records as a batch."""
        return self._get_parser().parse(self.payloads(indices))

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
            payloads = self.payloads(indices)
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
