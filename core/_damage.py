"""Finds the damaged rows of a read that has failed."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from feedline.core._errors import DamagedDataError
from feedline.core._leaves import Array

_T = TypeVar("_T")


def bisect_damage(
    read: Callable[[Array], _T], rows: Array, damage: type[DamagedDataError] = DamagedDataError
) -> Iterator[tuple[Array, _T | DamagedDataError]]:
    """Yields `(rows, read(rows))`, or if that raises `damage`, the same for each half in turn.

    A single row that is damaged comes with its error in place of a value. This finds such rows through
    any wrapper or transform.
    """
    value: _T | DamagedDataError
    try:
        value = read(rows)
    except damage as error:
        value = error
    if isinstance(value, damage) and len(rows) > 1:
        middle = (len(rows) + 1) // 2
        yield from bisect_damage(read, rows[:middle], damage)
        yield from bisect_damage(read, rows[middle:], damage)
    else:
        yield rows, value
