"""Steps on labels."""

import io
from typing import Any, Unpack

import numpy as np

from feedline import core, storage
from feedline.core import batches
from feedline.preprocessing._rows import as_bytes, as_leaf, map_strings
from feedline.preprocessing._step import Keys, Step, built_in, on_leaf

_LARGEST_MAPPING = 1 << 30


@built_in
def onehot(
    depth: int,
    key: str = "labels",
    key_result: str | None = None,
    multi: bool = True,
    on: float = 1.0,
    off: float = 0.0,
) -> Step:
    """Gives float32 vectors of `on` and `off`, under `key_result` or else under `key`.

    With `multi`, a list of labels gives one vector. Otherwise each label gives its own, which is all
    `off` for a label outside `range(depth)`, such as the -1 of a test set.
    """
    depth = core.as_integer("depth", depth, 1)
    if not all(isinstance(value, int | float) for value in (on, off)):
        raise core.ArgumentTypeError(f"on and off must be numbers, not {on!r} and {off!r}.")

    def each_label(labels: Any) -> Any:
        if isinstance(labels, core.Ragged):
            return core.Ragged.unchecked(each_label(labels.values), labels.row_splits)
        flat = labels.ravel().astype(np.int64)
        (valid,) = np.nonzero((flat >= 0) & (flat < depth))
        vectors = np.full((len(flat), depth), off, np.float32)
        vectors[valid, flat[valid]] = on
        return vectors.reshape(*labels.shape, depth)

    def encoded(leaf: Any) -> Any:
        leaf = as_leaf(key, leaf)
        if leaf.dtype.kind not in "biuf" or (multi and leaf.ndim > 2):
            raise core.DataError(
                f"onehot takes a number or a list of them, and {key!r} is {leaf.dtype} "
                f"of shape {leaf.shape[1:]}."
            )
        if not multi or leaf.ndim == 1:
            return each_label(leaf)
        lists = batches.uniform_rows(leaf)
        rows, labels = (
            np.repeat(np.arange(len(lists)), lists.row_lengths()),
            lists.values.astype(np.int64),
        )
        if (outside := (labels < 0) | (labels >= depth)).any():
            raise core.DataError(
                f"Row {rows[outside][0]} of {key!r} has the label {labels[outside][0]}, "
                f"and the depth is {depth}."
            )
        vectors = np.full((len(lists), depth), off, np.float32)
        vectors[rows, labels] = np.float32(on - off) + np.float32(off)
        return vectors

    return on_leaf(encoded, {"inkey": key, "outkey": key_result or key})


@built_in
def lookup(
    mapping: str, npzkey: str = "fnames", sep: str | None = None, **keys: Unpack[Keys]
) -> Step:
    """Turns strings into numbers, and one that is not listed into -1.

    Args:
        mapping: A text file, in which a string's number is that of its line, from 0. Or an .npz file.
        npzkey: The array of the .npz file, in which a string's number is its place.
        sep: If given, each line is a string, this separator, and the number.
        **keys: `key`, or `inkey` and `outkey`.
    """
    path = storage.absolute(mapping)
    content = storage.read_bytes(path, _LARGEST_MAPPING)
    is_text = not path.endswith(".npz")
    names = (
        storage.decode_text(path, content).splitlines()
        if is_text
        else _stored(path, content, npzkey)
    )
    table: dict[bytes, int] = {}
    for place, name in enumerate(names):
        text, number = _stated(path, place, name, sep) if is_text and sep else (name, place)
        if table.setdefault(as_bytes(text), number) != number and text:
            raise core.DataError(
                f"{path} gives {text!r} both {table[as_bytes(text)]} and {number}."
            )
    dtype = (
        np.int32 if is_text and sep and all(abs(n) < 2**31 for n in table.values()) else np.int64
    )
    return on_leaf(lambda leaf: map_strings(lambda text: table.get(text, -1), leaf, dtype), keys)


def _stored(path: str, content: bytes, name: str) -> list[Any]:
    import zipfile  # Slow to import.

    try:
        with np.load(io.BytesIO(content)) as arrays:
            if name not in arrays:
                raise core.UnknownNameError(
                    f"{path} has no array {name!r}. {core.did_you_mean(name, arrays)}"
                )
            return [*arrays[name].ravel().tolist()]
    except core.FeedlineError:
        raise
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise core.DataError(f"{path} is not an .npz file of strings: {error}") from error


def _stated(path: str, place: int, line: str, separator: str) -> tuple[str, int]:
    if not line.strip():
        return "", -1
    try:
        text, number = line.split(separator)
        return text, int(number)
    except ValueError:
        raise core.DataError(
            f"{path}, line {place + 1}: {line!r:.100} is not a string, {separator!r} and an integer."
        ) from None
