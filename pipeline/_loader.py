"""The Loader."""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from feedline import core
from feedline.pipeline import _state
from feedline.pipeline._code import is_feedlines
from feedline.pipeline._process import Process, check_current, started_engine
from feedline.pipeline._transform import Transform, TransformLike, as_transform
from feedline.pipeline.execution._iterator import Cursor, History, LoaderIterator
from feedline.pipeline.execution._sizing import thread_count
from feedline.pipeline.execution._stats import LoaderStats
from feedline.pipeline.execution._steps import Steps
from feedline.pipeline.orders._buckets import BucketOrder, check_buckets
from feedline.pipeline.orders._order import (
    CheckedOrder,
    FullShuffle,
    Lanes,
    Order,
    PlainOrder,
    Purpose,
)
from feedline.pipeline.orders._schedule import Remainder, Schedule
from feedline.pipeline.orders._window import WindowOrder, WindowShuffle

LONGEST_PEEK = 3
"""A loop that stops within this many batches only inspected the data, as Keras does before it trains."""


class Loader:
    """Iterates over batches of a source. It prefetches them in the background, and can resume at any step.

    The global batch at a step depends only on the source, the options and the step. It does not depend on
    the number of threads, workers or processes.

    Each `for` loop over a Loader is one pass of `epochs` epochs, and `len(loader)` is the number of steps
    in a pass. After a complete pass, the next loop continues with the following epochs. After an
    incomplete one, it starts again from the same step. But a shuffled Loader repeats more than three
    batches only once. If that loop stops early too, the next takes the next pass, or with `epochs=None`
    the next step.

    Args:
        source: The source to read.
        batch_size: The number of rows in each process's batch. Pass either this or `global_batch_size`.
        global_batch_size: The number of rows in a batch, over all processes together.
        shuffle: True gives each epoch a new permutation of the whole source. Any `Order` can be
            given instead, such as a `WindowShuffle`, which reads only a few shards at a time.
        seed: Determines the shuffle and the transform's seeds. It must be the same on all processes.
        epochs: The number of epochs in one pass. None repeats forever, with full batches.
        remainder: What to do with an epoch's last batch if it is incomplete. `"keep"` yields it, or
            fills it from the next epoch if `epochs` is None. `"drop"` leaves it out. `"pad"` fills it
            with rows of zeros, and adds a boolean `_mask` to every batch.
        transform: A string of preprocessing steps, a step, a function of `(batch)` or `(batch, info)`,
            or a list of these. `info` is a `BatchInfo`. It must keep the number of rows, and runs on the
            threads or in the workers, before padding.
        process: Which slice of each global batch to take. It is required once the program has started
            `torch.distributed`, or JAX on several hosts.
        threads: The number of threads that make batches. By default it follows what helps, up to
            this process's share of the processors. With 0, all the work is done inside `next()`.
        workers: The number of worker processes that make the batches, for code that holds the GIL.
            They get a pickled copy of the source and the transform for each pass. Each has `threads`
            threads: by default one, or its share of the processors if it runs only feedline's code.
        prefetch: The maximum number of batches to make ahead. The default is two for each thread, or
            about 4 ms of work for each thread if that is more.
        prefetch_bytes: The maximum memory for those batches, counting both the data that is read and
            the finished batch. One batch is always made, whatever its size. The default is 256 MiB for
            each processor, and at least 1 GiB, but at most a quarter of this process's free memory.
        skip_damaged: If true, a row for which the source or the transform raises `DamagedDataError`
            becomes a row of zeros whose `_mask` is false. Otherwise the error is raised.
        length_buckets: Increasing lengths that group the examples, so that each batch holds examples
            of similar length. Each is the maximum length of a bucket, and longer examples form one
            more bucket. The source must have `lengths` or a `Ragged` leaf.

    Attributes:
        length_buckets: The maximum length of each bucket, or None.
        skipped: The number of damaged rows in the batches that have been delivered so far.
    """

    def __init__(
        self,
        source: core.Source,
        batch_size: int | None = None,
        *,
        global_batch_size: int | None = None,
        shuffle: bool | Order = False,
        seed: int = 0,
        epochs: int | None = 1,
        remainder: Remainder = "keep",
        transform: TransformLike | None = None,
        process: Process | None = None,
        threads: int | None = None,
        workers: int = 0,
        prefetch: int | None = None,
        prefetch_bytes: int | None = None,
        skip_damaged: bool = False,
        length_buckets: Sequence[int] | None = None,
    ) -> None:
        self._source, whole = source, core.as_source(source)
        if not isinstance(shuffle, Order):
            if not isinstance(shuffle, bool | np.bool_):
                raise core.ArgumentTypeError(
                    f"shuffle must be True, False or an Order such as WindowShuffle(), not {shuffle!r}."
                )
            shuffle = bool(shuffle)
        transform = None if transform is None else as_transform(transform)
        process = _chosen(process)
        seed = core.as_integer("seed", seed, 0, 2**64 - 1)
        schedule = Schedule(
            size=len(source),
            global_batch_size=_global_size(batch_size, global_batch_size, process),
            epochs=None if epochs is None else core.as_integer("epochs", epochs, 1),
            remainder=remainder,
            process=process,
            endless=whole.own_order is not None,
        )
        order = _order_of(whole, shuffle, Purpose.ORDER.key(seed), schedule)
        self.length_buckets = None if length_buckets is None else check_buckets(length_buckets)
        if self.length_buckets:
            if isinstance(shuffle, WindowShuffle):
                raise core.ArgumentError(
                    "length_buckets cannot be combined with a WindowShuffle, because a bucket takes "
                    "examples from all shards. Use shuffle=True."
                )
            key = Purpose.BUCKETS.key(seed) if shuffle else None
            order = BucketOrder(order, whole, self.length_buckets, schedule, key)
        self._steps = Steps(whole, schedule, order, seed, transform, skip_damaged)
        self._shuffle = shuffle
        self._threads = None if threads is None else thread_count(threads)
        self._workers = core.as_integer("workers", workers, 0)
        prefetch = None if prefetch is None else core.as_integer("prefetch", prefetch, 1)
        if prefetch_bytes is not None:
            prefetch_bytes = core.as_integer("prefetch_bytes", prefetch_bytes, 1)
        self._limits = prefetch, prefetch_bytes
        self._cursor, self._history = Cursor(0), History()
        self._epoch: int | None = None
        self._warned = self._divided_later = False
        self.skipped = 0

    @property
    def source(self) -> core.Source:
        """The source that the Loader reads."""
        return self._source

    @property
    def transform(self) -> Transform | None:
        """The function that is applied to each batch, or None."""
        return self._steps.transform

    @property
    def shuffle(self) -> bool | Order:
        """How the source is shuffled."""
        return self._shuffle

    @property
    def batch_size(self) -> int:
        """The number of rows in this process's slice of a full batch."""
        return self._steps.schedule.batch_size

    @property
    def global_batch_size(self) -> int:
        """The number of rows in a full batch, over all processes."""
        return self._steps.schedule.global_batch_size

    @property
    def process(self) -> Process:
        """The slice of each global batch that this loader takes."""
        return self._steps.schedule.process

    @property
    def last_batch_size(self) -> int:
        """The number of rows, including padding, in this process's slice of an epoch's last batch."""
        return self._steps.schedule.last_global_size // self.process.count

    @property
    def padding(self) -> int:
        """The number of rows that pad an epoch's last batch, over all processes."""
        schedule = self._steps.schedule
        padded = schedule.remainder == "pad" and not schedule.seamless
        return -schedule.size % schedule.global_batch_size if padded else 0

    @property
    def epochs(self) -> int | None:
        """The number of epochs in one pass, or None if the pass never ends."""
        return self._steps.schedule.epochs

    @property
    def threads(self) -> int:
        """The number of threads with which the next pass starts, when there are no workers."""
        return self._history.threads or thread_count(self._threads)

    @property
    def workers(self) -> int:
        """The number of worker processes."""
        return self._workers

    @property
    def rowwise(self) -> bool:
        """Whether each row is independent of its batch, so that a dense leaf's rows all have one shape."""
        return self._steps.transform is None and self._steps.joinable

    @property
    def step(self) -> int:
        """The step after the last batch that was delivered. It keeps counting from one pass to the next."""
        return self._cursor.step

    def __len__(self) -> int:
        steps = self._steps.schedule.steps_per_pass
        if steps is None:
            raise core.ArgumentTypeError(
                "A Loader with epochs=None never ends, so it has no len()."
            )
        return steps

    def __bool__(self) -> bool:
        return self._steps.schedule.steps_per_pass != 0

    def __iter__(self) -> LoaderIterator:
        """Starts the current pass, or continues from the step set by `seek` or `load_state_dict`."""
        return self.iterate()

    def iterate(
        self, workers: int | None = None, before_step: Callable[[int], object] | None = None
    ) -> LoaderIterator:
        """Returns an iterator as `iter(loader)` does, with other settings for the workers of this pass.

        Args:
            workers: The number of worker processes. The default is the Loader's.
            before_step: A function that a worker calls with each step before it makes that batch, for
                example to seed a library's global random generator.
        """
        workers = None if workers is None else core.as_integer("workers", workers, 0)
        self._check_process()
        cursor = self._cursor
        unfinished = cursor.step - cursor.start
        if self._shuffle and unfinished > LONGEST_PEEK:
            # One long look at the data must not cost a pass, but epochs that are cut short must differ.
            if cursor.restarted:
                cursor.start = self._steps.schedule.end_of_pass(cursor.start) or cursor.step
            elif not self._warned:
                self._warned = True
                warnings.warn(
                    f"The previous loop over this shuffled Loader stopped after {unfinished} batches, "
                    "so this loop repeats the same batches. For a new shuffle, call set_epoch(epoch) "
                    "before each epoch. To continue where the loop stopped, call seek(loader.step).",
                    stacklevel=3,
                )
            cursor.restarted = True
        cursor.step = cursor.start
        return LoaderIterator(self, cursor.start, workers, before_step)

    def batch_at(self, step: int) -> core.Batch:
        """Returns this process's batch at `step`, without changing the Loader's position.

        Steps keep counting across passes, so step `len(loader)` is the first batch of the second pass.
        """
        step = self._checked(step)
        self._check_process()
        if not self:
            raise core.OutOfRangeError(f"There is no step {step}: this loader has no batches.")
        return self._steps.batch_at(step)

    def stats(self) -> LoaderStats:
        """Returns the time spent so far on reading, transforming and waiting. Print it to see a table."""
        return self._history.totals.stats()

    def seek(self, step: int) -> None:
        """Makes the next iteration start at `step`, and run to the end of the pass that contains it."""
        self._cursor = Cursor(self._checked(step))

    def set_epoch(self, epoch: int) -> None:
        """Makes the next iteration run pass number `epoch`, even if the previous pass stopped early.

        If `seek` or `load_state_dict` has set a position within that pass, the position is kept. With
        `epochs=None`, each new number continues after the last batch that was delivered.
        """
        length = self._steps.schedule.steps_per_pass
        previous, self._epoch = self._epoch, core.as_integer("epoch", epoch, 0)
        self._cursor.restarted = False
        if length is None and previous not in (None, epoch):
            self.seek(self.step)
        elif length and self._cursor.start // length != epoch:
            self.seek(self._epoch * length)

    def state_dict(self, step: int | None = None) -> dict[str, Any]:
        """Returns the Loader's position as a small, JSON-safe dict, to be saved with a checkpoint.

        The state after the last batch of a pass points at the start of the next pass. To tell after
        loading it that training has finished, test `loader.step >= len(loader)`.

        Args:
            step: The step at which to resume. The default is the step after the last batch that was
                delivered.
        """
        return _state.encode(self.step if step is None else self._checked(step), self._stream)

    def load_state_dict(self, state: Mapping[str, Any] | core.Array) -> None:
        """Makes the next iteration continue from a saved state.

        Args:
            state: The result of `state_dict` or `state_as_array`. It may have been saved with a
                different number of processes, as long as the global batch size is the same.

        Raises:
            ArgumentError: The state was saved with different data or options.
        """
        self.seek(_state.decode(state, self._stream, self._steps.source))

    def __repr__(self) -> str:
        schedule = self._steps.schedule
        return (
            f"Loader({self.source!r}, global_batch_size={schedule.global_batch_size}, "
            f"shuffle={self._shuffle!r}, seed={self._steps.seed}, epochs={schedule.epochs}, "
            f"remainder={schedule.remainder!r}, process={schedule.process})"
        )

    def _check_process(self) -> None:
        if not self._divided_later:  # By Accelerate, which hands one process's batches out.
            check_current(self.process)

    def _checked(self, step: int) -> int:
        # Positions in the stream must fit in int64.
        return core.as_integer("step", step, 0, 2**61 // self.global_batch_size)

    @functools.cached_property
    def _stream(self) -> dict[str, Any]:
        return _state.identify(self._steps, self._shuffle, self.length_buckets)


def _order_of(
    source: core.IndexableSource, shuffle: bool | Order, key: int, schedule: Schedule | None
) -> Order:
    """Returns the order of a source. A part of a mixture has no schedule of its own."""
    if source.own_order is not None:
        own: Order = source.own_order(key, lambda part, key: _order_of(part, shuffle, key, None))
        own = own if is_feedlines(type(own)) else CheckedOrder(own, source)
        return Lanes(own, schedule.global_batch_size) if schedule and own.lanes > 1 else own
    if isinstance(shuffle, WindowShuffle):
        return WindowOrder(shuffle, source, key, schedule)
    if isinstance(shuffle, Order):
        return CheckedOrder(shuffle.bind(source, key), source)
    if shuffle:
        return FullShuffle().bind(source, key)
    return PlainOrder(len(source), source.shard_sizes)


def _chosen(process: Process | None) -> Process:
    if process is None:
        if engine := started_engine():
            raise core.ArgumentError(
                f"This program has started {engine}, so the Loader needs the process argument. Pass "
                "process=Process.current() to read this process's slice of every batch, or "
                "process=Process(0, 1) to read whole batches."
            )
        return Process.current()
    if not isinstance(process, Process):
        raise core.ArgumentTypeError(f"process must be a Process(index, count), not {process!r}.")
    return process


def _global_size(batch_size: int | None, global_batch_size: int | None, process: Process) -> int:
    if (batch_size is None) == (global_batch_size is None):
        raise core.ArgumentError(
            "Pass either batch_size (for each process) or global_batch_size (for all processes "
            f"together). Got batch_size={batch_size} and global_batch_size={global_batch_size}."
        )
    if batch_size is None:
        return core.as_integer("global_batch_size", global_batch_size, 1)
    return core.as_integer("batch_size", batch_size, 1) * process.count
