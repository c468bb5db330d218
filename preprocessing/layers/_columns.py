"""Finds a feature's values in a batch, a row or a table."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from feedline import core
from feedline.core import batches, nest
from feedline.hashing import tables


def column(batch: Any, key: str | None) -> Any:
    """Returns one column of a dict or a table. With no key, it is the batch itself, or its only leaf."""
    if type(batch) is dict and key in batch:
        return batch[key]
    if isinstance(batch, Mapping):
        leaves = dict(nest.flatten(dict(batch)))
    elif key is None:
        return batch
    else:
        names = getattr(batch, "column_names", None) or getattr(batch, "columns", None)
        if names is None and not hasattr(batch, "keys"):
            raise core.ArgumentTypeError(
                f"Cannot read the column {key!r}: the data must be a dict or a table, not {batch!r:.60}."
            )
        if key in (names := batch.keys() if names is None else names):
            return batch[key]
        leaves = dict.fromkeys(map(str, names))
    if key is None and len(leaves) != 1:
        raise core.ArgumentError(
            f"The data has several columns. Choose one with key=, from {[*leaves]}."
        )
    if key is not None and key not in leaves:
        raise core.UnknownNameError(f"The data has no {key!r}. {core.did_you_mean(key, leaves)}")
    return leaves[next(iter(leaves)) if key is None else key]


def filled(values: Any, dtype: str, fill: float | None) -> Any:
    """Returns a feature's values with `fill` in place of NaN. Without one, NaN is an error."""
    if dtype != "string" and (type(values) is not np.ndarray or values.dtype.kind == "O"):
        # This keeps an id exact if it is a Python float. The layer takes or refuses what is no number.
        with contextlib.suppress(core.FeedlineError):
            values = tables.as_numbers(values, None)
    if getattr(getattr(values, "dtype", None), "kind", None) != "f":
        return values
    flat = values if type(values) is np.ndarray else np.asarray(batches.values_of(values))
    if not (flat.size and math.isnan(flat.item(flat.argmax()))):  # The fastest way to find a NaN.
        return values
    if fill is None:
        raise core.DataError(
            "Some values are missing (NaN). Give the FeatureSpace fill=, a number to put in their place."
        )
    if "float" not in dtype and np.any(np.abs(flat) >= 2**53):
        raise core.DataError(
            "Some ids are too large for floats to hold exactly. Fill the gaps while they are integers."
        )
    return batches.map_values(lambda x: np.where(np.isnan(x), np.float64(fill), x), values)


@contextlib.contextmanager
def noting(key: str | None) -> Iterator[None]:
    """Adds the feature's name to any error."""
    try:
        yield
    except Exception as error:
        if key is not None:
            error.add_note(f"In the feature {key!r}.")
        raise


def flat_values(leaf: Any) -> Any:
    """Returns all the values of a leaf along one axis."""
    return batches.values_of(leaf).reshape(-1)
