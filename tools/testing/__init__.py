"""What the tests of several folders share. It is not part of the wheel."""

from feedline.tools.testing._batches import Numbers, assert_same, ids_of
from feedline.tools.testing._files import (
    flip_byte,
    write_examples,
    write_light_curves,
    write_records,
)
from feedline.tools.testing._network import keep_to_loopback
from feedline.tools.testing._processes import command, processes, python

__all__ = [
    "Numbers",
    "assert_same",
    "command",
    "flip_byte",
    "ids_of",
    "keep_to_loopback",
    "processes",
    "python",
    "write_examples",
    "write_light_curves",
    "write_records",
]
