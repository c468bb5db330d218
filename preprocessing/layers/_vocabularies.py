"""Reads a vocabulary from a list, an array, a text file, or a file that Keras saved."""

import os
from typing import Any

import numpy as np

from feedline import core, storage
from feedline.hashing import tables

_LARGEST_FILE = 1 << 30


def is_path(vocabulary: Any) -> bool:
    """Whether a vocabulary is the name of a file."""
    return isinstance(vocabulary, str | os.PathLike)


def as_tokens(vocabulary: Any, integers: bool, encoding: str | None = None) -> Any:
    """Returns flat Strings, or int64. `encoding` is that of a file."""
    if is_path(vocabulary):
        return _read(storage.absolute(vocabulary), integers, encoding)
    if isinstance(vocabulary, set | frozenset):
        raise core.ArgumentTypeError(
            "A vocabulary needs an order, so it cannot be a set. Pass sorted(vocabulary)."
        )
    if isinstance(vocabulary, range | dict):
        vocabulary = [*vocabulary]
    if isinstance(vocabulary, list | tuple) and not integers:
        vocabulary = [*map(as_stored, vocabulary)]
    tokens = tables.as_integers(vocabulary) if integers else tables.as_strings(vocabulary)
    if not isinstance(tokens, np.ndarray | core.Strings) or tokens.ndim != 1:
        raise core.ArgumentError(
            f"A vocabulary must be a flat list of tokens, not {vocabulary!r:.80}."
        )
    return tokens


def as_stored(token: Any) -> Any:
    """Returns text as bytes. It undoes `as_text`."""
    return token.encode(errors="surrogateescape") if isinstance(token, str) else token


def as_text(token: Any, encoding: str = "utf-8") -> Any:
    """Decodes bytes. A byte that is invalid in the encoding becomes a lone surrogate."""
    return token.decode(encoding, "surrogateescape") if isinstance(token, bytes) else token


def _read(path: str, integers: bool, encoding: str | None) -> Any:
    text = storage.decode_text(path, storage.read_bytes(path, _LARGEST_FILE), encoding, "encoding=")
    lines = text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\n").split("\n")
    if "" in lines:
        raise core.DataError(
            f"{path}, line {lines.index('') + 1} is empty. A vocabulary has one token on each line."
        )
    return _parsed(path, lines) if integers else core.Strings.of(lines)


def _parsed(where: str, lines: list[str]) -> core.Array:
    integers = np.empty(len(lines), np.int64)
    for place, line in enumerate(lines):
        try:
            integers[place] = int(line)
        except (ValueError, OverflowError):
            raise core.DataError(
                f"{where}, line {place + 1}: {line!r:.60} is not an integer of 64 bits."
            ) from None
    return integers


def of_saved(text: str, size: int | None, specials: int, integers: bool, encoding: str) -> Any:
    """Returns the tokens in Keras's `vocabulary.txt` after the special ones, and checks their number."""
    breaks = text.count("\n")
    lines = text.split("\r\n" if breaks and text.count("\r\n") == breaks else "\n")
    if size == 0 and not text:
        lines = []
    if size is not None and len(lines) == size + 1 and not lines[-1]:
        lines.pop()
    if size not in (None, len(lines)):
        raise core.DataError(
            f"its vocabulary has {len(lines):,} lines for {size:,} tokens. Keras saves a token that "
            "contains a line break as two lines. Pass the vocabulary to Keras's layer as a list, and "
            "save it again"
        )
    if integers:
        return _parsed("its vocabulary", lines[specials:])
    return core.Strings.of(line.encode(encoding) for line in lines[specials:])
