"""Argument checks, whose errors state the rule and the value that was given."""

import math
import numbers
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from feedline.core._errors import (
    ArgumentError,
    ArgumentTypeError,
    OutOfRangeError,
)

_MOST_NAMES_LISTED = 30


def as_integer(name: str, value: Any, minimum: int, maximum: int | None = None) -> int:
    """Returns the argument `name` as an int, after checking that it is within the inclusive bounds."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise ArgumentTypeError(f"{name} must be an integer, not {value!r}.")
    number = operator.index(value)
    if number < minimum or (maximum is not None and number > maximum):
        rule = f"at least {minimum}" if maximum is None else f"from {minimum} to {maximum}"
        raise ArgumentError(f"{name} must be {rule}, not {number}.")
    return number


def as_number(
    name: str, value: Any, minimum: float = -math.inf, maximum: float = math.inf
) -> float:
    """Returns the argument `name` as a finite float, after checking the inclusive bounds."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"{name} must be a number, not {value!r}.")
    if not math.isfinite(value):
        raise ArgumentError(f"{name} must be finite, not {value}.")
    if not minimum <= float(value) <= maximum:
        rule = (
            f"at least {minimum:g}" if maximum == math.inf else f"from {minimum:g} to {maximum:g}"
        )
        raise ArgumentError(f"{name} must be {rule}, not {value}.")
    return float(value)


def as_indices(indices: Any, size: int) -> npt.NDArray[np.int64]:
    """Returns `indices` as a flat int64 array, after checking that each is in `range(size)`."""
    array = np.asarray(indices)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise ArgumentTypeError(
            f"indices must be a flat sequence of integers, not {array.dtype} "
            f"of shape {array.shape}."
        )
    result = array.astype(np.int64, copy=False)
    # Seen as unsigned, a negative index is too large, so one pass checks both ends.
    unsigned = result.view(np.uint64)
    if result.size and unsigned[worst := unsigned.argmax()] >= size:
        raise OutOfRangeError(f"Index {array[worst]} is out of range for {size} examples.")
    return result


def as_dtype(dtype: Any) -> np.dtype[Any]:
    """Returns the NumPy dtype for any usual spelling, with `object` for every kind of string."""
    spelled = getattr(dtype, "as_numpy_dtype", dtype)  # TensorFlow's dtypes.
    try:
        result = np.dtype(object if isinstance(spelled, str) and spelled == "string" else spelled)
    except (TypeError, ValueError, SyntaxError):
        result = None
    if dtype is None or result is None or result.kind not in "biufOSUT":
        raise ArgumentError(
            f"A feature's dtype must be an integer, float, bool or bytes, not {dtype!r}."
        )
    return np.dtype(object) if result.kind in "OSUT" else result.newbyteorder("=")


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    """Requires the argument `name` to be one of `choices`."""
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ArgumentError(f"{name} must be one of {listed}, not {value!r}.")


def check_keywords(given: Iterable[str], known: Sequence[str], refusal: str) -> None:
    """Raises an error that begins with `refusal` if any given keyword is not in `known`."""
    for name in given:
        if name not in known:
            raise ArgumentTypeError(f"{refusal} {name!r}. {did_you_mean(name, known)}")


def did_you_mean(name: object, known: Iterable[str]) -> str:
    """Returns sentences that suggest the nearest of `known` and list them all.

    >>> did_you_mean("trian", ["test", "train"])
    "Did you mean 'train'? Available: test, train."
    """
    import difflib  # Slow to import, and needed only for error messages.

    names = sorted(known)
    listed = ", ".join(names[:_MOST_NAMES_LISTED]) or "none"
    if len(names) > _MOST_NAMES_LISTED:
        listed += f" and {len(names) - _MOST_NAMES_LISTED} more"
    nearest = difflib.get_close_matches(str(name), names, n=1)
    return (f"Did you mean {nearest[0]!r}? " if nearest else "") + f"Available: {listed}."
