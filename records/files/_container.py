"""TFRecord as a container of `storage.indexed`, which gives random access to it."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, TypeAlias

import numpy as np

from feedline import core, storage
from feedline.records import _files_native
from feedline.records.files import _compression, _iterate
from feedline.records.files._compression import FRAMING_SIZE, HEADER_SIZE
from feedline.storage.indexed import Container, Framing, Place, Run, Stop, stop_error

Extract: TypeAlias = Callable[[str, str], Iterable[bytes]]
"""Yields the payloads of a file of another format, given a local path to it and its name for messages."""

_BYTES_PER_SCAN = 64 << 20


class TFRecord(Container):
    """TFRecord files, plain or compressed. The checksum in an index is the one after the payload.

    Args:
        extract: Reads files of another format instead. Each is converted once, into the cache.
    """

    framing = Framing(_files_native.framing, HEADER_SIZE, FRAMING_SIZE - HEADER_SIZE)

    def __init__(self, extract: Extract | None = None) -> None:
        self.name, self._extract = "converted" if extract else "", extract

    def is_packed(self, head: bytes, path: str) -> bool:
        try:
            return bool(self._extract or _compression.detect(head[: _compression.HEAD_SIZE], path))
        except core.DamagedRecordError:
            return True  # Streaming it gives the error that suggests it is another kind of file.

    def stream(self, file: BinaryIO, path: str) -> Iterator[Run]:
        if self._extract:
            blocks = _framed(extracted(file, path, self._extract))
        else:
            blocks = _compression.blocks(file, path)
        for run in _iterate.split_blocks(blocks, path, verify=False):
            data, ends = np.frombuffer(run.block, np.uint8), run.starts + run.sizes
            checksums = data[ends[:, None] + np.arange(4)].view("<u4")[:, 0]
            yield Run(run.sizes + FRAMING_SIZE, checksums, data.data[: ends[-1] + 4])

    def scan(self, file: BinaryIO, path: str) -> Iterator[Run]:
        size, record, at = os.fstat(file.fileno()).st_size, 0, 0
        while at < size:
            offsets, checksums, stop = _files_native.scan(
                file.fileno(), size, at, at + _BYTES_PER_SCAN
            )
            yield Run(np.diff(offsets), checksums)
            record, at = record + len(checksums), int(offsets[-1])
            if stop != Stop.NONE:
                raise stop_error(stop, Place(path, record, at))


def extracted(file: BinaryIO, path: str, extract: Extract) -> Iterator[bytes]:
    """Yields the payloads of `file`, which is the local or remote `path` opened."""
    blocks = iter(lambda: file.read(_compression.BLOCK_SIZE), b"")
    copy = storage.Cache.from_environment().scratch_file(blocks, path)
    with copy if storage.is_url(path) else contextlib.nullcontext(file) as local:
        yield from extract(f"/dev/fd/{local.fileno()}", path)


def _framed(payloads: Iterable[bytes]) -> Iterator[bytes]:
    block = bytearray()
    for payload in payloads:
        block += _files_native.frame(payload)
        if len(block) >= _compression.BLOCK_SIZE:
            yield bytes(block)
            block.clear()
    yield bytes(block)
