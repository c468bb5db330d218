"""Decides whether a scan is the same as an earlier one, so that its result can be reused.

A user's `version` declares that a function has not changed. As a safeguard, the function is also hashed:
its code, and the values that it reads. An irrelevant difference only costs another scan, so everything
that can be inspected is included.
"""

import contextlib
import copyreg
import dis
import enum
import functools
import gc
import os
import sys
import sysconfig
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline import core, storage
from feedline.pipeline.sources._wrapper import Unversioned, Wrapper

_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_GLOBAL", "LOAD_NAME", "LOAD_CLASSDEREF")
_ROW_MAKERS = ("read", "lengths", "finish", "locate", "routes")
_PLAIN = (type(None), bool, int, float, complex, str, range, slice, type(...), np.generic, np.dtype)
_SETTINGS = (*_PLAIN, bytes, list, tuple, enum.Enum)
_BYTES_PER_UPDATE = 16 << 20

# A function may change values as it runs, such as a counter or a memo, and is still the same function.
# This maps the digest after each scan to the digest before it.
_BEFORE: dict[str, str] = {}


class Identity:
    """The digest of some sources, functions and values.

    Attributes:
        digest: A hash that is the same in every process and run, as long as they are unchanged.
        unversioned: Whether a user's function with no version is among them.
        unknown: A source among them that has no fingerprint, or None.
    """

    def __init__(self, *parts: Any) -> None:
        self._parts = parts
        self._arrays: dict[int, tuple[core.Array, str]] = {}
        self.unversioned, self.unknown = False, None
        found = self._digest(parts, {})
        self.digest = _BEFORE.get(found, found)

    def note_changes(self) -> None:
        """Records that the values after the scan identify the same functions as those before it."""
        _BEFORE.setdefault(self._digest(self._parts, {}), self.digest)

    def _digest(self, value: Any, seen: dict[Any, Any]) -> str:
        """`seen` has each object so far with its digest. It keeps them alive, so that no id recurs."""
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, bytes):
            return core.digest(value)
        is_method = isinstance(value, types.MethodType)
        key = (id(value.__func__), id(value.__self__)) if is_method else id(value)
        if key not in seen:
            seen[key] = value, "cycle"
            try:
                parts = [self._digest(part, seen) for part in self._parts_of(value, seen)]
            except RecursionError:  # A value that is too deep to inspect never matches.
                parts = [os.urandom(16).hex()]
            seen[key] = value, core.digest(type(value).__qualname__, parts)
        found: str = seen[key][1]
        return found

    def _parts_of(self, value: Any, seen: dict[Any, Any]) -> Iterator[Any]:
        """Yields what `value` is made of."""
        if isinstance(value, Unversioned):
            self.unversioned = True
            yield value.function
        elif isinstance(value, core.IndexableSource):
            yield from self._parts_of_source(value)
        elif type(value) in (list, tuple):
            yield from value
        elif type(value) is dict:
            yield from (each for item in [*value.items()] for each in item)
        elif isinstance(value, set | frozenset):
            yield from sorted(self._digest(each, seen) for each in [*value])
        elif isinstance(value, np.ndarray):
            yield from (value.dtype, value.shape)
            yield value.tolist() if value.dtype.hasobject else self._digest_of_array(value)
        elif isinstance(value, types.MethodType):
            yield from _parts_of_function(value.__func__, value.__self__)
        elif isinstance(value, types.FunctionType):
            yield from _parts_of_function(value)
        elif isinstance(value, types.CodeType):
            yield from (value.co_code, value.co_consts, value.co_names, value.co_varnames)
        elif isinstance(value, types.ModuleType):
            yield value.__name__
            yield _members(value) if _is_users(value) else None
        elif isinstance(value, np.ufunc | types.MappingProxyType):
            # Neither shows the function or the dict that it may wrap.
            yield getattr(value, "__name__", None)
            yield from gc.get_referents(value)
        elif isinstance(value, type):
            yield value.__qualname__
            yield from map(_members, filter(_is_users, value.__mro__))
        elif isinstance(value, staticmethod | classmethod | property | functools.cached_property):
            yield from (getattr(value, name, None) for name in ("__func__", "fget", "func"))
        elif callable(value) and _is_users(type(value).__call__):
            yield value.__call__
        else:
            yield from _state_of(value)

    def _parts_of_source(self, whole: core.IndexableSource) -> Iterator[Any]:
        # The recipe comes first, since it may find that a stale index would give a wrong fingerprint.
        source, recipe = core.unwrapped(whole), whole.recipe
        if whole.fingerprint is None and not isinstance(source, Wrapper):
            self.unknown = self.unknown or source
        yield from (recipe, len(whole), whole.fingerprint)
        if not _overrides(source, "recipe"):
            own = [getattr(source, name) for name in _ROW_MAKERS if _overrides(source, name)]
            # A wrapper has its source's fingerprint, whatever it does to the rows.
            yield Unversioned(own) if own and isinstance(source, Wrapper) else own

    def _digest_of_array(self, array: core.Array) -> str:
        if id(array) not in self._arrays:
            self._arrays[id(array)] = array, _mapped_file(array) or _content(array)
        return self._arrays[id(array)][1]


def _overrides(source: Any, name: str) -> bool:
    """Whether this member of a source was defined by the user, and not by feedline."""
    owner = next((kind for kind in type(source).__mro__ if name in vars(kind)), None)
    cached = isinstance(getattr(owner, name, None), functools.cached_property)
    if name in getattr(source, "__dict__", ()) and not cached:
        return True
    return owner is not None and not _is_feedlines(owner)


def _content(array: core.Array) -> str:
    rows = np.atleast_1d(array)
    step = max(_BYTES_PER_UPDATE // max(rows[:1].nbytes, 1), 1)
    return core.digest(
        [core.digest(rows[n : n + step].tobytes()) for n in range(0, len(rows), step)]
    )


def _mapped_file(array: core.Array) -> str | None:
    """Identifies a view of a read-only `np.memmap` without reading it."""
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not (
        isinstance(whole, np.memmap) and whole.mode == "r" and os.path.isfile(whole.filename or "")
    ):
        return None
    path, start = str(whole.filename), whole.offset + array.ctypes.data - whole.ctypes.data
    return core.digest(storage.identity(path), storage.Stamp.of(path), start, array.strides)


def _state_of(value: Any) -> Iterator[Any]:
    """Yields what pickle would keep of an object, or else its attributes. A lock has only its type."""
    yield type(value)
    try:
        registered = copyreg.dispatch_table.get(type(value))
        reduced = registered(value) if registered else value.__reduce_ex__(4)
        parts = (
            [reduced] if isinstance(reduced, str) else [*reduced[1:3], *map(_listed, reduced[3:5])]
        )
    except Exception:
        parts = [getattr(value, "__dict__", None)]
    yield from parts
    yield getattr(value, "__wrapped__", None) if callable(value) else None


def _listed(items: Any) -> list[Any]:
    return [*(items or ())]


def _parts_of_function(function: Any, *bound: Any) -> Iterator[Any]:
    """Yields a function's code and the values that it reads, such as `options.length` but not `options`."""
    if not isinstance(function, types.FunctionType):
        yield from (function, bound)
        return
    code, users = function.__code__, _is_users(function)
    yield from (function.__qualname__, function.__defaults__, function.__kwdefaults__)
    yield None if _is_feedlines(function) else code
    variables = dict(function.__globals__) if users else {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has no value yet.
            variables[name] = cell.cell_contents
    if bound and users and code.co_argcount and "super" not in code.co_names:
        variables[code.co_varnames[0]] = bound[0]
    elif bound:
        yield from _whole(bound[0])
    for name, *attributes in _loads(code):
        if name in variables:
            value = _attribute(variables[name], attributes)
            yield from _whole(value) if bound and value is bound[0] else [value]


def _whole(instance: Any) -> list[Any]:
    """Returns a method's `self` with its state, since `self` may be the object that is being hashed."""
    described = callable(instance) and _is_users(type(instance).__call__)
    return [instance, *(_state_of(instance) if described else ())]


def _attribute(value: Any, names: list[str]) -> Any:
    """Follows a chain of attributes, such as `options.length`.

    Within a library it returns only plain settings, such as `flags.FLAGS.length`. It does not enter
    Python's standard modules, since `os.environ` and `sys.argv` differ from run to run.
    """
    found, in_library = value, False
    with contextlib.suppress(Exception):
        for name in names:
            if isinstance(value, types.ModuleType) and not _is_users(value):
                if value.__name__.partition(".")[0] in sys.stdlib_module_names:
                    break
                in_library = True
            value = getattr(value, name)
            if not in_library or isinstance(value, _SETTINGS):
                found = value
    return found


def _loads(code: types.CodeType) -> list[list[str]]:
    """Returns each use of a variable, with the attributes that are taken of it."""
    loads: list[list[str]] = []
    chained = False
    for instruction in dis.get_instructions(code):
        operation, given = instruction.opname, instruction.argval
        if any(load in operation for load in _LOADS):
            loads += [[name] for name in (given if isinstance(given, tuple) else [given])]
            chained = True
        elif chained and operation in ("LOAD_ATTR", "LOAD_METHOD"):
            loads[-1].append(given)
        elif operation != "EXTENDED_ARG":
            chained = False
    nested = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return loads + [load for each in nested for load in _loads(each)]


def _members(owner: Any) -> dict[str, Any]:
    """Returns what a user has put into a class or a module."""
    return {
        name: each
        for name, each in vars(owner).items()
        if name in ("__init__", "__call__") or not name.startswith(("__", "_abc_"))
    }


def _is_feedlines(value: Any) -> bool:
    """Whether a class or a function is the library's, whose code may change without changing a row."""
    module = getattr(value, "__module__", None) or ""
    return module == "abc" or (module.startswith("feedline.") and "._" in module)


def _is_users(value: Any) -> bool:
    """Whether a function, a class or a module is the user's own, and not an installed library's."""
    if isinstance(value, type):
        module = sys.modules.get(value.__module__)
        return not _is_feedlines(value) and (module is None or _is_users(module))
    if isinstance(value, types.ModuleType):
        path = vars(value).get("__file__")
        if path is None or (
            value.__name__.startswith("feedline.") and path.endswith("__init__.py")
        ):
            return value.__name__ == "__main__"
    elif isinstance(value, types.FunctionType) and not _is_feedlines(value):
        path = value.__code__.co_filename
    else:
        return False
    return "-packages" not in path and not path.startswith((_STANDARD_LIBRARY, "<frozen"))
