"""Bindings for the tar kernel, which tar/samples.h describes."""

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
