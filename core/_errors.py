"""Every error that feedline raises."""

import contextlib
from collections.abc import Iterator
from typing import Any


class FeedlineError(Exception):
    """The base of feedline's errors. Each also derives from the built-in that fits it."""


class ArgumentError(FeedlineError, ValueError):
    """An argument or a setting has a value that cannot be used."""


class ArgumentTypeError(FeedlineError, TypeError):
    """An argument is of a type that cannot be used."""


class BadArgumentError(ArgumentTypeError, ArgumentError):
    """An argument is wrong in a way that callers know as a TypeError or as a ValueError."""


class UnpicklableError(ArgumentTypeError):
    """A source or a transform cannot be sent to a worker process."""


class NarrowingError(ArgumentError, OverflowError):
    """A value does not fit the dtype that a framework would give it."""


class OutOfRangeError(FeedlineError, IndexError):
    """An index lies outside what it indexes."""


class OutOfMemoryError(FeedlineError, MemoryError):
    """A record or a batch does not fit in memory."""


class UnknownNameError(ArgumentError, KeyError):
    """There is no split, feature or label of that name."""

    # KeyError would print the message as a quoted literal.
    __str__ = Exception.__str__


class MissingDependencyError(FeedlineError, ImportError):
    """An optional package is not installed."""


class StorageError(FeedlineError, OSError):
    """The system could not read or write a file."""


class NotFoundError(StorageError, FileNotFoundError):
    """A file or a dataset is not there."""


class AlreadyExistsError(StorageError, FileExistsError):
    """Something would be overwritten."""


class _PermissionDeniedError(StorageError, PermissionError):
    pass


class DeviceError(FeedlineError, RuntimeError):
    """An accelerator, or the runtime that runs a model, failed."""


class WorkerError(FeedlineError, RuntimeError):
    """A worker process died, or could not send back what it had made."""


class DataError(FeedlineError, ValueError):
    """Stored data is not what its format, its metadata or the schema says."""


class FileChangedError(DataError, StorageError):
    """A file shrank, or was rewritten, while it was being read."""


class DamagedDataError(DataError):
    """One example cannot be used, such as a cut image. The others are not affected.

    A Loader with `skip_damaged=True` masks that row, whether a source or a transform raised this.
    """


class DamagedRecordError(DataError):
    """A record is cut or corrupt.

    Attributes:
        path: The file.
        record: The record's number in the file, from 0.
        offset: The byte at which the record starts, in the unpacked stream if the file is
            compressed. None if the format does not address records by byte.
        problem: What is wrong with it.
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
    """Only this record's content is lost, so a reader can skip it and go on."""


@contextlib.contextmanager
def storage_errors(action: str, path: object) -> Iterator[None]:
    """Turns the system's errors into feedline's, as "Cannot <action> <path>: <reason>"."""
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
        raise error from cause
