"""Lets another library read a local or remote file that is not a TFRecord."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, TypeAlias

from feedline import storage
from feedline.records.files._compression import BLOCK_SIZE
from feedline.storage import Cache

Extract: TypeAlias = Callable[[str, str], Iterable[bytes]]
"""Yields the payloads of a file, given a local path to it and its name for messages."""


def payloads(file: BinaryIO, path: str, extract: Extract) -> Iterator[bytes]:
    """Yields the payloads of `file`, which is `path` opened."""
    with contextlib.ExitStack() as stack:
        local = file
        if storage.is_url(path):
            blocks = iter(lambda: file.read(BLOCK_SIZE), b"")
            local = stack.enter_context(Cache.from_environment().scratch_file(blocks, path))
        yield from extract(f"/dev/fd/{local.fileno()}", path)
