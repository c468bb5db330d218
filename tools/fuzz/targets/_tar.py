"""Tar shards."""

import gzip
import io
import tarfile
from collections.abc import Iterator

import numpy as np

from feedline.adapters import TarSource
from feedline.core import fingerprints
from feedline.tools.fuzz.targets._target import Target, allow_errors


class Tar(Target):
    """Tar shards. Scanning a file and streaming a compressed copy must give the same samples."""

    short_run = 500

    def seeds(self) -> Iterator[bytes]:
        """Yields each form of tar, with fields of each type."""
        np.save(array := io.BytesIO(), np.arange(6).reshape(2, 3))
        nested = b'{"a": [1, 2.5], "b": {"c": null, "d": "x\\""}, "e": [{}], "f": true}'
        files = {"1.cls": b"7", "1.json": nested, f"{'d' * 120}/2.npy": array.getvalue()}
        for form in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
            with tarfile.open(None, "w", whole := io.BytesIO(), format=form) as archive:
                for name, content in files.items():
                    member = tarfile.TarInfo(name)
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))
            yield whole.getvalue()[:5120]

    def check(self, data: bytes) -> None:
        """Repairs the headers' checksums, or every mutation of a header would be rejected there."""
        content, found = bytearray(data), []
        for at in range(0, len(data) - 511, 512):
            if data[at + 257 : at + 262] == b"ustar":
                total = sum(data[at : at + 148] + data[at + 156 : at + 512]) + 256
                content[at + 148 : at + 156] = b"%06o\0 " % total
        for name, stored in {"a.tar": bytes(content), "a.tgz": gzip.compress(content, 1)}.items():
            (path := self.folder / name).unlink(missing_ok=True)
            path.write_bytes(stored)
            with allow_errors():
                source = TarSource(path)
                found.append(fingerprints.of_batch(source.read(range(len(source)))))
        assert found[:1] == found[1:] or data[257:262] != b"ustar"
