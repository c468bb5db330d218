"""Keras's Normalization, Rescaling and Identity, which a FeatureSpace uses for floats."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline import core
from feedline.core import batches
from feedline.hashing import tables
from feedline.hashing.configs import Configured
from feedline.preprocessing.layers._archive import Place
from feedline.preprocessing.layers._layer import Adaptable

_LEAST_DEVIATION = 1e-7


def _float_dtype(dtype: Any) -> np.dtype[Any]:
    if (found := core.as_dtype(dtype or np.float32)).kind != "f":
        raise core.ArgumentError(f"dtype must be a float type, not {dtype!r}.")
    return found


def _kept_axes(axis: tuple[int, ...], rank: int) -> list[int]:
    if not all(-rank <= each < rank for each in axis):
        raise core.ArgumentError(f"axis is {axis}, but the values have {rank} axes.")
    return sorted({each % rank for each in axis})


class Moments:
    """The accumulator of a Normalization.

    Attributes:
        mean: The mean of each feature, or None before any values are added.
        variance: The population variance of each feature, or None before any values are added.
    """

    def __init__(self, axis: tuple[int, ...], dtype: Any = np.float64) -> None:
        self._axis, self._dtype, self._count = axis, np.dtype(dtype), 0
        self.mean: Any = None
        self.variance: Any = None

    def add(self, values: Any) -> None:
        """Adds a batch. The values of a 1-D batch count as one feature."""
        array = batches.values_of(batches.unsparse(tables.as_numbers(values, self._dtype)))
        if array.ndim < 2:
            array = array.reshape(-1, 1)
        kept = _kept_axes(self._axis, array.ndim)
        others = tuple(axis for axis in range(array.ndim) if axis not in kept)
        if count := math.prod(array.shape[axis] for axis in others):
            with np.errstate(invalid="ignore", over="ignore"):
                self._combine(count, array.mean(others), array.var(others))

    def summary(self, share: float) -> dict[str, Any]:
        """Returns the count, the shape of the features, and their moments."""
        moments = np.array([self.mean, self.variance] if self._count else [])
        sizes = np.array([self._count, *moments.shape[1:]])
        return {"sizes": sizes, "moments": moments.ravel()}

    def merge(self, summary: dict[str, Any]) -> None:
        """Adds another accumulator's moments."""
        count, *shape = summary["sizes"].tolist()
        if count:
            self._combine(count, *summary["moments"].reshape(2, *shape))

    def _combine(self, count: int, mean: Any, variance: Any) -> None:
        if not self._count:
            self._count, self.mean, self.variance = count, mean, variance
            return
        if mean.shape != self.mean.shape:
            raise core.DataError(
                f"The features have the shape {self.mean.shape} in one batch and {mean.shape} in "
                "another. For one mean of all values, give axis=None."
            )
        self._count += count
        share, gap = count / self._count, mean - self.mean
        self.mean = self.mean + share * gap
        self.variance = (1 - share) * (self.variance + share * gap**2) + share * variance


class Normalization(Adaptable):
    """Normalises each feature to mean 0 and variance 1, exactly as `keras.layers.Normalization` does.

    Args:
        axis: The axis or axes along which each index has its own mean and variance. With None, all
            values share one mean and variance.
        mean: A number, or an array with the shape of those axes. If None, call `adapt`.
        variance: The variance, in the same form. Give it together with `mean`.
        invert: Whether to convert normalised values back to the original scale instead.
        dtype: The float dtype to compute in. The default is float32.
        name: The layer's name, which is stored in its config.
        **kwargs: Arguments that matter only inside a Keras model, such as `trainable`. They are
            ignored.

    Attributes:
        mean: The given or learnt mean, or None before `adapt`.
        variance: The given or learnt variance, or None before `adapt`.

    Examples:
        >>> layer = Normalization()
        >>> layer.adapt([[0, 10], [2, 30]])
        >>> layer([[2, 0]]).tolist()
        [[1.0, -2.0]]
    """

    def __init__(
        self,
        axis: int | Sequence[int] | None = -1,
        mean: Any = None,
        variance: Any = None,
        invert: bool = False,
        *,
        dtype: Any = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        self._check_keywords(kwargs)
        axes = () if axis is None else axis if isinstance(axis, list | tuple) else (axis,)
        self.axis = tuple(core.as_integer("axis", each, -64, 63) for each in axes)
        self.invert, self.dtype, self.name = bool(invert), _float_dtype(dtype), name
        self.mean: Any = None
        self.variance: Any = None
        if (mean is None) != (variance is None):
            raise core.ArgumentError("Give both mean and variance, or neither.")
        if mean is not None:
            self._set(mean, variance)
            self.is_fixed = True

    def __call__(self, values: Any) -> Any:
        """Returns `(values - mean) / max(sqrt(variance), 1e-7)`, or the inverse with `invert=True`."""
        if not self.is_ready:
            raise self._not_adapted("a mean and a variance")
        numbers = batches.unsparse(tables.as_numbers(values, self.dtype))
        return batches.map_values(self._scaled, numbers)

    @property
    def is_ready(self) -> bool:
        """Whether the layer has a mean and a variance, so that it can be called."""
        return self.mean is not None

    def adapt(self, data: Any, steps: int | None = None, **options: Any) -> None:
        """Learns the mean and the variance from data.

        Args:
            data: Values in any container, a Source, a Loader, or any other iterable of batches.
            steps: The maximum number of batches to take from a Loader or an iterable.
            **options: `key`, `version` and the options of the scan, as for `StringLookup.adapt`.
        """
        if type(data) is not np.ndarray or data.dtype.kind != "f" or self.is_fixed or options:
            super().adapt(data, steps, **options)
        else:  # Keras sums an array in its own dtype, and only the same sums give the same bits.
            accumulator = Moments(self.axis, data.dtype)
            accumulator.add(data)
            self._fit(accumulator)

    def _new_accumulator(self) -> Moments:
        return Moments(self.axis)

    def _fit(self, accumulator: Moments) -> None:
        if accumulator.mean is None:
            raise core.DataError("There are no values to take the mean of.")
        if not np.isfinite([accumulator.mean, accumulator.variance]).all():
            raise core.DataError(
                "Some values are NaN or infinite, or so large that their variance overflows their "
                "dtype. Replace or remove those values, or use a wider dtype."
            )
        self._set(accumulator.mean, accumulator.variance)

    def _restore(self, saved: Place) -> None:
        self._set(saved.variable("0"), saved.variable("1"))

    def _set(self, mean: Any, variance: Any) -> None:
        mean, variance = (np.array(tables.as_numbers(x, self.dtype)) for x in (mean, variance))
        if mean.shape != variance.shape or mean.ndim > len(self.axis):
            raise core.ArgumentError(
                f"mean and variance must have the same shape, with at most the {len(self.axis)} axes "
                f"listed in axis. They have the shapes {mean.shape} and {variance.shape}."
            )
        self.mean, self.variance = mean, variance
        with np.errstate(invalid="ignore"):
            self._deviation = np.maximum(np.sqrt(variance), self.dtype.type(_LEAST_DEVIATION))

    def _scaled(self, values: core.Array) -> Any:
        shape = [1] * values.ndim
        if self.mean.size > 1:
            kept = _kept_axes(self.axis, values.ndim)[-self.mean.ndim :]
            for axis, size in zip(kept, self.mean.shape, strict=False):
                shape[axis] = size
            if any(size not in (1, found) for size, found in zip(shape, values.shape, strict=True)):
                raise core.ArgumentError(
                    f"The values have the shape {values.shape}, which does not fit a mean of the "
                    f"shape {self.mean.shape} along the axes {self.axis}."
                )
        mean, deviation = self.mean.reshape(shape), self._deviation.reshape(shape)
        with np.errstate(all="ignore"):
            return mean + values * deviation if self.invert else (values - mean) / deviation


class Rescaling(Configured):
    """Gives `values * scale + offset`, as `keras.layers.Rescaling` does."""

    def __init__(
        self, scale: Any, offset: Any = 0.0, *, dtype: Any = None, name: str | None = None
    ) -> None:
        self.dtype, self.name = _float_dtype(dtype), name
        self.scale, self.offset = np.array(scale).tolist(), np.array(offset).tolist()
        self._terms = [tables.as_numbers(term, self.dtype) for term in (scale, offset)]

    def __call__(self, values: Any) -> Any:
        """Returns floats in the shape of the values."""
        scale, offset = self._terms
        with np.errstate(all="ignore"):
            return batches.map_values(
                lambda x: x * scale + offset, tables.as_numbers(values, self.dtype)
            )


class Identity(Configured):
    """Converts numbers to floats, and otherwise leaves them unchanged."""

    def __init__(self, *, dtype: Any = None, name: str | None = None) -> None:
        self.dtype, self.name = _float_dtype(dtype), name

    def __call__(self, values: Any) -> Any:
        """Returns floats in the shape of the values."""
        return tables.as_numbers(values, self.dtype)
