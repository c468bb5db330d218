"""Makes the batch at a step: read, transform, pad."""

import contextlib
import dataclasses
import functools
import itertools
import time
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from feedline import core
from feedline.core import batches, nest
from feedline.core.padding import IGNORED_LABEL, MASK
from feedline.pipeline import _native
from feedline.pipeline._batch_info import BatchInfo, RowsInfo
from feedline.pipeline._transform import Transform, is_rowwise, read_as_strings, strings_consumed
from feedline.pipeline.execution._padder import Padder
from feedline.pipeline.execution._reused_arrays import ReuseCheck
from feedline.pipeline.orders._budget import BucketSteps
from feedline.pipeline.orders._order import Int64s, Order
from feedline.pipeline.orders._schedule import Schedule, positions_of

_STEPS_AHEAD = 4
_MOST_INDICES_NOTED = 64
_CAUSAL_LM = {"input_ids", "position_ids", "labels"}


Made: TypeAlias = tuple[core.Batch, int, int, int]
"""A finished batch, its number of real rows, its size in bytes, and its number of damaged rows."""


slice_rows = functools.partial(
    _native.slice_rows,
    batches.take,
    *(core.Ragged, "row_splits", "values"),
    *(core.Strings, "data", "offsets", "shape"),
)
"""`slice_rows(batch, start, stop)` is a faster `batches.take(batch, slice(start, stop))`."""


class _StoppedError(core.FeedlineError, RuntimeError):
    pass


@dataclasses.dataclass
class Run:
    """The outcome of some consecutive steps.

    Attributes:
        made: Their batches, up to the first step that failed.
        error: The error of that step.
        read_seconds: The time spent in the source.
        transform_seconds: The time spent in the transform.
        seconds: The total time.
        cpu_seconds: The total CPU time.
        read_bytes: The size of the data that the source returned.
        changed_state: Whether the first run to end in this worker changed what the user's code holds.
        object_bytes: If steps are made at once, the size of the Python objects in the first batch.
        rest: The rows of the batches that `made` gives only as an int, which is their first row here.
        gil: A worker's new samples of its GIL, and in how many of them it was taken.
    """

    made: list[Made] = dataclasses.field(default_factory=list)
    error: BaseException | None = None
    read_seconds: float = 0
    transform_seconds: float = 0
    seconds: float = 0
    cpu_seconds: float = 0
    read_bytes: int = 0
    changed_state: bool = False
    object_bytes: int = 0
    rest: core.Batch = None
    gil: tuple[int, int] = (0, 0)

    def defer(self, whole: core.Batch, counts: list[int], size: int) -> None:
        """Takes the rows of all its steps. Each batch but the first is cut from them at its delivery.

        Its leaves then reuse the memory of the last batch's, which is twice as fast.
        """
        (first, *others), rows = counts, sum(counts)
        later = zip(itertools.accumulate(others, initial=0), others, strict=False)
        self.rest = slice_rows(whole, first, rows)
        self.made = [(slice_rows(whole, 0, first), first, size * first // rows, 0)]
        self.made += [(start, count, size * count // rows, 0) for start, count in later]


@dataclasses.dataclass(frozen=True)
class Steps:
    """A pure function from steps to one process's batches. Thread-safe, and it pickles."""

    source: core.IndexableSource
    schedule: Schedule
    order: Order
    seed: int
    transform: Transform | None
    skip_damaged: bool
    padder: Padder | None = None

    @property
    def joinable(self) -> bool:
        """Whether several steps may share one read."""
        return bool(self.source.rowwise) and self.source.read_step is None

    @functools.cached_property
    def at_once(self) -> bool:
        """Whether several steps may share one call of the transform too."""
        return self.joinable and (self.transform is None or is_rowwise(self.transform))

    def make(
        self,
        steps: range,
        wanted: Callable[[int], bool] = lambda _: True,
        check: ReuseCheck | None = None,
    ) -> Run:
        """Makes the batch of each step, up to the first that fails or that is no longer `wanted`."""
        run, started, cpu_started = Run(), time.perf_counter(), time.thread_time()
        try:
            self._fill(run, steps, wanted, check)
            if run.made and self.at_once:
                run.object_bytes = _native.size_of(_object_arrays(run.made[0][0]))
        except Exception as error:
            run.error = self._explained(error, steps[len(run.made)])
        except BaseException as error:
            run.error = error
        run.seconds = time.perf_counter() - started
        run.cpu_seconds = time.thread_time() - cpu_started
        return run

    def batch_at(self, step: int) -> core.Batch:
        """Returns the batch of one step, or raises its error."""
        run = self.make(range(step, step + 1))
        if run.error is not None:
            raise run.error
        return run.made[0][0]

    def _fill(
        self, run: Run, steps: range, wanted: Callable[[int], bool], check: ReuseCheck | None
    ) -> None:
        spans = self.schedule.spans(steps)
        self._hint(steps, spans[-1])
        positions = positions_of(spans)
        indices = self.order.indices(positions)
        whole = None
        if len(steps) > 1 and self.joinable and all(spans):
            with contextlib.suppress(Exception):  # It is raised again below, at its own step.
                whole = self._read(run, indices)
                if self.at_once and not (self._masks or self.padder):
                    made = self._transformed(run, whole, RowsInfo(self.source, indices))
                    size = run.read_bytes if made is whole else _native.size_of(made)
                    run.read_bytes -= size * (made is whole)  # It is counted as the batches.
                    return run.defer(made, [*map(len, spans)], size)
        end, check = 0, check if check and check.left > 0 else None
        for step, span in zip(steps, spans, strict=True):
            if not wanted(step):
                return
            own = slice(end, end := end + len(span))
            read = None if whole is None else slice_rows(whole, own.start, own.stop)
            made = self._make_one(run, step, positions[own], indices[own], read)
            if check and check.left > 0:
                check(made[0])
            run.made.append(made)

    @property
    def _masks(self) -> bool:
        return self.skip_damaged or self.schedule.remainder == "pad"

    def _hint(self, steps: range, last: range) -> None:
        """Tells the source what will be read after `steps`: the next shards, or else rows."""
        if self.source.prefetch is None or not last:
            return
        stop = self.schedule.stop_position(steps.start)
        if self.order.sharded:
            indices = self.order.upcoming(positions_of([last]), stop)
        else:
            positions = positions_of([self.schedule.span(step + _STEPS_AHEAD) for step in steps])
            indices = self.order.indices(positions if stop is None else positions[positions < stop])
        if len(indices):
            self.source.prefetch(indices)

    def _make_one(
        self, run: Run, step: int, positions: Int64s, indices: Int64s, read: core.Batch
    ) -> Made:
        rows, intact = len(indices), None
        try:
            batch = self._rows(run, step, positions, indices, read) if len(indices) else None
        except core.DamagedDataError:
            if not self.skip_damaged:
                raise
            intact = self._intact(run, step, positions, indices)
            positions, indices = positions[intact], indices[intact]
            batch = self._rows(run, step, positions, indices) if len(indices) else None
        if not len(indices):
            batch = self._no_rows(run, step)
        if self._masks:
            batch = self._padded(batch, step, np.ones(rows, bool) if intact is None else intact)
        if self.padder:
            batch = self.padder(batch, self._bucket(step), self._sample)
        return batch, len(indices), _native.size_of(batch), rows - len(indices)

    def _bucket(self, step: int) -> int:
        """Returns the length bucket of a step's global batch, or 0 if there are no buckets."""
        if isinstance(self.order, BucketSteps):
            return self.order.batch(step)[0]
        buckets = self.padder and self.padder.buckets
        return int(buckets.of_row[self._global_indices(step)].max()) if buckets else 0

    def _sample(self, indices: Int64s) -> core.Batch:
        """Returns these rows transformed, without the damaged ones. It is None if all are damaged."""
        indices = indices[self._intact(Run(), 0, 0 * indices, indices)]
        return self._rows(Run(), 0, 0 * indices, indices) if len(indices) else None

    def _rows(
        self, run: Run, step: int, positions: Int64s, indices: Int64s, read: core.Batch = None
    ) -> core.Batch:
        """Reads these rows, unless they are `read` already, and transforms them."""
        info = BatchInfo(
            step,
            indices,
            positions,
            self.seed,
            self._global_indices,
            self._epochs,
            self.source,
            self.schedule,
        )
        return self._transformed(
            run, self._read(run, indices, info) if read is None else read, info
        )

    def _transformed(self, run: Run, batch: core.Batch, info: BatchInfo) -> core.Batch:
        if self.transform is None:
            return batch
        started = time.perf_counter()
        batch = self.transform(batch, info)
        run.transform_seconds += time.perf_counter() - started
        batches.check_rows(batch, len(info.indices), "transform")
        return batch

    def _epochs(self, positions: Int64s) -> Int64s:
        return self.order.epochs(positions, self.schedule.size)

    def _global_indices(self, step: int) -> Int64s:
        return self.order.indices(positions_of([self.schedule.global_span(step)]))

    def _read(self, run: Run, indices: Int64s, info: BatchInfo | None = None) -> core.Batch:
        started, read_step = time.perf_counter(), self.source.read_step
        names = strings_consumed(self.transform)
        batch = read_step(info) if read_step else read_as_strings(self.source, indices, names)
        run.read_seconds += time.perf_counter() - started
        batches.check_rows(batch, len(indices), "The source")
        run.read_bytes += _native.size_of(batch)
        return batch

    def _intact(self, run: Run, step: int, positions: Int64s, indices: Int64s) -> core.Array:
        """Returns which rows are undamaged."""
        intact = np.ones(len(indices), bool)
        for rows, batch in core.bisect_damage(
            lambda rows: self._rows(run, step, positions[rows], indices[rows]),
            np.arange(len(indices)),
        ):
            intact[rows] = not isinstance(batch, core.DamagedDataError)
        return intact

    def _no_rows(self, run: Run, step: int) -> core.Batch:
        """Returns an empty batch, whose leaves have the shapes that the transform would give."""
        if self.transform is None:
            none = np.zeros(0, np.int64)
            return self._rows(run, step, none, none)
        # A transform of no rows would not reveal its shapes, so it gets one row, which is then dropped.
        first = self.schedule.global_span(step).start
        for position in range(first, first + 2 * self.schedule.size):
            positions = np.array([position])
            indices = self.order.indices(positions)
            if not self.skip_damaged or self._intact(run, step, positions, indices)[0]:
                break
        return batches.take(self._rows(run, step, positions, indices), slice(0, 0))

    def _explained(self, error: Exception, step: int) -> Exception:
        """Returns the error to raise, with a note of where it arose."""
        positions = positions_of([self.schedule.span(step)])
        indices = self.order.indices(positions)
        listed = ", ".join(map(str, indices[:_MOST_INDICES_NOTED].tolist()))
        if len(indices) > _MOST_INDICES_NOTED:
            listed += f" and {len(indices) - _MOST_INDICES_NOTED} more"
        note = f"While making the batch of step {step}, from the indices [{listed}]."
        if isinstance(error, core.DamagedDataError) and len(indices) and not self.skip_damaged:
            with contextlib.suppress(Exception):
                damaged = indices[~self._intact(Run(), step, positions, indices)].tolist()
                note += (
                    f" The damaged indices are {damaged}, in {self.source!r}. "
                    "Pass skip_damaged=True to mask such rows."
                )
        if isinstance(error, MemoryError) and not isinstance(error, core.FeedlineError):
            cause = error
            error = core.OutOfMemoryError(
                f"A batch of {len(indices):,} rows does not fit in memory. Use smaller batches, or "
                f"lower prefetch_bytes. {cause}".strip()
            )
            error.__cause__ = cause
        error.add_note(note)
        if not isinstance(error, StopIteration):
            return error
        # Raised as it is, it would end the caller's loop as if the pass were over.
        stopped = _StoppedError(f"The source or the transform raised StopIteration at step {step}.")
        stopped.__cause__ = error
        stopped.add_note(note)
        return stopped

    def _padded(self, batch: core.Batch, step: int, intact: core.Array) -> core.Batch:
        """Adds `_mask`, and zero rows for damaged records and for the end of an epoch."""
        if not isinstance(batch, dict):
            option = "skip_damaged=True" if self.skip_damaged else "max_tokens or remainder='pad'"
            raise core.ArgumentError(
                f"{option} adds {MASK!r} to each batch, so a batch must be a dict, not a "
                f"{type(batch).__name__}. Make it one with Map or a transform."
            )
        mask = intact
        if missing := self.schedule.share(self.schedule.global_span(step)) - len(intact):
            mask = np.pad(intact, (0, missing))
        if not mask.all():
            batch = batches.spread(batch, mask)
            if batch.keys() >= _CAUSAL_LM and _is_signed(batch["labels"]):
                batch["labels"][~mask] = IGNORED_LABEL  # Or the model would learn to predict 0.
        # If the batch has its own mask, `spread` has already made that false in the new rows.
        own = batch.get(MASK, mask)
        if getattr(own, "dtype", None) != np.bool_ or own.ndim != 1:
            raise core.ArgumentError(
                f"The batch has its own {MASK!r}, which is not one bool for each row. Rename it."
            )
        return {**batch, MASK: own}


def _is_signed(leaf: object) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.dtype.kind == "i"


def _object_arrays(batch: core.Batch) -> list[core.Array]:
    leaves = (x.values if type(x) is core.Ragged else x for x in nest.leaves(batch))
    return [x for x in leaves if type(x) is np.ndarray and x.dtype.hasobject]
