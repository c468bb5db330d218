"""The key of a scan's result: its sources, and the code of the user's functions with the values they read.

A sample of rows (`_samples.py`) shows most changes. The key is for those that touch only rare rows, such as
one more word in a vocabulary. It need not be complete, but it must be the same in every run and process.
"""

import contextlib
import copyreg
import dis
import enum
import functools
import gc
import os
import re
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline import core, storage
from feedline.core import frameworks
from feedline.pipeline import _code
from feedline.pipeline._code import is_feedlines
from feedline.pipeline.execution._user_modules import is_installed
from feedline.pipeline.sources._wrapper import Versioned, Wrapper

_ROW_MAKERS = ("read", "lengths", "finish", "join", "locate", "routes", "__getitem__")
_SCALARS = (type(None), bool, int, float, complex, str)
_PLAIN = (*_SCALARS, range, slice, type(...), np.generic, np.dtype)
_SETTINGS = (*_PLAIN, bytes, list, tuple, dict, set, frozenset, np.ndarray, enum.Enum, re.Pattern)
_BYTES_PER_UPDATE = 16 << 20

# The variables by which launchers tell processes apart. These processes must share one result.
_PER_PROCESS = re.compile(r"(\w+_)?(RANK|PROCID|LOCALID|WORKER_ID|VISIBLE_DEVICES)")

# A function may change values as it runs, such as a counter or a memo, and is still the same function.
# This maps the digest after each scan to the digest before it.
_BEFORE: dict[str, str] = {}


class Identity:
    """The digest of some sources, functions and values.

    Attributes:
        digest: A hash that is the same in every process and run, as long as they are unchanged.
        is_complete: Whether the digest covers all that decides the rows, as it does for feedline's own code.
        unversioned: Whether a user's function with no version is among them.
        unknown: A source among them that has no fingerprint, or None.
        is_random: Whether a random generator is among them.
    """

    def __init__(self, *parts: Any) -> None:
        self._parts = parts
        self._slow: dict[int, tuple[Any, Any]] = {}
        self.is_complete, self.unversioned, self.unknown = True, False, None
        self.is_random = False
        self._first = found = self._digest(parts, {})
        self.digest = _BEFORE.get(found, found)

    def has_changed(self) -> bool:
        """Whether any of the values differs from when this object was made."""
        return self._digest(self._parts, {}) != self._first

    def note_changes(self) -> None:
        """Records that the values after the scan identify the same functions as those before it."""
        _BEFORE.setdefault(self._digest(self._parts, {}), self.digest)

    def fingerprint_of(self, source: core.IndexableSource) -> Any:
        """Returns the fingerprint of one of the sources, without computing it again."""
        return self._slow[id(source)][1][1]

    def _digest(self, value: Any, seen: dict[Any, Any]) -> str:
        """`seen` has each object so far with its digest. It keeps them alive, so that no id recurs."""
        if isinstance(value, _PLAIN):
            return repr(value)
        if isinstance(value, bytes):
            return repr(value) if len(value) < 100 else core.digest(value)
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
        if type(value) in (list, tuple):
            yield from [repr(value)] if {*map(type, value)} <= {*_SCALARS} else value
        elif type(value) in (dict, types.MappingProxyType):
            yield from ([*value], [*value.values()])
        elif isinstance(value, set | frozenset):
            yield sorted(self._digest(each, seen) for each in [*value])
        elif isinstance(value, np.ndarray):
            yield from (value.dtype, value.shape)
            yield value.tolist() if value.dtype.hasobject else self._once(value, _content)
        elif hasattr(type(value), "__dlpack__") and (found := self._once(value, _tensor_content)):
            yield found
        elif isinstance(value, Versioned):
            self.is_complete = False
            self.unversioned |= value.version is None
            yield from value
        elif isinstance(value, core.IndexableSource):
            yield from self._parts_of_source(value)
        elif isinstance(value, types.FunctionType):
            yield from _parts_of_function(value)
        elif isinstance(value, types.MethodType):
            yield from _parts_of_function(value.__func__, value.__self__)
        elif isinstance(value, type | types.ModuleType):
            yield value.__name__
            for owner in getattr(value, "__mro__", [value]):
                members = vars(owner).items() if _origin(owner) == "user" else ()
                yield {k: v for k, v in members if callable(v) or not k.startswith(("__", "_abc_"))}
        elif isinstance(value, np.ufunc | staticmethod):  # They do not pickle what they wrap.
            yield getattr(value, "__name__", None)
            yield from filter(callable, gc.get_referents(value))
        elif callable(value) and _origin(type(value).__call__) == "user":
            yield value.__call__
        elif value is not os.environ:  # Most of it differs from run to run.
            self.is_random |= any("random" in kind.__module__ for kind in type(value).__mro__)
            yield from _state_of(value)

    def _once(self, value: Any, describe: Callable[[Any], Any]) -> Any:
        """Returns `describe(value)`, which `note_changes` does not compute again."""
        if id(value) not in self._slow:
            self._slow[id(value)] = value, describe(value)
        return self._slow[id(value)][1]

    def _parts_of_source(self, whole: core.IndexableSource) -> Iterator[Any]:
        # The recipe comes first, since it may find that a stale index would give a wrong fingerprint.
        recipe, fingerprint = self._once(whole, lambda each: (each.recipe, each.fingerprint))
        source = core.unwrapped(whole)
        if fingerprint is None and not isinstance(source, Wrapper):
            self.unknown = self.unknown or source
        yield from (recipe, len(whole), fingerprint)
        kind, attributes = type(source), getattr(source, "__dict__", {})
        # Some of feedline's sources have options that neither a recipe nor the fingerprint covers.
        has_recipe = recipe is not None and getattr(kind, "recipe", None) is not Wrapper.recipe
        described = has_recipe or kind.__module__.startswith("feedline.pipeline.")
        self.is_complete &= described and is_feedlines(kind) and "read" not in attributes
        users = [vars(each) for each in kind.__mro__ if not is_feedlines(each)]
        is_cached = isinstance(getattr(kind, "recipe", None), functools.cached_property)
        if not any("recipe" in members for members in ({} if is_cached else attributes, *users)):
            methods = (members.get(name) for members in users for name in _ROW_MAKERS)
            own = [types.MethodType(each, source) for each in methods if callable(each)]
            # A wrapper has its source's fingerprint, whatever it does to the rows.
            yield Versioned(own, None) if own and isinstance(source, Wrapper) else own


def _origin(value: Any) -> str:
    """Returns "library" for feedline's and Python's functions, classes and modules, "installed" or "user"."""
    if isinstance(value, type):
        methods = (each for each in vars(value).values() if isinstance(each, types.FunctionType))
        value = sys.modules.get(value.__module__) or next(methods, None)
    if not isinstance(value, types.FunctionType | types.ModuleType):
        return "library"
    module = vars(value) if isinstance(value, types.ModuleType) else value.__globals__
    name = module.get("__name__", "")
    if (
        re.fullmatch(r"feedline(\.\w+|.*\._.*)?", name)
        or name.split(".")[0] in sys.stdlib_module_names
    ):
        return "library"
    # A module with no file is native, unless Python code has run in it, as in a notebook.
    file = module.get("__file__") or ("" if "__builtins__" in module else None)
    return "installed" if file is None or (file and is_installed(file)) else "user"


def _content(array: core.Array) -> str:
    """Returns a digest of the values. A view of a read-only `np.memmap` is known by its file instead."""
    whole, start = _code.mapping_of(array) or (None, 0)
    if whole is not None and whole.mode == "r" and os.path.isfile(path := str(whole.filename)):
        return core.digest(storage.identity(path), storage.Stamp.of(path), start, array.strides)
    rows = np.atleast_1d(array)
    step = max(_BYTES_PER_UPDATE // max(rows[:1].nbytes, 1), 1)
    return core.digest(
        [core.digest(rows[n : n + step].tobytes()) for n in range(0, len(rows), step)]
    )


def _tensor_content(tensor: Any) -> Any:
    """Describes a framework's tensor by its values, since its pickle may hold its address and its device."""
    with contextlib.suppress(Exception):
        dtype = str(tensor.dtype)  # NumPy has no bfloat16 without ml_dtypes.
        array = frameworks.to_leaf(tensor.float() if dtype == "torch.bfloat16" else tensor)
        return dtype, array.shape, _content(array)
    return None


def _state_of(value: Any) -> Iterator[Any]:
    """Yields what pickle would keep of an object, or else its attributes. A lock has only its type."""
    yield type(value)
    try:
        registered = copyreg.dispatch_table.get(type(value))
        reduced = registered(value) if registered else value.__reduce_ex__(4)
        items = [[*each] for each in reduced[3:5] if each]
        parts = [reduced] if isinstance(reduced, str) else [*reduced[1:3], *items]
    except Exception:
        parts = [getattr(value, "__dict__", None)]
    yield from parts
    if callable(value):
        # Preprocessing steps pickle the names of their files, and hold the content.
        yield vars(value) if is_feedlines(type(value)) else getattr(value, "__wrapped__", None)


def _parts_of_function(function: Any, *bound: Any) -> Iterator[Any]:
    """Yields a function's code and the values that it reads, such as `options.length` but not `options`."""
    if not isinstance(function, types.FunctionType):
        yield from (function, bound)
        return
    code, origin, variables = function.__code__, _origin(function), _code.closure_of(function)
    yield from (function.__defaults__, function.__kwdefaults__)
    yield function.__qualname__ if origin == "library" else _instructions(code)
    # A library's method counts as reading all of `self`. Its insides, such as a logger's, vary by run.
    if origin == "user" or (
        origin == "installed" and isinstance(next(iter(bound), None), core.Source)
    ):
        variables.update(zip(code.co_varnames[: code.co_argcount], bound, strict=False))
    values = [*bound] if origin != "user" or "super" in code.co_names else []
    for kind, name, attributes in _code.uses_in(code, variables):
        if kind == "variable":
            values.append(_attribute(variables[name], attributes))
        elif kind == "read" and name in function.__globals__ and origin != "library":
            value = _attribute(function.__globals__[name], attributes)
            # Of installed code, only plain values and the function's own module are followed.
            is_near = getattr(value, "__globals__", None) is function.__globals__
            values += [value] * (origin == "user" or is_near or isinstance(value, _SETTINGS))
    yield from values
    if origin == "user" and {"environ", "getenv"} & (named := _code.names_in(code).attributes):
        names = named.union(each for each in values if isinstance(each, str)) & os.environ.keys()
        yield [
            (each, os.environ[each]) for each in sorted(names) if not _PER_PROCESS.fullmatch(each)
        ]
    if bound and callable(bound[0]) and any(value is bound[0] for value in values):
        yield from _state_of(bound[0])  # It may be the very object that is being hashed.


def _attribute(value: Any, names: list[str]) -> Any:
    """Follows a chain of attributes. In an installed module it takes only settings, such as a flag."""
    found, installed = value, False
    with contextlib.suppress(Exception):
        for name in names:
            origin = _origin(value) if isinstance(value, types.ModuleType) else None
            if origin == "library":  # `sys.argv` and the like differ from run to run.
                break
            value, installed = getattr(value, name), installed or origin == "installed"
            if not installed or isinstance(value, _SETTINGS):
                found = value
    return found


def _instructions(code: types.CodeType) -> list[Any]:
    """Returns what the code does, without its docstring, its line numbers and the names of its locals."""
    found: list[Any] = []
    for each in dis.get_instructions(code):
        given = code.co_consts[each.arg or 0] if each.opcode in dis.hasconst else each.argval
        if isinstance(given, types.CodeType):
            given = _instructions(given)
        found += [each.opname, each.arg if "FAST" in each.opname else given]
    return found
