"""Pads ragged leaves, and finds the rows that only pad a batch."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from feedline.core import batches, nest
from feedline.core._arguments import did_you_mean
from feedline.core._errors import ArgumentError, UnknownNameError
from feedline.core._leaves import Array, Ragged
from feedline.core._spec import Spec

MASK = "_mask"
"""The key of the leaf that says which rows of a batch are real."""

Pad: TypeAlias = float | Mapping[str, Any]
"""What fills the rest of a row: one number, or a value for each leaf by its path."""

IGNORED_LABEL = -100
"""The label that PyTorch's cross-entropy, and so a Hugging Face model, does not score."""

Side: TypeAlias = Literal["right", "left"]


def fills(pad: Pad | None, specs: Mapping[str, Spec]) -> dict[str, Any]:
    """Returns the value that pads each leaf in `specs`. One that `pad` leaves out has its spec's, or 0.

    >>> fills({"labels": -100}, {"ids": Spec(int, fill=1), "labels": Spec(int), "x": Spec(float)})
    {'ids': 1, 'labels': -100, 'x': 0}
    """
    if not isinstance(pad, Mapping):
        pad = {} if pad is None else {path: pad for path, x in specs.items() if x.dtype != object}
    for path, value in pad.items():
        if path not in specs:
            raise UnknownNameError(
                f"pad names {path!r}, but no leaf of that name is padded. {did_you_mean(path, specs)}"
            )
        if not np.isscalar(value):
            raise ArgumentError(f"The pad of {nest.named(path)} must be one value, not {value!r}.")
        try:
            batches.full((), value, specs[path].dtype)
        except ArgumentError as error:
            raise ArgumentError(f"pad cannot fill {nest.named(path)}. {error}") from None
    return {path: pad.get(path, spec.fill or 0) for path, spec in specs.items()}


def as_ragged(batch: Any, paths: Collection[str]) -> Any:
    """Makes these leaves Ragged, also in a batch whose rows happen to have one length."""
    leaves = dict(nest.flatten(batch))
    for path in paths:
        if path not in leaves or np.ndim(leaves[path]) < 2:
            known = [name for name, leaf in leaves.items() if np.ndim(leaf) > 1]
            raise UnknownNameError(
                f"ragged names {path!r}, but the batch has no sequence of that name. "
                f"{did_you_mean(path, known)}"
            )
    return nest.map_paths(lambda path, x: batches.uniform_rows(x) if path in paths else x, batch)


def lists_as_ragged(batch: Any) -> Any:
    """Makes each leaf Ragged that a user's function gave as a list of sequences, as tokenizers do."""

    def ragged(path: str, leaf: Any) -> Any:
        listed = isinstance(leaf, list) and leaf and isinstance(leaf[0], list | np.ndarray)
        return batches.uniform_rows(batches.stack_leaf(path, leaf)) if listed else leaf

    return nest.map_paths(ragged, batch)


def value_mask(leaf: Ragged, width: int, side: Side = "right") -> Array:
    """Returns which places hold a value once the rows are padded to `width` on that side."""
    places = np.arange(width) if side == "right" else np.arange(width)[::-1]
    return places < leaf.row_lengths()[:, None]


def dense(leaf: Ragged, mask: Array, fill: Any = 0) -> Array:
    """Returns an array with the values at the places of their `value_mask`, and `fill` elsewhere."""
    values = leaf.values.to_dense(fill or None) if isinstance(leaf.values, Ragged) else leaf.values
    result = _blank((*mask.shape, *values.shape[1:]), values.dtype)
    if fill:
        result[...] = batches.full((), fill, values.dtype)
    result[mask] = values
    return result


def padded(batch: Any, length: int | None) -> Any:
    """Pads ragged rows with 0 or b"" to `length`, or to the batch's longest row if that is None."""
    return nest.map_paths(lambda path, leaf: _padded_leaf(path, leaf, length), batch)


def _padded_leaf(path: str, leaf: Any, length: int | None) -> Any:
    if batches.holds_arrays(leaf) and leaf.ndim == 1:
        leaf = _joined(path, leaf)
        if length is None:
            return leaf
        leaf = batches.uniform_rows(leaf)
    if not isinstance(leaf, Ragged):
        return batches.unsparse(leaf)
    longest = int(leaf.row_lengths().max(initial=0))
    if length is not None and longest > length:
        raise ArgumentError(
            f"A row of {nest.named(path)} is {longest} long, which is more than "
            f"pad={length}. Pass a larger pad, or shorten the rows in a transform."
        )
    return dense(leaf, value_mask(leaf, length or longest))


def _joined(path: str, rows: Array) -> Array:
    if len({row.ndim for row in rows}) > 1:
        raise ArgumentError(f"The rows of {nest.named(path)} differ in rank, and cannot be padded.")
    result = _blank((len(rows), *np.max([row.shape for row in rows], axis=0)), rows[0].dtype)
    for out, row in zip(result, rows, strict=True):
        out[tuple(map(slice, row.shape))] = row
    return result


def _blank(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    return np.full(shape, b"", dtype) if dtype.kind == "O" else np.zeros(shape, dtype)


def padding_mask(batch: Any) -> Array | None:
    """Returns the `_mask` of a dict batch, or of a tuple's inputs, if it marks any row as not real."""
    inputs = batch[0] if isinstance(batch, tuple) and batch else batch
    mask = inputs.get(MASK) if isinstance(inputs, dict) else None
    marks = isinstance(mask, np.ndarray) and mask.dtype == bool and mask.ndim == 1
    return mask if marks and not np.all(mask) else None


def real_rows(batch: Any) -> Any:
    """Returns a batch without its padded and damaged rows, unless that would leave none."""
    mask = padding_mask(batch)
    if mask is None or not mask.any():
        return batch
    return nest.map_present(lambda leaf: leaf[np.flatnonzero(mask)], batch)
