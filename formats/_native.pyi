"""Bindings for the tar kernel, which tar/samples.h describes, and a reader of whole files."""

from feedline import core
from feedline.storage.indexed import Payloads

def new_seen_keys() -> object:
    """Returns a handle for the calls of `scan_tar` on one archive, which one thread makes in order."""

def scan_tar(
    checked: int,
    seen: object,
    content: bytes,
    descriptor: int = -1,
    size: int = 0,
    start: int = 0,
    limit: int = ...,
    /,
) -> tuple[core.Array, core.Array, list[core.Array], int, bytes]:
    """Returns the members of `Samples` for `content`, or else for the open file of this size."""

def split_samples(samples: Payloads, names: Payloads, /) -> core.Array:
    """Returns each sample's key and its content for each name, up to the first damaged sample."""

def read_files(paths: tuple[str, ...], listed: core.Array, /) -> core.Array:
    """Returns each file's content, or None if it is huge, unreadable or changed.

    Each row of `listed` has the size, mtime and ctime that a file must have, and one more number.
    """
