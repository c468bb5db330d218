"""Converts TensorFlow's values to feedline's, so that tests can compare the two."""

import importlib
from typing import Any

import numpy as np

from feedline import core
from feedline.core import batches, nest

tf: Any = importlib.import_module("tensorflow")


def from_tensorflow(value: Any) -> Any:
    """Returns a nest of TensorFlow's values as feedline's. A dataset becomes a batch."""
    return nest.map_leaves(_leaf, value)


def _leaf(value: Any) -> Any:
    if isinstance(value, tf.RaggedTensor):
        return core.Ragged(_leaf(value.values), value.row_splits.numpy())
    if isinstance(value, tf.SparseTensor):
        return core.Sparse(value.indices.numpy(), value.values.numpy(), value.dense_shape.numpy())
    if isinstance(value, tf.data.Dataset):
        steps = [from_tensorflow(step) for step in value]
        return batches.stack(steps) if steps else nest.map_leaves(_no_rows, value.element_spec)
    return value.numpy()


def _no_rows(spec: Any) -> Any:
    if isinstance(spec, tf.RaggedTensorSpec) or None in spec.shape.as_list()[:1]:
        inner = tf.TensorSpec(spec.shape[1:], spec.dtype)
        return core.Ragged(_no_rows(inner), [0])
    return np.zeros([0, *(size or 0 for size in spec.shape)], spec.dtype.as_numpy_dtype)


def feature(kind: str, values: Any) -> Any:
    """Returns a tf.train.Feature that holds a "bytes", "float" or "int64" list."""
    return tf.train.Feature(**{f"{kind}_list": {"value": values}})
