"""A first look at files: how many records they hold, and what is in them."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any

from feedline import core, storage
from feedline.core import batches
from feedline.records.examples._infer import SchemaSurvey
from feedline.records.examples._parser import ExampleParser
from feedline.records.examples._schema import Schema
from feedline.records.files import _compression, _iterate
from feedline.records.files._framing import Payloads, Place
from feedline.records.files._patterns import Patterns, expand


@dataclasses.dataclass(frozen=True)
class FileSummary:
    """One file, with the number of its records and the size of their payloads."""

    path: str
    compression: str | None
    records: int
    payload_bytes: int


@dataclasses.dataclass(frozen=True)
class Summary:
    """Some files.

    Attributes:
        files: Each of them.
        schema: The narrowest that fits all records, or None if none does.
        schema_problem: Why none does.
    """

    files: tuple[FileSummary, ...]
    schema: Schema | None
    schema_problem: str | None


def summarize(patterns: Patterns, progress: Callable[[int], object] | None = None) -> Summary:
    """Streams through the files, and tells `progress` the size of the payloads that it has read."""
    survey, problem, files = SchemaSurvey(), None, []
    for path in expand(patterns):
        count = size = 0
        for run in _iterate.read_runs(path, verify=True, on_damage=None):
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
        return Summary(tuple(files), None if problem else survey.schema(), problem)
    except core.DataError as error:
        return Summary(tuple(files), None, str(error))


def head(patterns: Patterns, count: int) -> list[Any]:
    """Returns the first records as dicts, or as bytes if no schema fits them. It builds no index."""
    payloads = list(
        itertools.islice(_iterate.iterate(patterns), core.as_integer("count", count, 0))
    )
    survey = SchemaSurvey()
    try:
        survey.add(Payloads.of(payloads, lambda row: Place("the files", row)))
        schema = survey.schema()
    except core.DataError:
        return payloads
    if not schema:
        return payloads
    return batches.unstack(ExampleParser(schema).parse(payloads), len(payloads))
