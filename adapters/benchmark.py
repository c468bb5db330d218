"""Arrays into PyTorch against its DataLoader, and what each adapter costs."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from feedline import measure
from feedline.adapters import DataAdapter, adapt
from feedline.core import frameworks
from feedline.pipeline import Loader
from feedline.tools.workloads import datasets, harness, peers
from feedline.tools.workloads.peers import keras, tf, torch

_keras_adapters = harness.Module("keras.src.trainers.data_adapters")

# The examples' shape, the batch size, and the batches in a pass.
_WORK = {"32x32": ((32,), 32, 2000), "images": ((224, 224, 3), 64, 12)}


def _contender(
    name: str, batches: Callable[[], Iterable[Any]], target: float | None = None
) -> measure.Contender:
    def first_values(batch: Any) -> dict[str, Any]:
        pair = (batch["floats"], batch["label"]) if isinstance(batch, dict) else batch
        x, y = map(frameworks.to_leaf, pair)
        return {"first": x.reshape(len(x), -1)[:, 0].copy(), "label": y.ravel().astype(int)}

    def output() -> Any:
        return peers.by_label(map(first_values, batches()))

    return measure.Contender(name, lambda: peers.count_batches(batches()), output, target)


def _arrays(work: str) -> tuple[tuple[Any, Any], int]:
    shape, size, count = _WORK[work]
    x = np.random.default_rng(0).random((size * count, *shape), np.float32)
    return (x, np.arange(len(x), dtype=np.int32)), size


class _BatchSampler:
    """Gives a tensor of indices for each batch, from a new permutation in each epoch."""

    def __init__(self, rows: int, size: int) -> None:
        self._rows, self._size = rows, size

    def __iter__(self) -> Iterator[Any]:
        yield from torch.randperm(self._rows).split(self._size)


class _SelectedRows:
    """A TensorDataset that uses `index_select`, which is faster than indexing with a tensor."""

    def __init__(self, tensors: Iterable[Any]) -> None:
        self._tensors = [*tensors]

    def __getitem__(self, indices: Any) -> list[Any]:
        return [tensor.index_select(0, indices) for tensor in self._tensors]


def _shuffled_arrays(work: str) -> Iterator[measure.Contender]:
    (x, y), size = _arrays(work)
    ours = adapt((x, y), batch_size=size, shuffle=True).get_torch_dataloader()
    tensors = torch.utils.data.TensorDataset(torch.from_numpy(x), torch.from_numpy(y))
    loader = torch.utils.data.DataLoader
    by_batch = functools.partial(loader, batch_size=None, sampler=_BatchSampler(len(x), size))
    selected = by_batch(_SelectedRows(tensors.tensors), collate_fn=tuple)
    by_row, small = loader(tensors, size, shuffle=True), work == "32x32"
    yield _contender("feedline", ours.__iter__)
    yield _contender("DataLoader, batch sampler", by_batch(tensors).__iter__)
    yield _contender("DataLoader, batch sampler and index_select", selected.__iter__)
    yield _contender("DataLoader, untuned", by_row.__iter__, 10 if small else 1.5)
    if keras:
        theirs = _keras_adapters.get_data_adapter(x, y, batch_size=size, shuffle=True)
        yield _contender(
            "Keras's adapter", theirs.get_torch_dataloader().__iter__, 4 if small else 1.5
        )


def _to_pytorch() -> harness.Results:
    os.environ["KERAS_BACKEND"] = "torch"
    for work in _WORK if torch else ():
        title = f"Shuffled arrays to PyTorch, {work}"
        yield harness.compare(title, [*_shuffled_arrays(work)], "batches")


def _costs(
    title: str, bare: Iterable[Any], adapter: DataAdapter, *more: measure.Contender
) -> measure.Comparison:
    """Each ratio is the time through an adapter, as a multiple of the time without one."""
    contenders = [
        _contender("no adapter", lambda: bare),
        _contender("to NumPy", adapter.get_numpy_iterator),
        _contender("to JAX", adapter.get_jax_iterator),
    ]
    if torch:
        contenders.append(_contender("to PyTorch", adapter.get_torch_dataloader().__iter__))
    return harness.compare(title, [*contenders, *more], "batches", 3 * harness.ROUNDS.value)


def _in_a_minimal_data_loader(loader: Loader) -> measure.Contender:
    class Minimal(torch.utils.data.IterableDataset):  # type: ignore[name-defined,misc]
        def __iter__(self) -> Iterator[Any]:
            return iter(loader)

    minimal = torch.utils.data.DataLoader(Minimal(), batch_size=None)
    return _contender("in a minimal DataLoader", minimal.__iter__)


def _frameworks() -> harness.Results:
    for work in _WORK if tf else ():
        arrays, size = _arrays(work)
        # Cached, so that the dataset costs as little as it can and the adapter's share shows.
        dataset = tf.data.Dataset.from_tensor_slices(arrays).batch(size).cache()
        dataset = dataset.repeat(1 if work == "32x32" else 100)
        yield _costs(f"From tf.data, {work}", dataset, adapt(dataset, copy=False))
    source = datasets.source(datasets.SMALL.prepare(datasets.SMALL.size // 2), skip_decode=())
    loader = Loader(source, datasets.SMALL.batch_size, shuffle=True)
    minimal = [_in_a_minimal_data_loader(loader)] if torch else []
    yield _costs("From a Loader of small records", loader, adapt(loader), *minimal)


if __name__ == "__main__":
    harness.run({"arrays": _to_pytorch, "frameworks": _frameworks}, rounds=7)
