"""Batch types, the Source contract, and the errors that feedline raises.

A batch is a nest of dicts and tuples. Its leaves are NumPy arrays, `Ragged`, `Sparse` or `Strings`.

A source is any object with `__len__()` and `read(indices)`, as `Source` describes. To write your
own, subclass `IndexableSource`, which also lists the optional members.

Every error derives from `FeedlineError`, and from the built-in exception that a caller would
expect.
"""

from feedline.core._arguments import as_dtype as as_dtype
from feedline.core._arguments import as_indices as as_indices
from feedline.core._arguments import as_integer as as_integer
from feedline.core._arguments import as_number as as_number
from feedline.core._arguments import check_choice as check_choice
from feedline.core._arguments import check_keywords as check_keywords
from feedline.core._arguments import did_you_mean as did_you_mean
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
)
from feedline.core._errors import storage_errors as storage_errors
from feedline.core._extras import require as require
from feedline.core._host import free_memory as free_memory
from feedline.core._host import ranks_on_host as ranks_on_host
from feedline.core._host import usable_cpus as usable_cpus
from feedline.core._leaves import (
    Array,
    Ragged,
    Sparse,
)
from feedline.core._leaves import SparseRows as SparseRows
from feedline.core._leaves import object_array as object_array
from feedline.core._progress import Advance as Advance
from feedline.core._progress import progress as progress
from feedline.core._runs import places_of as places_of
from feedline.core._runs import splits_of as splits_of
from feedline.core._secrets import redacted as redacted
from feedline.core._secrets import without_secrets as without_secrets
from feedline.core._source import (
    Batch,
    IndexableSource,
    Indices,
    Source,
    as_source,
)
from feedline.core._source import Counted as Counted
from feedline.core._source import declares_spec as declares_spec
from feedline.core._source import lengths_by_reading as lengths_by_reading
from feedline.core._source import rows_at_once as rows_at_once
from feedline.core._source import rows_per_read as rows_per_read
from feedline.core._source import spec_of as spec_of
from feedline.core._source import unwrapped as unwrapped
from feedline.core._spec import Meaning as Meaning
from feedline.core._spec import Spec
from feedline.core._strings import Strings
from feedline.core._threads import WAKE_SECONDS as WAKE_SECONDS
from feedline.core._threads import ForkSafeLock as ForkSafeLock
from feedline.core._threads import Task as Task
from feedline.core._threads import ThreadPool as ThreadPool
from feedline.core._threads import in_threads as in_threads
from feedline.core.fingerprints import digest as digest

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
