"""Turns ragged leaves into dense ones, and back."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from feedline import core
from feedline.core import batches, nest
from feedline.formats import _nests


def as_ragged(batch: core.Batch, paths: Collection[str]) -> core.Batch:
    """Makes these leaves Ragged, also in a batch whose rows happen to have one length."""
    leaves = dict(nest.flatten(batch))
    for path in paths:
        if path not in leaves or np.ndim(leaves[path]) < 2:
            known = [name for name, leaf in leaves.items() if np.ndim(leaf) > 1]
            raise core.UnknownNameError(
                f"ragged names {path!r}, but the batch has no sequence of that name. "
                f"{core.did_you_mean(path, known)}"
            )
    return nest.zip_leaves(
        lambda path, leaf: batches.uniform_rows(leaf[0]) if path in paths else leaf[0], [batch]
    )


def padded(batch: core.Batch, length: int | None) -> core.Batch:
    """Pads ragged rows with 0 or b"" to `length`, or to the batch's longest row if that is None."""
    return nest.zip_leaves(lambda path, leaves: _dense(path, leaves[0], length), [batch])


def _dense(path: str, leaf: Any, length: int | None) -> Any:
    if isinstance(leaf, core.Sparse):
        return leaf.to_dense()
    if isinstance(leaf, core.Ragged):
        dense = leaf.to_dense()
    elif batches.holds_arrays(leaf) and leaf.ndim == 1:
        dense = _joined(path, leaf)
    else:
        return leaf
    if length is None or dense.shape[1] == length:
        return dense
    if dense.shape[1] > length:
        raise core.ArgumentError(
            f"A row of {_nests.named(path)} is {dense.shape[1]} long, which is more than "
            f"pad={length}. Pass a larger pad, or shorten the rows in a transform."
        )
    wider = _blank((len(dense), length, *dense.shape[2:]), dense.dtype)
    wider[:, : dense.shape[1]] = dense
    return wider


def _joined(path: str, rows: core.Array) -> core.Array:
    if len({row.ndim for row in rows}) > 1:
        raise core.ArgumentError(
            f"The rows of {_nests.named(path)} differ in rank, and cannot be padded."
        )
    dense = _blank((len(rows), *np.max([row.shape for row in rows], axis=0)), rows[0].dtype)
    for out, row in zip(dense, rows, strict=True):
        out[tuple(map(slice, row.shape))] = row
    return dense


def _blank(shape: Sequence[int], dtype: np.dtype[Any]) -> core.Array:
    return np.full(shape, b"", dtype) if dtype.kind == "O" else np.zeros(shape, dtype)
