"""The adapter of tf.data."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from feedline import core
from feedline.adapters._adapter import DataAdapter
from feedline.adapters._class_weight import make_class_weight_map_fn
from feedline.adapters.outputs import _to_tensorflow
from feedline.core import batches, frameworks, nest
from feedline.formats import _conversion
from feedline.pipeline import MASK


def is_tf_dataset(value: Any) -> bool:
    """Whether this is a dataset, distributed or not. It never imports TensorFlow."""
    tf = sys.modules.get("tensorflow")
    return tf is not None and isinstance(value, tf.data.Dataset | tf.distribute.DistributedDataset)


class TFDatasetAdapter(DataAdapter):
    """The adapter of a `tf.data.Dataset` whose elements are batches.

    It takes the arguments of Keras's class of the same name. `adapt(dataset)` returns one too, but
    has no `distribution` argument. The data is a stream, so it cannot be resumed.

    For frameworks other than TensorFlow, a distributed dataset gives the rows of all this worker's
    replicas as one batch.

    Args:
        dataset: A batched `tf.data.Dataset`, or a distributed dataset.
        class_weight: Maps classes to weights. Batches become `(x, y, sample_weight)`.
        distribution: Gives this process its share of the data. It is a
            `keras.distribution.Distribution`, a `tf.distribute.Strategy`, or any object with a
            `distribute_dataset(dataset)` method.
        **options: The other arguments of `DataAdapter`.
    """

    builtin_prefetch, _refills = True, False  # tf.data prefetches automatically.

    def __init__(
        self,
        dataset: Any,
        class_weight: Mapping[Any, float] | None = None,
        distribution: Any = None,
        **options: Any,
    ) -> None:
        if not is_tf_dataset(dataset):
            raise core.ArgumentError(
                f"Expected argument `dataset` to be a tf.data.Dataset. Received: {dataset!r:.200}"
            )
        super().__init__(class_weight=class_weight, **options)
        self._tf = tf = sys.modules["tensorflow"]
        spec = dataset.element_spec
        if class_weight is not None or self._roles.named:
            self._roles.parts(spec)
        self._dataset = _distributed(dataset, distribution)
        if self._dataset is not dataset or not isinstance(dataset, tf.data.Dataset):
            self._divided = self._divided is not False
        # `_native` is the dataset to give to TensorFlow, or None if an option needs Python.
        in_python = self._pad or self._ragged or self._roles.named or not self._strings
        self._native = None if in_python or class_weight is not None else self._dataset
        mappable = not in_python and isinstance(dataset, tf.data.Dataset) and _is_supervised(spec)
        if class_weight is not None and mappable:
            weighted = make_class_weight_map_fn(class_weight, options.get("label_encoding"))
            self._native = _distributed(dataset.map(weighted), distribution)
        self._specs = nest.leaves(self._dataset.element_spec)
        self._dense = all(type(spec) is tf.TensorSpec and spec.shape.rank for spec in self._specs)
        self._fixed_shapes = self._dense and all(
            x.shape[1:].is_fully_defined() for x in self._specs
        )

    def batches(self) -> Iterator[Any]:
        """Returns a new iterator over the dataset's elements, which stay in the host's memory."""
        if any(isinstance(spec, self._tf.data.DatasetSpec) for spec in self._specs):
            raise core.ArgumentError(
                "The dataset's elements hold datasets, which only TensorFlow can take. Flatten them "
                "with flat_map, or batch each into a tensor."
            )
        with self._tf.device("CPU"):
            elements: Iterator[Any] = iter(self._dataset)
        if not self._dense:
            return elements
        return (nest.map_leaves(frameworks.from_dense_tensor, each) for each in elements)

    @property
    def num_batches(self) -> int | None:
        """The number of batches in a pass, or None if the dataset's cardinality is unknown or infinite."""
        count = self._cardinality()
        if type(self._dataset).__name__ == "DistributedDatasetsFromFunction" and count > 0:
            # This cardinality counts the batches of all replicas, and each takes one in a step.
            return -(-count // len(getattr(self._specs[0], "_value_specs", [None])))
        return count if count >= 0 else None

    def get_tf_dataset(self, strategy: Any = None, *, static_shapes: bool = False) -> Any:
        """Returns the dataset, with any class weights and distribution applied.

        The batches stay inside TensorFlow where possible. They pass through Python if you gave
        `pad`, `ragged`, `inputs`, `targets`, `weights` or `strings=False`, or `class_weight` for
        dict batches.

        Args:
            strategy: A `tf.distribute.Strategy` to distribute the dataset with.
            static_shapes: As for `DataAdapter.get_tf_dataset`. It matters only if the batches pass
                through Python.
        """
        if self._native is not None:
            return _distributed(self._native, strategy)
        if strategy is None and not isinstance(self._dataset, self._tf.data.Dataset):
            raise core.ArgumentError(
                "This adapter's options cannot be applied to a dataset that is already "
                "distributed. Adapt the plain dataset, and distribute it with "
                "get_tf_dataset(strategy)."
            )
        return super().get_tf_dataset(strategy, static_shapes=static_shapes)

    def get_keras_dataset(self, *, static_shapes: bool = True) -> Any:
        """Returns the batches in a form that Keras's `fit`, `evaluate` and `predict` take.

        On the TensorFlow backend, a dataset of tuples stays inside TensorFlow where possible.

        Args:
            static_shapes: As for `DataAdapter.get_keras_dataset`.
        """
        backend = core.require("keras", "get_keras_dataset").config.backend()
        native = self._native if backend == "tensorflow" else None
        if native is not None and _is_supervised(native.element_spec):
            return self._native
        return super().get_keras_dataset(static_shapes=static_shapes)

    @property
    def _endless(self) -> bool:
        return bool(self._cardinality() == self._tf.data.INFINITE_CARDINALITY)

    def _cardinality(self) -> int:
        cardinality = self._dataset.cardinality  # A property, if the dataset is distributed.
        with self._tf.device("CPU"):
            return int(cardinality() if callable(cardinality) else cardinality)

    def _leaves(self, raw: Any) -> core.Batch:
        return nest.map_leaves(self._leaf, raw)

    def _leaf(self, value: Any) -> Any:
        if isinstance(value, self._tf.distribute.DistributedValues):
            return batches.concatenate([_conversion.as_batch(part) for part in value.values])
        return _conversion.as_batch(value)


def _is_supervised(spec: Any) -> bool:
    """Whether elements are tuples that Keras takes as they are."""
    return isinstance(spec, tuple) and not (isinstance(spec[0], dict) and MASK in spec[0])


def _distributed(dataset: Any, distribution: Any) -> Any:
    if distribution is None:
        return dataset
    if hasattr(distribution, "distribute_dataset"):
        return distribution.distribute_dataset(dataset)
    if hasattr(distribution, "experimental_distribute_dataset"):
        return distribution.experimental_distribute_dataset(dataset)
    if not hasattr(distribution, "num_data_shards"):
        raise core.ArgumentTypeError(
            "distribution must be a keras.distribution.Distribution or a tf.distribute.Strategy, "
            f"not {distribution!r}."
        )
    count, index = distribution.num_data_shards, distribution.data_shard_id
    if count == 1 or not distribution.auto_shard_dataset:
        return dataset
    return dataset.map(
        lambda *parts: _to_tensorflow.share_of(parts if len(parts) > 1 else parts[0], index, count)
    )
