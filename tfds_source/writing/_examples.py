"""Turns every form of a split, such as a generator or a data frame, into a stream of examples."""

import dataclasses
import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any, NoReturn

import numpy as np

from feedline import adapters, core
from feedline.core import batches, nest

_MOST_ROWS_PER_READ = 256
_BYTES_PER_READ = 16 << 20


@dataclasses.dataclass
class Examples:
    """A split that is about to be written.

    Attributes:
        numbered: Each example, after its number in whatever it came from.
        size: How many there are, if that is known.
        on_bad: Takes the number and the error of one that cannot be stored. If it returns, that
            example is left out.
        source: The Source that they are read from, if any.
    """

    numbered: Iterator[tuple[int, Any]]
    size: int | None
    on_bad: Callable[[int, Exception], None]
    source: core.IndexableSource | None = None


def by_split(splits: Mapping[str, Any]) -> dict[str, Examples]:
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


def _examples(split: str, rows: Any) -> Examples:
    if isinstance(rows, Examples):
        return rows
    refuse = functools.partial(_refuse, split)
    if isinstance(rows, Mapping):
        size = _rows_in(split, rows)
        return Examples(enumerate(_rows_of(rows)), size, refuse)
    if hasattr(rows, "columns") and not isinstance(rows, core.Source):
        rows = _from_frame(split, rows)
    # A source with an __iter__ of its own is written in the order that this gives.
    iterate = getattr(type(rows), "__iter__", core.IndexableSource.__iter__)
    if isinstance(rows, core.Source) and iterate is core.IndexableSource.__iter__:
        source = core.as_source(rows)
        numbered = in_pieces(functools.partial(read_examples, source), [range(len(source))])
        return Examples(numbered, len(source), refuse, source)
    if not isinstance(rows, Iterable):
        raise core.ArgumentTypeError(
            f"The split {split!r} must be an iterable of dicts, a dict of columns, a Source or a "
            f"data frame, not a {type(rows).__name__}."
        )
    return Examples(enumerate(rows), _size_of(rows), refuse)


def _size_of(rows: Any) -> int | None:
    try:
        return len(rows)
    except (TypeError, NotImplementedError):  # A tf.data.Dataset may have a __len__ that refuses.
        return None


def _refuse(split: str, number: int, error: Exception) -> NoReturn:
    raise core.ArgumentError(f"Example {number} of {split!r}: {error}") from error


def in_pieces(
    read: Callable[[Any], list[Any]], runs: Iterable[core.Indices]
) -> Iterator[tuple[int, Any]]:
    """Yields each index of `runs` and its example. The larger the examples, the fewer are read at once."""
    count = 1
    for run in runs:
        start = 0
        while len(piece := run[start : start + count]):
            examples = read(piece)
            yield from zip(map(int, piece), examples, strict=True)
            start += len(piece)
            fitting = _BYTES_PER_READ // (batches.size_in_bytes(examples[0]) + 1)
            count = max(1, min(2 * count, fitting, _MOST_ROWS_PER_READ))


def read_examples(source: core.IndexableSource, indices: core.Indices) -> list[Any]:
    """Returns examples of a source. Times become text, since TFDS has no type for them."""
    examples = source.__getitems__(indices)
    if examples and any(map(_holds_times, nest.leaves(examples[0]))):
        return [nest.map_leaves(_times_as_text, example) for example in examples]
    return examples


def _holds_times(leaf: Any) -> bool:
    values = batches.values_of(leaf)
    return isinstance(values, np.ndarray | np.generic) and values.dtype.kind in "mM"


def _times_as_text(leaf: Any) -> Any:
    def text(times: core.Array) -> Any:
        return core.object_array([*map(str, times.flat)]).reshape(times.shape)[()]

    return batches.map_values(text, leaf) if _holds_times(leaf) else leaf


def _from_frame(split: str, frame: Any) -> adapters.ArraySource:
    names = list(frame.column_names if hasattr(frame, "column_names") else frame.columns)
    if len(set(names)) < len(names):
        raise core.ArgumentError(f"The columns of {split!r} need distinct names, not {names}.")
    columns = {name: frame[name] for name in names}
    # A pandas index that has a name is data, and one without only numbers the rows.
    for name in getattr(getattr(frame, "index", None), "names", ()):
        if name is not None and name not in columns:
            columns[name] = frame.index.get_level_values(name)
    return adapters.ArraySource(columns)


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
