"""Checks that a worker computes what its parent does. That catches state which no pickle carries."""

import contextlib
import dataclasses
import random
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline import core
from feedline.core import fingerprints, nest
from feedline.pipeline.execution._pickling import Contents

# A random leaf is taken for a fault only if each side draws the same this often: one time in 4**12.
_REPEATS = 12
# Code that is meant for a worker may wait for ever in the parent.
_PATIENCE_SECONDS, _PATIENCE_FACTOR = 10.0, 3
# Relative to a leaf's largest value. Another number of threads, or another device, rounds differently.
_TOLERANCE = 1e-5


@dataclasses.dataclass
class WorkerCheck:
    """Compares one batch of a pass. A difference counts only if it repeats, here and in a new worker.

    Attributes:
        sample: Makes the batch in this process.
        from_new_worker: Starts a worker, and yields the batch from it again and again.
        contents: What the job holds.
        varying: The leaves that are known to be random, or to depend on the process. It is added to.
    """

    sample: Callable[[], core.Batch]
    from_new_worker: Callable[[], Iterator[core.Batch]]
    contents: Contents
    varying: set[str]
    _started: float = dataclasses.field(default_factory=time.monotonic)

    def __call__(self, batch: core.Batch) -> None:
        """Raises a `WorkerError` if a worker's batch is not the parent's."""
        patience = _PATIENCE_SECONDS + _PATIENCE_FACTOR * (time.monotonic() - self._started)
        with _generators_restored(), _lazy_members_restored(self.contents):
            here = _repeated(self.sample, patience)
            if (ours := next(here, None)) is None:
                return  # The code runs only in a worker.
            suspects = differing = _differing(batch, ours) - self.varying
            for first, repeats in ((ours, here), (batch, self.from_new_worker())):
                for _ in range(_REPEATS):
                    if suspects:
                        suspects = suspects - _differing(first, next(repeats, None))
        self.varying |= differing - suspects
        if suspects:
            path, left = min(suspects), ", ".join(self.contents.values.left[:10])
            theirs, ours = (dict(nest.flatten(each)).get(path) for each in (batch, ours))
            raise core.WorkerError(
                f"A worker computes other values than this process{f' for {path!r}' * bool(path)}: "
                f"{theirs!r:.200} instead of {ours!r:.200}. The source or the transform depends on "
                "state that workers do not get, such as a setting of an installed library, or a "
                f"value that is not pickled{f' ({left})' * bool(left)}. Set that state inside the "
                "function that needs it, or use threads: pass workers=0 or num_workers=0. If it "
                "depends on hash() of a string or on the order of a set, sort the set, or start "
                "Python with PYTHONHASHSEED=0."
            )


def _repeated(sample: Callable[[], core.Batch], patience: float) -> Iterator[core.Batch]:
    """Yields the batch until making it fails. A new thread has none of the caller's thread-local modes."""
    pool = core.ThreadPool(1, "feedline-check")
    while (task := pool.submit(sample)).wait(patience):
        try:
            batch = task.result()
        except BaseException:
            return
        yield batch


@contextlib.contextmanager
def _generators_restored() -> Iterator[None]:
    """The check must not change what the program draws next, as for dropout."""
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state(legacy=False))
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_rng_state, torch.get_rng_state())
        yield


@contextlib.contextmanager
def _lazy_members_restored(contents: Contents) -> Iterator[None]:
    """Drops what the code opens on first use, since the next pass could not send that to its workers."""
    before = [(members, members.copy(), names) for members, names in contents.namespaces.values()]
    empty = [v for _, old, _ in before for v in old.values() if type(v) is dict and not v]
    try:
        yield
    finally:
        for members, old, names in before:
            for name in list(members) if names is None else names:
                if name not in old:
                    members.pop(name, None)
                elif old[name] is None or old[name] is False:
                    members[name] = old[name]
        for container in empty:
            if container and not contents.picklable(container):
                container.clear()


def _differing(first: core.Batch, second: core.Batch) -> set[str]:
    ours, theirs = dict(nest.flatten(first)), dict(nest.flatten(second))
    both = ours.keys() & theirs.keys()
    return (ours.keys() ^ theirs.keys()) | {p for p in both if not _same(ours[p], theirs[p])}


def _same(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    if isinstance(a, core.Ragged):
        return _same(a.row_splits, b.row_splits) and _same(a.values, b.values)
    if isinstance(a, list):
        return len(a) == len(b) and not _differing(tuple(a), tuple(b))
    if hasattr(a, "__dlpack__") or isinstance(a, float | np.generic):
        with contextlib.suppress(Exception):  # Such as a tensor on a device.
            a, b = np.asarray(a), np.asarray(b)
    if not isinstance(a, np.ndarray):
        return fingerprints.of_batch(a) == fingerprints.of_batch(b)
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    if a.dtype.kind == "O":
        return _same(a.ravel().tolist(), b.ravel().tolist())
    if np.array_equal(a, b) or a.dtype.kind not in "fc":
        return np.array_equal(a, b) or a.tobytes() == b.tobytes()
    tolerance = max(_TOLERANCE, 4 * float(np.finfo(a.dtype).eps))
    largest = np.abs(a[np.isfinite(a)]).max(initial=0)
    return np.allclose(a, b, rtol=0, atol=tolerance * largest, equal_nan=True)
