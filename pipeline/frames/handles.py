"""Handles, which are placeholders for images and other large values until a batch needs them.

An array of handles has a structured dtype that holds a piece: three numbers by which an
`EpisodeReader` finds the value. The name of the first field says what the piece decodes to. NumPy can
therefore slice, stack and choose among handles of the same kind, and refuses to mix different
kinds. A zero handle means an absent value.
"""

from typing import Any

import numpy as np

from feedline import core
from feedline.core import batches

# A tensor with more values than this in one step is large. Fingerprints rely on it and on the names.
MOST_SMALL_VALUES = 4096
PREFIX = "handle of "

_MAKE_UP_VALUES = (np.ones_like, np.full_like)
_TAKE_AXIS_SECOND = (np.flip, np.stack, np.concatenate, np.expand_dims, np.squeeze)


def is_name(key: object) -> bool:
    """Whether this is the name of a field of handles."""
    return isinstance(key, str) and key.startswith(PREFIX)


def name_of(leaf: Any) -> str | None:
    """Returns the name of the field, if a leaf holds handles."""
    names = getattr(getattr(leaf, "dtype", None), "names", None)
    return names[0] if names and is_name(names[0]) else None


def from_pieces(name: str, pieces: Any) -> Any:
    """Returns a leaf of int64, whose last axis is a piece, as handles."""
    dtype = np.dtype([(field, np.int64) for field in (name, "size", "crc")])
    return batches.map_values(
        lambda values: np.ascontiguousarray(values).view(dtype)[..., 0], pieces
    )


def to_pieces(handles: Any) -> Any:
    """Undoes `from_pieces`."""
    return batches.map_values(lambda values: np.array(values)[..., None].view(np.int64), handles)


class Handles(np.ndarray[Any, Any]):
    """The handles that a user's function receives, which raise an error if they are used as values.

    They have an axis for steps but none for pixels, so `image[..., ::-1]` would reverse time.
    """

    def __getitem__(self, key: Any) -> Any:
        self._check_index(key)
        return super().__getitem__(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._check_index(key)
        if name_of(value) != name_of(self):
            raise self._refusal(f"be set to {value!r:.40}")
        super().__setitem__(key, value)

    def astype(self, *_: Any, **__: Any) -> Any:
        """Raises an error, since handles cannot be cast."""
        raise self._refusal("be cast")

    def __array_ufunc__(self, ufunc: Any, *_: Any, **__: Any) -> Any:
        raise self._refusal(f"be used in {ufunc.__name__}")

    def __array_function__(self, function: Any, types: Any, arguments: Any, keywords: Any) -> Any:
        second = arguments[1:2] if function in _TAKE_AXIS_SECOND else ()
        axis = keywords.get("axis", second[0] if second else None)
        if function in _MAKE_UP_VALUES or (axis is not None and np.min(axis) < 0):
            raise self._refusal(f"be used in {function.__name__} like this")
        try:
            result = super().__array_function__(function, types, arguments, keywords)
        except (TypeError, np.exceptions.AxisError) as error:
            raise self._refusal(f"be used in {function.__name__} like this") from error
        return result.view(Handles) if type(result) is np.ndarray and name_of(result) else result

    def _check_index(self, key: Any) -> None:
        parts = key if isinstance(key, tuple) else (key,)
        axes = sum(part is not None and part is not ... for part in parts)
        if axes > self.ndim or any(part is ... for part in parts[:-1]):
            raise self._refusal("be indexed within a value")

    def _refusal(self, what: str) -> core.ArgumentTypeError:
        return core.ArgumentTypeError(
            f"A {name_of(self)} cannot {what}. The episode= and where= functions receive a handle "
            "in place of each image or large tensor. They can select, stack and rename handles, "
            "or mark them as absent with np.zeros_like. To compute with the values, use a Map or "
            "a transform."
        )
