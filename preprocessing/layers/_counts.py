"""Counts tokens, and ranks them as Keras does."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline import core
from feedline.hashing import tables
from feedline.preprocessing.layers._columns import flat_values


class TokenCounts:
    """Counts the tokens that a lookup layer is adapted to.

    Args:
        integers: Whether the tokens are integers, as opposed to strings.
        by_document: Whether to also count the rows that contain each token, for TF-IDF.
        tokenize: Turns a batch's values into tokens.
        recipe: The user's functions within `tokenize`, which become part of the scan's cache key.

    Attributes:
        documents: The number of rows so far, if `by_document` is true.
    """

    def __init__(
        self,
        integers: bool,
        by_document: bool,
        tokenize: Callable[[Any], Any] | None = None,
        recipe: Any = None,
    ) -> None:
        self._integers, self._by_document = integers, by_document
        self._tokenize, self._recipe = tokenize, recipe
        self.documents = 0
        # For each token by its number: how often it occurs, and in how many rows.
        self._counts = np.zeros((1 + by_document, 0), np.int64)

    @functools.cached_property
    def _numbering(self) -> tables.Numbering:
        return tables.Numbering(self._integers)

    def add(self, values: Any) -> None:
        """Counts a batch."""
        numbers = self._numbering(self._tokenize(values) if self._tokenize else values)
        flat = flat_values(numbers)
        self._make_room(flat)
        np.add.at(self._counts[0], flat, 1)
        if self._by_document:
            width = self._counts.shape[1]
            np.add.at(self._counts[1], np.unique(_rows_of(numbers) * width + flat) % width, 1)
            self.documents += math.prod(numbers.shape[:1])

    def summary(self, share: float = 1) -> dict[str, Any]:
        """Returns the tokens, their rows of counts end to end, and the number of documents."""
        tokens = self._numbering.finish()
        counts = np.zeros((len(self._counts), len(tokens)), np.int64)
        counts[:, : self._counts.shape[1]] = self._counts[:, : len(tokens)]
        return {"tokens": tokens, "counts": counts.ravel(), "documents": np.array([self.documents])}

    def merge(self, summary: dict[str, Any]) -> None:
        """Adds another accumulator's counts."""
        numbers = self._numbering(summary["tokens"])
        self._make_room(numbers)
        self._counts[:, numbers] += summary["counts"].reshape(len(self._counts), len(numbers))
        self.documents += int(summary["documents"][0])

    def ranked(self, most: int | None, least: int, left_out: list[Any]) -> tuple[Any, core.Array]:
        """Finishes, and returns the most frequent tokens and the number of rows that contain each.

        Each occurs at least `least` times. Tokens with equal counts are sorted in descending order.
        """
        excluded = self._numbering(left_out)
        summary = self.summary()
        tokens = summary["tokens"]
        counts, *by_row = summary["counts"].reshape(len(self._counts), len(tokens))
        counts[excluded] = 0
        last = np.partition(counts, -most)[-most] if most and most < len(counts) else 1
        (chosen,) = np.nonzero(counts >= max(least, last))
        keys = tokens[chosen].tolist()
        chosen = chosen[sorted(range(len(keys)), key=keys.__getitem__)]
        chosen = chosen[np.argsort(counts[chosen], kind="stable")][::-1][:most]
        return tokens[chosen], (by_row[0] if by_row else counts)[chosen]

    def _make_room(self, numbers: core.Array) -> None:
        needed, width = int(numbers.max(initial=0)) + 1, self._counts.shape[1]
        if needed > width:
            self._counts = np.pad(self._counts, [(0, 0), (0, max(needed - width, width))])


def _rows_of(leaf: Any) -> core.Array:
    """Returns the row of each value."""
    if isinstance(leaf, core.Ragged):
        rows: core.Array = np.repeat(np.arange(len(leaf)), leaf.row_lengths())
        return rows[_rows_of(leaf.values)]
    if isinstance(leaf, core.Sparse):
        return leaf.indices[:, 0]
    return np.arange(leaf.size) // max(math.prod(leaf.shape[1:]), 1)
