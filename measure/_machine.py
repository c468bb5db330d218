"""Facts about this machine and this process."""

import contextlib
import importlib.metadata
import importlib.util
import os
import platform
import re
import sys
from pathlib import Path

from feedline import core

_X86_ELF_MACHINES = (3, 62)
_PACKAGES = (
    *("numpy", "tensorflow", "keras", "jax", "torch", "grain", "tensorflow_datasets"),
    *("datasets", "pyarrow", "spdl", "lightkurve"),
)


def machine_facts() -> dict[str, str | int]:
    """Returns the processor, the system, and the versions of the peers that have been imported.

    The instruction set that feedline's kernels use is included if `feedline.hashing` has been imported.
    This package has no kernels of its own to ask.
    """
    facts: dict[str, str | int] = {
        "processor": "EMULATED, so these times do not apply to real hardware"
        if is_emulated()
        else processor_name(),
        "cores": core.usable_cpus(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
    }
    if hashing := sys.modules.get("feedline.hashing"):
        facts["instruction set"] = hashing.instruction_sets()[0]
    for name in _PACKAGES:
        if module := sys.modules.get(name):
            facts[name] = str(
                getattr(module, "__version__", "") or importlib.metadata.version(name)
            )
    return facts


def processor_name() -> str:
    """Returns the processor's model. Arm processors report only a part number."""
    part = _field("/proc/cpuinfo", "CPU part")
    return (
        f"Arm part {part}" if part else _field("/proc/cpuinfo", "model name") or platform.machine()
    )


def is_emulated() -> bool:
    """Whether this is an Arm program on an x86 machine, or the other way round."""
    if os.environ.get("FEEDLINE_EMULATOR"):
        return True
    # An emulator fakes uname() and /proc/cpuinfo, but /bin/sh is still built for the real processor.
    with contextlib.suppress(OSError), open("/bin/sh", "rb") as shell:
        header = shell.read(20)
        if header.startswith(b"\x7fELF"):
            return (header[18] in _X86_ELF_MACHINES) != (platform.machine() in ("x86_64", "i686"))
    return False


def _field(path: str, name: str) -> str | None:
    with contextlib.suppress(OSError):
        if found := re.search(rf"^{name}\s*:\s*(.+)$", Path(path).read_text(), re.MULTILINE):
            return found[1]
    return None
