"""The form of a batch: its structure, dtypes and shapes, whatever its rows hold."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Literal, get_args

import numpy as np

from feedline import core
from feedline.core import batches, nest

Kind = Literal["dict", "tuple", "none", "array", "strings", "ragged", "arrays", "sparse"]

_NUMBERS = "biufcmM"


@dataclasses.dataclass(frozen=True)
class Form:
    """Describes one node of a batch: a container or a leaf.

    Attributes:
        kind: The type of node. "arrays" is an object array of arrays, such as images of varying size.
        inner: The forms of a dict's or a tuple's items, or the form of a leaf's values.
        keys: The keys of a dict.
        dtype: The dtype of an "array".
        shape: The shape of one row.
        rank: The number of axes of each of the "arrays".
        empty: Whether it held no value. Its dtype is then unreliable, since `[]` becomes float64.
    """

    kind: Kind
    inner: tuple[Form, ...] = ()
    keys: tuple[str | int, ...] = ()
    dtype: str = ""
    shape: tuple[int, ...] = ()
    rank: int = 0
    empty: bool = False

    def as_json(self) -> dict[str, Any]:
        """Returns the fields that apply to its kind."""
        fields = vars(self) | {"inner": [each.as_json() for each in self.inner]}
        return {name: value for name, value in fields.items() if value}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Form:
        """Undoes `as_json`. Raises ValueError, TypeError or LookupError for anything else."""
        lists = {name: tuple(stored.get(name, ())) for name in ("keys", "shape")}
        inner = tuple(map(cls.from_json, stored.get("inner", ())))
        form = cls(**{**stored, **lists, "inner": inner})
        counts = {
            "dict": len(form.keys),
            "tuple": len(inner),
            "ragged": 1,
            "arrays": 1,
            "sparse": 1,
        }
        if (
            form.kind not in get_args(Kind)
            or len(inner) != counts.get(form.kind, 0)
            or not all(isinstance(key, str | int) for key in form.keys)
            or not all(type(size) is int and size >= 0 for size in (form.rank, *form.shape))
            or (form.kind == "array" and np.dtype(form.dtype).kind not in _NUMBERS)
        ):
            raise ValueError(f"{stored!r:.200} is not the form of a batch")
        return form

    def __str__(self) -> str:
        if self.kind in ("dict", "tuple"):
            return f"the keys {[*self.keys]}" if self.keys else f"a tuple of {len(self.inner)}"
        if self.inner:
            return f"{self.kind} of {self.inner[0]}"
        return f"{np.dtype(self.dtype) if self.dtype else self.kind} {[*self.shape]}"


def as_batch(value: Any, path: str = "") -> core.Batch:
    """Converts a function's result to a batch: lists become leaves, and text becomes bytes."""
    if isinstance(value, Mapping):
        return {key: as_batch(item, nest.join(path, key)) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(as_batch(item, nest.join(path, place)) for place, item in enumerate(value))
    if isinstance(value, core.Ragged):
        return core.Ragged.unchecked(as_batch(value.values, path), value.row_splits)
    if value is None or isinstance(value, core.Sparse | core.Strings):
        return value
    if isinstance(value, list) and value and isinstance(value[0], Mapping):
        raise core.ArgumentTypeError(
            f"{path or 'The batch'} is a list of dicts. A batch is a dict of lists or arrays: "
            "make it one with core.batches.stack(examples)."
        )
    try:
        array = _stacked(value, path) if isinstance(value, list) and value else np.asarray(value)
        if isinstance(array, core.Ragged):
            return as_batch(array, path)
        if array.ndim and (array.dtype.kind in _NUMBERS or batches.holds_arrays(array)):
            return array
        if array.ndim and array.dtype.kind in "OSUT":
            items = array.ravel().tolist()
            if all(isinstance(item, bytes | str) for item in items):
                encoded = [item.encode() if isinstance(item, str) else item for item in items]
                return core.object_array(encoded).reshape(array.shape)
            if array.ndim == 1 and isinstance(items[0], list | int | float | np.generic):
                return as_batch(items, path)
        found = f"is {array.dtype} of shape {array.shape}"
    except (ValueError, TypeError, OverflowError) as error:
        found = f"does not: {str(error).rstrip('.')}"
    raise core.ArgumentTypeError(
        f"{repr(path) if path else 'The batch'} cannot be stored. A leaf must have a number, a "
        f"string or an array of them for each row, but this {type(value).__name__} {found}."
    )


def _stacked(rows: list[Any], path: str) -> Any:
    if len({isinstance(row, bytes | str) for row in rows}) > 1:
        raise TypeError("only some rows are strings")
    stacked = batches.stack_leaf(path, rows)
    objects = type(stacked) is np.ndarray and stacked.dtype == object and stacked.size
    if objects and not isinstance(stacked.flat[0], bytes | np.ndarray):
        raise TypeError(f"it holds {stacked.flat[0]!r:.50}")
    if _may_be_rounded(stacked) and _holds_large_integer(rows):
        raise TypeError("NumPy would round its large integers. Give an array of uint64 or int64")
    return stacked


def _may_be_rounded(leaf: Any) -> bool:
    """A quick test that spares ordinary floats a walk through every row."""
    if isinstance(leaf, core.Ragged):
        return _may_be_rounded(leaf.values)
    if isinstance(leaf, core.Sparse):
        return False
    return bool(leaf.dtype == np.float64 and (abs(leaf) >= 2**53).any())


def _holds_large_integer(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_large_integer, value))
    array = None if isinstance(value, float) else np.asarray(value)
    return array is not None and array.dtype.kind in "iu" and bool((abs(array) > 2**53).any())


def form_of(batch: core.Batch, path: str = "") -> Form:
    """Returns the form of what `as_batch` gave."""
    if isinstance(batch, dict):
        if not all(isinstance(key, str | int) for key in batch):
            raise core.ArgumentTypeError(
                f"To be stored, a batch's keys must be strings or integers, not {[*batch]}."
            )
        inner = tuple(form_of(item, nest.join(path, key)) for key, item in batch.items())
        return Form("dict", inner, tuple(batch))
    if isinstance(batch, tuple):
        return Form("tuple", tuple(form_of(x, nest.join(path, n)) for n, x in enumerate(batch)))
    if batch is None:
        return Form("none")
    if isinstance(batch, core.Ragged):
        return Form("ragged", (form_of(batch.values, path),))
    if isinstance(batch, core.Sparse):
        return Form("sparse", (form_of(as_batch(batch.values, path), path),), shape=batch.shape[1:])
    if batches.holds_arrays(batch):
        kinds = {
            (getattr(x, "ndim", None), getattr(x, "dtype", None)) for x in batch.flat if len(x)
        }
        if len(kinds) > 1:
            raise core.ArgumentError(f"The arrays in {path!r} differ in rank or dtype: {kinds}.")
        largest = max(batch.flat, key=np.size)
        values = form_of(as_batch(largest.ravel()[:1], path), path)
        return Form("arrays", (values,), shape=batch.shape[1:], rank=largest.ndim)
    if batch.dtype == object:
        return Form("strings", shape=batch.shape[1:], empty=not batch.size)
    return Form("array", dtype=batch.dtype.str, shape=batch.shape[1:], empty=not batch.size)


def merged(first: Form, second: Form, path: str = "") -> Form:
    """Returns the form that holds the rows of both, by the rule of `batches.stack`."""
    if first == second:
        return first
    kinds, both = {first.kind, second.kind}, (first, second)
    if kinds == {"dict"} and {*first.keys} == {*second.keys}:
        others = dict(zip(second.keys, second.inner, strict=True))
        pairs = zip(first.keys, first.inner, strict=True)
        return _with(first, *(merged(own, others[key], nest.join(path, key)) for key, own in pairs))
    if kinds == {"tuple"} and len(first.inner) == len(second.inner):
        items = enumerate(zip(first.inner, second.inner, strict=True))
        return _with(first, *(merged(*pair, nest.join(path, place)) for place, pair in items))
    if kinds == {"sparse"} and len(first.shape) == len(second.shape):
        shape = tuple(map(max, first.shape, second.shape))
        return Form("sparse", (merged(first.inner[0], second.inner[0], path),), shape=shape)
    if kinds <= {"array", "strings", "ragged", "arrays"}:
        for weak, other in (both, both[::-1]):
            if weak.empty and (weak.shape == other.shape or not weak.shape or all(weak.shape)):
                return other
        if kinds == {"arrays"} and (first.rank, first.shape) == (second.rank, second.shape):
            return _with(first, merged(first.inner[0], second.inner[0], path))
        if all(each.kind == "ragged" or _rank(each) for each in both) and (
            first.shape != second.shape or len(kinds) > 1 or "ragged" in kinds
        ):
            rows = [_values_of(each) for each in both if each.kind != "arrays"]
            shapes = {each.shape for each in rows if not each.inner and not each.empty}
            if len(rows) == 2 and len(shapes) <= 1:
                return Form("ragged", (merged(rows[0], rows[1], path),))
            if _rank(first) == _rank(second) > 0:
                values = functools.reduce(lambda a, b: merged(a, b, path), map(_scalars_of, both))
                return Form("arrays", (values,), rank=_rank(first))
    raise core.ArgumentError(
        f"Every batch must have the same structure and dtypes, but {repr(path) if path else 'it'} "
        f"has {first} in one and {second} in another."
    )


def _with(form: Form, *inner: Form) -> Form:
    return dataclasses.replace(form, inner=inner)


def _values_of(form: Form) -> Form:
    """Returns the form of a leaf's rows, joined along their first axis."""
    return form.inner[0] if form.inner else dataclasses.replace(form, shape=form.shape[1:])


def _scalars_of(form: Form) -> Form:
    return _scalars_of(form.inner[0]) if form.inner else dataclasses.replace(form, shape=())


def _rank(form: Form) -> int:
    """Returns the number of axes of a row, or 0 unless each row is one array."""
    if form.kind == "ragged":
        return 0 if form.inner[0].inner else 1 + len(form.inner[0].shape)
    if form.kind == "arrays":
        return 0 if form.shape else form.rank
    return len(form.shape)
