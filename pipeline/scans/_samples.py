"""What a source and a function give on a few batches. A result is reused only if they still give that.

Floats may differ in their last bits between processors, and between calls on a GPU. Ranks must still share
one result, so a few of each leaf's floats are kept beside its digest.
"""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from feedline import core
from feedline.core import batches, content, fingerprints, nest
from feedline.pipeline import _native
from feedline.pipeline.columns._storable import as_batch
from feedline.pipeline.orders._order import Int64s
from feedline.pipeline.scans._engines import Engine
from feedline.pipeline.scans._parts import Skipped
from feedline.pipeline.scans._reading import ScanJob

Sample: TypeAlias = dict[str, Any]
"""For each leaf's path, its `digest`, and some of its `floats` with their dtype's `epsilon`. It is JSON."""

_BATCHES = 8
_ROWS_PER_BATCH = (2, 32)
_BYTES_PER_BATCH = 1 << 20
_FLOATS_PER_BATCH = 16

# Once this much has been read and returned, only the last batch is still taken.
_BYTES_PER_SAMPLE = 32 << 20


def _sample(job: ScanJob, cuts: list[int]) -> Sample:
    """Runs the job on a few batches from the first row to the last, and describes what went in and out."""
    sample: Sample = {}
    sizes = [1]

    def read(indices: Int64s) -> Any:
        sizes.append(_native.size_of(batch := job.read(indices)))
        _add(sample, "read", batch)  # Now, since the function may edit it.
        return batch

    total, watched = cuts[-1], dataclasses.replace(job, read=read)
    most = core.rows_per_read(job.source, int(np.clip(total // (8 * _BATCHES), *_ROWS_PER_BATCH)))
    size, stop, spent = job.batch_size or min(most, job.first_rows), 0, 0
    count = int(np.clip(total // (4 * size), 2, _BATCHES)) if job.batch_size else _BATCHES
    for number in range(count):
        start = max(max(total - size, 0) * number // (count - 1), stop)
        if start >= total or (spent > _BYTES_PER_SAMPLE and number < count - 1):
            continue
        part = int(np.searchsorted(cuts, start, side="right"))
        if job.batch_size:  # The function may rely on getting the scan's own batches.
            start -= (start - cuts[part - 1]) % size
        stop, sizes[1:] = min(start + size, cuts[part]), []
        for result in watched.results(range(start, stop)):
            if not isinstance(result, Skipped):
                sizes.append(_native.size_of(result := as_batch(result)))
                _add(sample, "result", result)
        spent, fitting = spent + sum(sizes), _BYTES_PER_BATCH * (stop - start) // sum(sizes)
        size = job.batch_size or int(np.clip(fitting, 1, most))
    return sample


@content.generators_kept()
def _last_sample(job: ScanJob, cuts: list[int], count: int) -> Sample:
    """Returns the last of `count` samples, which has later draws of the global random generators."""
    return [_sample(job, cuts) for _ in range(count)][-1]


class SampleCheck:
    """Compares stored samples with this process's, which is taken where the scan runs."""

    def __init__(self, engine: Engine, job: ScanJob, cuts: list[int]) -> None:
        self._take = functools.partial(engine.call, _last_sample, job, cuts)
        self.own = self._take(1)

    @functools.cached_property
    def _again(self) -> Sample:
        return self._take(2)

    def repeats(self) -> bool:
        """Whether a second sample is the same as the first, apart from floats."""
        again = self._take(1)
        return all(
            own["floats"] or own["digest"] == again.get(path, {}).get("digest")
            for path, own in self.own.items()
        )

    def agrees(self, stored: Sample) -> bool:
        """Whether the samples differ no more than by rounding, or than two of this process's do."""
        return stored.keys() == self.own.keys() and all(
            stored[path]["digest"] == own["digest"]
            or _is_noise(stored[path], own, self._again.get(path) or own)
            for path, own in self.own.items()
        )


def _is_noise(stored: Sample, own: Sample, again: Sample) -> bool:
    is_repeatable = own["digest"] == again["digest"]
    old, new, other = (np.array(each["floats"]) for each in (stored, own, again))
    if not len(old) == len(new) == len(other) > 0 or np.array_equal(old, new, equal_nan=True):
        return not is_repeatable
    with np.errstate(invalid="ignore", over="ignore"):
        size, spread = (np.nan_to_num(abs(each), posinf=0) for each in (new, new - other))
        # A sum's error follows its terms and not its value, so the leaf's largest value counts too.
        sums = min(own["epsilon"], 2**-23) * np.minimum(16 * size.max(), 2**14 * size)
        allowed = own["epsilon"] * size + sums + 8 * spread.max()
        return bool(((abs(old - new) <= allowed) | np.isclose(old, new, 0, 0, True)).all())


def _add(sample: Sample, name: str, batch: core.Batch) -> None:
    for path, leaf in (each for pair in nest.flatten(batch, name) for each in _arrays(*pair)):
        entry = sample.setdefault(path, {"digest": "", "floats": [], "epsilon": 0})
        entry["digest"] = core.digest(entry["digest"], fingerprints.of_batch(leaf))
        values = leaf.flat[0] if batches.holds_arrays(leaf) else leaf
        if isinstance(values, np.ndarray) and values.dtype.kind == "f" and values.size:
            places = np.linspace(0, values.size - 1, min(values.size, _FLOATS_PER_BATCH), dtype=int)
            entry["floats"] += values.flat[places].astype(float).tolist()
            entry["epsilon"] = float(np.finfo(values.dtype).eps)


def _arrays(path: str, leaf: Any) -> Iterator[tuple[str, Any]]:
    """Yields a leaf's values apart from its layout, to which no rounding applies."""
    *layout, values = batches.parts_of(leaf)
    for part in layout:
        yield f"{path}:rows", part
        path += ":values"
    yield path, values
    if isinstance(values, np.ndarray):
        yield from ((f"{path}:dtype", values.dtype.char), (f"{path}:shape", str(values.shape)))
