"""Steps on labels."""

import dataclasses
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
    """Turns integer labels into one-hot or multi-hot float32 vectors.

    A single label outside `range(depth)`, such as the -1 of a test set, gives a vector of `off` values.

    Args:
        depth: The number of classes.
        key: The key to read.
        key_result: The key to write. By default `key` is overwritten.
        multi: Whether a list of labels gives one multi-hot vector, in which case a label outside
            `range(depth)` is an error. If false, each label in the list gives its own vector.
        on: The value at a label's position.
        off: The value at all other positions.
    """
    depth = core.as_integer("depth", depth, 1)
    if not all(isinstance(value, int | float) for value in (on, off)):
        raise core.ArgumentTypeError(f"on and off must be numbers, not {on!r} and {off!r}.")

    def each_label(labels: core.Array) -> core.Array:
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
            return batches.map_values(each_label, leaf)
        lists = batches.uniform_rows(leaf)
        rows = np.repeat(np.arange(len(lists)), lists.row_lengths())
        labels = lists.values.astype(np.int64)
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
    mapping: str,
    npzkey: str = "fnames",
    sep: str | None = None,
    encoding: str | None = None,
    **keys: Unpack[Keys],
) -> Step:
    """Maps strings to integers through a table in a file. A string that is not listed gives -1.

    Args:
        mapping: The path or URL of a text file, in which a string's number is its line number, counted
            from 0. It may also be an `.npz` file.
        npzkey: For an `.npz` file, the name of the array of strings. A string's number is its index
            there.
        sep: If given, each line of the text file holds a string, this separator, and the string's
            number.
        encoding: The text file's encoding, if it is not UTF-8.
        **keys: `key`, `inkey` and `outkey`. The default key is "image", as in big_vision.
    """
    path = storage.absolute(mapping)
    content = storage.read_bytes(path, _LARGEST_MAPPING)
    is_text = not path.endswith(".npz")
    names = (
        storage.decode_text(path, content, encoding, "encoding=").splitlines()
        if is_text
        else _read_npz(path, content, npzkey)
    )
    table: dict[bytes, int] = {}
    for place, name in enumerate(names):
        text, number = _parse_line(path, place, name, sep) if is_text and sep else (name, place)
        if table.setdefault(as_bytes(text), number) != number and text:
            raise core.DataError(
                f"{path} maps {text!r} to both {table[as_bytes(text)]} and {number}. List each string "
                "once."
            )
    dtype = (
        np.int32 if is_text and sep and all(abs(n) < 2**31 for n in table.values()) else np.int64
    )
    step = on_leaf(lambda leaf: map_strings(lambda text: table.get(text, -1), leaf, dtype), keys)
    return dataclasses.replace(step, file_digest=core.digest(content))


def _read_npz(path: str, content: bytes, name: str) -> list[Any]:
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


def _parse_line(path: str, place: int, line: str, separator: str) -> tuple[str, int]:
    if not line.strip():
        return "", -1
    try:
        text, number = line.split(separator)
        return text, int(number)
    except ValueError:
        raise core.DataError(
            f"{path}, line {place + 1}: expected a string, {separator!r} and an integer, but found "
            f"{line!r:.100}."
        ) from None
