"""Which runtimes work with Google's builds of libedgetpu, as tested on a simulated USB bus."""

import re
from collections.abc import Mapping
from typing import Literal

REMEDY = (
    "libedgetpu works only with the runtime that it was built for. Google's last release, which has "
    "RuntimeVersion(14), needs tflite-runtime 2.9.1 or older. Point --python at a Coral board's own "
    "Python, or at Python 3.9 after `pip install tflite-runtime==2.9.1 'numpy<2'`. Or install a "
    "libedgetpu that was built for your runtime."
)

# The version text names the compiler. Third-party builds for newer runtimes use later compilers.
_GOOGLES = re.compile(r"COMPILER=(5\.4\.0 20160609|6\.3\.0 20170516)")

Fit = Literal["match", "mismatch", "unreliable", "unknown"]


def runtime_version(library: str | None) -> int | None:
    """Returns the number in libedgetpu's version text."""
    found = re.search(r"RuntimeVersion\((\d+)\)", library or "")
    return int(found[1]) if found else None


def judge(versions: Mapping[str, str | None]) -> tuple[Fit, str]:
    """Returns whether a worker's libedgetpu and runtime match, and an explanation.

    "unreliable" means that a wrong library would crash in only some processes, so one try proves little.
    """
    library = versions.get("libedgetpu") or ""
    package = next(n for n in ("tflite_runtime", "tensorflow", "ai_edge_litert") if n in versions)
    runtime = f"{package.replace('_', '-')} {versions[package] or ''}".rstrip()
    release = tuple(map(int, re.findall(r"\d+", versions[package] or "")[:2]))
    if package == "ai_edge_litert":  # It came after TensorFlow 2.16, and has its own numbers.
        release = (2, 17)
    googles, number = _GOOGLES.search(library), runtime_version(library) or 14
    if googles and number < 14:
        if release >= (2, 7):
            return "mismatch", (
                f"This libedgetpu has RuntimeVersion({number}), and is older than {runtime}: "
                "they do not match."
            )
    elif release and release < (2, 10):
        return "match", f"Google's last libedgetpu works with {runtime}."
    elif googles:
        return "mismatch", f"This is Google's libedgetpu, which does not match {runtime}."
    found = f"It is not known whether this libedgetpu was built for {runtime}."
    return "unreliable" if (2, 10) <= release < (2, 14) else "unknown", found
