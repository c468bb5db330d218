"""Batch types, the Source contract, and the errors that feedline raises.

A batch is a nest of dicts and tuples. Its leaves are NumPy arrays, `Ragged`, `Sparse` or `Strings`.

A source is any object with `__len__()` and `read(indices)`, as `Source` describes. To write your
own, subclass `IndexableSource`, which also lists the optional members.

Every error derives from `FeedlineError`, and from the built-in exception that a caller would
expect.
"""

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
from feedline.core._arguments import as_number as as_number
from feedline.core._damage import bisect_damage as bisect_damage
from feedline.core._errors import (
    AlreadyExistsError,
    ArgumentError,
    ArgumentTypeError,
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
from feedline.core._progress import Advance as Advance
from feedline.core._progress import progress
from feedline.core._runs import places_of, splits_of
from feedline.core._secrets import redacted, without_secrets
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
from feedline.core._source import spec_of as spec_of
from feedline.core._spec import Meaning as Meaning
from feedline.core._spec import Spec
from feedline.core._strings import Strings
from feedline.core._threads import (
    WAKE_SECONDS,
    ForkSafeLock,
    in_threads,
    parked_at_shutdown,
    usable_cpus,
)
from feedline.core._threads import Task as Task
from feedline.core._threads import ThreadPool as ThreadPool
from feedline.core.fingerprints import digest

__all__ = [
    "AlreadyExistsError",
    "ArgumentError",
    "ArgumentTypeError",
    "Array",
    "Batch",
    "DamagedDataError",
    "DamagedPayloadError",
    "DamagedRecordError",
    "DataError",
    "DeviceError",
    "FeedlineError",
    "FileChangedError",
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
    "Spec",
    "StorageError",
    "Strings",
    "UnknownNameError",
    "UnpicklableError",
    "WorkerError",
    "as_source",
]

# For feedline's other components. These are not in the reference.
__all__ += [
    "PARTIAL_SUFFIX",
    "WAKE_SECONDS",
    "Counted",
    "ForkSafeLock",
    "SparseRows",
    "as_dtype",
    "as_indices",
    "as_integer",
    "atomic_write",
    "check_choice",
    "check_keywords",
    "did_you_mean",
    "digest",
    "in_threads",
    "lengths_by_reading",
    "object_array",
    "parked_at_shutdown",
    "partial_name",
    "places_of",
    "progress",
    "redacted",
    "require",
    "splits_of",
    "storage_errors",
    "unwrapped",
    "usable_cpus",
    "without_secrets",
]


def __getattr__(name: str) -> Any:
    """Keeps three names of `storage` importable from here, lazily because `storage` imports `core`."""
    if name in ("PARTIAL_SUFFIX", "atomic_write", "partial_name"):
        return getattr(importlib.import_module("feedline.storage"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
