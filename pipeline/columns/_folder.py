"""A folder of columns: a `.npy` file for each flat array, and a manifest that is written last."""

import contextlib
import ctypes
import dataclasses
import fcntl
import functools
import io
import json
import mmap
import os
import re
import weakref
import zlib
from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np

from feedline import core, storage
from feedline.pipeline.columns import _stored_spec
from feedline.pipeline.columns._flat import Slot, slots

MANIFEST = "feedline.json"

_FORMAT = "feedline columns"
_VERSION = 1
_LARGEST_MANIFEST = 64 << 20
_BYTES_PER_READ = 4 << 20
_MAP_FIXED = 0x10

# The checksum of a larger file is verified only if its modification time has changed.
_ALWAYS_CHECKED = 16 << 20


@dataclasses.dataclass
class File:
    """The manifest's entry for one array's file.

    Attributes:
        name: The file's name within the folder.
        items: The length of the array.
        crc32: The checksum of its values.
        total: The last value, if it holds running totals.
        modified_ns: The file's modification time when it was finished.
    """

    name: str
    items: int = 0
    crc32: int = 0
    total: int = 0
    modified_ns: int = 0


@dataclasses.dataclass
class Manifest:
    """Describes the content of a folder.

    Attributes:
        spec: A nest like a batch, with a `StoredSpec` for each leaf.
        files: One entry for each of the spec's slots.
        rows: The number of rows.
        notes: Metadata from the scan that made it, such as the user's version and the leaves' meanings.
    """

    spec: Any
    files: list[File]
    rows: int = 0
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    def for_spec(cls, spec: Any) -> "Manifest":
        """Returns the manifest of a folder with no rows yet. Its files are named after their leaves."""
        names: dict[str, str] = {}
        for slot in slots(spec):
            name = as_file_name(slot.name)[:200]
            while name.lower() in names:  # Some file systems ignore case.
                name += "_"
            names[name.lower()] = name
        return cls(spec, [File(f"{name}.npy") for name in names.values()])

    @classmethod
    def read(cls, path: str) -> "Manifest":
        """Reads one. Raises DataError if it is damaged, or from a later release."""
        text = storage.read_bytes(path, _LARGEST_MANIFEST)
        try:
            stored = json.loads(text)
            if (stored["format"], stored["format_version"]) != (_FORMAT, _VERSION):
                raise ValueError(
                    f"it is version {stored['format_version']!r} of {stored['format']!r}, and this "
                    f"feedline reads version {_VERSION} of {_FORMAT!r}"
                )
            if stored.pop("checksum") != core.digest(stored):
                raise ValueError("its checksum differs")
            spec = _stored_spec.from_json(stored["form"])
            files = [File(**f) for f in stored["files"]]
            numbers = [stored["rows"], *(n for f in files for n in dataclasses.astuple(f)[1:])]
            if [f.name for f in files] != [f.name for f in cls.for_spec(spec).files] or not all(
                type(number) is int and number >= 0 for number in numbers
            ):
                raise ValueError("its list of files is invalid")
            return cls(spec, files, stored["rows"], dict(stored["notes"]))
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise core.DataError(f"Cannot use {path}: {error}.") from None

    def write(self, path: str, *, durable: bool = True) -> None:
        """Writes the manifest atomically."""
        stored = {
            "format": _FORMAT,
            "format_version": _VERSION,
            "form": _stored_spec.as_json(self.spec),
            "files": [*map(vars, self.files)],
            "rows": self.rows,
            "notes": self.notes,
        }
        with storage.atomic_write(path, durable=durable) as file:
            file.write(json.dumps({**stored, "checksum": core.digest(stored)}, indent=1).encode())

    @property
    def fingerprint(self) -> str:
        """Identifies the content. Saved loader states rely on it."""
        pairs = zip(slots(self.spec), self.files, strict=True)
        arrays = [(s.name, s.dtype.str, s.shape, f.items, f.crc32) for s, f in pairs]
        return core.digest("columns", self.rows, sorted(arrays))

    @property
    def size(self) -> int:
        """The bytes of all the arrays."""
        return sum(s.item_size * f.items for s, f in zip(slots(self.spec), self.files, strict=True))


def as_file_name(text: str) -> str:
    """Replaces the characters that are unsafe in a file's name, or that would hide the file."""
    return re.sub(r"^\W|[^\w.-]", "_", text, flags=re.ASCII)


def _header(slot: Slot, items: int) -> bytes:
    """Returns NumPy's header, which has the same length for any number of items."""
    fields = {"descr": slot.dtype.str, "fortran_order": False, "shape": (items, *slot.shape)}
    np.lib.format.write_array_header_1_0(header := io.BytesIO(), fields)
    return header.getvalue()


def as_bytes(array: core.Array) -> memoryview:
    """Returns the memory of a contiguous array."""
    return array.reshape(-1).view(np.uint8).data


class Writer:
    """Appends rows to a folder's files, after the rows that `manifest` counts, and updates `manifest`."""

    def __init__(self, folder: str, manifest: Manifest) -> None:
        self._manifest = manifest
        self._columns = [
            (os.path.join(folder, file.name), slot, file)
            for slot, file in zip(slots(manifest.spec), manifest.files, strict=True)
        ]
        for path, slot, file in self._columns:
            if not manifest.rows:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path)  # Not emptied, since a reader may have it mapped.
            size = len(_header(slot, 0)) + file.items * slot.item_size
            with open(path, "ab") as opened:
                if file.items and opened.tell() < size:
                    raise core.DataError(f"{path} has fewer rows than were written to it.")
                opened.truncate(size)
            if slot.splits and not file.items:
                self._append(path, file, np.zeros(1, np.int64))

    def append(self, rows: int, arrays: Iterable[core.Array]) -> None:
        """Adds a batch, given as its flat arrays."""
        for (path, slot, file), array in zip(self._columns, arrays, strict=True):
            if slot.splits:
                array, file.total = array[1:] + file.total, file.total + int(array[-1])
            self._append(path, file, array)
        self._manifest.rows += rows

    def flush(self, *, durable: bool) -> None:
        """Updates the headers, so that each file is a valid array of the rows so far."""
        for path, slot, file in self._columns:
            with open(path, "r+b", buffering=0) as opened:
                opened.write(_header(slot, file.items))
                if durable:
                    storage.flush(path)
            file.modified_ns = os.stat(path).st_mtime_ns

    @staticmethod
    def _append(path: str, file: File, array: core.Array) -> None:
        # Opened each time, since a table may have more columns than a process has descriptors.
        with open(path, "ab") as opened:
            opened.write(data := as_bytes(array))
        file.items, file.crc32 = file.items + len(array), zlib.crc32(data, file.crc32)


def arrays(
    folder: str, manifest: Manifest, *, cached: bool, cold: bool = False, fresh: bool = False
) -> list[core.Array]:
    """Returns each array, mapped. Raises DataError if a file is missing or is not as it was written.

    If the folder is `cached`, every checksum is verified, and each file has a shared lock while it is mapped.
    None is verified if it is `fresh`: the caller has just computed them from what it wrote.
    """
    pairs = zip(slots(manifest.spec), manifest.files, strict=True)
    mapped = [
        _Mapped(os.path.join(folder, file.name), slot, file, cold, cached) for slot, file in pairs
    ]
    checks = [
        (each.check if cached or each.array.nbytes <= _ALWAYS_CHECKED else each.check_if_copied)
        for each in (() if fresh else mapped)
    ]
    with core.progress("Checking stored columns", manifest.size, "bytes") as advance:
        threads = core.usable_cpus() if manifest.size > _BYTES_PER_READ else 1
        core.in_threads(lambda check: check(advance), checks, threads)
    return [each.array for each in mapped]


class _Mapped:
    """One array's file, whose header and size are as the manifest says."""

    def __init__(self, path: str, slot: Slot, file: File, cold: bool, lock: bool) -> None:
        self._path, self._file = path, file
        shape, size = (file.items, *slot.shape), file.items * slot.item_size
        if not os.path.isfile(path):
            raise core.DataError(f"{path} is missing.")
        with core.storage_errors("read", path), open(path, "rb") as opened:
            self._stamp = storage.Stamp.of(opened.fileno())
            header, start = _read_header(opened), opened.tell()
            if header != (shape, False, slot.dtype) or self._stamp.size != start + size:
                raise core.DataError(
                    f"{path} was truncated or replaced: it should hold {slot.dtype} of shape {shape}."
                )
            memory = map_file(opened.fileno(), self._stamp.size)
            with contextlib.suppress(OSError):
                # The map keeps the lock, after the file is closed.
                if lock and not storage.flock(opened.fileno(), fcntl.LOCK_SH):
                    lease = storage.holding(os.path.join(os.path.dirname(path), ".mapped"))
                    weakref.finalize(memory, lambda _: None, lease)  # One for all the columns.
            if cold and not slot.splits:
                memory.madvise(mmap.MADV_RANDOM)
        self.array: core.Array = np.ndarray(shape, slot.dtype, memory, start)

    def check(self, advance: core.Advance) -> None:
        """Verifies the checksum, and calls `advance` with each number of bytes done."""
        crc32 = 0
        # Not through the map, where a failed read would kill the process.
        with core.storage_errors("read", self._path), open(self._path, "rb") as opened:
            if storage.Stamp.of(opened.fileno())[:2] != self._stamp[:2]:
                raise core.DataError(f"{self._path} was replaced while it was being opened.")
            opened.seek(self._stamp.size - self.array.nbytes)
            while block := opened.read(_BYTES_PER_READ):
                crc32 = zlib.crc32(block, crc32)
                advance(len(block))
        if crc32 != self._file.crc32:
            raise core.DataError(f"{self._path} is damaged or was edited: its checksum differs.")

    def check_if_copied(self, advance: core.Advance) -> None:
        """Verifies a file whose time has changed, and notes that in the cache so that it is done once."""
        if self._stamp.modified_ns != self._file.modified_ns:
            cache = storage.Cache.from_environment()
            key = core.digest(storage.identity(self._path), self._stamp, self._file.crc32)
            if not os.path.exists(cache.path(f"{key}.checked")):
                self.check(advance)
                with contextlib.suppress(OSError):
                    os.close(cache.store(f"{key}.checked", [], self._path))
                return
        advance(self.array.nbytes)


def map_file(descriptor: int, size: int) -> mmap.mmap:
    """Maps a file, and holds no descriptor, since a table may have more columns than a process may open.

    Before Python 3.13, `mmap` always holds one. So the file is mapped over an anonymous map of its size.
    """
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE, mmap.PROT_READ)
    address, flags = np.frombuffer(memory, np.uint8).ctypes.data, mmap.MAP_SHARED | _MAP_FIXED
    if _c_mmap()(address, size, mmap.PROT_READ, flags, descriptor, 0) != address:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return memory


@functools.cache
def _c_mmap() -> Any:
    function = ctypes.CDLL(None, use_errno=True).mmap
    function.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    function.restype = ctypes.c_void_p
    return function


def _read_header(opened: BinaryIO) -> Any:
    with contextlib.suppress(Exception):  # NumPy lets errors of many kinds through.
        np.lib.format.read_magic(opened)
        return np.lib.format.read_array_header_1_0(opened)
    return None
