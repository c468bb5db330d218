"""Pickles a job so that it means in another process what it means here, and pickles the replies."""

import collections
import contextlib
import functools
import importlib
import inspect
import io
import marshal
import operator
import os
import pickle
import pkgutil
import random
import sys
import types
import weakref
from collections.abc import Callable, Collection
from typing import Any

import cloudpickle
import numpy as np

from feedline.pipeline import _code
from feedline.pipeline.execution import _module_values, _worker_state
from feedline.pipeline.execution._user_modules import frozen_code, namespace_of

_MAPS = "/proc/self/maps"
CACHED_FUNCTION: Any = type(functools.cache(int))

_THREAD_SAFE = {"feedline", "numpy", "cloudpickle", *sys.stdlib_module_names}

# Each process has its own of these. A function such as `random.random` is a method of one.
_SINGLETONS = (
    "absl.flags:FLAGS",
    "os:environ",
    "random:random.__self__",
    "numpy.random:random.__self__",
    "torch:default_generator",
)

# A class that cannot be imported, such as the main script's, is sent to a worker as a copy. If that copy
# were sent back, it would overwrite the methods of the original, so replies refer to it by its id.
_CLASSES_SENT: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
_CLASSES_RECEIVED: weakref.WeakKeyDictionary[type, int] = weakref.WeakKeyDictionary()


class Contents:
    """What the pickling of one job has come across.

    Attributes:
        code: The `frozen_code` of the user's modules.
        values: The globals and class attributes that go with the job.
        generators: The random generators, by their ids.
        own: The objects, functions and classes in which the job may keep state, by their ids.
        is_thread_safe: Whether all its code is known to be: that of feedline, NumPy and Python.
    """

    def __init__(self, code: dict[str, bytes]) -> None:
        self.code = code
        self.values = _module_values.ModuleValues(code, self.picklable)
        self.classes: dict[int, type] = {}
        self.generators: dict[int, Any] = {}
        self.own: dict[int, Any] = {}
        self.by_value: dict[Any, bool] = {}
        self.is_thread_safe = True
        loaded = [name for name in _SINGLETONS if name.partition(":")[0] in sys.modules]
        self.singletons = {id(pkgutil.resolve_name(name)): name for name in loaded}

    def picklable(self, value: Any) -> bool:
        """Tries to pickle a value, without copying its arrays."""
        try:
            JobPickler(self, {}, io.BytesIO(), 5, buffer_callback=lambda _: False).dump(value)
        except Exception:
            return False
        return True

    def around(self, job: Any) -> Any:
        """Returns what to pickle. It is unpickled as the job, with lists of its `generators` and `own`."""
        flags = {k: v for k, v in _worker_state.flag_values().items() if self.picklable(v)}
        # Arguments are unpickled in order, and the dicts are filled while those before them are pickled.
        state = call(_worker_state.adopt, *_worker_state.of_this_process(self.code))
        dicts = self.generators, self.classes, self.own
        found = _Lazy(lambda: (tuple, ([each.copy() for each in dicts],)))
        return call(_received, state, job, flags, _Lazy(self.patches), found)

    def patches(self) -> tuple[Any, ...]:
        """Reduces to the patches that are due, and then to those that pickling them has made due."""
        due = self.values.take()
        return _module_values.apply_patches, (due, _Lazy(self.patches) if due else None)


def with_module_values(value: Any, by_value: Collection[str] = ()) -> Any:
    """Returns what any pickler, such as Ray's, sends as `value` together with the globals that it reads.

    Args:
        value: What to send.
        by_value: The packages that the other pickler sends whole.
    """
    whole = tuple(f"{name}." for name in by_value)
    code = {name: code for name, code in frozen_code().items() if not f"{name}.".startswith(whole)}
    contents, stream = Contents(code), io.BytesIO()
    contents.picklable(value)
    JobPickler(contents, {}, stream, 5).dump(_Lazy(contents.patches))
    return call(operator.getitem, (call(pickle.loads, stream.getvalue()), value), 1)


class _Lazy:
    """Pickles as what `reduce` returns when its turn comes."""

    def __init__(self, reduce: Callable[[], tuple[Any, ...]]) -> None:
        self._reduce = reduce

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduce()


def call(function: Any, *arguments: Any) -> Any:
    """Returns what is unpickled as `function(*arguments)`."""
    return _Lazy(lambda: (function, arguments))


def _received(_: None, job: Any, flags: dict[str, Any], __: None, found: Any) -> tuple[Any, ...]:
    generators, classes, own = found
    _worker_state.set_flags(flags)
    _CLASSES_RECEIVED.update({kind: number for number, kind in classes.items()})
    return job, [*generators.values()], [*own.values()]


class JobPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends the user's functions by value, bound to the globals of the worker's modules.

    cloudpickle alone would give each function a copy of its globals, and fail at any lock among them.

    Args:
        contents: Is told what the job holds.
        own: Is filled as `Contents.own`. A mere trial has a dict of its own.
    """

    def __init__(
        self, contents: Contents, own: dict[int, Any], *arguments: Any, **options: Any
    ) -> None:
        super().__init__(*arguments, **options)
        self._contents, self._own = contents, own
        self._cells: dict[int, Any] = collections.defaultdict(lambda: call(types.CellType))

    def reducer_override(self, value: Any) -> Any:
        contents, kind = self._contents, type(value)
        if id(value) in contents.singletons:
            return pkgutil.resolve_name, (contents.singletons[id(value)],)
        if self._own is contents.own:
            code = value if kind is types.FunctionType or issubclass(kind, type) else kind
            package = str(code.__module__).partition(".")[0]
            contents.is_thread_safe &= package in _THREAD_SAFE and not self._is_own(code)
        if kind is types.FunctionType:
            return self._function(value)
        if issubclass(kind, type):
            return self._class(value)
        if kind in (np.ndarray, np.memmap) and value.size:
            # A view of a mapped file is sent as the file's name, since it may be larger than memory.
            whole, offset = _code.mapping_of(value) or (None, 0)
            if whole is not None and _equals_its_file(whole):
                return _mapped, (whole.filename, value.shape, value.dtype, offset, value.strides)
            if arguments := _code.overlapping_view(value):
                return np.ndarray, arguments
        elif (name := namespace_of(value).get("__name__")) in contents.code:
            contents.values.add_module(name)
        elif kind is CACHED_FUNCTION and self._is_own(value):
            self._own[id(value)] = value
            return _cached, (value.__wrapped__, value.cache_parameters())
        elif kind is random.Random or issubclass(kind, np.random.BitGenerator):
            contents.generators[id(value)] = value
        elif kind.__dictoffset__ and name is None and not _code.is_feedlines(kind):
            self._own[id(value)] = value
            return _reduced(value) if self._is_own(kind) else NotImplemented
        return NotImplemented

    def _is_own(self, definition: Any) -> bool:
        module = definition.__module__
        local = "<" in getattr(definition, "__qualname__", "")
        return module in self._contents.code or module == "__main__" or local

    def _class(self, kind: type) -> Any:
        contents = self._contents
        if self._is_own(kind):
            contents.classes[id(kind)] = self._own[id(kind)] = _CLASSES_SENT[id(kind)] = kind
        if contents.code.get(kind.__module__) == b"":  # The worker's module is empty.
            cloudpickle.register_pickle_by_value(module := sys.modules[kind.__module__])
            try:
                return super().reducer_override(kind)
            finally:
                with contextlib.suppress(ValueError):  # Another thread has done it.
                    cloudpickle.unregister_pickle_by_value(module)
        if (reduced := super().reducer_override(kind)) is NotImplemented:
            for base in (*kind.__mro__, type(kind)):
                if contents.code.get(base.__module__) and "<" not in base.__qualname__:
                    contents.values.add_class(base)
        return reduced

    def _function(self, function: Any) -> Any:
        contents, members = self._contents, function.__globals__
        home = members.get("__name__", "")
        if home not in contents.code and not self._is_own(function):
            return super().reducer_override(function)
        self._own[id(function)] = function
        contents.values.add_function(function)
        if home not in contents.code and function.__module__ not in contents.code:
            return super().reducer_override(function)
        if home == "__main__" or namespace_of(sys.modules.get(home)) is not members:
            # It has taken the name of the function that it wraps, and must not be sent as that name.
            unnamed = types.FunctionType(function.__code__, members, closure=function.__closure__)
            _set_function(unnamed, (_attributes_of(function), {}))
            return super().reducer_override(unnamed)
        state = _attributes_of(function), _code.closure_of(function)
        if function not in contents.by_value:
            contents.by_value[function] = True
            contents.by_value[function] = "<" in function.__qualname__ or contents.picklable(state)
        if not contents.by_value[function]:  # The worker's own has what cannot be pickled.
            if inspect.isfunction(inner := inspect.unwrap(function)):
                contents.values.add_function(inner)
            return super().reducer_override(function)
        closure = tuple(self._cells[id(cell)] for cell in function.__closure__ or ())
        arguments = marshal.dumps(function.__code__), home, closure
        return _new_function, arguments, state, None, None, _set_function


class ReplyPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles a worker's reply, so that its objects have the parent's own classes."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type) and value in _CLASSES_RECEIVED:
            return _sent_class, (_CLASSES_RECEIVED[value],)
        return super().reducer_override(value)


def _sent_class(number: int) -> type:
    return _CLASSES_SENT[number]


def _reduced(value: Any) -> Any:
    """Pickle would ask the empty object for `__setstate__`, which breaks many config classes."""
    kind: Any = type(value)
    is_plain = kind.__getstate__ is object.__getstate__ and not hasattr(kind, "__setstate__")
    if is_plain and hasattr(kind, "__getattr__"):
        reduced = value.__reduce_ex__(5)
        if len(reduced) == 5 and isinstance(reduced[2], dict):
            return (*reduced, _set_members)
    return NotImplemented


def _attributes_of(function: Any) -> dict[str, Any]:
    names = ("name", "qualname", "module", "doc", "defaults", "kwdefaults", "dict")
    attributes = {f"__{name}__": getattr(function, f"__{name}__") for name in names}
    with contextlib.suppress(NameError):  # From Python 3.14, this evaluates them.
        attributes["__annotations__"] = function.__annotations__
    return attributes


def _new_function(code: bytes, module: str, closure: tuple[Any, ...]) -> Any:
    members = vars(importlib.import_module(module))
    return types.FunctionType(marshal.loads(code), members, closure=closure)


def _set_function(function: Any, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    for name, value in state[0].items():
        setattr(function, name, value)
    for name, value in state[1].items():
        function.__closure__[function.__code__.co_freevars.index(name)].cell_contents = value


def _set_members(value: Any, members: dict[str, Any]) -> None:
    vars(value).update(members)


def _cached(function: Any, options: Any) -> Any:
    return functools.lru_cache(**options)(function)


def _equals_its_file(array: Any) -> bool:
    """False if the map is private, or if the file has been renamed, replaced or deleted."""
    if array.mode == "c" or array.filename is None or not os.path.exists(_MAPS):
        return False
    with open(_MAPS, "rb") as maps:
        for line in maps:
            start, end = (int(address, 16) for address in line.partition(b" ")[0].split(b"-"))
            if start <= array.ctypes.data < end:
                return line.endswith(os.fsencode(f" {os.path.realpath(array.filename)}\n"))
    return False


def _mapped(path: str, shape: Any, dtype: Any, offset: int, strides: Any) -> Any:
    return np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides)
