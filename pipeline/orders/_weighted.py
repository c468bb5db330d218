"""Orders that draw some rows more often than others."""

import functools
from typing import Any

import numpy as np
import numpy.typing as npt

from feedline import core
from feedline.core import nest
from feedline.pipeline import _native
from feedline.pipeline.orders._order import ByEpoch, Int64s, Order, groups
from feedline.pipeline.scans._scan import scan

_ROWS_PER_PART = 1 << 15  # So that temporary arrays stay in the processor's cache.


class _ByRow(Order):
    """An order that follows from one value for each row."""

    _rows: core.Array

    def __init__(self, values: str | npt.ArrayLike) -> None:
        self._given = values if isinstance(values, str) else np.array(values)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._given!r})"


class Weighted(_ByRow):
    """Draws rows in proportion to their weights. An epoch has as many rows as the source.

    A row whose share of an epoch is 2.3 rows comes 2 or 3 times in each, and one whose share is 0.25
    comes in every fourth epoch. So equal weights give a plain shuffle. It takes up to 32 bytes a row.

    Args:
        values: A weight of at least 0 for each row, or the name of the leaf that holds it.
    """

    _ends: core.Array
    _epochs: ByEpoch[core.Array]

    def bind(self, source: core.IndexableSource, key: int) -> Order:
        """Returns the order for one source."""
        weights = _values(self._given, source)
        largest = weights.max(initial=0) if weights.dtype.kind in "biuf" else 0
        if not (0 < largest < np.inf and weights.min() >= 0):
            raise core.ArgumentError(
                f"Weights must be finite numbers, at least 0 and not all 0, unlike {weights!r}."
            )
        rows, bound = _laid_out(key, len(source)), super().bind(source, key)
        ends = np.asarray(weights[rows], np.float64)
        ends /= largest
        np.cumsum(ends, out=ends)
        vars(bound).update(_rows=rows, _ends=ends, _epochs=ByEpoch())
        return bound

    def indices(self, positions: Int64s) -> Int64s:
        """Returns the source's index at each position."""
        result = self.shuffled(positions, self.size)
        for epoch, own in groups(positions // self.size):
            result[own] = self._epochs.get(epoch, self._draws)[result[own]]
        return result

    def _draws(self, epoch: int) -> core.Array:
        """Takes evenly spaced points along the rows' summed weights, which is systematic sampling."""
        # With the epoch's bits reversed, its points fall midway between those of earlier epochs.
        phase = ((self.key + int(f"{epoch % 2**20:020b}"[::-1], 2)) % 2**20 + 0.5) / 2**20
        draws, at = np.empty_like(self._rows), 0
        for start in range(0, self.size, _ROWS_PER_PART):
            part = slice(start, start + _ROWS_PER_PART)
            ends = (self._ends[part] / self._ends[-1] * self.size + phase).astype(np.int64)
            draws[at : ends[-1]] = self._rows[part].repeat(np.diff(ends, prepend=at))
            at = ends[-1]
        return draws


class Balanced(_ByRow):
    """Draws every class equally often, to within one row. An epoch has as many rows as the source.

    The rows of a class take turns, also across epochs. Each epoch is then shuffled as a whole.

    Args:
        values: The name of the leaf that holds each row's class, which a scan reads. Or the classes.
    """

    _starts: Int64s
    _counts: Int64s

    def bind(self, source: core.IndexableSource, key: int) -> Order:
        """Returns the order for one source."""
        _, classes, counts = np.unique(_values(self._given, source), False, True, True)
        rows, bound = _laid_out(key, len(source)), super().bind(source, key)
        rows = rows[np.argsort(classes[rows], kind="stable")].astype(np.int64)
        vars(bound).update(_rows=rows, _starts=core.splits_of(counts), _counts=counts)
        return bound

    def indices(self, positions: Int64s) -> Int64s:
        """Returns the source's index at each position."""
        draws = positions - positions % self.size + self.shuffled(positions, self.size)
        turns, classes = draws // len(self._counts), draws % len(self._counts)
        rows: Int64s = self._rows[self._starts[classes] + turns % self._counts[classes]]
        return rows


def _laid_out(key: int, size: int) -> core.Array:
    """Returns the rows in one random order for all epochs, so that neighbours' draws are unrelated."""
    key, rows = _native.derive_key(key, 2**63), np.empty(size, np.min_scalar_type(size))
    for start in range(0, size, _ROWS_PER_PART):
        part = np.arange(start, min(start + _ROWS_PER_PART, size))
        rows[start : start + len(part)] = _native.shuffle(key, size, part)
    return rows


def _values(given: str | core.Array, source: core.IndexableSource) -> core.Array:
    """Returns one value for each row, given them or the name of their leaf."""
    if isinstance(given, str):
        cheaper, names, chosen = source.read_leaves, [given], functools.partial(_chosen, given)
        read = None if cheaper is None else lambda indices: cheaper(indices, names)
        found = scan(source, chosen, action="Reading a leaf", read=read, recipe=given)
        given = np.asarray(found.read(np.arange(len(found))))
    if given.shape != (len(source),):
        raise core.ArgumentError(
            f"The order needs one value for each of the {len(source):,} rows of {source!r}, not "
            f"values of shape {given.shape}."
        )
    return given


def _chosen(name: str, batch: core.Batch, _: Int64s) -> Any:
    leaves = dict(nest.flatten(batch))
    if name not in leaves:
        raise core.UnknownNameError(f"There is no leaf {name!r}. {core.did_you_mean(name, leaves)}")
    if np.ndim(leaves[name]) != 1:
        raise core.ArgumentError(f"{name!r} must hold one value for each row, and it has several.")
    return leaves[name]
