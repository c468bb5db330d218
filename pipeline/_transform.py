"""The forms that a transform can be given in, and transforms that handle one example at a time."""

import functools
import importlib
import inspect
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from feedline import core
from feedline.core import batches, nest
from feedline.pipeline._batch_info import BatchInfo, RowsInfo


@runtime_checkable
class _Step(Protocol):
    """What a `preprocessing.Step` is known by."""

    @property
    def operations(self) -> object: ...


Transform: TypeAlias = Callable[[core.Batch, BatchInfo], core.Batch]

TransformLike: TypeAlias = (
    str | _Step | Callable[[core.Batch], core.Batch] | Transform | Sequence["TransformLike"]
)
"""A string of preprocessing steps, a step, a function of `(batch)` or `(batch, info)`, or a list of these."""


def as_function(transform: TransformLike) -> Callable[..., core.Batch]:
    """Returns a function as it is, and any other form of transform as `preprocess` builds it."""
    if callable(transform):
        return transform
    if not isinstance(transform, str | list | tuple | _Step):
        raise core.ArgumentTypeError(
            "A transform must be a function of a batch, a string of steps, a step or a list of these, "
            f"not {transform!r}."
        )
    # By name, since that component builds on this one, and only these forms need it.
    preprocess = importlib.import_module("feedline.preprocessing").preprocess
    parts = map(as_function, transform) if isinstance(transform, list | tuple) else [transform]
    function: Callable[..., core.Batch] = preprocess(*parts)
    return function


def takes_info(function: Callable[..., Any], if_unclear: bool | None = None) -> bool:
    """Whether a function's second parameter is required, or is named `info`.

    Args:
        function: A function of a batch.
        if_unclear: The answer if it has `*args`, or a second parameter whose default is None. By
            default only the former takes `info`.
    """
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # A built-in.
        return False
    named = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if len(named) < 2:
        return if_unclear is not False and any(p.kind == p.VAR_POSITIONAL for p in parameters)
    name, default = named[1].name, named[1].default
    is_unclear = default is None and name != "out"
    return name == "info" or default is inspect.Parameter.empty or bool(is_unclear and if_unclear)


def as_transform(transform: TransformLike) -> Transform:
    """Returns any form of transform as a function of `(batch, info)`."""
    function = as_function(transform)
    return function if takes_info(function, True) else functools.partial(_without_info, function)


def _without_info(function: Callable[[Any], Any], batch: core.Batch, _: object) -> Any:
    return function(batch)


def is_rowwise(function: Any) -> bool:
    """Whether a transform's own class says that each row's result depends on nothing but that row."""
    return "_is_rowwise" in vars(type(function)) and function._is_rowwise()


def strings_consumed(function: Any) -> frozenset[str]:
    """Returns the keys whose strings a transform only hashes or looks up, and does not pass on.

    Its own class must list them, since a subclass or a proxy may look at the strings.
    """
    listing = vars(type(function)).get("_strings_consumed")
    return listing(function) if listing else frozenset()


def read_as_strings(source: Any, indices: core.Indices, names: frozenset[str]) -> core.Batch:
    """Reads a batch, in which the text under these keys may be `Strings` in place of `bytes` objects.

    The source's `_read_as_strings` is used only if it was written for the `read` that the source has.
    """
    for owner in (source, *type(source).__mro__) if names else ():
        if "_read_as_strings" in vars(owner):
            return source._read_as_strings(indices, names)
        if "read" in vars(owner):
            break
    return source.read(indices)


def on_rows(
    function: Callable[..., Any], source: core.IndexableSource
) -> Callable[[core.Batch, core.Indices], Any]:
    """Returns the function of a `Map` or a scan as a function of some rows of `source` and their indices."""
    if takes_info(function, False):
        return functools.partial(_with_info, function, source)
    return functools.partial(_without_info, function)


def _with_info(function: Transform, source: Any, batch: core.Batch, indices: core.Indices) -> Any:
    return function(batch, RowsInfo(source, np.asarray(indices, np.int64)))


def per_example(
    fn: Callable[[Any, "np.random.Generator"], Any],
    *,
    ragged: Collection[str] = (),
    objects: Collection[str] = (),
) -> Transform:
    """Returns a transform that calls `fn(example, rng)` on each row, and stacks the results.

    Results of the same shape become an array. Results that differ only in length become a `Ragged`, and
    any others become an object array. A leaf that `fn` returns untouched keeps its type. If a leaf's
    shape varies, name it in `ragged` or `objects`, so that it has the same type in every batch.

    Args:
        fn: Takes one example and a NumPy random generator, and returns the new example. The generator is
            seeded from `BatchInfo.seeds`, so its draws are the same after a resume and on any number of
            processes.
        ragged: The leaves that always become a `Ragged`. A nested leaf is named like `"steps/reward"`.
        objects: The leaves that always become an object array of arrays.
    """
    if not callable(fn):
        raise core.ArgumentTypeError(f"per_example takes a function (example, rng), not {fn!r}.")
    return _PerExample(
        fn, *({names} if isinstance(names, str) else set(names) for names in (ragged, objects))
    )


class _PerExample:
    def __init__(
        self, fn: Callable[[Any, "np.random.Generator"], Any], ragged: set[str], objects: set[str]
    ) -> None:
        self._fn, self._ragged, self._objects = fn, ragged, objects

    def __call__(self, batch: core.Batch, info: BatchInfo) -> core.Batch:
        examples = batches.unstack(batch, len(info.indices))
        if not examples and info._source:  # Only an example can show the result's leaves.
            first = RowsInfo(info._source, np.arange(1))
            return batches.take(self(info._source.read(first.indices), first), slice(0))
        # The original leaves are recorded first, since `fn` may edit the dict that it gets.
        given = [[row for _, row in nest.flatten(example)] for example in examples]
        varying = {
            id(given[0][column]): (leaf, [rows[column] for rows in given])
            for column, (_, leaf) in enumerate(nest.flatten(batch))
            if isinstance(leaf, core.Ragged) or (batches.holds_arrays(leaf) and leaf.ndim == 1)
        }
        results = []
        for example, generator in zip(examples, _generators(info), strict=False):
            try:
                results.append(self._fn(example, generator))
            except Exception as error:
                error.add_note(f"The example had the index {info.indices[len(results)]}.")
                raise

        def stack(path: str, rows: Sequence[Any]) -> Any:
            if path in self._objects:
                return core.object_array(rows)
            if path in self._ragged:
                return core.Ragged.from_row_lengths(batches.concatenate(rows), [*map(len, rows)])
            leaf, originals = varying.get(id(rows[0]), (None, []))
            if originals and all(a is b for a, b in zip(rows, originals, strict=True)):
                return leaf
            return batches.stack_leaf(path, rows)

        stacked = nest.zip_leaves(stack, results)
        paths = dict(nest.flatten(stacked))
        for name in (self._ragged | self._objects) - paths.keys():
            raise core.UnknownNameError(
                f"The results of per_example's function have no leaf {name!r}. "
                f"{core.did_you_mean(name, paths)}"
            )
        return stacked


def _generators(info: BatchInfo) -> Iterator[Any]:
    if isinstance(info, RowsInfo):
        return itertools.repeat(_NoGenerator(info))
    # PCG64 by name, because default_rng may move to another generator.
    return (np.random.Generator(np.random.PCG64(seed)) for seed in info.seeds.tolist())


class _NoGenerator:
    """Raises the error of a `RowsInfo`, but only if the function draws."""

    def __init__(self, info: RowsInfo) -> None:
        self._info = info

    def __getattr__(self, _: str) -> Any:
        return self._info.seeds
