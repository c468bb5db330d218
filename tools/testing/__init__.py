"""Helpers for the tests of several folders. These need only `core`; the other modules here need more."""

from feedline.tools.testing._batches import Numbers, assert_same, ids_of
from feedline.tools.testing._network import keep_to_loopback
from feedline.tools.testing._processes import command, instruction_sets, processes, python

COMPONENTS = [
    "adapters",
    "cli",
    "core",
    "dataset",
    "edgetpu_bench",
    "formats",
    "hashing",
    "images",
    "measure",
    "pipeline",
    "preprocessing",
    "records",
    "storage",
    "tfds_source",
    "wavenet_input",
]

__all__ = [
    "COMPONENTS",
    "Numbers",
    "assert_same",
    "command",
    "ids_of",
    "instruction_sets",
    "keep_to_loopback",
    "processes",
    "python",
]
