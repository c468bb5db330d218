"""Feeds an adapter's batches to Keras, in a form that its backend reads without another framework."""

import importlib
from typing import Any

from feedline import core
from feedline.adapters._base import AdapterBase
from feedline.adapters.outputs import _to_tensorflow
from feedline.core import batches, frameworks, nest, padding


def dataset(adapter: AdapterBase, static_shapes: bool) -> Any:
    """Returns a tf.data.Dataset on TensorFlow, and elsewhere a PyDataset if the length is known."""
    keras = core.require("keras", "get_keras_dataset")
    backend, distribution = keras.config.backend(), keras.distribution.distribution()
    if (
        getattr(distribution, "auto_shard_dataset", False)
        and getattr(distribution, "num_data_shards", 1) > 1
    ):
        raise core.ArgumentError(
            "Keras's distribution would divide these batches among the processes a second time. "
            "Give the distribution auto_shard_dataset=False, and the Loader "
            "process=Process.current()."
        )
    loader = adapter.loader
    hosts = getattr(distribution, "num_processes", 1)
    processes = hosts if loader is None else max(hosts, loader.process.count)
    devices = getattr(distribution, "num_model_replicas", 1)
    if loader is not None and loader.padding and (processes > 1 or loader.padding % devices):
        raise core.ArgumentError(
            f"Keras would score and predict the {loader.padding} rows that pad an epoch's last "
            "batch, and they cannot be left out where processes or devices need equal shares. Train "
            "with remainder='drop', or with epochs=None and remainder='keep'. Evaluate and predict "
            "with process=Process(0, 1) and no distribution, or with a global batch size that "
            f"divides {len(loader.source)}."
        )

    def supervised(raw: Any) -> core.Batch:
        # A weight of 0 is not enough: Keras would count the row in the loss's mean, in `metrics`, in
        # batch statistics and in the predictions.
        batch = adapter._plain(raw)
        if (real := padding.real_rows(batch)) is not batch and processes == 1:
            batch = batch if batches.rows_of(real) % devices else real
        return adapter._prepared(batch, supervised=True)

    if backend == "tensorflow":
        return _to_tensorflow.dataset(adapter, supervised, None, guess=static_shapes, lenient=True)

    def prepare(raw: Any) -> core.Batch:
        return nest.map_paths(lambda path, leaf: _leaf(path, leaf, backend), supervised(raw))

    datasets = importlib.import_module("feedline.adapters.outputs._keras_datasets")
    if adapter.num_batches is not None or adapter._endless:
        return datasets.InOrder(adapter, prepare)
    if backend == "torch":
        loaders = importlib.import_module("feedline.adapters.outputs._to_torch")
        return loaders.data_loader(adapter, prepare)
    return datasets.of_unknown_length(adapter, prepare)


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
        return (
            frameworks.to_jax(leaf) if isinstance(leaf, core.Sparse) else frameworks.for_jax(leaf)
        )
    dense = batches.unsparse(leaf)
    # Make the tensor here, because Keras would narrow int64 to int32.
    return frameworks.to_torch(dense) if backend == "torch" else dense
