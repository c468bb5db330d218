"""Steps that normalise each dimension along the last axis, given a dataset's statistics.

The values are float32. Divisors are computed in float64 and then rounded, as in Octo.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from feedline import core
from feedline.pipeline import Statistics
from feedline.preprocessing._rows import map_array
from feedline.preprocessing._step import Keys, Step, built_in, on_leaves

_EPSILON = 1e-8


class _Dimensions:
    """Reads fields of the statistics, and checks that they all have the same number of dimensions."""

    def __init__(self, statistics: Any, mask: Any) -> None:
        if not isinstance(statistics, Mapping):
            raise core.ArgumentTypeError(
                f"statistics must be a Statistics or a dict, not a {type(statistics).__name__}."
            )
        self._statistics = statistics
        self._shape: tuple[int, ...] | None = None
        mask = statistics.get("mask") if mask is None else mask
        self._mask = np.array(True if mask is None else mask)
        if mask is not None:
            if self._mask.dtype.kind not in "biuf" or not np.isin(self._mask, (0, 1)).all():
                raise core.ArgumentTypeError(
                    f"mask must be a bool for each dimension, not {mask!r}."
                )
            self._mask = self._checked("mask", self._mask) != 0

    def field(self, *names: str) -> core.Array:
        """Returns the first of the named fields that the statistics have."""
        for name in names:
            if name in self._statistics:
                return self._checked(name, self._statistics[name])
        nested = any(isinstance(each, Mapping) for each in self._statistics.values())
        raise core.UnknownNameError(
            f"The statistics have no {' or '.join(map(repr, names))}, only {[*self._statistics]}."
            + " Pass those of one leaf, as in statistics['action']." * nested
        )

    def quantile(self, level: float) -> core.Array:
        """Returns a quantile, from feedline's table or else from a field such as "p01" or "q01"."""
        if "quantiles" not in self._statistics:
            percent = f"{round(level * 100, 9):02g}"
            return self.field(f"p{percent}", f"q{percent}")
        given = self._statistics
        table = given if isinstance(given, Statistics) else Statistics(given)
        return self._checked(f"quantile {level}", table.quantile(level))

    def step(self, function: Callable[[core.Array], core.Array], keys: Keys) -> Step:
        """Returns a step that applies `function` to the dimensions where the mask is true."""

        def normalized(key: str, values: core.Array) -> core.Array:
            if values.dtype.kind not in "biuf":
                raise core.DataError(f"This step takes numbers, and {key!r} holds {values.dtype}.")
            if self._shape and values.shape[1:][-1:] != self._shape:
                has = f"a last axis of {values.shape[-1]}" if values.ndim > 1 else "single numbers"
                raise core.DataError(
                    f"The statistics are for {self._shape[0]} dimensions, and {key!r} has {has}."
                )
            values = values.astype(np.float32, copy=False)
            return np.where(self._mask, function(values), values)

        return on_leaves(lambda key, leaf: map_array(normalized, key, leaf), keys, None, None)

    def _checked(self, name: str, given: Any) -> core.Array:
        try:
            values = np.array(given, np.float64)
        except (TypeError, ValueError):
            raise core.ArgumentTypeError(
                f"The {name} must be numbers, not {given!r:.100}."
            ) from None
        if values.ndim > 1:
            raise core.ArgumentError(
                f"The {name} must have one value for each dimension, not the shape {values.shape}."
            )
        if self._shape is None:
            self._shape, self._first = values.shape, name
        if values.shape != self._shape:
            raise core.ArgumentError(
                f"The {self._first} has the shape {self._shape}, and the {name} has {values.shape}. "
                "Each must have one value for each dimension."
            )
        unusable = ~np.isfinite(values)
        for dimension in np.flatnonzero(unusable & self._mask)[:1]:
            raise core.ArgumentError(
                f"The {name} of dimension {dimension} is {values.flat[dimension]}, but it must be "
                "finite. Fix the data, or exclude that dimension with mask=."
            )
        return np.where(unusable, 0, values)


@built_in
def standardize(
    statistics: Mapping[str, Any],
    *,
    mask: Sequence[bool] | None = None,
    inverse: bool = False,
    **keys: Unpack[Keys],
) -> Step:
    """Computes `(x - mean) / (std + 1e-8)` for each dimension along the last axis, as float32.

    Args:
        statistics: The statistics of one feature: a `pipeline.Statistics`, its JSON dict, or a dict
            with `mean` and `std` as Octo and OpenVLA store it.
        mask: A bool for each dimension. A dimension where it is false is left unchanged. The default is
            the `mask` in `statistics`, if there is one.
        inverse: Whether to compute `x * std + mean` instead, which converts a model's output back to
            the original units.
        **keys: `key`, or both `inkey` and `outkey`. There is no default key.
    """
    core.check_choice("inverse", inverse, [False, True])
    dimensions = _Dimensions(statistics, mask)
    mean, std = np.float32(dimensions.field("mean")), dimensions.field("std")
    if (std < 0).any():
        raise core.ArgumentError(f"The std cannot be negative, and it is {std.tolist()}.")
    spread = np.float32(std if inverse else std + _EPSILON)
    return dimensions.step(lambda x: x * spread + mean if inverse else (x - mean) / spread, keys)


@built_in
def scale_to_bounds(
    statistics: Mapping[str, Any],
    *,
    quantiles: Sequence[float] | None = (0.01, 0.99),
    mask: Sequence[bool] | None = None,
    zero_constant: bool = False,
    inverse: bool = False,
    **keys: Unpack[Keys],
) -> Step:
    """Scales each dimension along the last axis to the range from -1 to 1, as float32.

    The result is `2 * (x - low) / (high - low + 1e-8) - 1`, clipped to that range.

    Args:
        statistics: The statistics of one feature: a `pipeline.Statistics`, its JSON dict, or a dict as
            Octo and OpenVLA store it, with `min`, `max`, and either `p01` and `p99` or `q01` and `q99`.
        quantiles: The quantiles to use as `low` and `high`, or None for the minimum and the maximum.
        mask: A bool for each dimension. A dimension where it is false is left unchanged. The default is
            the `mask` in `statistics`, if there is one.
        zero_constant: Whether a dimension whose minimum equals its maximum gives 0, as in OpenVLA.
        inverse: Whether to compute `(x + 1) * (high - low) / 2 + low` instead, which converts a model's
            output back to the original units.
        **keys: `key`, or both `inkey` and `outkey`. There is no default key.
    """
    core.check_choice("zero_constant", zero_constant, [False, True])
    core.check_choice("inverse", inverse, [False, True])
    dimensions = _Dimensions(statistics, mask)
    if quantiles is None:
        low, high = dimensions.field("min"), dimensions.field("max")
    else:
        low, high = map(dimensions.quantile, _levels(quantiles))
    if (low > high).any():
        raise core.ArgumentError(
            f"The lower bounds {low.tolist()} must not exceed the upper bounds {high.tolist()}."
        )
    constant = zero_constant and dimensions.field("min") == dimensions.field("max")
    start, span = np.float32(low), np.float32(high - low + (0 if inverse else _EPSILON))

    def scaled(x: core.Array) -> core.Array:
        return np.where(constant, np.float32(0), np.clip(2 * (x - start) / span - 1, -1, 1))

    return dimensions.step((lambda x: (x + 1) * span / 2 + start) if inverse else scaled, keys)


def _levels(quantiles: Any) -> tuple[float, float]:
    try:
        low, high = map(float, quantiles)
        if 0 <= low < high <= 1:
            return low, high
    except (TypeError, ValueError):
        pass
    raise core.ArgumentError(
        f"quantiles must be two increasing levels from 0 to 1, or None, not {quantiles!r}."
    )
