"""Batches into each framework, against PyTorch's, Keras's and no adapter at all; and tables."""

import importlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from absl import flags

from feedline import measure
from feedline.adapters import adapt
from feedline.core import frameworks
from feedline.pipeline import Loader
from feedline.tfds_source import DataSource
from feedline.tools.workloads import datasets, tables

# Tables need pyarrow, which the tarballs lack.
_USUAL_PARTS = ["frameworks", "tables"] if measure.installed("pyarrow") else ["frameworks"]
_PARTS = flags.DEFINE_multi_enum("part", _USUAL_PARTS, ["frameworks", "tables"], "What to measure.")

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


def _shuffled_arrays(work: str) -> list[measure.Contender]:
    torch = importlib.import_module("torch")
    (x, y), size = _arrays(work)
    ours = adapt((x, y), batch_size=size, shuffle=True).get_torch_dataloader()
    tensors = torch.utils.data.TensorDataset(torch.from_numpy(x), torch.from_numpy(y))
    theirs = torch.utils.data.DataLoader(tensors, size, shuffle=True)
    small = work == "32x32"
    contenders = [
        _contender("feedline", lambda: ours),
        _contender("DataLoader(TensorDataset)", lambda: theirs, 10 if small else 1.5),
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


def _frameworks(rounds: int) -> Iterator[measure.Comparison | measure.Figure]:
    os.environ["KERAS_BACKEND"] = "torch"
    for work in _WORK if measure.installed("torch") else ():
        yield measure.compare(
            f"Shuffled arrays to PyTorch, {work}",
            _shuffled_arrays(work),
            unit="batches",
            rounds=rounds,
        )
    for work in _WORK if measure.installed("torch", "tensorflow") else ():
        yield from _costs(f"tf.data ({work})", _from_tf_data(work), 1.15, 3 * rounds)
    with datasets.scratch() as folder:
        info = datasets.SMALL.prepare(folder, datasets.SMALL.size // 2)
        source = DataSource("from_data_dir", "train", info.data_dir, skip_decode=())
        loader = Loader(source, datasets.SMALL.batch_size, shuffle=True)
        yield from _costs("a Loader (small records)", _from_loader(loader), 1.1, 3 * rounds)


def _measure(rounds: int) -> Iterator[measure.Comparison | measure.Figure]:
    for part in _PARTS.value:
        yield from {"frameworks": _frameworks, "tables": tables.measure_all}[part](rounds)


if __name__ == "__main__":
    measure.run_benchmark(_measure, rounds=7)
