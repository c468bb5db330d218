"""Runs image operations on a leaf of a batch, whether each row holds one image or several."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from feedline import core, images
from feedline.core import batches, nest
from feedline.images.operations import MOVE, Kind, Operation
from feedline.pipeline import BatchInfo
from feedline.preprocessing._rows import as_leaf
from feedline.preprocessing._step import Columns, Step

_Adapted: TypeAlias = Callable[..., tuple[Sequence[Operation], core.Array | None]]


def apply(
    step: Step, batch: Columns, info: BatchInfo, adapted: _Adapted, tracked: bool
) -> tuple[list[Any], dict[str, core.Array]]:
    """Returns the new leaf for each key of the step, and how it moved the first image of each row.

    All images of a row get the same random draws. `adapted` is the method of a `Follower`. Unless
    they are `tracked`, there are no moves.
    """
    pairs = itertools.zip_longest(step.reads, step.present)
    found = [
        _for_key(*adapted(key, step.operations, batch), batch, key, present, info, tracked)
        for key, present in pairs
    ]
    return [leaf for leaf, _ in found], {k: x for k, (_, x) in zip(step.reads, found, strict=True)}


def _for_key(
    chain: Sequence[Operation],
    given: core.Array | None,
    batch: Columns,
    key: str,
    present: str | None,
    info: BatchInfo,
    tracked: bool,
) -> tuple[Any, core.Array]:
    leaf = batch[key]
    if isinstance(leaf, dict | core.Sparse):
        raise core.ArgumentTypeError(f"{key!r} holds no images: it is a {type(leaf).__name__}.")
    leaf = core.object_array(leaf) if isinstance(leaf, list | tuple) else leaf
    flags = None if present is None else as_leaf(present, batch[present])
    if flags is not None and flags.dtype != bool and len(flags):
        raise core.ArgumentTypeError(
            f"present takes bools, but {present!r} holds {flags.dtype}. Use the step is_present to make "
            "them."
        )

    # In a Map or a scan there are none to be had.
    seeds = info.seeds if any(each.is_random for each in chain) else np.zeros(len(leaf), np.int64)

    moves = [np.zeros((len(leaf), 0, len(MOVE)))]

    def run(chain: Sequence[Operation], items: Any, rows: core.Array, present: Any) -> core.Array:
        moved: list[core.Array] = []
        results = images.run(
            chain,
            items,
            seeds[rows],
            given=None if given is None else given[rows],
            moves=moved if tracked else None,
            present=present,
            name=lambda item: f"{key!r} in row {rows[item]} (index {info.indices[rows[item]]})",
            spec=lambda: spec_of_files(info.spec, key),
        )
        if not (tracked and any(each.moves for each in chain)):
            return results
        seen = np.ones(len(rows), bool) if present is None else present
        firsts = np.argsort(~seen, kind="stable")[::-1]  # The last that is written stays.
        for each in (*moved, _staying(results, chain[-1], moved, seen)):
            moves.append(np.zeros((len(leaf), *each.shape[1:])))
            moves[-1][rows[firsts]] = each[firsts]
        return results

    try:
        result = _applied(chain, leaf, flags, np.arange(len(leaf)), run)
        return result, np.concatenate(moves, 1) if tracked else moves[0]
    except _MisfitError as error:
        raise core.DataError(
            f"{present!r} must have a bool for each image of {key!r}, or for each row, but {error}."
        ) from None


def _staying(
    results: core.Array, last: Operation, moved: list[core.Array], present: core.Array
) -> core.Array:
    """Returns a move for each image that has made none, by which its masks still get its size.

    That of an absent image comes from no pixels, so its masks hold only their fill.
    """
    axes = slice(-2, None) if last.kind == Kind.CHANNELS_FIRST else slice(-3, -1)
    sizes = results.shape[axes] if results.ndim > 1 else [each.shape[axes] for each in results]
    stays = np.zeros((len(results), 1, len(MOVE)))
    stays[:, 0, :6], stays[:, 0, 8:10] = (1, 0, 0, 0, 1, 0), sizes
    stays[present, 0, 6:8] = stays[present, 0, 8:10]
    for each in moved:
        stays[each.any(axis=(1, 2))] = 0
    return stays


def spec_of_files(spec: Any, key: str) -> core.Spec:
    """Returns the spec of a key's files. If an earlier step made that key, they are some image leaf's."""
    files = {path: leaf for path, leaf in nest.flatten(spec) if leaf and leaf.dtype == object}
    pictures = [leaf for leaf in files.values() if leaf.meaning == "image" or leaf.orient is None]
    found = {leaf.orient for leaf in pictures} or {False}
    return files.get(key) or core.Spec(object, orient=found.pop() if len(found) == 1 else None)


class _MisfitError(Exception):
    """The bools of `present` do not match the images."""


def _applied(
    chain: Sequence[Operation],
    leaf: Any,
    present: Any,
    rows: core.Array,
    run: Callable[..., core.Array],
) -> Any:
    """Runs `chain` on every image in `leaf`, and returns a leaf with the same outer structure.

    `rows` gives, for each item of `leaf`, its row in the batch. `present` has the items' bools, or is
    None.
    """
    objects = leaf.dtype.kind in "OS"
    if present is not None and len(present) != len(leaf):
        raise _MisfitError(f"it has {len(present)} for {len(leaf)}")
    if isinstance(leaf, core.Ragged):
        if objects or leaf.ndim != 4:
            lengths = leaf.row_lengths()
            inner = _of_values(present, lengths)
            values = _applied(chain, leaf.values, inner, np.repeat(rows, lengths), run)
            return core.Ragged.unchecked(values, leaf.row_splits)
        # These are images that differ only in their height.
        leaf, objects = core.object_array(list(leaf)), True
    if not objects and leaf.ndim < 4 and chain[0].kind == Kind.SCALE:
        # Steps such as value_range also work on arrays that are not images.
        flat = leaf.reshape(
            len(leaf), 1, math.prod(leaf.shape[1:-1]), leaf.shape[-1] if leaf.ndim > 1 else 1
        )
        scaled = _applied(chain[:1], flat, present, rows, run) if leaf.size else np.float32(flat)
        scaled = scaled.reshape(leaf.shape)
        return _applied(chain[1:], scaled, present, rows, run) if chain[1:] else scaled
    outer = leaf.shape if objects else leaf.shape[: max(1, leaf.ndim - 3)]
    if not math.prod(outer):
        return np.empty(outer, object) if objects else _none_of(chain, leaf, outer)
    if batches.holds_arrays(leaf) and leaf.flat[0].ndim > 3:  # Videos that differ in size.
        flags = [None] * len(leaf) if present is None else [np.array([each]) for each in present]
        videos = [
            _applied(chain, video[None], flags[item], rows[[item]], run)[0]
            for item, video in enumerate(leaf)
        ]
        return batches.stack_leaf("", videos)
    each = np.repeat(rows, math.prod(outer[1:]))
    items = leaf.reshape(len(each), *leaf.shape[len(outer) :])
    result = run(chain, items, each, _of_images(present, outer))
    return result.reshape(*outer, *result.shape[1:])


def _of_values(present: Any, lengths: core.Array) -> Any:
    """Returns the bools for the values of a Ragged whose rows have these lengths."""
    if present is None:
        return None
    if present.ndim == 1:
        return np.repeat(present, lengths)
    ragged = batches.uniform_rows(present)
    if not np.array_equal(ragged.row_lengths(), lengths):
        raise _MisfitError("their rows differ in length")
    return ragged.values


def _of_images(present: Any, outer: tuple[int, ...]) -> core.Array | None:
    """Returns one bool for each image of an array with these leading axes."""
    if present is None:
        return None
    if isinstance(present, core.Ragged) and len(outer) > 1:
        values = _of_values(present, np.full(outer[0], outer[1]))
        return _of_images(values, (outer[0] * outer[1], *outer[2:]))
    if present.shape != outer[: present.ndim]:
        raise _MisfitError(f"it has the shape {present.shape}, and the images have {outer}")
    return np.repeat(present.ravel(), math.prod(outer[present.ndim :]))


def _none_of(chain: Sequence[Operation], leaf: core.Array, outer: tuple[int, ...]) -> core.Array:
    """Returns an empty array with the dtype and the image shape that `chain` would produce."""
    blank = np.zeros([1, *(size or 1 for size in leaf.shape[len(outer) :])], leaf.dtype)
    result = images.run(chain, blank)
    return np.empty((*outer, *result.shape[1:]), result.dtype)
