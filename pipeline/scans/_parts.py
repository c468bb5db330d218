"""The unfinished work of a scan: a file for each part of the source, until they are joined.

A part's file has, for each batch, a line of JSON and then the bytes of its flat arrays. Its last line
is empty. It is not flushed to the disk, since it has checksums and can be made again.
"""

import contextlib
import itertools
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from feedline import core, storage
from feedline.core import batches, nest
from feedline.pipeline.columns import _flat, _folder, _stored_spec
from feedline.pipeline.columns._folder import MANIFEST, Manifest
from feedline.pipeline.columns._storable import as_batch

_PREFIX = ".parts-"

# Parts are deleted once about this much of them has been joined, so the disk is not needed twice.
_BYTES_PER_CHECKPOINT = 256 << 20


class Skipped(NamedTuple):
    """Appears among a part's batches, to list the damaged rows that were left out."""

    rows: list[int]


class _Stored(NamedTuple):
    spec: Any
    rows: int
    arrays: list[core.Array]


class DamagedPartError(Exception):
    """A part was unusable and has been removed, so it must be made again."""


class Parts:
    """The parts within a result's folder. Any number of threads and processes may make them at once.

    Args:
        folder: The result's folder.
        cuts: The row at which each part starts, and then the end.
        require_room: Is called with the bytes that have been made so far, and may raise.
    """

    def __init__(self, folder: str, cuts: list[int], require_room: Callable[[int], None]) -> None:
        self._result, self.cuts = folder, cuts
        self._folder = os.path.join(folder, _PREFIX + core.digest(cuts)[:8])
        self._checkpoint = os.path.join(self._folder, "joined")
        self._require_room, self._lock = require_room, core.ForkSafeLock()
        self._spec: Any = None
        self._size = 0

    def rows(self, part: int) -> range:
        """Returns the source's rows in a part."""
        return range(*self.cuts[part : part + 2])

    def missing(self) -> list[int]:
        """Returns the parts that are still to be made."""
        with contextlib.suppress(FileExistsError):
            os.mkdir(self._folder)
        joined, there = self._joined(), set(os.listdir(self._folder))
        first = joined.notes["parts"] if joined else 0
        return [part for part in range(first, len(self.cuts) - 1) if str(part) not in there]

    def make(self, part: int, results: Iterable[Any], *, wait: bool) -> bool:
        """Stores a part unless it exists. Returns False if it is being made elsewhere and `wait` is false."""
        path = self._path(part)
        with contextlib.ExitStack() as stack:
            try:
                claim = stack.enter_context(storage.locked(f"{path}.claimed", wait=wait))
            except BlockingIOError:
                return False
            if not os.path.exists(path):
                with open(claim, "wb", closefd=False) as file:
                    file.truncate(0)
                    file.writelines(_encoded(results, self._note))
                os.replace(f"{path}.claimed", path)
        return True

    def join(self, notes: dict[str, Any], advance: core.Advance, *, durable: bool) -> None:
        """Joins the parts, or removes a damaged one and raises. The caller holds an exclusive lock."""
        try:
            manifest = self._joined() or self._start()
            writer = _folder.Writer(self._result, manifest)
        except core.DataError:
            shutil.rmtree(self._folder)
            return
        first, saved = manifest.notes["parts"], manifest.size
        advance(first)
        for part in range(first, len(self.cuts) - 1):
            for each in self._read(part, values=True):
                if isinstance(each, Skipped):
                    _note_damage(manifest.notes, each.rows)
                elif each.rows:
                    writer.append(each.rows, _widened(each, manifest.spec))
            advance(1)
            if manifest.size - saved >= _BYTES_PER_CHECKPOINT:
                writer.flush(durable=durable)
                manifest.notes["parts"] = part + 1
                manifest.write(self._checkpoint)
                for done in range(first, part + 1):
                    os.unlink(self._path(done))
                first, saved = part + 1, manifest.size
        writer.flush(durable=durable)
        manifest.notes = notes | {name: manifest.notes[name] for name in ("skipped", "damaged")}
        manifest.write(os.path.join(self._result, MANIFEST), durable=durable)
        shutil.rmtree(self._folder, ignore_errors=True)

    def write_all(self, results: Iterable[Any], notes: dict[str, Any], *, durable: bool) -> None:
        """Makes the result with no parts, from batches of one spec. The caller holds an exclusive lock."""
        stored = notes | {"skipped": 0, "damaged": []}

        def given() -> Iterator[core.Batch]:
            for each in results:
                if isinstance(each, Skipped):
                    _note_damage(stored, each.rows)
                else:
                    yield as_batch(each)

        first = next(rest := given(), None)
        manifest = Manifest.for_spec({} if first is None else _stored_spec.of_batch(first))
        writer, slots = _folder.Writer(self._result, manifest), [*_flat.slots(manifest.spec)]
        for batch in () if first is None else itertools.chain([first], rest):
            if rows := _rows_of(batch):
                own = _stored_spec.of_batch(batch)
                if [*_flat.slots(_stored_spec.widened(manifest.spec, own))] != slots:
                    raise core.ArgumentError(
                        f"With direct=True every batch must be like the first, {manifest.spec}, but one "
                        f"is {own}. Leave that argument out."
                    )
                self._require_room(manifest.size + batches.size_in_bytes(batch))
                writer.append(rows, _flat.flattened(batch, manifest.spec))
        writer.flush(durable=durable)
        manifest.notes = stored
        manifest.write(os.path.join(self._result, MANIFEST), durable=durable)

    def _note(self, spec: Any, size: int) -> None:
        """Checks each non-empty batch, so that a mismatch or a lack of memory fails early, not at the end."""
        with self._lock:
            self._spec = _stored_spec.widened(self._spec or spec, spec)
            self._size += size
            self._require_room(self._size)

    def _start(self) -> Manifest:
        """Returns an empty manifest whose spec can hold the rows of all the parts."""
        spec = fallback = None
        for part in range(len(self.cuts) - 1):
            for each in self._read(part, values=False):
                if isinstance(each, _Stored) and each.rows:
                    spec = _stored_spec.widened(spec or each.spec, each.spec)
                elif isinstance(each, _Stored):
                    fallback = fallback or each.spec
        manifest = Manifest.for_spec(spec or fallback or {})
        manifest.notes = {"parts": 0, "skipped": 0, "damaged": []}
        return manifest

    def _joined(self) -> Manifest | None:
        with contextlib.suppress(core.NotFoundError, core.DataError):
            return Manifest.read(self._checkpoint)
        return None

    def _path(self, part: int) -> str:
        return os.path.join(self._folder, str(part))

    def _read(self, part: int, *, values: bool) -> Iterator[Any]:
        try:
            with open(self._path(part), "rb") as file:
                yield from _decoded(file, values)
        except (FileNotFoundError, ValueError) as error:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._path(part))
            raise DamagedPartError from error


def _note_damage(notes: dict[str, Any], rows: list[int]) -> None:
    """Counts these rows, and adds them to the runs of damaged rows, each a first row and a last."""
    notes["skipped"] += len(rows)
    for row in rows:
        if not notes["damaged"] or notes["damaged"][-1][1] != row - 1:
            notes["damaged"].append([row, row])
        notes["damaged"][-1][1] = row


def _encoded(
    results: Iterable[Any], note: Callable[[Any, int], None]
) -> Iterator[bytes | memoryview]:
    for result in results:
        if isinstance(result, Skipped):
            yield _line({"skipped": result.rows})
            continue
        batch = as_batch(result)
        rows, spec = _rows_of(batch), _stored_spec.of_batch(batch)
        arrays = [*_flat.flattened(batch, spec)]
        data = [_folder.as_bytes(array) for array in arrays]
        if rows:
            note(spec, sum(map(len, data)))
        sizes = [
            (len(array), storage.crc32c(each)) for array, each in zip(arrays, data, strict=True)
        ]
        yield _line({"form": _stored_spec.as_json(spec), "rows": rows, "arrays": sizes})
        yield from data
    yield b"\n"


def _rows_of(batch: core.Batch) -> int:
    """Returns the rows that every leaf must have, unless it is None."""
    first = next((leaf for _, leaf in nest.flatten(batch) if leaf is not None), None)
    if first is None:
        raise core.ArgumentTypeError(f"The function must return a batch, not {batch!r}.")
    filled = nest.map_leaves(lambda leaf: first if leaf is None else leaf, batch)
    batches.check_rows(filled, len(first), "The function")
    return len(first)


def _line(header: dict[str, Any]) -> bytes:
    text = json.dumps(header).encode()
    return b"%08x%s\n" % (storage.crc32c(text), text)


def _decoded(file: BinaryIO, values: bool) -> Iterator[Any]:
    """Raises ValueError if the file is not whole."""
    while (line := file.readline(1 << 26)) != b"\n":
        if int(line[:8], 16) != storage.crc32c(line[8:-1]):
            raise ValueError("A header is damaged.")
        header = json.loads(line[8:])
        if "skipped" in header:
            yield Skipped(header["skipped"])
            continue
        spec, arrays = _stored_spec.from_json(header["form"]), []
        for slot, (items, crc32) in zip(_flat.slots(spec), header["arrays"], strict=True):
            if not values:
                file.seek(items * slot.item_size, os.SEEK_CUR)
            elif storage.crc32c(data := file.read(items * slot.item_size)) == crc32:
                arrays.append(np.ndarray((items, *slot.shape), slot.dtype, data))
            else:
                raise ValueError("An array is damaged.")
        yield _Stored(spec, header["rows"], arrays)


def _widened(stored: _Stored, spec: Any) -> Iterable[core.Array]:
    """Returns a batch's flat arrays in the spec of the whole result."""
    if [*nest.flatten(stored.spec)] == [*nest.flatten(spec)]:  # In the same order, too.
        return stored.arrays
    columns = _flat.columns_of(stored.spec, iter(stored.arrays))
    return _flat.flattened(_flat.take(columns, np.arange(stored.rows)), spec)
