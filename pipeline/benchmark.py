"""The Loader, packed tokens and materialized images, beside Grain, PyTorch's DataLoader and tf.data."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline import core, measure
from feedline.pipeline import Loader
from feedline.pipeline.benchmarks import gil, language, orders, scans
from feedline.tools.workloads import datasets, harness, peers
from feedline.tools.workloads.peers import grain, torch

_BATCH_SIZE = 32
_WORKERS = 2


class _Rows(core.IndexableSource):
    """Row `i` is `i`, which costs nothing to read."""

    def __init__(self, batches: int, *, rowwise: bool = False) -> None:
        self._size, self.rowwise = batches * _BATCH_SIZE, rowwise

    def __len__(self) -> int:
        return self._size

    def read(self, indices: core.Indices) -> core.Array:
        return np.asarray(indices)


def _in_python(batch: Any, _: Any = None) -> core.Array:
    """About 5 ms of work that holds the GIL, and 128 kB of result."""
    values = []
    for value in np.asarray(batch).tolist():
        for _ in range(2500):
            value = (value * 1103515245 + 12345) % 2**31
        values.append(value)
    return np.repeat(np.array(values, np.int32)[:, None], 1000, axis=1)


def _ours(name: str, source: _Rows, target: float | None = None, **way: Any) -> measure.Contender:
    loader = Loader(source, _BATCH_SIZE, shuffle=True, **way)

    def output() -> core.Array:
        return np.sort(np.concatenate([batch.reshape(len(batch), -1)[:, 0] for batch in loader]))

    run = functools.partial(peers.count_batches, loader)
    return measure.Contender(f"feedline, {name}", run, output, target)


def _peers(batches: int, work: Any) -> Iterator[measure.Contender]:
    """Each gets whole batches of indices that are already shuffled, which is its fastest way."""
    order = np.random.default_rng(0).permutation(batches * _BATCH_SIZE).reshape(batches, -1)
    for workers in (0, _WORKERS) if torch else ():
        loader = peers.data_loader(work, order, workers)
        name = f"DataLoader, {workers} workers" if workers else "DataLoader"
        yield measure.Contender(name, functools.partial(peers.count_batches, loader))
    if grain:
        endless = peers.grain_sequential(grain.MapDataset.source(order).map(work).repeat())
        yield from peers.grain_contenders(
            "Grain", endless, lambda b: peers.count_batches(b, batches)
        )


def _loader() -> harness.Results:
    # Grain's workers fill their queues between turns, so a short turn would favour it.
    few, many = _Rows(datasets.scaled(1000)), _Rows(10_000)
    contenders = [
        _ours(f"workers={_WORKERS}", few, transform=_in_python, workers=_WORKERS),
        _ours(f"threads={_WORKERS}", few, 1.6, transform=_in_python, threads=_WORKERS),
        *_peers(len(few) // _BATCH_SIZE, _in_python),
    ]
    yield harness.compare("A transform in pure Python", contenders, "batches")
    contenders = [
        _ours("a rowwise source", _Rows(10_000, rowwise=True)),
        _ours("any source", many),
        _ours("threads=0", many, threads=0),
        _ours(f"workers={_WORKERS}", many, workers=_WORKERS),
        *_peers(2000, np.asarray),
    ]
    yield (costs := harness.compare("Batches that cost nothing to read", contenders, "batches"))
    for timing in costs.timings:
        yield measure.Figure(f"Cost of a batch: {timing.name}", 1e6 / timing.rate, "µs")


if __name__ == "__main__":
    parts = {
        "loader": _loader,
        "packing": scans.packing,
        "tokenizing": language.tokenizing,
        "trl": language.packed_epoch,
        "megatron": language.megatron,
        "images": scans.cached_images,
        "gil": gil.results,
        "many": scans.many_documents,
        "weighted": orders.weighted,
        "budget": orders.budget,
    }
    harness.run(parts, rounds=7)
