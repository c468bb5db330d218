"""Index arithmetic for runs of items that are laid end to end, such as the rows of a Ragged."""

from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

_Int64s: TypeAlias = npt.NDArray[np.int64]


def splits_of(lengths: Any) -> _Int64s:
    """Returns where each run starts, followed by the end of the last.

    >>> splits_of([2, 0, 3]).tolist()
    [0, 2, 2, 5]
    """
    splits = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(np.asarray(lengths, np.int64), out=splits[1:])
    return splits


def places_of(starts: _Int64s, lengths: _Int64s, splits: _Int64s | None = None) -> _Int64s:
    """Returns the index of every item in these runs. Pass `splits_of(lengths)` if it is at hand.

    >>> places_of(np.array([7, 1]), np.array([2, 3])).tolist()
    [7, 8, 1, 2, 3]
    """
    splits = splits_of(lengths) if splits is None else splits
    places = np.repeat(starts - splits[:-1], lengths)
    places += np.arange(len(places))
    return places
