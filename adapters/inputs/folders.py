"""Lists the files under a folder, in an order that is the same on every file system."""

import os
import unicodedata
import urllib.parse
from collections.abc import Iterator
from typing import NamedTuple

from feedline import core, storage

__all__ = ["File", "files_under"]

# A web server hides its links, so only a limit on the depth can detect a cycle there.
_DEEPEST = 32


class File(NamedTuple):
    """A file under a folder. Both members are relative to that folder, and joined with "/".

    Attributes:
        name: The path for display and sorting, in Unicode's composed form (NFC).
        stored: The path exactly as the file system or the URL has it.
    """

    name: str
    stored: str


def files_under(folder: str) -> list[File]:
    """Returns the files at any depth, except hidden ones and those in hidden folders.

    Each folder's entries are sorted by the code points of their composed names, since macOS may
    store as two characters what Linux stores as one. Links are followed, unless they lead back to
    a folder that holds them.
    """
    return list(_walk(folder, File("", ""), ()))


def _walk(folder: str, prefix: File, above: tuple[bytes, ...]) -> Iterator[File]:
    own = storage.identity(folder).rstrip(b"/") + b"/"
    if any(each.startswith(own) for each in above):
        return
    if len(above) > _DEEPEST:
        raise core.DataError(
            f"{folder} is more than {_DEEPEST} folders deep. Check whether links form a cycle."
        )
    quoted = folder.lower().startswith(("http://", "https://"))
    entries = []
    for stored, is_folder in storage.list_folder(folder).items():
        name = os.fsdecode(urllib.parse.unquote_to_bytes(stored)) if quoted else stored
        if name and not name.startswith("."):
            entries.append((unicodedata.normalize("NFC", name), name, stored, is_folder))
    for name, _, stored, is_folder in sorted(entries):
        if is_folder:
            inner = File(f"{prefix.name}{name}/", f"{prefix.stored}{stored}/")
            yield from _walk(storage.join(folder, stored), inner, (*above, own))
        else:
            yield File(prefix.name + name, prefix.stored + stored)
