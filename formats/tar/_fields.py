"""Works out the type of each field from the outlines of all samples, and turns files into leaves.

A type is a dict of types, or else the sorted list of the kinds of value that occur. In JSON those are
s (string), b (bool), i (integer), l (an integer too long for a float), f (float), j (any other), n (null
or missing), and [ (list) with a capital for each kind of item. An array's type has its dtype and sizes.
"""

import codecs
import io
import json
import os
import re
from collections.abc import Callable, Sequence
from tokenize import TokenError
from typing import Any, TypeAlias

import numpy as np

from feedline import core
from feedline.formats import _media

Type: TypeAlias = dict[str, "Type"] | list[str]

# More keys than this are data, and not the names of columns.
MOST_KEYS = 256
_MOST_KINDS = 16

# What `Field.decode` raises. NumPy reads an array's header with Python's own parser.
ERRORS = (
    ValueError,
    OverflowError,
    RecursionError,
    MemoryError,
    SyntaxError,
    TypeError,
    TokenError,
)

_MEANINGS: dict[str, core.Meaning] = {
    **dict.fromkeys(_media.IMAGES, "image"),
    **dict.fromkeys(_media.SOUNDS, "audio"),
    **dict.fromkeys((".mp4", ".mkv", ".mov", ".avi", ".webm"), "video"),
    **dict.fromkeys((".txt", ".text", ".transcript"), "text"),
    **dict.fromkeys((".cls", ".cls2"), "label"),
}
_INTEGERS = (".cls", ".cls2", ".index", ".inx", ".id")
_JSON = (".json", ".jsn")
_MASK = re.compile(rf"{_media.MASK_NAME}\.(png|tiff?|bmp|gif|pgm)")
_ARRAY = re.compile(rb"\x93NUMPY.*'descr': *'([<>|]([iuf][248]|[biu]1))'.*'shape': *\((.*)\)", re.S)

# The first of these that has all the kinds of a value gives its leaf.
_LEAVES = {
    "sn": core.Spec(object, meaning="text"),
    "b": core.Spec(bool),
    "il": core.Spec("int64"),
    "ifn": core.Spec("float64", fill=np.nan),
    "bn": core.Spec("float64", fill=np.nan),
    "[Sn": core.Spec(object, (None,), "text", ragged_rank=1),
    "[ILn": core.Spec("int64", (None,), ragged_rank=1),
    "[IFn": core.Spec("float64", (None,), ragged_rank=1),
}
_AS_JSON = core.Spec(object, meaning="json")


def types_of(layout: core.Array) -> Type:
    """Returns the type of a sample, given the name and the outline of each of its fields."""
    found: dict[str, Type] = {}
    for name, outline in zip(map(os.fsdecode, layout[::2]), layout[1::2], strict=True):
        if array := _ARRAY.match(outline):
            sizes = enumerate(re.findall(r"\d+", array[3].decode("latin-1")))
            found[name] = {"dtype": [array[1].decode()], **{str(axis): [n] for axis, n in sizes}}
        elif _suffix(name) in _JSON:
            try:
                found[name] = json.loads(outline)
            except (ValueError, RecursionError):
                found[name] = []  # Reading this sample reports it.
        else:
            found[name] = ["j"]
    return found


def merged(types: Sequence[Any], depth: int = 0) -> Type:
    """Returns the type that covers all of these."""
    keys = {key for each in types if isinstance(each, dict) for key in each}
    kinds = {kind for each in types for kind in ("{" if isinstance(each, dict) else each)}
    are_names = 0 < len(keys) <= MOST_KEYS and all(key and "/" not in key for key in keys)
    if not (are_names and kinds <= {"{", "n"} and depth < 8):
        return sorted("j" if kind == "{" and keys else kind for kind in kinds)[-_MOST_KINDS:]
    return {
        key: merged(
            [t.get(key, "n") if isinstance(t, dict) else t and "n" for t in types], depth + 1
        )
        for key in sorted(keys)
    }


class Field:
    """The files of all samples that have one suffix.

    Attributes:
        spec: Describes its leaf, or the nest of its JSON.
        optional: Whether some samples lack it.
        decode: Gives the value of a file, or is None if the bytes are the value.
    """

    def __init__(self, name: str, type: Type) -> None:
        suffix, meaning = _suffix(name), _MEANINGS.get(_suffix(name))
        self.spec: Any
        self.optional = _may_lack(type)
        self.decode: Callable[[bytes], Any] | None = None
        if suffix in _INTEGERS:
            self.spec = core.Spec("int64", meaning=meaning, fill=-1 if self.optional else None)
            self.decode = _integer
        elif suffix in _JSON:
            self.spec = _json_spec(type)
            self.decode = None if self.spec == _AS_JSON else _json
        elif isinstance(type, dict) and (spec := _array_spec(type)):
            self.spec, self.decode = spec, _array
        else:
            meaning = "mask" if _MASK.fullmatch(name) else meaning
            fill = b"" if self.optional else None
            self.spec = core.Spec(object, meaning=meaning, fill=fill, orient=meaning == "image")


def leaves(spec: Any, values: list[Any]) -> Any:
    """Returns the leaf or the nest for these values, of which a missing one is None."""
    if isinstance(spec, dict):
        return {
            key: leaves(inner, [value.get(key) if value else None for value in values])
            for key, inner in spec.items()
        }
    if spec.meaning == "json":
        return core.object_array([b"" if x is None else json.dumps(x).encode() for x in values])
    if spec.meaning == "text" and not spec.shape:
        return core.object_array([(x or "").encode(errors="backslashreplace") for x in values])
    if spec.item_rank:
        empty = np.zeros([size or 0 for size in spec.shape])
        return core.object_array([(empty if x is None else x).astype(spec.dtype) for x in values])
    if spec.ragged_rank:
        rows, item = (
            [() if x is None else x for x in values],
            spec.replace(shape=spec.shape[1:], ragged_rank=0),
        )
        if spec.dtype == object:
            flat = leaves(item, [x for row in rows for x in row])
        else:
            flat = np.concatenate([leaves(item, []), *filter(len, rows)], dtype=spec.dtype)
        return core.Ragged.from_row_lengths(flat, [*map(len, rows)])
    filled = [spec.fill or 0 if x is None else x for x in values]
    return np.array(filled, spec.dtype).reshape(len(values), *spec.shape)


def _may_lack(type: Type) -> bool:
    return all(map(_may_lack, type.values())) if isinstance(type, dict) else "n" in type


def _json_spec(type: Type) -> Any:
    if isinstance(type, dict):
        return {key: _json_spec(inner) for key, inner in type.items()}
    return next((spec for kinds, spec in _LEAVES.items() if type and {*type} <= {*kinds}), _AS_JSON)


def _array_spec(type: dict[str, Any]) -> core.Spec | None:
    """Returns None if the arrays differ in their dtype or their number of axes."""
    dtypes, axes = {*type["dtype"]} - {"n"}, [type[str(axis)] for axis in range(len(type) - 1)]
    if len(dtypes) > 1 or ("n" not in type["dtype"] and any("n" in sizes for sizes in axes)):
        return None
    shape = [int(sizes[0]) if len({*sizes} - {"n"}) == 1 else None for sizes in axes]
    spec = core.Spec(np.dtype(*dtypes).newbyteorder("="), tuple(shape))
    if None in shape[1:]:
        return spec.replace(shape=(None,) * len(shape), item_rank=len(shape))
    if shape and len(axes[0]) > 1:
        return spec.replace(shape=(None, *shape[1:]), ragged_rank=1)
    return spec


def _suffix(name: str) -> str:
    return "." + name.rpartition(".")[2]


def _integer(file: bytes) -> np.int64:
    return np.int64(int(file))


def _json(file: bytes) -> Any:
    return json.loads(file.removeprefix(codecs.BOM_UTF8).decode())


def _array(file: bytes) -> core.Array:
    return np.lib.format.read_array(io.BytesIO(file), allow_pickle=False)
