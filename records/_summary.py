"""Summaries of TFRecord files: how many records they hold, and which features."""

import dataclasses
import itertools
import warnings
from typing import Any

from feedline import core, storage
from feedline.core import batches
from feedline.records.examples._infer import SchemaSurvey
from feedline.records.examples._parser import ExampleParser
from feedline.records.examples._schema import Schema
from feedline.records.files import _compression, _iterate
from feedline.records.files._patterns import Patterns, expand
from feedline.storage.indexed import Payloads, Place


@dataclasses.dataclass(frozen=True)
class FileSummary:
    """What `summarize` found in one file.

    Attributes:
        path: The file's path or URL.
        compression: "gzip", "zlib", or None for an uncompressed file.
        records: The number of records.
        payload_bytes: The total uncompressed size of their payloads.
    """

    path: str
    compression: str | None
    records: int
    payload_bytes: int


@dataclasses.dataclass(frozen=True)
class Summary:
    """The result of `summarize`.

    Attributes:
        files: A summary of each file.
        schema: The narrowest schema that fits every record, or None if there is none.
        schema_problem: If `schema` is None, the reason.
    """

    files: tuple[FileSummary, ...]
    schema: Schema | None
    schema_problem: str | None


def summarize(patterns: Patterns, progress: core.Advance | None = None) -> Summary:
    """Reads every record of some TFRecord files, and returns their counts, sizes and schema.

    Args:
        patterns: The files: paths, folders, globs or URLs. See `expand`.
        progress: Called repeatedly with the number of payload bytes read since its last call.
    """
    survey, problem, files = SchemaSurvey(), None, []
    for path in expand(patterns):
        count = size = 0
        for run in _iterate.read_runs(path):
            count, size = count + len(run.sizes), size + int(run.sizes.sum())
            try:
                if problem is None:
                    survey.add(run)
            except core.DataError as error:
                problem = str(error)
            if progress:
                progress(int(run.sizes.sum()))
        with storage.opened(path) as (file, _):
            compression = _compression.detect(file.read(_compression.HEAD_SIZE), path)
        files.append(FileSummary(path, compression, count, size))
    try:
        return Summary(tuple(files), None if problem else _shown_schema(survey), problem)
    except core.DataError as error:
        return Summary(tuple(files), None, str(error))


def head(patterns: Patterns, count: int) -> list[Any]:
    """Returns the first records of some TFRecord files, without building an index.

    Args:
        patterns: The files: paths, folders, globs or URLs. See `expand`.
        count: The maximum number of records.

    Returns:
        A dict for each record, or its `bytes` if no schema fits the records.
    """
    payloads = list(
        itertools.islice(_iterate.iterate(patterns), core.as_integer("count", count, 0))
    )
    survey = SchemaSurvey()
    try:
        survey.add(Payloads.of(payloads, lambda row: Place("the files", row)))
        schema = _shown_schema(survey)
    except core.DataError:
        return payloads
    if not schema:
        return payloads
    return batches.unstack(ExampleParser(schema).parse(payloads), len(payloads))


def _shown_schema(survey: SchemaSurvey) -> Schema:
    """A look at the files shows the other features, even if some have mixed types."""
    schema = survey.schema(drop_mixed=True)
    if reasons := " ".join(each.reason for each in survey.left_out()):
        warnings.warn(f"Features whose type varies are not shown. {reasons}", stacklevel=3)
    return schema
