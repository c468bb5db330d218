"""Tar as a container of `storage.indexed`, in which each record is one sample."""

import enum
import json
import os
from collections.abc import Iterator
from typing import Any, BinaryIO

from feedline import core, storage
from feedline.formats import _native
from feedline.formats.tar import _fields
from feedline.storage import indexed

# A sample's checksum covers its first file's headers, in any form of tar, and the start of that file.
_CHECKED = 2048

_BYTES_PER_READ, _BYTES_PER_SCAN = 2 << 20, 256 << 20


class _Stop(enum.IntEnum):
    NONE, END, CUT, BAD_HEADER, ZEROS, SPARSE, LINK, REPEATED, SCATTERED = range(9)


_DAMAGE = {
    _Stop.CUT: "the file ends before the end of the archive. Copy or write it again.",
    _Stop.BAD_HEADER: "a header is damaged, or this is not a tar file.",
    _Stop.ZEROS: "a long run of zeros follows, as an unfinished download leaves. Copy it again.",
}
_MISTAKES = {
    _Stop.SPARSE: "it holds a sparse file. Pack it again without --sparse.",
    _Stop.LINK: "{!r} is a link, which has no content. Pack it again with tar -h --hard-dereference.",
    _Stop.REPEATED: "it holds {!r} twice in one sample. Pack it again with each file once.",
    _Stop.SCATTERED: "{!r} is not next to the other files of its sample. Pack it again in the order "
    "of the names, as `tar --sort=name` does.",
}


class TarSamples(indexed.Container):
    """Tar files, plain or compressed. The layout of each run is the JSON of its fields' types."""

    name = "tar"
    framing = indexed.Framing.plain(_CHECKED)

    def is_packed(self, head: bytes, path: str) -> bool:
        return head[257:262] != b"ustar"

    def stream(self, file: BinaryIO, path: str) -> Iterator[indexed.Run]:
        pending, stop, name = b"", _Stop.CUT, b""
        seen = _native.new_seen_keys()
        try:
            with storage.decompressed(path, file) as plain:
                while stop <= _Stop.CUT and (
                    more := plain.read(max(_BYTES_PER_READ, len(pending)))
                ):
                    run, size, stop, name = _scanned(seen, pending := pending + more)
                    yield run._replace(data=memoryview(pending)[:size])
                    pending = pending[size:]
        except core.FileChangedError:
            raise
        except core.DataError as error:
            raise core.DamagedRecordError(path, 0, None, str(error)) from error
        _check(stop, name, path)

    def scan(self, file: BinaryIO, path: str) -> Iterator[indexed.Run]:
        at, stop, end = 0, _Stop.NONE, os.fstat(file.fileno()).st_size
        seen = _native.new_seen_keys()
        while stop == _Stop.NONE:
            run, size, stop, name = _scanned(
                seen, b"", file.fileno(), end, at, at + _BYTES_PER_SCAN
            )
            yield run
            at += size
        _check(stop, name, path)


def _scanned(*arguments: Any) -> tuple[indexed.Run, int, _Stop, bytes]:
    sizes, checksums, layouts, stop, name = _native.scan_tar(_CHECKED, *arguments)
    layout = json.dumps(_fields.merged([*map(_fields.types_of, layouts)])) if layouts else ""
    return indexed.Run(sizes, checksums, layout=layout), int(sizes.sum()), _Stop(stop), name


def _check(stop: _Stop, name: bytes, path: str) -> None:
    if stop in _DAMAGE:
        raise core.DamagedRecordError(path, 0, None, _DAMAGE[stop])
    if stop in _MISTAKES:
        raise core.DataError(f"Cannot read {path}: {_MISTAKES[stop].format(os.fsdecode(name))}")
