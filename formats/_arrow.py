"""Converts Arrow columns to leaves, keeping their dtypes and making no Python object for a number."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from feedline import core
from feedline.core import nest

_DEEPEST = 60

Path: TypeAlias = tuple[str | None, ...]
"""The place of nested values: a column's name, and then a field's name, or None for a list's items."""


@functools.cache
def arrow(module: str = "") -> Any:
    """Returns pyarrow, or one of its modules, such as ".compute"."""
    return core.require(f"pyarrow{module}", "Reading tables")


class GapError(Exception):
    """A row has a null. The caller catches this, and reports it with the name of the file."""

    def __init__(self, name: str, row: int, advice: str) -> None:
        super().__init__(name, row, advice)
        self.name, self.row, self.advice = name, row, advice


def _refuse_nulls_except_floats(column: Any, name: str) -> Any:
    if column.null_count and not arrow().types.is_floating(column.type):
        raise core.ArgumentError(
            f"Column {name!r} of type {column.type} lacks a value in some row. Fill in the missing "
            "values, drop those rows, or leave the column out."
        )
    return column


def as_leaves(
    column: Any,
    name: str,
    fill: Callable[[Any, str], Any] = _refuse_nulls_except_floats,
    string_objects: bool = True,
    kind: Any = None,
) -> Any:
    """Returns an Arrow array as a leaf, or as a dict of leaves if it holds structs.

    Lists become Ragged, unless their type fixes their length. `fill(column, name)` handles the
    nulls at each level of nesting, and may raise GapError. By default a missing float is NaN, and
    any other missing value is an error. Without `string_objects`, text becomes `Strings`, and leaves
    share Arrow's memory. Given a type as `kind`, the values are cast to it, and a struct gets its fields.
    """
    column, types = plain(column), arrow().types
    if kind is not None:
        column = _cast(column, kind)
    column, wanted = fill(column, name), column.type if kind is None else kind

    def inner(values: Any, path: str, own: Any) -> Any:
        return as_leaves(values, path, fill, string_objects, None if kind is None else own)

    if types.is_struct(wanted):
        parts, nulls = dict(_children(column)), arrow().nulls(len(column))
        return {f.name: inner(parts.get(f.name, nulls), f"{name}/{f.name}", f.type) for f in wanted}
    if is_list(wanted):
        lengths = column.value_lengths().fill_null(0).to_numpy()
        try:
            items = inner(column.flatten(), name, wanted.value_type)
        except GapError as gap:
            gap.row = int(np.searchsorted(np.cumsum(lengths), gap.row, side="right"))
            raise
        width = getattr(wanted, "list_size", None)
        return nest.map_leaves(lambda values: _in_rows(values, lengths, width), items)
    if is_text(column.type):
        column = column.cast(arrow().large_binary())
        if len(column) and not string_objects:
            return core.Strings(column.buffers()[2] or b"", offsets_of(column))
    return column.to_numpy(zero_copy_only=False, writable=string_objects)


def is_text(kind: Any) -> bool:
    """Returns whether an Arrow type holds strings or bytes of any length."""
    return str(kind).removeprefix("large_").removesuffix("_view") in ("string", "binary")


def is_list(kind: Any) -> bool:
    """Returns whether an Arrow type is a list of any kind."""
    return hasattr(kind, "value_field")


def lacks_nan(kind: Any) -> bool:
    """Returns whether a type has no value that stands for a null, or is not known yet."""
    types = arrow().types
    return bool(types.is_integer(kind) or types.is_boolean(kind) or types.is_null(kind))


def name_of(path: Path) -> str:
    """Returns a leaf's name as users give it, such as "address/zip"."""
    return "/".join(key for key in path if key is not None)


def offsets_of(strings: Any) -> core.Array:
    """Returns where each of some strings starts in their buffer, and then where the last one ends."""
    dtype = np.int64 if str(strings.type).startswith("large") else np.int32
    offsets = np.frombuffer(strings.buffers()[1], dtype, strings.offset + len(strings) + 1)
    return offsets[strings.offset :]


def plain(column: Any) -> Any:
    """Casts a column to a type that NumPy has, or to a list or a struct."""
    pa, kind = arrow(), column.type
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if isinstance(kind, pa.FixedShapeTensorType):
        return as_tensors(column.storage, kind.shape, kind.permutation)
    if isinstance(kind, pa.BaseExtensionType):
        return plain(column.storage)
    if pa.types.is_dictionary(kind):
        return plain(column.dictionary).take(column.indices)
    if pa.types.is_map(kind):
        return column.cast(pa.list_(pa.struct([("key", kind.key_type), ("value", kind.item_type)])))
    if pa.types.is_decimal(kind):
        number = pa.float64() if kind.scale else pa.int64()
        return column.cast(pa.string()).cast(number)  # Going through text rounds correctly.
    if pa.types.is_time(kind):
        integer = pa.int32() if kind.bit_width == 32 else pa.int64()
        return column.cast(integer).cast(pa.int64()).cast(pa.duration(kind.unit))
    if kind in (pa.string_view(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind):
        return column.cast(pa.large_string() if kind == pa.string_view() else pa.large_binary())
    return column


def as_tensors(lists: Any, shape: Sequence[int], axes: Sequence[int] | None = None) -> Any:
    """Returns lists, flat or nested, as lists of fixed sizes. `axes` transposes each row."""
    values, size = lists, math.prod(shape)
    while is_list(values.type):
        values = values.flatten()
    if len(values) != size * (rows := len(lists) - lists.null_count):
        raise arrow().ArrowInvalid(f"a tensor does not have its type's shape, {shape}")
    if axes:
        places = np.arange(len(values)).reshape(rows, *shape).transpose(0, *np.add(axes, 1))
        values, shape = values.take(places.ravel()), places.shape[1:]
    for width in reversed(shape):
        values = arrow().FixedSizeListArray.from_arrays(values, width)
    if not lists.null_count:
        return values
    null = lists.is_null().to_numpy(zero_copy_only=False)
    return values.take(arrow().array(np.cumsum(~null) - 1, mask=null))


def walk(column: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    """Yields a column, and the values at each level within it."""
    if len(path) > _DEEPEST:
        raise arrow().ArrowInvalid(f"it has values that are nested more than {_DEEPEST} deep")
    yield path, column
    for key, child in _children(column):
        yield from walk(child, (*path, key))


def with_leaves(kind: Any, path: Path, change: Callable[[Any, Path], Any]) -> Any:
    """Returns a plain type with `change(type, path)` for each leaf. If that is None, the leaf goes."""
    pa, kind = arrow(), plain(arrow().nulls(0, kind)).type
    if is_list(kind):
        items, size = (
            with_leaves(kind.value_type, (*path, None), change),
            getattr(kind, "list_size", -1),
        )
        return None if items is None else pa.list_(items, size)
    if pa.types.is_struct(kind) and kind.num_fields:
        fields = [(f.name, with_leaves(f.type, (*path, f.name), change)) for f in kind]
        kept = [field for field in fields if field[1] is not None]
        return pa.struct(kept) if kept else None
    return change(kind, path)


def _children(column: Any) -> list[tuple[str | None, Any]]:
    if isinstance(column, arrow().ExtensionArray | arrow().MapArray):
        column = plain(column)
    if arrow().types.is_struct(column.type):
        return [*zip((field.name for field in column.type), column.flatten(), strict=True)]
    return [(None, column.flatten())] if is_list(column.type) else []


def _cast(column: Any, kind: Any) -> Any:
    """Casts a leaf. Unlike Arrow's safe cast, it refuses a float that overflows, and 2 as a bool."""
    types, compute = arrow().types, arrow(".compute")
    if types.is_null(column.type):
        return arrow().nulls(len(column), kind)
    if column.type == kind or types.is_nested(kind) or (is_text(kind) and is_text(column.type)):
        return column
    cast = column.cast(kind)
    if types.is_floating(kind) and types.is_floating(column.type):
        changed = compute.not_equal(*(compute.is_inf(x.cast("float64")) for x in (cast, column)))
    elif types.is_boolean(kind) and not is_text(column.type):
        changed = compute.not_equal(cast.cast(column.type), column)
    else:
        return cast
    for value in column.filter(changed)[:1]:
        raise arrow().ArrowInvalid(f"{value} does not fit {kind}")
    return cast


def _in_rows(values: Any, lengths: core.Array, width: int | None) -> Any:
    if width is None or not isinstance(values, np.ndarray | core.Strings):
        return core.Ragged.from_row_lengths(values, lengths)
    return values.reshape(len(lengths), width, *values.shape[1:])
