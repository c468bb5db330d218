"""Steps on a list in each example, such as tokens or objects: cutting, padding, joining and indexing."""

import functools
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from feedline import core
from feedline.core import batches, nest
from feedline.pipeline import BatchInfo
from feedline.preprocessing._rows import as_leaf, map_rows
from feedline.preprocessing._step import (
    Columns,
    Keys,
    Step,
    as_key,
    as_keys,
    built_in,
    resolved,
)


def _lists(key: str, leaf: Any) -> core.Ragged:
    if (leaf := as_leaf(key, leaf)).ndim < 2:
        raise core.DataError(
            f"Each row of {key!r} must be a list, and lists must be of like items."
        )
    rows: core.Ragged = batches.uniform_rows(leaf)
    return rows


def to_length(rows: core.Ragged, length: int, sticky_end: bool, fill: Any) -> Any:
    """Returns the rows cut or padded to a length. `fill` is one value, or an array of one for each row."""
    places = rows.row_splits[:-1, None] + np.arange(length)
    is_real = places < rows.row_splits[1:, None]
    if sticky_end:
        places[:, -1] = rows.row_splits[1:] - 1
    items = rows.values[places[is_real]]
    if isinstance(items, core.Ragged) or batches.holds_arrays(items):
        spread = batches.spread(items, is_real.ravel())
        return core.Ragged.from_row_lengths(spread, np.full(len(rows), length))
    result = np.empty((len(rows), length, *items.shape[1:]), items.dtype)
    result.T[...] = batches.full(np.shape(fill), fill, items.dtype)
    result[is_real] = items
    return result


@built_in
def tolen(
    length: int | None,
    *,
    sticky_end: bool = False,
    pad_value: Any = None,
    pad_key: str | None = None,
    **keys: Unpack[Keys],
) -> Step:
    """Cuts each example's list to a length, or pads it at the end.

    The items may be tokens, strings, or arrays such as boxes and masks. If the items of a list differ
    in shape, the result is a `Ragged` that is padded with empty items.

    Args:
        length: The number of items in the result. 0 or None leaves the lists as they are.
        sticky_end: Whether a list that is cut keeps its last item.
        pad_value: The value to pad with, or a list with one for each key. For strings, 0 means "".
        pad_key: The key of each example's value to pad with, instead. Of a list, the first is taken.
        **keys: `key`, or `inkey` and `outkey`. A key may name a dict of lists, such as "objects".
    """
    size = core.as_integer("length", length or 0, 0, 2**31 - 1)
    sources, targets = resolved(keys, None, None)
    fills = pad_value if isinstance(pad_value, list | tuple) else [pad_value] * len(sources)
    if len(fills) != len(sources) or (size and not pad_key and any(x is None for x in fills)):
        raise core.ArgumentError(
            f"Give pad_key, or a pad_value for all or for each of {sources}, not {pad_value!r}."
        )

    def fitted(key: str, fill: Any, leaf: Any) -> Any:
        leaf = as_leaf(key, leaf)
        if leaf.ndim == 1 and batches.holds_arrays(leaf):  # Such as masks of each image's own size.
            fills = fill[:, None] if np.ndim(fill) else [fill] * len(leaf)
            return map_rows(lambda x, own: fitted(key, own, x[None])[0], leaf, fills, ragged=False)
        return to_length(_lists(key, leaf), size, sticky_end, fill)

    def applied(batch: Columns, info: BatchInfo) -> Columns:
        own, result = fills, {}
        if pad_key and size:
            pads = as_leaf(pad_key, batch[pad_key])
            firsts = (
                _items(pad_key, pads, np.zeros(len(pads), int), info) if pads.ndim > 1 else pads
            )
            own = [firsts] * len(sources)
        for key, target, fill in zip(sources, targets, own, strict=True):
            fit = functools.partial(fitted, key, fill)
            result[target] = nest.map_leaves(fit, batch[key]) if size else batch[key]
        return batch | result

    return Step(sources + (as_keys(pad_key) if pad_key else ()), targets, applied)


@built_in
def masked_concat(keys: Sequence[str], outkey: str = "text", **masks: Sequence[Any]) -> Step:
    """Joins several lists of each example, and writes masks that tell the parts apart.

    Args:
        keys: The keys of the lists, in order. Their items must have the same dtype and shape.
        outkey: The key to write.
        **masks: Each is a key to write, with a value for each of `keys`. For example,
            `mask_loss=[0, 1]` is 0 for each item of the first list and 1 for each of the second.
            Whole numbers become int32, and other numbers float32.
    """
    sources, marks = as_keys(keys), {}
    for name, given in masks.items():
        values = np.asarray(given)
        if values.shape != (len(sources),) or values.dtype.kind not in "bif":
            raise core.ArgumentError(f"{name} needs a number for each of {sources}, not {given!r}.")
        dtype = np.dtype({"b": "bool", "i": "int32", "f": "float32"}[values.dtype.kind])
        marks[name] = batches.full(values.shape, values, dtype)

    def joined(batch: Columns, _: BatchInfo) -> Columns:
        leaves = [as_leaf(key, batch[key]) for key in sources]
        parts = [*map(_lists, sources, leaves)]
        if len({(x.dtype, x.shape[2:]) for x in parts}) > 1 or None in parts[0].shape[2:]:
            found = ", ".join(f"{part.dtype} {part.shape[2:]}" for part in parts)
            raise core.DataError(
                f"The items of {sources} must be alike and of one shape, but are {found}."
            )
        lengths = np.stack([part.row_lengths() for part in parts], axis=1)
        part_of = np.repeat(np.tile(np.arange(len(parts)), len(lengths)), lengths.ravel())
        items = np.empty((len(part_of), *parts[0].values.shape[1:]), parts[0].dtype)
        for number, part in enumerate(parts):
            items[part_of == number] = part.values
        written = {outkey: items}
        for name, values in marks.items():
            written[name] = np.empty(items.shape, values.dtype)
            written[name].T[...] = values[part_of]
        rows = {k: core.Ragged.from_row_lengths(x, lengths.sum(axis=1)) for k, x in written.items()}
        is_ragged = any(isinstance(leaf, core.Ragged) for leaf in leaves)
        return batch | {key: x if is_ragged else x.to_dense() for key, x in rows.items()}

    return Step(sources, (as_key(outkey), *marks), joined)


@built_in
def getidx(inkey: str, index_key: str, outkey: str | None = None) -> Step:
    """Takes one item from each example's list.

    Args:
        inkey: The key of the lists.
        index_key: The key of the item's position. A negative one counts from the end.
        outkey: The key to write. By default `inkey` is overwritten.
    """
    target = as_key(outkey or inkey)

    def taken(batch: Columns, info: BatchInfo) -> Columns:
        positions = as_leaf(index_key, batch[index_key])
        if positions.ndim != 1 or positions.dtype.kind not in "iu":
            raise core.DataError(
                f"{index_key!r} must have one integer in each row, but it is {positions.dtype} "
                f"of the shape {positions.shape}."
            )
        return batch | {target: _items(inkey, batch[inkey], positions, info)}

    return Step((as_key(inkey), as_key(index_key)), (target,), taken)


def _items(key: str, leaf: Any, positions: core.Array, info: BatchInfo) -> Any:
    """Returns the item at a position of each row."""
    rows = _lists(key, leaf)
    lengths = rows.row_lengths()
    for row in np.flatnonzero((positions >= lengths) | (positions < -lengths))[:1]:
        raise core.DataError(
            f"{key!r} has {lengths[row]} items in row {row} (index {info.indices[row]}), so it has "
            f"no item {positions[row]}."
        )
    return rows.values[rows.row_splits[:-1] + positions.astype(np.int64) % lengths]
