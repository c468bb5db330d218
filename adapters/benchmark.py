"""Arrays into PyTorch against its DataLoader, and what each adapter costs."""

import functools
import importlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from feedline import measure
from feedline.adapters import adapt
from feedline.core import frameworks
from feedline.pipeline import Loader
from feedline.tools.workloads import datasets, harness, peers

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
    rng = np.random.default_rng(0)
    return (
        rng.random((size * count, *shape), np.float32),
        np.arange(size * count, dtype=np.int32),
    ), size


class _BatchSampler:
    """Gives a tensor of indices for each batch, from a new permutation in each epoch."""

    def __init__(self, rows: int, size: int) -> None:
        self._rows, self._size = rows, size

    def __iter__(self) -> Iterator[Any]:
        yield from importlib.import_module("torch").randperm(self._rows).split(self._size)


class _SelectedRows:
    """A TensorDataset that uses `index_select`, which is faster than indexing with a tensor."""

    def __init__(self, tensors: Iterable[Any]) -> None:
        self._tensors = [*tensors]

    def __getitem__(self, indices: Any) -> list[Any]:
        return [tensor.index_select(0, indices) for tensor in self._tensors]


def _shuffled_arrays(work: str) -> list[measure.Contender]:
    torch = importlib.import_module("torch")
    (x, y), size = _arrays(work)
    ours = adapt((x, y), batch_size=size, shuffle=True).get_torch_dataloader()
    tensors = torch.utils.data.TensorDataset(torch.from_numpy(x), torch.from_numpy(y))
    by_row = torch.utils.data.DataLoader(tensors, size, shuffle=True)
    by_batch = functools.partial(
        torch.utils.data.DataLoader, batch_size=None, sampler=_BatchSampler(len(x), size)
    )
    indexed, selected = (
        by_batch(tensors),
        by_batch(_SelectedRows(tensors.tensors), collate_fn=tuple),
    )
    small = work == "32x32"
    contenders = [
        _contender("feedline", lambda: ours),
        _contender("DataLoader, batch sampler", lambda: indexed),
        _contender("DataLoader, batch sampler and index_select", lambda: selected),
        _contender("DataLoader, untuned", lambda: by_row, 10 if small else 1.5),
    ]
    if harness.installed("keras"):
        adapters = importlib.import_module("keras.src.trainers.data_adapters")
        keras = adapters.get_data_adapter(
            x, y, batch_size=size, shuffle=True
        ).get_torch_dataloader()
        contenders.append(_contender("Keras's adapter", lambda: keras, 4 if small else 1.5))
    return contenders


def _from_tf_data(work: str) -> list[measure.Contender]:
    tf = importlib.import_module("tensorflow")
    arrays, size = _arrays(work)
    # Cached, so that the dataset costs as little as it can and the adapter's share shows.
    dataset = tf.data.Dataset.from_tensor_slices(arrays).batch(size).cache()
    dataset = dataset.repeat(1 if work == "32x32" else 100)
    adapter = adapt(dataset, copy=False)
    loader = adapter.get_torch_dataloader()
    ways = {
        "the dataset itself": lambda: dataset,
        "to NumPy": adapter.get_numpy_iterator,
        "to JAX": adapter.get_jax_iterator,
        "to PyTorch": lambda: loader,
    }
    return [_contender(name, way) for name, way in ways.items()]


def _from_loader(loader: Loader) -> list[measure.Contender]:
    adapter = adapt(loader)
    ways: dict[str, Callable[[], Iterable[Any]]] = {
        "the bare Loader": lambda: loader,
        "to NumPy": adapter.get_numpy_iterator,
        "to JAX": adapter.get_jax_iterator,
    }
    if harness.installed("torch"):
        data = importlib.import_module("torch.utils.data")

        class Minimal(data.IterableDataset):  # type: ignore[name-defined,misc]
            def __iter__(self) -> Iterator[Any]:
                return iter(loader)

        ours, minimal = adapter.get_torch_dataloader(), data.DataLoader(Minimal(), batch_size=None)
        ways |= {"to PyTorch": lambda: ours, "in a minimal DataLoader": lambda: minimal}
    return [_contender(name, way) for name, way in ways.items()]


def _costs(title: str, contenders: list[measure.Contender], limit: float) -> harness.Results:
    """Yields the comparison, and each adapter's time as a multiple of the first contender's."""
    yield (comparison := harness.compare(title, contenders, "batches", 3 * harness.ROUNDS.value))
    ratios = {timing.name: timing.ratio for timing in comparison.timings}
    for name, ratio in ratios.items():
        if name.startswith("to "):
            most = ratios.get("in a minimal DataLoader", limit) if name == "to PyTorch" else limit
            yield measure.Figure(f"Time of {title} {name}", ratio, "x", round(most, 2))


def _to_pytorch() -> harness.Results:
    os.environ["KERAS_BACKEND"] = "torch"
    for work in _WORK if harness.installed("torch") else ():
        title = f"Shuffled arrays to PyTorch, {work}"
        yield harness.compare(title, _shuffled_arrays(work), "batches")


def _frameworks() -> harness.Results:
    for work in _WORK if harness.installed("torch", "tensorflow") else ():
        yield from _costs(f"tf.data ({work})", _from_tf_data(work), 1.15)
    source = datasets.source(datasets.SMALL.prepare(datasets.SMALL.size // 2), skip_decode=())
    loader = Loader(source, datasets.SMALL.batch_size, shuffle=True)
    yield from _costs("a Loader (small records)", _from_loader(loader), 1.1)


if __name__ == "__main__":
    harness.run({"arrays": _to_pytorch, "frameworks": _frameworks}, rounds=7)
