"""Turns the strings that tf.io.serialize_tensor wrote into a leaf of a batch."""

import math
from collections.abc import Callable
from typing import Any

from feedline import core
from feedline.core import batches
from feedline.records import _examples_native
from feedline.records.examples._faults import ParseFault, Problem
from feedline.records.examples._schema import TENSOR_TYPES, SerializedTensor
from feedline.storage.indexed import Payloads, Place


def parse_tensors(
    strings: core.Array, spec: SerializedTensor, name: str, place: Callable[[int], Place]
) -> Any:
    """Parses each string into one row. `name` and `place` identify a string in error messages."""
    stored = TENSOR_TYPES[spec.dtype.name]
    try:
        values, sizes, ranks = _examples_native.parse_tensors(
            Payloads.of(strings.tolist()), *stored, spec.dtype.itemsize
        )
    except ParseFault as fault:
        problem, row, _, found = fault.args
        raise _error(problem, place(row), name, found, spec) from None
    values = values.view(spec.dtype)
    if spec.shape is not None:
        if (row := _first_misfit(sizes, ranks, spec.shape)) is not None:
            raise core.DataError(
                f"{place(row)}: feature {name!r} has the shape {_shapes(sizes, ranks)[row]}, which "
                f"does not fit {spec}. Change the shape, with None for a size that varies."
            )
        if None not in spec.shape:
            return values.reshape(len(ranks), *spec.shape)
        if None not in spec.shape[1:]:
            lengths = sizes[:: len(spec.shape)]
            steps = values.reshape(lengths.sum(), *spec.shape[1:])
            return core.Ragged.from_row_lengths(steps, lengths)
    shapes = _shapes(sizes, ranks)
    flat = batches.split(values, [*map(math.prod, shapes)])
    return core.object_array([row.reshape(shape) for row, shape in zip(flat, shapes, strict=True)])


def _shapes(sizes: core.Array, ranks: core.Array) -> list[tuple[int, ...]]:
    return [*map(tuple, core.Ragged.from_row_lengths(sizes, ranks).to_list())]


def _first_misfit(
    sizes: core.Array, ranks: core.Array, shape: tuple[int | None, ...]
) -> int | None:
    wrong = ranks != len(shape)
    if not wrong.any():
        for found, size in zip(sizes.reshape(len(ranks), len(shape)).T, shape, strict=True):
            if size is not None:
                wrong |= found != size
    return int(wrong.argmax()) if wrong.any() else None


def _error(
    problem: int, place: Place, name: str, found: int, spec: SerializedTensor
) -> core.DataError:
    if problem == Problem.MALFORMED:
        return core.DamagedPayloadError(
            *place,
            f"feature {name!r} is not a valid serialized tensor. "
            "If it holds other bytes, read them with Fixed(bytes).",
        )
    if problem == Problem.COUNT:
        return core.DataError(
            f"{place}: feature {name!r} stores few of its {found:,} values, and filling in the "
            "rest would take more than 64 MiB. Write it with tf.io.serialize_tensor."
        )
    for dtype, stored in TENSOR_TYPES.items():
        if stored.number == found:
            return core.DataError(
                f"{place}: feature {name!r} is a tensor of {dtype.replace('object', 'bytes')}, "
                f"which does not fit {spec}. Change the dtype."
            )
    return core.DataError(
        f"{place}: feature {name!r} is a tensor of TensorFlow's DataType {found}, which feedline "
        "does not read. Read its bytes with Fixed(bytes)."
    )
