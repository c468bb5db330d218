"""The Loader."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from feedline import core
from feedline.pipeline import _state
from feedline.pipeline._process import Process, started_engine
from feedline.pipeline._transform import Transform
from feedline.pipeline.execution._iterator import Cursor, LoaderIterator
from feedline.pipeline.execution._steps import Steps
from feedline.pipeline.orders._buckets import BucketOrder, check_buckets
from feedline.pipeline.orders._order import FullShuffle, Order, PlainOrder, Purpose
from feedline.pipeline.orders._schedule import Remainder, Schedule
from feedline.pipeline.orders._window import WindowOrder, WindowShuffle
from feedline.pipeline.sources._mixture import MixedOrder
from feedline.pipeline.sources._wrappers import check_source

# More threads than this only queue for the GIL, and each holds batches in memory.
_MOST_DEFAULT_THREADS = 16


class Loader:
    """Batches of a source, made ahead on threads, and resumable at any step.

    The global batch at a step is a pure function of the source's size, the options and the step.
    It depends neither on the threads nor on the number of processes.

    Args:
        source: What to read.
        batch_size: The rows for each process. Give this or `global_batch_size`.
        global_batch_size: The rows for all processes together.
        shuffle: True makes each epoch a fresh permutation of the whole source. A `WindowShuffle`
            keeps to a few shards at a time.
        seed: Decides the shuffle and the transform's seeds. It must be the same on all processes.
        epochs: The epochs in one pass. None repeats for ever, with full batches.
        remainder: What becomes of each epoch's last, short batch. "keep" yields it, or fills it
            from the next epoch if `epochs` is None. "drop" leaves it out. "pad" fills it with zero
            rows, and adds a boolean `_mask` to every batch.
        transform: `transform(batch, info)` returns a batch of as many rows. It runs on the
            worker threads, before padding.
        process: The slice of each global batch to take. It is required once the program has
            started `torch.distributed` or `jax.distributed`.
        threads: The number of workers: one for each processor if None, and with 0 all work is
            done in `next()`.
        prefetch: The most batches to make ahead. If None, two for each worker, or about 4 ms of
            work for each if that is more.
        skip_damaged: Whether a record with a damaged payload becomes a zero row, with `_mask`
            false, and not an error.
        length_buckets: Rising lengths. Each batch then holds examples that are at most one of these
            long and longer than the one before. The source must have `lengths`.

    Attributes:
        skipped: The damaged records in the batches that were handed out so far.
    """

    def __init__(
        self,
        source: core.Source,
        batch_size: int | None = None,
        *,
        global_batch_size: int | None = None,
        shuffle: bool | WindowShuffle = False,
        seed: int = 0,
        epochs: int | None = 1,
        remainder: Remainder = "keep",
        transform: Transform | None = None,
        process: Process | None = None,
        threads: int | None = None,
        prefetch: int | None = None,
        skip_damaged: bool = False,
        length_buckets: Sequence[int] | None = None,
    ) -> None:
        check_source(source)
        if not isinstance(shuffle, WindowShuffle):
            if not isinstance(shuffle, bool | np.bool_):
                raise core.ArgumentTypeError(
                    f"shuffle must be True, False or a WindowShuffle, not {shuffle!r}."
                )
            shuffle = bool(shuffle)
        if transform is not None and not callable(transform):
            raise core.ArgumentTypeError(f"transform must be a function, not {transform!r}.")
        process = _chosen(process)
        seed = core.as_integer("seed", seed, 0, 2**64 - 1)
        schedule = Schedule(
            size=len(source),
            global_batch_size=_global_size(batch_size, global_batch_size, process),
            epochs=None if epochs is None else core.as_integer("epochs", epochs, 1),
            remainder=remainder,
            process=process,
            endless=hasattr(source, "mixture"),
        )
        order = _order_of(source, shuffle, Purpose.ORDER.key(seed), schedule)
        self._buckets = None if length_buckets is None else check_buckets(length_buckets)
        if self._buckets:
            if isinstance(shuffle, WindowShuffle):
                raise core.ArgumentError("length_buckets draw on all shards. Use shuffle=True.")
            key = Purpose.BUCKETS.key(seed) if shuffle else None
            order = BucketOrder(order, source, self._buckets, schedule, key)
        self._steps = Steps(source, schedule, order, seed, transform, skip_damaged)
        self._shuffle = shuffle
        self._threads = None if threads is None else core.as_integer("threads", threads, 0)
        self._prefetch = None if prefetch is None else core.as_integer("prefetch", prefetch, 1)
        self._identity: dict[str, Any] | None = None
        self._cursor = Cursor(0)
        self.skipped = 0

    @property
    def source(self) -> core.Source:
        """What is read."""
        return self._steps.source

    @property
    def batch_size(self) -> int:
        """The rows in this process's part of a full batch."""
        return self._steps.schedule.batch_size

    @property
    def global_batch_size(self) -> int:
        """The rows in a full batch, over all processes."""
        return self._steps.schedule.global_batch_size

    @property
    def process(self) -> Process:
        """The slice of each global batch that this loader takes."""
        return self._steps.schedule.process

    @property
    def last_batch_size(self) -> int:
        """The rows, padding included, in this process's part of an epoch's last batch."""
        return self._steps.schedule.last_global_size // self.process.count

    @property
    def epochs(self) -> int | None:
        """The epochs in one pass, or None if it never ends."""
        return self._steps.schedule.epochs

    @property
    def threads(self) -> int:
        """The number of workers."""
        if self._threads is None:
            return min(core.usable_cpus(), _MOST_DEFAULT_THREADS)
        return self._threads

    @property
    def rowwise(self) -> bool:
        """Whether no row depends on its batch, so that a dense leaf has one shape in all rows."""
        return self._steps.transform is None and bool(getattr(self.source, "rowwise", False))

    @property
    def step(self) -> int:
        """The step after the last one that was handed out, counted across passes."""
        return self._cursor.step

    def __len__(self) -> int:
        steps = self._steps.schedule.steps_per_pass
        if steps is None:
            raise core.ArgumentTypeError("A Loader with epochs=None never ends, and has no len().")
        return steps

    def __bool__(self) -> bool:
        return self._steps.schedule.steps_per_pass != 0

    def __iter__(self) -> LoaderIterator:
        """Starts the current pass, or goes on from the step that was last sought or loaded."""
        self._cursor.step = self._cursor.start
        return LoaderIterator(self, self._cursor.start)

    def batch_at(self, step: int) -> core.Batch:
        """Returns the batch at `step`, without moving. Step `len(self)` starts the second pass."""
        step = self._checked(step)
        if not self:
            raise core.OutOfRangeError(f"There is no step {step}: this loader has no batches.")
        return next(self._steps.make(range(step, step + 1)))[0]

    def seek(self, step: int) -> None:
        """Makes the next `iter()` go on from `step` to the end of its pass."""
        self._cursor = Cursor(self._checked(step))

    def state_dict(self, step: int | None = None) -> dict[str, Any]:
        """Returns a small, JSON-safe state from which `step`, or else the next step, follows."""
        return _state.encode(self.step if step is None else self._checked(step), self._stream())

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Seeks to a state of the same data and options, from any number of processes."""
        self.seek(_state.decode(state, self._stream()))

    def __repr__(self) -> str:
        schedule = self._steps.schedule
        return (
            f"Loader({self.source!r}, global_batch_size={schedule.global_batch_size}, "
            f"shuffle={self._shuffle!r}, seed={self._steps.seed}, epochs={schedule.epochs}, "
            f"remainder={schedule.remainder!r}, process={schedule.process})"
        )

    def _checked(self, step: int) -> int:
        # Positions in the stream must fit in int64.
        return core.as_integer("step", step, 0, 2**61 // self.global_batch_size)

    def _stream(self) -> dict[str, Any]:
        """Returns all that decides the global batches."""
        if self._identity is None:
            schedule = self._steps.schedule
            self._identity = {
                "examples": schedule.size,
                "fingerprint": getattr(self.source, "fingerprint", None),
                "global_batch_size": schedule.global_batch_size,
                "shuffle": self._shuffle,
                # As text, because JSON readers and checkpoint formats mangle 64-bit integers.
                "seed": str(self._steps.seed),
                "epochs": schedule.epochs,
                "remainder": schedule.remainder,
                "length_buckets": self._buckets and ",".join(map(str, self._buckets)),
            }
            if isinstance(self._shuffle, WindowShuffle):
                self._identity["shuffle"] = self._shuffle.describe(self.source)
        return self._identity


def _order_of(
    source: core.Source, shuffle: bool | WindowShuffle, key: int, schedule: Schedule | None
) -> Order:
    """Returns the order of a source. A part of a mixture has no schedule of its own."""
    if (mixture := getattr(source, "mixture", None)) is not None:
        return MixedOrder(mixture, key, lambda part, key: _order_of(part, shuffle, key, None))
    if isinstance(shuffle, WindowShuffle):
        return WindowOrder(shuffle, source, key, schedule)
    if shuffle:
        return FullShuffle(len(source), key)
    return PlainOrder(len(source), getattr(source, "shard_sizes", ()))


def _chosen(process: Process | None) -> Process:
    if process is None:
        if engine := started_engine():
            raise core.ArgumentError(
                f"This program has started {engine}, so the Loader must be told its share: "
                "process=Process.current() for this process's slice of every batch, or "
                "process=Process(0, 1) for all of it."
            )
        return Process(0, 1)
    if not isinstance(process, Process):
        raise core.ArgumentTypeError(f"process must be a Process(index, count), not {process!r}.")
    return process


def _global_size(batch_size: int | None, global_batch_size: int | None, process: Process) -> int:
    if (batch_size is None) == (global_batch_size is None):
        raise core.ArgumentError(
            "Give either batch_size, for each process, or global_batch_size, for all of them. "
            f"They are {batch_size} and {global_batch_size}."
        )
    if batch_size is None:
        return core.as_integer("global_batch_size", global_batch_size, 1)
    return core.as_integer("batch_size", batch_size, 1) * process.count
