"""Turns a source into batches: shuffled, split across processes, prefetched and resumable.

`Loader` is the entry point. `Map`, `Subset`, `Concat`, `Zip` and `Mixture` build new sources from existing
ones. `Filter`, `Packed`, `materialize` and `statistics` scan a source once, and cache the result.
"""

from feedline.core.padding import MASK
from feedline.pipeline import draws as draws
from feedline.pipeline._batch_info import BatchInfo
from feedline.pipeline._code import is_feedlines as is_feedlines
from feedline.pipeline._code import overlapping_view as overlapping_view
from feedline.pipeline._loader import LONGEST_PEEK as LONGEST_PEEK
from feedline.pipeline._loader import Loader
from feedline.pipeline._process import Process
from feedline.pipeline._process import check_current as check_current
from feedline.pipeline._state import state_as_array
from feedline.pipeline._transform import (
    TransformLike,
    per_example,
)
from feedline.pipeline._transform import as_transform as as_transform
from feedline.pipeline._transform import strings_consumed as strings_consumed
from feedline.pipeline._transform import takes_info as takes_info
from feedline.pipeline.columns._columns import Materialized
from feedline.pipeline.columns._columns import avoid_string_objects as avoid_string_objects
from feedline.pipeline.columns._flat import take_rows as take_rows
from feedline.pipeline.columns._folder import MANIFEST as MANIFEST
from feedline.pipeline.columns._folder import map_file as map_file
from feedline.pipeline.columns._strings import take_strings as take_strings
from feedline.pipeline.execution._in_workers import in_workers
from feedline.pipeline.execution._iterator import LoaderIterator
from feedline.pipeline.execution._stats import LoaderStats
from feedline.pipeline.frames import handles as handles
from feedline.pipeline.frames._frames import Frames as Frames
from feedline.pipeline.frames._reader import STEPS as STEPS
from feedline.pipeline.frames._reader import EpisodeReader as EpisodeReader
from feedline.pipeline.frames._step_table import StepTable as StepTable
from feedline.pipeline.orders._buckets import check_buckets as check_buckets
from feedline.pipeline.orders._order import Order
from feedline.pipeline.orders._repeated import RepeatedAugmentation
from feedline.pipeline.orders._schedule import Remainder as Remainder
from feedline.pipeline.orders._weighted import Balanced, Weighted
from feedline.pipeline.orders._window import WindowShuffle
from feedline.pipeline.scans._engines import ScanOptions
from feedline.pipeline.scans._in_order import Engine as Engine
from feedline.pipeline.scans._in_order import map_in_order as map_in_order
from feedline.pipeline.scans._scan import scan
from feedline.pipeline.scans._scan import warn_of_skipped as warn_of_skipped
from feedline.pipeline.scans._statistics import Statistics, statistics
from feedline.pipeline.sources._concat import Concat
from feedline.pipeline.sources._filter import Filter
from feedline.pipeline.sources._map import Map
from feedline.pipeline.sources._materialize import materialize
from feedline.pipeline.sources._mixture import Mixture
from feedline.pipeline.sources._mixture import all_declare_specs as all_declare_specs
from feedline.pipeline.sources._mixture import is_endless as is_endless
from feedline.pipeline.sources._packed import Packed
from feedline.pipeline.sources._subset import Subset
from feedline.pipeline.sources._wrapper import Route, Wrapper, versioned
from feedline.pipeline.sources._zip import Zip

__all__ = [
    "MASK",
    "Balanced",
    "BatchInfo",
    "Concat",
    "Filter",
    "Loader",
    "LoaderIterator",
    "LoaderStats",
    "Map",
    "Materialized",
    "Mixture",
    "Order",
    "Packed",
    "Process",
    "RepeatedAugmentation",
    "Route",
    "ScanOptions",
    "Statistics",
    "Subset",
    "TransformLike",
    "Weighted",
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
