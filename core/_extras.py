"""Optional packages, imported on first use."""

import importlib
from typing import Any

from feedline.core._errors import MissingDependencyError

_DISTRIBUTIONS = {
    "PIL": "pillow",
    "orbax": "orbax-checkpoint",
    "sklearn": "scikit-learn",
    "ray": "'ray[data]'",
}


def require(module: str, purpose: str) -> Any:
    """Imports `module`. If it is missing, the error says that `purpose` needs it and how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        package = module.partition(".")[0]
        if (error.name or "").partition(".")[0] != package:
            raise
        distribution = _DISTRIBUTIONS.get(package, package.replace("_", "-"))
        raise MissingDependencyError(
            f"{purpose} needs {distribution}. Install it with: pip install {distribution}",
            name=package,
        ) from error
