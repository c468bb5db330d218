"""Finds a feature's values in a batch, a row or a table."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from feedline import core
from feedline.core import batches, nest


def column(batch: Any, key: str | None) -> Any:
    """Returns one column of a dict or a table. With no key, it is the batch itself, or its only leaf."""
    if key is None and not isinstance(batch, Mapping):
        return batch
    if type(batch) is dict and key in batch:
        return batch[key]
    if not isinstance(batch, Mapping):
        names = getattr(batch, "column_names", None) or getattr(batch, "columns", None)
        if names is None and not hasattr(batch, "keys"):
            raise core.ArgumentTypeError(
                f"Cannot read the column {key!r}: the data must be a dict or a table, not {batch!r:.60}."
            )
        names = batch.keys() if names is None else names
        if key in names:
            return batch[key]
        leaves = dict.fromkeys(map(str, names))
    else:
        leaves = dict(nest.flatten(dict(batch)))
    if key is None and len(leaves) != 1:
        raise core.ArgumentError(
            f"The data has several columns. Choose one with key=, from {[*leaves]}."
        )
    if key is not None and key not in leaves:
        raise core.UnknownNameError(f"The data has no {key!r}. {core.did_you_mean(key, leaves)}")
    return leaves[next(iter(leaves)) if key is None else key]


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
