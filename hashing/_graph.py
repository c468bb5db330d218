"""The layers written in TensorFlow's ops, so that a graph that uses them can be exported."""

from collections.abc import Sequence
from typing import Any

from feedline import core
from feedline.hashing import encoding
from feedline.hashing._layers import HashedCrossing, Hashing, check_shapes


def _tf() -> Any:
    return core.require("tensorflow", "Hashing within a graph")


def hashing(layer: Hashing, inputs: Any) -> Any:
    """Returns `layer(inputs)` for a dense, ragged or sparse tensor."""
    tf = _tf()
    if isinstance(inputs, tf.SparseTensor):
        bins = inputs.with_values(dense_bins(layer, inputs.values))
    else:
        bins = tf.ragged.map_flat_values(lambda values: dense_bins(layer, values), inputs)
    return _encoded(layer, bins)


def crossing(layer: HashedCrossing, inputs: Sequence[Any]) -> Any:
    """Returns `layer(inputs)` for dense tensors."""
    tf = _tf()
    columns = [tf.convert_to_tensor(column) for column in inputs]
    check_shapes([(None, *column.shape[1:])[: column.shape.rank] for column in columns])
    crossed = tf.sparse.cross_hashed(
        [tf.reshape(each, [-1, 1]) for each in columns], layer.num_bins
    )
    bins = tf.ensure_shape(tf.reshape(crossed.values, tf.shape(columns[0])), columns[0].shape)
    return _encoded(layer, bins)


def dense_bins(layer: Hashing, values: Any) -> Any:
    """Returns the int64 bins of a dense tensor."""
    tf = _tf()
    text = values = values if isinstance(values, tf.Tensor) else tf.convert_to_tensor(values)
    if values.dtype.is_floating:
        text = tf.cast(tf.debugging.check_numerics(values, "Cannot hash NaN or infinity"), tf.int64)
    if values.dtype != tf.string:
        text = tf.as_string(text)
    masked = layer.mask_value is not None and layer.num_bins > 1
    if layer.salt is None:
        bins = tf.strings.to_hash_bucket_fast(text, layer.num_bins - masked)
    else:
        signed = [(half + 2**63) % 2**64 - 2**63 for half in layer.salt]
        bins = tf.strings.to_hash_bucket_strong(text, layer.num_bins - masked, signed)
    return tf.where(values == layer.mask_value, tf.zeros_like(bins), bins + 1) if masked else bins


def _encoded(layer: Hashing | HashedCrossing, bins: Any) -> Any:
    tf, mode = _tf(), layer.output_mode
    if mode == "int":
        return tf.cast(bins, layer.dtype)
    static = encoding.encoded_shape(tuple(bins.shape), mode)
    if isinstance(bins, tf.RaggedTensor) and len(static) > 1:
        return bins.with_values(_encoded(layer, bins.values))
    if isinstance(bins, tf.RaggedTensor):
        bins = bins.to_sparse()
    if isinstance(bins, tf.SparseTensor):
        places, values, shape = bins.indices, bins.values, bins.dense_shape
    else:
        places = tf.where(tf.ones_like(bins, tf.bool)[..., None])
        values, shape = tf.reshape(bins, [-1]), tf.shape(bins, tf.int64)
    entries = tf.concat([places[:, : len(static)], values[:, None]], axis=1)
    entries, _, counts = tf.raw_ops.UniqueWithCountsV2(x=entries, axis=[0])
    weights = tf.cast(counts if mode == "count" else tf.ones_like(counts), layer.dtype)
    shape = tf.concat([shape[: len(static)], tf.constant([layer.num_bins], tf.int64)], axis=0)
    if layer.sparse:
        result = tf.sparse.reorder(tf.SparseTensor(entries, weights, shape))
    else:
        result = tf.scatter_nd(entries, weights, shape)
    result.set_shape([*static, layer.num_bins])
    return result
