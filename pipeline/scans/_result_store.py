"""The folders in which scans keep their results."""

import contextlib
import itertools
import json
import os
import re
from collections.abc import Iterator

from feedline import core, storage
from feedline.pipeline.columns._columns import results_in
from feedline.pipeline.columns._folder import MANIFEST, Manifest, as_file_name
from feedline.pipeline.scans._samples import Sample, SampleCheck

LOCK = ".lock"
_SAMPLE = "sample.json"


def name_in_path(version: object, key: str) -> str:
    """Returns the name of a result within the user's `path`."""
    return f"{as_file_name(str(version))[:64]}-{key[:16]}"


def matching_folders(parent: str, name: str, check: SampleCheck | None) -> Iterator[str]:
    """Yields the folders with this name whose sample passes the check, and then new ones without end.

    Scans with one key and different samples get the folders `NAME`, `NAME-1` and so on, so none replaces a
    result that is in use. The sample is stored first, so the parts of an unfinished scan are checked too.
    A folder in the cache is not evicted until the next is asked for, or the iterator is dropped.
    """
    is_cached = parent == storage.Cache.from_environment().results
    pattern = re.compile(rf"{re.escape(name)}(-\d+)?")
    old = sorted(filter(pattern.fullmatch, os.listdir(parent)), key=lambda each: (len(each), each))
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(1)))
    for each in itertools.chain(old, (each for each in names if each not in old)):
        with contextlib.suppress(FileExistsError):
            os.mkdir(os.path.join(parent, each))
        folder = os.path.join(parent, each)
        with storage.in_use(folder) if is_cached else contextlib.nullcontext():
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
        storage.require_abilities(os.path.dirname(folder))
        with storage.locked(path) as descriptor, open(descriptor, "w", closefd=False) as file:
            if (found := stored()) is not None:
                return found
            file.truncate(0)
            json.dump([core.digest(own), own], file)
            file.flush()
            storage.flush(path)
            return own
    return {"lost": None} if (found := stored()) is None else found


def namesake(path: str, folder: str, notes: dict[str, object]) -> str | None:
    """Returns another result in the user's `path` that has these notes, unless `folder` has been begun."""
    for other in () if os.path.exists(os.path.join(folder, LOCK)) else results_in(path):
        with contextlib.suppress(core.FeedlineError):
            if (
                other != folder
                and notes.items() <= Manifest.read(os.path.join(other, MANIFEST)).notes.items()
            ):
                return other
    return None
