"""Reads a whole source once, and stores the result.

The source is split into parts. Each part's result is stored as soon as it is made, by whichever thread or
process claims it. When all are there, one process joins them into a folder of columns.
"""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Callable
from typing import Any, Literal, TypedDict, TypeVar, Unpack

from feedline import core, storage
from feedline.pipeline.columns import _folder
from feedline.pipeline.columns._columns import Columns, Materialized, local_folder
from feedline.pipeline.columns._folder import MANIFEST, Manifest
from feedline.pipeline.orders._order import Int64s
from feedline.pipeline.scans import _places
from feedline.pipeline.scans._engines import Making
from feedline.pipeline.scans._identity import Identity
from feedline.pipeline.scans._parts import Parts
from feedline.pipeline.scans._reading import Gather, Job, Step, checked_read, cuts_of
from feedline.pipeline.sources._wrapper import versioned

_Result = TypeVar("_Result", bound=Columns)

# Raise this when a release makes any scan, or any of feedline's sources, give other values.
_GENERATION = 1

# A scan starts another round each time it finds a damaged part.
_MOST_ROUNDS = 100


class ScanOptions(TypedDict, total=False):
    """The keyword arguments that every scan accepts.

    Only `batch_size` and `skip_damaged` can change the result.

    Attributes:
        threads: The number of threads. The default is one for each processor, up to 16. With 0, the
            calling thread does all the work.
        workers: The number of worker processes to use instead of threads, for a function that holds
            the GIL.
        engine: `"local"`, or `"ray"` to run on the Ray cluster that the program is connected to.
        batch_size: The number of rows that the function gets at a time. The default is up to 1,024
            rows, or about 16 MiB.
        skip_damaged: If true, damaged rows are left out with a warning, instead of raising an error.
    """

    threads: int | None
    workers: int
    engine: Literal["local", "ray"]
    batch_size: int | None
    skip_damaged: bool


def scan(
    source: core.Source,
    fn: Callable[[Any, Int64s], Any],
    *,
    action: str,
    recipe: Any = (),
    version: str | int | None = None,
    path: storage.Path | None = None,
    read: Step | None = None,
    gather: Gather | None = None,
    cuts: list[int] | None = None,
    memory_limit: int | None = None,
    unit: str = "rows",
    **options: Unpack[ScanOptions],
) -> Columns:
    """Calls `fn(batch, indices)` on every batch of a source, and returns the results as a source, in order.

    The work runs in parallel, survives a restart, and is cached. `materialize`, `Filter`, `Packed` and
    `statistics` are built on this function, and cover most needs.

    Args:
        source: The source to read.
        fn: Returns a batch with any number of rows. It must be pure and thread-safe. It is not part of
            the cache key, so describe it in `recipe`.
        action: The name of the scan. It labels the progress bar, and is part of the cache key.
        recipe: Everything besides the source that determines the result, as any nest of values. Wrap a
            function in `versioned`.
        version: The version of every function in `recipe` and in the source that has none of its own.
        path: A folder in which to store the result, instead of the cache.
        read: A function of indices to call instead of `source.read`.
        gather: A function `gather(rows, values)` that yields the batches to store for one part of the
            source. `rows` is the part's range, and `values` yields `(indices, result of fn)` pairs.
        cuts: The row at which each part starts, followed by the number of rows. The default follows the
            source's shards.
        memory_limit: The maximum size in bytes of a result with no `path`. If it is given, the result is
            loaded into memory instead of memory-mapped.
        unit: What the progress bar calls the source's rows.
        **options: See `ScanOptions`.
    """
    core.check_keywords(options, [*ScanOptions.__annotations__], f"{action} has no option")
    versioned(fn, version)
    folder = None if path is None else local_folder(path)
    whole = core.as_source(source)
    size = options.get("batch_size")
    job = Job(
        whole,
        read or checked_read(whole),
        fn,
        gather,
        None if size is None else core.as_integer("batch_size", size, 1),
        bool(options.get("skip_damaged")),
    )
    work = _Work(job, action, unit, cuts or cuts_of(whole), memory_limit, options)
    identity = Identity(whole, recipe, job.batch_size, job.skip_damaged)
    key = core.digest(_GENERATION, action, version, identity.digest)
    reusable = identity.unknown is None and (version is not None or not identity.unversioned)
    with core.storage_errors("write", folder or "the cache"):
        if folder is None:
            result = _cached(work, key if reusable else None)
        elif reusable:
            result = _kept(work, folder, version, key)
        else:
            result = _kept_by_content(work, folder, version, identity.unknown)
    if reusable and work.ran:
        identity.note_changes()
    return result


@dataclasses.dataclass
class _Work:
    """One scan, which may have been done or begun by another process."""

    job: Job
    action: str
    unit: str
    cuts: list[int]
    memory_limit: int | None
    options: ScanOptions
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)
    ran: bool = False

    def __post_init__(self) -> None:
        self._engine, threads = self.options.get("engine", "local"), self.options.get("threads")
        core.check_choice("engine", self._engine, ["local", "ray"])
        self._threads = None if threads is None else core.as_integer("threads", threads, 0)
        self._workers = core.as_integer("workers", self.options.get("workers", 0), 0)

    def result(self, folder: str, load: Callable[[str], _Result], *, durable: bool) -> _Result:
        """Returns the result in `folder`, after making whatever is missing from it."""
        manifest, lock = os.path.join(folder, MANIFEST), os.path.join(folder, _places.LOCK)
        for _ in range(_MOST_ROUNDS):
            if os.path.exists(manifest):
                with contextlib.suppress(core.DataError, core.NotFoundError):
                    return load(folder)
            os.makedirs(folder, exist_ok=True)
            parts = Parts(folder, self.cuts, self.require_room)
            with storage.locked(lock, shared=True):
                if not os.path.exists(manifest):
                    self._make(parts)
            with storage.locked(lock):
                if not os.path.exists(manifest):
                    with core.progress("Joining", len(self.cuts) - 1, "parts") as advance:
                        parts.join(self.notes, advance, durable=durable)
                try:
                    if os.path.exists(manifest):
                        return load(folder)
                except core.DataError as error:
                    if durable:
                        warnings.warn(f"{error} The scan will run again.", stacklevel=5)
                    os.unlink(manifest)
        raise core.StorageError(
            f"The files written to {folder} are damaged each time they are read back. Check the disk."
        )

    def require_room(self, size: int) -> None:
        """Refuses a result that is too large to load."""
        if self.memory_limit is not None and size > self.memory_limit:
            raise core.OutOfMemoryError(
                f"The result of scanning {self.job.source!r} is larger than the memory_limit of "
                f"{self.memory_limit:,} bytes. Pass path= and version= to store it on disk, or "
                "raise the limit."
            )

    def _make(self, parts: Parts) -> None:
        self.ran = True
        with core.progress(self.action, self.cuts[-1], self.unit) as advance:
            Making(self.job, parts, advance).run(self._engine, self._threads, self._workers)


def _cached(work: _Work, key: str | None) -> Columns:
    def load(folder: str) -> Columns:
        manifest = Manifest.read(path := os.path.join(folder, MANIFEST))
        work.require_room(manifest.size)
        arrays = _folder.arrays(folder, manifest, check_all=True)
        if manifest.notes["skipped"]:  # The data may be repaired with no change of fingerprint.
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
        return Columns(
            manifest, arrays if work.memory_limit is None else (x.copy() for x in arrays)
        )

    with contextlib.ExitStack() as stack:
        folder = (key and _places.in_cache(key)) or stack.enter_context(_places.scratch(None))
        result = work.result(folder, load, durable=False)
    if work.ran:
        _places.evict()
    return result


def _kept(work: _Work, path: str, version: object, key: str) -> Materialized:
    work.notes = {"version": version, "made_from": work.job.source.fingerprint}
    folder = _places.in_path(path, version, key)
    for other, notes in () if os.path.exists(folder) else _places.notes_in(path):
        if work.notes.items() <= notes.items():
            warnings.warn(
                f"{other} has the same version, but the data, the function, the values that it "
                f"reads or the options have changed. That folder is kept, and a new result is "
                f"written to {folder}.",
                stacklevel=4,
            )
            break
    return work.result(folder, Materialized, durable=True)


def _kept_by_content(work: _Work, path: str, version: object, unknown: object) -> Materialized:
    warnings.warn(
        f"{unknown!r} has no fingerprint, so the result in {path} cannot be reused, and every run "
        "scans the source again. Give it a `fingerprint`: a string that changes when its data does.",
        stacklevel=4,
    )
    work.notes = {"version": version}
    with _places.scratch(path) as made:
        folder = _places.in_path(
            path, version, work.result(made, Materialized, durable=True).fingerprint
        )
        os.makedirs(folder, exist_ok=True)
        with storage.locked(os.path.join(folder, _places.LOCK)):
            for name in sorted(set(os.listdir(made)) - {_places.LOCK}, key=MANIFEST.__eq__):
                storage.publish(os.path.join(made, name), os.path.join(folder, name))
            return Materialized(folder)


def warn_of_skipped(result: Columns, source: object) -> None:
    """Says how many rows `skip_damaged` has left out."""
    if skipped := result.manifest.notes.get("skipped"):
        warnings.warn(f"{skipped:,} damaged rows of {source!r} were left out.", stacklevel=3)
