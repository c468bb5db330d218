"""Checks that a worker computes what its parent does. That catches state which no pickle carries."""

import collections
import contextlib
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from feedline import core
from feedline.core import batches, content, fingerprints, nest
from feedline.pipeline import _code
from feedline.pipeline.execution._pickling import CACHED_FUNCTION

# A random leaf is taken for a fault only if each side draws the same this often: one time in 4**12.
_REPEATS = 12
# Code that is meant for a worker may wait for ever in the parent.
_PATIENCE_SECONDS, _PATIENCE_FACTOR = 10.0, 3
# Relative to a leaf's largest value. Another number of threads, or another device, rounds differently.
_TOLERANCE = 1e-5
_CONTAINERS = (dict, list, tuple, set, collections.deque)


def check_batch(
    batch: core.Batch,
    sample: Callable[[], core.Batch],
    from_new_worker: Iterator[core.Batch],
    seconds: float,
    left: list[str],
    varying: set[str],
) -> None:
    """Raises if a worker's batch is not the parent's. A difference counts only if it repeats in both.

    Args:
        batch: What the worker made.
        sample: Makes the batch in this process.
        from_new_worker: Starts a worker, and yields the batch from it again and again.
        seconds: How long the worker took.
        left: The names of the values that could not be sent.
        varying: The leaves that are known to be random, or to depend on the process. It is added to.
    """
    with content.generators_kept():
        here = _repeated(sample, _PATIENCE_SECONDS + _PATIENCE_FACTOR * seconds)
        if (ours := next(here, None)) is None:
            return  # The code runs only in a worker.
        suspects = differing = _differing(batch, ours) - varying
        for first, repeats in ((ours, here), (batch, from_new_worker)):
            for _ in range(_REPEATS):
                if suspects:
                    suspects = suspects - _differing(first, next(repeats, None))
    varying |= differing - suspects
    if suspects:
        path, names = min(suspects), ", ".join(left[:10])
        theirs, ours = (dict(nest.flatten(each)).get(path) for each in (batch, ours))
        raise core.WorkerError(
            f"A worker computes other values than this process{f' for {path!r}' * bool(path)}: "
            f"{theirs!r:.200} instead of {ours!r:.200}. The source or the transform depends on "
            "state that workers do not get, such as a setting of an installed library, or a "
            f"value that is not pickled{f' ({names})' * bool(names)}. Set that state inside the "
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


def state_of(own: Iterable[Any]) -> list[Any]:
    """Returns all that the user's objects, classes and functions hold, to be compared by identity."""
    found: list[Any] = []
    for each in own:
        if isinstance(each, types.FunctionType):
            names = _code.names_in(each.__code__)
            found += map(each.__globals__.get, names.read | names.assigned)
            found += [*_code.closure_of(each).values(), each.__defaults__]
        elif isinstance(each, CACHED_FUNCTION):
            found += [None] * each.cache_info().currsize
        else:
            # A source's optional members are computed on first use, with no other effect.
            lazy = dir(core.IndexableSource) if isinstance(each, core.IndexableSource) else ()
            found += (
                value for name, value in getattr(each, "__dict__", {}).items() if name not in lazy
            )
    seen = set()
    for each in found:  # It grows by the contents of containers.
        if issubclass(type(each), _CONTAINERS) and id(each) not in seen:
            seen.add(id(each))
            found += dict.values(each) if isinstance(each, dict) else each
    return found


def _differing(first: core.Batch, second: core.Batch) -> set[str]:
    ours, theirs = dict(nest.flatten(first)), dict(nest.flatten(second))
    both = ours.keys() & theirs.keys()
    return (ours.keys() ^ theirs.keys()) | {p for p in both if not _same(ours[p], theirs[p])}


def _same(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    if len(parts := batches.parts_of(a)) > 1:
        return _same(parts, batches.parts_of(b))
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
