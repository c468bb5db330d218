"""Hashes Arrow data from any library, without copying it."""

from typing import Any, NamedTuple

import numpy as np

from feedline import core
from feedline.core import batches
from feedline.hashing import _arrays, _arrow_native, _native
from feedline.hashing._recipe import ElementError, Recipe, null_error

# By the format strings of Arrow's C data interface.
_NUMBERS = dict(
    zip(
        "cCsSiIlLefg",
        ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"],
        strict=True,
    )
)
_OFFSETS = {"u": "i4", "z": "i4", "U": "i8", "Z": "i8", "+l": "i4", "+L": "i8"}
_VIEW_SIZE = 16


class Node(NamedTuple):
    """One array of the C data interface, or a slice of one."""

    format: str
    length: int
    offset: int
    null_count: int  # -1 if unknown.
    addresses: list[int]
    children: list[tuple[Any, ...]]
    dictionary: tuple[Any, ...] | None
    owner: object

    def buffer(self, number: int, dtype: str, start: int, count: int) -> core.Array:
        """Returns `count` items of a buffer."""
        size = int(dtype[1:])
        address = self.addresses[number] + start * size if count else 0
        return _arrow_native.view(self.owner, address, count * size).view(dtype)

    def bits(self, number: int) -> core.Array:
        """Returns a buffer that has one bit for each item."""
        first, skipped = divmod(self.offset, 8)
        packed = self.buffer(number, "u1", first, (skipped + self.length + 7) // 8)
        return np.unpackbits(packed, bitorder="little")[skipped:][: self.length].view(bool)

    def nulls(self) -> core.Array:
        """Returns the indices of the null items."""
        if self.format == "n":
            return np.arange(self.length)
        present = self.bits(0) if self.null_count and self.addresses[0] else np.ones(0, bool)
        return np.flatnonzero(~present)

    def child(self, number: int, start: int, count: int) -> "Node":
        """Returns a slice of a child."""
        child = Node(*self.children[number])
        return child._replace(offset=child.offset + start, length=count)


def is_arrow(values: object) -> bool:
    """Whether `values` offers Arrow's interface."""
    return hasattr(values, "__arrow_c_array__") or hasattr(values, "__arrow_c_stream__")


def hash_arrow(values: Any, recipe: Recipe) -> Any:
    """Returns an array, with a second axis for a table, or a Ragged for lists."""
    if hasattr(values, "__arrow_c_array__"):
        return _hash(Node(*_arrow_native.read_array(*values.__arrow_c_array__())), recipe)
    parts: list[Any] = []
    for chunk in _arrow_native.read_stream(values.__arrow_c_stream__()):
        try:
            parts.append(_hash(Node(*chunk), recipe))
        except ElementError as error:
            raise error.moved(error.position[0] + sum(map(len, parts))) from None
    if not parts:
        return np.empty(0, recipe.dtype)
    return parts[0] if len(parts) == 1 else batches.concatenate(parts)


def _hash(node: Node, recipe: Recipe) -> Any:
    if (node.null_count or node.format == "n") and (nulls := node.nulls()).size:
        raise null_error(nulls[0])
    if node.dictionary:
        return _hash_dictionary(node, Node(*node.dictionary), recipe)
    if node.format[0] == "+":
        return _hash_nested(node, recipe)
    if node.format in _NUMBERS:
        return _arrays.hash_array(_numbers(node), recipe)
    if node.format == "b":
        return _arrays.hash_array(node.bits(1), recipe)
    if not node.length:
        return np.empty(0, recipe.dtype)
    layout, buffers = _string_buffers(node)
    _arrays.require_strings(recipe)
    hashed = _native.hash_arrow(layout, node.length, buffers, recipe)
    if hashed is None:
        raise core.DataError("The Arrow array is corrupt: an offset points outside its data.")
    return hashed


def _numbers(node: Node) -> core.Array:
    return node.buffer(1, _NUMBERS[node.format], node.offset, node.length)


def _string_buffers(node: Node) -> tuple[str, tuple[core.Array, ...]]:
    if node.format in _OFFSETS:
        offsets = node.buffer(1, _OFFSETS[node.format], node.offset, node.length + 1)
        return "z" if offsets.itemsize == 4 else "Z", (
            offsets,
            node.buffer(2, "u1", 0, int(offsets[-1])),
        )
    if node.format in ("vu", "vz"):
        views = node.buffer(1, "u1", node.offset * _VIEW_SIZE, node.length * _VIEW_SIZE)
        sizes = node.buffer(-1, "i8", 0, len(node.addresses) - 3).tolist()
        return "v", (views, *(node.buffer(n, "u1", 0, size) for n, size in enumerate(sizes, 2)))
    if node.format.startswith("w:"):
        width = int(node.format[2:])
        return "w", (node.buffer(1, "u1", node.offset * width, node.length * width),)
    raise _unsupported(node)


def _unsupported(node: Node) -> core.ArgumentTypeError:
    return core.ArgumentTypeError(
        f"Arrow's type with the format {node.format!r} cannot be hashed. "
        "Cast it to strings or integers."
    )


def _hash_dictionary(node: Node, entries: Node, recipe: Recipe) -> Any:
    """Hashes each entry once. An entry that cannot be hashed is an error only if a row uses it."""
    codes = _numbers(node)
    if codes.size and not 0 <= codes.min() <= codes.max() < entries.length:
        raise core.DataError("The Arrow array is corrupt: an index is beyond its dictionary.")
    try:
        return _hash(entries, recipe)[codes]
    except ElementError:
        used, firsts, places = np.unique(codes, return_index=True, return_inverse=True)
    hashed = np.empty(len(used), recipe.dtype)
    for number in np.argsort(firsts).tolist():
        try:
            entry = entries._replace(offset=entries.offset + int(used[number]), length=1)
            (hashed[number],) = _hash(entry, recipe)
        except ElementError as error:
            raise error.moved(firsts[number]) from None
    return hashed[places]


def _hash_nested(node: Node, recipe: Recipe) -> Any:
    if node.format == "+s":
        columns = (node.child(n, node.offset, node.length) for n in range(len(node.children)))
        return _arrays.side_by_side(_hash, columns, recipe)
    if node.format in _OFFSETS:
        bounds = node.buffer(1, _OFFSETS[node.format], node.offset, node.length + 1)
    elif node.format.startswith("+w:"):
        bounds = (node.offset + np.arange(node.length + 1)) * int(node.format[3:])
    else:
        raise _unsupported(node)
    splits = bounds - bounds[0]
    try:
        flat = _hash(node.child(0, int(bounds[0]), int(splits[-1])), recipe)
    except ElementError as error:
        raise error.in_rows(splits) from None
    if node.format in _OFFSETS or isinstance(flat, core.Ragged):
        return core.Ragged(flat, splits)
    return flat.reshape(node.length, int(node.format[3:]), *flat.shape[1:])
