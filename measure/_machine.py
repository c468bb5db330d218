"""Facts about this machine and this process."""

import contextlib
import importlib.metadata
import importlib.util
import platform
import re
import subprocess
import sys
from pathlib import Path

from feedline import core

_PACKAGES = ("numpy", "tensorflow", "keras", "jax", "torch", "grain", "tensorflow_datasets")


def machine_facts() -> dict[str, str | int]:
    """Returns the processor, the system, and the versions of the peers that have been imported."""
    facts: dict[str, str | int] = {
        "processor": _field("/proc/cpuinfo", "model name") or platform.machine(),
        "cores": core.usable_cpus(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }
    for name in _PACKAGES:
        if module := sys.modules.get(name):
            facts[name] = str(
                getattr(module, "__version__", "") or importlib.metadata.version(name)
            )
    return facts


def installed(*modules: str) -> bool:
    """Whether all of these can be imported. A benchmark leaves out the peers that cannot."""
    return all(importlib.util.find_spec(module) for module in modules)


def anonymous_memory() -> int:
    """Returns this process's resident bytes that are not backed by a file. Linux only."""
    text = _field("/proc/self/status", "RssAnon")
    if text is None:
        raise core.StorageError("Measuring memory needs Linux's /proc/self/status.")
    return int(text.split()[0]) * 1024


def run_python(code: str, *arguments: object) -> str:
    """Runs `code` in a fresh interpreter that sees the same packages, and returns what it prints."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def _field(path: str, name: str) -> str | None:
    with contextlib.suppress(OSError):
        if found := re.search(rf"^{name}\s*:\s*(.+)$", Path(path).read_text(), re.MULTILINE):
            return found[1]
    return None
