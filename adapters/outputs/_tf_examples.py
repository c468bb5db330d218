"""Makes a tf.data.Dataset of single examples from batches.

A call from TensorFlow into Python costs as much as reading hundreds of examples. So each batch
crosses over whole, packed into plain arrays, and is taken apart inside the graph.
"""

import abc
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from feedline import core
from feedline.adapters.outputs._specs import ArraySpec, StepsSpec
from feedline.core import batches, nest


def tf_examples(
    epoch: Callable[[], Iterable[core.Batch]], spec: Any, count: int, *, batched: bool = False
) -> Any:
    """Returns a dataset of `count` elements.

    Args:
        epoch: Returns the batches. It is called for each pass over the dataset.
        spec: The nest of `ArraySpec` and `StepsSpec` of one example.
        count: The number of elements in a pass.
        batched: Whether the elements are the batches themselves, whose shapes must then be fixed.
    """
    tf = _tf()
    packing = _Nest(spec)
    signature = tuple(
        tf.TensorSpec(part.shape, tf.string if part.dtype.kind == "O" else part.dtype)
        for part in packing.parts
    )
    packed = tf.data.Dataset.from_generator(
        lambda: (tuple(packing.pack(batch)) for batch in epoch()), output_signature=signature
    )
    if batched:
        dataset = packed.map(lambda *parts: packing.like_spec(parts))
    else:
        dataset = packed.flat_map(lambda *parts: packing.rows(parts))
    return dataset.apply(tf.data.experimental.assert_cardinality(count))


def _tf() -> Any:
    return core.require("tensorflow", "Making a tf.data.Dataset")


class _Packing(abc.ABC):
    """How the rows of one leaf travel.

    Attributes:
        parts: The arrays that they become. The first has one entry for each row.
    """

    parts: list[ArraySpec]

    @abc.abstractmethod
    def pack(self, rows: Any) -> list[core.Array]:
        """Returns the parts, in Python."""

    @abc.abstractmethod
    def row(self, parts: Sequence[Any], index: Any) -> Any:
        """Returns one row, in the graph."""


def _packing(spec: ArraySpec | StepsSpec) -> _Packing:
    if isinstance(spec, StepsSpec):
        return _Steps(spec)
    if spec.ragged_rank:
        return _RaggedRows(spec)
    return _Varying(spec) if None in spec.shape else _Fixed(spec)


class _Fixed(_Packing):
    def __init__(self, spec: ArraySpec) -> None:
        self.parts = [ArraySpec((None, *spec.shape), spec.dtype)]

    def pack(self, rows: Any) -> list[core.Array]:
        if isinstance(rows, core.Ragged):  # Of one length after all.
            rows = np.reshape(rows.to_dense(), (len(rows), *self.parts[0].shape[1:]))
        return [rows]

    def row(self, parts: Sequence[Any], index: Any) -> Any:
        return parts[0][index]


class _Varying(_Packing):
    """Arrays of differing shapes, as their shapes, their bounds, and all their values."""

    def __init__(self, spec: ArraySpec) -> None:
        self._spec = spec
        integers = np.dtype(np.int64)
        self.parts = [
            ArraySpec((None, len(spec.shape)), integers),
            ArraySpec((None,), integers),
            ArraySpec((None,), spec.dtype),
        ]

    def pack(self, rows: Any) -> list[core.Array]:
        rank = len(self._spec.shape)
        plain = isinstance(rows, core.Ragged) and None not in self._spec.shape[1:]
        if plain and isinstance(values := rows.values, np.ndarray) and values.ndim == rank:
            shapes = np.tile(np.array(values.shape, np.int64), (len(rows), 1))
            shapes[:, 0] = rows.row_lengths()
            return [shapes, rows.row_splits * math.prod(values.shape[1:]), values.ravel()]
        arrays = [batches.as_one_array(row, self._spec.shape, self._spec.dtype) for row in rows]
        if any(array.ndim != rank for array in arrays):
            raise core.DataError(
                f"A sequence of shape {self._spec.shape} holds arrays of differing shapes, which no "
                "tensor can. Leave the feature encoded, with skip_decode."
            )
        shapes = np.array([array.shape for array in arrays], np.int64).reshape(len(arrays), rank)
        bounds = np.cumsum([0, *(array.size for array in arrays)], dtype=np.int64)
        flat = [np.empty(0, self._spec.dtype), *(array.ravel() for array in arrays)]
        return [shapes, bounds, np.concatenate(flat)]

    def row(self, parts: Sequence[Any], index: Any) -> Any:
        tf, (shapes, bounds, values) = _tf(), parts
        row = tf.reshape(values[bounds[index] : bounds[index + 1]], shapes[index])
        return tf.ensure_shape(row, self._spec.shape)


class _Several(_Packing):
    """A packing made of others."""

    def __init__(self, members: Iterable[_Packing]) -> None:
        self._members = list(members)
        self.parts = [part for member in self._members for part in member.parts]

    def _pack_each(self, columns: Iterable[Any]) -> list[core.Array]:
        pairs = zip(self._members, columns, strict=True)
        return [part for member, rows in pairs for part in member.pack(rows)]

    def _pack_transposed(self, rows: Iterable[Sequence[Any]]) -> list[core.Array]:
        return self._pack_each(list(zip(*rows, strict=True)) or [()] * len(self._members))

    def _row_of_each(self, parts: Sequence[Any], index: Any) -> list[Any]:
        remaining = iter(parts)
        return [m.row([*itertools.islice(remaining, len(m.parts))], index) for m in self._members]


class _RaggedRows(_Several):
    def __init__(self, spec: ArraySpec) -> None:
        self._rank = spec.ragged_rank
        splits = [_Varying(ArraySpec((None,), np.dtype(np.int64)))] * self._rank
        values = _Varying(ArraySpec((None, *spec.shape[self._rank + 1 :]), spec.dtype))
        super().__init__([*splits, values])

    def pack(self, rows: Any) -> list[core.Array]:
        return self._pack_transposed(map(self._taken_apart, rows))

    def _taken_apart(self, row: Any) -> list[Any]:
        splits = []
        for _ in range(self._rank):
            splits.append(row.row_splits)
            row = row.values
        return [*splits, row]

    def row(self, parts: Sequence[Any], index: Any) -> Any:
        *splits, values = self._row_of_each(parts, index)
        return _tf().RaggedTensor.from_nested_row_splits(values, splits, validate=False)


class _Nest(_Several):
    def __init__(self, spec: Any) -> None:
        self._spec = spec
        super().__init__(_packing(leaf) for _, leaf in nest.flatten(spec))

    def pack(self, rows: Any) -> list[core.Array]:
        return self._pack_each(_at_leaves(self._spec, rows))

    def row(self, parts: Sequence[Any], index: Any) -> Any:
        return self.like_spec(self._row_of_each(parts, index))

    def like_spec(self, leaves: Iterable[Any]) -> Any:
        remaining = iter(leaves)
        return nest.map_leaves(lambda _: next(remaining), self._spec)

    def rows(self, parts: Sequence[Any]) -> Any:
        """Returns a dataset of all the rows."""
        tf = _tf()
        if all(isinstance(member, _Fixed) for member in self._members):
            return tf.data.Dataset.from_tensor_slices(self.like_spec(parts))
        indices = tf.data.Dataset.range(tf.shape(parts[0], tf.int64)[0])
        return indices.map(tf.autograph.experimental.do_not_convert(lambda i: self.row(parts, i)))


def _at_leaves(spec: Any, batch: Any) -> list[Any]:
    """Returns what `batch` holds at each leaf of `spec`."""
    if not isinstance(spec, dict | tuple):
        return [batch]
    keys = spec if isinstance(spec, dict) else range(len(spec))
    return [found for key in keys for found in _at_leaves(spec[key], batch[key])]


class _Steps(_Several):
    """An example's steps are a batch in turn, so each part of that is packed once more."""

    def __init__(self, spec: StepsSpec) -> None:
        self._inner = _Nest(spec.step)
        super().__init__(map(_Varying, self._inner.parts))

    def pack(self, rows: Any) -> list[core.Array]:
        _, first = next(nest.flatten(rows))
        return self._pack_transposed(map(self._inner.pack, batches.unstack(rows, len(first))))

    def row(self, parts: Sequence[Any], index: Any) -> Any:
        return self._inner.rows(self._row_of_each(parts, index))
