"""The state of the process that a worker copies from its parent, besides the source and the transform."""

import dataclasses
import importlib.machinery
import importlib.util
import os
import sys
from typing import Any

from absl import flags

from feedline.pipeline.execution._user_modules import FrozenLoader, namespace_of

ENVIRONMENT = {
    **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"),
    **dict.fromkeys(["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"], ""),
    "JAX_PLATFORMS": "cpu",
}
"""What a worker does not copy. It has a processor or a few, and the accelerator is the trainer's."""


def of_this_process(code: dict[str, bytes]) -> tuple[Any, ...]:
    """Returns the arguments with which `adopt` makes a worker find the same files and modules."""
    modules = {}
    for name, module in sys.modules.copy().items():
        if members := namespace_of(module):
            file, folders = members.get("__file__"), members.get("__path__")
            modules[name] = (
                file if isinstance(file, str) else None,
                folders if type(folders) is list else None,
            )
    return os.getcwd(), list(sys.path), _Finder(modules, code, {**os.environ, **ENVIRONMENT})


def adopt(folder: str, path: list[str], finder: "_Finder") -> None:
    """Gives this process its parent's state, in place of that of an earlier job."""
    os.chdir(folder)
    for earlier in [each for each in sys.meta_path if isinstance(each, _Finder)]:
        sys.meta_path.remove(earlier)
        for name in earlier.environment.keys() - finder.environment.keys():
            os.environ.pop(name, None)
        for name, code in earlier.code.items():
            if finder.code.get(name) != code:  # The parent has reloaded it.
                sys.modules.pop(name, None)
    os.environ.update(finder.environment)
    sys.path[:] = path
    sys.meta_path[:] = [finder, *sys.meta_path, dataclasses.replace(finder, last=True)]


@dataclasses.dataclass(eq=False)
class _Finder:
    """The first finder gives the user's modules. The last gives those that no other has found.

    Attributes:
        modules: The file and the folders of each of the parent's modules. They locate modules that are
            not on the path, such as a test or a config file that was loaded by its file name.
        code: The `frozen_code` of the user's modules.
    """

    modules: dict[str, tuple[str | None, list[str] | None]]
    code: dict[str, bytes]
    environment: dict[str, str]
    last: bool = False

    def find_spec(self, name: str, *where: Any) -> importlib.machinery.ModuleSpec | None:
        modules, code = self.modules, self.code.get(name)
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
