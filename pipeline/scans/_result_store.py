"""The folders in which scans keep their results."""

import contextlib
import itertools
import json
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from feedline import core, storage
from feedline.pipeline.columns._columns import results_in
from feedline.pipeline.columns._folder import MANIFEST, Manifest, as_file_name
from feedline.pipeline.scans._samples import Sample, SampleCheck

_T = TypeVar("_T")

LOCK = ".lock"
_SAMPLE = "sample.json"

# The share of FEEDLINE_CACHE_LIMIT that the results of scans may take, besides the copies of shards.
_SHARE_OF_CACHE = 0.25

_CACHED = re.compile(r"(\.scratch-)?[0-9a-f]{32}(-\d+)?")

# A folder that was used this recently is never evicted, since another process may be about to open it.
_SECONDS_IN_USE = 600

_MOST_DELETIONS = 100


def cache_root() -> str | None:
    """Returns the cache's folder for scans, or None if it cannot be written."""
    scans = storage.Cache.from_environment("scans")
    return scans.folder if scans.writable() else None


def despite_cache_deletion(action: Callable[[], _T], folder: str) -> _T:
    """Returns `action()`, which starts again if this folder of the cache is deleted under it."""
    cache = os.path.join(os.path.dirname(storage.Cache.from_environment().folder), folder)
    for _ in range(_MOST_DELETIONS):
        try:
            return action()
        except Exception as error:
            if not _misses_file_in(cache, error):
                raise
    return action()


def _misses_file_in(cache: str, error: BaseException | None) -> bool:
    missing = isinstance(error, FileNotFoundError | FileExistsError)
    if missing and cache in str(error):
        return True
    return error is not None and _misses_file_in(cache, error.__cause__ or error.__context__)


def name_in_path(version: object, key: str) -> str:
    """Returns the name of a result within the user's `path`."""
    return f"{as_file_name(str(version))[:64]}-{key[:16]}"


def matching_folders(parent: str, name: str, check: SampleCheck | None) -> Iterator[str]:
    """Yields the folders with this name whose sample passes the check, and then new ones without end.

    Scans with one key and different samples get the folders `NAME`, `NAME-1` and so on, so none replaces a
    result that is in use. The sample is stored first, so the parts of an unfinished scan are checked too.
    """
    pattern = re.compile(rf"{re.escape(name)}(-\d+)?")
    old = sorted(filter(pattern.fullmatch, os.listdir(parent)), key=lambda each: (len(each), each))
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(1)))
    for each in itertools.chain(old, (each for each in names if each not in old)):
        with contextlib.suppress(FileExistsError):
            os.mkdir(os.path.join(parent, each))
        folder = os.path.join(parent, each)
        if check is None or check.agrees(_sample_in(folder, check.own)):
            with contextlib.suppress(OSError):
                os.utime(folder)
            yield folder


def _sample_in(folder: str, own: Sample) -> Sample:
    """Returns a folder's sample, after storing `own` if the folder is new. A lost sample matches nothing."""

    def stored() -> Sample | None:
        with contextlib.suppress(FileNotFoundError, ValueError), open(path, "rb") as file:
            checksum, sample = json.load(file)
            return dict(sample) if checksum == core.digest(sample) else None
        return None

    path = os.path.join(folder, _SAMPLE)
    if not any(os.path.exists(os.path.join(folder, name)) for name in (LOCK, MANIFEST)):
        with storage.locked(path) as descriptor, open(descriptor, "w", closefd=False) as file:
            if (found := stored()) is not None:
                return found
            file.truncate(0)
            json.dump([core.digest(own), own], file)
            file.flush()
            storage.flush(path)
            return own
    return {"lost": None} if (found := stored()) is None else found


@contextlib.contextmanager
def scratch(parent: str | None) -> Iterator[str]:
    """Yields a hidden folder for a result that no other scan will use, and then removes it."""
    import tempfile  # Slow to import.

    folder = os.path.join(parent or tempfile.gettempdir(), f".scratch-{os.urandom(16).hex()}")
    os.mkdir(folder, 0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def notes_in(path: str) -> Iterator[tuple[str, dict[str, object]]]:
    """Yields each result within the user's `path`, with its notes."""
    for folder in results_in(path):
        with contextlib.suppress(core.FeedlineError):
            yield folder, Manifest.read(os.path.join(folder, MANIFEST)).notes


def evict(root: str) -> None:
    """Removes the least recently used results until the rest fit, and the leftovers of killed scans.

    A result stays while any process is making it, or has one of its arrays mapped.
    """
    room, found = storage.Cache.from_environment().limit * _SHARE_OF_CACHE, []
    for name in filter(_CACHED.fullmatch, os.listdir(root)):
        with contextlib.suppress(OSError):
            folder = os.path.join(root, name)
            files = (os.path.join(at, file) for at, _, names in os.walk(folder) for file in names)
            found.append((os.path.getmtime(folder), folder, sum(map(os.path.getsize, files))))
    for used, folder, size in sorted(found, reverse=True):
        room -= size
        unwanted = room < 0 or os.path.basename(folder).startswith(".scratch")
        if unwanted and time.time() - used > _SECONDS_IN_USE:
            with (
                contextlib.suppress(OSError),
                storage.locked(os.path.join(folder, LOCK), wait=False),
            ):
                for name in (name for name in os.listdir(folder) if name.endswith(".npy")):
                    with storage.locked(os.path.join(folder, name), wait=False):
                        pass
                shutil.rmtree(folder)
                room += size
