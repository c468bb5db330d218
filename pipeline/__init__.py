"""Turns a source into batches: shuffled, split across processes, prefetched and resumable.

`Loader` is the entry point. `Map`, `Subset` and `Mixture` build new sources from existing ones. `Filter`,
`Packed`, `materialize` and `statistics` scan a source once before training, and cache the result.
"""

from feedline.core import Source
from feedline.pipeline import draws
from feedline.pipeline._loader import LONGEST_PEEK, Loader
from feedline.pipeline._process import Process, check_current
from feedline.pipeline._state import state_as_array
from feedline.pipeline._transform import BatchInfo, per_example
from feedline.pipeline.columns._columns import Materialized
from feedline.pipeline.columns._flat import take_rows
from feedline.pipeline.execution._in_workers import in_workers
from feedline.pipeline.execution._iterator import LoaderIterator
from feedline.pipeline.execution._stats import LoaderStats
from feedline.pipeline.execution._steps import MASK
from feedline.pipeline.orders._buckets import check_buckets
from feedline.pipeline.orders._schedule import Remainder
from feedline.pipeline.orders._window import WindowShuffle
from feedline.pipeline.scans._result_store import despite_cache_deletion
from feedline.pipeline.scans._scan import ScanOptions, scan, warn_of_skipped
from feedline.pipeline.scans._statistics import Statistics, statistics
from feedline.pipeline.sources._concat import Concat
from feedline.pipeline.sources._filter import Filter
from feedline.pipeline.sources._map import Map
from feedline.pipeline.sources._materialize import materialize
from feedline.pipeline.sources._mixture import Mixture
from feedline.pipeline.sources._packed import Packed
from feedline.pipeline.sources._subset import Subset
from feedline.pipeline.sources._wrapper import Route, Wrapper, versioned
from feedline.pipeline.sources._zip import Zip

__all__ = [
    "MASK",
    "BatchInfo",
    "Concat",
    "Filter",
    "Loader",
    "LoaderIterator",
    "LoaderStats",
    "Map",
    "Materialized",
    "Mixture",
    "Packed",
    "Process",
    "Route",
    "ScanOptions",
    "Statistics",
    "Subset",
    "WindowShuffle",
    "Wrapper",
    "Zip",
    "in_workers",
    "materialize",
    "per_example",
    "scan",
    "state_as_array",
    "statistics",
    "versioned",
]

# For feedline's other components. These are not in the reference.
__all__ += [
    "LONGEST_PEEK",
    "Remainder",
    "Source",
    "check_buckets",
    "check_current",
    "despite_cache_deletion",
    "draws",
    "take_rows",
    "warn_of_skipped",
]
