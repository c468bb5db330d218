"""Passes a batch to tf.data as a flat tuple of plain arrays, and rebuilds it in the graph.

A call from TensorFlow into Python costs as much as reading hundreds of examples. So each call
passes a whole batch, and the graph splits it if single examples are wanted.
"""

import abc
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from feedline import core
from feedline.core import batches, nest

Shape: TypeAlias = tuple[int | None, ...]
Parts: TypeAlias = Sequence[Any]


@dataclasses.dataclass(frozen=True)
class StepsSpec:
    """A sequence within an example that tf.data yields as a dataset, such as an episode's steps.

    Attributes:
        step: The nest of specs of one step.
    """

    step: Any


def tf_examples(
    epoch: Callable[[], Iterable[core.Batch]], spec: Any, count: int, *, batched: bool = False
) -> Any:
    """Returns a dataset of `count` elements.

    Args:
        epoch: Returns the batches. It is called for each pass over the dataset.
        spec: The nest of `Spec` and `StepsSpec` of the batches.
        count: The number of elements in a pass.
        batched: Whether the elements are the batches themselves, whose shapes must then be fixed.
    """
    dataset = Nest(nest.map_leaves(packing_of, spec)).dataset(epoch, batched=batched)
    return dataset.apply(_tf().data.experimental.assert_cardinality(count))


def packing_of(spec: core.Spec | StepsSpec, rows: Shape = (None,)) -> "Packing":
    """Returns the packing of a leaf. `rows` has its first size, or is empty if the leaf is a scalar."""
    if isinstance(spec, StepsSpec):
        return Steps(Nest(nest.map_leaves(packing_of, spec.step)))
    if spec.ragged_rank:
        values = spec.replace(shape=spec.shape[1:], ragged_rank=spec.ragged_rank - 1)
        return Rows(packing_of(values))
    if spec.item_rank:
        return Varying(spec.shape, spec.dtype)
    return (Entries if spec.sparse else Dense)((*rows, *spec.shape), spec.dtype)


def _tf() -> Any:
    return core.require("tensorflow", "Making a tf.data.Dataset")


class Packing(abc.ABC):
    """Converts a leaf or a nest to plain arrays, called parts, and those back to tensors.

    `pack` runs in Python, and the other methods run in the graph.

    Attributes:
        parts: The spec of each part, whose shape has all of its axes.
    """

    parts: list[core.Spec]

    @abc.abstractmethod
    def pack(self, rows: Any) -> list[core.Array]:
        """Returns the parts."""

    @abc.abstractmethod
    def whole(self, parts: Parts) -> Any:
        """Returns all the rows as one tensor."""

    def cut(self, parts: Parts, start: Any, stop: Any) -> list[Any]:
        """Returns the parts of some of the rows."""
        return [part[start:stop] for part in parts]

    def row(self, parts: Parts, index: Any) -> Any:
        """Returns one row."""
        return self.whole(self.cut(parts, index, index + 1))[0]

    def count(self, parts: Parts) -> Any:
        """Returns the number of rows."""
        return _tf().shape(parts[0], _tf().int64)[0]


class Dense(Packing):
    """An array, whose `shape` includes its rows."""

    def __init__(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.parts = [core.Spec(dtype, shape)]

    def pack(self, rows: Any) -> list[core.Array]:
        """Returns the array."""
        (spec,) = self.parts
        if isinstance(rows, core.Ragged):  # The spec says that its rows have the same length.
            rows = np.reshape(rows.to_dense(), (len(rows), *spec.shape[1:]))
        return [np.asarray(rows, spec.dtype)]

    def whole(self, parts: Parts) -> Any:
        """Returns the tensor."""
        return parts[0]

    def row(self, parts: Parts, index: Any) -> Any:
        """Returns one row."""
        return parts[0][index]


class Rows(Packing):
    """A Ragged, as its splits and then its values."""

    def __init__(self, values: Packing) -> None:
        self._values = values
        self.parts = [core.Spec(np.int64, (None,)), *values.parts]

    def pack(self, rows: Any) -> list[core.Array]:
        """Returns the parts."""
        ragged = _as_ragged(rows)
        return [ragged.row_splits, *self._values.pack(ragged.values)]

    def whole(self, parts: Parts) -> Any:
        """Returns a RaggedTensor."""
        values = self._values.whole(parts[1:])
        return _tf().RaggedTensor.from_row_splits(values, parts[0], validate=False)

    def cut(self, parts: Parts, start: Any, stop: Any) -> list[Any]:
        """Returns the parts of some of the rows."""
        splits = parts[0][start : stop + 1]
        return [splits - splits[0], *self._values.cut(parts[1:], splits[0], splits[-1])]

    def row(self, parts: Parts, index: Any) -> Any:
        """Returns the values of one row."""
        return self._values.whole(self._values_of(parts, index))

    def count(self, parts: Parts) -> Any:
        """Returns the number of rows."""
        return super().count(parts) - 1

    def _values_of(self, parts: Parts, index: Any) -> list[Any]:
        return self._values.cut(parts[1:], parts[0][index], parts[0][index + 1])


def _as_ragged(rows: Any) -> core.Ragged:
    if batches.holds_arrays(rows) and rows.ndim == 1:
        return core.Ragged.from_row_lengths(batches.concatenate(rows), [*map(len, rows)])
    ragged: core.Ragged = batches.uniform_rows(rows)  # Its rows may happen to have one length.
    return ragged


class Varying(Packing):
    """Arrays of differing shapes, each like `shape`: their shapes, and their values as ragged rows."""

    def __init__(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        self._shape, self._dtype = shape, dtype
        self._flat = Rows(Dense((None,), dtype))
        self._uneven = (
            f"A sequence holds arrays of differing shapes (declared as {shape}), which one tensor "
            "cannot hold. Leave the feature encoded, with skip_decode."
        )
        self.parts = [core.Spec(np.int64, (None, len(shape))), *self._flat.parts]

    def pack(self, rows: Any) -> list[core.Array]:
        """Returns the parts."""
        rank = len(self._shape)
        plain = isinstance(rows, core.Ragged) and None not in self._shape[1:]
        if plain and isinstance(values := rows.values, np.ndarray) and values.ndim == rank:
            shapes = np.tile(np.array(values.shape, np.int64), (len(rows), 1))
            shapes[:, 0] = rows.row_lengths()
            return [shapes, rows.row_splits * math.prod(values.shape[1:]), values.ravel()]
        arrays = [batches.as_one_array(row, self._shape, self._dtype) for row in rows]
        if any(array.ndim != rank for array in arrays):
            raise core.DataError(self._uneven)
        shapes = np.array([array.shape for array in arrays], np.int64).reshape(len(arrays), rank)
        bounds = np.cumsum([0, *(array.size for array in arrays)], dtype=np.int64)
        flat = [np.empty(0, self._dtype), *(array.ravel() for array in arrays)]
        return [shapes, bounds, np.concatenate(flat)]

    def whole(self, parts: Parts) -> Any:
        """Returns the arrays stacked, which must then have one shape."""
        tf, shapes = _tf(), parts[0]
        shape = tf.concat([shapes, [[size or 0 for size in self._shape]]], 0)[0]
        tf.debugging.assert_equal(shapes, shape, self._uneven)
        stacked = tf.reshape(parts[-1], tf.concat([[self.count(parts)], shape], 0))
        return tf.ensure_shape(stacked, (None, *self._shape))

    def cut(self, parts: Parts, start: Any, stop: Any) -> list[Any]:
        """Returns the parts of some of the rows."""
        return [parts[0][start:stop], *self._flat.cut(parts[1:], start, stop)]

    def row(self, parts: Parts, index: Any) -> Any:
        """Returns one array."""
        tf = _tf()
        row = tf.reshape(self._flat.row(parts[1:], index), parts[0][index])
        return tf.ensure_shape(row, self._shape)


class Entries(Packing):
    """A Sparse, as its indices, its values and its shape. It cannot be split into examples."""

    def __init__(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        self._shape, self._values = shape, Dense((None,), dtype)
        indices, sizes = core.Spec(np.int64, (None, len(shape))), core.Spec(np.int64, (len(shape),))
        self.parts = [indices, *self._values.parts, sizes]

    def pack(self, rows: Any) -> list[core.Array]:
        """Returns the parts, with the entries in row-major order, which TensorFlow's ops need."""
        order = np.lexsort(rows.indices.T[::-1])
        values = self._values.pack(rows.values[order])
        return [rows.indices[order], *values, np.array(rows.shape, np.int64)]

    def whole(self, parts: Parts) -> Any:
        """Returns a SparseTensor."""
        tf, (indices, values, shape) = _tf(), parts
        sizes = [shape[axis] if size is None else size for axis, size in enumerate(self._shape)]
        return tf.SparseTensor(indices, values, tf.stack([tf.cast(n, tf.int64) for n in sizes]))


class Nest(Packing):
    """A nest of packings. None stands for a leaf that is None."""

    def __init__(self, members: Any) -> None:
        self._nest = members
        self._members: list[Packing] = [m for m in nest.leaves(members) if m is not None]
        self.parts = [part for member in self._members for part in member.parts]

    def pack(self, rows: Any) -> list[core.Array]:
        """Returns the parts of each member in turn."""
        parts: list[core.Array] = []
        nest.map_paths(lambda _, m, leaf: parts.extend(m.pack(leaf) if m else ()), self._nest, rows)
        return parts

    def whole(self, parts: Parts) -> Any:
        """Returns a nest of tensors."""
        return self._nested(member.whole(own) for member, own in self._by_member(parts))

    def cut(self, parts: Parts, start: Any, stop: Any) -> list[Any]:
        """Returns the parts of some of the rows."""
        return [p for member, own in self._by_member(parts) for p in member.cut(own, start, stop)]

    def row(self, parts: Parts, index: Any) -> Any:
        """Returns one example."""
        return self._nested(member.row(own, index) for member, own in self._by_member(parts))

    def examples(self, parts: Parts) -> Any:
        """Returns a dataset of all the rows."""
        tf = _tf()
        if all(isinstance(member, Dense) for member in self._members):
            return tf.data.Dataset.from_tensor_slices(self.whole(parts))
        indices = tf.data.Dataset.range(self._members[0].count(parts))
        return indices.map(_as_written(lambda index: self.row(parts, index)))

    def dataset(self, epoch: Callable[[], Iterable[core.Batch]], *, batched: bool) -> Any:
        """Returns a dataset of the batches that `epoch` gives for each pass, or of their examples."""
        tf = _tf()
        signature = tuple(
            tf.TensorSpec(part.shape, tf.string if part.dtype.kind == "O" else part.dtype)
            for part in self.parts
        )
        packed = tf.data.Dataset.from_generator(
            lambda: (tuple(self.pack(batch)) for batch in epoch()), output_signature=signature
        )
        if batched:
            return packed.map(_as_written(lambda *parts: self.whole(parts)))
        return packed.flat_map(_as_written(lambda *parts: self.examples(parts)))

    def _by_member(self, parts: Parts) -> Iterator[tuple[Packing, Parts]]:
        remaining = iter(parts)
        return ((m, [*itertools.islice(remaining, len(m.parts))]) for m in self._members)

    def _nested(self, leaves: Iterator[Any]) -> Any:
        return nest.map_present(lambda _: next(leaves), self._nest)


def _as_written(function: Callable[..., Any]) -> Any:
    """Keeps AutoGraph from converting a function, which it would try and then warn about."""
    return _tf().autograph.experimental.do_not_convert(function)


class Steps(Rows):
    """A nest of Ragged leaves with the same splits, each row of which becomes a dataset."""

    _values: Nest

    def pack(self, rows: Any) -> list[core.Array]:
        """Returns the splits, and the parts of all the steps as one batch."""
        leaves = nest.map_leaves(_as_ragged, rows)
        splits, *others = (leaf.row_splits for leaf in nest.leaves(leaves))
        if not all(np.array_equal(splits, other) for other in others):
            raise core.DataError(
                "The features of an episode's steps differ in their number of steps."
            )
        return [splits, *self._values.pack(nest.map_leaves(lambda leaf: leaf.values, leaves))]

    def row(self, parts: Parts, index: Any) -> Any:
        """Returns the dataset of one example's steps."""
        return self._values.examples(self._values_of(parts, index))
