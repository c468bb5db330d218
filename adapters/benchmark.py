"""Arrays into PyTorch against its DataLoader, what each adapter costs, and batches from Parquet."""

import functools
import importlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from absl import flags

from feedline import measure
from feedline.adapters import adapt
from feedline.adapters.benchmarks import tables
from feedline.core import frameworks
from feedline.pipeline import Loader
from feedline.tfds_source import DataSource
from feedline.tools.workloads import datasets

# Tables need pyarrow, which the tarballs lack.
_ALL = ["arrays", "frameworks", "tables"]
_USUAL = _ALL if measure.installed("pyarrow") else _ALL[:-1]
_PARTS = flags.DEFINE_multi_enum("part", _USUAL, _ALL, "What to measure. It may be repeated.")

# The examples' shape, the batch size, and the batches in a pass.
_WORK = {"32x32": ((32,), 32, 2000), "images": ((224, 224, 3), 64, 12)}


def _contender(
    name: str, batches: Callable[[], Iterable[Any]], target: float | None = None
) -> measure.Contender:
    def run() -> int:
        return sum(1 for _ in batches())

    def output() -> Any:
        """Returns each example's first value, in the order of the labels."""
        firsts, labels = [], []
        for batch in batches():
            x, y = map(
                frameworks.to_leaf,
                (batch["floats"], batch["label"]) if isinstance(batch, dict) else batch,
            )
            firsts.append(x.reshape(len(x), -1)[:, 0].copy())
            labels.append(y.ravel())
        return np.concatenate(firsts)[np.argsort(np.concatenate(labels))]

    return measure.Contender(name, run, output, target)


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
    if measure.installed("keras"):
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
    if measure.installed("torch"):
        data = importlib.import_module("torch.utils.data")

        class Minimal(data.IterableDataset):  # type: ignore[name-defined,misc]
            def __iter__(self) -> Iterator[Any]:
                return iter(loader)

        ours, minimal = adapter.get_torch_dataloader(), data.DataLoader(Minimal(), batch_size=None)
        ways |= {"to PyTorch": lambda: ours, "in a minimal DataLoader": lambda: minimal}
    return [_contender(name, way) for name, way in ways.items()]


def _costs(
    title: str, contenders: list[measure.Contender], limit: float, rounds: int
) -> Iterator[measure.Comparison | measure.Figure]:
    """Yields the comparison, and each adapter's time as a multiple of the first contender's."""
    comparison = measure.compare(title, contenders, unit="batches", rounds=rounds)
    yield comparison
    ratios = {timing.name: timing.ratio for timing in comparison.timings}
    for name, ratio in ratios.items():
        if name.startswith("to "):
            most = ratios.get("in a minimal DataLoader", limit) if name == "to PyTorch" else limit
            yield measure.Figure(f"Time of {title} {name}", ratio, "x", round(most, 2))


def _to_pytorch(_: str, rounds: int) -> Iterator[measure.Comparison]:
    os.environ["KERAS_BACKEND"] = "torch"
    for work in _WORK if measure.installed("torch") else ():
        yield measure.compare(
            f"Shuffled arrays to PyTorch, {work}",
            _shuffled_arrays(work),
            unit="batches",
            rounds=rounds,
        )


def _frameworks(data_dir: str, rounds: int) -> Iterator[measure.Comparison | measure.Figure]:
    for work in _WORK if measure.installed("torch", "tensorflow") else ():
        yield from _costs(f"tf.data ({work})", _from_tf_data(work), 1.15, 3 * rounds)
    info = datasets.SMALL.prepare(data_dir, datasets.SMALL.size // 2)
    source = DataSource("from_data_dir", "train", info.data_dir, skip_decode=())
    loader = Loader(source, datasets.SMALL.batch_size, shuffle=True)
    yield from _costs("a Loader (small records)", _from_loader(loader), 1.1, 3 * rounds)


def _measure(rounds: int) -> Iterator[measure.Comparison | measure.Figure]:
    parts = {"arrays": _to_pytorch, "frameworks": _frameworks, "tables": tables.measure_all}
    with datasets.scratch() as data_dir:
        for part in _PARTS.value:
            yield from parts[part](data_dir, rounds)


if __name__ == "__main__":
    measure.run_benchmark(_measure, rounds=7)
