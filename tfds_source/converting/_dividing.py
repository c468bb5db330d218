"""Divides rows among splits at random, from a seed and in bounded memory."""

import math
import numbers
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from feedline import core, pipeline

# Rows are assigned in blocks of at most this size. Changing it would change the result of a seed.
_BLOCK = 1 << 16


def as_shares(splits: Mapping[str, float]) -> dict[str, float]:
    """Returns fractions that add up to 1, given those or percentages."""
    if not isinstance(splits, Mapping) or not all(
        isinstance(share, numbers.Real) for share in splits.values()
    ):
        raise core.ArgumentTypeError(
            f"splits must be a dict such as {{'train': 80, 'test': 20}}, not {splits!r}."
        )
    total = sum(splits.values())
    if not (math.isclose(total, 1) or math.isclose(total, 100)) or min(splits.values()) <= 0:
        raise core.ArgumentError(
            f"The shares of the splits must be above 0 and add up to 100 or to 1: {dict(splits)}."
        )
    return {split: share / total for split, share in splits.items()}


def size_of(groups: Iterable[range], shares: list[float], part: int) -> int:
    """Returns the number of rows that `rows_of` yields."""
    return sum(int(counts[part]) for _, counts in _dealt(groups, shares))


def rows_of(
    groups: Iterable[range], shares: list[float], part: int, seed: int
) -> Iterator[core.Array]:
    """Yields the rows of split number `part` in increasing order. It gets its share of each group."""
    # The shuffle draws from the seed itself, and the two must not be related.
    key = int(pipeline.draws.integers(seed, np.array([-1]))[0])
    for block, counts in _dealt(groups, shares):
        rows = np.arange(block.start, block.stop)
        order = np.argsort(pipeline.draws.integers(key, rows), kind="stable")
        start = counts[:part].sum()
        yield np.sort(rows[order[start : start + counts[part]]])


def _dealt(groups: Iterable[range], shares: list[float]) -> Iterator[tuple[range, core.Array]]:
    """Yields blocks, and how many rows of each go to each split. Rounding errors carry over."""
    given, seen = np.zeros(len(shares), np.int64), 0
    for group in groups:
        for start in range(0, len(group), _BLOCK):
            block = group[start : start + _BLOCK]
            seen += len(block)
            owed = np.array(shares) * seen - given
            counts = np.maximum(owed, 0).astype(np.int64)
            while counts.sum() > len(block):
                counts[np.argmin(np.where(counts > 0, owed - counts, np.inf))] -= 1
            while counts.sum() < len(block):
                counts[np.argmax(owed - counts)] += 1
            given += counts
            yield block, counts
