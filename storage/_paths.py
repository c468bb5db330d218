"""Operations on files and folders, local or remote, whose errors name the path."""

import contextlib
import glob as local_glob
import os
from collections.abc import Iterable, Iterator
from typing import BinaryIO, Literal, NamedTuple

from feedline import core
from feedline.storage import _remote
from feedline.storage._atomic import atomic_write
from feedline.storage._replace import finish_replacing
from feedline.storage._urls import Options, Path, as_path, is_url, token_of, with_access_of

_BYTES_PER_READ = 1 << 16
_NO_VERSION = -1


class Stamp(NamedTuple):
    """A file's size and times, for detecting changes. `changed_ns` changes even if a copy preserves mtime.

    For a URL, `modified_ns` is a digest of the version that the store reports, such as its ETag. If
    it reports none, the stamp differs for each new source, so that nothing in the cache is taken for it.
    The size is -1 if it is not known, and the file then cannot be read by ranges.
    """

    size: int
    modified_ns: int
    changed_ns: int

    @classmethod
    def of(cls, file: int | str) -> "Stamp":
        """Returns the stamp of a descriptor, a path or a URL."""
        if isinstance(file, str) and is_url(file):
            return cls._of_entry(file, _remote.entry(file))
        status = os.stat(file)
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    @property
    def shows_changes(self) -> bool:
        """Whether the stamp changes with the file. It does not on a server that reports no version."""
        return self.changed_ns != _NO_VERSION

    @classmethod
    def _of_entry(cls, url: str, entry: _remote.Entry) -> "Stamp":
        version = int(core.digest(entry.version or token_of(url))[:15], 16)
        size = -1 if entry.is_gzipped else entry.size
        return cls(size, version, 0 if entry.version else _NO_VERSION)


def absolute(path: Path, storage_options: Options = None) -> str:
    """Returns a path that does not depend on the working folder. A URL is as `as_path` gives it."""
    text = as_path(path, storage_options)
    return text if is_url(text) else os.path.abspath(text)


def local_path(path: Path) -> str:
    """Returns the absolute path of something to be written, which cannot be a URL."""
    text = absolute(path)
    if is_url(text):
        raise core.ArgumentError(f"Cannot write to {text}: write to a local folder, and upload it.")
    return text


def kind(path: str, *, certain: bool = False) -> Literal["file", "folder"] | None:
    """Returns what `path` is, or None if there is nothing.

    A bucket that may not be listed refuses a missing file just as a forbidden one. That counts as
    nothing, unless `certain` asks for the error.
    """
    if not is_url(path):
        return "folder" if os.path.isdir(path) else "file" if os.path.exists(path) else None
    try:
        with core.storage_errors("read", path):
            return "folder" if _remote.entry(path, may_be_folder=True).is_folder else "file"
    except core.NotFoundError as error:
        if certain and isinstance(error, PermissionError):
            raise
    return None


def list_folder(folder: str) -> dict[str, bool]:
    """Returns the names in a folder, sorted, and whether each is a folder."""
    with core.storage_errors("list", folder):
        if is_url(folder):
            return {name: size is None for name, size in list_sizes(folder).items()}
        finish_replacing(folder)
        with os.scandir(folder) as entries:
            return dict(
                sorted(
                    (entry.name, os.path.isdir(entry) if entry.is_symlink() else entry.is_dir())
                    for entry in entries
                )
            )


def list_sizes(url: str) -> dict[str, int | None]:
    """Returns a remote folder's sorted names, with each file's size or -1, and None for a folder."""
    with core.storage_errors("list", url):
        return dict(sorted(_remote.list_sizes(url).items()))


def total_size(paths: Iterable[str]) -> int | None:
    """Returns the bytes in some local files, or None if one is missing or is a URL."""
    with contextlib.suppress(OSError):
        return sum(map(os.path.getsize, paths))
    return None


def glob(pattern: str) -> dict[str, bool]:
    """Returns what matches, sorted, and whether each is a folder. `**` descends."""
    if is_url(pattern):
        with contextlib.suppress(core.NotFoundError), core.storage_errors("list", pattern):
            return {
                with_access_of(pattern, url): v for url, v in sorted(_remote.glob(pattern).items())
            }
        return {}
    matches = local_glob.glob(pattern, recursive=True)
    if not matches:
        # The folder's own name may hold brackets.
        folder, name = os.path.split(pattern)
        matches = local_glob.glob(os.path.join(local_glob.escape(folder), name))
    return {match: os.path.isdir(match) for match in sorted(matches)}


@contextlib.contextmanager
def opened(path: str) -> Iterator[tuple[BinaryIO, Stamp]]:
    """Opens a file to be read from start to end. A URL's content is fetched only as it is read."""
    with core.storage_errors("read", path):
        if is_url(path):
            entry = _remote.entry(path)
            with _remote.open_stream(path, entry) as stream:
                yield stream, Stamp._of_entry(path, entry)
        else:
            with open(path, "rb") as file:
                yield file, Stamp.of(file.fileno())


@contextlib.contextmanager
def written(path: str) -> Iterator[BinaryIO]:
    """Opens a file that becomes `path`, which may be a URL, if the block ends without an error."""
    with core.storage_errors("write", path):
        if is_url(path):
            with _remote.uploaded(path) as file:
                yield file
        else:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with atomic_write(path) as file:
                yield file


def read_bytes(path: str, limit: int) -> bytes:
    """Returns the content of a file, which must be of at most `limit` bytes."""
    content = bytearray()
    with opened(path) as (file, stamp):
        # In blocks, since one read would set aside room for the whole limit.
        while max(stamp.size, len(content)) <= limit:
            if not (block := file.read(_BYTES_PER_READ)):
                return bytes(content)
            content += block
    raise core.DataError(
        f"{path} is larger than the limit of {limit:,} bytes for this kind of file."
    )
