"""Replaces the nulls of a table's columns, with the user's `fill` or else with NaN, NaT or nothing."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.formats import _arrow
from feedline.formats._arrow import arrow


@dataclasses.dataclass(frozen=True)
class Fill:
    """The user's `fill`: a dict by the names of leaves, one value for all, or None."""

    given: Any

    def value(self, name: str) -> Any:
        """Returns the fill of a leaf, or None. NumPy's times stay, since Python's would lose their unit."""
        value: Any = self.given.get(name) if isinstance(self.given, Mapping) else self.given
        is_number = isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "mM"
        return value.tolist() if is_number else value

    def covers(self, name: str) -> bool:
        """Whether there is a fill for a column, or for something within it."""
        if isinstance(self.given, Mapping):
            return any(f"{key}/".startswith(f"{name}/") for key in self.given)
        return self.given is not None

    def is_for(self, name: str, kind: Any) -> bool:
        """Whether a leaf is filled. One value for all columns is only for those of its own kind."""
        if (value := self.value(name)) is None:
            return False
        if arrow().types.is_temporal(kind):
            return bool(value == value)  # NaN means NaT.
        is_alike = _arrow.is_text(kind) == isinstance(value, str | bytes)
        return isinstance(self.given, Mapping) or (is_alike and not isinstance(value, list | tuple))

    def widened(self, name: str, kind: Any) -> Any:
        """Returns the type for a leaf with gaps, whose values are integers, bools or all null."""
        value = self.value(name)
        if arrow().types.is_null(kind) and value is not None:
            return _as_scalar(value).type
        fits = self.is_for(name, kind) and not (isinstance(value, float) and value % 1)
        return kind if fits else arrow().float64()

    def __call__(self, column: Any, name: str) -> Any:
        """Returns one level of a column without nulls, but for those that `as_leaves` handles."""
        pa, kind, value = arrow(), column.type, self.value(name)
        if pa.types.is_struct(kind) or not column.null_count:
            return column  # A struct's fields get its nulls.
        advice = f"Its type, {kind}, has no NaN. Pass fill={{{name!r}: ...}}."
        try:
            if _arrow.is_list(kind):
                missing = [None] * getattr(kind, "list_size", 0)
                items = value if isinstance(value, list | tuple) else missing
                return column.fill_null(pa.scalar(items, kind)) if items or missing else column
            if self.is_for(name, kind):
                scalar, is_text = _as_scalar(value), _arrow.is_text(kind)
                if is_text != _arrow.is_text(scalar.type) and not pa.types.is_temporal(kind):
                    raise TypeError
                return column.fill_null(scalar.cast(kind))
            if _arrow.is_text(kind):
                return column.fill_null("")
            if pa.types.is_floating(kind) or pa.types.is_temporal(kind):
                return column  # NumPy gets NaN or NaT.
        except (pa.ArrowException, TypeError, OverflowError):
            advice = f"The fill {value!r} does not fit its type, {kind}. Pass another, or dtypes=."
        raise _arrow.GapError(name, column.is_null().index(True).as_py(), advice)


def _as_scalar(value: Any) -> Any:
    return arrow().array(np.array([value]) if isinstance(value, np.generic) else [value])[0]
