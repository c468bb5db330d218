"""Writes TFRecord files."""

import contextlib
import io
import os
import sys
import weakref
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO, Literal, Self, cast

from feedline import core, storage
from feedline.records import _files_native
from feedline.records.examples import _encode
from feedline.records.files._compression import WINDOW_BITS, Compression
from feedline.storage import Path

_SUFFIXES: dict[str, Compression] = {".gz": "gzip", ".gzip": "gzip", ".zlib": "zlib", ".zz": "zlib"}


class Writer:
    """Writes one TFRecord file. Use it in a `with` block, or call `close`.

    The file appears under its name only when the writer is closed. If the `with` block raises an
    error, nothing is written, and an existing file of that name is unchanged. A writer that is left
    open is closed when it is dropped or the program ends, unless an uncaught error ends it.

    Args:
        path: The local file to write. Missing folders are created.
        compression: "gzip", "zlib" or None. With "auto", a name that ends in `.gz` or `.gzip` means
            gzip, and `.zlib` or `.zz` means zlib.

    Attributes:
        path: The file's absolute path.
    """

    def __init__(
        self, path: Path, compression: Compression | Literal["auto"] | None = "auto"
    ) -> None:
        core.check_choice("compression", compression, ["auto", "gzip", "zlib", None])
        self.path = storage.local_path(path)
        if compression == "auto":
            compression = _SUFFIXES.get(os.path.splitext(self.path)[1].lower())
        self._deflater = zlib.compressobj(wbits=WINDOW_BITS[compression]) if compression else None
        if os.path.isdir(self.path):
            raise core.StorageError(f"Cannot write {self.path}: it is a folder. Name a file.")
        storage.require_abilities(os.path.dirname(self.path), storage.RENAME)
        with core.storage_errors("write", self.path):
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            self._file = open(storage.partial_name(self.path), "xb")  # noqa: SIM115
        self._unclosed = weakref.finalize(
            self, _close_late, self._file, self._deflater, self.path, os.getpid(), _uncaught_error()
        )

    def write(self, payload: bytes | bytearray | memoryview) -> None:
        """Appends one record, whose payload can be any bytes."""
        if not isinstance(payload, bytes | bytearray | memoryview):
            raise core.ArgumentTypeError(
                f"A payload must be bytes, not {type(payload).__name__}. To write a dict of "
                "features, use write_example."
            )
        if not self._unclosed.alive:
            raise core.ArgumentError(f"The writer of {self.path} is closed.")
        record = _files_native.frame(payload)
        try:
            self._file.write(self._deflater.compress(record) if self._deflater else record)
        except OSError:
            self._discard()  # Part of the record may be in the file.
            with core.storage_errors("write", self.path):
                raise

    def write_example(self, features: Mapping[str, Any]) -> None:
        """Appends a dict of features as a `tf.Example`. See `encode_example` for how values are stored."""
        self.write(_encode.encode_example(features))

    def write_sequence_example(
        self, context: Mapping[str, Any], feature_lists: Mapping[str, Iterable[Any]]
    ) -> None:
        """Appends a `tf.SequenceExample`. See `encode_sequence_example` for the arguments."""
        self.write(_encode.encode_sequence_example(context, feature_lists))

    def close(self) -> None:
        """Finishes the file, and renames it to its final name. Further calls do nothing."""
        if self._unclosed.detach():
            _finish(self._file, self._deflater, self.path)

    def _discard(self) -> None:
        self._unclosed.detach()
        _remove(self._file)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is None:
            self.close()
        else:
            self._discard()


def _remove(file: BinaryIO) -> None:
    with contextlib.suppress(OSError):
        file.close()
    with contextlib.suppress(OSError):
        os.unlink(file.name)


def _finish(file: BinaryIO, deflater: Any, path: str) -> None:
    with contextlib.ExitStack() as cleanup, core.storage_errors("write", path):
        cleanup.callback(_remove, file)
        if deflater:
            file.write(deflater.flush())
        file.close()
        storage.publish(file.name, path, cleanup)


def _uncaught_error() -> object:
    """Returns the last error that reached the top level, unless the interpreter is interactive."""
    return None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)


def _close_late(file: BinaryIO, deflater: Any, path: str, owner: int, old_error: object) -> None:
    if os.getpid() != owner:
        # A forked child must not write the parent's buffered records a second time.
        cast(io.BufferedWriter, file).raw.close()
    elif _uncaught_error() is old_error:
        _finish(file, deflater, path)
    else:
        _remove(file)
