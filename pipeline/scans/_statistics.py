"""Means, extremes and quantiles of a source's numbers."""

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any, Unpack

import numpy as np

from feedline import core
from feedline.core import batches, nest
from feedline.pipeline import _native
from feedline.pipeline.columns._flat import Column
from feedline.pipeline.orders._order import Int64s
from feedline.pipeline.scans._engines import ScanOptions
from feedline.pipeline.scans._scan import scan, warn_of_skipped
from feedline.pipeline.sources._wrapper import refuse_mixture

# A leaf's quantiles come from about this many of its values, and from at least so many of each feature.
_VALUES_KEPT = 1 << 21
_VALUES_KEPT_OF_FEATURE = 1 << 12

# The values that are converted to float64 at a time.
_VALUES_AT_ONCE = 1 << 17

_LEVELS = np.linspace(0, 1, 1001)


def _array(name: str, dtype: type = float) -> Any:
    return property(lambda self: np.array(self[name], dtype))


class Statistics(dict[str, Any]):
    """The statistics of one leaf, as returned by `statistics`.

    It is a JSON-safe dict, and `Statistics(json.loads(text))` restores it. Every attribute but `count`
    has one value for each feature along the leaf's last axis, or is a scalar if each row is one number. If
    a feature has no finite value, its statistics are NaN, which the dict stores as None.

    Attributes:
        count: The number of values of each feature.
        missing: How many of those are NaN or infinite. The other statistics ignore them.
        mean: The mean, as float64.
        std: The population standard deviation, as float64.
        min: The minimum, as float64.
        max: The maximum, as float64.
    """

    count = property(lambda self: int(self["count"]))
    missing = _array("missing", int)
    mean, std, min, max = map(_array, ("mean", "std", "min", "max"))

    def __init__(self, stored: Mapping[str, Any], curves: list[Any] | None = None) -> None:
        super().__init__(stored)
        self._curves = curves

    def quantile(self, q: Any) -> core.Array:
        """Returns the quantiles at one or more levels `q` from 0 to 1, as `np.quantile` would.

        They are exact for up to two million values in a leaf, and estimated beyond that. The dict stores
        the quantiles at intervals of 0.001, and a restored `Statistics` interpolates between those.
        """
        levels = np.asarray(q, float)
        if not ((levels >= 0) & (levels <= 1)).all():
            raise core.ArgumentError(f"A quantile's level must be from 0 to 1, not {q!r}.")
        curves = self._curves
        if curves is None:
            table = np.array(self["quantiles"], float).reshape(len(_LEVELS), -1)
            curves = [(_LEVELS, column) for column in table.T]
        return _at(levels, curves).reshape(levels.shape + self.mean.shape)

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(self, name)}" for name in ("count", "mean", "std", "min", "max"))
        return f"Statistics({', '.join(shown)})"


def statistics(
    source: core.Source,
    names: str | Iterable[str],
    *,
    version: str | int | None = None,
    **options: Unpack[ScanOptions],
) -> dict[str, Statistics]:
    """Scans a source, and returns the mean, standard deviation, extremes and quantiles of some leaves.

    They are computed for each feature along a leaf's last axis. If each row is one number, or a `Ragged`
    sequence of single numbers, the leaf has one feature. The result does not depend on the number of
    threads, and a later run reuses it.

    Args:
        source: The source to read.
        names: The leaves, such as `"action"` or `"observation/state"`.
        version: The version of any `Map` in the source that has none of its own.
        **options: `threads`, `workers`, `engine`, `batch_size` and `skip_damaged`: see `ScanOptions`.

    Returns:
        A `Statistics` for each name.
    """
    whole = core.as_source(source)
    refuse_mixture(whole, "statistics")
    wanted = [*dict.fromkeys([names] if isinstance(names, str) else names)]
    if not wanted or not len(source):
        raise core.ArgumentError(
            f"statistics needs at least one leaf and one row, but got the leaves {wanted} and a "
            f"source of {len(source)} rows."
        )
    summarize = functools.partial(_summaries, wanted, len(source))
    cheaper = whole.read_leaves
    found = scan(
        source,
        summarize,
        action="Taking statistics",
        read=cheaper and (lambda indices: cheaper(indices, wanted)),
        recipe=wanted,
        version=version,
        **options,
    )
    warn_of_skipped(found, source)
    if not len(found):
        raise core.DataError(f"Every row of {source!r} is damaged.")
    return {name: _combined(name, found.columns[name], len(found)) for name in wanted}


def _summaries(names: list[str], size: int, batch: core.Batch, indices: Int64s) -> core.Batch:
    leaves = dict(nest.flatten(batch))
    for name in names:
        if name not in leaves:
            raise core.UnknownNameError(
                f"There is no leaf {name!r}. {core.did_you_mean(name, leaves)}"
            )
    # Each batch samples its sorted values at a different offset, so that the errors cancel.
    phase = _native.derive_key(0, int(indices[0])) / 2**64
    return {
        name: _summary(_numbers(name, leaves[name]), len(indices) / size, phase) for name in names
    }


def _numbers(name: str, leaf: Any) -> core.Array:
    """Returns a leaf's values as `[values]`, or as `[values, features]`."""
    leaf = batches.values_of(batches.unsparse(leaf))
    if batches.holds_arrays(leaf):
        joined: core.Array = batches.concatenate([_numbers(name, each) for each in leaf.flat])
        return joined
    array = np.asarray(leaf)
    if array.dtype.kind not in "biuf" and array.size:
        raise core.ArgumentError(f"statistics takes numbers, and {name!r} holds {array.dtype}.")
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1]) if array.ndim > 1 else array


def _summary(values: core.Array, share: float, phase: float) -> dict[str, Any]:
    """Summarizes a batch, which is the fraction `share` of the source, as one row of Ragged leaves."""
    width = values.shape[1] if values.ndim > 1 else 1
    features = np.array(values.reshape(len(values), width).T, order="C")
    counts = np.full(width, len(values))
    if features.dtype.kind not in "biu":
        features = features.astype(
            features.dtype if features.dtype in ("f2", "f4") else float, copy=False
        )
        features[bad := ~np.isfinite(features)] = np.nan
        counts -= bad.sum(axis=1)
    # NaN goes last. For small types, the stable sort is a radix sort.
    features.sort(axis=1, kind="stable" if features.itemsize == 1 else None)
    means = _sums(features, None) / np.maximum(counts, 1)
    room = math.ceil(share * max(_VALUES_KEPT // max(width, 1), _VALUES_KEPT_OF_FEATURE))
    kept = np.minimum(counts, room)
    owners = np.repeat(np.arange(width), kept)
    places = core.places_of(0 * kept, kept)
    ranks = (places * counts[owners] + (phase * counts[owners]).astype(int)) // kept[owners]
    ends = features if len(values) else np.full((width, 1), np.nan)
    fields = {
        "counts": counts,
        "means": means,
        "squares": _sums(features, means),
        "least": ends[:, 0].astype(float),
        "greatest": ends[np.arange(width), counts - 1].astype(float),
        "kept": kept,
        "sample": features[owners, ranks].astype(float),
        "shape": np.array(values.shape),
    }
    return {name: core.Ragged(field, [0, len(field)]) for name, field in fields.items()}


def _sums(features: core.Array, means: core.Array | None) -> core.Array:
    """Returns each feature's sum, or with `means` that of its squared deviations, leaving out NaN.

    It halves the values as NumPy's pairwise sum does, so that few are in memory as float64 at a time.
    """
    if features.size > _VALUES_AT_ONCE and features.shape[1] > 128:
        half = features.shape[1] // 16 * 8
        return _sums(features[:, :half], means) + _sums(features[:, half:], means)
    terms = features.astype(float)
    if means is not None:
        np.square(np.subtract(terms, means[:, None], out=terms), out=terms)
    terms[np.isnan(terms)] = 0
    sums: core.Array = terms.sum(axis=1)
    return sums


def _combined(name: str, columns: dict[str, Column], size: int) -> Statistics:
    filled = np.array([shape[0] > 0 for shape in columns["shape"].take(np.arange(size))])
    filled[0] |= not filled.any()
    chosen = np.flatnonzero(filled)
    rows = {field: each.take(chosen) for field, each in columns.items() if field != "sample"}
    if len(shapes := {tuple(shape[1:].tolist()) for shape in rows["shape"]}) > 1:
        raise core.ArgumentError(
            f"The last axis of {name!r} must have one size, and it has {sorted(shapes)}. If its rows "
            "are sequences of single numbers, make it a Ragged."
        )
    shape, count = shapes.pop(), sum(int(each[0]) for each in rows["shape"])
    counts, means, squares, least, greatest, kept = (
        rows[field].to_dense()
        for field in ("counts", "means", "squares", "least", "greatest", "kept")
    )
    finite = counts.sum(axis=0)
    with np.errstate(invalid="ignore"):
        mean = (counts * means).sum(axis=0) / finite
        std = np.sqrt((squares + counts * np.square(means - mean)).sum(axis=0) / finite)
    low, high = np.fmin.reduce(least), np.fmax.reduce(greatest)
    starts = columns["sample"].runs(chosen)[0][:, None] + np.cumsum(kept, axis=1) - kept
    curves = [
        _curve(columns["sample"].values.take_runs(first.copy(), own.copy()), own, *others)
        for first, own, *others in zip(starts.T, kept.T, counts.T, low, high, strict=True)
    ]
    fields = {"missing": count - finite, "mean": mean, "std": std, "min": low, "max": high}
    stored = {field: _plain(values.reshape(shape)) for field, values in fields.items()}
    table = [*map(_plain, _at(_LEVELS, curves).reshape(len(_LEVELS), *shape))]
    return Statistics({"count": count, **stored, "quantiles": table}, curves)


def _curve(sample: Any, kept: Int64s, counts: Int64s, low: float, high: float) -> tuple[Any, Any]:
    """Returns levels and the quantile at each. Each batch's `kept` samples represent `counts` values."""
    order = np.argsort(sample, kind="stable")
    weights = np.repeat(counts / np.maximum(kept, 1), kept)[order]
    levels = (np.cumsum(weights) - (weights + 1) / 2) / max(counts.sum() - 1, 1)
    inside = (levels > 0) & (levels < 1)
    levels, values = np.r_[0, levels[inside], 1], np.r_[low, sample[order][inside], high]
    needed = np.r_[True, values[:-2] != values[2:], True]  # The ends of a run of equal values.
    return levels[needed], values[needed]


def _at(levels: core.Array, curves: list[Any]) -> core.Array:
    found = np.array([np.interp(levels, *curve) for curve in curves])
    return np.moveaxis(found.reshape(len(curves), *levels.shape), 0, -1)


def _plain(values: core.Array) -> Any:
    return np.where(np.isfinite(values), values, None).tolist()  # type: ignore[call-overload]
