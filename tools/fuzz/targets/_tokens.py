"""Token files."""

import struct
from collections.abc import Iterator

from feedline.adapters import TokenSource
from feedline.tools.fuzz.targets._target import Target, allow_errors
from feedline.tools.testing.documents import megatron_index

_TOKENS = bytes(range(24))


class Tokens(Target):
    """Each input is read as Megatron's index and as a raw file. The rows must be the file's own bytes."""

    def seeds(self) -> Iterator[bytes]:
        """Yields indexes of `_TOKENS`, and a file of llm.c."""
        yield megatron_index([5, 0, 4, 3], [0, 1, 1, 4])
        yield megatron_index([2, 4], [0, 1, 2], 4, 4) + b"\0\1"
        yield struct.pack("<3i", 20240520, 1, 12).ljust(1024, b"\0") + _TOKENS

    def check(self, data: bytes) -> None:
        """Reads all the rows."""
        for name, content in {"a.bin": _TOKENS, "a.idx": data, "raw.bin": data}.items():
            (path := self.folder / name).unlink(missing_ok=True)
            path.write_bytes(content)
        for name, expected in {"a.bin": [_TOKENS], "raw.bin": [data, data[1024:]]}.items():
            with allow_errors():
                source = TokenSource(self.folder / name)
                assert source.read(range(len(source)))["tokens"].values.tobytes() in expected
