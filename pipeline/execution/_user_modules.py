"""Tells the user's own modules from libraries, and keeps their code so that later edits have no effect."""

import functools
import glob
import importlib.machinery
import marshal
import os
import pathlib
import site
import sys
import types
from typing import Any

import feedline.core

_FEEDLINE = os.path.join(os.path.dirname(feedline.core.__path__[0]), "")
_LIBRARIES = (os.path.dirname(os.__file__), *site.getsitepackages(), site.getusersitepackages())

# The `__spec__` of each module, which a reload replaces, and its code.
_FROZEN: dict[str, tuple[Any, bytes]] = {}


def is_users(file: str) -> bool:
    """Whether a file is Python source that is neither feedline's nor installed."""
    return file.endswith(".py") and not file.startswith(_FEEDLINE) and not is_installed(file)


@functools.cache
def is_installed(file: str) -> bool:
    """Whether a file belongs to the standard library or to an installed distribution."""
    path = pathlib.PurePath(file)
    return file.startswith(tuple(os.path.join(folder, "") for folder in _LIBRARIES)) or any(
        {None, part.name} & _installed(part.parent) for part in (path, *path.parents)
    )


@functools.cache
def _installed(folder: pathlib.PurePath) -> set[str | None]:
    """Returns the entries that distributions have put into a folder, and None if one does not list them."""
    entries: set[str | None] = set()
    for name in glob.glob("*.dist-info", root_dir=folder):
        try:
            lines = pathlib.Path(folder, name, "RECORD").read_text("utf-8").splitlines()
            entries.update(line.partition(",")[0].partition("/")[0] for line in lines)
        except OSError:
            entries.add(None)
    return entries


def namespace_of(module: Any) -> dict[str, Any]:
    """Returns the globals of an entry of `sys.modules`, without making a lazy module load itself."""
    is_module = issubclass(type(module), types.ModuleType)
    return object.__getattribute__(module, "__dict__") if is_module else {}


def frozen_code() -> dict[str, bytes]:
    """Returns the code of the user's modules, as it was when this function first saw each of them.

    It is empty for a module whose file had been removed or broken by then.
    """
    found = {}
    for name, module in sys.modules.copy().items():
        members = namespace_of(module)
        file, spec = members.get("__file__"), members.get("__spec__")
        if isinstance(file, str) and is_users(file) and members["__name__"] == name != "__main__":
            if name not in _FROZEN or _FROZEN[name][0] is not spec:
                loader = importlib.machinery.SourceFileLoader(name, file)
                try:
                    code = marshal.dumps(loader.get_code(name))
                except (OSError, SyntaxError, ValueError):
                    code = b""
                _FROZEN[name] = spec, code
            found[name] = _FROZEN[name][1]
    return found


class FrozenLoader(importlib.machinery.SourceFileLoader):
    """Imports a module from its entry in `frozen_code`, and not from its file."""

    def __init__(self, name: str, path: str, code: bytes) -> None:
        super().__init__(name, path)
        self.code = code

    def get_code(self, fullname: str) -> Any:
        return marshal.loads(self.code) if self.code else compile("", self.path, "exec")
