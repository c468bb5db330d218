"""Turns every form of a split, such as a generator or a data frame, into a stream of framed records."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np

from feedline import core, formats, pipeline
from feedline.tfds_source.writing._encoder import Encoder, MisfitError

_MOST_ROWS_PER_READ = 8192
_BYTES_PER_READ = 4 << 20


@dataclasses.dataclass
class Stream:
    """A split that can only be iterated over. `size` is its length, if that is known."""

    examples: Iterator[Any]
    size: int | None

    def records(
        self, split: str, encoder: Encoder, advance: core.Advance
    ) -> Iterator[core.Strings]:
        """Yields the records in pieces. Each is made before the next example, which may reuse its arrays."""
        held, size = [], 0
        for number, example in enumerate(self.examples):
            try:
                held.append(encoder.encode(example))
            except MisfitError as error:
                _refuse(split, number, error)
            advance(1)
            if (size := size + len(held[-1])) > _BYTES_PER_READ:
                yield core.Strings.of(held)
                held, size = [], 0
        yield core.Strings.of(held)


@dataclasses.dataclass
class Rows:
    """A split that is read from a source, in parallel.

    Attributes:
        source: The source.
        runs: The rows to write, in order.
        size: Their number.
        on_bad: Takes the number and the error of a row that is damaged or does not fit. If it
            returns, that row is left out. By default the error is raised.
        skip_bad: Whether it may return.
        engine: Where the rows are read and encoded.
    """

    source: core.IndexableSource
    runs: Iterable[core.Indices]
    size: int
    on_bad: Callable[[int, Exception], None] | None = None
    skip_bad: bool = False
    engine: pipeline.Engine = "local"

    def records(
        self, split: str, encoder: Encoder, advance: core.Advance
    ) -> Iterator[core.Strings]:
        """Yields the records in pieces. The larger they turn out to be, the fewer are made at once."""
        count = 1

        def pieces() -> Iterator[core.Array]:
            for run in self.runs:
                start = 0
                while len(piece := run[start : (start := start + count)]):
                    yield np.asarray(piece)

        encode = functools.partial(_encoded, self.source, encoder, self.skip_bad)
        here = self.engine == "local" and not formats.is_thread_safe(self.source)
        threads = core.rows_at_once(self.source, core.usable_cpus())
        made = pipeline.map_in_order(encode, pieces(), self.engine, threads)
        most = core.rows_per_read(self.source, _MOST_ROWS_PER_READ)
        for encoded, faults in map(encode, pieces()) if here else made:
            for row, error in faults:
                (self.on_bad or functools.partial(_refuse, split))(row, error)
            yield from encoded
            advance(rows := sum(map(len, encoded)) + len(faults))
            fitting = _BYTES_PER_READ * rows // (sum(each.nbytes for each in encoded) + 1)
            count = max(1, min(max(8 * rows, count), fitting, most))


def _encoded(
    source: core.IndexableSource, encoder: Encoder, skip_bad: bool, rows: core.Array
) -> tuple[list[core.Strings], list[tuple[int, Exception]]]:
    """Returns the records of the good rows, and the number and the error of each bad one."""
    encoded: list[core.Strings] = []
    faults: list[tuple[int, Exception]] = []
    for some, found in core.bisect_damage(
        lambda some: encoder.encode_batch(source.read(some), len(some)), rows
    ):
        if not isinstance(found, Exception):
            encoded.append(found)
            continue
        faults.append((int(some[0]), found))
        if not skip_bad:
            break
    return encoded, faults


def _refuse(split: str, number: int, error: Exception) -> None:
    if isinstance(error, MisfitError):
        raise core.ArgumentError(f"Example {number} of {split!r}: {error}") from error
    raise error


def by_split(splits: Mapping[str, Any]) -> dict[str, Stream | Rows]:
    """Returns the examples of each split."""
    if not isinstance(splits, Mapping) or not splits:
        raise core.ArgumentTypeError(
            "splits must be a non-empty dict, such as {'train': examples}."
        )
    for split in splits:
        if not isinstance(split, str) or not re.fullmatch(r"\w+(-\w+)*", split) or split == "all":
            raise core.ArgumentError(
                f"A split's name must be a word other than 'all', not {split!r}."
            )
    return {split: _examples(split, rows) for split, rows in splits.items()}


def _examples(split: str, rows: Any) -> Stream | Rows:
    if isinstance(rows, Rows):
        return rows
    if isinstance(rows, Mapping):
        size = _rows_in(split, rows)
        return Stream(_rows_of(rows), size)
    if hasattr(rows, "columns") and not isinstance(rows, core.Source):
        rows = _from_frame(split, rows)
    # A source with an __iter__ of its own is written in the order that this gives.
    iterate = getattr(type(rows), "__iter__", core.IndexableSource.__iter__)
    if isinstance(rows, core.Source) and iterate is core.IndexableSource.__iter__:
        rows = core.as_source(rows)
        if rows.own_order is None:  # A Mixture has one, and says why it cannot be iterated over.
            return Rows(rows, [range(len(rows))], len(rows))
    if not isinstance(rows, Iterable):
        raise core.ArgumentTypeError(
            f"The split {split!r} must be an iterable of dicts, a dict of columns, a Source or a "
            f"data frame, not a {type(rows).__name__}."
        )
    return Stream(iter(rows), _size_of(rows))


def _size_of(rows: Any) -> int | None:
    try:
        return len(rows)
    except (TypeError, NotImplementedError):  # A tf.data.Dataset may have a __len__ that refuses.
        return None


def _from_frame(split: str, frame: Any) -> formats.ArraySource:
    names = list(frame.column_names if hasattr(frame, "column_names") else frame.columns)
    if len(set(names)) < len(names):
        raise core.ArgumentError(f"The columns of {split!r} need distinct names, not {names}.")
    columns = {name: frame[name] for name in names}
    # A pandas index that has a name is data, and one without only numbers the rows.
    for name in getattr(getattr(frame, "index", None), "names", ()):
        if name is not None and name not in columns:
            columns[name] = frame.index.get_level_values(name)
    return formats.ArraySource(columns)


def _rows_in(split: str, columns: Any) -> int:
    if not isinstance(columns, Mapping):
        return len(columns) if isinstance(columns, Sized) and not isinstance(columns, str) else -1
    sizes = {name: _rows_in(split, column) for name, column in columns.items()}
    if len(set(sizes.values())) != 1 or min(sizes.values()) < 0:
        raise core.ArgumentError(f"The columns of {split!r} must be lists of one length: {sizes}.")
    return min(sizes.values())


def _rows_of(columns: Any) -> Iterator[Any]:
    if not isinstance(columns, Mapping):
        rows: Iterator[Any] = iter(columns)
        return rows
    rows = zip(*map(_rows_of, columns.values()), strict=True)
    return (dict(zip(columns, row, strict=True)) for row in rows)
