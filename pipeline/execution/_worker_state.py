"""The state of the process that a worker copies from its parent, besides the source and the transform."""

import dataclasses
import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

from absl import flags

from feedline.pipeline.execution._user_modules import FrozenLoader, namespace_of


@dataclasses.dataclass(frozen=True)
class WorkerState:
    """What makes a worker find the same files and modules as its parent.

    Attributes:
        modules: The file and the folders of each of the parent's modules. They locate modules that are
            not on `path`, such as a test or a config file that was loaded by its file name.
        code: The `frozen_code` of the user's modules.
    """

    folder: str
    environment: dict[str, str]
    path: list[str]
    modules: dict[str, tuple[str | None, list[str] | None]]
    code: dict[str, bytes]

    @classmethod
    def of_this_process(cls, code: dict[str, bytes]) -> "WorkerState":
        """Returns the state of the parent."""
        modules = {}
        for name, module in sys.modules.copy().items():
            if members := namespace_of(module):
                file, folders = members.get("__file__"), members.get("__path__")
                modules[name] = (
                    file if isinstance(file, str) else None,
                    folders if type(folders) is list else None,
                )
        return cls(os.getcwd(), dict(os.environ), list(sys.path), modules, code)

    def adopt(self) -> None:
        """Makes it the state of this process."""
        os.chdir(self.folder)
        for earlier in [finder for finder in sys.meta_path if isinstance(finder, _Finder)]:
            sys.meta_path.remove(earlier)
            for name in earlier.state.environment.keys() - self.environment.keys():
                os.environ.pop(name, None)
            for name, code in earlier.state.code.items():
                if self.code.get(name) != code:  # The parent has reloaded it.
                    sys.modules.pop(name, None)
        os.environ.update(self.environment)
        sys.path[:] = self.path
        sys.meta_path[:] = [_Finder(self, last=False), *sys.meta_path, _Finder(self, last=True)]


@dataclasses.dataclass(eq=False)
class _Finder:
    """The first finder gives the user's modules. The last gives those that no other has found."""

    state: WorkerState
    last: bool

    def find_spec(self, name: str, *where: Any) -> importlib.machinery.ModuleSpec | None:
        modules, code = self.state.modules, self.state.code.get(name)
        if code is None and not self.last:
            return None
        # A library may have added a finder for modules that have no file, as six does.
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if self.last else ():
            if spec := finder.find_spec(name, *where):
                return spec
        file, folders = modules.get(name, (None, None))
        is_package = any(other.startswith(f"{name}.") for other in modules)
        if file:
            return importlib.util.spec_from_file_location(
                name,
                file,
                loader=None if code is None else FrozenLoader(name, file, code),
                submodule_search_locations=folders or ([] if is_package else None),
            )
        return importlib.machinery.ModuleSpec(name, None, is_package=True) if is_package else None


def flag_values() -> dict[str, Any]:
    """Returns the values of abseil's flags, if they have been parsed."""
    return dict(flags.FLAGS.flag_values_dict()) if flags.FLAGS.is_parsed() else {}


def set_flags(values: dict[str, Any]) -> None:
    """Gives the flags the parent's `flag_values`, once the job has imported its modules."""
    for name, value in values.items():
        if name not in flags.FLAGS:  # Defined by the main script, which never runs here.
            flags.DEFINE_string(name, None, "", allow_override=True)
        if flags.FLAGS[name].value != value:
            flags.FLAGS[name].value = value
    if values:
        flags.FLAGS.mark_as_parsed()
