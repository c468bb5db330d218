"""Errors, batch types, and the few pieces that every component shares."""

import importlib
from typing import Any

from feedline.core._arguments import (
    as_dtype,
    as_indices,
    as_integer,
    check_choice,
    check_keywords,
    did_you_mean,
)
from feedline.core._errors import (
    AlreadyExistsError,
    ArgumentError,
    ArgumentTypeError,
    BadArgumentError,
    DamagedDataError,
    DamagedPayloadError,
    DamagedRecordError,
    DataError,
    DeviceError,
    FeedlineError,
    FileChangedError,
    MissingDependencyError,
    NarrowingError,
    NotFoundError,
    OutOfMemoryError,
    OutOfRangeError,
    StorageError,
    UnknownNameError,
    UnpicklableError,
    WorkerError,
    storage_errors,
)
from feedline.core._extras import require
from feedline.core._leaves import Array, Ragged, Sparse, SparseRows, object_array
from feedline.core._progress import progress
from feedline.core._source import (
    Batch,
    Counted,
    IndexableSource,
    Indices,
    Source,
    as_source,
    lengths_by_reading,
    unwrapped,
)
from feedline.core._strings import Strings
from feedline.core._threads import ForkSafeLock, in_threads, usable_cpus
from feedline.core.fingerprints import digest

__all__ = [
    "PARTIAL_SUFFIX",
    "AlreadyExistsError",
    "ArgumentError",
    "ArgumentTypeError",
    "Array",
    "BadArgumentError",
    "Batch",
    "Counted",
    "DamagedDataError",
    "DamagedPayloadError",
    "DamagedRecordError",
    "DataError",
    "DeviceError",
    "FeedlineError",
    "FileChangedError",
    "ForkSafeLock",
    "IndexableSource",
    "Indices",
    "MissingDependencyError",
    "NarrowingError",
    "NotFoundError",
    "OutOfMemoryError",
    "OutOfRangeError",
    "Ragged",
    "Source",
    "Sparse",
    "SparseRows",
    "StorageError",
    "Strings",
    "UnknownNameError",
    "UnpicklableError",
    "WorkerError",
    "as_dtype",
    "as_indices",
    "as_integer",
    "as_source",
    "atomic_write",
    "check_choice",
    "check_keywords",
    "did_you_mean",
    "digest",
    "in_threads",
    "lengths_by_reading",
    "object_array",
    "partial_name",
    "progress",
    "require",
    "storage_errors",
    "unwrapped",
    "usable_cpus",
]


def __getattr__(name: str) -> Any:
    """Finds the names that were first released here. `storage` imports this package, so it is lazy."""
    if name in ("PARTIAL_SUFFIX", "atomic_write", "partial_name"):
        return getattr(importlib.import_module("feedline.storage"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
