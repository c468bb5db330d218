"""From a source to batches: order, sharding, prefetch and resume."""

from feedline.core import Source
from feedline.pipeline._buckets import check_buckets
from feedline.pipeline._iterator import LoaderIterator
from feedline.pipeline._loader import Loader
from feedline.pipeline._mixture import Mixture
from feedline.pipeline._process import Process
from feedline.pipeline._schedule import Remainder
from feedline.pipeline._steps import MASK
from feedline.pipeline._transform import BatchInfo, per_example
from feedline.pipeline._window import WindowShuffle
from feedline.pipeline._wrappers import Map, Subset

__all__ = [
    "MASK",
    "BatchInfo",
    "Loader",
    "LoaderIterator",
    "Map",
    "Mixture",
    "Process",
    "Remainder",
    "Source",
    "Subset",
    "WindowShuffle",
    "check_buckets",
    "per_example",
]
