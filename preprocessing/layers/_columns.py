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
    numbers, are_ids = values, "float" not in dtype
    is_plain = type(values) is np.ndarray and values.dtype.kind != "O"
    if not is_plain and (dtype != "string" or _holds_floats(values)):
        with contextlib.suppress(core.FeedlineError):  # The layer takes or refuses the rest.
            numbers = tables.as_numbers(values, None)
    if not _holds_floats(numbers):
        return numbers
    flat = numbers if type(numbers) is np.ndarray else np.asarray(batches.values_of(numbers))
    if not (flat.size and math.isnan(flat.item(flat.argmax()))):  # The fastest way to find a NaN.
        # Ids stay in their container: as in Keras, only Python's floats are hashed as float32.
        return values if are_ids else numbers
    if fill is None:
        raise core.DataError(
            "Some values are missing (NaN). Give the FeatureSpace fill=, a number to put in their place."
        )
    if are_ids and np.any(np.abs(flat) >= 2**53):
        raise core.DataError(
            "Some ids are too large for floats to hold exactly. Fill the gaps while they are integers."
        )
    if are_ids and isinstance(values, list | tuple):
        return _filled_item(values, int(fill) if fill.is_integer() else fill)
    return batches.map_values(lambda x: np.where(np.isnan(x), np.float64(fill), x), numbers)


def _holds_floats(values: Any) -> bool:
    return getattr(getattr(values, "dtype", None), "kind", None) == "f"


def _filled_item(item: Any, fill: float) -> Any:
    if isinstance(item, list | tuple) or getattr(item, "ndim", 0) > 0:
        return [_filled_item(each, fill) for each in item]
    return fill if item != item else item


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
