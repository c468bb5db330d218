"""Finds the globals and class attributes that a job can read, and sets them in a worker.

A worker imports the user's modules, so that their side effects happen and their locks and files exist.
Then it replaces what the job can read, functions included, with the values that the parent has. Other
globals stay behind, since they may be as large as a model.
"""

import collections
import contextlib
import functools
import importlib
import sys
import types
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from feedline.pipeline._code import closure_of, names_in
from feedline.pipeline.execution._user_modules import namespace_of

# Code that uses one of these can read a global without naming it.
_REFLECTION = {"getattr", "hasattr", "vars", "globals", "eval", "attrgetter", "__dict__"}
_METHODS = (classmethod, property, functools.cached_property)


class Patch(NamedTuple):
    """Changes to the members of a module, a class, an object or a dict.

    Attributes:
        values: The members to set.
        inner: The changes within members that cannot be pickled as a whole.
        absent: The globals to remove.
        present: All the members of a class. Any other is removed.
    """

    values: dict[Any, Any]
    inner: dict[Any, "Patch"]
    absent: Collection[str] = ()
    present: Collection[str] = ()

    def apply(self, target: Any) -> None:
        """Makes the changes."""
        members = _members(target)
        is_class = isinstance(target, type)
        for key, value in self.values.items():
            if not is_class:
                members[key] = value
            elif key not in members or members[key] is not value:  # An Enum's cannot be set.
                setattr(target, key, value)
        for key in self.absent:
            members.pop(key, None)
        for key in members.keys() - self.present if is_class else ():
            if _is_state(key, members[key]):
                delattr(target, key)
        for key in self.inner.keys() & members.keys():
            with contextlib.suppress(TypeError):  # It is None until the program sets it.
                self.inner[key].apply(members[key])


def _members(target: Any) -> Any:
    return target if isinstance(target, dict) else vars(target)


class ModuleValues:
    """Is told of each function, class and module that is pickled, and collects what they can read.

    Args:
        users: The names of the user's modules.
        picklable: Whether a value can be sent.

    Attributes:
        left: The names of the values that cannot be sent.
    """

    def __init__(self, users: Collection[str], picklable: Callable[[Any], bool]) -> None:
        self._users, self._picklable = users, picklable
        self._globals: dict[str, set[str]] = collections.defaultdict(set)
        self._attributes: set[str] = set()
        # Those that are used as objects, and whether all is read.
        self._modules: dict[str, bool] = {}
        self._classes: dict[type, None] = {}
        self._done: set[Any] = set()
        self.left: list[str] = []

    def add_function(self, function: types.FunctionType) -> None:
        """Notes the globals, attributes and imports that its code names."""
        names, members = names_in(function.__code__), function.__globals__
        reflects = bool(names.attributes & _REFLECTION)
        self._attributes |= names.attributes
        if (own := members.get("__name__", "")) in self._users:
            self._globals[own] |= members.keys() if names.read & {"globals", "eval"} else names.read
        package = (members.get("__package__") or "").split(".")
        prefixes = ["", *(".".join(package[: end + 1]) + "." for end in range(len(package)))]
        imported = {(prefix + name).rstrip(".") for name in names.imported for prefix in prefixes}
        imported |= {name.partition(".")[0] for name in names.imported}
        modules = [members.get(name) for name in names.read] + [*map(sys.modules.get, imported)]
        modules += closure_of(function).values()
        for module in modules:  # It grows by the submodules that the code names.
            if (name := (inside := namespace_of(module)).get("__name__", "")) in self._users:
                self._modules[name] = reflects or self._modules.get(name, False)
                found = (inside[key] for key in names.attributes & inside.keys())
                modules += [
                    m for m in found if namespace_of(m) and not any(m is n for n in modules)
                ]

    def add_module(self, name: str) -> None:
        """Notes a module. If no code has named it, it is held as data, and any of it may be read."""
        self._modules.setdefault(name, True)

    def add_class(self, kind: type) -> None:
        """Notes a class that the worker will import."""
        self._classes[kind] = None

    def take(self) -> list[tuple[Any, Patch]]:
        """Returns the patches that are due since the last call. Pickling them can make more due."""
        patches: list[tuple[Any, Patch]] = []
        for name in sorted(self._globals.keys() | self._modules.keys()):
            members, keys = namespace_of(sys.modules[name]).copy(), set(self._globals[name])
            if name in self._modules:
                read = members.keys() if self._modules[name] else {*self._attributes, "__getattr__"}
                keys |= members.keys() & read
            if keys := {key for key in keys if (name, key) not in self._done}:
                self._done.update((name, key) for key in keys)
                values = {key: members[key] for key in sorted(keys & members.keys())}
                patch = self._patch(name, {k: v for k, v in values.items() if _is_state(k, v)})
                patches.append((name, patch._replace(absent=keys - members.keys())))
        for kind in [kind for kind in self._classes if kind not in self._done]:
            self._done.add(kind)
            values = {k: v for k, v in vars(kind).items() if _is_state(k, v) and _is_settable(v)}
            patch = self._patch(f"{kind.__module__}.{kind.__qualname__}", values)
            patches.append((kind, patch._replace(present=list(vars(kind)))))
        return patches

    def _patch(self, path: str, members: dict[Any, Any], depth: int = 4) -> Patch:
        patch = Patch({}, {})
        for key, value in members.items():
            if (name := namespace_of(value).get("__name__", "")) in self._users:
                self._modules.setdefault(name, False)
            if self._picklable((key, value)):
                patch.values[key] = value
            elif depth and self._can_open(value) and self._picklable(key):
                patch.inner[key] = self._patch(f"{path}.{key}", dict(_members(value)), depth - 1)
                self._picklable(type(value))  # The worker's own object needs its methods.
            else:
                self.left.append(f"{path}.{key}")
        return patch

    def _can_open(self, value: Any) -> bool:
        """The members of a library's object, such as a pool, make sense only together."""
        kind = type(value)
        plain = issubclass(kind, dict | types.SimpleNamespace | functools.cached_property)
        return plain or (kind.__module__ in self._users and hasattr(value, "__dict__"))


def apply_patches(patches: list[tuple[Any, Patch]], *_: Any) -> None:
    """Applies what `ModuleValues.take` returned."""
    for target, patch in patches:
        patch.apply(importlib.import_module(target) if isinstance(target, str) else target)


def _is_state(name: str, value: Any) -> bool:
    """False for what Python keeps for itself, such as `__spec__` or an Enum's `_member_map_`."""
    reserved = (len(name) > 2 and name[0] == name[-1] == "_") or name == "_abc_impl"
    return not reserved or (hasattr(type(value), "__get__") and not name.startswith("__annotate"))


def _is_settable(value: Any) -> bool:
    """False for a slot, a field or another descriptor that belongs to the class that made it."""
    return not hasattr(type(value), "__get__") or callable(value) or isinstance(value, _METHODS)
