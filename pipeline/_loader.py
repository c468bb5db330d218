"""The Loader."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from feedline import core
from feedline.core.padding import Pad, Side
from feedline.pipeline import _ordering, _remix, _state
from feedline.pipeline._process import Process, check_current, started_engine
from feedline.pipeline._transform import Transform, TransformLike, as_transform
from feedline.pipeline.execution._iterator import Cursor, History, LoaderIterator
from feedline.pipeline.execution._padder import Padder
from feedline.pipeline.execution._sizing import thread_count
from feedline.pipeline.execution._stats import LoaderStats
from feedline.pipeline.execution._steps import Steps
from feedline.pipeline.orders._buckets import Buckets, check_buckets, default_buckets
from feedline.pipeline.orders._budget import BucketedMixture
from feedline.pipeline.orders._mixed import MixedOrder
from feedline.pipeline.orders._order import Order, Purpose
from feedline.pipeline.orders._schedule import Remainder, Schedule
from feedline.pipeline.scans._lengths import all_lengths
from feedline.pipeline.sources._mixture import is_endless, mixture_in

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
        batch_size: The number of rows in each process's batch. Pass one of this, `global_batch_size`
            and `max_tokens`.
        global_batch_size: The number of rows in a batch, over all processes together.
        max_tokens: The most rows times padded length in a batch, over all processes together. So each
            length bucket has its own number of rows. Batches are padded as with `pad`, and have a
            `_mask`, which is false for rows that fill an epoch's last batch or a process's share.
        rows_multiple: With `max_tokens`, each bucket's rows are rounded down to a multiple of this. Use
            a multiple of the number of devices, and keep it when that changes.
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
            threads: by default one, or as many as help if it runs only feedline's code.
        prefetch: The maximum number of batches to make ahead. The default is two for each thread, or
            4 to 80 ms of work for each thread if that is more.
        prefetch_bytes: The maximum memory for those batches, counting both the data that is read and
            the finished batch. One batch is always made, whatever its size. The default is 256 MiB for
            each processor, and at least 1 GiB, but at most a quarter of this process's free memory.
        skip_damaged: If true, a row for which the source or the transform raises `DamagedDataError`
            becomes a row of zeros whose `_mask` is false. Otherwise the error is raised.
        length_buckets: Increasing lengths that group the examples, so that each batch holds examples
            of similar length. Each is the maximum length of a bucket, and longer examples form one
            more bucket. The source must have `lengths` or a `Ragged` leaf. With `max_tokens`, the
            default is 8, 10, 12, 14, 16, 20, 24 and so on.
        pad: Pads each `Ragged` leaf to its bucket's length, or else to the batch's longest row, and adds
            a boolean `<leaf>_mask` that is true for real values. It is the fill of every such leaf but
            masks, or a dict of fills by path. A leaf that is not named takes its spec's fill, or 0.
            Signed integer `labels` take -100 unless they are named.
        pad_side: Where the padding goes.

    Attributes:
        length_buckets: The maximum length of each bucket, or None.
        max_tokens: The budget of a global batch, or None.
        skipped: The number of damaged rows in the batches that have been delivered so far.
    """

    def __init__(
        self,
        source: core.Source,
        batch_size: int | None = None,
        *,
        global_batch_size: int | None = None,
        max_tokens: int | None = None,
        rows_multiple: int = 1,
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
        pad: Pad | None = None,
        pad_side: Side = "right",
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
        core.check_choice("remainder", remainder, ["keep", "drop", "pad"])
        core.check_choice("pad_side", pad_side, ["right", "left"])
        size = _global_size(batch_size, global_batch_size, max_tokens, process)
        mixture, budget, buckets = mixture_in(whole), None, None
        if max_tokens:
            multiple = core.as_integer("rows_multiple", rows_multiple, 1)
            budget = _ordering.Budget(size, multiple, remainder == "drop")
            length_buckets = default_buckets(size) if length_buckets is None else length_buckets
        schedule = Schedule(
            size=(mixture and mixture.epoch_size) or len(source),
            global_batch_size=process.count if budget else size,  # The buckets will decide it.
            epochs=None if epochs is None else core.as_integer("epochs", epochs, 1),
            remainder="pad" if budget else remainder,
            process=process,
            endless=is_endless(whole),
        )
        order = _ordering.order_of(shuffle, schedule, whole, Purpose.ORDER.key(seed))
        self.max_tokens = budget and budget.max_tokens
        self.length_buckets = None if length_buckets is None else check_buckets(length_buckets)
        self._batching: tuple[object, ...] = ()
        pads = bool(budget) or pad is not None or pad_side != "right"
        if self.length_buckets:
            _ordering.check_bucketed(whole, order, shuffle, bool(budget) or schedule.endless)
            # Plain buckets keep to the lengths from before a Map, since saved states rely on those.
            lengths = all_lengths(whole, mapped=pads or schedule.endless)
            buckets = Buckets(lengths, self.length_buckets)
            key = Purpose.BUCKETS.key(seed) if shuffle else None
            order, schedule = _ordering.bucketed(order, buckets, schedule, key, budget)
            self._batching = (*self.length_buckets, *[budget or "padded"] * pads)
        padder = Padder(pad, pad_side, whole, buckets) if pads else None
        self._remix = None
        if schedule.endless and isinstance(order, MixedOrder | BucketedMixture):
            self._remix = _remix.Remix(order, order, shuffle, schedule.global_batch_size)
        self._remixed_from: dict[str, Any] | None = None
        order = _ordering.in_lanes(order, schedule)
        self._steps = Steps(whole, schedule, order, seed, transform, skip_damaged, padder)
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
        """The number of rows in this process's slice of a full batch. With `max_tokens`, it is the most."""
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
        return -(-self._steps.schedule.last_global_size // self.process.count)

    @property
    def padding(self) -> int:
        """The number of rows that pad an epoch's last batch, over all processes, or 0 with `max_tokens`."""
        schedule = self._steps.schedule
        padded = schedule.remainder == "pad" and not (schedule.seamless or self.max_tokens)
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
        return self._steps.transform is None and self._steps.joinable and not self._steps.padder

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
        step = self.step if step is None else self._checked(step)
        return _state.encode(step, self._stream, self._remix.places(step) if self._remix else {})

    def load_state_dict(
        self, state: Mapping[str, Any] | core.Array, *, remix: bool = False
    ) -> None:
        """Makes the next iteration continue from a saved state.

        Args:
            state: The result of `state_dict` or `state_as_array`. It may have been saved with a
                different number of processes, as long as the global batch size is the same.
            remix: Accepts a state of a mixture with other weights or sources. Each source continues
                where it was, by name, and a new one starts at its first row. Later states record that,
                and load without `remix`. The batches before the state's step cannot be made again.

        Raises:
            ArgumentError: The state was saved with different data or options.
        """
        state, places = _state.decode(state)
        stored, own = _state.fingerprint_in(state), _state.fingerprint_in(self._stream)
        asked = remix or state == self._remixed_from
        remix = bool(self._remix and places and stored != own and asked)
        _state.check(state, self._stream, None if remix else self._steps.source)
        step = self._checked(state["step"])
        if self._remix:
            self._remix = self._remix.resumed(step, places, compare=remix)
            order = _ordering.in_lanes(self._remix.order, self._steps.schedule)
            self._steps = dataclasses.replace(self._steps, order=order)
        self._remixed_from = state if remix else self._remixed_from
        self.seek(step)

    def __repr__(self) -> str:
        schedule = self._steps.schedule
        return (
            f"Loader({self.source!r}, global_batch_size={schedule.global_batch_size}, "
            f"shuffle={self._shuffle!r}, seed={self._steps.seed}, epochs={schedule.epochs}, "
            f"remainder={schedule.remainder!r}, process={schedule.process})"
        )

    def _resume_with_trainer(self, state: Mapping[str, Any]) -> None:
        """Loads all but the step of a state from a checkpoint, since its trainer knows the step itself."""
        saved = _state.fingerprint_in(_state.decode(state)[0])
        if self._remixed_from and saved == _state.fingerprint_in(self._remixed_from):
            self.seek(0)  # The user has already remixed a state of this checkpoint.
        else:
            cursor = self._cursor
            self.load_state_dict(state)
            self._cursor = cursor

    def _check_process(self) -> None:
        if not self._divided_later:  # By Accelerate, which hands one process's batches out.
            check_current(self.process)

    def _checked(self, step: int) -> int:
        # Positions in the stream must fit in int64.
        return core.as_integer("step", step, 0, 2**61 // self.global_batch_size)

    @functools.cached_property
    def _stream(self) -> dict[str, Any]:
        return _state.identify(self._steps, self._shuffle, self._batching)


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


def _global_size(
    batch_size: int | None, global_batch_size: int | None, max_tokens: int | None, process: Process
) -> int:
    """Returns the rows, or the tokens, of a global batch."""
    names = "batch_size", "global_batch_size", "max_tokens"
    sizes = dict(zip(names, (batch_size, global_batch_size, max_tokens), strict=True))
    if len(given := [name for name, size in sizes.items() if size is not None]) != 1:
        raise core.ArgumentError(
            "Pass either batch_size (for each process), or global_batch_size or max_tokens (for all "
            f"processes together). Got {' and '.join(given) or 'none'}."
        )
    size = core.as_integer(given[0], sizes[given[0]], 1)
    return size if batch_size is None else size * process.count
