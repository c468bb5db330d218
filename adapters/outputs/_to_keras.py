"""Feeds an adapter's batches to Keras, in a form that its backend reads without another framework."""

import functools
import importlib
from typing import Any

import numpy as np

from feedline import core
from feedline.adapters import _passes
from feedline.adapters._base import AdapterBase
from feedline.adapters.outputs import _keras_calls, _to_tensorflow
from feedline.core import batches, frameworks, nest, padding


def dataset(adapter: AdapterBase, static_shapes: bool) -> Any:
    """Returns a tf.data.Dataset on TensorFlow, and elsewhere a PyDataset if the length is known."""
    keras = core.require("keras", "get_keras_dataset")
    backend, distribution = keras.config.backend(), keras.distribution.distribution()
    shards = getattr(distribution, "num_data_shards", 1)
    if getattr(distribution, "auto_shard_dataset", False) and shards > 1:
        raise core.ArgumentError(
            "Keras's distribution would divide these batches among the processes a second time. "
            "Give the distribution auto_shard_dataset=False, and the Loader "
            "process=Process.current()."
        )
    loader = adapter.loader
    hosts = getattr(distribution, "num_processes", 1)
    processes = hosts if loader is None else max(hosts, loader.process.count)
    devices = getattr(distribution, "num_model_replicas", 1)
    rows, by_budget = (loader.padding, loader.max_tokens) if loader else (0, None)
    stays = (
        (rows or by_budget) if processes > 1 else (rows % devices or (by_budget and devices > 1))
    )
    padded = loader if stays else None

    def prepare(raw: Any, scale: float = 1) -> core.Batch:
        # Where it can be, a row is left out. With a weight of 0, Keras would still count it in the
        # loss's mean, in `metrics`, in batch statistics and in the predictions.
        batch = adapter._plain(raw)
        if (real := padding.real_rows(batch)) is not batch and processes == 1 and not padded:
            batch = batch if batches.rows_of(real) % devices else real
        batch = adapter._prepared(batch, supervised=True)
        if padded:
            batch = _reweighted(batch, np.float32(scale))
        if backend == "tensorflow":
            return batch
        return nest.map_paths(lambda path, leaf: _leaf(path, leaf, backend), batch)

    def opened() -> _passes.BatchIterator:
        method, variables = (None, {}) if loader is None else _keras_calls.reading(adapter)
        if loader and method == "fit":
            _keras_calls.follow_initial_epoch(loader, variables)
        if not padded:
            return _passes.BatchIterator(adapter._open, prepare)
        scale, position = _keras_calls.weight_scale(padded, method, variables), iter(padded)
        return _passes.BatchIterator(
            lambda: position, lambda raw: prepare(raw, scale(position.step))
        )

    if backend == "tensorflow":
        result = _to_tensorflow.dataset(adapter, prepare, opened, guess=static_shapes, lenient=True)
        result._adapter = adapter
        return result
    datasets = importlib.import_module("feedline.adapters.outputs._keras_datasets")
    if adapter.num_batches is not None or adapter._endless:
        return datasets.InOrder(adapter, opened)
    if backend == "torch":
        loaders = importlib.import_module("feedline.adapters.outputs._to_torch")
        return loaders.data_loader(adapter, prepare)
    return datasets.of_unknown_length(adapter._sample(2, prepare), opened)


def _reweighted(batch: tuple[Any, ...], scale: np.float32) -> tuple[Any, ...]:
    if len(batch) < 3:
        raise core.ArgumentError(
            "These batches have no `_mask`, so Keras would score the rows that pad the last one. "
            "Keep that key in the transform, or use remainder='drop'."
        )
    scaled = functools.partial(batches.map_values, lambda weights: weights * scale)
    return *batch[:2], nest.map_present(scaled, batch[2])


def _leaf(path: str, leaf: Any, backend: str) -> Any:
    if leaf is None:
        return None
    if isinstance(leaf, core.Ragged) or batches.is_text(leaf):
        advice = "Leave it out with inputs=, or hash it in a transform"
        if isinstance(leaf, core.Ragged) or batches.holds_arrays(leaf):
            advice = "Pass pad=True to adapt()"
        raise core.ArgumentError(
            f"Keras's {backend} backend takes only dense numbers, and {path!r} of (x, y, weights) "
            f"is {type(leaf).__name__} {leaf.dtype}. {advice}."
        )
    if backend == "jax":
        return (frameworks.to_jax if isinstance(leaf, core.Sparse) else frameworks.for_jax)(leaf)
    dense = batches.unsparse(leaf)
    # Make the tensor here, because Keras would narrow int64 to int32.
    return frameworks.to_torch(dense) if backend == "torch" else dense
