"""Gathers what one or more layers learn from, in a single pass over the data."""

import copy
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any, Protocol

import numpy as np

from feedline import core, pipeline
from feedline.core import batches, frameworks, nest
from feedline.preprocessing.layers import _columns


class Accumulator(Protocol):
    """Accumulates the statistics that a layer learns from.

    A new accumulator must be picklable, and its attributes must include every setting that affects the
    result, because they are part of the cache key of the scan.
    """

    def add(self, values: Any) -> None:
        """Adds a batch of values."""

    def summary(self, share: float) -> dict[str, Any]:
        """Finishes, having seen the fraction `share` of the data, and returns flat arrays or Strings."""

    def merge(self, summary: dict[str, Any]) -> None:
        """Adds the summary of another accumulator."""


class Accumulators:
    """An accumulator for each column's key, and for a FeatureSpace each feature's dtype and fill."""

    def __init__(self, each: dict[Any, Accumulator], fills: dict[str, Any] | None = None) -> None:
        self.each, self._fills, self._is_empty = each, fills, True

    def read(
        self,
        data: Any,
        steps: int | None,
        version: str | int | None,
        options: pipeline.ScanOptions,
        *,
        owner: object = None,
        flat_is_row: bool = False,
    ) -> None:
        """Adds the data that `adapt` was given. A Loader's transform is skipped if it is `owner`."""
        core.check_keywords(options, [*pipeline.ScanOptions.__annotations__], "adapt has no option")
        most = None if steps is None else core.as_integer("steps", steps, 1)
        if isinstance(data, pipeline.Loader) and most is None:
            transform = None if data.transform is owner else data.transform
            self._scan(data.source, transform, version, options)
        elif isinstance(data, core.Source) and most is None:
            self._scan(data, None, version, options)
        else:
            for batch in _batches(data, most, owner, flat_is_row):
                self._add(batch)
        if self._is_empty:
            raise core.ArgumentError("There is nothing to adapt to: the data has no rows.")

    def _add(self, batch: Any) -> None:
        batch = _inputs(batch)
        if isinstance(batch, Mapping) and pipeline.MASK in batch:
            batch = dict(batch)
            batch = batches.take(batch, np.asarray(batch.pop(pipeline.MASK)))
        for key, accumulator in self.each.items():
            values = _columns.column(batch, key)
            with _columns.noting(key):
                accumulator.add(
                    _columns.filled(values, *self._fills[key]) if self._fills else values
                )
            is_single = isinstance(values, str | bytes) or not getattr(values, "ndim", 1)
            self._is_empty &= not is_single and isinstance(values, Sized) and not len(values)

    def _scan(self, source: Any, transform: Any, version: Any, options: Any) -> None:
        if not len(source):
            return
        if core.as_source(source).own_order is not None:
            raise core.ArgumentError(
                "adapt cannot scan a Mixture, because it would ignore the weights. Pass a Loader of it "
                "with steps=, which adapts to that many of its batches."
            )
        found = pipeline.scan(
            source,
            functools.partial(_transformed, transform),
            action="Adapting",
            recipe=(self, transform and pipeline.versioned(transform, None)),
            version=version,
            gather=functools.partial(copy.deepcopy(self)._summarized, len(source)),
            **options,
        )
        pipeline.warn_of_skipped(found, source)
        pipeline.avoid_string_objects(found)
        for part in range(len(found)):
            for accumulator, summary in zip(self.each.values(), found.read([part]), strict=True):
                accumulator.merge({name: field.values for name, field in summary.items()})
            self._is_empty = False

    def _summarized(self, size: int, rows: range, read: Iterator[Any]) -> Iterator[Any]:
        """Accumulates one part of the source in a copy, and yields the summaries as a batch of one row."""
        part = copy.deepcopy(self)
        for _, batch in read:
            part._add(batch)
        if not part._is_empty:
            summaries = tuple(each.summary(len(rows) / size) for each in part.each.values())
            yield nest.map_leaves(lambda field: core.Ragged(field, [0, len(field)]), summaries)


def _batches(data: Any, most: int | None, owner: object, flat_is_row: bool) -> Iterable[Any]:
    """Returns the batches of data that is not scanned."""
    if isinstance(data, pipeline.Loader) and most:
        if owner is not None and data.transform is owner:
            raise core.ArgumentError(
                "adapt cannot use steps with a Loader whose transform is the FeatureSpace being "
                "adapted. Leave out steps, or pass a Loader without that transform."
            )
        if data.process.count > 1:
            raise core.ArgumentError(
                f"With steps, each of the {data.process.count} processes would learn other values from "
                "its own rows. Leave out steps, or adapt to a Loader with process=Process(0, 1)."
            )
        # Iterating would change the Loader's position.
        return map(data.batch_at, range(min(most, len(data)) if data.epochs else most))
    if isinstance(data, core.Source):
        raise core.ArgumentError(
            "steps counts batches, so it cannot be used with a Source. To adapt to some of the "
            "rows, pass a Subset."
        )
    if not _is_stream(data):
        return [[*data] if isinstance(data, tuple) and not _holds_columns(data) else data]
    return (
        np.asarray(frameworks.to_leaf(x))[None] if flat_is_row and getattr(x, "ndim", 0) == 1 else x
        for x in map(_inputs, itertools.islice(data, most))
    )


def _inputs(batch: Any) -> Any:
    return _inputs(batch[0]) if isinstance(batch, tuple) and batch else batch


def _holds_columns(batch: Any) -> bool:
    """Whether it is a dict or a table, or a tuple that begins with one."""
    return isinstance(_inputs(batch), Mapping) or hasattr(_inputs(batch), "columns")


def _is_stream(data: Any) -> bool:
    """Whether it yields batches, and is not a container of values."""
    if isinstance(data, Mapping | tuple | range | str | bytes | core.Ragged | core.Sparse):
        return False
    if isinstance(data, list):
        return bool(data) and _holds_columns(data[0])
    marks = ("shape", "__array__", "__arrow_c_array__", "__arrow_c_stream__")
    return isinstance(data, Iterable) and not any(hasattr(data, mark) for mark in marks)


def _transformed(transform: Any, batch: core.Batch, indices: core.Array) -> core.Batch:
    if transform is None:
        return batch
    return transform(batch, pipeline.BatchInfo(0, indices, indices, 0, lambda _: indices))
