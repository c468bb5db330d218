"""Orders that draw some rows more often than others."""

import functools
from typing import Any

import numpy as np
import numpy.typing as npt

from feedline import core
from feedline.core import nest
from feedline.pipeline import _native
from feedline.pipeline.orders._order import Int64s, Order, groups
from feedline.pipeline.scans._scan import scan


class _ByRow(Order):
    """An order that follows from one value for each row: an array, or the name of a leaf."""

    def __init__(self, values: str | npt.ArrayLike) -> None:
        self._values = values if isinstance(values, str) else np.array(values)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._values!r})"

    def _values_for(self, source: core.IndexableSource) -> core.Array:
        values = _leaf(source, self._values) if isinstance(self._values, str) else self._values
        if values.shape != (len(source),):
            raise core.ArgumentError(
                f"{type(self).__name__} needs one value for each of the {len(source):,} rows of "
                f"{source!r}, not values of shape {values.shape}."
            )
        return values

    def _laid_out(self, places: Int64s) -> Int64s:
        """Returns the rows in one random order for all epochs, so that neighbours' draws are unrelated."""
        return _native.shuffle(_native.derive_key(self.key, 2**63), self.size, places)


class Weighted(_ByRow):
    """Draws rows in proportion to their weights. An epoch has as many rows as the source.

    A row whose share of an epoch is 2.3 rows comes 2 or 3 times in each, and one whose share is 0.25
    comes in every fourth epoch. So equal weights give a plain shuffle. It takes 16 bytes for each row.

    Args:
        weights: A weight of at least 0 for each row, or the name of the leaf that holds it.
    """

    _ends: Int64s

    def __init__(self, weights: str | npt.ArrayLike) -> None:
        super().__init__(weights)

    def bind(self, source: core.IndexableSource, key: int) -> Order:
        """Returns the order for one source."""
        weights = self._values_for(source)
        if weights.dtype.kind not in "biuf" or not (
            weights.min(initial=0) >= 0 and 0 < weights.max(initial=0) < np.inf
        ):
            raise core.ArgumentError(
                f"Weights must be finite numbers, at least 0 and not all 0, unlike {weights!r}."
            )
        bound: Any = super().bind(source, key)
        # As integers, whose sums are exact and fit in int64.
        scaled = weights[bound._laid_out(np.arange(len(source)))] / np.float64(weights.max())
        bound._ends = np.rint(scaled * 2.0 ** (62 - len(source).bit_length())).astype(np.int64)
        np.cumsum(bound._ends, out=bound._ends)
        return bound

    def indices(self, positions: Int64s) -> Int64s:
        """Returns the source's index at each position."""
        # Systematic sampling: an epoch takes evenly spaced points along the summed weights.
        spacing, rest = divmod(int(self._ends[-1]), self.size)
        numbers = self.shuffled(positions, self.size)
        points = numbers * spacing + numbers * rest // self.size
        for epoch, rows in groups(positions // self.size):
            # With the epoch's bits reversed, its points fall midway between those of earlier epochs.
            phase = (self.key + int(f"{epoch:064b}"[::-1], 2)) % 2**64
            points[rows] += phase * spacing >> 64
        return self._laid_out(np.searchsorted(self._ends, points, "right"))


class Balanced(_ByRow):
    """Draws every class equally often, to within one row. An epoch has as many rows as the source.

    The rows of a class take turns, also across epochs: none comes again until the others have come.
    Each epoch is shuffled as a whole.

    Args:
        labels: The name of the leaf that holds each row's class, which a scan reads. Or the classes.
    """

    _counts: Int64s
    _starts: Int64s
    _rows: Int64s

    def __init__(self, labels: str | npt.ArrayLike) -> None:
        super().__init__(labels)

    def bind(self, source: core.IndexableSource, key: int) -> Order:
        """Returns the order for one source."""
        bound: Any = super().bind(source, key)
        _, classes, bound._counts = np.unique(self._values_for(source), False, True, True)
        rows = bound._laid_out(np.arange(len(source)))
        bound._rows = rows[np.argsort(classes[rows], kind="stable")]
        bound._starts = core.splits_of(bound._counts)
        return bound

    def indices(self, positions: Int64s) -> Int64s:
        """Returns the source's index at each position."""
        draws = positions - positions % self.size + self.shuffled(positions, self.size)
        turns, classes = np.divmod(draws, len(self._counts))
        return self._rows[self._starts[classes] + turns % self._counts[classes]]


def _leaf(source: core.IndexableSource, name: str) -> core.Array:
    """Returns all the values of one leaf."""
    cheaper = source.read_leaves
    found = scan(
        source,
        functools.partial(_chosen, name),
        action="Reading a leaf",
        read=cheaper and (lambda indices: cheaper(indices, [name])),
        recipe=name,
    )
    return np.asarray(found.read(np.arange(len(found))))


def _chosen(name: str, batch: core.Batch, _: Int64s) -> Any:
    leaves = dict(nest.flatten(batch))
    if name not in leaves:
        raise core.UnknownNameError(f"There is no leaf {name!r}. {core.did_you_mean(name, leaves)}")
    if np.ndim(leaves[name]) != 1:
        raise core.ArgumentError(f"{name!r} must hold one value for each row, and it has several.")
    return leaves[name]
