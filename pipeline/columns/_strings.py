"""Reorders strings without the GIL."""

from feedline import core
from feedline.pipeline import _native


def take_strings(strings: core.Strings, rows: core.Array) -> core.Strings:
    """Returns `strings[rows]` for flat strings, with one copy of each and no index for each byte."""
    ((data, offsets),) = _native.take_columns(((strings.data, strings.offsets, False),), rows)
    return core.Strings.unchecked(data, offsets)
