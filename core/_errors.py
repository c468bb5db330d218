"""Every error that feedline raises."""

import contextlib
from collections.abc import Iterator
from typing import Any

from feedline.core._secrets import redacted


class FeedlineError(Exception):
    """The base class of all of feedline's errors.

    Each subclass also derives from the built-in exception that fits it, such as `ValueError`.
    No message shows a URL's password or query.
    """

    def __init__(self, *args: object, **details: Any) -> None:
        shown = (redacted(each) if isinstance(each, str) else each for each in args)
        super().__init__(*shown, **details)


class ArgumentError(FeedlineError, ValueError):
    """An argument or a setting has an invalid value. It is a `ValueError`."""


class ArgumentTypeError(FeedlineError, TypeError):
    """An argument has the wrong type. It is a `TypeError`."""


class UnpicklableError(ArgumentTypeError):
    """A source or a transform cannot be pickled, so it cannot be sent to a worker process."""


class NarrowingError(ArgumentError, OverflowError):
    """A value does not fit the narrower dtype that a framework would use, such as int32 in JAX."""


class OutOfRangeError(FeedlineError, IndexError):
    """An index is out of range. It is an `IndexError`."""


class OutOfMemoryError(FeedlineError, MemoryError):
    """A record or a batch does not fit in memory. It is a `MemoryError`."""


class UnknownNameError(ArgumentError, KeyError):
    """There is no split, feature or label with the given name. It is also a `KeyError`."""

    # KeyError would print the message as a quoted literal.
    __str__ = Exception.__str__


class MissingDependencyError(FeedlineError, ImportError):
    """An optional package is not installed. The message gives the command that installs it."""


class StorageError(FeedlineError, OSError):
    """A file or a URL could not be read or written. It is an `OSError`."""


class NotFoundError(StorageError, FileNotFoundError):
    """A file or a dataset does not exist. It is a `FileNotFoundError`."""


class AlreadyExistsError(StorageError, FileExistsError):
    """A write would overwrite an existing file or dataset. It is a `FileExistsError`."""


class _PermissionDeniedError(StorageError, PermissionError):
    pass


class DeviceError(FeedlineError, RuntimeError):
    """An accelerator, or the runtime that runs a model, failed."""


class WorkerError(FeedlineError, RuntimeError):
    """A worker process died, or could not send its result back."""


class DataError(FeedlineError, ValueError):
    """Stored data does not match its format, its metadata or the schema. It is a `ValueError`."""


class FileChangedError(DataError, StorageError):
    """A file shrank, or was rewritten, while it was being read."""


class DamagedDataError(DataError):
    """One example is unusable, such as a truncated image. Other examples are not affected.

    A source or a transform can raise it. A `Loader` with `skip_damaged=True` then masks that row
    instead of failing.
    """


class DamagedRecordError(DataError):
    """A record is truncated or corrupt.

    Attributes:
        path: The file that holds the record.
        record: The record's number in the file, counted from 0.
        offset: The byte offset at which the record starts. For a compressed file, it is the offset
            in the decompressed stream. It is None for formats that have no byte offsets.
        problem: A description of the damage.
    """

    def __init__(self, path: str, record: int, offset: int | None, problem: str) -> None:
        where = "" if offset is None else f" at offset {offset}"
        super().__init__(f"{path}: record {record}{where}: {problem}")
        self.path = path
        self.record = record
        self.offset = offset
        self.problem = problem

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path, self.record, self.offset, self.problem), self.__dict__


class DamagedPayloadError(DamagedRecordError, DamagedDataError):
    """A record's payload is damaged, but later records are readable, so `skip_damaged=True` can skip it."""


@contextlib.contextmanager
def storage_errors(action: str, path: object) -> Iterator[None]:
    """Converts an OSError to a StorageError with the message "Cannot <action> <path>: <reason>"."""
    try:
        yield
    except FeedlineError:
        raise
    except OSError as cause:
        kind = StorageError
        if isinstance(cause, FileNotFoundError):
            kind = NotFoundError
        elif isinstance(cause, PermissionError):
            kind = _PermissionDeniedError
        error = kind(f"Cannot {action} {path}: {cause.strerror or cause}.")
        error.errno = cause.errno
        try:
            raise error from cause
        finally:
            # Or a cycle would keep the callers' frames, and their locks, until a collection.
            del error
