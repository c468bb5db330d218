"""Which positions of the global stream a process reads at each step."""

import dataclasses
from typing import Literal, TypeAlias

import numpy as np

from feedline import core
from feedline.pipeline._process import Process
from feedline.pipeline.orders._order import Int64s

Remainder: TypeAlias = Literal["keep", "drop", "pad"]


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The arithmetic of batches and epochs. Steps keep counting from one pass to the next.

    An `endless` source, such as a mixture, has no epochs and therefore no remainder.
    """

    size: int
    global_batch_size: int
    epochs: int | None
    remainder: Remainder
    process: Process
    endless: bool = False

    def __post_init__(self) -> None:
        self._check_epochs()
        count = self.process.count
        if self.global_batch_size % count:
            nearest = max(1, round(self.global_batch_size / count)) * count
            raise core.ArgumentError(
                f"global_batch_size={self.global_batch_size} cannot be split evenly over {count} "
                f"processes. Use a multiple of {count}, such as {nearest}."
            )
        if self.last_global_size % count:
            raise core.ArgumentError(
                f"Each epoch of {self.size} examples ends with a batch of {self.last_global_size}, "
                f"which cannot be split evenly over {count} processes. Use remainder='pad' to "
                "keep every example, or remainder='drop'."
            )

    def _check_epochs(self) -> None:
        if self.endless and self.epochs is not None:
            raise core.ArgumentError(
                f"A Mixture without stop= never ends, so its Loader needs epochs=None, not {self.epochs}."
            )
        if self.epochs is None and not (self.endless or self.steps_per_epoch):
            raise core.ArgumentError(
                f"epochs=None would never yield a batch: the source has {self.size} examples, "
                f"the global batch is {self.global_batch_size}, and remainder={self.remainder!r}."
            )

    @property
    def batch_size(self) -> int:
        """The rows in one process's part of a full batch."""
        return -(-self.global_batch_size // self.process.count)

    @property
    def seamless(self) -> bool:
        """Whether a batch may hold the end of one epoch and the start of the next."""
        return self.endless or (self.epochs is None and self.remainder == "keep")

    @property
    def steps_per_epoch(self) -> int:
        """The steps that an epoch takes, if the schedule is not seamless."""
        full, rest = divmod(self.size, self.global_batch_size)
        return full + (rest > 0 and self.remainder != "drop")

    @property
    def steps_per_pass(self) -> int | None:
        """The steps in one pass, or None if it never ends."""
        return None if self.epochs is None else self.epochs * self.steps_per_epoch

    @property
    def last_global_size(self) -> int:
        """The rows, padding included, in the last global batch of an epoch."""
        short = self.remainder == "keep" and not self.seamless
        return (short and self.size % self.global_batch_size) or self.global_batch_size

    def end_of_pass(self, step: int) -> int | None:
        """Returns the first step of the pass after that of `step`, or None if there is none."""
        length = self.steps_per_pass
        if length is None:
            return None
        return (step // length + 1) * length if length else step

    def stop_position(self, step: int) -> int | None:
        """Returns the position at which the pass of `step` ends, or None if it never does."""
        end = self.end_of_pass(step)
        return None if end is None else self.global_span(end).start

    def global_span(self, step: int) -> range:
        """Returns the positions of the global batch at `step`, padding left out."""
        if self.seamless:
            return range(step * self.global_batch_size, (step + 1) * self.global_batch_size)
        epoch, batch = divmod(step, self.steps_per_epoch)
        start = epoch * self.size + batch * self.global_batch_size
        return range(start, min(start + self.global_batch_size, (epoch + 1) * self.size))

    def spans(self, steps: range) -> list[range]:
        """Returns the `span` of each of these consecutive steps."""
        if len(steps) == 1:
            return [self.span(steps[0])]
        first, last, stride = self.span(steps[0]), self.span(steps[-1]), self.global_batch_size
        size = self.batch_size
        within_epoch = (
            self.seamless or steps[0] // self.steps_per_epoch == steps[-1] // self.steps_per_epoch
        )
        if not (within_epoch and len(first) == len(last) == size):
            return [self.span(step) for step in steps]
        return [range(start, start + size) for start in range(first.start, last.stop, stride)]

    def share(self, whole: range) -> int:
        """Returns the rows, padding included, that each process has of a `global_span`."""
        return self.batch_size if self.remainder == "pad" else len(whole) // self.process.count

    def span(self, step: int) -> range:
        """Returns this process's part of `global_span(step)`. Padding may leave it empty."""
        whole = self.global_span(step)
        share = self.share(whole)
        return whole[share * self.process.index : share * (self.process.index + 1)]


def positions_of(spans: list[range]) -> Int64s:
    """Returns the positions in these spans, one after the other."""
    start, stop = spans[0].start, spans[-1].stop
    if sum(map(len, spans)) == stop - start:  # They are contiguous.
        return np.arange(start, stop, dtype=np.int64)
    return np.concatenate([np.arange(span.start, span.stop, dtype=np.int64) for span in spans])
