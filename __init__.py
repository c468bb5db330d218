"""TensorFlow's input stack without TensorFlow.

`load` opens data of any format as a `Dataset`, whose `loader` gives batches to any framework:

    import feedline as fl

    loader = fl.load("photos", "train").loader(256, shuffle=True, transform="decode|resize(224)")
    for batch in loader.to_torch():
        ...

Each name here, and each component such as `feedline.preprocessing`, is imported on first use.
"""

import importlib
import os
import pkgutil
from typing import TYPE_CHECKING

__version__ = "0.1.0"

__all__ = ["Balanced", "Dataset", "Process", "Weighted", "concat", "load", "mix", "zip"]

if TYPE_CHECKING:
    from feedline.dataset import Dataset, concat, load, mix, zip
    from feedline.pipeline import Balanced, Process, Weighted
else:

    def __getattr__(name: str) -> object:
        if name in __all__:
            component = "pipeline" if name in ("Balanced", "Process", "Weighted") else "dataset"
            return getattr(importlib.import_module(f"feedline.{component}"), name)
        if any(os.path.exists(os.path.join(folder, name, "py.typed")) for folder in __path__):
            return importlib.import_module(f"feedline.{name}")
        raise AttributeError(f"module 'feedline' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


def _is_installed(folder: str) -> bool:
    """Whether a folder is this package, and not a clone of its repository."""
    init, setup = (os.path.join(folder, name) for name in ("__init__.py", "setup.py"))
    return os.path.exists(init) and not os.path.exists(setup)


# Other folders named `feedline` on `sys.path` join the package, after this one.
__path__ = pkgutil.extend_path(__path__, __name__)

# Python finds a clone in the working folder first, but a clone has no compiled extensions. So it
# gives its place to the installed package.
if not _is_installed(__path__[0]) and (_installed := next(filter(_is_installed, __path__), None)):
    __path__ = __spec__.submodule_search_locations = [_installed]
    __file__ = __spec__.origin = os.path.join(_installed, "__init__.py")
    with open(__file__, "rb") as _file:
        exec(compile(_file.read(), __file__, "exec"))
