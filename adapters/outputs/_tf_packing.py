"""Passes a batch to tf.data as a flat tuple of plain arrays, and rebuilds it in the graph.

A call from TensorFlow into Python costs as much as reading hundreds of examples. So each call
passes a whole batch, and the graph splits it if single examples are wanted.
"""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from feedline import core
from feedline.core import batches, nest

_UNEVEN = (
    "A sequence holds arrays of differing shapes (declared as {}), which one tensor cannot hold. "
    "Leave the feature encoded, with skip_decode."
)


@dataclasses.dataclass(frozen=True)
class StepsSpec:
    """A sequence within an example that tf.data yields as a dataset, such as an episode's steps.

    Attributes:
        step: The nest of specs of one step.
    """

    step: Any


@dataclasses.dataclass(frozen=True)
class Packing:
    """Converts a dense, ragged or sparse leaf to plain arrays, called parts, and those to a tensor.

    Attributes:
        spec: That of the leaf's rows.
        rows: The leaf's first size, or nothing if it is a scalar.
    """

    spec: core.Spec
    rows: tuple[int | None, ...] = (None,)

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The shape of the whole leaf."""
        return *self.rows, *self.spec.shape

    def signature(self) -> list[Any]:
        """Returns the TensorSpec of each part."""
        tf, rank, levels = _tf(), len(self.shape), self.spec.ragged_rank
        dtype = tf.string if self.spec.dtype.kind == "O" else self.spec.dtype
        if self.spec.sparse:
            parts = [([None, rank], tf.int64), ([None], dtype), ([rank], tf.int64)]
            return [tf.TensorSpec(*part) for part in parts]
        splits = [tf.TensorSpec([None], tf.int64)] * levels
        return [*splits, tf.TensorSpec(self.shape[levels:], dtype)]

    def pack(self, leaf: Any) -> tuple[core.Array, ...]:
        """Returns the parts."""
        spec, splits = self.spec, []
        if spec.sparse:
            order = np.lexsort(leaf.indices.T[::-1])  # TensorFlow's ops need row-major order.
            values = np.asarray(leaf.values[order], spec.dtype)
            return leaf.indices[order], values, np.array(leaf.shape, np.int64)
        for _ in range(spec.ragged_rank):
            row_splits, leaf = _splits_and_values(leaf)
            splits.append(row_splits)
        if isinstance(leaf, core.Ragged):  # The spec says that its rows have the same length.
            leaf = np.reshape(leaf.to_dense(), (len(leaf), *spec.shape[spec.ragged_rank :]))
        return *splits, np.asarray(leaf, spec.dtype)

    def tensor(self, parts: Iterator[Any]) -> Any:
        """Takes its parts from `parts`, and returns the leaf, in the graph."""
        tf = _tf()
        if self.spec.sparse:
            indices, values, shape = next(parts), next(parts), next(parts)
            sizes = [shape[axis] if size is None else size for axis, size in enumerate(self.shape)]
            return tf.SparseTensor(indices, values, tf.stack([tf.cast(n, tf.int64) for n in sizes]))
        splits = [next(parts) for _ in range(self.spec.ragged_rank)]
        return tf.RaggedTensor.from_nested_row_splits(next(parts), splits, validate=False)


def tf_batches(epoch: Callable[[], Iterable[core.Batch]], packings: Any) -> Any:
    """Returns a dataset of the batches that `epoch` gives for each pass, given the packing of each leaf."""

    def packed(batch: core.Batch) -> tuple[core.Array, ...]:
        parts = nest.map_paths(lambda _, each, x: each.pack(x) if each else (), packings, batch)
        return tuple(nest.leaves(parts))

    def rebuilt(*parts: Any) -> Any:
        remaining = iter(parts)
        return nest.map_present(lambda each: each.tensor(remaining), packings)

    parts = tuple(part for each in nest.leaves(packings) if each for part in each.signature())
    dataset = _tf().data.Dataset.from_generator(
        lambda: map(packed, epoch()), output_signature=parts
    )
    return dataset.map(_as_written(rebuilt))


def tf_examples(
    epoch: Callable[[], Iterable[core.Batch]], spec: Any, count: int, *, batched: bool = False
) -> Any:
    """Returns a dataset of `count` elements.

    Args:
        epoch: Returns the batches. It is called for each pass over the dataset.
        spec: The dict of `Spec` and `StepsSpec` of the batches.
        count: The number of elements in a pass.
        batched: Whether the elements are the batches themselves, whose shapes must then be fixed.
    """
    dataset = tf_batches(lambda: (_as_ragged(spec, batch) for batch in epoch()), _packings(spec))
    if not batched:
        dataset = dataset.flat_map(_as_written(lambda batch: _examples(spec, batch)))
    return dataset.apply(_tf().data.experimental.assert_cardinality(count))


def _packings(spec: Any, levels: int = 0) -> Any:
    """Returns the packing of each leaf that `_as_ragged` gives, within this many ragged levels."""
    if isinstance(spec, StepsSpec):
        return _packings(spec.step, levels + 1)
    if not isinstance(spec, core.Spec):
        return nest.map_leaves(lambda leaf: _packings(leaf, levels), spec)
    shape, levels = spec.shape[spec.ragged_rank :], levels + spec.ragged_rank
    if spec.item_rank:
        shapes = core.Spec(np.int64, (len(shape),))
        return _packings(shapes, levels), _packings(core.Spec(spec.dtype), levels + 1)
    return Packing(spec.replace(shape=(None,) * levels + shape, ragged_rank=levels))


def _as_ragged(spec: Any, rows: Any) -> Any:
    """Makes steps ragged rows, and arrays of varying shape a pair: their shapes and their flat values."""
    if isinstance(spec, StepsSpec):
        pairs = nest.leaves(nest.map_leaves(_splits_and_values, rows))
        if not all(np.array_equal(pairs[0], splits) for splits in pairs[::2]):
            raise core.DataError(
                "The features of an episode's steps differ in their number of steps."
            )
        splits, values = pairs[0], iter(pairs[1::2])
        inner = _as_ragged(spec.step, nest.map_leaves(lambda _: next(values), rows))
    elif not isinstance(spec, core.Spec):
        return nest.map_paths(lambda _, *each: _as_ragged(*each), spec, rows)
    elif not spec.item_rank:
        return rows
    elif spec.ragged_rank:
        splits, rows = _splits_and_values(rows)
        below = spec.replace(shape=spec.shape[1:], ragged_rank=spec.ragged_rank - 1)
        inner = _as_ragged(below, rows)
    else:
        return _shapes_and_values(spec, rows)
    return nest.map_leaves(lambda leaf: core.Ragged.unchecked(leaf, splits), inner)


def _splits_and_values(rows: Any) -> tuple[core.Array, Any]:
    if batches.holds_arrays(rows) and rows.ndim == 1:
        return core.splits_of([*map(len, rows)]), batches.concatenate(rows)
    ragged = batches.uniform_rows(rows)  # Its rows may happen to have one length.
    return ragged.row_splits, ragged.values


def _shapes_and_values(spec: core.Spec, rows: Any) -> tuple[core.Array, core.Ragged]:
    rank = len(spec.shape)
    plain = isinstance(rows, core.Ragged) and None not in spec.shape[1:]
    if plain and isinstance(values := rows.values, np.ndarray) and values.ndim == rank:
        shapes = np.tile(np.array(values.shape, np.int64), (len(rows), 1))
        shapes[:, 0] = rows.row_lengths()
    else:
        arrays = [batches.as_one_array(row, spec.shape, spec.dtype) for row in rows]
        if any(isinstance(array, core.Ragged) or array.ndim != rank for array in arrays):
            raise core.DataError(_UNEVEN.format(spec.shape))
        shapes = np.array([array.shape for array in arrays], np.int64).reshape(len(arrays), rank)
        values = np.concatenate([np.empty(0, spec.dtype), *(array.ravel() for array in arrays)])
    return shapes, core.Ragged.unchecked(values.ravel(), core.splits_of(shapes.prod(axis=1)))


def _examples(spec: Any, rows: Any) -> Any:
    """Returns a dataset of the rows that `_as_ragged` gave, each as `spec` describes it."""
    tf, leaves = _tf(), nest.leaves(rows)
    if all(isinstance(leaf, tf.Tensor) for leaf in leaves):
        return tf.data.Dataset.from_tensor_slices(rows)

    def example(index: Any) -> Any:
        return nest.map_paths(_restored, spec, nest.map_leaves(lambda leaf: leaf[index], rows))

    # `from_tensor_slices` would copy each row of a ragged leaf.
    first = leaves[0]
    count = tf.shape(first, tf.int64)[0] if isinstance(first, tf.Tensor) else first.nrows()
    return tf.data.Dataset.range(count).map(_as_written(example))


def _restored(_: str, spec: core.Spec | StepsSpec, row: Any) -> Any:
    """Undoes `_as_ragged` for one row, in the graph."""
    if isinstance(spec, StepsSpec):
        return _examples(spec.step, row)
    if not spec.item_rank:
        return row
    tf, (shapes, values), declared = _tf(), row, spec.shape[spec.ragged_rank :]
    if not spec.ragged_rank:
        return tf.ensure_shape(tf.reshape(values, shapes), declared)

    def stacked(each: Any) -> Any:
        shape = tf.concat([each, [[size or 0 for size in declared]]], 0)[0]
        alike = tf.debugging.assert_equal(each, shape, _UNEVEN.format(declared))
        with tf.control_dependencies([alike]):  # Or the reshape might fail first, and say less.
            shape = tf.concat([tf.shape(each, tf.int64)[:1], shape], 0)
        return tf.ensure_shape(tf.reshape(values.flat_values, shape), (None, *declared))

    return tf.ragged.map_flat_values(stacked, shapes)


def _tf() -> Any:
    return core.require("tensorflow", "Making a tf.data.Dataset")


def _as_written(function: Callable[..., Any]) -> Any:
    """Keeps AutoGraph from converting a function, which it would try and then warn about."""
    return _tf().autograph.experimental.do_not_convert(function)
