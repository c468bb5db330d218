"""The Loader, packed tokens and materialized images, beside Grain, PyTorch's DataLoader and tf.data."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from feedline import core, measure
from feedline.pipeline import Loader, Subset
from feedline.pipeline.benchmarks import scans
from feedline.tools.workloads import grain_peers, harness, peers

_BATCH_SIZE = 32
_WORKERS = 2
_MOST_PEER_BATCHES = 2000


class _Rows(core.IndexableSource):
    """Row `i` is `i`, which costs nothing to read, whether one at a time or a batch at once."""

    def __init__(self, batches: int, *, rowwise: bool = False) -> None:
        self._size, self.rowwise = batches * _BATCH_SIZE, rowwise

    def __len__(self) -> int:
        return self._size

    def read(self, indices: core.Indices) -> core.Array:
        return np.asarray(indices)

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(index)


class _Sharded(_Rows):
    @property
    def shard_sizes(self) -> list[int]:
        return [len(self) // 100] * 100

    def prefetch(self, indices: core.Indices) -> None:
        pass


def _in_python(batch: Any, _: Any = None) -> core.Array:
    """About 5 ms of work that holds the GIL, and 128 kB of result."""
    values = []
    for value in np.asarray(batch).tolist():
        for _ in range(2500):
            value = (value * 1103515245 + 12345) % 2**31
        values.append(value)
    return np.repeat(np.array(values, np.int32)[:, None], 1000, axis=1)


class _Transformed(_Rows):
    def __getitem__(self, index: Any) -> core.Array:
        return _in_python(index)


def _contender(name: str, epoch: Iterable[Any], target: float | None = None) -> measure.Contender:
    def output() -> core.Array:
        return np.sort(np.concatenate([np.asarray(b).reshape(len(b), -1)[:, 0] for b in epoch]))

    return measure.Contender(name, lambda: peers.count_batches(epoch), output, target)


def _peers(
    stack: contextlib.ExitStack, source: _Rows, transform: Callable[[Any], Any] | None
) -> Iterator[measure.Contender]:
    """Each gets whole batches of indices that are already shuffled, which is its fastest way."""
    order = np.random.default_rng(0).permutation(len(source)).reshape(-1, _BATCH_SIZE)
    order = order[:_MOST_PEER_BATCHES]
    for workers in (0, _WORKERS) if harness.installed("torch") else ():
        loader = importlib.import_module("torch.utils.data").DataLoader(
            _Transformed(len(order)) if transform else source,
            batch_size=None,
            sampler=order,
            num_workers=workers,
            persistent_workers=bool(workers),
            collate_fn=np.asarray,  # A tensor would be sent through shared memory, which is slower.
        )
        name = f"DataLoader, {workers} workers" if workers else "DataLoader"
        yield measure.Contender(name, functools.partial(peers.count_batches, loader))
    if harness.installed("grain"):
        indices = importlib.import_module("grain").MapDataset.source(order)
        endless = grain_peers.sequential(indices.map(transform or source.read).repeat())
        yield from grain_peers.contenders(stack, "Grain", endless, len(order))


def _against_peers(
    title: str, ours: list[measure.Contender], source: _Rows, transform: Any = None
) -> measure.Comparison:
    with contextlib.ExitStack() as stack:
        return harness.compare(title, [*ours, *_peers(stack, source, transform)], "batches")


def _loader() -> harness.Results:
    source = _Rows(200)

    def slow(**way: Any) -> Loader:
        return Loader(source, _BATCH_SIZE, shuffle=True, transform=_in_python, **way)

    contenders = [
        _contender(f"feedline, workers={_WORKERS}", slow(workers=_WORKERS)),
        _contender(f"feedline, threads={_WORKERS}", slow(threads=_WORKERS), target=1.6),
    ]
    yield _against_peers("A transform in pure Python", contenders, source, _in_python)

    def cheap(source: core.Source, **way: Any) -> Loader:
        return Loader(source, _BATCH_SIZE, shuffle=True, **way)

    source = _Rows(10_000)
    contenders = [
        _contender("feedline, a rowwise source", cheap(_Rows(10_000, rowwise=True))),
        _contender("feedline, any source", cheap(source)),
        _contender("feedline, threads=0", cheap(source, threads=0)),
        _contender(f"feedline, workers={_WORKERS}", cheap(source, workers=_WORKERS)),
    ]
    yield (costs := _against_peers("Batches that cost nothing to read", contenders, source))
    for timing in costs.timings:
        yield measure.Figure(f"Cost of a batch: {timing.name}", 1e6 / timing.rate, "µs")

    large = _Sharded(112_500)
    subset = cheap(Subset(large, np.arange(len(large))), threads=0)
    (few,) = harness.timings(
        lambda: peers.count_batches(subset, 5000), prepare=lambda: subset.seek(0)
    )
    title = "Cost of a batch: a Subset of 3,600,000 indices"
    yield measure.Figure(title, 1e6 / few.rate, "µs", limit=100)


if __name__ == "__main__":
    parts = {
        "loader": _loader,
        "packing": scans.packing,
        "images": scans.cached_images,
        "many": scans.many_documents,
    }
    harness.run(parts, rounds=7)
