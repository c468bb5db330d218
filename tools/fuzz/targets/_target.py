"""What the targets share."""

import abc
import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from feedline import core, records

EXAMPLES = [
    records.encode_example({"flux": [0.5, 2.0], "mask": [1, 0], "id": 7, "text": b"abc"}),
    records.encode_example(
        {"flux": np.arange(40.0), "mask": np.arange(-20, 20) * 2**40, "id": 0, "text": [b"", b"x"]}
    ),
    records.encode_sequence_example({"id": 1}, {"steps": [[1, 2], [3]], "names": [b"a", b"b"]}),
]


def allow_errors() -> contextlib.AbstractContextManager[None]:
    """Ignores feedline's own errors, which are a correct response to bad input."""
    return contextlib.suppress(core.FeedlineError)


class Target(abc.ABC):
    """One parser to fuzz. `folder` is for any files that it needs."""

    # The inputs of a short run. A target that is slow on each has fewer, to take about ten seconds.
    short_run = 3000

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @abc.abstractmethod
    def seeds(self) -> Iterator[bytes]:
        """Yields valid inputs."""

    @abc.abstractmethod
    def check(self, data: bytes) -> None:
        """Parses `data`, and raises if that reveals a bug."""
