"""Lists the files under a folder in the same order on every file system, and reads them as listed."""

import collections
import os
import unicodedata
import urllib.parse
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from feedline import core, storage
from feedline.formats import _native

# A web server hides its links, so only a limit on the depth can detect a cycle there.
_DEEPEST = 32

_LARGEST_FILE = 2**31
_UNKNOWN = -1
_DOWNLOADS_AT_ONCE = 32


class File(NamedTuple):
    """A file under a folder. Both paths are relative to that folder, and joined with "/".

    Attributes:
        name: The path for display and sorting, in Unicode's composed form (NFC).
        stored: The path exactly as the file system or the URL has it.
        size: Its size if the listing of a remote folder gives one, and otherwise -1.
    """

    name: str
    stored: str
    size: int = _UNKNOWN

    @property
    def folder(self) -> str:
        """The `name` of its folder."""
        return self.name.rpartition("/")[0]


class Listing:
    """Lists folders, each only once."""

    def __init__(self) -> None:
        self._sizes: dict[str, dict[str, int | None]] = {}
        self._files: dict[str, list[File]] = {}

    def sizes(self, folder: str) -> dict[str, int | None]:
        """Returns the size of each entry by name: None for a folder, and -1 if the listing has none."""
        if (key := storage.absolute(folder).rstrip("/")) not in self._sizes:
            if storage.is_url(folder):
                self._sizes[key] = storage.list_sizes(folder)
            else:
                listed = storage.list_folder(folder).items()
                self._sizes[key] = {name: None if inner else _UNKNOWN for name, inner in listed}
        return self._sizes[key]

    def files_under(self, folder: str) -> list[File]:
        """Returns the files at any depth, except hidden ones and those in hidden folders.

        Each folder's entries are sorted by the code points of their composed names, since macOS may
        store as two characters what Linux stores as one. Links are followed, unless they lead back to
        a folder that holds them.
        """
        if (key := storage.absolute(folder).rstrip("/")) not in self._files:
            self._files[key] = list(self._walk(folder, File("", ""), ()))
        return self._files[key]

    def _walk(self, folder: str, prefix: File, above: tuple[bytes, ...]) -> Iterator[File]:
        own = storage.identity(folder).rstrip(b"/") + b"/"
        if any(each.startswith(own) for each in above):
            return
        if len(above) > _DEEPEST:
            raise core.DataError(
                f"{folder} is more than {_DEEPEST} folders deep. Check whether links form a cycle."
            )
        quoted = folder.lower().startswith(("http://", "https://"))
        sizes, entries = self.sizes(folder), []
        for stored in sizes:
            name = os.fsdecode(urllib.parse.unquote_to_bytes(stored)) if quoted else stored
            if name and not name.startswith("."):
                entries.append((unicodedata.normalize("NFC", name), name, stored))
        for name, _, stored in sorted(entries):
            if (size := sizes[stored]) is None:
                inner = File(f"{prefix.name}{name}/", f"{prefix.stored}{stored}/")
                yield from self._walk(storage.join(folder, stored), inner, (*above, own))
            else:
                yield File(prefix.name + name, prefix.stored + stored, size)


def described(names: Iterable[str]) -> str:
    """Counts files by their commonest suffixes, for a message."""
    suffixes = collections.Counter(os.path.splitext(name)[1] for name in names).most_common(3)
    return ", ".join(f"{n:,} {suffix or 'without a suffix'}" for suffix, n in suffixes) or "none"


class ListedFiles:
    """Reads files of a folder, and raises FileChangedError for one that has changed since it was listed.

    Unlike a `storage.Snapshot`, it takes 32 bytes for each file and no request, so it suits millions. A
    remote file must keep its listed size, and the content that it had when it was first read. Another
    machine may have its own copy of a local folder, so the same rule applies there.
    """

    def __init__(self, folder: str, files: Sequence[File]) -> None:
        self._folder, self._files = folder, files
        self._machine = None if storage.is_url(folder) else os.uname().nodename
        statuses = (
            _status(f"{folder}/{file.stored}") if self._machine else (file.size, 0, 0, 0)
            for file in files
        )
        self._listed = np.fromiter(statuses, (np.int64, 4), len(files))
        self._checksums: dict[int, int] = {}
        self._first = storage.Snapshot(
            [f"{folder}/{x.stored}" for x in files[: bool(self._machine)]]
        )

    def read_all(self, numbers: Sequence[int], *, skip_broken: bool = False) -> core.Array:
        """Returns the contents of these files. With `skip_broken`, a link to nothing gives None."""
        contents = np.empty(len(numbers), object)
        if self._machine == os.uname().nodename:
            # One call, since Python's would each release the GIL.
            paths = [f"{self._folder}/{self._files[number].stored}" for number in numbers]
            contents = _native.read_files(tuple(paths), self._listed[np.asarray(numbers, np.intp)])

        def fetch(place: int) -> None:
            try:
                contents[place] = self._read(numbers[place])
            except core.DamagedDataError:
                if not skip_broken:
                    raise

        if self._machine:
            for place, content in enumerate(contents.tolist()):
                if content is None:
                    fetch(place)
        else:
            core.in_threads(fetch, range(len(numbers)), _DOWNLOADS_AT_ONCE)
        return contents

    def _read(self, number: int) -> bytes:
        path = storage.join(self._folder, self._files[number].stored)
        size, modified, changed, inode = self._listed[number].tolist()
        try:
            content = storage.read_bytes(path, _LARGEST_FILE)
        except core.NotFoundError as error:
            if os.path.islink(path):
                raise core.DamagedDataError(f"{path} is a link to a missing file.") from error
            raise
        if self._machine == os.uname().nodename:
            now = _status(path)
            same = now[:2] == (size, modified)
            if same and now[2] != changed:  # As in a Snapshot, this may be a chmod or a link.
                same = now[3] == inode and not self._first.is_overwritten()
                self._listed[number, 2] = now[2] if same else changed
        else:
            checksum = zlib.crc32(content)
            same = self._checksums.setdefault(number, checksum) == checksum
        if not same or size not in (_UNKNOWN, len(content)):
            raise core.FileChangedError(
                f"{path} has changed since its folder was listed. Create the source again."
            )
        return content


def _status(path: str) -> tuple[int, int, int, int]:
    try:
        found = os.stat(path)
    except OSError:
        return _UNKNOWN, 0, 0, 0
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns, hash(found.st_ino)
