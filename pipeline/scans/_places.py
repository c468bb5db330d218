"""The folders in which scans keep their results."""

import contextlib
import os
import re
import shutil
import time
from collections.abc import Iterator

from feedline import core, storage
from feedline.pipeline.columns._columns import results_in
from feedline.pipeline.columns._folder import MANIFEST, Manifest, as_file_name

LOCK = ".lock"

# The share of FEEDLINE_CACHE_LIMIT that the results of scans may take, besides the copies of shards.
_SHARE_OF_CACHE = 0.25

_CACHED = re.compile(r"(scratch-)?[0-9a-f]{32}")

# A folder that was used this recently is never evicted, since another process may be about to open it.
_SECONDS_IN_USE = 600


def in_cache(key: str) -> str | None:
    """Returns the folder of a result, or None if the cache cannot be written."""
    root = _cache_root()
    if root is None:
        return None
    with contextlib.suppress(OSError):
        os.utime(os.path.join(root, key))
    return os.path.join(root, key)


@contextlib.contextmanager
def scratch(parent: str | None) -> Iterator[str]:
    """Yields a folder for a result that no other scan will use, and then removes it."""
    import tempfile  # Slow to import.

    folder = os.path.join(
        parent or _cache_root() or tempfile.gettempdir(), f"scratch-{os.urandom(16).hex()}"
    )
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def in_path(path: str, version: object, key: str) -> str:
    """Returns the folder of a result within the user's `path`."""
    label = as_file_name(str(version))[:64]
    return os.path.join(path, f"{label}-{key[:16]}")


def notes_in(path: str) -> Iterator[tuple[str, dict[str, object]]]:
    """Yields each result within the user's `path`, with its notes."""
    for folder in results_in(path) if os.path.isdir(path) else ():
        with contextlib.suppress(core.FeedlineError):
            yield folder, Manifest.read(os.path.join(folder, MANIFEST)).notes


def evict() -> None:
    """Removes the least recently used results until the rest fit, and the leftovers of killed scans."""
    if (root := _cache_root()) is None:
        return
    room, found = storage.Cache.from_environment().limit * _SHARE_OF_CACHE, []
    for name in filter(_CACHED.fullmatch, os.listdir(root)):
        with contextlib.suppress(OSError):
            folder = os.path.join(root, name)
            files = (os.path.join(at, file) for at, _, names in os.walk(folder) for file in names)
            found.append((os.path.getmtime(folder), folder, sum(map(os.path.getsize, files))))
    for used, folder, size in sorted(found, reverse=True):
        room -= size
        unwanted = room < 0 or os.path.basename(folder).startswith("scratch")
        if unwanted and time.time() - used > _SECONDS_IN_USE:
            with (
                contextlib.suppress(OSError),
                storage.locked(os.path.join(folder, LOCK), wait=False),
            ):
                shutil.rmtree(folder)
                room += size


def _cache_root() -> str | None:
    cache = storage.Cache.from_environment()
    scans = storage.Cache(os.path.join(os.path.dirname(cache.folder), "scans"), cache.limit)
    return scans.folder if scans.writable() else None
