"""Reads a whole source once, and stores the result.

The source is split into parts. Each part's result is stored as soon as it is made, by whichever thread or
process claims it. When all are there, one process joins them into a folder of columns.
"""

import contextlib
import dataclasses
import functools
import os
import warnings
from collections.abc import Callable
from typing import Any, TypeVar, Unpack

from feedline import core, storage
from feedline.core import specs
from feedline.pipeline._code import is_feedlines
from feedline.pipeline.columns import _folder
from feedline.pipeline.columns._columns import Columns, Materialized, local_folder
from feedline.pipeline.columns._folder import MANIFEST, Manifest
from feedline.pipeline.orders._order import Int64s
from feedline.pipeline.scans import _result_store
from feedline.pipeline.scans._engines import Engine, ScanOptions
from feedline.pipeline.scans._identity import Identity
from feedline.pipeline.scans._parts import DamagedPartError, Parts
from feedline.pipeline.scans._reading import Gather, ScanJob, Step, cuts_of, read_rows
from feedline.pipeline.scans._samples import SampleCheck
from feedline.pipeline.sources._wrapper import versioned

_Result = TypeVar("_Result", bound=Columns)

# Raise this when a release makes any scan, or any of feedline's sources, give other values.
_GENERATION = 2

# A scan starts another round each time it finds a damaged part.
_MOST_ROUNDS = 100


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
    meanings: Callable[[], specs.Notes] | None = None,
    direct: bool = False,
    **options: Unpack[ScanOptions],
) -> Columns:
    """Calls `fn(batch, indices)` on every batch of a source, and returns the results as a source, in order.

    The work runs in parallel, survives a restart, and is cached. `materialize`, `Filter`, `Packed` and
    `statistics` are built on this function, and cover most needs.

    Args:
        source: The source to read.
        fn: Returns a batch with any number of rows. It must be pure and thread-safe. Before a result
            is reused, it runs on a few batches, which must come out as they did before. Its code is
            compared too if you put it in `recipe`.
        action: The name of the scan. It labels the progress bar, and is part of the cache key.
        recipe: Everything besides the source that determines the result, as any nest of values. Wrap a
            function in `versioned`.
        version: The version of every function in `recipe` and in the source that has none of its own.
        path: A folder in which to store the result, instead of the cache.
        read: A function of indices to call instead of `source.read`.
        gather: A function `gather(rows, values)` that yields the batches to store for one part of the
            source. `rows` is the part's range, and `values` yields `(indices, result of fn)` pairs.
            Unless `cuts` is given, it is also called on a few short ranges, to check a stored result.
        cuts: The row at which each part starts, followed by the number of rows. The default follows the
            source's shards.
        memory_limit: The maximum size in bytes of a result with no `path`. If it is given, the result is
            loaded into memory instead of memory-mapped.
        unit: What the progress bar calls the source's rows.
        meanings: Returns the `meaning`, `class_names` and `fill` to store for the result's leaves, by
            their paths, as JSON values. It is called where the scan runs, when a result is made.
        direct: Whether to write the batches straight into the result, on the calling thread, which
            halves the writing. They must all have one spec, and an interrupted scan starts again.
        **options: See `ScanOptions`.
    """
    core.check_keywords(options, [*ScanOptions.__annotations__], f"{action} has no option")
    versioned(fn, version)
    folder = None if path is None else local_folder(path)
    whole, size = core.as_source(source), options.get("batch_size")
    job = ScanJob(
        whole,
        read or functools.partial(read_rows, whole),
        fn,
        gather,
        None if size is None else core.as_integer("batch_size", size, 1),
        bool(options.get("skip_damaged")),
    )
    engine = Engine(options, whole)
    work = _Scan(job, engine, action, unit, cuts or cuts_of(whole), memory_limit, meanings, direct)
    identity = Identity(whole, recipe, job.batch_size, job.skip_damaged)
    reusable = identity.unknown is None and (version is not None or not identity.unversioned)
    checked = not (
        identity.is_complete and all(map(is_feedlines, filter(None, (fn, read, gather))))
    )
    key = core.digest(_GENERATION, action, version, identity.digest, checked)
    try:
        if reusable and checked:
            sampled = dataclasses.replace(job, gather=None) if cuts else job
            work.check = SampleCheck(engine, sampled, work.cuts)
            if not identity.is_random and identity.has_changed() and not work.check.repeats():
                raise core.ArgumentError(
                    f"{action} needs a function that gives the same result for the same rows. This one "
                    "keeps state from call to call, such as a counter or a set of the rows seen, so "
                    "its result cannot be reused. Remove that state, or pass threads=0 and no version."
                )
        with core.storage_errors("write", folder or "the cache"):
            if folder is None:
                cache = storage.Cache.from_environment()
                cached = functools.partial(work.in_cache, cache, key if reusable else None)
                return storage.despite_cache_deletion(cached, cache.results)
            os.makedirs(folder, exist_ok=True)
            work.notes["version"] = version
            if not reusable:
                return work.in_path_by_content(folder, identity.unknown)
            work.notes["made_from"] = identity.fingerprint_of(whole)
            return work.in_path(folder, key)
    finally:
        if reusable and not identity.is_complete:
            identity.note_changes()


@dataclasses.dataclass
class _Scan:
    """One scan, which may have been done or begun by another process."""

    job: ScanJob
    engine: Engine
    action: str
    unit: str
    cuts: list[int]
    memory_limit: int | None
    meanings: Callable[[], specs.Notes] | None
    direct: bool
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)
    check: SampleCheck | None = None
    _cache: storage.Cache | None = None  # If it must keep room for the result.
    _reserved: int = 0
    _ran: bool = False
    _made_all: bool = False
    _written: str | None = None  # The folder that this process has just filled from the start.

    def in_cache(self, cache: storage.Cache, key: str | None) -> Columns:
        """Returns the result from the cache. Without a key it is made, and is not kept."""
        root = cache.results if cache.writable(cache.results) else None
        self._cache, self._reserved = cache if root else None, 0
        result_in = functools.partial(self._result, load=self._load_cached, durable=False)
        if key and root:
            result = self._current(root, key, result_in)
        else:
            with storage.scratch_folder(root) as folder:
                result = result_in(folder)
        if root and self._ran:
            cache.make_room()
        return result

    def in_path(self, path: str, key: str) -> Materialized:
        """Returns the result with this key in the user's folder."""

        def result_in(folder: str) -> Materialized:
            if other := _result_store.namesake(path, folder, self.notes):
                warnings.warn(
                    f"{other} has the same version, but the data, the function, the values that it "
                    f"reads or the options have changed. That folder is kept, and a new result is "
                    f"written to {folder}.",
                    stacklevel=6,
                )
            return self._result(folder, Materialized, durable=True)

        return self._current(
            path, _result_store.name_in_path(self.notes["version"], key), result_in
        )

    def in_path_by_content(self, path: str, unknown: object) -> Materialized:
        """Makes the result for a source that is `unknown`, and keeps it unless the folder has its equal."""
        warnings.warn(
            f"{unknown!r} has no fingerprint, so the result in {path} cannot be reused, and every run "
            "scans the source again. Give it a `fingerprint`: a string that changes when its data does.",
            stacklevel=4,
        )
        storage.require_abilities(path)
        with storage.scratch_folder(path) as made:
            content = self._result(made, Materialized, durable=True).fingerprint
            name = _result_store.name_in_path(self.notes["version"], content)
            folders = _result_store.matching_folders(path, name, None)
            while True:
                folder = next(folders)
                # One rename, which fails unless the folder is empty. So no reader's files are replaced.
                with contextlib.suppress(OSError):
                    os.chmod(made, os.stat(folder).st_mode)
                with contextlib.suppress(OSError):
                    storage.publish(made, folder)
                try:
                    return Materialized(folder)
                except (core.DataError, core.NotFoundError):
                    if not os.listdir(folder):
                        raise

    def _current(self, parent: str, name: str, result_in: Callable[[str], _Result]) -> _Result:
        """Returns the first result of this name that the source and the function would give again."""
        folders = _result_store.matching_folders(parent, name, self.check)
        while True:
            self._made_all = False
            result = result_in(next(folders))
            # Data can be repaired with no change of its fingerprint.
            damaged = [] if self._made_all else result.manifest.notes["damaged"]
            if not (damaged and self.engine.call(self.job.is_repaired, damaged)):
                return result

    def _result(self, folder: str, load: Callable[[str], _Result], *, durable: bool) -> _Result:
        """Returns the result in `folder`, after making whatever is missing from it."""
        manifest, lock = os.path.join(folder, MANIFEST), os.path.join(folder, _result_store.LOCK)
        for _ in range(_MOST_ROUNDS):
            if os.path.exists(manifest):
                with contextlib.suppress(core.DataError, core.NotFoundError):
                    return load(folder)
            if durable:
                storage.require_abilities(folder)
            parts = Parts(folder, self.cuts, self._require_room)
            with storage.locked(lock, shared=True):
                if not (self.direct or os.path.exists(manifest)):
                    self._ran, self._made_all = True, len(parts.missing()) == len(self.cuts) - 1
                    with core.progress(self.action, self.cuts[-1], self.unit) as advance:
                        self.engine.make(self.job, parts, advance)
            with storage.locked(lock) as held, contextlib.suppress(DamagedPartError):
                if not os.path.exists(manifest):
                    known = {"meanings": self.engine.call(self.meanings)} if self.meanings else {}
                    if self.direct:
                        self._ran = self._made_all = True
                        results = self.job.results(range(self.cuts[-1]))
                        parts.write_all(results, self.notes | known, durable=durable)
                    else:
                        with core.progress("Joining", len(self.cuts) - 1, "parts") as advance:
                            parts.join(self.notes | known, advance, durable=durable)
                    # Had the cache been deleted meanwhile, another process might have written there too.
                    self._written = folder if self._made_all and os.fstat(held).st_nlink else None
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

    def _load_cached(self, folder: str) -> Columns:
        manifest = Manifest.read(os.path.join(folder, MANIFEST))
        self._check_limit(manifest.size)
        fresh, self._written = folder == self._written, None
        arrays = _folder.arrays(folder, manifest, cached=True, fresh=fresh)
        return Columns(
            manifest, arrays if self.memory_limit is None else (x.copy() for x in arrays)
        )

    def _check_limit(self, size: int) -> None:
        if self.memory_limit is not None and size > self.memory_limit:
            raise core.OutOfMemoryError(
                f"The result of scanning {self.job.source!r} is larger than the memory_limit of "
                f"{self.memory_limit:,} bytes. Pass path= and version= to store it on disk, or "
                "raise the limit."
            )

    def _require_room(self, size: int) -> None:
        """Refuses a growing result that is too large to load, and keeps room for it in the cache."""
        self._check_limit(size)
        if self._cache and size > self._reserved:
            ahead = self._cache.limit // 64
            self._cache.make_room(size - self._reserved + ahead)
            self._reserved = size + ahead


def warn_of_skipped(result: Columns, source: object) -> None:
    """Says how many rows `skip_damaged` has left out."""
    if skipped := result.manifest.notes.get("skipped"):
        warnings.warn(f"{skipped:,} damaged rows of {source!r} were left out.", stacklevel=3)
