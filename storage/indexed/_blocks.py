"""Files behind URLs, for a library that needs to seek in them."""

import io
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np

from feedline.storage.indexed._container import Container, Run
from feedline.storage.indexed._files import IndexedFiles

_BLOCK_SIZE = 64 << 10


class _Blocks(Container):
    name = f"blocks of {_BLOCK_SIZE}"

    def stream(self, file: BinaryIO, path: str) -> Iterator[Run]:
        while block := file.read(_BLOCK_SIZE):
            yield Run([len(block)], [self.framing.plain_checksum(block, len(block))], block)


class SeekableFiles(IndexedFiles):
    """Files of any content. Each is downloaded on first use, and read by ranges once it leaves the cache."""

    def __init__(self, paths: Sequence[str]) -> None:
        super().__init__(paths, _Blocks())

    def opened(self, file: int) -> BinaryIO:
        """Returns one of the files. It holds no descriptor."""
        return io.BufferedReader(_RawFile(self, file), _BLOCK_SIZE)


class _RawFile(io.RawIOBase):
    def __init__(self, files: IndexedFiles, file: int) -> None:
        self._files, self._file, self._place = files, np.array([file]), 0
        self._size = files.get(file).index.summary.end

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = 0) -> int:
        self._place = offset + (0, self._place, self._size)[whence]
        return self._place

    def readinto(self, buffer: Any) -> int:
        if not 0 <= self._place < self._size:
            return 0
        number, start = divmod(self._place, _BLOCK_SIZE)
        (block,) = self._files.read(self._file, np.array([number])).to_bytes()
        size = min(len(buffer), len(block) - start)
        buffer[:size], self._place = block[start : start + size], self._place + size
        return size
