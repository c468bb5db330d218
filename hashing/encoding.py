"""Turns bins into one-hot, multi-hot and count vectors, in the shapes that Keras gives."""

import math
from typing import Any

import numpy as np

from feedline import core

__all__ = ["encode", "encoded_shape", "to_scipy"]


def encoded_shape(shape: tuple[Any, ...], mode: str, squeezes: int = 2) -> tuple[Any, ...]:
    """Returns the shape of the result without its last axis, for values of this shape.

    For one-hot vectors, Keras's hashing layers drop a last axis of 1 twice, and its other layers once.
    """
    if mode != "one_hot":
        return shape[:-1]
    for _ in range(squeezes):
        if len(shape) > 1 and shape[-1] == 1:
            shape = shape[:-1]
    return shape


def encode(
    bins: Any, mode: str, depth: int, dtype: np.dtype[Any], *, sparse: bool, squeezes: int = 2
) -> Any:
    """Returns an array or a Sparse with a last axis of `depth`, or a Ragged of such rows.

    A bin of -1 adds nothing.
    """
    if isinstance(bins, core.Ragged) and (mode == "one_hot" or bins.ndim > 2):
        if sparse:
            raise core.ArgumentError(
                f"A ragged input of shape {bins.shape} gives a ragged {mode}, which cannot be sparse."
            )
        return core.Ragged.unchecked(
            encode(bins.values, mode, depth, dtype, sparse=False, squeezes=squeezes),
            bins.row_splits,
        )
    shape = encoded_shape(bins.shape, mode, squeezes)
    rows, values = _entries(bins, shape)
    if values.min(initial=0) < 0:
        rows, values = rows[values >= 0], values[values >= 0]
    if sparse:
        return _sparse(rows, values, (*shape, depth), dtype, counted=mode == "count")
    dense = np.zeros((*shape, depth), dtype)
    if mode == "count":
        np.add.at(dense.reshape(-1), rows * depth + values, dtype.type(1))
    else:
        dense.reshape(-1)[rows * depth + values] = 1
    return dense


def _entries(bins: Any, shape: tuple[int, ...]) -> tuple[core.Array, core.Array]:
    """Returns, for each value, the flat index of its vector within `shape`, and its bin."""
    if isinstance(bins, core.Ragged):
        return np.repeat(np.arange(len(bins)), bins.row_lengths()), np.asarray(bins.values)
    if isinstance(bins, core.Sparse):
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        return bins.indices[:, : len(shape)] @ np.array(strides, np.int64), bins.values
    return np.arange(bins.size) // max(1, math.prod(bins.shape[len(shape) :])), np.ravel(bins)


def _sparse(
    rows: core.Array, bins: core.Array, shape: tuple[int, ...], dtype: np.dtype[Any], counted: bool
) -> core.Sparse:
    order = np.lexsort((bins, rows))
    rows, bins = rows[order], bins[order]
    firsts = np.flatnonzero(np.diff(rows, prepend=-1) | np.diff(bins, prepend=-1))
    values = np.diff(firsts, append=len(rows)) if counted else np.ones(len(firsts))
    leading = np.unravel_index(rows[firsts], shape[:-1]) if shape[:-1] and len(rows) else ()
    return core.Sparse(np.stack([*leading, bins[firsts]], axis=1), values.astype(dtype), shape)


def to_scipy(sparse: core.Sparse) -> Any:
    """Returns a `csr_array` for two axes, and otherwise a `coo_array`."""
    scipy = core.require("scipy.sparse", "sparse=True")
    entries = (sparse.values, tuple(sparse.indices.T))
    return (scipy.csr_array if sparse.ndim == 2 else scipy.coo_array)(entries, shape=sparse.shape)
