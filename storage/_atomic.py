"""Writes that leave a whole file or none."""

import contextlib
import os
from collections.abc import Iterator
from typing import BinaryIO

PARTIAL_SUFFIX = ".partial"


def partial_name(path: str) -> str:
    """Returns a fresh name beside `path`, hidden so that no pattern matches it."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name[:50]}.{os.urandom(6).hex()}{PARTIAL_SUFFIX}")


@contextlib.contextmanager
def atomic_write(path: str) -> Iterator[BinaryIO]:
    """Opens a file that takes the name `path` only if the block ends without an error."""
    partial = partial_name(path)
    try:
        with open(partial, "xb") as file:
            yield file
        os.replace(partial, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        raise
