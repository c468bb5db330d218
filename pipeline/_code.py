"""Finds what a function reads, for the workers that must be sent it and the scans that depend on it."""

import contextlib
import dis
import functools
import re
import types
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np

from feedline import core

_NAME_OPCODES = {
    "LOAD_GLOBAL": "read",
    "LOAD_NAME": "read",
    "STORE_GLOBAL": "assigned",
    "IMPORT_NAME": "imported",
}


class Use(NamedTuple):
    """A name in some code with the attributes that are taken of it, as in `options.length`.

    Attributes:
        kind: "read" or "assigned" for a global, "imported" for a module, or "variable".
    """

    kind: str
    name: str
    attributes: list[str]


def uses_in(code: types.CodeType, variables: Collection[str] = ()) -> list[Use]:
    """Returns each use of a global, a module or one of `variables`, also by the functions within."""
    uses: list[Use] = []
    chain: list[str] = []
    for each in dis.get_instructions(code):
        if each.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            chain.append(each.argval)
        elif each.opname in _NAME_OPCODES:
            uses.append(Use(_NAME_OPCODES[each.opname], each.argval, chain := []))
        elif "LOAD_FAST" in each.opname or "LOAD_DEREF" in each.opname:
            for name in each.argval if isinstance(each.argval, tuple) else [each.argval]:
                chain = []
                uses += [Use("variable", name, chain)] * (name in variables)
        elif each.opname != "EXTENDED_ARG":
            chain = []
    for inner in (each for each in code.co_consts if isinstance(each, types.CodeType)):
        uses += uses_in(inner, {*variables} & {*inner.co_freevars})
    return uses


class Names(NamedTuple):
    """What code names. `attributes` has all of its names and strings, since any may name one."""

    read: set[str]
    assigned: set[str]
    imported: set[str]
    attributes: set[str]


@functools.lru_cache(4096)
def names_in(code: types.CodeType) -> Names:
    """Returns the names in a function's code, and in the functions and classes within it."""
    parts = [*_nested(code)]
    strings = {part for part in parts if isinstance(part, str)}
    attributes = strings.union(*(getattr(part, "co_names", ()) for part in parts))
    names = Names(set(), set(), set(), attributes)
    for use in uses_in(code):
        getattr(names, use.kind).add(use.name)
    if attributes & {"import_module", "__import__", "modules"}:
        names.imported.update(strings)
    return names


def _nested(constant: Any) -> Iterator[Any]:
    yield constant
    inner = constant.co_consts if isinstance(constant, types.CodeType) else constant
    for part in inner if isinstance(inner, tuple) else ():
        yield from _nested(part)


def is_feedlines(value: Any) -> bool:
    """Whether a class or a function is feedline's, whose code may change without changing a row."""
    value = value.func if isinstance(value, functools.partial) else value
    return bool(re.fullmatch(r"feedline\..*\._.*", getattr(value, "__module__", None) or ""))


def closure_of(function: types.FunctionType) -> dict[str, Any]:
    """Returns the variables of a function's closure that have a value."""
    held = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            held[name] = cell.cell_contents
    return held


def mapping_of(array: core.Array) -> tuple[Any, int] | None:
    """Returns the `np.memmap` that an array is a view of, and the array's offset in that file."""
    whole: Any = array
    # The base of a sliding window is no array, but has one as its own base.
    while hasattr(whole.base, "__array_interface__") and hasattr(whole.base, "base"):
        whole = whole.base
    if not isinstance(whole, np.memmap):
        return None
    return whole, whole.offset + array.ctypes.data - whole.ctypes.data


def overlapping_view(array: Any) -> tuple[Any, ...] | None:
    """Returns arguments of `np.ndarray` that rebuild a view which is larger than the memory that it spans.

    A sliding window is such a view, and pickle would copy each of its rows.
    """
    if not isinstance(array, np.ndarray) or array.flags.forc or array.dtype.hasobject:
        return None
    low, high = np.lib.array_utils.byte_bounds(array)
    if high - low >= array.nbytes:
        return None
    lowest = array[tuple(slice(-1, None) if step < 0 else slice(1) for step in array.strides)]
    memory = np.lib.stride_tricks.as_strided(lowest.reshape(1).view(np.uint8), (high - low,), (1,))
    return array.shape, array.dtype, memory, array.ctypes.data - low, array.strides
