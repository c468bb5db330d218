"""Keras's Discretization."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from feedline import core
from feedline.core import batches
from feedline.hashing import encoding, tables
from feedline.preprocessing.layers._archive import Place
from feedline.preprocessing.layers._columns import flat_values
from feedline.preprocessing.layers._layer import Adaptable, check_mode, encoded

# Up to this many values are kept exactly. Beyond that, evenly spaced samples of the sorted values are kept.
_VALUES_KEPT = 1 << 21
_MOST_BINS = 1 << 24


class Quantiles:
    """Samples of the values, each weighted by the number of values it represents."""

    def __init__(self, epsilon: float) -> None:
        self._least = math.ceil(4 / epsilon)
        self._parts: list[tuple[core.Array, core.Array]] = []
        self._held = 0

    def add(self, values: Any) -> None:
        """Adds a batch."""
        flat = np.array(flat_values(tables.as_numbers(values)))
        self.merge({"values": flat, "weights": np.ones(len(flat))})

    def summary(self, share: float = 1) -> dict[str, Any]:
        """Returns sorted values with NaN last, and their weights."""
        values, weights = self._sorted()
        room = max(math.ceil(share * _VALUES_KEPT), self._least)
        if len(values) > room:
            totals = np.cumsum(weights)
            weights = np.full(room, totals[-1] / room)
            values = values[np.searchsorted(totals, np.cumsum(weights) - weights / 2)]
        return {"values": values, "weights": weights}

    def merge(self, summary: dict[str, Any]) -> None:
        """Adds another accumulator's values."""
        if self._held > 2 * max(_VALUES_KEPT, self._least):
            kept = self.summary()
            self._parts, self._held = [(kept["values"], kept["weights"])], len(kept["values"])
        self._parts.append((summary["values"], summary["weights"]))
        self._held += len(summary["values"])

    def points(self, epsilon: float) -> core.Array:
        """Returns Keras's summary of all values as one batch: a row of values and a row of weights."""
        values, weights = self._sorted()
        totals = np.cumsum(weights)
        if not len(values):
            raise core.DataError("There are no values to find bin boundaries in.")
        step = max(round(totals[-1]) / (1.0 / epsilon), 1)
        ranks = np.arange(int(step - 1), round(totals[-1]), int(step))
        chosen = values[np.minimum(np.searchsorted(totals, ranks + 0.5), len(values) - 1)]
        return _resampled(np.stack([chosen, np.full(len(chosen), step, np.float32)]), epsilon)

    def _sorted(self) -> tuple[core.Array, core.Array]:
        values, weights = map(np.concatenate, zip(*self._parts, strict=True))
        if (weights == 1).all():
            return np.sort(values), weights
        order = np.argsort(values, kind="stable")
        return values[order], weights[order]


def _resampled(points: core.Array, share: float) -> core.Array:
    """Returns a point at each multiple of this share of the total weight, if there are that many."""
    values, weights = points
    if len(values) * share < 1:
        return points
    totals = np.cumsum(weights)
    levels, reached = share + np.arange(0.0, 1.0, share), totals / totals[-1]
    kept, kept_totals = (np.interp(levels, reached, each) for each in (values, totals))
    return np.array([kept, np.diff(kept_totals, prepend=0)], np.float32)


class Discretization(Adaptable):
    """Assigns numbers to bins, exactly as `keras.layers.Discretization` does.

    A number's bin is the count of boundaries that are less than or equal to it, compared as float32.
    NaN goes to the last bin.

    Args:
        bin_boundaries: The boundaries, in increasing order. Give either these or `num_bins`.
        num_bins: The number of bins. `adapt` then finds boundaries that make them about equally full.
        epsilon: The error that `adapt` allows in the fraction of values in a bin.
        output_mode: "int" for int32 bin indices, "one_hot" for one vector for each value, or
            "multi_hot" or "count" for one vector for each row.
        sparse: Whether vectors are returned as a SciPy sparse array.
        dtype: The dtype of the vectors. The default is float32.
        name: The layer's name, which is stored in its config.

    Attributes:
        bin_boundaries: The given or learnt boundaries, or None before `adapt`.

    Examples:
        >>> Discretization([0.0, 1.0])([-3, 0, 0.5, 7]).tolist()
        [0, 1, 1, 2]
    """

    def __init__(
        self,
        bin_boundaries: Sequence[float] | None = None,
        num_bins: int | None = None,
        epsilon: float = 0.01,
        output_mode: str = "int",
        sparse: bool = False,
        dtype: Any = None,
        name: str | None = None,
    ) -> None:
        if (bin_boundaries is None) == (num_bins is None):
            raise core.ArgumentError("Give either bin_boundaries or num_bins.")
        if not (isinstance(epsilon, float | np.floating) and 1 / _MOST_BINS <= epsilon <= 1):
            raise core.ArgumentError(f"epsilon must be a float from 1e-7 to 1, not {epsilon!r}.")
        self.output_mode = check_mode(output_mode, ["int", "one_hot", "multi_hot", "count"], sparse)
        self.num_bins = (
            None if num_bins is None else core.as_integer("num_bins", num_bins, 1, _MOST_BINS)
        )
        self.epsilon, self.sparse, self.name = float(epsilon), bool(sparse), name
        self.dtype = core.as_dtype(dtype or np.float32)
        self.bin_boundaries: list[float] | None = None
        if bin_boundaries is not None:
            self._set(bin_boundaries)
            self.is_fixed = True

    def __call__(self, values: Any) -> Any:
        """Returns the bin index of each value, or vectors if `output_mode` is not "int"."""
        result = self.as_leaf(values)
        return encoding.to_scipy(result) if self.sparse else result

    def as_leaf(self, values: Any) -> Any:
        """Does the same as calling the layer, but returns a sparse result as a `core.Sparse`, for a batch."""
        if not self.is_ready:
            raise self._not_adapted("bin_boundaries")
        bins = batches.map_values(self._bins, tables.as_numbers(values))
        if self.output_mode == "int":
            return bins
        return encoded(bins, self.output_mode, len(self._bounds) + 1, self.dtype, self.sparse)

    @property
    def is_ready(self) -> bool:
        """Whether the layer has bin boundaries, so that it can be called."""
        return self.bin_boundaries is not None

    def _new_accumulator(self) -> Quantiles:
        return Quantiles(self.epsilon)

    def _fit(self, accumulator: Quantiles) -> None:
        self._fit_points(accumulator.points(self.epsilon))

    def _restore(self, saved: Place) -> None:
        """A file of Keras 2 stores a sample of values instead of the boundaries."""
        self._fit_points(saved.variable("0"))

    @classmethod
    def _of_config(cls, arguments: dict[str, Any]) -> Self:
        if not arguments.get("num_bins") or arguments.get("bin_boundaries") is None:
            return super()._of_config(arguments)
        layer = super()._of_config(arguments | {"bin_boundaries": None})
        layer._set(arguments["bin_boundaries"])  # They were learnt.
        return layer

    def _fit_points(self, points: core.Array) -> None:
        assert self.num_bins
        if not points.size:
            raise core.DataError("it was saved before it was adapted")
        with np.errstate(invalid="ignore"):
            boundaries = _resampled(points, 1.0 / self.num_bins)[0, :-1]
        if np.isnan(boundaries).any():
            raise core.DataError(
                "So many values are NaN or infinite that a bin boundary would be NaN. Replace or remove "
                "those values before calling adapt."
            )
        self._set(boundaries)

    def _set(self, boundaries: Any) -> None:
        given = tables.as_numbers(boundaries, np.float64)
        if not isinstance(given, np.ndarray) or given.ndim != 1:
            raise core.ArgumentError(f"bin_boundaries must be a flat list, not {boundaries!r:.80}.")
        bounds = tables.as_numbers(given)
        if np.isnan(bounds).any() or (bounds[1:] < bounds[:-1]).any():
            raise core.ArgumentError(
                f"bin_boundaries must be numbers in increasing order, not {given}."
            )
        self.bin_boundaries, self._bounds = given.tolist(), bounds

    def _bins(self, values: core.Array) -> Any:
        return self._bounds.searchsorted(values, "right").astype(np.int32)
