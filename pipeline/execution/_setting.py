"""The environment that a worker copies from its parent, besides the source and the transform."""

import argparse
import dataclasses
import importlib.machinery
import importlib.util
import os
import pathlib
import sys
import sysconfig
import types
from typing import Any

from absl import flags

_SCALARS = (type(None), bool, int, float, str, bytes, pathlib.PosixPath)
_MOST_ITEMS = 1000


@dataclasses.dataclass(frozen=True)
class Setting:
    """The parent's environment, which a worker adopts so that it finds the same files and modules.

    Attributes:
        modules: The file and the folders of each of the parent's modules. They locate modules that are
            not on `path`, such as a test or a config file that was loaded by its file name.
        values: The plain globals of the user's own modules, which the program may have changed.
        flags: The values of abseil's flags, if they have been parsed.
    """

    folder: str
    environment: dict[str, str]
    path: list[str]
    modules: dict[str, tuple[str | None, list[str] | None]]
    values: dict[str, dict[str, Any]]
    flags: dict[str, Any]

    @classmethod
    def of_this_process(cls) -> "Setting":
        """Returns the setting of the parent."""
        modules, values = {}, {}
        for name, module in list(sys.modules.items()):
            # Not getattr, which would make a lazy module load itself.
            if issubclass(type(module), type(sys)):
                members = object.__getattribute__(module, "__dict__")
                file, folders = members.get("__file__"), members.get("__path__")
                modules[name] = (
                    file if isinstance(file, str) else None,
                    folders if type(folders) is list else None,
                )
                if isinstance(file, str) and _is_users(name, file):
                    own = [item for item in list(members.items()) if not item[0].startswith("__")]
                    values[name] = {key: value for key, value in own if _is_plain(value)}
        given = flags.FLAGS.flag_values_dict() if flags.FLAGS.is_parsed() else {}
        given = {name: value for name, value in given.items() if _is_plain(value)}
        return cls(os.getcwd(), dict(os.environ), list(sys.path), modules, values, given)

    def adopt(self) -> None:
        """Makes it the setting of this process."""
        os.chdir(self.folder)
        os.environ.update(self.environment)
        sys.path[:] = self.path
        sys.meta_path[:] = [*(f for f in sys.meta_path if not isinstance(f, Setting)), self]

    def adopt_values(self) -> None:
        """Sets the globals and the flags, once the job has imported its modules."""
        for name in self.values.keys() & sys.modules.keys():
            vars(sys.modules[name]).update(self.values[name])
        for name, value in self.flags.items():
            if name not in flags.FLAGS:  # Defined by the main script, which never runs here.
                flags.DEFINE_string(name, None, "", allow_override=True)
            if flags.FLAGS[name].value != value:
                flags.FLAGS[name].value = value
        if self.flags:
            flags.FLAGS.mark_as_parsed()

    def find_spec(self, name: str, *where: Any) -> importlib.machinery.ModuleSpec | None:
        """The import system calls this, when the finders before it have not found a module."""
        # A library may add a finder for modules that have no file, as six does. This one comes last.
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if spec := finder.find_spec(name, *where):
                return spec
        file, folders = self.modules.get(name, (None, None))
        is_package = any(other.startswith(f"{name}.") for other in self.modules)
        if file:
            search = folders or ([] if is_package else None)
            return importlib.util.spec_from_file_location(
                name, file, submodule_search_locations=search
            )
        return importlib.machinery.ModuleSpec(name, None, is_package=True) if is_package else None


def _is_users(name: str, file: str) -> bool:
    installed = "-packages/" in file or file.startswith(sysconfig.get_path("stdlib"))
    return not installed and name.partition(".")[0] not in ("__main__", "feedline")


def _is_plain(value: Any, depth: int = 4) -> bool:
    """Whether this is the kind of value that a program is configured with."""
    if type(value) in (argparse.Namespace, types.SimpleNamespace):
        value = vars(value)
    if type(value) in (list, tuple, set, dict) and depth and len(value) <= _MOST_ITEMS:
        items = [*value, *value.values()] if type(value) is dict else value
        return all(_is_plain(item, depth - 1) for item in items)
    return type(value) in _SCALARS
