"""Adapts one or more layers in a single pass over the data."""

import copy
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any, Protocol, TypeAlias

import numpy as np

from feedline import core, pipeline
from feedline.core import batches, frameworks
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


class _Learner(Protocol):
    _has_flat_rows: bool

    def _new_accumulator(self) -> Accumulator: ...
    def _fit(self, accumulator: Any) -> None: ...


_Key: TypeAlias = str | None


def adapt(
    layers: Mapping[_Key, _Learner],
    data: Any,
    steps: int | None,
    version: str | int | None,
    options: pipeline.ScanOptions,
    owner: object = None,
) -> None:
    """Fits each layer to the column with its key. A Loader's transform is skipped if it is `owner`."""
    core.check_keywords(options, [*pipeline.ScanOptions.__annotations__], "adapt has no option")
    accumulators = _Accumulators({key: layer._new_accumulator() for key, layer in layers.items()})
    most = None if steps is None else core.as_integer("steps", steps, 1)
    if isinstance(data, pipeline.Loader):
        transform = None if data.transform is owner else data.transform
        if most is None:
            _scan(accumulators, data.source, transform, version, options)
        elif transform is not data.transform:
            raise core.ArgumentError(
                "adapt cannot use steps with a Loader whose transform is the FeatureSpace being "
                "adapted. Leave out steps, or pass a Loader without that transform."
            )
        elif data.process.count > 1:
            raise core.ArgumentError(
                f"With steps, each of the {data.process.count} processes would learn other values from "
                "its own rows. Leave out steps, or adapt to a Loader with process=Process(0, 1)."
            )
        else:  # Iterating would change the Loader's position.
            for step in range(min(most, len(data)) if data.epochs else most):
                accumulators.add(data.batch_at(step))
    elif isinstance(data, core.Source):
        if most is not None:
            raise core.ArgumentError(
                "steps counts batches, so it cannot be used with a Source. To adapt to some of the "
                "rows, pass a Subset."
            )
        _scan(accumulators, data, None, version, options)
    elif _is_stream(data):
        flat_is_row = None in layers and layers[None]._has_flat_rows
        for batch in itertools.islice(data, most):
            accumulators.add(batch, flat_is_row)
    else:
        accumulators.add([*data] if isinstance(data, tuple) and not _holds_columns(data) else data)
    if accumulators.is_empty:
        raise core.ArgumentError("There is nothing to adapt to: the data has no rows.")
    _fit(layers, accumulators)


def _fit(layers: Mapping[_Key, _Learner], accumulators: "_Accumulators") -> None:
    """Fits all the layers. If one fails, all are restored to their earlier state."""
    before = [(layer, dict(vars(layer))) for layer in layers.values()]
    try:
        for key, layer in layers.items():
            with _columns.noting(key):
                layer._fit(accumulators.each[key])
    except BaseException:
        for layer, state in before:
            vars(layer).update(state)
        raise


def _holds_columns(batch: Any) -> bool:
    """Whether it is a dict or a table, or a tuple that begins with one."""
    if isinstance(batch, tuple):
        return bool(batch) and _holds_columns(batch[0])
    return isinstance(batch, Mapping) or hasattr(batch, "columns")


def _is_stream(data: Any) -> bool:
    """Whether it yields batches, and is not a container of values."""
    if isinstance(data, Mapping | tuple | range | str | bytes | core.Ragged | core.Sparse):
        return False
    if isinstance(data, list):
        return bool(data) and _holds_columns(data[0])
    marks = ("shape", "__array__", "__arrow_c_array__", "__arrow_c_stream__")
    return isinstance(data, Iterable) and not any(hasattr(data, mark) for mark in marks)


class _Accumulators:
    """An accumulator for each key."""

    def __init__(self, each: dict[_Key, Accumulator]) -> None:
        self.each, self.is_empty = each, True

    def add(self, batch: Any, flat_is_row: bool = False) -> None:
        while isinstance(batch, tuple) and batch:
            batch = batch[0]
        if flat_is_row and getattr(batch, "ndim", None) == 1:
            batch = np.asarray(frameworks.to_leaf(batch))[None]
        if isinstance(batch, Mapping) and pipeline.MASK in batch:
            batch = dict(batch)
            batch = batches.take(batch, np.asarray(batch.pop(pipeline.MASK)))
        for key, accumulator in self.each.items():
            values = _columns.column(batch, key)
            with _columns.noting(key):
                accumulator.add(values)
            self.is_empty = self.is_empty and _has_no_rows(values)


def _has_no_rows(values: Any) -> bool:
    is_single = isinstance(values, str | bytes) or not getattr(values, "ndim", 1)
    return not is_single and isinstance(values, Sized) and not len(values)


def _scan(
    accumulators: _Accumulators,
    source: core.Source,
    transform: Any,
    version: str | int | None,
    options: pipeline.ScanOptions,
) -> None:
    if not len(source):
        return
    if core.as_source(source).own_order is not None:
        raise core.ArgumentError(
            "adapt cannot scan a Mixture, because it would ignore the weights. Pass a Loader of it with "
            "steps=, which adapts to that many of its batches."
        )
    found = pipeline.scan(
        source,
        functools.partial(_transformed, transform),
        action="Adapting",
        recipe=(accumulators, transform and pipeline.versioned(transform, None)),
        version=version,
        gather=functools.partial(_summarized, copy.deepcopy(accumulators), len(source)),
        **options,
    )
    pipeline.warn_of_skipped(found, source)
    pipeline.avoid_string_objects(found)
    for part in range(len(found)):
        for accumulator, summary in zip(
            accumulators.each.values(), found.read([part]), strict=True
        ):
            accumulator.merge({name: field.values for name, field in summary.items()})
        accumulators.is_empty = False


def _transformed(transform: Any, batch: core.Batch, indices: core.Array) -> core.Batch:
    if transform is None:
        return batch
    return transform(batch, pipeline.BatchInfo(0, indices, indices, 0, lambda _: indices))


def _summarized(blank: _Accumulators, size: int, rows: range, read: Iterator[Any]) -> Iterator[Any]:
    """Accumulates one part of the source, and yields the summaries as a batch of one row."""
    accumulators = copy.deepcopy(blank)
    for _, batch in read:
        accumulators.add(batch)
    if not accumulators.is_empty:
        summaries = (
            accumulator.summary(len(rows) / size) for accumulator in accumulators.each.values()
        )
        yield tuple(
            {name: core.Ragged(field, [0, len(field)]) for name, field in summary.items()}
            for summary in summaries
        )
